"""Missing, late, repeated and reordered inputs slow the robot, and the reason names the cause."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlos_perception.detection.status import Reason, Status
from nlos_perception.inputs.robot_inputs import PlannedPath, RobotInputs
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.monitor import SafetyMonitor
from planar_world import build_corridor, create_evidence, create_inputs, measure_scan, plan_drive, to_stamp

DRIVE = plan_drive(-5, 0)
JUNCTION = build_corridor(2.0)
STREAMS = ("pose", "scan", "plan", "evidence")


def run_inputs(create_step_inputs, drive=DRIVE):
    monitor, results = SafetyMonitor(setup=Setup(use_camera=False)), []
    for time_s, pose in drive:
        now = to_stamp(time_s)
        monitor.add_inputs(create_step_inputs(time_s, pose), now)
        results.append((monitor.compute_limit(now).limit, monitor.summarize_evidence(now)[0]))
    return results


@pytest.mark.parametrize(
    ("create_step_inputs", "reason", "detail"),
    [
        (lambda time_s, pose: None, Reason.NO_RANGE_DATA, ""),
        (lambda time_s, pose: create_inputs(pose, time_s), Reason.NO_RANGE_DATA, ""),
        (
            lambda time_s, pose: RobotInputs(has_range_sensor=True, pose_error="no odom"),
            Reason.NO_ODOMETRY,
            "odom",
        ),
        (lambda t, pose: create_inputs(pose, 0, [measure_scan(JUNCTION, pose, t)]), Reason.STALE_POSE, "old"),
        (
            lambda t, pose: create_inputs(
                pose, t, [replace(measure_scan(JUNCTION, pose, t), stamp=to_stamp(t - 2))]
            ),
            Reason.NO_RANGE_DATA,
            "2.00 s late",
        ),
        (
            lambda t, pose: create_inputs(
                pose,
                t,
                [replace(measure_scan(JUNCTION, DRIVE[0][1], 0, reported_pose=pose), stamp=to_stamp(t))],
            ),
            Reason.NO_RANGE_DATA,
            "repeats its ranges",
        ),
    ],
    ids=["nothing", "no scan", "no odometry", "stale odometry", "late scan", "frozen scan"],
)
def test_missing_input_gives_min_speed_and_is_named(create_step_inputs, reason, detail):
    for limit, evidence in run_inputs(create_step_inputs)[10:]:
        assert (limit, evidence.status, evidence.reason) == (0.3, Status.BLIND, reason)
        assert detail in evidence.detail


@pytest.mark.parametrize("field_of_view_deg", [360, 58])
def test_pose_that_sticks_while_the_robot_drives_never_raises_the_limit(field_of_view_deg):
    drive = plan_drive(-12, 0)

    def run_with_pose_stuck_from(stuck_x):
        def create_step_inputs(time_s, pose):
            reported = (min(pose[0], stuck_x), 0, 0)
            scan = measure_scan(JUNCTION, pose, time_s, field_of_view_deg, reported_pose=reported)
            return create_inputs(reported, time_s, [scan])

        return run_inputs(create_step_inputs, drive)

    for (limit, evidence), (expected, healthy) in zip(*map(run_with_pose_stuck_from, (-8, 9)), strict=True):
        # The walls fall differently on the grid in the two runs, which is worth up to three cells.
        assert limit <= expected + 0.12
        assert evidence.status == Status.BLIND or expected == 1 or healthy.status == Status.INACTIVE


def test_clock_that_jumps_back_starts_afresh():
    drive = plan_drive(-15, -10) * 2
    results = run_inputs(lambda t, pose: create_inputs(pose, t, [measure_scan(JUNCTION, pose, t)]), drive)
    assert [results[index][0] for index in (49, 50, 99)] == [1, pytest.approx(0.3, abs=0.31), 1]


@cache
def record_messages():
    """Each stream's message at each step of a healthy drive, and the limits of that drive."""
    monitor, messages, limits = SafetyMonitor(), {stream: [] for stream in STREAMS}, []
    for time_s, pose in DRIVE:
        now, scan = to_stamp(time_s), measure_scan(JUNCTION, pose, time_s)
        inputs = create_inputs(pose, time_s, [scan], plan=PlannedPath(now, np.array([pose[:2], (9, 0)])))
        evidence = create_evidence(monitor.update_geometry(inputs, now), now)
        monitor.add_evidence(evidence)
        limits.append(monitor.compute_limit(now).limit)
        for stream, message in zip(STREAMS, (inputs.robot_pose, scan, inputs.plan, evidence), strict=True):
            messages[stream].append(message)
    return messages, limits


@settings(max_examples=25)
@given(
    st.integers(0, 2**32), st.sets(st.sampled_from(STREAMS), min_size=1), st.floats(0, 1), st.integers(0, 12)
)
def test_no_loss_delay_repetition_or_reordering_raises_the_limit(seed, faulty_streams, loss, max_delay):
    (messages, expected_limits), generator = record_messages(), np.random.default_rng(seed)
    arrivals = [[] for _ in range(len(DRIVE) + max_delay)]
    for stream in STREAMS:
        for index, message in enumerate(messages[stream]):
            delays = [0]
            if stream in faulty_streams:
                delays = generator.integers(
                    0, max_delay + 1, generator.integers(1, 3) * (generator.random() > loss)
                )
            for delay in delays:
                arrivals[index + delay].append((stream, message))
    monitor = SafetyMonitor()
    for (time_s, _), arrived, expected in zip(DRIVE, arrivals, expected_limits, strict=False):
        now = to_stamp(time_s)
        for stream, message in arrived:
            if stream == "evidence":
                monitor.add_evidence(message)
            else:
                fields = {
                    "pose": {"robot_pose": message},
                    "scan": {"scans": (message,)},
                    "plan": {"plan": message},
                }
                monitor.add_inputs(RobotInputs(has_range_sensor=True, **fields[stream]), now)
        # The tolerance is the speed that one cell of the grid is worth.
        assert monitor.compute_limit(now).limit <= expected + 0.05
