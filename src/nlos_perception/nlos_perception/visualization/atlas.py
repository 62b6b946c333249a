"""A site's cells as an image: the floor from above, with the walls unfolded around it."""

from functools import cached_property

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.surfaces import get_surface_normals
from nlos_perception.trained.model import Model


def fit_top_view(points: Array, size: tuple[int, int], margin_px: int = 6) -> Array:
    """The 2 × 3 transform from site (x, y) to pixels, with x up, that fits all `points` into `size`."""
    rotated = -points.reshape(-1, 2)[:, ::-1]
    low, high = rotated.min(0), rotated.max(0)
    scale = ((np.array(size) - 2 * margin_px) / (high - low)).min()
    return np.column_stack([[[0, -scale], [-scale, 0]], np.array(size) / 2 - scale * (low + high) / 2])


class CellAtlas:
    def __init__(self, model: Model, size: tuple[int, int] = (160, 160)) -> None:
        self._model, self._size = model, size

    @cached_property
    def cell_indices(self) -> Array:
        """The cell at each pixel, or -1."""
        cells = self._model.cells
        normals = get_surface_normals(self._model.site.corner.plan)[cells.surface, :2]
        unfolded = cells.corners[..., :2] - cells.corners[..., 2:] * normals[:, None]
        indices = np.full(self._size[::-1], -1, np.int32)
        for index, corners in enumerate(cv2.transform(unfolded, fit_top_view(unfolded, self._size))):
            cv2.fillConvexPoly(indices, np.rint(corners).astype(np.int32), (index,))
        return indices

    def draw_values(self, values: Array) -> Array:
        """A float32 image of one value per cell, with zero between the cells."""
        return np.asarray(np.append(values, 0).astype(np.float32)[self.cell_indices])
