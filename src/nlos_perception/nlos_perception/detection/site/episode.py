"""Classifies a difference from the background as an arrival or a departure, from its history."""

from collections import deque
from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.site.comparison import FLICKER, FRAME, LAG_1, LAG_2, MOTION, SECOND, Comparison
from nlos_perception.detection.site.messages import Quality
from nlos_perception.detection.site.policy import STRONG_Z_SCORE, ChangeClass, SiteState
from nlos_perception.detection.site.recovery import BackgroundRecovery
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.network import Network
from nlos_perception.trained.fit import SubspaceFit

# The fraction of the change's energy that one template must explain for it to be an object. The shadow of
# an object in view resembles a hidden one, so more is required then.
MIN_EXPLAINED_FRACTION, MIN_EXPLAINED_FRACTION_IN_VIEW = 0.4, 0.75
# A departure's negated change has a lower misfit than the change itself, by this ratio and this difference.
MAX_MISFIT_RATIO, MIN_MISFIT_DIFFERENCE = 0.4, 60.0
# A change of the light around a person leaves a residual of up to this fraction of their peak amplitude.
RESIDUAL_FRACTION = 0.3
# The tracked template counts after this duration of detections, and its score has this time constant.
MIN_TRACKED_S, TRACKED_TIME_CONSTANT_S = 1.0, 0.25
# The smoothed significance has a trend once it has changed by this factor.
TREND_RATIO, TREND_TIME_CONSTANT_S = 1.3, 0.2
MAX_KEYFRAME_COUNT, TESTED_KEYFRAME_COUNT = 120, 12
# The recovered offset is an estimate; this factor on the noise widens the position covariance to match.
RECOVERY_NOISE_FACTOR = 2.5


class EpisodeResult(NamedTuple):
    change_class: ChangeClass
    tracked_score: float  # z-score of the one template that was last detected
    has_trend: bool  # the change grows or shrinks too slowly to count as motion


