"""A site's status and background action: a table of cases, and random event sequences."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlos_perception.detection.decision import Measurement, StatusState
from nlos_perception.detection.site.messages import Quality
from nlos_perception.detection.site.policy import (
    Action,
    ChangeClass,
    Scores,
    SiteState,
    apply_measurement,
    decide_frame,
)
from nlos_perception.detection.status import Origin, Reason
from nlos_perception.detection.thresholds import Thresholds

THRESHOLDS = Thresholds.from_mode("site")
PERIOD_S = 1 / 30
OBJECT, DEPARTURE = {"change_class": ChangeClass.OBJECT}, {"change_class": ChangeClass.DEPARTURE}
LIGHT, UNEXPLAINED = {"change_class": ChangeClass.LIGHT}, {"change_class": ChangeClass.UNEXPLAINED}


def build_state(origin=Origin.SAVED, **status_fields):
    return SiteState(
        StatusState(still_s=5, **status_fields), origin, is_verified_empty=origin == Origin.SAVED
    )


EMPTY, OCCUPIED = build_state(), build_state(is_detected=True, is_occupied=True)


def decide_scores(state, interval_s=PERIOD_S, **values):
    return decide_frame(state, Scores(**{"detection_probability": 1.0} | values), interval_s, THRESHOLDS)


@pytest.mark.parametrize(
    ("state", "values", "expected"),
    [
        (EMPTY, {}, "clear NONE BLEND"),
        (EMPTY, {"presence": 9} | OBJECT, "object HIDDEN KEEP"),
        (EMPTY, {"presence": 4}, "clear NONE LEARN_NOISE"),
        (build_state(suspect_s=PERIOD_S), {"presence": 4}, "blind UNSURE LEARN_NOISE"),
        (build_state(suspect_s=2), {"presence": 6} | OBJECT, "blind UNSURE LEARN_NOISE"),
        (EMPTY, {"presence": 6} | LIGHT, "blind UNSURE LEARN_NOISE"),
        (EMPTY, {"presence": 6, "motion": 6} | LIGHT, "object HIDDEN KEEP"),
        (build_state(suspect_s=2), {"presence": 6, "motion": 6}, "object HIDDEN KEEP"),
        (build_state(suspect_s=2), {"presence": 16} | OBJECT, "object HIDDEN KEEP"),
        (EMPTY, {"sustained": 3}, "clear NONE LEARN_NOISE"),
        (EMPTY, {"detection_probability": 0.5}, "blind FAINT BLEND"),
        (EMPTY, {"is_relit": True}, "blind CHANGED RELIGHT"),
        (EMPTY, {"is_in_view": True, "is_changing": True}, "blind IN_VIEW KEEP"),
        (EMPTY, {"is_in_view": True}, "blind CHANGED REPLACE"),
        (EMPTY, {"presence": 90} | UNEXPLAINED, "blind CHANGED KEEP"),
        (OCCUPIED, {"presence": 9} | OBJECT, "object STOPPED KEEP"),
        (OCCUPIED, {"presence": 3, "tracked": 3}, "object STOPPED KEEP"),
        (OCCUPIED, {"presence": 90} | UNEXPLAINED, "object STOPPED KEEP"),
        (
            OCCUPIED,
            {"presence": 9, "change_class": ChangeClass.OBJECT | ChangeClass.DEPARTURE},
            "object STOPPED KEEP",
        ),
        (OCCUPIED, {"presence": 9, "is_relit": True}, "object HIDDEN RELIGHT"),
        (OCCUPIED, {"detection_probability": 0.2}, "blind FAINT KEEP"),
        (OCCUPIED._replace(unexplained_s=11), {"presence": 90, "is_in_view": True}, "blind CHANGED REPLACE"),
        (OCCUPIED, {}, "clear NONE BLEND"),
        (
            build_state(Origin.START_UP, is_detected=True),
            {"presence": 9} | DEPARTURE,
            "blind CHANGED REPLACE",
        ),
        (
            build_state(Origin.START_UP, is_occupied=True)._replace(quality=Quality.OCCUPIED),
            {},
            "object STOPPED KEEP",
        ),
        (build_state(Origin.MEAN), {}, "blind NO_EMPTY_SCENE BLEND"),
    ],
)
def test_status_and_action(state, values, expected):
    decision = decide_scores(state, **values)
    assert f"{decision.status} {decision.reason.name} {decision.action.name}" == expected


def test_the_basis_is_presence_only_while_the_background_is_verified():
    def get_basis(state, **values):
        return decide_scores(state, **values).state.basis

    assert (get_basis(EMPTY), get_basis(build_state(Origin.START_UP))) == ("presence", "motion")
    assert get_basis(EMPTY, is_relit=True) == "presence"
    assert get_basis(EMPTY, is_relit=True, interval_s=3600) == "motion"
    assert get_basis(EMPTY, is_in_view=True) == get_basis(EMPTY, detection_probability=0.1) == "motion"


def test_an_occupied_background_becomes_clean_once_the_empty_scene_matches_it():
    state = build_state(Origin.START_UP, is_occupied=True)._replace(quality=Quality.OCCUPIED)
    assert decide_scores(state).state.quality == Quality.OCCUPIED
    state = decide_scores(state, presence=9, motion=9, **DEPARTURE).state
    assert decide_scores(state).state.quality == Quality.OCCUPIED
    for _ in range(40):
        state = decide_scores(state).state
    assert state.quality == Quality.CLEAN


@dataclass
class CornerModel:
    """Produces ideal scores. A position is 1 or 2, or 0 for nobody."""

    position: int = 0
    background_position: int = 0
    previous_position: int = 0
    is_absorbed: bool = False  # the person has not moved since being blended in while undetectable

    def decide_event(self, event, state):
        differs, has_moved = (
            self.position != self.background_position,
            self.position != self.previous_position,
        )
        self.previous_position = self.position
        if event == "dark":
            return apply_measurement(state, Measurement(PERIOD_S, Reason.DARK), THRESHOLDS)
        if event == "dim":
            return decide_scores(state, detection_probability=0.1)
        change_class = (
            ChangeClass.OBJECT if self.position else ChangeClass.DEPARTURE | ChangeClass.VACATED_BACKGROUND
        )
        return decide_scores(
            state,
            {"gap": 3600, "wait": 0.9}.get(event, PERIOD_S),
            presence=30 * differs,
            motion=30 * has_moved,
            is_relit=event == "lamp",
            is_in_view=event == "bin",
            change_class=change_class if differs else ChangeClass.NONE,
        )


EVENTS = st.sampled_from(["frame", "wait", "wait", "gap", "lamp", "bin", "dark", "dim", 0, 1, 2])


@settings(max_examples=400)
@given(
    events=st.lists(EVENTS, min_size=10, max_size=40), origin=st.sampled_from([Origin.SAVED, Origin.START_UP])
)
def test_a_detectable_person_is_never_clear_and_never_absorbed(events, origin):
    corner, state = CornerModel(), build_state(origin)
    for event in events:
        if isinstance(event, int) and event != corner.position:
            corner.position, corner.is_absorbed = event, False
        state, status, _, action = corner.decide_event(event, state)
        if corner.position and status == "clear":
            assert corner.is_absorbed and state.basis == "motion"
        if action in (Action.BLEND, Action.REPLACE):
            if corner.position and corner.position != corner.background_position:
                assert event == "dim"
                corner.is_absorbed = state.quality == Quality.CLEAN
            corner.background_position = corner.position
