"""Images of a building from a moving camera."""

import cv2
import numpy as np
import pytest

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_training.render.moving_camera import MovingCamera
from nlos_training.render.world import Person, World
from nlos_training.simulate.building import LENS, MOUNT, planar

INTRINSICS = LENS.resize_to(80, 60)
POSE = planar(np.array([1.0, 1.0]), 0) @ MOUNT


def build_plan(*outlines, offset=(0, 0)):
    rings = [np.add(outline, offset, dtype=float) for outline in outlines]
    walls = np.vstack([np.stack([ring, np.roll(ring, -1, 0)], 1) for ring in rings])
    return FloorPlan(walls, np.ones(len(walls), bool))


@pytest.fixture(scope="module")
def world():
    return World(build_plan([(0, 0), (8, 0), (8, 2), (0, 2)]))


def render_change(world, **options):
    """The relative change that `options` make, and the depths with them."""
    image, depths = MovingCamera(world, INTRINSICS, **options).render_image(POSE)
    return image / MovingCamera(world, INTRINSICS).render_image(POSE)[0] - 1, depths


def test_the_documented_example_gives_a_mono16_frame(world):
    robot = planar(np.array([2.0, 1.0]), heading=0.0)
    pixels = MovingCamera(world, LENS).frame(robot @ MOUNT, [Person(np.array([6.0, 1.5]))], seconds=0.0)
    assert pixels.shape == (240, 320) and pixels.dtype == np.uint16 and 5000 < np.median(pixels) < 40000


@pytest.mark.parametrize("offset", [(0, 0), (500_000.3, 5_000_000.1)])
def test_no_light_leaks_through_a_wall_of_zero_thickness(offset):
    plan = build_plan([(0, 0), (6, 0.5), (6, 3), (0, 3)], [(0, -3), (6, -3), (6, 0.5), (0, 0)], offset=offset)
    camera, pose = MovingCamera(World(plan), INTRINSICS), planar(np.add(offset, (1, 1.5)), -0.4) @ MOUNT
    empty = camera.render_image(pose)[0]
    behind, beside = (
        camera.render_image(pose, [Person(np.add(offset, xy))])[0] for xy in ((4, -0.1), (2, 2.5))
    )
    assert empty.min() > 0.02 and np.abs(behind / empty - 1).max() < 0.002 < np.abs(beside / empty - 1).mean()


def test_the_light_is_independent_of_the_path_and_the_cost_of_the_map_size():
    images, solved_counts = [], []
    for length_m, path in ((80, [42.0, 30.0]), (80, [30.0]), (8000, [30.0])):
        world = World(build_plan([(0, 0), (length_m, 0), (length_m, 2), (0, 2)]))
        camera = MovingCamera(world, INTRINSICS)
        images.append([camera.render_image(planar(np.array([x, 1]), 0) @ MOUNT)[0] for x in path][-1])
        solved_counts.append(world.is_solved.sum())
    assert (images[0] == images[1]).all() and solved_counts[2] == pytest.approx(solved_counts[1], rel=0.01)


def test_a_visible_person_is_drawn_in_front_of_the_wall(world):
    camera, person = MovingCamera(world, INTRINSICS), Person(np.array([4.0, 1.0]), outfit=1)
    change = np.abs(camera.render_image(POSE, [person])[0] / camera.render_image(POSE)[0] - 1)
    assert np.median(change[5:30, 38:42]) > 0.15 > np.median(change[5:30, :20])


def test_positions_outside_the_map_are_rendered_and_non_finite_ones_are_rejected(world):
    camera = MovingCamera(world, INTRINSICS, effects=["gloss", "shadow", "textures"])
    for xy in np.array([(-50.0, 1), (3, 2.1), (14.1, 1), (1e6, 1e6)]):
        assert np.isfinite(camera.render_image(planar(xy, 3) @ MOUNT, [Person(xy + 0.5)])[0]).all()
    with pytest.raises(NlosError, match="finite"):
        camera.render_image(planar(np.array([1, np.nan]), 0) @ MOUNT)


def test_a_box_appears_at_its_depth(world):
    change, depths = render_change(world, boxes=np.array([[3.2, 1, 1, 0, 0.2, 0.3, 0.8, 0.05]]))
    assert change[30, 40] < -0.5 and np.abs(change[:, :20]).max() == 0
    assert depths[29:31, 40].mean() == pytest.approx(2 / np.cos(0.25), abs=0.01)


def test_gloss_brightens_only_the_floor_and_the_shadow_darkens_the_near_floor(world):
    gloss, shadow = (render_change(world, effects=[name])[0] for name in ("gloss", "shadow"))
    assert gloss[35:, 30:50].min() > 0.005 and np.abs(gloss[10:20, :10]).max() == 0
    assert shadow[-5:, 30:50].mean() < min(shadow[10:15, 35:45].mean(), -0.0005)


def test_textures_add_contrast_to_the_floor(world):
    assert render_change(world, effects=["textures"])[0][45:, 25:55].std() > 0.01


def test_auto_exposure_converges_to_the_same_mean_for_any_view(world):
    camera, means = MovingCamera(world, INTRINSICS, effects=["auto-exposure"]), []
    for heading in (0, 1.5):
        pose = planar(np.array([1.0, 1.0]), heading) @ MOUNT
        means.append([camera.frame(pose) for _ in range(40)][-1][::8, ::8].mean() / 65535)
    assert means == pytest.approx([0.22, 0.22], rel=0.03)


def test_a_turn_skews_the_rows_and_blurs_the_edges(world):
    def capture_turn(*effects):
        camera = MovingCamera(world, LENS, effects=effects)
        poses = [planar(np.array([4.0, 1.0]), heading) @ MOUNT for heading in (-0.1, 0)]
        return [camera.frame(pose, seconds=index / 15) for index, pose in enumerate(poses)][1].astype(
            np.float32
        )

    sharp, skewed, blurred = capture_turn(), capture_turn("rolling-shutter"), capture_turn("blur")
    shifts_px = [
        cv2.findTransformECC(
            sharp[rows], skewed[rows], np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION
        )[1]
        for rows in (slice(20, 60), slice(180, 220))
    ]
    # 1.5 rad/s × 250 px × 25 ms × 2/3 of the rows, and somewhat more toward the sides.
    assert shifts_px[1][0, 2] - shifts_px[0][0, 2] == pytest.approx(6.25, rel=0.3)
    assert np.abs(np.diff(blurred[:60])).max() < 0.8 * np.abs(np.diff(sharp[:60])).max()
