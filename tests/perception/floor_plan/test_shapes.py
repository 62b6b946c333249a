"""Site files of tees, branches, crossings and doorways, and of bends that are not square."""

import numpy as np
import pytest
from hypothesis import given

from filming import DetectorHarness, SimulatedCamera, get_statuses
from junctions import OFFICE, SHAPES, corners, write_site
from nlos_perception.corner.detector import Detector
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.surfaces import cast_surface_rays, get_surface_normals
from nlos_perception.geometry.camera import Camera, load_site
from nlos_perception.inputs.images import Decoder
from nlos_perception.registration.outline import diagnose_site_mismatch
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics
from nlos_perception.trained.model import Model
from nlos_perception.visualization.virtual_camera import VirtualCamera
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.training.scoring import build_coverage_grid


@given(corners())
def test_the_walls_close_around_the_legs_at_the_stated_widths(corner):
    plan, approach = corner.plan, np.array([-5.9, -corner.side * corner.approach_width / 2])
    assert sorted(plan.walls[:, 0].tolist()) == sorted(plan.walls[:, 1].tolist())
    assert plan.contains_points(plan.walls.mean(1) + 0.01 * plan.normals).all()
    assert not plan.contains_points(plan.walls.mean(1) - 0.01 * plan.normals).any()
    assert plan.cast_rays(approach, np.array([(0, 1), (0, -1)]))[0].sum() == pytest.approx(
        corner.approach_width
    )
    for leg in corner.legs:
        assert corner.contains_points(leg.outline, 1e-9).all()
        depth = 0.06 if corner.room else 6
        inside = leg.to_site(np.array([0.3, corner.side * depth]))
        assert plan.cast_rays(inside, np.outer([1, -1], leg.axes[0]))[0].sum() == pytest.approx(
            corner.hidden_width
        )
        assert corner.compute_hidden_depth(inside) == pytest.approx(depth) and corner.find_leg(inside) is leg


@given(corners())
def test_the_coverage_map_contains_every_leg(corner):
    (*low, side), shape = build_coverage_grid(corner)
    points = np.vstack([leg.outline for leg in corner.legs])
    assert ((points > np.array(low) - side) & (points < low + side * (np.array(shape[::-1]) + 1))).all()


@pytest.mark.parametrize(
    ("name", "counts"), [("hallway", [303, 192, 238, 25]), ("office", [273, 192, 210, 16])]
)
def test_a_square_bend_has_the_cells_of_the_first_release(name, counts):
    site, camera = load_site(OFFICE.with_stem(name))
    assert np.bincount(build_cells(site.corner, camera).surface).tolist() == counts


@pytest.mark.parametrize("name", SHAPES)
def test_cells_lie_on_what_the_camera_sees_and_the_image_matches_the_site(tmp_path, name):
    site, camera = load_site(write_site(tmp_path, name))
    corner, cells = site.corner, build_cells(site.corner, camera)
    points, surface = cast_surface_rays(corner.plan, camera.position, cells.centres - camera.position)
    assert points == pytest.approx(cells.centres) and (surface == cells.surface).all()
    assert {"floor", "far wall"} <= {corner.junction.surface_names[index] for index in surface}

    points, surface = cast_surface_rays(
        corner.plan, camera.position, camera.compute_rays(np.indices((640, 480)).T)
    )
    shade = (0.4 + get_surface_normals(corner.plan)[surface] @ [0.1, 0.15, -0.2]) / (
        1 + 0.05 * points[..., 0]
    )
    image = WorkingImage(Decoder().from_array(np.uint16(65535 * shade)), camera.intrinsics)
    working = Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
    assert not diagnose_site_mismatch(image, corner, working)
    assert diagnose_site_mismatch(image, corner.model_copy(update={"approach_width": 1.2}), working)


def test_both_legs_of_a_tee_are_searched_and_drawn_alike(tmp_path):
    site = load_site(write_site(tmp_path, "tee"))[0]
    positions = np.array([(1, -1.5), (1, 1.8 + 1.5)])
    assert site.is_in_search_area(positions).all() and not site.is_in_search_area(np.array([1, 0.9]))
    camera, box = VirtualCamera(site), load_unit_mesh("box").triangles * 0.6
    first, second = (camera.draw_mesh(box + np.append(position, 0)) for position in positions)
    assert (first != camera.background).mean() > 0.01 and (first != second).mean() < 0.002


def test_a_model_of_a_tee_finds_a_person_in_either_leg(run, tmp_path):
    run("train", site := write_site(tmp_path, "tee"), "--out", tmp_path / "model", "--effort", 0.01)
    camera, model = SimulatedCamera(site, (0, 0.3)), Model.load(tmp_path / "model")
    for y in -1.2, 1.8 + 1.2:
        detections = (
            DetectorHarness(camera, Detector(model))
            .acquire_background()
            .process_frames(8, camera.place_object("person", (1.0, y)))
        )
        assert get_statuses(detections[-4:]) == {"object"}
        # At this effort the counter may add a second track.
        assert min(abs(track.state[1] - y) for track in detections[-1].tracks) < 1.5


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("shape: roundabout", "corner.shape: .*'tee'"),
        ("angle: 1.57", "corner.angle: expected degrees"),
        ("angle: -60", "`turn` gives the side"),
        ("opposite_length: 4", "`opposite_length` goes with `shape: tee or crossing`, not with a bend"),
        ("shape: tee\n  onward_length: 4", "`onward_length` goes with"),
        ("room: {before: 1, after: 1}", "`room` goes with `shape: doorway`"),
        ("shape: doorway", "a doorway needs `room"),
        ("shape: doorway\n  room: {before: 1, after: 1, wall_thickness: 12}", "centimetres"),
        ("shape: doorway\n  angle: 60\n  room: {before: 1, after: 1}", "`angle` goes with"),
        ("shape: tee\n  angle: 140\n  opposite_length: 2", "opposite_length: too short"),
    ],
)
def test_keys_that_do_not_fit_are_named(tmp_path, keys, cause):
    (path := tmp_path / "site.yaml").write_text(
        OFFICE.read_text().replace("corner:\n", f"corner:\n  {keys}\n")
    )
    with pytest.raises(NlosError, match=cause):
        load_site(path)
