"""Scores a linear transport on held-out frames.

The features are the DCT of the hidden images, and the targets are the camera's patch means.
"""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.mirror.inverse import build_dct_matrix, compute_laplacian_spectrum
from nlos_training.mirror.frame_store import FrameStore, limit_size
from nlos_training.mirror.regression import SPECTRAL_DECAY

MAX_FREQUENCY = 32
PATCH_COUNT = 16 * 12
FOLD_COUNT = 5
# A transport must explain this fraction of the variance in held-out frames.
MIN_SCORE = 0.5
# Relative to the largest eigenvalue. The lower bound reflects that no real screen is exactly linear.
RIDGES = np.logspace(-5, 1, 13)


class DctFeatures:
    """The DCT of grey images, from low to high frequency, scaled by the clutter's expected response."""

    def __init__(self, height: int, width: int) -> None:
        self._vertical_dct = build_dct_matrix(height)[:MAX_FREQUENCY]
        self._horizontal_dct = build_dct_matrix(width)[:MAX_FREQUENCY]
        full_spectrum = compute_laplacian_spectrum(height, width).reshape(height, width)
        spectrum = full_spectrum[:MAX_FREQUENCY, :MAX_FREQUENCY].ravel()
        self._order = np.argsort(spectrum, kind="stable")
        self._scales = spectrum[self._order] ** -SPECTRAL_DECAY

    def transform_images(self, images: Array) -> Array:
        spectra = (self._vertical_dct @ images @ self._horizontal_dct.T).reshape(len(images), -1)
        return np.asarray(spectra[:, self._order] * self._scales)

    def compute_step_variance(self, features: Array) -> float:
        """Return the squared difference between consecutive distinct images, relative to their variance."""
        spectra = features / self._scales
        steps = np.square(np.diff(spectra, axis=0)).sum(1, dtype=float)
        # Exclude repeated images, and use a percentile so that a few cuts in a video do not dominate.
        steps = steps[steps > 1e-4 * steps.max()]
        return float(np.percentile(steps, 75) / spectra.var(0).sum()) if len(steps) else 0.0

    def compute_negative_fraction(self, weights: Array) -> float:
        """Return the negative fraction of a fitted transport: 0 if it is physical, 0.5 if it is random."""
        spectra = (weights.T * self._scales)[:, np.argsort(self._order)]
        # Only the lowest 4×4 frequencies are used; the higher ones would add noise.
        spectra = spectra.reshape(-1, len(self._vertical_dct), len(self._horizontal_dct))[:, :4, :4]
        transport = self._vertical_dct[:4].T @ spectra @ self._horizontal_dct[:4]
        return float(-transport.clip(max=0).sum() / (np.abs(transport).sum() + 1e-30))


def compute_patch_means(store: FrameStore, channel: int, indices: Array) -> Array:
    """Return frames × patches of one channel. Averaging over a patch makes the sensor noise negligible."""
    valid_mask, size = store.valid_mask, limit_size((store.shape[2], store.shape[1]), PATCH_COUNT)
    planes = (store.read_frames(index)[0, channel] * valid_mask for index in indices[:, None])
    return np.array([cv2.resize(plane, size, interpolation=cv2.INTER_AREA).ravel() for plane in planes])


class BayesianRidge:
    """Ridge regression. `log_evidence` is its log marginal likelihood relative to a constant model."""

    def __init__(self, features: Array, targets: Array) -> None:
        self._features = features = features - features.mean(0, dtype=float)
        self._targets = targets = targets - targets.mean(0, dtype=float)
        eigenvalues, self._eigenvectors = np.linalg.eigh(features.T @ features)
        eigenvalues = eigenvalues.clip(1e-30)
        projections = self._eigenvectors.T @ (features.T @ targets)
        ridges, energy = RIDGES[:, None] * eigenvalues.max(), np.square(targets).sum(0) + 1e-30
        residual_fractions = 1 - 1 / (eigenvalues + ridges) @ np.square(projections) / energy
        log_determinants = np.log1p(eigenvalues / ridges).sum(1)[:, None]
        evidence = -(len(features) - 1) * np.log(residual_fractions.clip(1e-9)) - log_determinants
        self.log_evidence = float(evidence.max(0).sum() / 2)
        self._precisions = eigenvalues + ridges[evidence.sum(1).argmax()]
        self.weights: Array = self._eigenvectors @ (projections / self._precisions[:, None])

    def cross_validate(self, interleaved: bool = False) -> float:
        """Return the explained variance fraction of `FOLD_COUNT`-fold cross-validation, in closed form.

        Folds are contiguous unless `interleaved`, because adjacent video frames are correlated. Errors are
        weighted by their predictive precision, which discounts directions that only the test fold contains.
        """
        count, residuals = len(self._features), self._targets - self._features @ self.weights
        whitened = self._features @ self._eigenvectors / np.sqrt(self._precisions)
        whitened = np.c_[whitened, np.full(count, count**-0.5)]
        folds = np.arange(count) % FOLD_COUNT if interleaved else np.arange(count) * FOLD_COUNT // count
        error = total = 1e-30
        for fold in range(FOLD_COUNT):
            is_test = folds == fold
            # The errors of a fit without this fold are inverse(precision) @ residuals.
            precision = np.eye(is_test.sum()) - whitened[is_test] @ whitened[is_test].T
            error += np.vdot(residuals[is_test], np.linalg.solve(precision, residuals[is_test]))
            deviations = self._targets[is_test] - self._targets[~is_test].mean(0)
            total += np.vdot(deviations, precision @ deviations)
        return max(0.0, float(1 - error / total))
