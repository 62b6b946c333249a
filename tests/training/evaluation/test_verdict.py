"""The verdict's definitions, on detections with known answers."""

import numpy as np
import pytest

from nlos_perception.corner.detection import Detection
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason, Status
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.evaluation.events import EventLog
from nlos_training.evaluation.scores import DetectionTable, build_detection_row, compute_lead_time
from nlos_training.evaluation.truth import Truth
from nlos_training.evaluation.verdict import compute_verdict, describe_verdict

STATUSES = {"o": Status.OBJECT, "c": Status.CLEAR, "b": Status.BLIND}
REASONS = {"o": Reason.HIDDEN, "c": Reason.NONE, "b": Reason.DARK}


def evaluate_drive(statuses, true_statuses=None, limits=1.0, geometry_limits=1.0):
    """One letter per frame, at 10 Hz and 0.1 m apart."""
    count, log, rows, events = len(statuses), EventLog(), [], {}
    limits, geometry_limits = np.broadcast_to(limits, count), np.broadcast_to(geometry_limits, count)
    for index, letter in enumerate(statuses):
        evidence = Evidence(index * 10**8, STATUSES[letter], REASONS[letter])
        detection = Detection(
            evidence.stamp,
            evidence,
            speed_limit=limits[index],
            geometry_speed_limit=geometry_limits[index],
            robot_pose=np.array([0.1 * index, 0, 0]),
        )
        rows.append(build_detection_row(log.add_detection(detection)))
        if log.current_event:
            events[log.current_event.first_index] = log.current_event
    truth = None
    if true_statuses:
        status = np.array([str(STATUSES[letter]) for letter in true_statuses])
        truth = Truth(np.ones(count), status, np.full((count, 2), np.nan), np.full(count, ""))
    return compute_verdict(DetectionTable.from_rows(rows), list(events.values()), truth, Dynamics())


def test_a_blind_camera_is_not_credited_with_the_saving_of_geometry():
    limits = np.repeat([1.0, 0.5, 1.0], [40, 20, 41])
    time = evaluate_drive("b" * 101, limits=limits, geometry_limits=limits)["time"]
    assert time["camera_saved_s"] == 0 and time["lost_s"] == pytest.approx(2)
    assert time["geometry_saved_s"] == pytest.approx(10 / 0.3 - 10 - 2)


def test_the_camera_saving_and_the_hotspots_are_in_order_of_cost():
    geometry_limits = np.repeat([1.0, 0.5, 1.0, 0.4, 1.0], [20, 10, 100, 20, 21])
    limits = np.where(geometry_limits == 0.5, 0.8, geometry_limits)
    time = evaluate_drive("c" * 100 + "b" * 71, limits=limits, geometry_limits=geometry_limits)["time"]
    assert time["camera_saved_s"] == pytest.approx(0.75)
    actual = [[hotspot[key] for key in ("x", "lost_s", "camera_saved_s")] for hotspot in time["hotspots"]]
    assert np.array(actual) == pytest.approx(np.array([[13.95, 3, 0], [2.45, 0.25, 0.75]]))
    assert [hotspot["status"] for hotspot in time["hotspots"]] == ["blind: dark", "clear"]


def test_only_a_timely_warning_counts():
    # A warning of 1.2 s, one of 0.4 s, and one that has ended before the person is visible.
    reported = ("c" * 8 + "o" * 12, "c" * 16 + "o" * 4, "o" * 12 + "c" * 8)
    verdict = evaluate_drive("".join(part + "c" * 10 for part in reported), ("o" * 20 + "b" * 10) * 3)
    assert verdict["people"] == {
        "count": 3,
        "in_time": 1,
        "before_arrival": 2,
        "median_lead_s": pytest.approx(0.4),
    }
    assert describe_verdict(verdict, True)["People warned of"][0] == "1 of 3"


@pytest.mark.parametrize(("frame_count", "expected_rate"), [(100, None), (7200, 5)])
def test_an_hourly_rate_needs_ten_minutes(frame_count, expected_rate):
    verdict = evaluate_drive("ooo".center(frame_count, "c"), "c" * frame_count)
    assert verdict["false_slowdowns"]["count"] == 1
    assert (
        verdict["false_slowdowns"]["per_hour"] == verdict["warnings_per_hour"] == pytest.approx(expected_rate)
    )
    for has_truth in (True, False):
        assert ("an hour" in str(describe_verdict(verdict, has_truth))) == bool(expected_rate)


@pytest.mark.parametrize(("pattern", "expected_s"), [("..xxxx", 0.2), ("xxx.xx", 0.3), ("xx...x", 0.05)])
def test_the_lead_time_bridges_only_short_interruptions(pattern, expected_s):
    is_warning = np.array([letter == "x" for letter in pattern])
    assert compute_lead_time(np.arange(7) * 0.05, is_warning, 6) == pytest.approx(expected_s)
