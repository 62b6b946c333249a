"""A simulated robot drives furnished routes in closed loop, with each of four speed limits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.material import Row, row
from nlos_perception.corner.detector import Detector
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.maps import read_map
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.simulate.building import DriveConfig, build_drive
from nlos_training.simulate.closed_loop import (
    Step,
    build_trajectory,
    compute_detector_limit,
    count_near_misses,
    drive_route,
)
from nlos_training.simulate.robot import SimulatedRobot
from nlos_training.simulate.walkers import plan_walkers

MAP_FILE = Path(__file__).parents[1] / "config/maps/floor.yaml"
SEEDS = range(1000, 1002)
POLICIES = ("max_speed", "min_speed", "geometry", "geometry and camera")
MAX_PEOPLE_PER_ROUTE = 6
DYNAMICS = Dynamics()


def create_policy(name: str, robot: SimulatedRobot) -> Callable[[Step], float]:
    if name in ("max_speed", "min_speed"):
        return lambda _: getattr(DYNAMICS, name)
    detector = Detector(setup=Setup(use_camera=name != "geometry"), has_range_sensor=True)
    return partial(compute_detector_limit, detector, robot)


def run(work: Path) -> Iterator[Row]:
    """Each route is driven empty, for the time, and then among people who are timed to meet that drive."""
    plan, totals = trace(read_map(MAP_FILE)), defaultdict[str, Counter[str]](Counter)
    times_s, length_m = dict.fromkeys(POLICIES, 0.0), 0.0
    for seed in SEEDS:
        robot, route = build_drive(plan, DriveConfig(door_count=1, obstacle_count=1, seed=seed))
        length_m += route.length
        for name in POLICIES:
            steps = list(drive_route(robot, route, (), DYNAMICS, create_policy(name, robot)))
            times_s[name] += steps[-1].time_s
            layout, trajectory, rng = robot.layout, build_trajectory(steps), np.random.default_rng(seed)
            walkers = plan_walkers(
                layout.walls, layout.obstacles, trajectory, MAX_PEOPLE_PER_ROUTE, rng, True
            )
            steps = list(drive_route(robot, route, walkers, DYNAMICS, create_policy(name, robot)))
            totals[name].update(people=len(walkers), near_misses=count_near_misses(steps))
    case = f"closed loop, {length_m:.0f} m"
    for name in POLICIES:
        yield row(f"{case}, {name}: empty", times_s[name] - times_s["max_speed"], "s lost")
        yield row(
            f"{case}, {name}: {totals[name]['people']} people", totals[name]["near_misses"], "near misses"
        )
    yield row(f"{case}: saved by geometry", times_s["min_speed"] - times_s["geometry"], "s")
    yield row(f"{case}: saved by the camera", times_s["geometry"] - times_s["geometry and camera"], "s")
