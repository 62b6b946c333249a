"""`update_status`, and the frame clock that supplies its intervals."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlos_perception.detection.decision import Measurement, StatusState, Transition, update_status
from nlos_perception.detection.status import Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.registration.clock import FrameClock

THRESHOLDS = Thresholds.from_mode("map")
EMPTY = Measurement(0.1, detection_probability=1.0)
HELD = StatusState(is_occupied=True)


def run_measurements(state, measurements):
    updates = []
    for measurement in measurements:
        updates.append(update_status(state, measurement, THRESHOLDS))
        state = updates[-1].state
    return updates


@pytest.mark.parametrize(
    ("state", "values", "expected"),
    [
        (StatusState(), {}, "clear NONE"),
        (StatusState(), {"score": 3}, "object HIDDEN"),
        (StatusState(), {"score": 3, "is_in_view": True}, "object IN_VIEW"),
        (StatusState(), {"is_in_view": True}, "blind IN_VIEW"),
        (StatusState(), {"score": 3, "ambiguity": Reason.CHANGED}, "blind CHANGED"),
        (StatusState(), {"score": 3, "ambiguity": Reason.UNSURE}, "blind UNSURE"),
        (StatusState(), {"score": 1.5}, "clear NONE"),
        (StatusState(suspect_s=0.1), {"score": 1.5}, "blind UNSURE"),
        (StatusState(is_detected=True), {"score": 1.5}, "object HIDDEN"),
        (StatusState(), {"score": math.nan}, "blind UNSURE"),
        (StatusState(), {"detection_probability": 0.5}, "blind FAINT"),
        (StatusState(), {"detection_probability": math.nan}, "blind FAINT"),
        (StatusState(), {"score": 3, "fault": Reason.DARK}, "blind DARK"),
        (StatusState(), {"fault": Reason.NO_BLIND_SPOT}, "inactive NO_BLIND_SPOT"),
        (HELD._replace(still_s=2), {"ambiguity": Reason.CHANGED}, "object STOPPED"),
        (HELD, {"transition": Transition.DEPARTURE}, "clear NONE"),
        (StatusState(is_restarted=True), {}, "blind RESTARTED"),
    ],
)
def test_status_and_reason(state, values, expected):
    _, status, reason = update_status(state, EMPTY._replace(**values), THRESHOLDS)
    assert f"{status} {reason.name}" == expected


@pytest.mark.parametrize("state", [HELD, StatusState(is_restarted=True)])
def test_a_hold_ends_at_the_stop_timeout(state):
    statuses = [update.status for update in run_measurements(state, [EMPTY] * 400)]
    assert statuses.index("clear") * EMPTY.interval_s == pytest.approx(THRESHOLDS.stop_timeout_s, abs=0.2)


def test_a_restart_ends_when_the_robot_has_left_the_corner():
    measurements = [EMPTY._replace(fault=Reason.NO_CORNER), EMPTY]
    assert run_measurements(StatusState(is_restarted=True), measurements)[-1].status == "clear"


@settings(max_examples=200)
@given(
    steps=st.lists(
        st.tuples(
            st.sampled_from([0.03, 0, -0.01, -0.2, -3600, 0.9, 5, 3600]),
            st.sampled_from([Reason.NONE, Reason.NONE, Reason.DARK, Reason.STALE]),
        ),
        max_size=25,
    ),
    state=st.sampled_from([HELD, StatusState(is_restarted=True)]),
)
def test_gaps_faults_and_unordered_stamps_never_release_a_hold(steps, state):
    clock, stamp, measurements = FrameClock(), 10**15, []
    for step_s, fault in steps:
        stamp += round(step_s * 1e9)
        clock.advance(stamp)
        measurements.append(EMPTY._replace(interval_s=clock.interval_s, fault=fault))
    assert all(update.status != "clear" for update in run_measurements(state, measurements))


def test_only_a_large_jump_of_the_stamp_is_a_gap():
    clock, gaps, times_s = FrameClock(), [], []
    for stamp_ms in (0, 33, 100, 66, 133, 133, 5000, 5033, 10, 43):
        clock.advance(stamp_ms * 10**6)
        gaps += [stamp_ms] * clock.has_gap
        times_s.append(clock.time_s)
    assert gaps == [5000, 10] and times_s == sorted(set(times_s))
