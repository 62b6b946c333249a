"""The likelihood of each walker in one frame: the shared motion detector, with driving mode's models."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.driving.band_frequency import BandFrequencyEstimator
from nlos_perception.detection.driving.camera_response import CameraResponse
from nlos_perception.detection.driving.nuisance_groups import PeopleInView, build_nuisance_groups
from nlos_perception.detection.driving.templates import (
    AMPLITUDE_MEANS,
    AMPLITUDE_STDS,
    BODY_TEMPLATE_COUNT,
    build_templates,
)
from nlos_perception.detection.driving.walker_filter import WalkerEvidence
from nlos_perception.detection.driving.walkers import SightCache, Walkers
from nlos_perception.detection.motion import DenseTemplates, Match, MotionDetector

# A cell that the other cells predict worse than this has its variance raised to fit.
OUTLIER_Z_SCORE = 3.0
MISFIT_EXPONENT = 0.6
# Frames with a larger reduced chi-square are learned from with less weight.
MAX_LEARNING_CHI_SQUARE = 1.3
# The weight of a frame with a detection, or with a visible person within this distance.
OCCUPIED_LEARNING_WEIGHT, MIN_LEARNING_DISTANCE_M = 0.1, 4.0
# Consecutive changes overlap in time, so after the warm-up not every frame is learned from.
LEARNING_PERIOD_S, WARM_UP_S = 0.19, 4.0
# The signal's prior: probability, scale of the amplitudes, and template count. There may be no lamp that
# casts a shadow, and a person may be about as bright as what they cover.
SIGNAL_MIXTURE = (
    (0.2, 1.0, BODY_TEMPLATE_COUNT),
    (0.15, 0.3, BODY_TEMPLATE_COUNT),
    (0.35, 1.0, len(AMPLITUDE_STDS)),
    (0.3, 0.3, len(AMPLITUDE_STDS)),
)
# How much a lamp's shadow counts toward detectability, relative to a body of unit contrast.
SHADOW_ENERGY_WEIGHT = 0.09
# The noise has heavier tails than a Gaussian, so positive log ratios grow only logarithmically above this.
COMPRESSION_SCALE = 4.0
# Near the robot, its own shadow imitates a walker. Positive log ratios are weighted from `NEAR_WEIGHT` to 1.
NEAR_RANGES_M, NEAR_WEIGHT = (1.5, 3.5), 0.3


class FrameLikelihood(NamedTuple):
    evidence: WalkerEvidence
    log_ratios: Array  # per walker, before their compression into `evidence`
    match: Match
    openings: Array  # regions × cells: how much of the region each cell sees, up to 1
    outlier_changes: Array  # per cell: what the other cells do not explain, or 0 if that is within the noise


class WalkerLikelihood:
    def __init__(self) -> None:
        self._motion_detector, self._response = MotionDetector(), CameraResponse()
        self._people, self._bands, self._sight_cache = PeopleInView(), BandFrequencyEstimator(), SightCache()
        self._elapsed_s = self._pending_s = 0.0

    def evaluate_cells(self, cells: CellObservation, walkers: Walkers, time_s: float) -> FrameLikelihood:
        assert cells.camera_pose is not None and cells.positions is not None and cells.normals is not None
        points = np.r_[walkers.positions, walkers.earlier_positions]
        ranges_m = self._sight_cache.get_ranges(
            points, cells.covariates["obstacles"], cells.covariates["grid"], time_s
        )
        templates = build_templates(walkers, ranges_m, cells.positions, cells.normals)
        openings = np.array(
            [templates.form_factors[indices[indices >= 0]].sum(0) for indices in walkers.region_indices]
        )
        openings /= np.maximum(openings.max(1, keepdims=True), 1e-9)

        change, gain, response_group = self._response.remove_response(cells)
        people, bands = self._people.update_positions(cells, time_s), self._bands.fit_bands(cells, change)
        groups = [response_group, *build_nuisance_groups(cells, gain, openings, people, bands)]
        covariance = self._motion_detector.nuisances.build_covariance(np.zeros(len(change)), groups)
        precisions = covariance.compute_precision_diagonal()
        errors = covariance.apply_precision(change) / precisions
        outlier_variance = np.maximum(np.square(errors) - OUTLIER_Z_SCORE**2 / precisions, 0)
        patterns = DenseTemplates(templates.changes.reshape(-1, len(change)))
        matched_filter = self._motion_detector.build_filter(outlier_variance, groups, patterns)
        match = matched_filter.match_change(change)

        # A misfit may be noise or a person whom the templates describe badly, so it counts in part.
        variance_scale = max(float(match.reduced_chi_square), 1.0) ** MISFIT_EXPONENT
        whitened = matched_filter.projections.T.reshape(templates.changes.shape)
        scores = match.score.reshape(whitened.shape[:2])
        information = whitened @ whitened.swapaxes(1, 2)
        log_ratios = compute_log_ratios(scores / variance_scale, information / variance_scale)
        compressed = COMPRESSION_SCALE * np.log1p(np.abs(log_ratios) / COMPRESSION_SCALE)
        camera_ranges_m = np.hypot(*(walkers.positions - cells.camera_pose[:2, 3]).T)
        compressed *= np.interp(camera_ranges_m, NEAR_RANGES_M, [NEAR_WEIGHT, 1])
        energies = np.einsum("wkk->wk", information) / variance_scale
        energy = energies[:, 0] + SHADOW_ENERGY_WEIGHT * energies[:, BODY_TEMPLATE_COUNT:].sum(1)
        evidence = WalkerEvidence(np.where(log_ratios > 0, compressed, log_ratios), energy)
        return FrameLikelihood(evidence, log_ratios, match, openings, errors * (outlier_variance > 0))

    def learn_noise(self, cells: CellObservation, match: Match, interval_s: float, is_detected: bool) -> None:
        """`cells` and `match` are those of the last call of `evaluate_cells`."""
        assert cells.camera_pose is not None
        self._elapsed_s += interval_s
        self._pending_s += interval_s
        if self._elapsed_s > WARM_UP_S and self._pending_s < LEARNING_PERIOD_S:
            return
        interval_s, self._pending_s = self._pending_s, 0.0
        person_ranges_m = np.hypot(*(cells.covariates["moving_objects"] - cells.camera_pose[:2, 3]).T)
        if is_detected or (person_ranges_m < MIN_LEARNING_DISTANCE_M).any():
            interval_s *= OCCUPIED_LEARNING_WEIGHT
        interval_s *= MAX_LEARNING_CHI_SQUARE / max(float(match.reduced_chi_square), MAX_LEARNING_CHI_SQUARE)
        self._motion_detector.learn_noise(match, interval_s)
        self._response.learn_response(match, interval_s)


def compute_log_ratios(scores: Array, information: Array) -> Array:
    """`scores` is walkers × k templates, and `information` is walkers × k × k."""
    likelihoods = [
        np.log(probability)
        + _marginalize_amplitudes(scale * scores[:, :count], scale**2 * information[:, :count, :count])
        for probability, scale, count in SIGNAL_MIXTURE
    ]
    return np.asarray(np.logaddexp.reduce(likelihoods))


def _marginalize_amplitudes(scores: Array, information: Array) -> Array:
    """Return the log likelihood ratios, integrated over the Gaussian prior on the first k amplitudes."""
    means, stds = AMPLITUDE_MEANS[: scores.shape[1]], AMPLITUDE_STDS[: scores.shape[1]]
    mean_scores = information @ means
    errors = (scores - mean_scores) * stds
    precision = information * np.outer(stds, stds) + np.eye(len(stds))
    fit_gain = (errors * np.linalg.solve(precision, errors[..., None])[..., 0]).sum(1)
    return np.asarray(scores @ means + (fit_gain - mean_scores @ means - np.linalg.slogdet(precision)[1]) / 2)
