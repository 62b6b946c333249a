"""A square raster that follows the robot, and the morphology that the hidden grid is computed with."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M

RESOLUTION_M = 0.1
# Fractional bits of the coordinates that OpenCV draws with.
SUBPIXEL_BITS = 4
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class GridWindow:
    """Layers are indexed [y, x]. Cell borders lie on multiples of `RESOLUTION_M` in the odometry frame."""

    first_column: int
    first_row: int
    size: int

    @classmethod
    def centred_on(cls, position: Array, half_size_m: float) -> Self:
        half_size = math.ceil(half_size_m / RESOLUTION_M)
        column, row = (math.floor(value / RESOLUTION_M) - half_size for value in position[:2])
        return cls(column, row, 2 * half_size + 1)

    @property
    def origin(self) -> Array:
        return np.array([self.first_column * RESOLUTION_M, self.first_row * RESOLUTION_M])

    def create_mask(self) -> Array:
        return np.zeros((self.size, self.size), bool)

    def move_layer(self, layer: Array, previous: "GridWindow", fill_value: float) -> Array:
        """Resample a layer of the window `previous`. Cells that it lacks get `fill_value`."""
        moved = np.full((self.size, self.size), fill_value, layer.dtype)
        row, column = previous.first_row - self.first_row, previous.first_column - self.first_column
        target = moved[
            max(row, 0) : max(row + previous.size, 0), max(column, 0) : max(column + previous.size, 0)
        ]
        target[:] = layer[max(-row, 0) :, max(-column, 0) :][: target.shape[0], : target.shape[1]]
        return moved

    def to_pixels(self, points: Array) -> Array:
        """Continuous (column, row), with integers at the cell centres."""
        return np.asarray((points - self.origin) / RESOLUTION_M - 0.5)

    def to_points(self, mask: Array) -> Array:
        """The centres of the cells that are set, n × 2."""
        rows, columns = np.divmod(np.flatnonzero(mask), self.size)
        return np.asarray((np.column_stack([columns, rows]) + 0.5) * RESOLUTION_M + self.origin)

    def draw_points(self, points: Array) -> Array:
        pixels = np.rint(self.to_pixels(points).clip(-1, self.size)).astype(np.intp)
        columns, rows = pixels[((pixels >= 0) & (pixels < self.size)).all(1)].T
        mask = self.create_mask()
        mask[rows, columns] = True
        return mask

    def draw_blocks(self, points: Array) -> Array:
        """The cells that the points of an occluded region stand for."""
        return dilate_mask(self.draw_points(points), REGION_CELL_SIZE_M / 2)

    def draw_polyline(self, points: Array) -> Array:
        mask = self.create_mask()
        cv2.polylines(mask.view(np.uint8), [self._to_fixed_point(points)], False, 1, shift=SUBPIXEL_BITS)
        return mask

    def draw_fan(self, origin: Array, bearings: Array, ranges_m: Array) -> Array:
        """The area that rays from `origin` sweep. Between two rays it ends at the shorter one."""
        radii_m = np.minimum(ranges_m[1:], ranges_m[:-1]).clip(0, self.size * RESOLUTION_M).repeat(2)
        angles = bearings.repeat(2)[1:-1]
        outline = origin + radii_m[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        mask = self.create_mask()
        polygon = self._to_fixed_point(np.vstack([origin, outline]))
        cv2.fillPoly(mask.view(np.uint8), [polygon], 1, shift=SUBPIXEL_BITS)
        return mask

    def cast_rays(self, is_transparent: Array, origin: Array, bearings: Array, max_range_m: float) -> Array:
        """The distance from `origin` to the first cell that is not transparent, on each bearing."""
        steps = np.arange(0, max_range_m / RESOLUTION_M + 0.5, 0.5, dtype=np.float32)
        column, row = self.to_pixels(origin).tolist()
        columns = column + np.cos(bearings, dtype=np.float32)[:, None] * steps
        rows = row + np.sin(bearings, dtype=np.float32)[:, None] * steps
        samples = cv2.remap(is_transparent.view(np.uint8), columns, rows, cv2.INTER_NEAREST)
        samples[:, -1] = 0
        return np.asarray(steps[samples.argmin(1)] * RESOLUTION_M, float)

    def _to_fixed_point(self, points: Array) -> Array:
        return np.asarray(np.rint(self.to_pixels(points).clip(-1e6, 1e6) * 2**SUBPIXEL_BITS), np.int32)


@cache
def _build_disc(radius_m: float) -> Array:
    radius = radius_m / RESOLUTION_M + 1e-6
    offsets = np.arange(-int(radius), int(radius) + 1)
    return np.asarray(np.hypot(offsets, offsets[:, None]) <= radius, np.uint8)


def dilate_mask(mask: Array, radius_m: float) -> Array:
    return cv2.dilate(mask.view(np.uint8), _build_disc(radius_m)).view(bool)


def erode_mask(mask: Array, radius_m: float) -> Array:
    return cv2.erode(mask.view(np.uint8), _build_disc(radius_m)).view(bool)


def get_step_kernel(step_index: int) -> Array:
    """Steps to 8 and to 4 neighbours in turn spread as an octagon, which contains the circle."""
    return _CROSS if step_index % 2 else _SQUARE


def spread_mask(mask: Array, is_passable: Array, step_count: int, first_step_index: int = 0) -> Array:
    """Geodesic dilation: the cells that a walk of `step_count` cells reaches from `mask`."""
    reached, passable = mask.view(np.uint8), is_passable.view(np.uint8)
    for step_index in range(first_step_index, first_step_index + step_count):
        reached = np.asarray(cv2.dilate(reached, get_step_kernel(step_index)), np.uint8) & passable
    return reached.view(bool)


def compute_walking_distances(sources: Array, is_passable: Array, max_distance_m: float) -> Array:
    """A lower bound on each cell's geodesic distance from `sources`; infinite past `max_distance_m`."""
    step_count = math.ceil(max_distance_m / RESOLUTION_M)
    distances_m = np.full(sources.shape, np.inf, np.float32)
    column, row, width, height = cv2.boundingRect(sources.view(np.uint8))
    crop = np.s_[
        max(row - step_count, 0) : row + height + step_count,
        max(column - step_count, 0) : column + width + step_count,
    ]
    reached: Array = sources[crop].astype(np.uint8)
    passable = (is_passable[crop] | sources[crop]).view(np.uint8)
    reached_count = reached.astype(np.min_scalar_type(step_count + 1))
    for step_index in range(step_count):
        reached = np.asarray(cv2.dilate(reached, get_step_kernel(step_index)), np.uint8)
        reached &= passable
        reached_count += reached
    lengths_m = np.arange(step_count + 1, -1, -1, dtype=np.float32) * np.float32(RESOLUTION_M)
    lengths_m[0] = np.inf
    distances_m[crop] = lengths_m.take(reached_count)
    return distances_m
