"""Estimation of a camera's black, white and clipping levels."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array

UINT16_MAX = 65535
DEEP_FULL_SCALES = (1023, 4095, 16383, UINT16_MAX)
# A sensor clips above the first fraction of full scale, or the second if it is deep and has an offset.
NEAR_FULL_FRACTION, MIN_CLIP_FRACTION = 0.88, 0.45
# Clipping must show in this many rows, so that hot pixels do not affect it.
MIN_CLIPPED_ROWS = 4
# Floats with a larger median are counts, not fractions of white.
MIN_MEDIAN_COUNT = 4.0
VIDEO_BLACK, VIDEO_WHITE = 16, 235


class Levels(NamedTuple):
    """The user's settings, in counts. `white` is estimated from the frames if it is None."""

    black: float = 0.0
    white: float | None = None


class LevelEstimator:
    """Estimates the levels of one stream.

    `white` is the count that means 1.0. It is chosen once, because a new scale looks like a change of light.
    `ceiling` is the count at which the sensor clips, and is updated with every frame.
    """

    def __init__(self, configured: Levels) -> None:
        self._configured = configured
        self._reset(None)

    def _reset(self, dtype: np.dtype | None) -> None:
        self.black, self.white = self._configured.black, self._configured.white or 0.0
        self._dtype, self._full_scale, self._clip_level, self._mean = dtype, 0.0, 0.0, 0.0

    @property
    def ceiling(self) -> float:
        return self._configured.white or self._clip_level or self._full_scale

    @property
    def is_uncertain(self) -> bool:
        """Whether a brighter frame could still show that the camera has more bits."""
        return (
            self._full_scale not in (1, 16383, UINT16_MAX)
            and self._dtype != np.uint8
            and not (self._configured.white or self._clip_level)
        )

    def copy_for_restart(self) -> "LevelEstimator":
        """Return an estimator for the start of the same stream, with the bit depth found so far."""
        estimator = LevelEstimator(self._configured)
        if self._dtype is not None and self._dtype != np.uint8 and not self._configured.white:
            estimator._dtype, estimator._full_scale = self._dtype, self._full_scale
            estimator.white = self._select_white()
        return estimator

    def update_levels(self, pixels: Array, peak: float, fills_type: bool = False) -> None:
        """`peak` is the highest count. With `fills_type`, the depth is known to be the type's."""
        if self._dtype is None or pixels.dtype != self._dtype:
            self._reset(pixels.dtype)
        if self._configured.white:
            return
        if pixels.dtype == np.uint8 or (fills_type and pixels.dtype == np.uint16):
            self._full_scale = np.iinfo(pixels.dtype).max
        elif self._full_scale < UINT16_MAX:
            # A configured black level shows the depth even when the frame is darker.
            full_scale = self._estimate_full_scale(pixels, max(peak, 2 * self.black))
            self._full_scale = max(self._full_scale, full_scale)
        self._update_clip_level(pixels, peak)
        if not self.white:
            self.white = self._select_white()
            clips_at_video_white = self._full_scale == 255 and self._clip_level == VIDEO_WHITE
            if clips_at_video_white and not self.black and pixels.min() >= VIDEO_BLACK:
                self.black, self.white = VIDEO_BLACK, VIDEO_WHITE
        if self.white < UINT16_MAX and pixels.dtype != np.uint8:
            previous_mean, self._mean = self._mean, float(pixels[::16].mean())
            # An estimate from dark frames is corrected when the mean doubles or exceeds `white`.
            if self._mean > min(2 * previous_mean, self.white):
                self.white = max(self.white, self._select_white())

    def _estimate_full_scale(self, pixels: Array, peak: float) -> float:
        """Return the smallest full scale that is consistent with `pixels`."""
        if pixels.dtype.kind == "f":
            if self._full_scale <= 1 and np.median(pixels[::8]) < MIN_MEDIAN_COUNT:
                return 1.0
            return next((scale for scale in (255, *DEEP_FULL_SCALES) if peak <= scale), peak * 2)
        if peak > pixels.min() and not np.bitwise_or.reduce(pixels, axis=None) & 15:
            return UINT16_MAX  # few bits, at the top of 16
        return next(scale for scale in DEEP_FULL_SCALES if peak <= scale)

    def _select_white(self) -> float:
        # Only clipping distinguishes 14 bits from a dim 16-bit image.
        is_dim_uint16 = self._full_scale == 16383 and self._clip_level < NEAR_FULL_FRACTION * 16383
        return UINT16_MAX if is_dim_uint16 else self._full_scale

    def _update_clip_level(self, pixels: Array, peak: float) -> None:
        """Clipping shows as a spike in the histogram at the highest count."""
        min_level = (NEAR_FULL_FRACTION if pixels.dtype == np.uint8 else MIN_CLIP_FRACTION) * self._full_scale
        is_unchanged = peak == self._clip_level or (peak < min_level and not self._clip_level)
        if is_unchanged or len(pixels) < MIN_CLIPPED_ROWS:
            return
        row_maxima = pixels.reshape(len(pixels), -1).max(1)
        top_maxima = np.sort(row_maxima)[-8 * MIN_CLIPPED_ROWS :]
        if top_maxima[-MIN_CLIPPED_ROWS] > self._clip_level:
            self._clip_level = 0.0
        maxima, row_counts = np.unique(top_maxima, return_counts=True)
        level = float(maxima[row_counts >= MIN_CLIPPED_ROWS].max(initial=0))
        if level == self._clip_level or level < min_level:
            return
        rows = pixels[np.flatnonzero(row_maxima == level)[: 8 * MIN_CLIPPED_ROWS]]
        clipped_count = np.count_nonzero(rows == level)
        counts_below = np.unique(rows[(rows > 0.98 * level) & (rows < level)], return_counts=True)[1]
        # A uniform image has a spike too, so far below full scale a gradient must lead up to `level`.
        if level < NEAR_FULL_FRACTION * self._full_scale:
            has_gradient = len(counts_below) > 2
        else:
            has_gradient = bool(clipped_count < rows.size or row_maxima.min() < level)
        if has_gradient and clipped_count >= 4 * max(MIN_CLIPPED_ROWS, int(counts_below.max(initial=0))):
            self._clip_level = level