class Episode:
    """The period from the first sign of a person until the occluded region is empty again."""

    def __init__(self, recovery_network: Network, cell_count: int, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._recovery = BackgroundRecovery(recovery_network)
        self._keyframes: deque[Array] = deque(maxlen=MAX_KEYFRAME_COUNT)  # coefficients
        self._peak_energy = self._detected_s = self._tracked_score = 0.0
        self._tracked_index = 0
        self._smoothed_significance = self._trend_anchor = 0.0
        self.occupant_change: Array = np.zeros(cell_count)  # per cell, as of the occupant's last motion
        self.features: Array | None = None  # the networks' input
        self.has_light_changed = False

    def add_keyframe(self, comparison: Comparison) -> tuple[float, Array]:
        """Store the frame unless it resembles the last keyframe. Return its energy and its magnitude."""
        fit, coefficients = comparison.fit, comparison.coefficients
        energy = float(coefficients @ fit.information @ coefficients)
        step = coefficients - self._keyframes[-1] if self._keyframes else coefficients
        magnitude, step_magnitude = fit.compute_magnitude(np.array([coefficients, step]), comparison.noise)
        if step_magnitude > 0.25 * magnitude:
            self._keyframes.append(coefficients)
        self._peak_energy = max(self._peak_energy, energy)
        return energy, magnitude

    def analyze_frame(
        self, comparison: Comparison, score: float, is_in_view: bool, state: SiteState, interval_s: float
    ) -> EpisodeResult:
        """`score` is the frame's presence score."""
        fit, coefficients, noise = comparison.fit, comparison.coefficients, float(comparison.noise)
        is_detected, is_held = score > self._thresholds.detect, state.status.is_occupied
        energy, magnitude = self.add_keyframe(comparison)

        misfits = _compute_misfit(fit, np.array([coefficients, -coefficients]), noise)
        explained_fraction = MIN_EXPLAINED_FRACTION_IN_VIEW if is_in_view else MIN_EXPLAINED_FRACTION
        is_object, is_negated_object = (misfits < (1 - explained_fraction) * energy / noise**2).tolist()
        # Near the noise floor both misfits are small, so the sign of the z-scores decides.
        z_scores = comparison.z_scores[comparison.presence_row]
        is_object = is_object and bool(z_scores.max() > -0.7 * z_scores.min())
        # A light pattern that was learned around a person contains a residual of them.
        has_faded = energy < RESIDUAL_FRACTION**2 * self._peak_energy
        is_light_residual = self.has_light_changed and has_faded and score < STRONG_Z_SCORE
        is_object = is_object and not is_light_residual

        is_moving = comparison.significance[MOTION] > self._thresholds.detect
        if is_moving or (is_held and not self.occupant_change.any()):
            self.occupant_change = comparison.remove_nuisances() * (is_held or (is_object and is_detected))
        self._update_features(comparison, magnitude, is_object, state)

        is_background_occupied = state.quality == Quality.OCCUPIED
        has_left = (
            bool(misfits[1] < min(MAX_MISFIT_RATIO * misfits[0], misfits[0] - MIN_MISFIT_DIFFERENCE))
            and (self._recovery.is_empty_now or not is_background_occupied)
            and self._fits_current_background(comparison)
        )
        change_class = ChangeClass.NONE
        for flag, is_set in (
            (ChangeClass.OBJECT, is_object),
            (ChangeClass.DEPARTURE, has_left or (is_light_residual and not is_background_occupied)),
            (ChangeClass.VACATED_BACKGROUND, has_left and score > 2 * STRONG_Z_SCORE),
            (ChangeClass.FADED, has_faded),
            (ChangeClass.UNEXPLAINED, not (is_object or is_negated_object or is_light_residual)),
        ):
            if is_set:
                change_class |= flag
        has_trend = not is_in_view and self._detect_trend(comparison.significance[SECOND], interval_s)
        return EpisodeResult(
            change_class, self._track_template(comparison, is_detected, interval_s), has_trend
        )

    def _update_features(
        self, comparison: Comparison, magnitude: Array, is_object: bool, state: SiteState
    ) -> None:
        fit, coefficients, noise = comparison.fit, comparison.coefficients, comparison.noise
        recovery, is_background_occupied = self._recovery, state.quality == Quality.OCCUPIED
        if is_background_occupied or not (state.is_verified_empty or is_object):
            recovery.update_estimate(fit, self._keyframes, coefficients, noise)
        if is_background_occupied or (recovery.was_background_occupied and not is_object):
            self.features = fit.compute_features(
                coefficients + recovery.offset, RECOVERY_NOISE_FACTOR * noise
            )
        else:
            self.features = fit.compute_features(coefficients, noise, magnitude)

    def _detect_trend(self, significance: float, interval_s: float) -> bool:
        rate = min(interval_s / TREND_TIME_CONSTANT_S, 1) if self._smoothed_significance else 1
        self._smoothed_significance += rate * (significance - self._smoothed_significance)
        if self._trend_anchor / TREND_RATIO < self._smoothed_significance < self._trend_anchor * TREND_RATIO:
            return False
        self._trend_anchor = self._smoothed_significance
        return True

    def _track_template(self, comparison: Comparison, is_detected: bool, interval_s: float) -> float:
        """Return the smoothed z-score of the last detected template, which retains a faint person."""
        detect, z_scores = self._thresholds.detect, comparison.z_scores[comparison.presence_row]
        if is_detected:
            self._detected_s += interval_s
            self._tracked_index = int(z_scores.argmax())
        is_abrupt = is_detected or comparison.presence_row == FRAME or comparison.significance[LAG_1] > detect
        rate = 1 if is_abrupt else min(interval_s / TRACKED_TIME_CONSTANT_S, 1)
        self._tracked_score += rate * float(z_scores[self._tracked_index] - self._tracked_score)
        tracked_score = self._tracked_score if self._detected_s > MIN_TRACKED_S else 0.0
        # A walker's effect can pass through zero. Unlike a step, that change is linear in time.
        is_linear = 3 * comparison.peak_scores[FLICKER] < comparison.peak_scores[LAG_2]
        is_walking = is_linear and comparison.significance[LAG_2] > detect
        return max(tracked_score, comparison.significance[LAG_2] if is_walking else 0.0)

    def _fits_current_background(self, comparison: Comparison) -> bool:
        """Return whether the keyframes fit better with the current frame as the empty scene."""
        fit, current, noise = comparison.fit, comparison.coefficients, float(comparison.noise)
        keyframes = list(self._keyframes)[:-1]
        keyframes = keyframes[:: len(keyframes) // TESTED_KEYFRAME_COUNT + 1]
        misfit = _compute_misfit(fit, np.array([0 * current, *keyframes]) - current, noise).sum()
        return bool(misfit < _compute_misfit(fit, np.array([current, *keyframes]), noise).sum())


def _compute_misfit(fit: SubspaceFit, coefficients: Array, noise: float) -> Array:
    """Return the chi-square that the best template leaves of each row, beyond that of noise."""
    evidence = coefficients @ fit.information
    best_score = np.maximum((evidence.astype(np.float32) @ fit.to_scores).max(1), 0)
    chi_square = ((evidence * coefficients).sum(1) - best_score**2) / noise**2
    return np.asarray(np.maximum(chi_square - coefficients.shape[1], 0))
