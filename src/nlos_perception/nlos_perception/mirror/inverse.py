"""The regularized inverse of a measured light transport."""

import numpy as np

from nlos_perception.arrays import Array

# Candidate weights of the smoothness penalty. Each frame uses the one with the highest marginal likelihood.
SMOOTHNESS_WEIGHTS = np.logspace(-1, 4, 11, dtype=np.float32)
ADMM_ITERATIONS, ADMM_PENALTY, ADMM_RELAXATION = 12, 4.0, 1.7
# Pixels below this fraction of the brightest pixel are shrunk toward zero.
SHRINKAGE_THRESHOLD = 0.08


def build_dct_matrix(length: int) -> Array:
    """Return the orthonormal DCT-II matrix, with one basis vector per row."""
    basis = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True), np.float32)


def compute_laplacian_spectrum(height: int, width: int) -> Array:
    """Return the squared gradient of each 2-D DCT basis image, with an offset that keeps DC positive."""
    vertical, horizontal = (4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in (height, width))
    return np.asarray(vertical[:, None] + horizontal + 1 / (height * width), np.float32).ravel()


def _shrink_dark_pixels(image: Array) -> Array:
    """Attenuate pixels that are faint in all channels. They are mostly blur, so this sharpens edges."""
    power = np.square(image.sum(0))
    return np.asarray(image * (power / (power + (SHRINKAGE_THRESHOLD**2 * power.max() + 1e-20))))


class InverseSolver:
    """Minimizes the squared residual plus the squared gradient over non-negative images, by ADMM.

    `transport` (channels × rank × height × width) maps `image - mean_image` to coefficients with unit noise.
    """

    def __init__(self, transport: Array, mean_image: Array) -> None:
        height, width = self._shape = transport.shape[2:]
        self._vertical_dct, self._horizontal_dct = build_dct_matrix(height), build_dct_matrix(width)
        # The prior mean is uniform, because the mean of the DCT patterns has a spike in one corner.
        self._prior_mean = np.zeros_like(mean_image[:, None]) + mean_image.mean((1, 2))[:, None, None, None]
        self._transport = self._apply_dct(transport)
        self._offset = (transport * (mean_image[:, None] - self._prior_mean)).sum((2, 3))
        spectrum = compute_laplacian_spectrum(height, width)
        eigenvalues, eigenvectors = np.linalg.eigh(self._compute_gram(1 / spectrum))
        self._eigenvectors = eigenvectors.astype(np.float32)
        self._marginal_variances = 1 + eigenvalues.clip(0)[:, None] / SMOOTHNESS_WEIGHTS[:, None]
        self._prior_variances = 1 / (SMOOTHNESS_WEIGHTS[:, None] * (spectrum + ADMM_PENALTY))
        self._precisions = [
            np.linalg.inv(np.eye(transport.shape[1]) + self._compute_gram(variances)).astype(np.float32)
            for variances in self._prior_variances
        ]

    def solve_image(self, coefficients: Array) -> Array:
        """Return the image (channels × height × width) for one frame's coefficients (channels × rank)."""
        measurement = (coefficients + self._offset)[:, None]
        squared_z_scores = np.square(measurement @ self._eigenvectors) / self._marginal_variances
        index = int((squared_z_scores + np.log(self._marginal_variances)).sum((0, 2)).argmin())
        variances, precision = self._prior_variances[index], self._precisions[index]
        penalty = SMOOTHNESS_WEIGHTS[index] * ADMM_PENALTY
        image, dual = self._prior_mean, np.zeros_like(self._prior_mean)
        for _ in range(ADMM_ITERATIONS):
            spectrum = penalty * variances * self._apply_dct(image - dual - self._prior_mean)
            residual = measurement - spectrum @ self._transport.swapaxes(1, 2)
            spectrum += variances * (residual @ precision @ self._transport)
            change = self._vertical_dct.T @ spectrum.reshape(-1, 1, *self._shape) @ self._horizontal_dct
            dual += image + ADMM_RELAXATION * (self._prior_mean + change - image)
            image = _shrink_dark_pixels(np.maximum(dual, 0))
            dual -= image
        return np.asarray(image[:, 0])

    def _apply_dct(self, images: Array) -> Array:
        return np.asarray(self._vertical_dct @ images @ self._horizontal_dct.T).reshape(*images.shape[:2], -1)

    def _compute_gram(self, variances: Array) -> Array:
        transport = self._transport.astype(float)
        return np.asarray(transport * variances @ transport.swapaxes(1, 2))
