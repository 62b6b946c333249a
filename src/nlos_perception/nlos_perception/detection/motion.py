"""The motion detector of all modes: a matched filter whose noise model is learned online.

    matched_filter = detector.build_filter(variance, nuisance_groups, templates)  # may be reused
    match = matched_filter.match_change(change)
    detector.learn_noise(match, interval_s)  # only for a change that is known to contain no person

The modes differ only in their cells, nuisance patterns and templates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from nlos_perception.arrays import Array
from nlos_perception.detection.nuisance import NoiseCovariance, NuisanceGroup, NuisanceModel

# Changes that are further apart than this are independent samples of the noise.
CORRELATION_TIME_S = 0.5
# Calibration clips z-scores here, so that a distant person does not inflate the noise estimate.
MAX_CALIBRATION_Z_SCORE = 2.8
# A template's information is at least this fraction of its value without nuisances, to absorb rounding.
MIN_INFORMATION_FRACTION = 1e-6


class Templates(Protocol):
    """m patterns over n cells, each the change that a person could cause at unit amplitude."""

    def correlate(self, values: Array) -> Array:
        """Return `values @ patterns.T`, from … × n to … × m."""

    def compute_energy(self, weights: Array) -> Array:
        """Return `patterns**2 @ weights`, from n to m."""


@dataclass(frozen=True, eq=False)
class DenseTemplates:
    patterns: Array  # m × n

    def correlate(self, values: Array) -> Array:
        return np.asarray(values.astype(self.patterns.dtype) @ self.patterns.T)

    def compute_energy(self, weights: Array) -> Array:
        return np.asarray(np.square(self.patterns) @ weights.astype(self.patterns.dtype))


@dataclass(frozen=True, eq=False)
class Match:
    """The matched filter's output. Arrays have the leading axes of the change, if it was a stack."""

    covariance: NoiseCovariance
    change: Array  # per cell; 0 for ignored cells
    weighted_change: Array  # per cell: the inverse covariance times `change`
    score: Array  # per template: its product with `weighted_change`
    information: Array  # per template: the variance of `score` according to `covariance`
    noise_scale: Array | float  # measured standard deviation of `score` over the modelled one; at least 1

    @property
    def residual(self) -> Array:
        """The change without the estimated nuisances that cells share."""
        return np.asarray(self.weighted_change * self.covariance.cell_variance)

    @property
    def reduced_chi_square(self) -> Array:
        """About 1 if the noise model explains the change."""
        cell_count = max(np.count_nonzero(self.covariance.is_valid), 1)
        return np.asarray((self.change * self.weighted_change).sum(-1) / cell_count)

    @property
    def amplitude(self) -> Array:
        return np.asarray(self.score / self.information)

    @property
    def amplitude_std(self) -> Array:
        return np.asarray(self.noise_scale / np.sqrt(self.information))

    @property
    def z_score(self) -> Array:
        return np.asarray(self.score / (np.sqrt(self.information) * self.noise_scale))

    def compute_log_likelihood_ratio(self, prior_mean: Array | float, prior_std: Array | float) -> Array:
        """Per template, against no person, for a Gaussian prior on the amplitude."""
        variance_ratio = 1 + np.square(prior_std / self.amplitude_std)
        error = self.z_score - prior_mean / self.amplitude_std
        return np.asarray((self.z_score**2 - error**2 / variance_ratio - np.log(variance_ratio)) / 2)

    def compute_detection_probability(self, amplitude: Array | float, z_threshold: float) -> Array:
        """Per template, the probability that a person of this `amplitude` exceeds `z_threshold`."""
        return np.asarray(ndtr(np.abs(amplitude) / self.amplitude_std - z_threshold))


class MatchedFilter:
    """Valid for as long as its variances, nuisance patterns and templates are."""

    def __init__(self, detector: "MotionDetector", covariance: NoiseCovariance, templates: Templates) -> None:
        self._detector = detector
        self.covariance = covariance
        self.templates = templates
        energy = templates.compute_energy(covariance.weights) if covariance.sign < 0 else 0.0
        # With a dense covariance, these are the whitened templates in columns.
        self.projections = projections = templates.correlate(covariance.factor)
        information = energy + covariance.sign * np.einsum("km,km->m", projections, projections)
        self.information = np.maximum(information, MIN_INFORMATION_FRACTION * energy + 1e-12)

    def match_change(self, change: Array) -> Match:
        """`change` is n, or a stack of … × n."""
        change = np.where(self.covariance.is_valid, change, 0)
        weighted_change = self.covariance.apply_precision(change)
        score = self.templates.correlate(weighted_change)
        noise_scale = self._detector.noise_scale
        return Match(self.covariance, change, weighted_change, score, self.information, noise_scale)


class MotionDetector:
    """Holds what has been learned about one camera's noise."""

    def __init__(
        self,
        memory_s: float = 30.0,
        *,
        has_fixed_templates: bool = False,
        prior_noise_scale: Array | float = 1.0,
        prior_duration_s: float = 1.0,
    ) -> None:
        """With `has_fixed_templates`, each template of each change in a stack has its own `noise_scale`.

        `prior_noise_scale` counts as `prior_duration_s` of frames.
        """
        self.nuisances = NuisanceModel()
        self.noise_scale: Array | float = np.maximum(prior_noise_scale, 1.0)
        self._memory_s = memory_s
        self._has_fixed_templates = has_fixed_templates
        self._z_score_variance = np.square(prior_noise_scale)
        self._prior_duration_s = prior_duration_s
        self._learned_s = 0.0

    def build_filter(
        self, variance: Array, nuisance_groups: Sequence[NuisanceGroup], templates: Templates
    ) -> MatchedFilter:
        """`variance` is each cell's independent noise; infinity excludes the cell."""
        return MatchedFilter(self, self.nuisances.build_covariance(variance, nuisance_groups), templates)

    def learn_noise(self, match: Match, interval_s: float) -> None:
        """Update `noise_scale` and the nuisance variances, the latter from the first change of a stack.

        `interval_s` is the time that `match` represents. Scale it down if a person may be present.
        """
        interval_s = min(interval_s, CORRELATION_TIME_S)
        self._learned_s += interval_s
        if any(group.max_std for group in match.covariance.groups):
            # Early samples were weighted with the prior variances, so the memory starts short.
            decay = np.exp(-interval_s / min(self._memory_s, 0.1 + self._learned_s / 2))
            weighted_change = np.atleast_2d(match.weighted_change)[0]
            sample_weight = interval_s / CORRELATION_TIME_S
            self.nuisances.update_variances(match.covariance, weighted_change, sample_weight, decay)
        if match.score.size:
            limit = np.square(MAX_CALIBRATION_Z_SCORE * self.noise_scale)
            squares = np.minimum(np.square(match.score) / match.information, limit)
            sample = squares if self._has_fixed_templates else squares.mean()
            gain = interval_s / min(self._prior_duration_s + self._learned_s, self._memory_s / 2)
            self._z_score_variance = self._z_score_variance + gain * (sample - self._z_score_variance)
            self.noise_scale = np.sqrt(np.maximum(self._z_score_variance, 1.0))
