"""Pure functions that turn a site's scores into the input of `update_status` and a background action."""

from enum import Enum, Flag, auto
from typing import NamedTuple

from nlos_perception.detection.decision import (
    Measurement,
    StatusState,
    Transition,
    advance_state,
    get_detection_threshold,
    update_status,
)
from nlos_perception.detection.site.messages import RUNNING_ORIGINS, Quality
from nlos_perception.detection.status import Basis, Origin, Reason, Status
from nlos_perception.detection.thresholds import Thresholds

# A score that takes longer to rise from `suspect` to `detect` may be a cloud. It then needs motion, or must
# reach STRONG_Z_SCORE.
MAX_RISE_TIME_S, STRONG_Z_SCORE = 0.4, 15.0
# Above this score of the last second, nothing is blended into the background.
SUSTAINED_Z_SCORE = 2.8
# A held person is retained above this score. It is low because only one template is tested.
TRACKED_Z_SCORE = 1.5
# A change with no observed arrival stops being OBJECT after this stillness.
UNCONFIRMED_TIMEOUT_S = 0.5
# A held change that is still and matches no template for this long is something that was left behind.
UNEXPLAINED_TIMEOUT_S = 10.0
# Factors on `settle_time_s`: a person in view may only pause, and a faded one may still be walking away.
IN_VIEW_SETTLE_FACTOR, FADED_SETTLE_FACTOR = 3.0, 2.0


class ChangeClass(Flag):
    """What the difference from the background resembles. Several may apply."""

    NONE = 0
    OBJECT = auto()  # a template
    DEPARTURE = auto()  # a negated template
    VACATED_BACKGROUND = auto()  # the departure of an object that the background contains
    FADED = auto()  # a small fraction of the episode's peak
    UNEXPLAINED = auto()  # no template, of either sign
    LIGHT = auto()  # a lamp or window, at least as much as any object


class Scores(NamedTuple):
    """The output of `PresenceDetector` for one frame. Scores are in standard deviations."""

    presence: float = 0.0  # the last few frames against the background
    sustained: float = 0.0  # the last second against the background
    motion: float = 0.0
    tracked: float = 0.0  # of the one template that was last detected
    detection_probability: float = 0.0
    is_in_view: bool = False
    is_changing: bool = False  # the change has a trend, or moves in the image itself
    is_relit: bool = False  # the illumination has changed abruptly
    change_class: ChangeClass = ChangeClass.NONE


class Action(Enum):
    KEEP = auto()
    LEARN_NOISE = auto()  # a faint object may be present, so the background stays
    BLEND = auto()  # the scene is empty: learn its noise, and move the background toward it
    RELIGHT = auto()
    REPLACE = auto()


class SiteState(NamedTuple):
    status: StatusState = StatusState()
    origin: Origin = Origin.NONE
    quality: Quality = Quality.CLEAN
    is_verified_empty: bool = False
    # The background turned out to contain a person, so a frame that equals it does too.
    contains_person: bool = False
    unexplained_s: float = 0.0

    @property
    def basis(self) -> Basis:
        if not self.origin:
            return Basis.NONE
        return Basis.PRESENCE if self.is_verified_empty else Basis.MOTION


class SiteDecision(NamedTuple):
    state: SiteState
    status: Status
    reason: Reason
    action: Action = Action.KEEP


def decide_frame(state: SiteState, scores: Scores, interval_s: float, thresholds: Thresholds) -> SiteDecision:
    measurement = _build_measurement(state.status, scores, interval_s, thresholds)
    state, measurement = _detect_transition(state, scores, measurement, thresholds)
    current = advance_state(state.status, measurement, thresholds)
    if state.origin in RUNNING_ORIGINS:
        ambiguity = Reason.NONE if current.is_detected else Reason.NO_EMPTY_SCENE
        measurement = measurement._replace(ambiguity=ambiguity, transition=Transition.DEPARTURE)
        return apply_measurement(state, measurement, thresholds, Action.BLEND)
    if scores.is_relit:
        return _decide_relight(state, current, measurement, thresholds)
    if state.quality != Quality.CLEAN and scores.motion > thresholds.detect and not current.is_detected:
        # A person in the background cancels one at the same position, but not their motion.
        measurement = measurement._replace(score=scores.motion)
        current = advance_state(state.status, measurement, thresholds)
    if current.is_occupied:
        return _decide_occupied(state, current, scores, measurement, thresholds)
    if current.is_detected or scores.is_in_view:
        return _decide_changed(state, current, scores, measurement, thresholds)
    return _decide_empty(state, current, scores, measurement, thresholds)


def apply_measurement(
    state: SiteState, measurement: Measurement, thresholds: Thresholds, action: Action = Action.KEEP
) -> SiteDecision:
    status_state, status, reason = update_status(state.status, measurement, thresholds)
    return SiteDecision(state._replace(status=status_state), status, reason, action)


def _build_measurement(
    previous: StatusState, scores: Scores, interval_s: float, thresholds: Thresholds
) -> Measurement:
    threshold = get_detection_threshold(previous, thresholds)
    may_be_light = previous.suspect_s > MAX_RISE_TIME_S or ChangeClass.LIGHT in scores.change_class
    is_confirmed = previous.is_detected or previous.is_occupied or scores.motion > threshold
    is_unsure = may_be_light and not is_confirmed and threshold < scores.presence <= STRONG_Z_SCORE
    return Measurement(
        interval_s,
        score=scores.presence,
        detection_probability=scores.detection_probability,
        is_moving=scores.motion > thresholds.detect or scores.is_changing,
        is_in_view=scores.is_in_view,
        ambiguity=Reason.UNSURE if is_unsure else Reason.NONE,
    )


