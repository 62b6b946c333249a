"""Finds straight image lines that may be an edge of the site, displaced along one direction."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nlos_perception.arrays import Array
from nlos_perception.geometry.camera import Camera

# An edge is sampled in segments. A trimmed mean over them rejects lines that only cross it.
SEGMENT_COUNT, SAMPLES_PER_SEGMENT = 7, 5
# The tilt of a line is the offset of its ends from its midpoint.
MIN_LENGTH_PX, MAX_OFFSET_PX, MAX_TILT_PX = 24, 120, 6
# A line's contrast must exceed this log intensity, and this multiple of the strip's median response.
MIN_CONTRAST, MIN_TEXTURE_RATIO = 0.0007, 3.0
# Relative density of clutter lines: at the minimum contrast, and its lower bound at high contrast.
FAINT_CLUTTER_DENSITY, MIN_CLUTTER_DENSITY = 100, 0.01
# The candidates are this many nearest lines, and this many strongest of the others.
CANDIDATE_COUNT = 2

_TILTS = np.arange(-MAX_TILT_PX, MAX_TILT_PX + 1)
_SEGMENT_SHIFTS = np.rint(np.outer(np.linspace(-1, 1, SEGMENT_COUNT), _TILTS)).astype(int) + MAX_TILT_PX
_SUPPRESSION_KERNEL = np.ones((len(_TILTS), 5), np.uint8)
_NEIGHBOURS = np.arange(-1, 2)[:, None]
_TAPS = np.arange(-6, 7)
_NARROW, _WIDE = (np.exp(-(_TAPS**2) / (2 * sigma**2)) for sigma in (1.0, 3.0))
# One filter responds to a step edge and one to a roof edge; neither to a constant gradient.
_STEP_FILTER = _TAPS * (_NARROW / (_NARROW @ _TAPS**2) - _WIDE / (_WIDE @ _TAPS**2))
_ROOF_FILTER = _NARROW / _NARROW.sum() - _WIDE / _WIDE.sum()
# Weighted so that their joint response to a step has a single peak.
FILTERS = np.array([[_STEP_FILTER], [0.4 * _ROOF_FILTER]], np.float32)


@dataclass(frozen=True)
class SearchStrip:
    """The image area that an edge sweeps as it is displaced."""

    ends: Array  # 2 × 3: of the visible part of the edge
    step: Array  # the displacement that moves its midpoint by one pixel
    pixels: Array  # samples × offsets × (x, y)
    inside_mask: Array

    @classmethod
    def from_edge(cls, ends: Array, max_displacement: Array, camera: Camera) -> Self | None:
        """Return the strip for ±`max_displacement`, or None if the edge is not in the image."""
        size = np.array([camera.intrinsics.width, camera.intrinsics.height])
        points = np.linspace(ends[0], ends[1], 100)
        pixels = camera.project(points)
        visible = np.flatnonzero(((pixels > MAX_TILT_PX) & (pixels < size - MAX_TILT_PX)).all(1))
        if (
            len(visible) < 2
            or np.linalg.norm(span := pixels[visible[-1]] - pixels[visible[0]]) < MIN_LENGTH_PX
        ):
            return None
        ends, middle = points[visible[[0, -1]]], visible[len(visible) // 2]
        shift = 100 * (camera.project(points[middle] + max_displacement / 100) - pixels[middle])
        range_px = abs(shift[0] * span[1] - shift[1] * span[0]) / np.linalg.norm(span)
        if not range_px > 1:
            return None
        step = max_displacement / range_px
        count = int(min(range_px, MAX_OFFSET_PX)) + MAX_TILT_PX + len(_TAPS) // 2
        samples = np.linspace(ends[0], ends[1], SEGMENT_COUNT * SAMPLES_PER_SEGMENT)
        swept = camera.project(samples[:, None] + np.arange(-count, count + 1)[:, None] * step)
        inside_mask = ((swept > 0) & (swept < size - 1)).all(-1).astype(np.uint8)
        inside_mask = cv2.erode(inside_mask, np.ones((1, len(_TAPS)), np.uint8), borderValue=0)
        return cls(ends, step, np.nan_to_num(swept).astype(np.float32), inside_mask)

    def find_lines(self, log_image: Array) -> tuple[Array, Array]:
        """Return candidates as rows of (offset, tilt) in steps, and the clutter density at each."""
        profiles = cv2.remap(log_image, self.pixels, None, cv2.INTER_LINEAR)
        responses = np.array([cv2.filter2D(profiles, -1, taps) for taps in FILTERS]) * self.inside_mask
        segments = responses.reshape(2, SEGMENT_COUNT, SAMPLES_PER_SEGMENT, -1).mean(2).transpose(1, 0, 2)
        windows = sliding_window_view(segments, profiles.shape[1] - 2 * MAX_TILT_PX, axis=2)
        # Segments × tilts × filters × offsets.
        tilted = windows[np.arange(SEGMENT_COUNT)[:, None], :, _SEGMENT_SHIFTS]
        trimmed_mean = (tilted.sum(0) - tilted.min(0) - tilted.max(0)) / (SEGMENT_COUNT - 2)
        strength = np.sqrt((trimmed_mean**2).sum(1))

        untilted = strength[MAX_TILT_PX]
        texture = np.median(untilted[untilted > 0]) if untilted.any() else 0
        min_contrast = max(MIN_CONTRAST, MIN_TEXTURE_RATIO * texture)
        is_peak = (strength == cv2.dilate(strength, _SUPPRESSION_KERNEL)) & (strength > min_contrast)
        is_peak[[0, -1]] = is_peak[:, [0, -1]] = False
        rows, columns = np.nonzero(is_peak)
        contrast = np.hypot(*np.sort(tilted[:, rows, :, columns], 1)[:, SEGMENT_COUNT // 2].T)
        rows, columns, contrast = (values[contrast > min_contrast] for values in (rows, columns, contrast))

        offsets = columns - strength.shape[1] // 2 + _interpolate_peak(strength[rows, columns + _NEIGHBOURS])
        tilts = rows - MAX_TILT_PX + _interpolate_peak(strength[rows + _NEIGHBOURS, columns])
        comparable_count = (contrast > contrast[:, None] / 2).sum(1)
        density = np.maximum(FAINT_CLUTTER_DENSITY * (min_contrast / contrast) ** 3, MIN_CLUTTER_DENSITY)
        density = comparable_count * density / strength.size
        nearest, others = np.split(np.argsort(abs(offsets)), [CANDIDATE_COUNT])
        selected = np.append(nearest, others[np.argsort(-contrast[others])[:CANDIDATE_COUNT]])
        return np.column_stack([offsets, tilts])[selected], density[selected]


def _interpolate_peak(values: Array) -> Array:
    """Return the vertex of the parabola through three values, relative to the middle one."""
    before, middle, after = values
    return np.asarray((after - before) / (2 * (2 * middle - before - after) + 1e-9))
