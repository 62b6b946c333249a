"""`nlos calibrate` on simulated images of a 2 m corridor."""

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from corridor import CALIBRATION, FLOOR_POINTS, SITE, WIDTH, build_true_camera
from nlos_perception.geometry.camera import load_site
from nlos_perception.inputs.text import parse_yaml
from nlos_training.calibration.board import build_board_pattern
from nlos_training.calibration.site_text import with_camera_key
from nlos_training.cli.main import nlos


def intersect_floor(camera, pixels):
    rays = camera.compute_rays(pixels)
    return camera.position[:2] - rays[..., :2] / rays[..., 2:] * camera.position[2]


def render_board(path, origin, square, printed=None):
    """The board on an unevenly lit floor, blurred and with shot noise."""
    printed = build_board_pattern() if printed is None else printed
    grid = np.stack(np.meshgrid(np.arange(640 * 3), np.arange(480 * 3)), -1)
    floor = intersect_floor(build_true_camera(), (grid - 1) / 3)
    x, y = np.moveaxis((floor - origin) / square, -1, 0)
    paper = (abs(x - 2) < 2.5) & (abs(y - 1.5) < 1.9)
    inked = (abs(x - 2) < 2) & (abs(y - 1.5) < 1.5)
    albedo = np.where(paper, 0.85, 0.35)
    cells = len(printed) / 3
    albedo[inked] = 0.05 + 0.8 * printed[((3 - y[inked]) * cells).astype(int), (x[inked] * cells).astype(int)]
    light = cv2.GaussianBlur(albedo * (0.5 + 0.2 * np.sin(floor.sum(-1))), (0, 0), 2)
    counts = np.random.default_rng(0).poisson(
        cv2.resize(light, (640, 480), interpolation=cv2.INTER_AREA) * 1e4
    )
    cv2.imwrite(str(path), (counts * 6).astype(np.uint16))
    return path


def compute_floor_error(site_file):
    """The largest error, in metres, over the floor from the board to the far wall."""
    floor = np.array([(x, y, 0) for x in np.linspace(-1, 2, 7) for y in np.linspace(-2, 0, 5)])
    pixels = build_true_camera().project(floor)
    is_visible = ((pixels > 0) & (pixels < (640, 480))).all(1)
    return np.linalg.norm(
        intersect_floor(load_site(site_file)[1], pixels[is_visible]) - floor[is_visible, :2], axis=1
    ).max()


def run(*arguments):
    return CliRunner().invoke(nlos, list(map(str, arguments)), catch_exceptions=False)


def format_points(marks=FLOOR_POINTS):
    pixels = build_true_camera().project(np.c_[FLOOR_POINTS, np.zeros(4)])
    return [word for row in np.c_[pixels, marks] for word in ("--point", *row)]


@pytest.fixture
def site(tmp_path):
    (tmp_path / "camera.yaml").write_text(CALIBRATION)
    (tmp_path / "site.yaml").write_text(SITE)
    cv2.imwrite(str(tmp_path / "grey.png"), np.full((480, 640), 99, np.uint8))
    return tmp_path / "site.yaml"


@pytest.mark.skipif(not hasattr(cv2.aruco, "ArucoDetector"), reason="needs OpenCV 4.7")
def test_the_pdf_is_a_standard_charuco_board(tmp_path):
    board = cv2.aruco.CharucoBoard((4, 3), 1, 0.75, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50))
    assert (board.generateImage((320, 240))[5::10, 5::10] == 255 * build_board_pattern()).all()
    assert "0.158 m" in run("calibrate", "--pdf", tmp_path / "board.pdf", "--paper", "A1").output
    assert (tmp_path / "board.pdf").read_bytes().startswith(b"%PDF")


def test_a_board_calibrates_the_floor_within_half_a_percent(site, tmp_path):
    # On A1 paper the markers can be read; on A3, further off, they cannot.
    for origin, square, extra in (((-1.0, -1.1), 0.158, []), ((-0.2, -1.7), 0.079, ["--add"])):
        image = render_board(tmp_path / "board.png", origin, square)
        result = run("calibrate", image, "--site", site, "--board", *origin, "--square", square, *extra)
        assert "Reprojection error: 0." in result.output
        assert compute_floor_error(site) < 0.005 * WIDTH
    assert len(load_site(site)[0].camera.floor_points) == 8
    assert all(line in site.read_text() for line in SITE.splitlines())
    assert (tmp_path / "site-corner-2.png").exists()


@pytest.mark.parametrize("square", [0.158, 0.079])
def test_a_rotated_board_is_refused(site, square):
    image = render_board(site.with_name("board.png"), (-0.6, -1.1), square, build_board_pattern()[::-1, ::-1])
    assert run("calibrate", image, "--site", site, "--board", -0.6, -1.1, "--square", square).exit_code == 1
    assert site.read_text() == SITE


def test_typed_points_are_written_but_never_replaced_without_overwrite(site):
    command = ["calibrate", site.with_name("grey.png"), "--site", site]
    assert "no floor points yet" in run(*command).output
    assert "z = 1.300" in run(*command, *format_points()).output
    written = site.read_text()
    assert "--overwrite" in run(*command, *format_points()).output
    assert "swapped" in run(*command, *format_points(FLOOR_POINTS[[1, 0, 2, 3]]), "--overwrite").output
    assert "no board found" in run(*command, "--board", 0, -1, "--square", 0.1, "--add").output
    assert site.read_text() == written


def test_points_from_a_binned_image_record_its_size(site):
    cv2.imwrite(str(site.with_name("half.png")), np.zeros((240, 320), np.uint8))
    pixels = (build_true_camera().project(np.c_[FLOOR_POINTS, np.zeros(4)]) - 0.5) / 2
    arguments = [word for row in np.c_[pixels, FLOOR_POINTS] for word in ("--point", *row)]
    assert "z = 1.300" in run("calibrate", site.with_name("half.png"), "--site", site, *arguments).output
    assert load_site(site)[1].intrinsics.width == 320


@pytest.mark.parametrize(
    "section",
    [
        "",
        "camera:  # one\n",
        "camera: {}\n",
        "camera: {calibration: c.yaml}  # one\n",
        "camera: {floor_points: [1], calibration: c.yaml}\n",
        "camera:\n    floor_points:  # one\n    calibration: c.yaml\n",
        "camera:\n  size: 1\n  floor_points:\n  # one\n  - pixel: [1, 2]  # two\n    floor:\n    - 3\n",
    ],
)
def test_editing_a_site_changes_nothing_else(section):
    text = f"a: 1.50  # first\n{section}\n# next\nb: é\n"
    edited = with_camera_key(text, "floor_points", ["{pixel: [5, 6]}"])
    expected = parse_yaml(text, "site")
    expected["camera"] = (expected.get("camera") or {}) | {"floor_points": [{"pixel": [5, 6]}]}
    assert parse_yaml(edited, "site") == expected
    assert edited.count("#") == text.count("#")
    assert "a: 1.50" in edited
