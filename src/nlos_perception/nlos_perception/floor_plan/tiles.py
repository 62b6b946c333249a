"""A spatial hash, whose query time does not grow with the map."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from nlos_perception.arrays import Array

TILE_SIZE_M = 4.0


class Tiles:
    """An index of axis-aligned boxes, given by their n × 2 lower and upper corners."""

    def __init__(self, lower_corners: Array, upper_corners: Array) -> None:
        self._lower, self._upper = lower_corners, upper_corners
        self._indices_by_tile: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, box in enumerate(zip(lower_corners, upper_corners, strict=True)):
            for tile in _iterate_tiles(*box):
                self._indices_by_tile[tile].append(index)

    def select_near(self, point: Array, radius: float) -> Array:
        """Return the ascending indices of the boxes within `radius` of `point`."""
        buckets = (
            self._indices_by_tile.get(tile, ()) for tile in _iterate_tiles(point - radius, point + radius)
        )
        indices = np.array(sorted(set[int]().union(*buckets)), int)
        offsets = point - point.clip(self._lower.take(indices, 0), self._upper.take(indices, 0))
        selected: Array = indices[np.hypot(*offsets.T) <= radius]
        return selected


def _iterate_tiles(lower: Array, upper: Array) -> Iterator[tuple[int, int]]:
    x_min, y_min, x_max, y_max = (int(value // TILE_SIZE_M) for value in lower.tolist() + upper.tolist())
    return product(range(x_min, x_max + 1), range(y_min, y_max + 1))
