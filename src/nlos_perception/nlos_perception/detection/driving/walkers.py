"""The hypotheses of the driving detector: people who walk toward the robot's path, and what they can see."""

from collections.abc import Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M, OccludedRegion

# One walker stands for a block of this many region points squared.
BLOCK_SIZE = 2
SPACING_M = BLOCK_SIZE * REGION_CELL_SIZE_M
WALKING_SPEED = 1.2
# To bound the time per frame, only this many walkers are tested: those that could reach the robot soonest.
MAX_WALKER_COUNT = 96
# Lines of sight are cast on this many bearings (a power of two), and are reused for this long.
BEARING_COUNT, MAX_SIGHT_RANGE_M, SIGHT_TIMEOUT_S = 128, 5.5, 0.7


def encode_indices(indices: Array) -> Array:
    """Return one sortable integer for each pair of lattice indices."""
    return np.asarray(indices.astype(np.int64) @ [2**32, 1])


class Walkers:
    """Arrays have one entry per walker. Positions are lattice points of the regions, sorted by `keys`."""

    def __init__(self, regions: Sequence[OccludedRegion], camera_position: Array, baseline_s: float) -> None:
        points = np.concatenate([region.points for region in regions])
        directions = np.concatenate([region.directions for region in regions])
        exit_distances_m = np.concatenate([region.exit_distances_m for region in regions])
        region_ends = np.cumsum([len(region.points) for region in regions])[:-1]
        lattice = np.floor(points / REGION_CELL_SIZE_M)
        order = np.argsort(encode_indices(lattice))
        keys, first, members = np.unique(encode_indices(lattice[order] // BLOCK_SIZE), True, True)
        representatives = order[first]
        urgency_m = (
            np.hypot(*(points[representatives] - camera_position[:2]).T) + exit_distances_m[representatives]
        )
        kept = np.sort(np.argsort(urgency_m)[:MAX_WALKER_COUNT])
        numbers = np.full(len(keys), -1)
        numbers[kept] = np.arange(len(kept))
        walker_by_point = np.empty(len(points), np.intp)
        walker_by_point[order] = numbers[members]
        # For each region: the walker of each of its points, or -1 for a point that is not tested.
        self.region_indices = np.split(walker_by_point, region_ends)
        self.keys, self.positions = keys[kept], points[representatives[kept]]
        self.directions, self.exit_distances_m = (
            directions[representatives[kept]],
            exit_distances_m[representatives[kept]],
        )
        step_count = max(WALKING_SPEED * baseline_s / REGION_CELL_SIZE_M, 1)
        self.earlier_positions = self.positions - REGION_CELL_SIZE_M * np.rint(step_count * self.directions)

    def find_indices(self, points: Array) -> Array:
        """Return the walker whose block holds each of `points`, or -1."""
        keys = encode_indices(np.floor(points / SPACING_M))
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, indices, -1)


class SightCache:
    """Casts rays from lattice points through the obstacle grid. Unexplored cells do not block them."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[float, Array]] = {}  # expiry time and ranges by lattice key

    def get_ranges(self, points: Array, obstacles: Array, grid: Array, time_s: float) -> Array:
        """Return the free distance on each bearing from -π, as points × `BEARING_COUNT`."""
        keys = encode_indices(np.floor(points / REGION_CELL_SIZE_M)).tolist()
        self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > time_s}
        missing = {key: index for index, key in enumerate(keys) if key not in self._entries}
        if missing:
            ranges_m = _cast_grid_rays(points[list(missing.values())], obstacles, grid)
            self._entries |= {
                key: (time_s + SIGHT_TIMEOUT_S, row) for key, row in zip(missing, ranges_m, strict=True)
            }
        return np.array([self._entries[key][1] for key in keys])


def _cast_grid_rays(points: Array, obstacles: Array, grid: Array) -> Array:
    origin, resolution_m = grid[:2], float(grid[2])
    step_count = round(MAX_SIGHT_RANGE_M / resolution_m)
    # Thickened, so that a ray cannot slip through a diagonal wall.
    thick = cv2.dilate(obstacles.view(np.uint8), np.array([[0, 1], [1, 1]], np.uint8))
    padded = np.pad(thick.view(bool), step_count + 1)
    bearings = (np.arange(BEARING_COUNT) + 0.5) * (2 * np.pi / BEARING_COUNT) - np.pi
    x, y = np.rint(
        np.array([np.cos(bearings), np.sin(bearings)])[..., None] * np.arange(1, step_count + 1)
    ).astype(np.int32)
    columns, rows = (
        ((points - origin) / resolution_m).astype(np.int32).clip(0, np.array(obstacles.shape[::-1]) - 1).T
        + step_count
        + 1
    )
    width = padded.shape[1]
    is_blocked = padded.take((rows * width + columns)[:, None, None] + (y * width + x))
    is_blocked[..., -1] = True
    return np.asarray((is_blocked.argmax(2) + 1) * resolution_m, np.float32)