def _detect_transition(
    state: SiteState, scores: Scores, measurement: Measurement, thresholds: Thresholds
) -> tuple[SiteState, Measurement]:
    current = advance_state(state.status, measurement, thresholds)
    is_object = ChangeClass.OBJECT in scores.change_class
    is_departure = ChangeClass.DEPARTURE in scores.change_class
    is_unexplained = current.is_detected and current.still_s and not is_object
    unexplained_s = state.unexplained_s + measurement.interval_s if is_unexplained else 0.0

    has_signal = current.is_detected or scores.tracked > TRACKED_Z_SCORE or scores.is_in_view
    is_absence_informative = scores.detection_probability >= thresholds.min_detection_probability
    if state.quality == Quality.OCCUPIED:
        has_left = is_departure
    else:
        has_left = (
            (is_departure and not (state.is_verified_empty and is_object))
            or (is_absence_informative and not (has_signal or state.contains_person or scores.is_relit))
            or (ChangeClass.FADED in scores.change_class and state.quality == Quality.RESIDUAL)
            or unexplained_s > UNEXPLAINED_TIMEOUT_S
        )
    has_arrived = is_object if current.is_detected else state.contains_person
    transition = Transition.DEPARTURE if has_left else Transition.ARRIVAL if has_arrived else Transition.NONE
    contains_person = state.contains_person or (
        has_left and ChangeClass.VACATED_BACKGROUND in scores.change_class
    )
    state = state._replace(unexplained_s=unexplained_s, contains_person=contains_person)
    return state, measurement._replace(transition=transition)


def _decide_relight(
    state: SiteState, current: StatusState, measurement: Measurement, thresholds: Thresholds
) -> SiteDecision:
    is_present = state.status.is_detected or current.is_occupied
    # Only a step between two observed frames is known to have brought nobody.
    was_observed = state.status.still_s > 0 and measurement.interval_s < thresholds.settle_time_s
    state = state._replace(
        quality=max(state.quality, Quality.RESIDUAL) if is_present else state.quality,
        is_verified_empty=state.is_verified_empty and was_observed and not is_present,
    )
    measurement = measurement._replace(
        score=max(measurement.score, STRONG_Z_SCORE, 2 * thresholds.detect) if is_present else 0.0,
        is_moving=True,
        is_in_view=False,
        ambiguity=Reason.NONE if is_present else Reason.CHANGED,
    )
    return apply_measurement(state, measurement, thresholds, Action.RELIGHT)


def _decide_occupied(
    state: SiteState, current: StatusState, scores: Scores, measurement: Measurement, thresholds: Thresholds
) -> SiteDecision:
    has_signal = current.is_detected or scores.tracked > TRACKED_Z_SCORE
    if has_signal or scores.detection_probability >= thresholds.min_detection_probability:
        return apply_measurement(state, measurement, thresholds)
    # The person stays held, but the frame shows neither them nor their absence.
    return apply_measurement(
        state._replace(status=current), measurement._replace(fault=Reason.FAINT), thresholds
    )


def _decide_changed(
    state: SiteState, current: StatusState, scores: Scores, measurement: Measurement, thresholds: Thresholds
) -> SiteDecision:
    """The frame differs from the background, and nobody is held."""
    has_faded = ChangeClass.FADED in scores.change_class
    settle_factor = IN_VIEW_SETTLE_FACTOR if scores.is_in_view else FADED_SETTLE_FACTOR if has_faded else 1
    if current.still_s >= settle_factor * thresholds.settle_time_s:
        status_state = StatusState(is_restarted=current.is_restarted, since_restart_s=current.since_restart_s)
        measurement = measurement._replace(fault=Reason.CHANGED)
        return apply_measurement(
            SiteState(status_state, Origin.RECOVERED), measurement, thresholds, Action.REPLACE
        )
    if not current.is_detected or ChangeClass.UNEXPLAINED in scores.change_class:
        ambiguity = Reason.IN_VIEW if scores.is_in_view else Reason.CHANGED
        measurement = measurement._replace(ambiguity=ambiguity, score=scores.presence * current.is_detected)
    elif current.still_s > (0 if has_faded else UNCONFIRMED_TIMEOUT_S):
        measurement = measurement._replace(ambiguity=Reason.CHANGED)
    return apply_measurement(state, measurement, thresholds)


def _decide_empty(
    state: SiteState, current: StatusState, scores: Scores, measurement: Measurement, thresholds: Thresholds
) -> SiteDecision:
    if scores.sustained > thresholds.suspect and scores.presence > SUSTAINED_Z_SCORE:
        measurement = measurement._replace(ambiguity=Reason.UNSURE)
    # Nothing that resembles an object may be blended into the background.
    is_suspect = current.suspect_s or scores.sustained > SUSTAINED_Z_SCORE or measurement.ambiguity
    if not is_suspect and scores.detection_probability < thresholds.min_detection_probability:
        # An undetectable person could be blended in.
        state = state._replace(is_verified_empty=False)
    elif not is_suspect and state.quality == Quality.OCCUPIED and current.still_s >= thresholds.settle_time_s:
        # The scene matches the background after the departure, so a nuisance had caused that motion.
        state = state._replace(quality=Quality.CLEAN)
    return apply_measurement(
        state, measurement, thresholds, Action.LEARN_NOISE if is_suspect else Action.BLEND
    )
