"""The speed limit that the hidden grid allows, with and without the cameras' evidence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.robot_inputs import RobotPose
from nlos_perception.safety.dynamics import PERSON_RADIUS_M, Dynamics
from nlos_perception.safety.grid_window import (
    RESOLUTION_M,
    GridWindow,
    compute_walking_distances,
    dilate_mask,
    spread_mask,
)
from nlos_perception.safety.path_prediction import PATH_STEP_M

# The age of a scan that `Dynamics.reaction_time` allows for. People are taken to walk on during the rest.
SCAN_AGE_ALLOWANCE_S = 0.15
# Hazards are searched for this much walking time past the required distance, for when the scan has aged.
SEARCH_MARGIN_S = 0.5
ABREAST_DISTANCE_M = 0.5
# How much someone who brushes past an edge shortens the walk around it.
# Far edges are sampled coarsely, so there it is a fraction of the walk.
EDGE_DETOUR_M, EDGE_DETOUR_FRACTION = 0.2, 0.1
# Someone who began to walk this recently may not show in the camera's evidence yet.
DETECTION_LATENCY_S = 0.5
EVIDENCE_TIMEOUT_S = 0.5
# The limit falls at once, and rises at this multiple of the braking deceleration.
RISE_RATE_FACTOR = 3.0
# A longer gap between two limits counts as this long, so that a gap never raises the limit by much.
MAX_RISE_INTERVAL_S = 0.2


@dataclass(frozen=True, eq=False)
class ClearedArea:
    """What one camera image proves about hidden points, in the odometry frame."""

    stamp: int
    proven_points: Array  # n × 2: nobody walks here
    unproven_points: Array
    is_empty: bool = False  # nobody stands at `proven_points` either


def compute_search_distance(dynamics: Dynamics) -> float:
    """The longest walk from which a hazard can affect the limit before its scan expires."""
    return (
        dynamics.required_distance_m / (1 - EDGE_DETOUR_FRACTION) + dynamics.walking_speed * SEARCH_MARGIN_S
    )


class HazardField:
    """The hidden cells from which someone could walk into the robot's path, as of one scan."""

    def __init__(
        self, window: GridWindow, is_occluded: Array, is_passable: Array, path: Array, dynamics: Dynamics
    ) -> None:
        self.window, self._dynamics, self._position = window, dynamics, path[0]
        # The robot can pass nearer to an obstacle than a person, so the cells around it are always passable.
        is_robot = window.draw_points(path[:1])
        is_body = dilate_mask(is_robot, PERSON_RADIUS_M)
        # Slowing down does not help someone who has to come from behind, or who can only reach its side.
        lead_m = _compute_lead_distances(window, path, dynamics)
        is_passable = (is_passable & (lead_m > 0)) | is_body
        max_distance_m = compute_search_distance(dynamics)
        step_distances_m = compute_walking_distances(is_robot, is_passable, max_distance_m)
        self.is_hazard = (
            is_occluded & np.isfinite(step_distances_m) & (is_body | (lead_m > ABREAST_DISTANCE_M))
        )
        self.points = window.to_points(self.is_hazard)
        walks_m = step_distances_m[self.is_hazard]
        direct_m = np.hypot(*(self.points - path[0]).T)
        # Both are lower bounds on the walking distance, also for someone who brushes past the edge.
        self.distances_m = np.maximum(
            walks_m - np.maximum(EDGE_DETOUR_M, EDGE_DETOUR_FRACTION * walks_m), direct_m
        )
        self.is_occluded = is_occluded

    def compute_limits(
        self, robot: RobotPose, scan_stamp: int, now: int, cleared_areas: Iterable[ClearedArea]
    ) -> tuple[float, float]:
        """The limit with the evidence and from geometry alone, at the time `now`."""
        dynamics = self._dynamics
        walked_m = dynamics.walking_speed * max((now - scan_stamp) / 1e9 - SCAN_AGE_ALLOWANCE_S, 0)
        driven_m = (
            math.dist(robot.pose[:2], self._position) + dynamics.max_speed * max(now - robot.stamp, 0) / 1e9
        )
        distances_m = self.distances_m - walked_m - driven_m
        geometry_limit = dynamics.compute_safe_speed(distances_m.min(initial=np.inf))
        if geometry_limit == dynamics.max_speed:
            return geometry_limit, geometry_limit
        limit, is_unproven = dynamics.max_speed, np.ones(len(distances_m), bool)
        for area in sorted(cleared_areas, key=lambda area: (not area.is_empty, -area.stamp)):
            evidence_age_s = max(now - area.stamp, 0) / 1e9
            if evidence_age_s > EVIDENCE_TIMEOUT_S or not len(area.proven_points):
                continue
            is_proven = self._find_proven_cells(area, evidence_age_s) & is_unproven
            if is_proven.any() and not area.is_empty:
                nearest_m, elapsed_s = distances_m[is_proven].min(), DETECTION_LATENCY_S + evidence_age_s
                limit = min(limit, dynamics.compute_speed_past_standing_person(nearest_m, elapsed_s))
            is_unproven &= ~is_proven
        limit = min(limit, dynamics.compute_safe_speed(distances_m[is_unproven].min(initial=np.inf)))
        return max(limit, geometry_limit), geometry_limit

    def _find_proven_cells(self, area: ClearedArea, age_s: float) -> Array:
        """For each of `points`: whether `area` holds there, and no walker can have come in since."""
        # The margin allows for the shadow's border having moved since the image.
        is_proven = dilate_mask(self.window.draw_blocks(area.proven_points), RESOLUTION_M)
        is_proven &= ~self.window.draw_blocks(area.unproven_points)
        step_count = math.ceil(self._dynamics.walking_speed * age_s / RESOLUTION_M)
        may_hold_walker = spread_mask(self.is_occluded & ~is_proven, self.is_occluded, step_count)
        return np.asarray(~may_hold_walker[self.is_hazard])


def _compute_lead_distances(window: GridWindow, path: Array, dynamics: Dynamics) -> Array:
    """How far ahead of the robot each cell is, at the start or at the end of its braking distance."""
    offsets_m = (np.arange(window.size, dtype=np.float32) + 0.5) * RESOLUTION_M
    lead_m = np.float32(-np.inf)
    for index in 0, min(round(dynamics.braking_distance_m / PATH_STEP_M), len(path) - 2):
        x, y = (path[index] - window.origin).tolist()
        heading = math.atan2(*(path[index + 1] - path[index])[::-1])
        along_m = (offsets_m - x) * math.cos(heading) + ((offsets_m - y) * math.sin(heading))[:, None]
        lead_m = np.maximum(lead_m, along_m)
    return np.asarray(lead_m)


class LimitSmoother:
    """Rate-limits the rises of a speed limit."""

    def __init__(self) -> None:
        self._limit, self._stamp = 0.0, 0

    def smooth_limit(self, limit: float, now: int, dynamics: Dynamics) -> float:
        interval_s = min(max(now - self._stamp, 0) / 1e9, MAX_RISE_INTERVAL_S) if self._limit else 0.0
        highest = max(self._limit, dynamics.min_speed) + RISE_RATE_FACTOR * dynamics.braking * interval_s
        self._limit, self._stamp = min(limit, highest), now
        return self._limit
