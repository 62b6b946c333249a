"""`nlos simulate` on a map: routes, layouts, walkers and the bag."""

import csv

import numpy as np
import pytest

from floors import APPROACH, JUNCTIONS, draw_map, write_map
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.maps import read_map
from nlos_perception.inputs.recording import Recording
from nlos_training.cli.simulate import FEATURES
from nlos_training.render.moving_camera import EFFECTS
from nlos_training.simulate.building import DriveConfig, build_drive
from nlos_training.simulate.routes import RouteFollower
from nlos_training.simulate.walkers import Trajectory, check_visibility, plan_walkers

ROUTE_OPTIONS = ("--route", -6.5, -1, "--route", 1, -1)


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def trace_map(directory, image):
    return trace(read_map(write_map(directory, image)))


def draw_pillar_room():
    """A 5 m room with 3 × 3 thin pillars and no straight approach to any edge, like Nav2's tb3_sandbox."""
    image = draw_map([(-2.5, 2.5, -2.5, 2.5)])
    for row, column in np.ndindex(3, 3):
        image[175 + 22 * row : 182 + 22 * row, 175 + 22 * column : 182 + 22 * column] = 0
    return image


def test_the_bag_has_scans_and_a_plan_and_the_detector_warns(run, tmp_path):
    map_file, bag = write_map(tmp_path, draw_map(JUNCTIONS["bend"])), tmp_path / "bag"
    disabled = [word for feature in FEATURES for word in ("--disable", feature)]
    assert "people: 1" in run("simulate", map_file, "--out", bag, *ROUTE_OPTIONS, "--people", 1, *disabled)
    truth, frames = read_table(bag / "truth.csv"), list(Recording(bag))
    inputs = [frame.robot for frame in frames]
    scan = next(robot.scans[0] for robot in inputs if robot.scans)
    assert np.interp([-np.pi / 2, 0, np.pi / 2], scan.angles, scan.ranges_m) == pytest.approx(
        [1, 8.5, 1], abs=0.15
    )
    assert next(robot.plan for robot in inputs if robot.plan).points[-1] == pytest.approx([1, -1], abs=0.3)
    for row, robot in zip(truth, inputs, strict=True):
        if row["x"]:
            distance = np.linalg.norm(np.array([row["x"], row["y"]], float) - robot.robot_pose.pose[:2])
            assert float(row["distance"]) == pytest.approx(distance, abs=0.01)

    run("detect", bag, "--csv", tmp_path / "out.csv")
    pairs = list(zip(truth, read_table(tmp_path / "out.csv"), strict=True))
    hidden = [row["status"] for true, row in pairs if (true["scored"], true["status"]) == ("1", "object")]
    empty = [row["status"] for true, row in pairs if (true["scored"], true["status"]) == ("1", "clear")]
    assert len(hidden) >= 15 and set(hidden[-7:]) == {"object"} and empty and "object" not in empty


@pytest.mark.parametrize(("junction", "seed"), [("cross", 0), ("door", 1), ("tee", 2)])
def test_the_robot_and_the_walkers_move_smoothly_and_avoid_obstacles(tmp_path, junction, seed):
    plan = trace_map(tmp_path, draw_map(JUNCTIONS[junction], yaw=1, seed=1))
    robot, route = build_drive(plan, DriveConfig(door_count=1, obstacle_count=1, seed=seed))
    layout, follower, poses = robot.layout, RouteFollower(route), []
    while not follower.is_finished:
        poses.append([*follower.xy, follower.heading])
        follower.advance_pose(1.0, 1 / 15)
    poses = np.array(poses)
    steps_m = np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1)
    assert steps_m.max() < 1.01 / 15 and steps_m.sum() > 25 and np.abs(np.diff(poses[:, 2])).max() < 0.1
    assert len(layout.boxes) and layout.obstacles.compute_clearance(poses[:, :2]).min() > 0.2

    trajectory = Trajectory(np.arange(len(poses)) / 15, poses[:, :2])
    walkers = plan_walkers(layout.walls, layout.obstacles, trajectory, 2, np.random.default_rng(seed))
    assert len(walkers) == 2 and walkers[0].end_s < walkers[1].start_s
    for walker in walkers:
        times_s = np.append(np.arange(walker.start_s, walker.sight_s - 0.01, 1 / 15), walker.sight_s)
        positions = np.array([walker.get_person(time_s).xy for time_s in times_s])
        is_visible = check_visibility(layout.walls, trajectory.interpolate_points(times_s), positions)
        assert is_visible[-1] and not is_visible[:-1].any()
        assert layout.obstacles.compute_clearance(positions).min() > 0.2


def test_an_opened_door_and_a_moved_obstacle_differ_from_the_map(tmp_path):
    plan = trace_map(tmp_path, draw_map([APPROACH]))
    points = np.mgrid[-12:6:0.1, -8:6:0.1].reshape(2, -1).T + 0.003
    is_mapped = plan.contains_points(points)
    areas_m2 = []
    for changes in ({}, {"door_count": 1}, {"obstacle_count": 1}):
        config = DriveConfig(waypoints=[(-7, -1), (1, -1)], disabled=["furniture"], **changes)
        is_free = build_drive(plan, config)[0].layout.walls.contains_points(points)
        areas_m2.append([0.01 * (is_free & ~is_mapped).sum(), 0.01 * (is_mapped & ~is_free).sum()])
    (added, removed), (added_by_door, _), (_, removed_by_obstacle) = areas_m2
    assert added == 0 and added_by_door > 10 and removed_by_obstacle > removed + 0.3


def test_a_small_room_with_pillars_is_simulated(run, tmp_path):
    map_file = write_map(tmp_path, draw_pillar_room())
    output = run("simulate", map_file, "--out", tmp_path / "bag", "--seconds", 1, "--people", 3)
    assert "people: 0" in output and "no more people" in output
    assert len(read_table(tmp_path / "bag/truth.csv")) == 15


def test_the_command_lists_every_effect():
    assert ["furniture", *EFFECTS] == FEATURES


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (("--disturb", "sun"), "--disturb requires a SITE.yaml"),
        (("--camera-height", 100), "below the ceiling"),
        (("--speed", "nan"), "expected a number"),
        (("--route", "inf", 0), "expected a number"),
        (("--route", -7, -1), "at least two waypoints"),
        (("--route", -7, -1, "--route", 0, 3), "waypoint (0, 3) must be in free space"),
        (("--route", -7, -1, "--route", 5, 5), "no path of width"),
        ((*ROUTE_OPTIONS, "--open-doors", 50), "of 50 doors fit"),
    ],
)
def test_invalid_options_name_the_cause_and_write_nothing(run, tmp_path, options, error):
    map_file = write_map(tmp_path, draw_map([APPROACH, (4, 6, 4, 6)]))
    run("simulate", map_file, "--out", tmp_path / "bag", *options, error=error)
    assert not (tmp_path / "bag").exists()
