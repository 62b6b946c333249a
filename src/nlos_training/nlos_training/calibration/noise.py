"""Estimates a camera's patch noise, and its response curve from the shot noise."""

from typing import NamedTuple

import cv2
import numpy as np

from nlos_perception.arrays import Array

# A patch is about the spatial scale of a hidden object's effect on the illumination.
PATCHES_PER_ROW = 20


class SensorResponse(NamedTuple):
    gamma: float  # 1 when the decoded values are proportional to light
    black_level: float  # the value at which shot noise would vanish, if they are linear


def estimate_patch_noise(
    images: Array, positions: Array, window_length: int, key_frames: Array
) -> tuple[float, float]:
    """Return the relative noise of the patches at `positions`, and the noise common to whole rows.

    It is measured over `window_length` frames, because codecs and denoisers hold pixels constant. The window
    with the least noise is used, to exclude passers-by; windows with a key frame are preferred.
    """
    grid = PATCHES_PER_ROW, max(round(PATCHES_PER_ROW * images.shape[1] / images.shape[2]), 1)
    columns, rows = (positions * grid).astype(int).T
    patches = np.array([cv2.resize(image, grid, interpolation=cv2.INTER_AREA) for image in images])
    starts = range(0, len(patches) - window_length + 1, max(window_length // 3, 1))
    key_frame_starts = [
        start for start in starts if key_frames[start + window_length // 3 : start + window_length].any()
    ]
    estimates = []
    for start in key_frame_starts or starts:
        window = patches[start : start + window_length]
        change = (window - window.mean(0)) / (abs(window.mean(0)) + 1e-9)
        bands = np.median(change, 2, keepdims=True)
        estimates.append((np.median((change - bands).std(0)[rows, columns]), np.median(bands.std(0)[rows])))
    noise, banding = min(estimates)
    return float(noise), float(banding)


def fit_sensor_response(mean: Array, variance: Array) -> SensorResponse | None:
    """By shot noise, the variance of a value of light^(1/gamma) grows as value^(2 - gamma)."""
    order = np.argsort(mean)[len(mean) // 4 :]  # read noise dominates the darkest pixels
    if len(order) < 200:
        return None
    levels, variances = np.array(
        [(np.median(mean[part]), np.median(variance[part])) for part in np.array_split(order, 20)]
    ).T
    if (
        min(levels[0], variances.min()) <= 0
        or max(levels[-1] / levels[0], variances[-1] / variances[0]) < 1.5
    ):
        return None
    slope, intercept = np.polyfit(levels, variances, 1, w=1 / variances)
    gamma = 2 - np.polyfit(np.log(levels), np.log(variances), 1)[0]
    return SensorResponse(float(gamma), float(-intercept / slope))
