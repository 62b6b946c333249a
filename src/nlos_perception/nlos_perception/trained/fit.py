"""Decomposes a change of the cells into an object's signal, nuisances and noise.

The change y of the cells' log intensity is modelled as

    y = B c + N a + e,    c ~ Normal(0, SIGNAL_PRIOR_STD² I),    a ~ Normal(0, I),    e ~ Normal(0, W⁻¹).

B (cells × modes) spans the changes of all rendered objects, and N (cells × patterns) holds the nuisances.
With the nuisances marginalized, the noise has the precision P = W − W N (NᵀW N + I)⁻¹ NᵀW, and

    evidence = BᵀP y,    information = BᵀP B,    c = (information + I / SIGNAL_PRIOR_STD²)⁻¹ evidence.

A template t is the c of one rendered object. Its matched filter score, tᵀ evidence / √(tᵀ information t), is
standard normal while the hidden leg is empty.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.registration.cells import BLUR, RectifiedCells
from nlos_perception.trained.nuisances import Disturbance, build_nuisance_patterns
from nlos_perception.trained.subspace import SignalSubspace

# Matched filter score, in standard deviations, above which an object is detected.
DETECTION_THRESHOLD = 5.0
# Too wide to bias an object's coefficients; it only regularizes modes that masked cells leave undetermined.
SIGNAL_PRIOR_STD = 0.02
# Drift of the lights as a fraction of the median template: a noise floor that no sensor can average away.
DRIFT_FRACTION = 0.005
# Indices of the modes whose standard deviation is a network feature.
NOISE_FEATURE_MODES = [0, 3, 9, 27, -1]
# The median of the chi-squared distribution with one degree of freedom.
CHI_SQUARED_MEDIAN = 0.455


class Solution(NamedTuple):
    """The fit of one change, or with a leading axis of a stack of changes."""

    coefficients: Array  # c: modes
    nuisance: Array  # a: patterns
    residual: Array  # e: cells
    noise: Array  # robust standard deviation of e, relative to the nominal sensor's
    scores: Array  # matched filter score of each template, in the same unit


class SubspaceFit:
    """Weighted least squares over one frame's `valid` cells; shared by training and the runtime."""

    def __init__(
        self,
        subspace: SignalSubspace,
        lighting: int,
        cells: RectifiedCells,
        valid: Array,
        disturbance: Disturbance,
    ) -> None:
        self._subspace, self._lighting = subspace, lighting
        self.disturbance, self.valid, self.footprint = disturbance, valid, cells.footprint
        self.patterns = build_nuisance_patterns(subspace, lighting, cells, disturbance)  # N
        self.templates = subspace.templates[lighting]  # templates × modes
        self._compute_weights(cells)
        self._marginalize_nuisances()
        self._compute_posterior()

    @classmethod
    def from_static_camera(cls, subspace: SignalSubspace, lighting: int, cells: RectifiedCells) -> Self:
        """Return the fit for a camera that has not moved since the background was recorded."""
        return cls(subspace, lighting, cells, cells.valid, Disturbance(cells.footprint.radius2))

    def _compute_weights(self, cells: RectifiedCells) -> None:
        """Compute W from each cell's shot noise, flicker and registration error."""
        disturbance, valid, shot_variance = self.disturbance, self.valid, cells.variance
        # Registration is inexact, and the walls deviate from the site file.
        misalignment_px = min(100 * disturbance.rotation, 0.05) + 1.5 * disturbance.translation
        flicker_std = disturbance.balance_tolerance * self._subspace.flicker_std[self._lighting]
        self.variance = shot_variance + flicker_std**2
        if misalignment_px:
            self.variance += misalignment_px**2 * np.square(cells.gradient.T).sum(0)
        self.weights = (valid / self.variance).astype(np.float32)
        self.normalized_weights = self.weights / self.weights.sum()

        # Estimate the sensor's noise from the cells whose variance is mostly shot noise.
        shot_fraction = shot_variance / self.variance
        min_shot_fraction = min(np.sort(shot_fraction[valid])[np.count_nonzero(valid) * 3 // 5], 0.8)
        self._noise_cells = np.flatnonzero(valid & (shot_fraction >= min_shot_fraction))
        # The low-pass filter reduces a small cell's own noise, but not that of a pattern over many cells.
        blur_factor = 1 + BLUR / cells.footprint.sides
        noise_weights = self.weights * blur_factor[0] * blur_factor[1]
        self._noise_weights = noise_weights[self._noise_cells].astype(np.float32)

    def _marginalize_nuisances(self) -> None:
        """Compute P B and the information matrix BᵀP B."""
        basis = self._subspace.basis
        weighted_patterns = self.patterns.T * self.weights
        nuisance_precision = weighted_patterns @ self.patterns + np.eye(len(weighted_patterns))
        self._to_nuisance = (np.linalg.inv(nuisance_precision) @ weighted_patterns).astype(np.float32)
        self.patterns = self.patterns.astype(np.float32)
        crosstalk = self._to_nuisance @ basis  # patterns × modes: the a that each mode is mistaken for
        projected_basis = basis - self.patterns @ crosstalk
        self.to_evidence = projected_basis * self.weights[:, None]  # P B
        self._crosstalk = crosstalk.astype(float)
        # Written as a sum of squares, so that rounding keeps it positive semidefinite.
        self.information = self.to_evidence.T @ projected_basis + self._crosstalk.T @ self._crosstalk

    def _compute_posterior(self) -> None:
        mode_count = len(self.information)
        self._covariance = np.linalg.inv(self.information + np.eye(mode_count) / SIGNAL_PRIOR_STD**2)
        self._mode_variance = np.diag(self._covariance).copy()
        parameter_count = (
            mode_count - self._mode_variance.sum() / SIGNAL_PRIOR_STD**2 + self.patterns.shape[1]
        )
        self._residual_dof_fraction = max(1 - parameter_count / max(np.count_nonzero(self.valid), 1), 0.05)
        energy = np.einsum("pk,pk->p", self.templates @ self.information.astype(np.float32), self.templates)
        self.template_norms = np.sqrt(energy + 1e-12)  # √(tᵀ information t)
        self.to_scores = self.templates.T / self.template_norms  # modes × templates

    def solve_change(self, change: Array) -> Solution:
        evidence = change @ self.to_evidence
        coefficients = evidence @ self._covariance
        nuisance = (change @ self._to_nuisance.T - coefficients @ self._crosstalk.T).astype(np.float32)
        residual = change - coefficients.astype(np.float32) @ self._subspace.basis.T
        residual -= nuisance @ self.patterns.T
        median = compute_upper_median(np.square(residual.take(self._noise_cells, -1)) * self._noise_weights)
        noise = np.sqrt(median / (CHI_SQUARED_MEDIAN * self._residual_dof_fraction)) + 1e-3
        return Solution(coefficients, nuisance, residual, noise, evidence @ self.to_scores)

    def apply_precision(self, patterns: Array) -> Array:
        """Return P `patterns`, for cells × any number of patterns."""
        product: Array = (patterns - self.patterns @ (self._to_nuisance @ patterns)) * self.weights[:, None]
        return product

    def compute_score_std(self, noise: Array) -> Array:
        """Return the standard deviation of each template's score in a frame with this `noise`."""
        std: Array = np.sqrt(np.square(noise, dtype=np.float32)[..., None] + self._systematic_variance)
        return std

    def compute_significance(self, scores: Array, noise: Array) -> Array:
        """Return the largest absolute score, in standard deviations."""
        significance: Array = (np.abs(scores) / self.compute_score_std(noise)).max(-1)
        return significance

    def compute_template_significance(self, noise: Array) -> Array:
        """Return the significance that each template's own object would reach."""
        significance: Array = self.template_norms / self.compute_score_std(noise)
        return significance

    def compute_magnitude(self, coefficients: Array, noise: Array) -> Array:
        """Return the precision-weighted RMS of `coefficients`, with a last axis of length 1."""
        precision = 1 / (np.square(noise)[..., None] * self._mode_variance + 1e-8)
        mean_square = (coefficients**2 * precision).sum(-1) / precision.sum(-1)
        magnitude: Array = np.sqrt(mean_square + 1e-12)[..., None]
        return magnitude

    def compute_features(self, coefficients: Array, noise: Array, magnitude: Array | None = None) -> Array:
        """Return the networks' input: normalized coefficients, log magnitude, log noise ratios, lighting."""
        magnitude = self.compute_magnitude(coefficients, noise) if magnitude is None else magnitude
        mode_std = np.asarray(noise)[..., None] * np.sqrt(self._mode_variance)
        mode_count = coefficients.shape[-1]
        features = np.empty((*coefficients.shape[:-1], mode_count + len(NOISE_FEATURE_MODES) + 2), np.float32)
        features[..., :mode_count] = coefficients / np.sqrt(magnitude**2 + mode_std**2)
        features[..., mode_count : mode_count + 1] = np.log(magnitude)
        features[..., mode_count + 1 : -1] = np.log(mode_std.take(NOISE_FEATURE_MODES, -1) / magnitude)
        features[..., -1] = self._subspace.flashlight_fractions[self._lighting]
        return features

    @cached_property
    def _systematic_variance(self) -> Array:
        """The part of each score's variance that temporal averaging does not reduce."""
        disturbance = self.disturbance
        error_rms = DRIFT_FRACTION * self._subspace.median_template_rms[self._lighting]
        error_rms += min(0.03 * disturbance.rotation, 2e-5) + 0.001 * disturbance.translation
        error_rms += 0.002 * abs(disturbance.balance)
        score_error = error_rms * self.template_norms / self._subspace.template_rms[self._lighting]
        return np.asarray(np.square(score_error, dtype=np.float32))
