"""The depth and normal that a floor plan predicts for each pixel, and the cell that the pixel belongs to."""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.geometry.ray_casting import cast_ray_fan
from nlos_perception.registration.driving.pinhole import PinholeCamera

# Walls are vertical, so one fan of horizontal rays finds them for all pixels.
RAY_COUNT = 320
# A plan has no ceiling height, but few ceilings are lower than this.
MAX_HEIGHT_M = 2.3
MAX_RANGE_M = 12.0
# Inverse depths that differ by this factor between neighbouring pixels mark an occluding edge.
DEPTH_JUMP_RATIO = 1.12
# Wall cells are vertical strips, cut into tiers. Strips are narrow at the ranges where openings are watched.
STRIP_WIDTH_M, MIN_STRIP_RAYS, MAX_STRIP_RAYS, TIER_COUNT = 0.35, 9, 24, 4
FINE_RANGE_M = (1.5, 8.0)
# Floor cells lie between these ranges, and are about `SECTOR_WIDTH_M` wide.
RING_RANGES_M = np.array([1.2, 1.6, 2.0, 2.4, 2.8, 3.2, 3.65, 4.1, 4.6, 5.2, 6.0, 7.0], np.float32)
SECTOR_WIDTH_M, MAX_SECTOR_COUNT = 0.6, 16
FLOOR_LABEL_COUNT = (len(RING_RANGES_M) + 1) * MAX_SECTOR_COUNT
RING_STEP_M = 0.05
RING_BY_RANGE = np.searchsorted(RING_RANGES_M, np.arange(0, MAX_RANGE_M + 1, RING_STEP_M))


class Surfaces:
    """Images at working size: `inverse_depth`, `is_floor`, `is_known` and `ray_index` into the fan."""

    def __init__(self, plan: FloorPlan, camera: PinholeCamera, pose: Array) -> None:
        """`pose` is the optical frame in the frame of `plan`."""
        self.pose = pose
        heading = float(np.arctan2(pose[1, 2], pose[0, 2]))
        cos, sin = np.cos(heading), np.sin(heading)
        rotation = (np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ pose[:3, :3]).astype(np.float32)
        x, y, z = np.tensordot(rotation, camera.rays[0], 1)
        self._bearings = np.arctan2(y, x)
        first = float(self._bearings.min())
        self._step_rad = (float(self._bearings.max()) - first) / (RAY_COUNT - 1)
        self.ray_index = ((self._bearings - first) / self._step_rad + 0.5).astype(np.intp)
        (ranges_m,), (walls,) = cast_ray_fan(
            plan, pose[None, :2, 3], heading + first, self._step_rad, RAY_COUNT
        )
        angles = heading + first + self._step_rad * np.arange(RAY_COUNT)
        self.directions = np.array([np.cos(angles), np.sin(angles)]).T
        self.has_wall = ranges_m < MAX_RANGE_M
        self.has_wall[self.has_wall] = plan.solid[walls[self.has_wall]]
        self.ranges_m = ranges_m.clip(0.05, MAX_RANGE_M).astype(np.float32)
        self.wall_normals = -self.directions
        self.wall_normals[self.has_wall] = plan.normals[walls[self.has_wall]]

        height_m, horizontal_length = float(pose[2, 3]), cv2.magnitude(x, y)
        wall_inverse_depth, floor_inverse_depth = (
            horizontal_length / self.ranges_m.take(self.ray_index),
            z / -height_m,
        )
        self.is_floor = floor_inverse_depth > wall_inverse_depth
        self.inverse_depth = np.maximum(np.maximum(wall_inverse_depth, floor_inverse_depth), 1e-3)
        self.heights_m = z / self.inverse_depth + height_m
        self._pixel_ranges_m = horizontal_length / self.inverse_depth
        self.is_known = self.is_floor | (self.has_wall.take(self.ray_index) & (self.heights_m < MAX_HEIGHT_M))

    def find_silhouettes(self, margin_px: int) -> Array:
        """Mask the pixels within `margin_px` of an occluding edge."""
        is_jump = np.zeros(self.is_floor.shape, bool)
        ratios = self.inverse_depth[:, 1:] / self.inverse_depth[:, :-1]
        is_jump[:, 1:] = (ratios > DEPTH_JUMP_RATIO) | (ratios < 1 / DEPTH_JUMP_RATIO)
        kernel = np.ones((3, 2 * margin_px), np.uint8)
        return np.asarray(cv2.dilate(is_jump.view(np.uint8), kernel, anchor=(margin_px - 1, 1)) > 0)

    def label_cells(self) -> Array:
        """A cell number for each pixel. Those below `FLOOR_LABEL_COUNT` are on the floor."""
        ranges_m = self.ranges_m
        cosines = np.maximum(-(self.directions * self.wall_normals).sum(1), 1e-3)
        widths = (ranges_m * self._step_rad / cosines / STRIP_WIDTH_M).clip(
            1 / MAX_STRIP_RAYS, 1 / MIN_STRIP_RAYS
        )
        widths[(ranges_m < FINE_RANGE_M[0]) | (ranges_m > FINE_RANGE_M[1])] = 0.7 / MAX_STRIP_RAYS
        # No strip crosses an occluding edge or a corner.
        is_first = np.r_[True, np.abs(np.diff(np.log(ranges_m))) > np.log(DEPTH_JUMP_RATIO)]
        is_first[1:] |= (self.wall_normals[1:] * self.wall_normals[:-1]).sum(1) < 0.7
        runs = is_first.cumsum() - 1
        totals, ends = np.bincount(runs, widths), widths.cumsum()
        counts = np.maximum(np.rint(totals), 1)
        fractions = (ends - widths / 2 - (totals.cumsum() - totals)[runs]) / totals[runs]
        strips = ((counts.cumsum() - counts)[runs] + fractions * counts[runs]).astype(np.intp)
        tiers = (self.heights_m * (TIER_COUNT / MAX_HEIGHT_M)).clip(0, TIER_COUNT - 1).astype(np.intp)
        wall_labels = (FLOOR_LABEL_COUNT + TIER_COUNT * strips).take(self.ray_index) + tiers
        rings = RING_BY_RANGE.take((self._pixel_ranges_m * (1 / RING_STEP_M)).astype(np.intp), mode="clip")
        sectors = np.sin(self._bearings) * self._pixel_ranges_m * (1 / SECTOR_WIDTH_M) + (
            MAX_SECTOR_COUNT / 2 + 0.5
        )
        floor_labels = MAX_SECTOR_COUNT * rings + sectors.clip(0, MAX_SECTOR_COUNT - 1).astype(np.intp)
        return np.asarray(np.where(self.is_floor, floor_labels, wall_labels))
