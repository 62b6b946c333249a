"""Sensors and motions as real robots have them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.monitor import SafetyMonitor
from planar_world import build_corridor, create_inputs, measure_scan, plan_drive, run_drive, to_stamp

DOOR, PLAIN = build_corridor(1.2), build_corridor()


def create_monitor(**dynamics):
    return SafetyMonitor(setup=Setup(use_camera=False), dynamics=Dynamics(**dynamics))


def run_scans(drive, create_scans):
    monitor, limits = create_monitor(), []
    for time_s, pose in drive:
        monitor.add_inputs(create_inputs(pose, time_s, create_scans(time_s, pose)), to_stamp(time_s))
        limits.append(monitor.compute_limit(to_stamp(time_s)).limit)
    return np.array(limits)


def append_stop(drive, duration_s):
    end_s, pose = drive[-1]
    return drive + [(end_s + offset_s, pose) for offset_s in np.arange(0.1, duration_s, 0.1)]


def test_posts_of_the_robot_in_its_scan_hide_no_hazard():
    centres = np.array([(-1.2 + x, y) for x in (-0.13, 0.13) for y in (-0.13, 0.13)])
    posts = np.hstack([centres - 0.01, centres + 0.01])
    limits, _ = run_drive(create_monitor(), np.vstack([DOOR, posts]), append_stop([(0, (-1.2, 0, 0))], 1))
    assert limits.max() < 0.55


@pytest.mark.parametrize("jump_m", [-0.4, -20.0])
def test_odometry_jump_is_not_taken_for_reversing(jump_m):
    monitor = create_monitor()
    for time_s, pose in plan_drive(-4, -0.6):
        reported = (pose[0] + jump_m * (pose[0] > -1.5), 0, 0)
        scans = [measure_scan(DOOR, pose, time_s, reported_pose=reported)]
        monitor.add_inputs(create_inputs(reported, time_s, scans), to_stamp(time_s))
        assert monitor.compute_limit(to_stamp(time_s)).limit < 0.65 or pose[0] < -1.5


def test_robot_that_has_reversed_and_stopped_is_expected_to_start_forward():
    limits, _ = run_drive(create_monitor(), DOOR, append_stop(plan_drive(-0.2, -1, speed=0.3), 1))
    assert limits[-1] < 0.5


def test_parked_robot_with_a_narrow_scan_remembers_the_door_beside_it():
    limits, _ = run_drive(create_monitor(), DOOR, append_stop(plan_drive(-5, -0.9, speed=0.6), 15), 58)
    assert limits[-140:].max() < 0.5


def test_slow_lidar_still_counts_beside_a_faster_sensor():
    def create_scans(time_s, pose):
        scans = [measure_scan(PLAIN, pose, time_s, 90, math.pi, "/rear")]
        if round(time_s * 10) % 2 == 0:
            scans.append(measure_scan(PLAIN, (pose[0] - 0.2, 0, 0), time_s - 0.2, 180))
        return scans

    assert run_scans(plan_drive(-9, -6), create_scans)[10:].min() == 1


def test_rays_that_a_filter_masks_are_outside_the_field_of_view():
    def create_scans(time_s, pose):
        scan = measure_scan(DOOR, pose, time_s)
        is_masked = np.abs(scan.angles) > math.radians(45)
        ranges_m = np.where(is_masked, np.nan, scan.ranges_m)
        return [replace(scan, ranges_m=ranges_m, has_return=scan.has_return & ~is_masked)]

    limits = run_scans(plan_drive(-9, -0.6), create_scans)
    assert limits[30:50].min() == 1 and limits[-1] < 0.5


def test_long_robot_may_drive_near_a_wall():
    limits, _ = run_drive(create_monitor(robot_radius=0.7), PLAIN, plan_drive(-9, -4, y=0.6))
    assert limits[25:].min() == 1


@pytest.mark.parametrize("person_x", [0.35, 0.8])
@pytest.mark.parametrize("door_width_m", [1.1, 1.6])
def test_limit_does_not_rise_while_a_person_steps_out(person_x, door_width_m):
    walls = np.vstack(
        [build_corridor(door_width_m), (-0.2, 1, 0, 9), (door_width_m, 1, door_width_m + 0.2, 9)]
    )

    def create_scans(time_s, pose):
        y = 4.4 - 1.2 * time_s
        return [
            measure_scan(
                np.vstack([walls, (person_x - 0.18, y - 0.18, person_x + 0.18, y + 0.18)]), pose, time_s
            )
        ]

    drive = plan_drive(-3.6, -1.2, speed=0.7)
    without_person = run_scans(drive, lambda time_s, pose: [measure_scan(walls, pose, time_s)])
    assert (run_scans(drive, create_scans) - without_person).max() < 0.1
