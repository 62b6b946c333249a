"""Path planning on a floor plan, and a robot that follows a path."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FloorPlan

CELL_SIZE_M = 0.1
# Paths keep MIN_CLEARANCE_M from the walls. Their cost rises below PREFERRED_CLEARANCE_M.
MIN_CLEARANCE_M, PREFERRED_CLEARANCE_M = 0.3, 1.0
# Range within which a random route selects its next goal, and margin of the search around two waypoints.
SEARCH_RANGE_M = 20.0
MAX_WAYPOINT_SPACING_M = 100.0
LOOKAHEAD_M, MAX_YAW_RATE = 0.5, 1.2


@dataclass(frozen=True)
class Route:
    points: Array

    @cached_property
    def distances(self) -> Array:
        """Arc length at each point."""
        return np.append(0, np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum())

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def interpolate_points(self, distances: Array | float) -> Array:
        """The positions at these arc lengths, clamped to the ends."""
        return np.stack([np.interp(distances, self.distances, axis) for axis in self.points.T], -1)

    def get_heading(self, distance: float) -> float:
        behind, ahead = self.interpolate_points(np.clip(distance, 0, self.length) + np.array([-0.1, 0.1]))
        return float(np.arctan2(*(ahead - behind)[::-1]))


class PathTree:
    """The cheapest paths from `start` to all reachable `points` within `radius_m` along each axis."""

    def __init__(
        self, plan: FloorPlan, start: Array, radius_m: float, clearance_m: float = PREFERRED_CLEARANCE_M
    ) -> None:
        half = round(radius_m / CELL_SIZE_M)
        side, origin = 2 * half + 1, start - half * CELL_SIZE_M
        is_free = np.ones((side, side), np.uint8)
        walls = np.rint((plan.select_near(start, 1.5 * radius_m).walls - origin) / CELL_SIZE_M * 16)
        cv2.polylines(is_free, list(walls.astype(np.int32)), False, 0, shift=4)
        clearance = CELL_SIZE_M * cv2.distanceTransform(is_free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        is_passable = (clearance > MIN_CLEARANCE_M - CELL_SIZE_M / 2).astype(np.uint8)
        is_passable[half - 1 : half + 2, half - 1 : half + 2] = 1
        is_passable[[0, -1]] = is_passable[:, [0, -1]] = 0
        components = cv2.connectedComponents(is_passable)[1].ravel()
        cells = np.flatnonzero(components == components[side**2 // 2])
        nodes = np.full(side**2, -1)
        nodes[cells] = np.arange(len(cells))

        # The graph is undirected, so four of the eight neighbours suffice.
        neighbours = nodes[np.add.outer(cells, np.array([1, side, side - 1, side + 1]))]
        self.clearances: Array = clearance.ravel()[cells]
        penalties = 1 + 4 * (1 - self.clearances / clearance_m).clip(0) ** 2
        sources, steps = np.nonzero(neighbours >= 0)
        weights = CELL_SIZE_M * np.where(steps < 2, 1, 2**0.5) * penalties[sources]
        graph = coo_array((weights, (sources, neighbours[sources, steps])), shape=(len(cells),) * 2)
        self.costs, self._parents = dijkstra(graph, False, nodes[side**2 // 2], return_predecessors=True)
        self.points: Array = origin + CELL_SIZE_M * np.column_stack(np.divmod(cells, side)[::-1])

    def get_path(self, index: int) -> Array:
        """The smoothed path from `start` to `points[index]`."""
        path = [index]
        while self._parents[path[-1]] >= 0:
            path.append(self._parents[path[-1]])
        return np.asarray(gaussian_filter1d(self.points[path[::-1]], 2, axis=0, mode="nearest"))


class RouteFollower:
    """Pure pursuit. The robot slows down in turns, and rotates in place if the goal is behind it."""

    def __init__(self, route: Route) -> None:
        self.route, self.xy, self.heading = route, route.points[0], route.get_heading(LOOKAHEAD_M / 2)
        self._goal_m = 0.0

    @property
    def is_finished(self) -> bool:
        return self._goal_m >= self.route.length

    def get_remaining_path(self, length_m: float) -> Array:
        distances = np.arange(self._goal_m, min(self._goal_m + length_m, self.route.length), CELL_SIZE_M)
        return np.vstack([self.xy, self.route.interpolate_points(distances)])

    def advance_pose(self, speed: float, interval_s: float) -> None:
        offset = self.route.interpolate_points(self._goal_m) - self.xy
        while np.linalg.norm(offset) < LOOKAHEAD_M and not self.is_finished:
            self._goal_m += 0.02
            offset = self.route.interpolate_points(self._goal_m) - self.xy
        error = float(np.angle(complex(*offset) * np.exp(-1j * self.heading)))
        self.heading += float(np.clip(3 * error, -MAX_YAW_RATE, MAX_YAW_RATE)) * interval_s
        step_m = speed * interval_s * max(np.cos(error), 0) ** 8
        self.xy = self.xy + step_m * np.array([np.cos(self.heading), np.sin(self.heading)])


def plan_route(plan: FloorPlan, waypoints: Array) -> Route:
    """The route through `waypoints` (n × 2), in order."""
    for x, y in waypoints:
        point = np.array([x, y])
        if not plan.contains_points(point) or plan.compute_clearance(point) < MIN_CLEARANCE_M:
            raise NlosError(f"waypoint ({x:g}, {y:g}) must be in free space, {MIN_CLEARANCE_M} m from walls")
    paths = []
    for start, goal in pairwise(waypoints):
        segment = "({:g}, {:g}) to ({:g}, {:g})".format(*start, *goal)
        if (spacing_m := float(np.abs(goal - start).max())) > MAX_WAYPOINT_SPACING_M:
            raise NlosError(f"{segment} is more than {MAX_WAYPOINT_SPACING_M:g} m; add a waypoint between")
        tree = PathTree(plan, start, spacing_m + SEARCH_RANGE_M)
        errors = np.linalg.norm(tree.points - goal, axis=1)
        if errors.min() > MIN_CLEARANCE_M:
            raise NlosError(f"no path of width {2 * MIN_CLEARANCE_M:g} m leads from {segment}")
        paths.append(tree.get_path(int(errors.argmin())))
    if not paths or (route := Route(np.vstack(paths))).length <= LOOKAHEAD_M:
        raise NlosError(f"a route needs at least two waypoints, more than {LOOKAHEAD_M} m apart")
    return route


def sample_route(plan: FloorPlan, length_m: float, rng: np.random.Generator) -> Route:
    """A random route of at least `length_m`. Each goal is far from the part that was already driven."""
    walls = rng.choice(len(plan.walls), 12, p=plan.lengths / plan.lengths.sum())
    starts = plan.walls[walls].mean(1) + 1.5 * MIN_CLEARANCE_M * plan.normals[walls]
    starts = starts[plan.contains_points(starts) & (plan.compute_clearance(starts) > MIN_CLEARANCE_M)][:4]
    trees = [PathTree(plan, start, SEARCH_RANGE_M) for start in starts]
    tree = max(trees, key=lambda tree: len(tree.points), default=None)
    if tree is None or tree.costs.max() < 4 * LOOKAHEAD_M:
        raise NlosError(f"the map has no free space for a robot of radius {MIN_CLEARANCE_M} m to drive in")
    points = tree.points[[_select_goal(tree, tree.points[[tree.costs.argmin()]], rng)]]
    while (route := Route(points)).length < length_m + 2 * LOOKAHEAD_M:
        tree = PathTree(plan, points[-1], SEARCH_RANGE_M)
        points = np.vstack([points, tree.get_path(_select_goal(tree, points[::10], rng))])
    return route


def _select_goal(tree: PathTree, visited: Array, rng: np.random.Generator) -> int:
    min_clearance = min(np.quantile(tree.clearances, 0.7), 0.8 * PREFERRED_CLEARANCE_M)
    candidates = rng.choice(np.flatnonzero(tree.clearances >= min_clearance), 12)
    novelty = np.linalg.norm(tree.points[candidates, None] - visited, axis=2).min(1)
    return int(candidates[np.argmax(novelty + 0.3 * tree.costs[candidates])])
