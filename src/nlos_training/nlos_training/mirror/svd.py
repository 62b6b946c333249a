"""The singular images of a recording: the leading principal components of its frames."""

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.utils.extmath import randomized_svd

from nlos_perception.arrays import Array
from nlos_perception.mirror.projection import Projection
from nlos_training.mirror.frame_store import FrameStore

# Shadows are smooth and sensor noise is not.
BLUR_SIGMA_PX = 0.7
# The band-pass filter is a difference of Gaussians; the wider one has this weight.
BAND_PASS_SIGMAS_PX, LOW_PASS_FRACTION = (0.9, 1.5), 0.9


def compute_truncated_svd(rows: Array, rank: int) -> tuple[Array, Array, Array]:
    left, values, right = randomized_svd(
        rows, min(rank, *rows.shape), n_iter=2, power_iteration_normalizer="LU", random_state=0
    )
    return left, values, right


def estimate_noise_variance(rows: Array) -> Array:
    """Return each column's variance after subtracting the leading components."""
    left, values, right = compute_truncated_svd(rows, max(1, min(64, min(rows.shape) // 8)))
    variance = (rows - left * values @ right).var(0)
    return np.asarray(variance + 0.1 * variance.mean() + 1e-16)


def blur_images(images: Array, sigma: float) -> Array:
    """Apply a Gaussian blur along the last two axes. The operator is symmetric."""
    return np.asarray(gaussian_filter(images, sigma, axes=(-2, -1)))


def fit_projection(store: FrameStore, indices: Array, rank: int, band_pass: bool = False) -> Projection:
    """Fit each channel's `rank` leading components to the frames at `indices`.

    `band_pass` emphasizes shadow edges over smooth shading, which helps when there are few frames.
    """

    def filter_images(images: Array) -> Array:
        if not band_pass:
            return blur_images(images, BLUR_SIGMA_PX)
        narrow, wide = (blur_images(images, sigma) for sigma in BAND_PASS_SIGMAS_PX)
        return narrow - LOW_PASS_FRACTION * wide

    frames = store.read_frames(indices)
    origin, filters = frames.mean(0, dtype=float).astype(np.float32), []
    for channel, mean in zip(frames.swapaxes(0, 1), origin, strict=True):
        weights = store.valid_mask * (mean.clip(0) + 0.02 * mean.mean() + 1e-9) ** (-0.3 * band_pass)
        rows = filter_images((channel - mean) * weights).reshape(len(indices), -1)
        components = compute_truncated_svd(rows, rank)[2].reshape(-1, *mean.shape)
        filters.append((filter_images(components) * weights).reshape(len(components), -1).T)
    return Projection(store.camera_size, origin, np.array(filters, np.float32))


def fit_basis(store: FrameStore, indices: Array, projection: Projection) -> Array:
    """Return the change of the frame per unit of each coefficient: channels × rank × height × width."""
    frames = store.read_frames(indices)
    coefficients = projection.project_frames(frames).swapaxes(0, 1).astype(float)
    frames -= projection.origin
    differences = frames.reshape(*frames.shape[:2], -1).swapaxes(0, 1)
    basis = np.linalg.pinv(coefficients).astype(np.float32) @ differences
    return np.asarray(basis).reshape(*basis.shape[:2], *store.shape[1:])
