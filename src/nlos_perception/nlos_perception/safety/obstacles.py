"""The hidden grid as an occupancy grid for display, and as points for Nav2's collision monitor."""

from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN
from nlos_perception.safety.grid_window import GridWindow
from nlos_perception.safety.speed_limit import HazardField
from nlos_perception.tracking.tracker import ELLIPSE_95

# By default Nav2's monitor acts on four points between 0.05 and 0.5 m, so each column alone is enough.
COLUMN_HEIGHTS_M = np.linspace(0.1, 0.45, 5)
# With no geometry, the columns stand just ahead of the base frame.
FALLBACK_POINTS = np.array([(1.0, 0.0), (1.5, 0.0), (2.0, 0.0)])
# One point stands for a block of this many cells a side.
POINT_STRIDE = 3


def build_hidden_occupancy(hazards: HazardField, evidence: Sequence[Evidence]) -> Array:
    """Over `hazards.window`: OCCUPIED at tracks, UNKNOWN where someone may walk unseen, otherwise FREE."""
    window = hazards.window
    grid = np.where(hazards.is_occluded, UNKNOWN, FREE).astype(np.int8)
    regions = [entry.hidden for entry in evidence if entry.hidden]
    for region in regions:
        grid[window.draw_blocks(region.spot.points[region.is_motionless])] = FREE
    for region in regions:
        if region.track:
            distances = region.track.compute_squared_mahalanobis(region.spot.points)
            is_occupied = distances <= max(ELLIPSE_95, distances.min())
            grid[window.draw_blocks(region.spot.points[is_occupied])] = OCCUPIED
    return grid


def select_obstacle_points(hazards: HazardField, grid: Array, required_distance_m: float) -> Array:
    """The occupied cells of `grid`, and the unknown ones that are near enough to limit the speed."""
    is_obstacle = grid == OCCUPIED
    is_obstacle[hazards.is_hazard] |= (grid[hazards.is_hazard] == UNKNOWN) & (
        hazards.distances_m < required_distance_m
    )
    return _thin_points(hazards.window, is_obstacle)


def _thin_points(window: GridWindow, mask: Array) -> Array:
    blocks = np.argwhere(mask) // POINT_STRIDE
    return np.asarray(window.to_points(mask)[np.unique(blocks @ [window.size, 1], return_index=True)[1]])


def extrude_columns(points: Array) -> Array:
    """n × 2 floor points as columns of (x, y, z) points."""
    heights_m = np.tile(COLUMN_HEIGHTS_M, len(points))
    return np.column_stack([points.repeat(len(COLUMN_HEIGHTS_M), 0), heights_m])
