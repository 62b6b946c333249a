"""Fits the light transport to hidden images (frames × channels × height × width) and coefficients."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.mirror.inverse import build_dct_matrix, compute_laplacian_spectrum

# Candidate ridge parameters, relative to the largest eigenvalue.
RIDGES = np.logspace(-9, 0, 19)
# The clutter's response to a DCT basis image falls as this power of its Laplacian eigenvalue.
SPECTRAL_DECAY = 0.75


def fit_transport(images: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return each coefficient's response to each hidden pixel, and the residual's standard deviation."""
    fits = map(_fit_channel, images.swapaxes(0, 1), coefficients.swapaxes(0, 1))
    transport, noise_std = (np.array(part, np.float32) for part in zip(*fits, strict=True))
    return transport, noise_std


def fit_shared_transport(images: Array, coefficients: Array) -> Array:
    """Fit one transport for all channels, to `images` that were themselves fitted to `coefficients`.

    Such pairs have no independent noise from which to select the ridge, so it has a lower bound.
    """
    pooled = [(part - part.mean(0)).reshape(-1, *part.shape[2:]) for part in (images, coefficients)]
    return _fit_channel(pooled[0], pooled[1], RIDGES[RIDGES > 5e-5])[0][None].repeat(images.shape[1], 0)


def _fit_channel(images: Array, coefficients: Array, relative_ridges: Array = RIDGES) -> tuple[Array, Array]:
    """Ridge regression with a smoothness prior. Marginal likelihood selects each coefficient's ridge."""
    height, width = images.shape[1:]
    vertical_dct, horizontal_dct = build_dct_matrix(height), build_dct_matrix(width)
    prior_std = compute_laplacian_spectrum(height, width).astype(float) ** -SPECTRAL_DECAY
    features = (vertical_dct @ (images - images.mean(0)) @ horizontal_dct.T).reshape(
        len(images), -1
    ) * prior_std
    targets = coefficients - coefficients.mean(0, dtype=float)
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ features)
    eigenvalues, ridges = eigenvalues.clip(0), relative_ridges[:, None] * eigenvalues.max()
    projections = eigenvectors.T @ (features.T @ targets)
    energy = np.square(targets).sum(0)
    residuals = np.maximum(
        energy - 1 / (eigenvalues + ridges) @ np.square(projections), 1e-10 * energy + 1e-20
    )
    degrees_of_freedom = len(targets) - 1
    log_determinants = np.log1p(eigenvalues / ridges).sum(1, keepdims=True)
    best = (degrees_of_freedom * np.log(residuals) + log_determinants).argmin(0)
    spectra = (eigenvectors @ (projections / (eigenvalues + ridges)[best].T)).T * prior_std
    noise_std = np.sqrt(residuals[best, np.arange(len(best))] / degrees_of_freedom)
    return vertical_dct.T @ spectra.reshape(-1, height, width) @ horizontal_dct, noise_std
