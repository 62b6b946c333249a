"""A simulated robot whose speed follows a limit."""

from functools import partial

import numpy as np
import pytest

from floors import JUNCTIONS, draw_map, write_map
from nlos_perception.corner.detector import Detector
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.maps import read_map
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.simulate.building import DriveConfig, build_drive
from nlos_training.simulate.closed_loop import (
    build_trajectory,
    compute_detector_limit,
    count_near_misses,
    drive_route,
)
from nlos_training.simulate.walkers import plan_walkers

DYNAMICS = Dynamics()


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """A route along the near wall of a side branch."""
    plan = trace(read_map(write_map(tmp_path_factory.mktemp("map"), draw_map(JUNCTIONS["branch"]))))
    waypoints = [(x, -1.55) for x in np.arange(-7, 3.5, 0.5)]
    return build_drive(plan, DriveConfig(waypoints=waypoints, disabled=["furniture"]))


def drive_at_constant_limit(drive, limit, walkers=()):
    return list(drive_route(*drive, walkers, DYNAMICS, lambda _: limit))


def test_a_low_limit_costs_time_and_prevents_near_misses(drive):
    layout, near_miss_counts = drive[0].layout, {}
    for limit in (DYNAMICS.max_speed, DYNAMICS.min_speed):
        steps = drive_at_constant_limit(drive, limit)
        trajectory = build_trajectory(steps)
        assert steps[-1].time_s == pytest.approx((drive[1].length - 0.5) / limit, rel=0.08)
        scenarios = [
            plan_walkers(layout.walls, layout.obstacles, trajectory, 1, np.random.default_rng(seed), True)
            for seed in range(6)
        ]
        assert all(scenarios)
        near_miss_counts[limit] = sum(
            count_near_misses(drive_at_constant_limit(drive, limit, walkers)) for walkers in scenarios
        )
    assert near_miss_counts[DYNAMICS.max_speed] > 0 == near_miss_counts[DYNAMICS.min_speed]


def test_the_limit_from_geometry_slows_the_robot_only_at_the_branch(drive):
    detector = Detector(setup=Setup(use_camera=False), has_range_sensor=True)
    steps = list(drive_route(*drive, (), DYNAMICS, partial(compute_detector_limit, detector, drive[0])))
    speeds = np.interp([-4.5, -0.5], [step.xy[0] for step in steps], [step.speed for step in steps])
    assert speeds == pytest.approx([DYNAMICS.max_speed, DYNAMICS.min_speed], abs=0.1)
