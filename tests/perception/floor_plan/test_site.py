"""Site files, and the geometry that follows from them."""

import shutil

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera, load_site, solve_camera_pose
from nlos_perception.geometry.poses import build_pose, compute_pose_difference, compute_pose_jacobian
from nlos_perception.inputs.images import CameraImage
from nlos_perception.registration.cells import Footprint, rectify_cells
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics

seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def load_edited_site(site_file, tmp_path_factory):
    """Loads the office site after replacing pieces of its text."""
    directory = tmp_path_factory.mktemp("site")
    shutil.copy(site_file.with_name("camera.yaml"), directory)

    def load(*replacements, encoding="utf-8"):
        text = site_file.with_name("office.yaml").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (directory / "site.yaml").write_bytes(text.encode(encoding))
        return load_site(directory / "site.yaml")

    return load


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("hidden_width", "hiden_width", "corner.hiden_width: unknown key; did you mean `hidden_width`"),
        (".", "", "^.{0,300}$"),
        ("hidden_width: 2.0", "hidden_width: 200", "corner.hidden_width: .*centimetres"),
        ("hidden_width: 2.0", "hidden_width: 2,0", "corner.hidden_width: .*number"),
        ("hidden_width: 2.0", "hidden_width: .nan", "corner.hidden_width: .*finite"),
        ("hidden_width: 2.0", "hidden_width: yes", "corner.hidden_width: .*number"),
        ("hidden_width: 2.0", "hidden_width: true", "corner.hidden_width: .*number"),
        ("turn: right", "turn: left", "contradict `turn: left`"),
        ("turn: right", "turn: up", "corner.turn: .*'left' or 'right'"),
        ("format: 1", "format: 2", "has format 2"),
        ("walls: 0.65", "walls: 65", "reflectance.walls: .*less than 1"),
        ("[0.3, 0.5, 1.75]", "[30, 50, 175]", "objects.person.size.*centimetres"),
        ("[0.3, 0.5, 1.75]", "[3, 5, 7]", "objects.person.size: too large"),
        ("floor: [2.0, 1.8]", "floor: [1.0, 0.0]", "collinear"),
        ("floor: [2.0, 1.8]", "floor: [20, 18]", "outside the walls|collinear"),
        ("[471.8, 334.0]", "[971.8, 334.0]", "outside the 640×480 image"),
        ("[415.2, 237.4]", "[200.0, 400.0]", "floor_points: "),
        ("y: [-2.3, -0.7]", "y: [0.5, 1.5]", "search_area: .*not in the hidden leg"),
        ("trolley:", "unknown:", "choose another name"),
        ("trolley:", "person:", "duplicate key"),
        ("shape: box", "shape: mesh", "`file`"),
        ("camera.yaml", "absent.yaml", "absent.yaml"),
    ],
)
def test_an_invalid_value_is_rejected_with_its_cause(load_edited_site, old, new, cause):
    with pytest.raises(NlosError, match=cause) as error_info:
        load_edited_site((old, new))
    assert "site.yaml" in str(error_info.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encoding_line_endings_and_case_do_not_change_the_site(load_edited_site, encoding):
    replacements = [
        ("\n", "\r\n"),
        ("turn: right", "turn: Right"),
        ("[-2.3, -0.7]", "[-.7, -23e-1]"),
        ("Metres", "Mètres"),
    ]
    assert load_edited_site(*replacements, encoding=encoding)[0] == load_edited_site()[0]


@given(seeds)
def test_a_damaged_file_loads_or_is_refused(site_file, load_edited_site, seed):
    rng = np.random.default_rng(seed)
    word = rng.choice([w for w in site_file.with_name("office.yaml").read_text().split() if w[-1] in ":,]"])
    try:
        site, camera = load_edited_site(
            (word, rng.choice(["", "0,", "-1]", "1e999,", "null", "[", "{}", "x:", "'", "&a"]))
        )
    except NlosError as error:
        assert "site.yaml" in str(error)
    else:
        assert site.corner.contains_points(camera.position, 0.2) and camera.position[2] > 0


def test_without_a_calibration_the_floor_points_give_the_focal_length(load_edited_site):
    true, estimated = load_edited_site()[1], load_edited_site(("  calibration: camera.yaml\n", ""))[1]
    assert (estimated.intrinsics.width, estimated.intrinsics.height) == (640, 480)
    assert estimated.intrinsics.fx == pytest.approx(true.intrinsics.fx, rel=0.05)
    assert compute_pose_difference(estimated.pose, true.pose)[1] < 0.15


def perturb_camera(camera, seed):
    rng = np.random.default_rng(seed)
    return Camera(camera.intrinsics, camera.pose @ build_pose(rng.normal(0, 0.04, 3), rng.normal(0, 0.1, 3)))


@given(seeds)
def test_floor_points_determine_the_camera_pose(load_edited_site, seed):
    site, camera = load_edited_site()
    true, floor = perturb_camera(camera, seed), site.camera.floor
    solved = solve_camera_pose(true.intrinsics, true.project(np.c_[floor, np.zeros(4)]), floor)
    assert compute_pose_difference(solved.pose, true.pose) == pytest.approx((0, 0), abs=1e-3)


@given(seeds)
def test_each_cell_samples_its_own_surface_region(load_edited_site, seed):
    site, camera = load_edited_site()
    camera, gradient = perturb_camera(camera, seed), np.random.default_rng(seed).uniform(-0.05, 0.05, 3)
    assume(site.corner.contains_points(camera.position))
    cells, intrinsics = build_cells(site.corner, camera), camera.intrinsics.resize_to(320, 240)
    rays = Camera(intrinsics, camera.pose).compute_rays(np.mgrid[:320, :240].T.reshape(-1, 2))
    scene = (0.5 + cast_surface_rays(site.corner.plan, camera.position, rays)[0] @ gradient).reshape(240, 320)
    footprint = Footprint(
        cells, site.corner, Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
    )
    rectified = rectify_cells(
        WorkingImage(CameraImage(scene.astype(np.float32)), camera.intrinsics), footprint
    )
    assert rectified.valid.mean() > 0.95
    assert (
        np.quantile(abs(rectified.intensity - 0.5 - cells.centres @ gradient)[rectified.valid], 0.95) < 0.002
    )


@given(seeds)
def test_the_pose_jacobian_predicts_small_motions(seed):
    rng = np.random.default_rng(seed)
    points, (gradient_x, gradient_y), step = (
        rng.uniform([-1, -1, 2], [1, 1, 4], (9, 3)),
        rng.normal(size=2),
        rng.normal(0, 1e-5, 6),
    )
    moved = (points - step[3:]) @ build_pose(step[:3], step[3:])[:3, :3]
    change = (moved[:, :2] / moved[:, 2:] - points[:, :2] / points[:, 2:]) @ (gradient_x, gradient_y)
    assert step @ compute_pose_jacobian(points, gradient_x, gradient_y) == pytest.approx(change, abs=1e-8)
