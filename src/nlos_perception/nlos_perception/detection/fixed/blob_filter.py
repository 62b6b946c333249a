"""Applies the shared motion detector to the blocks of a fixed camera."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.banding import build_banding_basis
from nlos_perception.detection.fixed.blobs import BlobTemplates
from nlos_perception.detection.motion import Match, MotionDetector
from nlos_perception.detection.nuisance import NuisanceGroup

# The rows of a stack of changes: against the background, the motion baseline and the previous frame.
PRESENCE, MOTION, STEP = range(3)
# Until measured, narrow and wide blobs are this much noisier than the frame's noise level suggests.
PRIOR_NOISE_SCALES = 1.5, 2.2
# The noise level is this quantile of a checkerboard filter over the narrow blobs' z-scores, which rejects
# smooth signals. For white noise of unit variance, the quantile is WHITE_NOISE_QUANTILE.
LEVEL_QUANTILE = 0.75
WHITE_NOISE_QUANTILE = 1.45
MIN_NOISE_LEVEL = 0.2
MAX_LEVEL_RATIO = 2.0
LEVEL_TIME_CONSTANT_S = 4.0
# Weight of the previous level at the start and after a change of illumination.
LEVEL_PRIOR_S = 0.2
VARIANCE_TIME_CONSTANT_S = 10.0
# Error of a blob's amplitude, in log intensity: a floor, and a fraction of any unusual nuisance.
MIN_AMPLITUDE_STD = 0.0001
NUISANCE_ERROR_FRACTION = 0.05
# After a change of illumination, exposure and white balance settle with this time constant.
SETTLING_TIME_S = 0.4
MAX_SETTLING_CHANGE = 0.5
# Larger changes are clipped, so that they do not bias the nuisance fit.
MAX_CHANGE = 0.3
MIN_GAIN_VARIANCE = 0.01**2


@dataclass(frozen=True, eq=False)
class BlobMatch:
    """Each array has one row for each of PRESENCE, MOTION and STEP."""

    match: Match
    residual: Array  # per block
    amplitude: Array  # per blob, in log intensity
    amplitude_std: Array
    z_score: Array  # per blob; a magnitude
    nuisance_rms: Array
    unusual_nuisance_rms: Array
    noise_level: Array
    gain: Array  # the mean change


class BlobFilter:
    """Holds a camera's nuisance patterns and noise."""

    def __init__(self, observation: CellObservation, frames: Array) -> None:
        """`frames` is the log intensity of the first frames, in which persons may move."""
        self.shape = observation.covariates["labels"].shape
        self.templates = BlobTemplates(self.shape)
        row_fractions = np.repeat((np.arange(self.shape[0]) + 0.5) / self.shape[0], self.shape[1])
        self._banding = build_banding_basis(row_fractions, min(10, self.shape[0] // 2)).T
        self._settling_change = 0.0
        self._detector = MotionDetector(has_fixed_templates=True)
        # Each block's variance over the nominal one. Only its spatial distribution is used.
        self._variance_ratio = np.ones_like(observation.variance)
        self._learned_s = 0.0
        # Regression of each block's change on the gain. Overlays and clipped pixels do not follow the gain.
        self._gain_covariance = np.zeros_like(observation.variance)
        self._gain_variance = 0.0
        self.rebuild_filter(observation, [])

        # Second differences in time contain the noise, but little of a person's smooth motion.
        jitter = self._filter.match_change(np.diff(frames, 2, axis=0) / np.float32(3**0.5))
        ratios = np.square(jitter.residual) / observation.variance
        self._variance_ratio = np.maximum(2 * np.median(ratios, axis=0), np.median(ratios.mean(0)))
        self._usual_nuisance_rms = float(np.median(self.compute_rms(jitter.change - jitter.residual)))
        self.rebuild_filter(observation, [])
        z_scores = self._filter.match_change(jitter.change).z_score
        level = np.sqrt(np.mean(self._measure_noise_level(z_scores) ** 2))
        self._level_variance = np.full(3, 4 * level**2)
        self._level_weight_s = LEVEL_PRIOR_S
        prior_scale = np.where(self.templates.is_narrow, *PRIOR_NOISE_SCALES)
        noise_scale = np.maximum(prior_scale, 1.5 * np.median(np.abs(z_scores), axis=0) / level)
        self._detector = MotionDetector(
            has_fixed_templates=True, prior_noise_scale=np.tile(noise_scale, (3, 1)), prior_duration_s=0.6
        )
        self.rebuild_filter(observation, [])

    def rebuild_filter(self, observation: CellObservation, lamp_patterns: list[Array]) -> None:
        self.is_valid = observation.is_valid
        # One block's estimate is noisy, so its neighbors and a floor bound it from below.
        ratio: Array = self._variance_ratio.astype(np.float32).reshape(self.shape)
        ratio = np.maximum(ratio, cv2.blur(ratio, (3, 3))).ravel()
        median_ratio = compute_upper_median(ratio[self.is_valid]) if self.is_valid.any() else 1.0
        ratio = np.maximum(ratio / (median_ratio + 1e-6), 0.5)
        variance = np.where(self.is_valid, ratio * observation.variance, np.inf)
        self.weights = 1 / variance
        self._fractions = self.weights / (self.weights.sum() + 1e-9)
        # Exposure acts through a tone curve, and white balance through each block's colour.
        tone = observation.log_intensity - observation.log_intensity @ self._fractions
        gain_response = self._gain_covariance / (self._gain_variance + MIN_GAIN_VARIANCE)
        camera_patterns = [
            tone,
            tone**2 / 2,
            gain_response,
            observation.covariates["camera_patterns"],
            self._banding,
        ]
        groups = [
            NuisanceGroup("gain", np.ones((1, len(tone)))),
            NuisanceGroup("camera", np.vstack(camera_patterns), 0.1),
            NuisanceGroup("lamps", np.reshape(lamp_patterns, (-1, len(tone))), 0.1),
        ]
        self._filter = self._detector.build_filter(variance, groups, self.templates)
        valid_area = self.templates.correlate(self.is_valid)
        self.is_watched: Array = valid_area >= self.templates.correlate(np.ones_like(tone)) / 4
        self._score_std = np.sqrt(self._filter.information).astype(np.float32)
        self._squares = self.templates.list_narrow_squares(self.is_watched)

    def match_changes(self, changes: Array, is_valid: Array, interval_s: float) -> BlobMatch:
        """Blocks outside `is_valid` count as unchanged, until `rebuild_filter` excludes them."""
        self._settling_change *= np.exp(-interval_s / SETTLING_TIME_S)
        fractions = self._fractions * is_valid
        gain = (changes @ fractions / (fractions.sum() + 1e-9))[:, None]
        match = self._filter.match_change(gain + (changes - gain).clip(-MAX_CHANGE, MAX_CHANGE) * is_valid)
        residual = match.residual
        nuisance_rms = self.compute_rms(match.change - residual)
        unusual_rms = nuisance_rms - 2 * self._usual_nuisance_rms
        model_error = MIN_AMPLITUDE_STD + NUISANCE_ERROR_FRACTION * np.maximum(
            unusual_rms, self._settling_change
        )
        # Key frames and a raised gain add noise at once, so the frame's own level counts if it is higher.
        frame_level = self._measure_noise_level(match.score / self._score_std)
        usual_level = np.sqrt(self._level_variance)
        level = frame_level.clip(usual_level, MAX_LEVEL_RATIO * usual_level)[:, None]
        amplitude_std = np.hypot(match.amplitude_std * level, model_error[:, None])
        amplitude = match.amplitude * self.is_watched
        z_score = np.abs(amplitude) / amplitude_std
        match = replace(match, score=match.score / level)
        return BlobMatch(
            match,
            residual,
            amplitude,
            amplitude_std,
            z_score,
            nuisance_rms,
            unusual_rms,
            frame_level,
            gain.astype(np.float32),
        )

    def learn_level(self, blob_match: BlobMatch, interval_s: float) -> None:
        """Follow the overall noise level. Unlike `learn_noise`, this tolerates a faint person."""
        # The memory grows more slowly than time, to forget the noise of a camera that was settling.
        self._level_weight_s = min(self._level_weight_s + interval_s / 3, LEVEL_TIME_CONSTANT_S)
        sample = np.minimum(blob_match.noise_level**2, 16 * self._level_variance)
        self._level_variance += (
            interval_s / (interval_s + self._level_weight_s) * (sample - self._level_variance)
        )

    def learn_noise(self, blob_match: BlobMatch, nominal_variance: Array, interval_s: float) -> None:
        self._detector.learn_noise(blob_match.match, interval_s)
        self._learned_s += interval_s
        gain = interval_s / min(1 + self._learned_s, VARIANCE_TIME_CONSTANT_S)
        ratio = np.square(blob_match.residual[MOTION]) / nominal_variance
        ratio = np.minimum(ratio, 9 * self._variance_ratio + MIN_NOISE_LEVEL**2)
        self._variance_ratio += gain * (ratio - self._variance_ratio) * blob_match.match.covariance.is_valid
        nuisance_rms = min(blob_match.nuisance_rms[MOTION:].max(), 3 * self._usual_nuisance_rms + 0.002)
        self._usual_nuisance_rms += gain * (nuisance_rms - self._usual_nuisance_rms)

    def learn_gain_response(self, blob_match: BlobMatch, interval_s: float) -> None:
        """Only from empty frames: a shadow changes the mean too, and would be learned as a nuisance."""
        gain = interval_s / min(1 + self._learned_s, VARIANCE_TIME_CONSTANT_S)
        camera_gain = float(blob_match.gain[MOTION, 0])
        products = (
            camera_gain
            * (blob_match.match.change[MOTION] - camera_gain)
            * blob_match.match.covariance.is_valid
        )
        self._gain_covariance += gain * (products - self._gain_covariance)
        self._gain_variance += gain * (camera_gain**2 - self._gain_variance)

    def compute_detectable_fraction(
        self, blob_match: BlobMatch, amplitude: float, z_threshold: float
    ) -> float:
        """Return the fraction of wide blobs that would exceed `z_threshold` at this mean `amplitude`."""
        # The weighted mean of a Gaussian blob is half its peak.
        stds = blob_match.amplitude_std[:STEP].min(0)[self.is_watched & self.templates.is_wide]
        return np.count_nonzero(z_threshold * stds < 2 * amplitude) / max(len(stds), 1)

    def start_settling(self, change_rms: float) -> None:
        self._settling_change = max(self._settling_change, min(change_rms, MAX_SETTLING_CHANGE))
        self._level_weight_s = LEVEL_PRIOR_S if change_rms > MAX_CHANGE / 10 else self._level_weight_s

    def locate_peak(self, blob_match: BlobMatch) -> tuple[float, float]:
        """Return the position of the best blob, as fractions of image width and height."""
        return self.templates.compute_centroid(int(blob_match.z_score[:STEP].max(0).argmax()), self.is_valid)

    def smooth_blocks(self, values: Array) -> Array:
        return cv2.blur(values.astype(np.float32).reshape(self.shape), (3, 3)).ravel()

    def compute_rms(self, values: Array) -> Array:
        return np.asarray(np.sqrt(np.square(values) @ self._fractions))

    def _measure_noise_level(self, z_scores: Array) -> Array:
        """Return each row's noise, relative to the modelled noise."""
        top_left, top_right, bottom_left, bottom_right = z_scores.T[self._squares]
        magnitudes = np.sort(np.abs(top_left - top_right - bottom_left + bottom_right).T)
        if not magnitudes.size:
            return np.ones(len(z_scores))
        quantile = magnitudes[:, int(LEVEL_QUANTILE * magnitudes.shape[1])]
        return np.asarray(np.maximum(quantile / WHITE_NOISE_QUANTILE, MIN_NOISE_LEVEL))
