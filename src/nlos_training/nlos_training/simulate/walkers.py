"""People who walk out of an occluded region toward a robot's trajectory."""

from dataclasses import dataclass, replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan, rotate_left
from nlos_training.render.world import Person
from nlos_training.simulate.routes import PathTree, Route

WALKING_SPEEDS = (0.9, 1.5)
BODY_RADIUS_M = 0.25
# Bounds of the path cost from a walker's start to the robot's trajectory.
PATH_COSTS_M = (2.5, 6.0)
MIN_HIDDEN_TIME_S = 1.2
# A walker must become visible within this distance of the robot.
MAX_SIGHT_DISTANCE_M = 4.5
# Minimum time between one walker's end and the next one's start.
MIN_PAUSE_S = 1.5
TIME_STEP_S = 1 / 15


@dataclass(frozen=True)
class Trajectory:
    times_s: Array
    points: Array

    def interpolate_points(self, times_s: Array | float) -> Array:
        return np.stack([np.interp(times_s, self.times_s, axis) for axis in self.points.T], -1)


@dataclass(frozen=True)
class Walker:
    """Walks along `route` from `start_s`, turns at `turn_s`, and disappears when back at the start."""

    route: Route
    speed: float
    outfit: int
    start_s: float
    sight_s: float  # when the robot first sees any part of the body, if it keeps to the planned trajectory
    turn_s: float

    @property
    def end_s(self) -> float:
        return 2 * self.turn_s - self.start_s

    def get_person(self, time_s: float) -> Person | None:
        if not self.start_s <= time_s <= self.end_s:
            return None
        distance = self.speed * min(time_s - self.start_s, self.end_s - time_s)
        heading = self.route.get_heading(distance) + np.pi * (time_s > self.turn_s)
        return Person(self.route.interpolate_points(distance), heading, self.outfit)


def check_visibility(walls: FloorPlan, viewpoints: Array, positions: Array) -> Array:
    """Whether the centre or either side of a body at each position is visible from its viewpoint."""
    offsets = positions - viewpoints
    sideways = BODY_RADIUS_M * rotate_left(offsets) / (np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-9)
    outline = np.array([positions - sideways, positions, positions + sideways])
    return np.asarray(walls.has_line_of_sight(viewpoints, outline).any(0))


def plan_walker(
    walls: FloorPlan,
    obstacles: FloorPlan,
    trajectory: Trajectory,
    meeting_s: float,
    lead_s: float,
    rng: np.random.Generator,
    start_points: Array | None = None,
) -> Walker | None:
    """A walker who reaches the robot's position at `meeting_s`, `lead_s` before the robot, and turns there.

    Of several random starts, near `start_points` if given, the one that stays hidden longest is selected.
    Returns None if none is hidden for MIN_HIDDEN_TIME_S.
    """
    meeting_point, speed = trajectory.interpolate_points(meeting_s), rng.uniform(*WALKING_SPEEDS)
    walls = walls.select_near(meeting_point, 2 * PATH_COSTS_M[1])
    tree = PathTree(obstacles, meeting_point, PATH_COSTS_M[1], rng.uniform(0.5, 1.0))
    candidates = np.flatnonzero((tree.costs > PATH_COSTS_M[0]) & (tree.costs < PATH_COSTS_M[1]))
    if start_points is not None:
        distances = np.linalg.norm(tree.points[candidates, None] - start_points, axis=2)
        candidates = candidates[distances.min(1) < BODY_RADIUS_M]
    candidates = rng.permutation(candidates)[:200]
    arrival_s = meeting_s - lead_s
    viewpoint = trajectory.interpolate_points(arrival_s - MIN_HIDDEN_TIME_S)
    walkers = []
    for index in candidates[~walls.has_line_of_sight(viewpoint, tree.points[candidates])][:8]:
        route = Route(tree.get_path(index)[::-1])
        start_s = arrival_s - route.length / speed
        times_s = np.arange(start_s, arrival_s, TIME_STEP_S)
        viewpoints = trajectory.interpolate_points(times_s)
        positions = route.interpolate_points(speed * (times_s - start_s))
        first_visible = int(check_visibility(walls, viewpoints, positions).argmax())
        if (
            start_s >= trajectory.times_s[0] + MIN_PAUSE_S
            and first_visible * TIME_STEP_S >= MIN_HIDDEN_TIME_S
            and np.linalg.norm(positions[first_visible] - viewpoints[first_visible]) <= MAX_SIGHT_DISTANCE_M
        ):
            outfit = int(rng.integers(2**31))
            walkers.append(Walker(route, speed, outfit, start_s, float(times_s[first_visible]), arrival_s))
    return max(walkers, key=lambda walker: walker.sight_s - walker.start_s, default=None)


def plan_walkers(
    walls: FloorPlan,
    obstacles: FloorPlan,
    trajectory: Trajectory,
    count: int,
    rng: np.random.Generator,
    enters_lane: bool = False,
) -> list[Walker]:
    """Up to `count` consecutive walkers. They turn back when seen, or in the lane if `enters_lane`."""
    walkers: list[Walker] = []
    for meeting_s in rng.permutation(np.arange(trajectory.times_s[0], trajectory.times_s[-1], 0.5)):
        if len(walkers) >= count:
            break
        lead_s = rng.uniform(0, 1) if enters_lane else rng.uniform(1.2, 2.2)
        if any(other.start_s < meeting_s - lead_s < other.end_s for other in walkers):
            continue
        if walker := plan_walker(walls, obstacles, trajectory, meeting_s, lead_s, rng):
            if enters_lane and not _is_crossing(walker, trajectory):
                continue
            if not enters_lane:
                walker = replace(walker, turn_s=min(walker.turn_s, walker.sight_s + 0.4))
            gaps = (max(other.start_s - walker.end_s, walker.start_s - other.end_s) for other in walkers)
            if all(gap >= MIN_PAUSE_S for gap in gaps):
                walkers.append(walker)
    return sorted(walkers, key=lambda walker: walker.start_s)


def _is_crossing(walker: Walker, trajectory: Trajectory) -> bool:
    """Whether the walker's last metre comes from the side. No limit avoids someone who walks head-on."""
    last_metre_start = walker.route.interpolate_points(walker.route.length - 1)
    return bool(np.linalg.norm(trajectory.points - last_metre_start, axis=1).min() > 0.8)
