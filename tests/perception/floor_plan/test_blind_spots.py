"""Traced walls, their line of sight, and their blind spots."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floors import APPROACH, JUNCTIONS, build_planar_pose, draw_map
from nlos_perception.floor_plan.blind_spots import find_blind_spots
from nlos_perception.floor_plan.plan import CEILING, FLOOR, FloorPlan
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.geometry.ray_casting import cast_ray_fan
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN, OccupancyMap

HIDDEN_SIDES = {"bend": [1], "tee": [-1, 1], "branch": [-1], "cross": [-1, 1], "door": [1]}


def trace_image(image):
    cells = np.select([image == 254, image == 0], [FREE, OCCUPIED], UNKNOWN)[::-1]
    return trace(OccupancyMap(cells, 0.05, (-10, -10, 0)))


def find_spots_along(image, yaw=0.0):
    """Return the blind spots of a robot that drives in the direction `yaw`, right side first."""
    spots = find_blind_spots(trace_image(image))
    return sorted((s for s in spots if s.heading @ [np.cos(yaw), np.sin(yaw)] > 0.99), key=lambda s: s.side)


@pytest.mark.parametrize("junction", JUNCTIONS)
@settings(max_examples=4)
@given(yaw=st.floats(-np.pi, np.pi), seed=st.integers(0, 999))
def test_each_hidden_leg_has_a_blind_spot_at_any_map_angle(junction, yaw, seed):
    rotation = build_planar_pose(0, 0, yaw)[:2, :2]
    spots = find_spots_along(draw_map(JUNCTIONS[junction], yaw, seed), yaw)
    for side in HIDDEN_SIDES[junction]:
        edge = np.array([0, min(2 * side, 0)])
        (spot,) = (s for s in spots if s.side == side and np.abs(s.edge @ rotation - edge).max() < 0.07)
        x, y = (points := spot.points @ rotation).T
        is_inside = [(x > x0) & (x < x1) & (y > y0) & (y < y1) for x0, x1, y0, y1 in JUNCTIONS[junction]]
        assert np.any(is_inside, 0).all() and (side * (y - edge[1]) > -0.1).all()
        assert np.linalg.norm(points - spot.edge @ rotation - [0.6, 2 * side], axis=1).min() < 0.2


@pytest.mark.parametrize("degrees", [35, 60, 135])
def test_oblique_bend_has_a_blind_spot(degrees):
    leg = draw_map([(-1, 7, -1, 1)], np.radians(degrees))
    spot = find_spots_along(np.where(leg == 254, leg, draw_map([(-8, 1, -1, 1)])))[-1]
    assert spot.side == 1 and spot.edge == pytest.approx([-np.tan(np.radians(degrees / 2)), 1], abs=0.25)


def test_wall_one_cell_thick_hides_the_next_aisle():
    image = draw_map([(-8, 3, -2, 2)])
    image[200, :200] = 0
    right, left = find_spots_along(image)
    assert (right.side, left.side) == (-1, 1) and left.edge == pytest.approx([0, 0], abs=0.1)
    assert np.linalg.norm(left.points - [-1.5, 1], axis=1).min() < 0.2


def test_edges_of_a_pillar_share_one_name():
    image = draw_map([(-8, 8, -8, 8)])
    image[190:204, 200:214] = 0
    assert {spot.name for spot in find_blind_spots(trace_image(image))} == {"1-pillar"}


def test_two_doors_in_one_wall_are_separate_blind_spots():
    rooms = [APPROACH, (-3, -2, -1, 1), (0, 1, -1, 1), (-5, -1.1, 0.15, 4), (-0.9, 3, 0.15, 4)]
    assert [round(spot.edge[0]) for spot in find_spots_along(draw_map(rooms)) if spot.side == 1] == [-3, 0]


def test_wall_along_unexplored_space_is_not_solid():
    image = draw_map([APPROACH])
    image[195:201, 100:130] = 205
    plan = trace_image(image)
    assert plan.lengths[~plan.solid] == pytest.approx([1.5], abs=0.25)


@settings(max_examples=8)
@given(yaw=st.floats(-np.pi, np.pi), seed=st.integers(0, 999))
def test_rays_hit_the_true_faces_of_noisy_walls(yaw, seed):
    plan, rotation = trace_image(draw_map([APPROACH], yaw, seed)), build_planar_pose(0, 0, yaw)[:3, :3]
    position, rays = rotation @ [-3, -1, 1], np.random.default_rng(seed).normal(size=(200, 3))
    points, index = plan.cast_spatial_rays(position, rays)
    x, y, z = (points @ rotation).T
    assert np.abs([x + 8, x - 2, y + 2, y]).min(0)[index >= 0].max() < 0.05
    assert z[index == FLOOR] == pytest.approx(0) and z[index == CEILING] == pytest.approx(plan.height)
    assert plan.solid.all() and plan.has_line_of_sight(position, points).all()
    assert not plan.has_line_of_sight(position, (position + 1.05 * (points - position))[index >= 0]).any()


@given(seed=st.integers(0, 999), radius=st.floats(0.5, 12))
def test_local_plan_gives_the_same_line_of_sight(seed, radius):
    rng = np.random.default_rng(seed)
    walls = rng.uniform(-30, 30, (200, 1, 2)) + rng.normal(0, 3, (200, 2, 2))
    plan, position = FloorPlan(walls, np.ones(200, bool)), rng.uniform(-30, 30, 2)
    points, local_plan = (
        position + rng.uniform(-0.7, 0.7, (50, 2)) * radius,
        plan.select_near(position, radius),
    )
    assert (
        local_plan.has_line_of_sight(position, points) == plan.has_line_of_sight(position, points)
    ).all() and len(local_plan.walls) < 100


@given(seed=st.integers(0, 999), first=st.floats(-7, 7), span=st.floats(0.1, 2 * np.pi))
def test_ray_fan_matches_single_rays(seed, first, span):
    rng = np.random.default_rng(seed)
    walls = rng.uniform(-8, 8, (seed % 40, 1, 2)) + rng.normal(0, 3, (seed % 40, 2, 2))
    plan, origins = FloorPlan(walls, np.ones(len(walls), bool)), rng.uniform(-8, 8, (3, 2))
    angles = first + span / 50 * np.arange(50)
    ranges, wall_indices = plan.cast_rays(origins[:, None], np.c_[np.cos(angles), np.sin(angles)])
    actual = cast_ray_fan(plan, origins, first, span / 50, 50)
    assert actual[0] == pytest.approx(ranges) and (actual[1] == wall_indices).all()
