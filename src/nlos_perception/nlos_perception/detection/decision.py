"""`update_status`, the pure function that sets the status in every mode."""

from enum import Enum, auto
from typing import NamedTuple

from nlos_perception.detection.status import Reason, Status
from nlos_perception.detection.thresholds import Thresholds

INACTIVE_REASONS = (Reason.NO_CORNER, Reason.NO_BLIND_SPOT)
# A longer interval is unobserved time, in which a person may have moved. It does not count as stillness.
MAX_OBSERVED_INTERVAL_S = 1.0
# After this stillness, the reason changes from HIDDEN to STOPPED.
STOPPED_AFTER_S = 1.0
# A score above `Thresholds.suspect` rules out CLEAR from its second frame, or after this duration.
MAX_SUSPECT_INTERVAL_S = 0.5


class Transition(Enum):
    """What one frame shows about the occupancy of the region."""

    NONE = auto()
    ARRIVAL = auto()  # A person is confirmed. OBJECT is held until a DEPARTURE or `stop_timeout_s`.
    DEPARTURE = auto()


class Measurement(NamedTuple):
    """A detector's summary of one frame, for one occluded region."""

    interval_s: float  # since the previous frame; infinite if unknown
    # Why the frame has no measurement; the remaining fields are then ignored. May be in INACTIVE_REASONS.
    fault: Reason = Reason.NONE
    score: float = 0.0  # the test statistic that is compared with `Thresholds.detect` and `suspect`
    detection_probability: float = 0.0  # fraction of persons whose score would exceed `detect`
    is_moving: bool = False
    is_in_view: bool = False  # the change is in the image itself, which rules out CLEAR
    # UNSURE, CHANGED or IN_VIEW if the score may not be from a person. The status is then BLIND with this
    # reason, unless a person is being held.
    ambiguity: Reason = Reason.NONE
    transition: Transition = Transition.NONE


class StatusState(NamedTuple):
    """What `update_status` carries between frames."""

    is_detected: bool = False  # the last score exceeded the threshold
    is_occupied: bool = False  # a person arrived, and no departure was observed
    suspect_s: float = 0.0  # duration for which the score has exceeded `Thresholds.suspect`
    still_s: float = 0.0  # observed duration since the last motion
    # A person was present when the previous process stopped. CLEAR is withheld until the status is INACTIVE,
    # `stop_timeout_s` has elapsed, or the detector resets the state for a verified background.
    is_restarted: bool = False
    since_restart_s: float = 0.0


class StatusUpdate(NamedTuple):
    state: StatusState
    status: Status
    reason: Reason = Reason.NONE


def update_status(state: StatusState, measurement: Measurement, thresholds: Thresholds) -> StatusUpdate:
    """Return the next state and the status. Faults, gaps and unordered stamps never release a held person."""
    if measurement.fault in INACTIVE_REASONS:
        state = state._replace(still_s=0.0, is_restarted=False)
        return StatusUpdate(state, Status.INACTIVE, measurement.fault)
    if measurement.fault:
        return StatusUpdate(state._replace(still_s=0.0), Status.BLIND, measurement.fault)
    state = advance_state(state, measurement, thresholds)
    return StatusUpdate(state, *_select_status(state, measurement, thresholds))


def get_detection_threshold(state: StatusState, thresholds: Thresholds) -> float:
    """Return the score that the next frame must exceed, with hysteresis."""
    return thresholds.detect * (thresholds.release_ratio if state.is_detected else 1)


def advance_state(state: StatusState, measurement: Measurement, thresholds: Thresholds) -> StatusState:
    """Return the state that `update_status` would, for a measurement with no fault."""
    is_continuous = 0 <= measurement.interval_s <= MAX_OBSERVED_INTERVAL_S
    observed_s = measurement.interval_s if is_continuous else 0.0

    is_detected = measurement.score > get_detection_threshold(state, thresholds)
    if measurement.ambiguity == Reason.UNSURE and not state.is_occupied:
        is_detected = False

    has_moved = measurement.is_moving or (is_detected and not state.is_detected) or not is_continuous
    still_s = 0.0 if has_moved else state.still_s + observed_s

    is_occupied = state.is_occupied or measurement.transition == Transition.ARRIVAL
    if measurement.transition == Transition.DEPARTURE or still_s >= thresholds.stop_timeout_s:
        is_occupied = False

    is_suspect = measurement.score > thresholds.suspect
    suspect_s = state.suspect_s + _clamp_suspect_interval(measurement) if is_suspect else 0.0

    since_restart_s = state.since_restart_s + observed_s if state.is_restarted else 0.0
    is_restarted = state.is_restarted and since_restart_s < thresholds.stop_timeout_s
    return StatusState(is_detected, is_occupied, suspect_s, still_s, is_restarted, since_restart_s)


def _clamp_suspect_interval(measurement: Measurement) -> float:
    return min(abs(measurement.interval_s), MAX_SUSPECT_INTERVAL_S)


def _select_status(
    state: StatusState, measurement: Measurement, thresholds: Thresholds
) -> tuple[Status, Reason]:
    if state.is_occupied or (state.is_detected and not measurement.ambiguity):
        if measurement.is_in_view:
            return Status.OBJECT, Reason.IN_VIEW
        return Status.OBJECT, Reason.STOPPED if state.still_s >= STOPPED_AFTER_S else Reason.HIDDEN
    if measurement.ambiguity not in (Reason.NONE, Reason.UNSURE):
        return Status.BLIND, measurement.ambiguity
    if measurement.is_in_view:
        return Status.BLIND, Reason.IN_VIEW
    # Written so that NaN fails the test.
    if not measurement.detection_probability >= thresholds.min_detection_probability:
        return Status.BLIND, Reason.FAINT
    is_persistent = state.suspect_s > _clamp_suspect_interval(measurement)
    if measurement.ambiguity or is_persistent or not measurement.score <= thresholds.detect:
        return Status.BLIND, Reason.UNSURE
    if state.is_restarted:
        return Status.BLIND, Reason.RESTARTED
    return Status.CLEAR, Reason.NONE
