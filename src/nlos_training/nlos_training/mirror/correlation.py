"""Similarity scores of two videos (frames × height × width × channels)."""

import cv2
import numpy as np
from scipy.optimize import minimize

from nlos_perception.arrays import Array


def compute_correlation(first: Array, second: Array) -> float:
    """Return the correlation after subtracting each pixel's temporal mean."""
    return compute_cosine_similarity(*(video - video.mean(0, dtype=np.float32) for video in (first, second)))


def compute_cosine_similarity(first: Array, second: Array) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def compute_aligned_correlation(truth: Array, estimate: Array) -> float:
    """Return the correlation after the best flip and affine warp, which blind recovery cannot determine."""
    frames = slice(None, None, 1 + len(truth) // 40)
    truth, estimate = (
        (video / video.std((0, 1, 2)))[frames].transpose(1, 2, 0, 3).astype(np.float32)
        for video in (truth, estimate)
    )
    height, width = truth.shape[:2]
    stack, source_size = estimate.reshape(*estimate.shape[:2], -1), np.array(estimate.shape[1::-1])
    grid = np.dstack(
        [*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), np.ones((height, width))]
    )

    def compute_loss(warp: Array) -> float:
        coordinates = ((grid @ warp.reshape(3, 2) + 1) / 2 * (source_size - 1)).astype(np.float32)
        warped = cv2.remap(
            stack, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        return -compute_correlation(np.moveaxis(truth, 2, 0), np.moveaxis(warped.reshape(truth.shape), 2, 0))

    rotations = np.exp(2j * np.pi * np.arange(12) / 12)
    starts = [
        np.array([flip * r.real, flip * r.imag, -r.imag, r.real, 0, 0]) for r in rotations for flip in (1, -1)
    ]
    return -float(
        minimize(compute_loss, min(starts, key=compute_loss), method="Powell", options={"maxfev": 500}).fun
    )


def compute_warped_correlation(truth: Array, estimate: Array) -> float:
    """Compare two matrices after the best flip, monotonic warp and gain of the rows of `estimate`."""
    truth, estimate = (matrix - matrix.mean(1, keepdims=True) for matrix in (truth, estimate))
    explained = (truth @ estimate.T / (np.linalg.norm(estimate, axis=1) + 1e-12)).clip(0) ** 2
    # Dynamic time warping, for both directions at once.
    totals = np.zeros((2, len(estimate)))
    for row in explained:
        totals = np.maximum.accumulate(totals, 1) + np.array([row, row[::-1]])
    return float(np.sqrt(totals.max() / np.square(truth).sum()))
