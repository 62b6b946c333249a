"""The speed limit from scans and odometry alone."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlos_perception.detection.status import Reason, Status
from nlos_perception.inputs.maps import FREE, OCCUPIED, OccupancyMap
from nlos_perception.inputs.robot_inputs import PlannedPath
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.monitor import SafetyMonitor
from planar_world import (
    START_STAMP,
    build_corridor,
    cast_rays,
    create_inputs,
    get_positions,
    measure_scan,
    plan_drive,
    run_drive,
    to_stamp,
)

DRIVE = plan_drive()
X = get_positions(DRIVE)
DOOR = build_corridor(1.2)


def create_monitor(**dynamics):
    return SafetyMonitor(setup=Setup(use_camera=False), dynamics=Dynamics(**dynamics))


def find_nearest_hidden_person(boxes, position, candidates, waypoint):
    """The shortest walk, by way of `waypoint`, from any of `candidates` where a torso is wholly hidden."""
    offsets = candidates - position
    distances_m, bearings = np.hypot(*offsets.T), np.arctan2(offsets[:, 1], offsets[:, 0])
    is_hidden = offsets[:, 0] > 0.3
    for side in -1, 0, 1:
        is_hidden &= cast_rays(boxes, position, bearings + side * 0.2 / distances_m) < distances_m
    return np.hypot(*(candidates[is_hidden] - waypoint).T).min(initial=np.inf) + math.dist(waypoint, position)


@pytest.mark.parametrize("field_of_view_deg", [360, 58])
def test_limit_is_low_at_a_door_and_full_along_the_corridor(field_of_view_deg):
    drive = plan_drive(-10, 7)
    x = get_positions(drive)
    limits, evidence = run_drive(create_monitor(), DOOR, drive, field_of_view_deg)
    assert (limits[(x > -6) & (x < -3.5)] == 1).all() and (limits[x > 3] == 1).all()
    assert limits[(x > -0.8) & (x < -0.4)].max() < 0.5
    assert {entry.reason for entry, at in zip(evidence, x, strict=True) if -3 < at < -0.5} == {
        Reason.CAMERA_DISABLED
    }
    assert evidence[-1].status == Status.INACTIVE


def test_limit_is_smooth_enough_to_brake_for():
    limits, _ = run_drive(create_monitor(), DOOR, DRIVE)
    assert np.diff(limits).min() >= -0.15 and np.diff(limits).max() <= 0.3 + 1e-6
    assert (limits[:-5] ** 2 - limits[5:] ** 2).max() / (2 * 0.5) < Dynamics().braking


@settings(max_examples=12)
@given(st.floats(0.8, 3), st.floats(0.7, 1.6), st.floats(0, 0.1), st.sampled_from([360, 180, 58]))
def test_robot_can_stop_for_anyone_hidden_behind_a_door(
    door_width_m, half_width_m, door_x, field_of_view_deg
):
    boxes, drive = build_corridor(door_width_m, door_x, half_width_m), plan_drive(-7, 0)
    room = np.mgrid[-3:4:0.05, half_width_m + 0.45 : 4 : 0.05].reshape(2, -1).T
    doorway = np.mgrid[door_x + 0.3 : door_x + door_width_m - 0.3 : 0.05, half_width_m:4:0.05]
    candidates = np.vstack([room[room[:, 0] > door_x + 0.3], doorway.reshape(2, -1).T])
    beside_edge = (door_x + 0.18, half_width_m - 0.18)
    limits, _ = run_drive(create_monitor(), boxes, drive, field_of_view_deg)
    for limit, (_, pose) in zip(limits, drive, strict=True):
        distance_m = find_nearest_hidden_person(boxes, np.array(pose[:2]), candidates, beside_edge)
        assert limit <= Dynamics().compute_safe_speed(distance_m) + 0.05


@pytest.mark.parametrize("boxes", [build_corridor(0.35), build_corridor(1.5, niche_depth_m=0.1)])
def test_gap_or_niche_too_small_for_a_person_costs_nothing(boxes):
    limits, _ = run_drive(create_monitor(), boxes, DRIVE)
    assert (limits[X > -6] == 1).all()


@pytest.mark.parametrize(("dynamics", "x"), [({"max_speed": 2.0}, -5.2), ({"braking": 0.3}, -6.0)])
def test_range_follows_the_speed_and_the_braking(dynamics, x):
    drive = plan_drive(-12, x)
    limits, _ = run_drive(create_monitor(**dynamics), DOOR, drive)
    assert limits.max() == Dynamics(**dynamics).max_speed
    assert limits[-1] <= Dynamics(**dynamics).compute_safe_speed(math.hypot(x, 1) + 0.8) < limits.max()


def test_wide_robot_is_slower():
    narrow, wide = (run_drive(create_monitor(robot_radius=r), DOOR, DRIVE)[0] for r in (0.25, 0.6))
    assert (wide <= narrow).all() and (narrow - wide).max() > 0.1


def test_reversing_robot_slows_for_the_door_behind_it():
    forward, _ = run_drive(create_monitor(), DOOR, DRIVE)
    backward, _ = run_drive(create_monitor(), DOOR, plan_drive(yaw=math.pi))
    np.testing.assert_allclose(backward[(X > -6) & (X < -0.4)], forward[(X > -6) & (X < -0.4)], atol=0.1)
    assert backward[X > -6].min() < 0.4


def test_reversing_with_a_forward_scan_is_blind_at_min_speed():
    drive = plan_drive(-12, -6)
    drive += [(time_s + 6, pose) for time_s, pose in plan_drive(-6, -9)]
    limits, evidence = run_drive(create_monitor(), DOOR, drive, 58)
    assert limits[55] == 1 and (limits[65:] == 0.3).all()
    assert {entry.reason for entry in evidence[65:]} == {Reason.UNWATCHED}


def test_two_half_scans_work_as_one_and_losing_the_front_one_slows_the_robot():
    monitor, limits = create_monitor(), []
    for time_s, pose in plan_drive(-15, -9):
        scans = [measure_scan(DOOR, pose, time_s, 184, math.pi, "/rear")]
        scans += [measure_scan(DOOR, pose, time_s, 184, 0, "/front")] * int(time_s < 3)
        monitor.add_inputs(create_inputs(pose, time_s, scans), to_stamp(time_s))
        limits.append(monitor.compute_limit(to_stamp(time_s)).limit)
    assert limits[28] == 1 and max(limits[36:]) == 0.3


def test_plan_tells_which_way_a_parked_robot_will_go():
    drive = [(index / 10, (-1.0, 0.0, math.pi)) for index in range(15)]
    plan = PlannedPath(START_STAMP, np.array([(-1.0, 0), (6, 0)]))
    assert run_drive(create_monitor(), DOOR, drive)[0][-1] == 1
    assert run_drive(create_monitor(), DOOR, drive, plan=plan)[0][-1] < 0.5


def test_plan_is_ignored_while_the_robot_moves_against_it():
    plan = PlannedPath(START_STAMP, np.array([(9.0, 0), (-20, 0)]))
    limits, _ = run_drive(create_monitor(), DOOR, DRIVE, plan=plan)
    assert limits[np.abs(X + 0.6) < 0.2].max() < 0.45


@pytest.mark.parametrize(
    "boxes",
    [DOOR, np.vstack([build_corridor(half_width_m=1.5), (-1.1, 0.5, 0, 1.5)])],
    ids=["door", "pallet"],
)
def test_scan_wins_over_a_map_that_lacks_a_door_or_a_pallet(boxes):
    y = np.arange(-6, 6, 0.05)[:, None] + 0.025
    cells = np.where(np.abs(y) > -boxes[0, 3], OCCUPIED, FREE).repeat(600, 1).astype(np.int8)
    occupancy_map = OccupancyMap(cells, 0.05, (-15, -6, 0))
    with_map, _ = run_drive(create_monitor(), boxes, DRIVE, occupancy_map=occupancy_map)
    np.testing.assert_allclose(with_map, run_drive(create_monitor(), boxes, DRIVE)[0], atol=0.02)
    assert with_map[X > -6].min() < 0.4


def test_person_who_walks_out_of_sight_is_not_taken_for_a_wall():
    monitor, pose = create_monitor(), (-1.0, 0.0, 0.0)
    for time_s in np.arange(0, 4, 0.1):
        y = time_s - 1
        person = [(0.3, y - 0.2, 0.7, y + 0.2)] if time_s > 0.5 else np.zeros((0, 4))
        scans = [measure_scan(np.vstack([DOOR, person]), pose, time_s)]
        monitor.add_inputs(create_inputs(pose, time_s, scans), to_stamp(time_s))
        limit = monitor.compute_limit(to_stamp(time_s)).limit
        assert limit < 0.6 or 0.6 < y < 2.1  # except while the person fills the door, in plain view
