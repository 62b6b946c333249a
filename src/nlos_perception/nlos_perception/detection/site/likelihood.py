"""Tests whether a light, a bystander or mains banding explains a change better than a hidden object.

Each hypothesis is a Gaussian over its modes U, of unknown amplitude a. With C the covariance of noise and
nuisances, its gain (twice the log-likelihood ratio) is  yᵀC⁻¹y − yᵀ(C + a²UUᵀ)⁻¹y − log|1 + a²UᵀC⁻¹U|.
The modes are rotated so that UᵀC⁻¹U is diagonal, which makes the gain a sum over modes.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.banding import build_banding_basis
from nlos_perception.trained.fit import SubspaceFit

# The values of a that are tried, as RMS log intensity.
AMPLITUDES = np.geomspace(1e-4, 0.5, 14)
# An object may be this many times stronger than its template, as a group of people is.
MAX_TEMPLATE_AMPLITUDE = 3.0
# The gain by which a nuisance must exceed the best object. Bystanders and bands resemble objects less than
# lights do, so learning them by mistake costs less sensitivity.
LIGHT_PENALTY, OTHER_PENALTY = 25.0, 6.0
# Limits on the gain that a nuisance leaves for objects to explain: relative to its excess, and to its gain.
MAX_REMAINDER_OF_EXCESS, MAX_REMAINDER_OF_GAIN = 0.25, 0.05
# A nuisance must explain this fraction of the change's chi-square, which rules out objects in view.
MIN_EXPLAINED_FRACTION = 0.8
# The relative error of a nuisance's modes, which may resemble an object.
MODE_ERROR = 0.02


class HypothesisSet:
    """Evaluates several hypotheses at once. Each is given as cells × modes."""

    def __init__(self, fit: SubspaceFit, hypotheses: Sequence[Array]) -> None:
        modes = np.concatenate(hypotheses, 1, dtype=np.float32)
        self.weighted_modes = fit.apply_precision(modes)  # C⁻¹U
        # The hypothesis that each mode belongs to.
        self.indices = np.repeat(np.arange(len(hypotheses)), [each.shape[1] for each in hypotheses])
        self._membership = (self.indices[:, None] == np.arange(len(hypotheses))).astype(float)
        eigenvalues = np.empty(len(self.indices))
        for mask in self._membership.T.astype(bool):
            weighted_modes = self.weighted_modes[:, mask]
            eigenvalues[mask], rotation = np.linalg.eigh(weighted_modes.T.astype(float) @ modes[:, mask])
            self.weighted_modes[:, mask] = weighted_modes @ rotation.astype(np.float32)
        self._signal_to_noise = np.outer(AMPLITUDES**2, np.maximum(eigenvalues, 0))  # a²UᵀC⁻¹U

    def compute_gains(self, change: Array, noise: float) -> tuple[Array, Array]:
        """Return the gains (AMPLITUDES × hypotheses) and the posterior means (AMPLITUDES × modes)."""
        evidence = (change @ self.weighted_modes) / noise**2
        variance_ratio = self._signal_to_noise / noise**2 + 1
        means = AMPLITUDES[:, None] ** 2 * evidence / variance_ratio
        return (means * evidence - np.log(variance_ratio)) @ self._membership, means

    def compute_posterior_variance(self, amplitude_index: int, noise: float) -> Array:
        variance_ratio = self._signal_to_noise[amplitude_index] / noise**2 + 1
        return np.asarray(AMPLITUDES[amplitude_index] ** 2 / variance_ratio)


class NuisanceHypotheses:
    def __init__(self, fit: SubspaceFit, basis: Array, rendered_modes: Array) -> None:
        """`rendered_modes` is hypotheses × cells × modes. If it has any, the first is that of the lights."""
        self.fit, self.basis = fit, basis
        light_modes = rendered_modes[:1]
        bands = build_banding_basis(fit.footprint.corners[1].mean(0) / fit.footprint.camera.intrinsics.height)
        # Each lamp circuit has its own phase, so the bands are modulated by the lights' first mode.
        bands = np.hstack([bands, *(bands * modes[:, :1] / 2 for modes in light_modes)])
        self.nuisances = HypothesisSet(fit, [*rendered_modes, bands])
        self.is_light = np.arange(len(rendered_modes) + 1) < len(light_modes)
        self.penalties = np.where(self.is_light, LIGHT_PENALTY, OTHER_PENALTY)

    @cached_property
    def objects(self) -> HypothesisSet:
        """Any linear combination of objects."""
        return HypothesisSet(self.fit, [self.basis / np.sqrt((self.basis**2).sum(1).mean())])

    @cached_property
    def template_overlap(self) -> Array:
        """Templates × nuisance modes: their inner products under C⁻¹."""
        return np.asarray(self.fit.templates @ (self.basis.T @ self.nuisances.weighted_modes))


class LikelihoodRatioTest:
    """The gains for one change. Most changes are clearly an object, so the costly ones are lazy."""

    def __init__(self, hypotheses: NuisanceHypotheses, change: Array, noise: float) -> None:
        self._hypotheses, self._noise = hypotheses, noise
        self._change = change.astype(np.float32, copy=False)
        gains, means = hypotheses.nuisances.compute_gains(self._change, noise)
        best_index = int((gains - hypotheses.penalties).argmax())
        self._amplitude_index, self._index = divmod(best_index, len(hypotheses.penalties))
        self._means = means[self._amplitude_index]
        self.nuisance_gain = float(gains.flat[best_index])

        fit = hypotheses.fit
        self._z_scores = (self._change @ fit.to_evidence) @ fit.to_scores / noise
        self._template_norms = fit.template_norms / noise
        clamped = np.minimum(np.abs(self._z_scores), MAX_TEMPLATE_AMPLITUDE * self._template_norms)
        signed_gains = clamped * (2 * self._z_scores - np.copysign(clamped, self._z_scores))
        self.arrival_gain = max(float(signed_gains.max()), 0.0)  # of the best single added object
        self.departure_gain = max(-float(signed_gains.min()), 0.0)  # of the best single removed object

    def exceeds_gain(self, object_gain: float, margin: float, with_object: bool = False) -> bool:
        """Return whether the nuisance exceeds `object_gain` by the fraction `margin` of its own gain.

        With `with_object`, the hypothesis is the nuisance plus one added object.
        """
        gain = self.nuisance_gain + (self._added_object[0] if with_object else 0)
        excess = gain - object_gain - self._hypotheses.penalties[self._index] - margin * self.nuisance_gain
        if excess <= 0:
            return False
        remainder = max(self._combination_gain - gain, 0)
        max_remainder = min(MAX_REMAINDER_OF_EXCESS * excess, MAX_REMAINDER_OF_GAIN * gain + LIGHT_PENALTY)
        return bool(remainder < max_remainder and gain > MIN_EXPLAINED_FRACTION * self._chi_square)

    def is_nuisance(self, margin: float, is_occupied: bool) -> bool:
        """Return whether a nuisance alone explains the change. With `is_occupied`, a departure competes."""
        if not self.exceeds_gain(max(self.arrival_gain, self.departure_gain * is_occupied), margin):
            return False
        # More light resembles a departure, so that needs a smaller margin if nobody is known to be present.
        return self.is_light_preferred or self.departure_gain <= (1 - margin / 2) * self.nuisance_gain

    @property
    def is_light_preferred(self) -> bool:
        """Whether a light has a higher gain than any combination of objects, by any margin."""
        return bool(self._hypotheses.is_light[self._index] and self.nuisance_gain > self._combination_gain)

    @property
    def object_significance(self) -> float:
        """Of an object in addition to the nuisance, in standard deviations."""
        return float(np.sqrt(self._added_object[0] / (1 + MODE_ERROR**2 * max(self.nuisance_gain, 0))))

    @property
    def object_change(self) -> Array:
        """The change of each cell by that object."""
        return np.asarray(self._hypotheses.basis @ self._added_object[1])

    @cached_property
    def _combination_gain(self) -> float:
        return float(self._hypotheses.objects.compute_gains(self._change, self._noise)[0].max())

    @property
    def _chi_square(self) -> float:
        """Of the change, beyond that of noise."""
        fit, change = self._hypotheses.fit, self._change
        chi_square = change @ fit.apply_precision(change[:, None])[:, 0] / self._noise**2
        return float(chi_square - 1.5 * np.count_nonzero(fit.weights))

    @cached_property
    def _added_object(self) -> tuple[float, Array]:
        """The gain and the coefficients of the best template, with the nuisance marginalized."""
        hypotheses = self._hypotheses
        mask = hypotheses.nuisances.indices == self._index
        overlap = hypotheses.template_overlap[:, mask] / self._noise**2
        evidence = self._z_scores * self._template_norms - overlap @ self._means[mask]
        variance = hypotheses.nuisances.compute_posterior_variance(self._amplitude_index, self._noise)[mask]
        information = np.maximum(self._template_norms**2 - overlap**2 @ variance, 1e-6)
        best = int(np.argmax(evidence / np.sqrt(information)))
        gain = max(float(evidence[best]), 0) ** 2 / float(information[best])
        amplitude = min(evidence[best] / information[best], MAX_TEMPLATE_AMPLITUDE)
        return gain, hypotheses.fit.templates[best] * amplitude
