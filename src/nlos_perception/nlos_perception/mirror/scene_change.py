"""Detects frames for which a transport is invalid, because the camera or the illumination has changed."""

import math
from enum import Enum

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.mirror.projection import Projection

SAMPLED_PIXEL_COUNT = 3200
# In downsampled pixels. Twice this shift already degrades the view.
MAX_SHIFT_PX = 0.05
# Camera motion is reported when it explains this fraction of the residual power.
MIN_MOTION_FRACTION = 0.2
# Limits on unexplained light, as a fraction of the frame's RMS. A transport from an incomplete set of
# patterns leaves a larger residual for new images, and is less sensitive to it.
COMPLETE_STRAY_LIMIT, PARTIAL_STRAY_LIMIT, MAX_STRAY_LIMIT = 0.002, 0.02, 0.03
MIN_STRAY_Z_SCORE = 6.0
# Relative contrast of fine detail. Below the minimum it may be a soft shadow; at the maximum it saturates.
MIN_DETAIL_CONTRAST, MAX_DETAIL_CONTRAST = 0.004, 0.04


class SceneChange(Enum):
    MOVED = "the camera has moved since the transport was made; put it back"
    LIGHT = "the room light, or something in view, has changed since the transport was made; restore it"

    @property
    def message(self) -> str:
        return f"{self.value}, or make the transport again"


def extract_detail(grey: Array) -> Array:
    """Band-pass the log intensity, which keeps edges and removes soft shadows."""
    fine, coarse = (cv2.GaussianBlur(_to_log_intensity(grey), (0, 0), sigma) for sigma in (0.6, 1.2))
    return np.asarray(MAX_DETAIL_CONTRAST * np.tanh((fine - coarse) / MAX_DETAIL_CONTRAST))


def _to_log_intensity(intensity: Array) -> Array:
    intensity = intensity.clip(0)
    return np.asarray(np.log(intensity + 0.1 * intensity.mean() + 1e-9))


def _compute_rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


class SceneChangeDetector:
    """Tests the residual between a frame and its reconstruction from the singular images `basis`."""

    def __init__(self, projection: Projection, basis: Array, is_complete: bool) -> None:
        self._stray_limit = COMPLETE_STRAY_LIMIT if is_complete else PARTIAL_STRAY_LIMIT
        origin = projection.origin.mean(0)
        stride = math.ceil(math.sqrt(origin.size / SAMPLED_PIXEL_COUNT))
        self._grid = np.s_[..., 1:-1:stride, 1:-1:stride]
        # The filters are zero at saturated pixels.
        self._valid_mask = projection.filters.any((0, 2)).reshape(origin.shape)[self._grid]
        self._origin = origin[self._grid] * self._valid_mask
        self._basis = (basis[self._grid] * self._valid_mask / len(basis)).reshape(*basis.shape[:2], -1)
        self._detail = extract_detail(origin)
        log_origin = _to_log_intensity(origin)
        dy, dx = np.gradient(log_origin)
        y, x = (
            (np.indices(origin.shape).T - (np.array(origin.shape) - 1) / 2).T / math.hypot(*origin.shape) * 3
        )
        # Relative change per pixel of translation (x, y), rotation and zoom, and for a total loss of detail.
        detail_loss = cv2.GaussianBlur(log_origin, (0, 0), 1.5) - log_origin
        jacobian = np.array([dx, dy, x * dy - y * dx, x * dx + y * dy, detail_loss])
        self._jacobian = jacobian[self._grid].reshape(5, -1)

    def detect_change(self, frame: Array, coefficients: Array) -> SceneChange | None:
        """`frame` is downsampled, and `coefficients` is channels × rank."""
        grey, half_rank = frame.mean(0), coefficients.shape[1] // 2
        leading_part, trailing_part = (
            (coefficients[:, None, ranks] @ self._basis[:, ranks]).sum(0).reshape(self._origin.shape)
            for ranks in (np.s_[:half_rank], np.s_[half_rank:])
        )
        expected = self._origin + leading_part + trailing_part
        residual = grey[self._grid] * self._valid_mask - expected
        level = max(_compute_rms(expected), _compute_rms(self._origin))
        power = _compute_rms(residual) ** 2
        if power <= (COMPLETE_STRAY_LIMIT * level) ** 2:
            return None

        jacobian = self._jacobian * expected.ravel()
        projections = jacobian @ residual.ravel() / residual.size
        motion = np.linalg.lstsq(jacobian @ jacobian.T / residual.size, projections, rcond=1e-9)[0]
        motion_fraction = motion @ projections / power
        is_shifted = np.linalg.norm(motion[:4]) > MAX_SHIFT_PX

        # Stray light is correlated between neighbouring pixels; noise is not.
        stray_power = (
            np.mean(residual[1:] * residual[:-1]) + np.mean(residual[:, 1:] * residual[:, :-1])
        ) / 2
        stray_power -= MIN_STRAY_Z_SCORE * power / math.sqrt(2 * residual.size)
        # A detailed hidden image leaves a residual too, but a smaller one than its trailing components.
        limit = np.clip(_compute_rms(trailing_part), self._stray_limit * level, MAX_STRAY_LIMIT * level)
        has_motion = motion_fraction > MIN_MOTION_FRACTION and (is_shifted or motion[4] > 0.5)
        if not (stray_power > limit**2 or has_motion):
            return None
        # Added light also lowers the contrast, so subtract the fraction that detail loss alone explains.
        detail_loss_fraction = projections[4] ** 2 / (_compute_rms(jacobian[4]) ** 2 * power + 1e-30)
        if is_shifted and motion_fraction - detail_loss_fraction > MIN_MOTION_FRACTION / 2:
            return SceneChange.MOVED
        is_lit = _compute_rms(grey) > 0.05 * level
        return SceneChange.MOVED if is_lit and self._has_lost_detail(grey) else SceneChange.LIGHT

    def _has_lost_detail(self, grey: Array) -> bool:
        detail, reference_rms = extract_detail(grey), _compute_rms(self._detail)
        threshold = 0.5 * reference_rms * min(reference_rms, _compute_rms(detail))
        return bool(reference_rms > MIN_DETAIL_CONTRAST and np.mean(detail * self._detail) < threshold)
