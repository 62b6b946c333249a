import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import create_camera_info
from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import COEFFICIENT_COUNTS, CameraIntrinsics, read_calibration
from nlos_perception.inputs.messages import build_transform, parse_intrinsics, to_quaternion
from nlos_perception.inputs.text import read_yaml

PINHOLE = {"width": 640, "height": 480, "fx": 500, "fy": 510, "cx": 320.5, "cy": 240}
INTRINSICS = CameraIntrinsics(**PINHOLE, coefficients=(-0.3, 0.01, 0.001, 0.002, 0))
MATRIX = "[500, 0, 320.5, 0, 510, 240, 0, 0, 1]"
ROS = f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: {MATRIX}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: [-0.3, 0.01, 1e-3, 0.002, 0.]}}
"""
OPENCV = "%YAML:1.0\n---\n" + ROS.replace(": {", ": !!opencv-matrix {").replace("distortion_model", "note")
ECHOED = f"height: 480\nwidth: 640\nd: [-0.3, 0.01, 0.001, 0.002, 0]\nk: {MATRIX}\n---\n"
KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [500, 510, 320.5, 240]
  distortion_model: radtan
  distortion_coeffs: [-0.3, 0.01, 0.001, 0.002]
  resolution: [640, 480]
"""
POINTS = np.c_[np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2)), np.ones(50)] * 2


@given(st.sampled_from(list(COEFFICIENT_COUNTS)), st.lists(st.floats(-0.1, 0.1), min_size=8, max_size=8))
def test_projection_matches_opencv_and_unprojection_inverts_it(model, values):
    k = (np.array(values) * [1, 1, 0.05, 0.05, 1, 1, 1, 1])[: COEFFICIENT_COUNTS[model]]
    intrinsics = CameraIntrinsics(**PINHOLE, model=model, coefficients=k.tolist())
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    expected = project(POINTS[:, None], np.zeros(3), np.zeros(3), intrinsics.matrix, k)[0].reshape(-1, 2)
    assert intrinsics.project(POINTS) == pytest.approx(expected, abs=1e-6)
    assert intrinsics.unproject(expected) == pytest.approx(POINTS / 2, abs=1e-6)
    assert CameraIntrinsics.model_validate_json(intrinsics.model_dump_json()) == intrinsics


def test_points_outside_the_valid_range_project_to_nan():
    assert np.isnan(INTRINSICS.project(np.array([[0, 0, -1], [0, 0, 0], [1.8, 0, 1]]))).all()


def test_binning_keeps_the_view_and_cropping_is_refused():
    assert INTRINSICS.resize_to(320, 240).project(POINTS) == pytest.approx(
        (INTRINSICS.project(POINTS) - 0.5) / 2
    )
    with pytest.raises(NlosError, match=r"640×360.*640×480"):
        INTRINSICS.resize_to(640, 360)
    with pytest.raises(NlosError, match="on its side"):
        INTRINSICS.resize_to(480, 640)


def test_distortion_model_name_is_normalized(tmp_path):
    (tmp_path / "c.yaml").write_text(KALIBR.replace("radtan", "RadTan."))
    assert read_calibration(tmp_path / "c.yaml").project(POINTS) == pytest.approx(INTRINSICS.project(POINTS))


@pytest.mark.parametrize("text", [ROS, OPENCV, ECHOED, KALIBR], ids=["ros", "opencv", "echoed", "kalibr"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_all_file_formats_give_the_same_intrinsics(tmp_path, text, encoding):
    (tmp_path / "c.yaml").write_text(text.replace("480\n", "480  # caméra\n"), encoding, newline="\r\n")
    assert read_calibration(tmp_path / "c.yaml").project(POINTS) == pytest.approx(INTRINSICS.project(POINTS))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS.replace(MATRIX, str([0] * 9)), "not calibrated"),
        (ROS.replace(MATRIX, "[1, 2]"), "malformed"),
        (ROS.replace("500", ".nan"), "fx"),
        (ROS.replace("image_width", "wide"), "image_width"),
        (ROS.replace("plumb_bob", "fov"), "model"),
        (KALIBR + KALIBR.replace("cam0", "cam1"), "cam0, cam1"),
        (KALIBR.replace("pinhole", "omni"), "omni"),
        (KALIBR.replace("radtan", ""), "distortion_model"),
        ("a:\n\tb: 1\n", "line 2.*tabs"),
        ("a: 1\na: 2\n", "line 2.*duplicate"),
        ("a: !!python/object/apply:print [1]\n", "line 1"),
        ("", "not a camera calibration"),
        pytest.param("#" * 2**21, "past the limit", id="huge"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(NlosError, match=cause):
        read_calibration(tmp_path / "c.yaml")


@settings(max_examples=150)
@given(st.text("éüñß°Жук箱桌 ab", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_names_survive_any_unicode_encoding(tmp_path_factory, name, encoding):
    path = tmp_path_factory.mktemp("text") / "names.yaml"
    path.write_text(f'name: "{name}"\n', encoding)
    assert read_yaml(path) == {"name": name}


@given(st.tuples(*[st.integers(-3, 3)] * 4).filter(any))
def test_quaternions_survive_the_round_trip(quaternion):
    matrix = build_transform((1, 2, 3), quaternion)
    assert matrix[:3, :3] @ quaternion[:3] == pytest.approx(quaternion[:3])
    assert build_transform((1, 2, 3), to_quaternion(matrix)) == pytest.approx(matrix, abs=1e-6)


@pytest.mark.parametrize(
    ("topic", "is_rectified"),
    [
        ("/camera/image_rect", True),
        ("/camera/image_rect_color/compressed", True),
        ("/zed/left/color/rect/image", True),
        ("/camera/image_raw", False),
        ("/direct/image", False),
    ],
)
def test_rectified_images_use_the_projection_matrix(topic, is_rectified):
    info = create_camera_info(1)
    info.k[0], info.d[0] = 80, -0.3
    intrinsics = parse_intrinsics(info, topic)
    assert (intrinsics.fx, any(intrinsics.coefficients)) == ((60, False) if is_rectified else (80, True))
