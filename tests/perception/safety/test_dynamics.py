"""The stopping formulas, against a numerical integration of the robot's and the person's motion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlos_perception.safety.dynamics import Dynamics

TIMES_S = np.linspace(0, 12, 48_001)


@given(st.floats(0.5, 3), st.floats(0, 1), st.floats(0, 3), st.floats(0, 8))
def test_robot_stops_at_the_clearance_from_a_walker(braking, reaction_time, walking_speed, distance_m):
    dynamics = Dynamics(
        max_speed=2.5,
        min_speed=1e-3,
        braking=braking,
        reaction_time=reaction_time,
        walking_speed=walking_speed,
    )
    limit = dynamics.compute_safe_speed(distance_m)
    speeds = (limit - braking * (TIMES_S - reaction_time).clip(0)).clip(0)
    remaining_m = distance_m - np.sum((speeds + walking_speed)[speeds > 0]) * TIMES_S[1]
    assert limit == dynamics.min_speed or remaining_m > dynamics.clearance - 0.01
    assert limit == dynamics.max_speed or remaining_m < dynamics.clearance + 0.01


@given(st.floats(0.5, 3), st.floats(0, 2), st.floats(0, 4))
def test_robot_is_at_min_speed_before_a_standing_person_arrives(acceleration, elapsed_s, distance_m):
    dynamics = Dynamics(walking_acceleration=acceleration)
    limit = dynamics.compute_speed_past_standing_person(distance_m, elapsed_s)
    speeds = limit - dynamics.braking * (TIMES_S - dynamics.reaction_time).clip(0)
    person_speeds = np.minimum(acceleration * (elapsed_s + TIMES_S), dynamics.walking_speed)
    remaining_m = distance_m - np.sum((speeds + person_speeds)[speeds >= dynamics.min_speed]) * TIMES_S[1]
    assert limit == dynamics.min_speed or remaining_m > dynamics.clearance - 0.01
    assert limit == dynamics.max_speed or remaining_m < dynamics.clearance + 0.01


def test_wide_robot_keeps_more_than_the_clearance():
    assert Dynamics(robot_radius=0.6).required_distance_m == pytest.approx(3.25 + 0.35)


@pytest.mark.parametrize("values", [{"min_speed": 2}, {"max_speed": 20}, {"braking": 0.01}])
def test_impossible_values_are_refused(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        Dynamics(**values)
