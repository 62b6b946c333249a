"""Fits a `KernelDecoder`, for when there are too few pairs to invert the transport.

The known images are augmented with random similarity transforms, and their coefficients are simulated with
the fitted transport and noise. A linear estimator and kernel ridge regression are fitted to those samples.
"""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from nlos_perception.arrays import Array
from nlos_perception.mirror.kernel_decoder import KernelDecoder
from nlos_training.mirror.svd import compute_truncated_svd

SAMPLE_COUNT, FEATURE_COUNT, OUTPUT_RANK = 1500, 24, 128
# Standard deviations of the augmentation. The shift is a fraction of the image size.
ROTATION_STD_DEG, SCALE_STD, SHIFT_STD = 6.0, 0.04, 0.06
# The transport's prior covariance between two hidden pixels is exp(-(distance / image size) ** exponent).
TRANSPORT_KERNEL_EXPONENT = 1.6
# Candidate ridges of the transport fit, relative to the mean of the Gram matrix's diagonal.
TRANSPORT_RIDGES = np.logspace(-6, -1, 11)
NOISE_SHRINKAGE = 0.1
# The squared bandwidth of the Gaussian kernel, relative to the features' total variance, and its ridge.
KERNEL_BANDWIDTH, KERNEL_RIDGE = 0.5, 0.3
# Each output pixel is clamped from below to this percentile of its known values.
FLOOR_PERCENTILE = 20


def fit_decoder(coefficients: Array, images: Array) -> KernelDecoder:
    """`coefficients` is frames × channels × rank, and `images` is frames × channels × height × width."""
    channels = map(_fit_channel, coefficients.swapaxes(0, 1), images.swapaxes(0, 1))
    return KernelDecoder(*(np.array(arrays, np.float32) for arrays in zip(*channels, strict=True)))


def _fit_channel(coefficients: Array, images: Array) -> KernelDecoder:
    rng, mean_coefficients = np.random.default_rng(0), coefficients.mean(0, dtype=float, keepdims=True)
    transport, noise_covariance = _fit_forward_model(images, coefficients - mean_coefficients)
    samples = _augment_images(images, rng).reshape(SAMPLE_COUNT, -1).astype(float)
    samples -= samples.mean(0)
    signal = samples @ transport
    # The linear minimum mean square error estimator.
    weights = np.linalg.solve(signal.T @ signal + SAMPLE_COUNT * noise_covariance, signal.T @ samples)
    noise = rng.standard_normal(signal.shape) @ np.linalg.cholesky(noise_covariance).T
    estimates = (signal + noise) @ weights

    # The kernel's features are the partly whitened principal components of the linear estimate.
    _, values, axes = compute_truncated_svd(estimates, FEATURE_COUNT)
    to_features = axes.T * (values + 1e-6 * values[0] + 1e-30) ** -0.3
    to_features /= np.sqrt(KERNEL_BANDWIDTH * np.square(estimates @ to_features).sum(1).mean()) + 1e-12
    centres = estimates @ to_features
    kernel = np.exp(-cdist(centres, centres, "sqeuclidean")) + KERNEL_RIDGE * np.eye(SAMPLE_COUNT)
    output_axes = compute_truncated_svd(samples - estimates, OUTPUT_RANK)[2]
    return KernelDecoder(
        mean_coefficients,
        weights,
        weights @ to_features,
        centres,
        np.linalg.solve(kernel, (samples - estimates) @ output_axes.T),
        output_axes,
        images.mean(0),
        np.percentile(images, FLOOR_PERCENTILE, axis=0),
    )


def _fit_forward_model(images: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return the transport (pixels × rank) by GP regression, and its leave-one-out covariance."""
    positions = np.indices(images.shape[1:]).reshape(2, -1).T / max(images.shape[1:])
    prior = np.exp(-(cdist(positions, positions) ** TRANSPORT_KERNEL_EXPONENT))
    features = (images - images.mean(0)).reshape(len(images), -1).astype(float)
    gram = features @ prior @ features.T
    scale = np.trace(gram) / len(gram) + 1e-12
    eigenvalues, eigenvectors = np.linalg.eigh(gram + scale)  # the added constant models the intercept

    def fit_ridge(ridge: float) -> tuple[Array, Array]:
        precision = eigenvectors / (eigenvalues + ridge * scale) @ eigenvectors.T
        dual_weights = precision @ coefficients
        return dual_weights, dual_weights / np.diag(precision)[:, None]

    dual_weights, residuals = min(
        map(fit_ridge, TRANSPORT_RIDGES), key=lambda fit: np.log(fit[1].var(0) + 1e-30).sum()
    )
    covariance = residuals.T @ residuals / len(residuals)
    isotropic = (np.median(np.diag(covariance)) + 1e-20) * np.eye(len(covariance))
    return prior @ features.T @ dual_weights, covariance + NOISE_SHRINKAGE * (isotropic - covariance)


def _augment_images(images: Array, rng: np.random.Generator) -> Array:
    height, width = images.shape[1:]
    samples = []
    for index in rng.integers(len(images), size=SAMPLE_COUNT):
        angle_deg, scale = rng.normal((0, 1), (ROTATION_STD_DEG, SCALE_STD))
        transform: Array = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle_deg, scale)
        transform[:, 2] += rng.normal(0, SHIFT_STD, 2) * (width, height)
        samples.append(
            cv2.warpAffine(images[index], transform, (width, height), borderMode=cv2.BORDER_REPLICATE)
        )
    return np.array(samples)
