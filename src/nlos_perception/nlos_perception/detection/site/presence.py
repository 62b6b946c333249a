"""Detects hidden objects against the background model of one lighting."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Signal
from nlos_perception.detection.history import MOTION_BASELINE_S
from nlos_perception.detection.site.comparison import FRAME, MOTION, SECOND, Comparison, FrameComparator
from nlos_perception.detection.site.episode import Episode
from nlos_perception.detection.site.fit_cache import MIN_OUTLIER_RESIDUAL
from nlos_perception.detection.site.messages import RUNNING_ORIGINS, Quality, SiteFrame
from nlos_perception.detection.site.nuisances import NuisanceRejector
from nlos_perception.detection.site.policy import STRONG_Z_SCORE, Action, ChangeClass, Scores, SiteState
from nlos_perception.detection.statistics import DelayQueue
from nlos_perception.detection.status import Fault, Origin, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.network import Network
from nlos_perception.registration.clock import FrameClock
from nlos_perception.trained.model import Model
from nlos_perception.trained.nuisances import GAIN, VIGNETTING

# This many outliers indicate an object in view.
IN_VIEW_CELL_COUNT = 3
# Flicker is modelled less well on an object in view, so its motion must exceed this fraction of its contrast.
MIN_MOTION_FRACTION = 0.08
# A cell that is an outlier for this long is ignored, as a screen must be.
IGNORE_AFTER_S = 8.0
# The fraction of cells that may be outliers while the background is acquired.
MAX_IGNORED_FRACTION = 0.05
# Passes over the background's own frames; mains banding can take two to learn.
MAX_REVIEW_PASSES = 3
# More of those frames with a detection mean that a person moved.
MAX_DETECTED_FRAME_COUNT = 2


class PresenceDetector:
    def __init__(
        self, model: Model, first_frame: SiteFrame, recovery_network: Network, thresholds: Thresholds
    ) -> None:
        self._recovery_network, self._thresholds = recovery_network, thresholds
        self._comparator = FrameComparator(model, first_frame, thresholds)
        self._rejector = NuisanceRejector(model, self._comparator, thresholds)
        self._outlier_s = np.zeros(len(model.cells))  # per cell: a leaky integral of the time as an outlier
        self._episode = self._create_episode()
        self._learning_queue: DelayQueue[tuple[Comparison, float, Action]] = DelayQueue()
        self._empty_scene_pca = copy(self._comparator.pca)
        self._time_s = -np.inf

    def review_frames(self, frames: Sequence[SiteFrame]) -> tuple[bool, float]:
        """Learn from the background's own frames. Return whether a person moved, and the noise."""
        comparator, interval_s = self._comparator, 1 / len(frames)
        min_significance = 2 * self._thresholds.detect
        # Each pass learns the lights' patterns, so that the next can separate people from them.
        for pass_index in range(MAX_REVIEW_PASSES):
            comparisons = []
            for index, frame in enumerate(frames):
                comparison = comparator.compare_frame(frame, index * interval_s)
                comparisons.append(
                    self._rejector.reject_nuisances(comparison, self._episode.occupant_change, 0)
                )
            comparator.reset()
            detections = [each for each in comparisons if each.presence_significance > min_significance]
            if pass_index and len(detections) <= MAX_DETECTED_FRAME_COUNT:
                break
        outlier_mask = np.any([comparison.outlier_mask for comparison in comparisons], 0)
        if outlier_mask.mean() > MAX_IGNORED_FRACTION:
            raise Fault(Reason.IN_VIEW)
        self._outlier_s[outlier_mask] = 2 * IGNORE_AFTER_S
        noise = float(np.median([comparison.solution.noise[FRAME] for comparison in comparisons]))
        if len(detections) > MAX_DETECTED_FRAME_COUNT:
            for comparison in detections:
                self._episode.add_keyframe(comparison)
            return True, noise
        for comparison in comparisons:
            comparator.learn_noise(comparison, interval_s, is_empty=True)
        self._empty_scene_pca = copy(comparator.pca)
        return False, noise

    def score_frame(self, frame: SiteFrame, clock: FrameClock, state: SiteState) -> tuple[Scores, Signal]:
        """Raise `Fault` if too few cells are usable."""
        self._advance_time(clock)
        comparator, rejector, episode = self._comparator, self._rejector, self._episode
        comparison = comparator.compare_frame(frame, clock.time_s)
        relit_change = None
        if state.origin not in RUNNING_ORIGINS:
            relit_change = rejector.detect_relight(comparison, episode.occupant_change, clock.time_s)
            # A vacated background resembles more light. It must be replaced, not learned as a pattern.
            if relit_change is None and not (state.contains_person and state.status.is_detected):
                comparison = rejector.reject_nuisances(comparison, episode.occupant_change, clock.time_s)
                if state.status.is_occupied and rejector.learned_significance > STRONG_Z_SCORE:
                    episode.has_light_changed = True
        self._comparison = comparison
        self._update_ignored_cells(comparison.outlier_mask)

        scores = self._compute_scores(comparison)
        if relit_change is not None:
            episode.occupant_change = relit_change
            if relit_change.any():
                scores = scores._replace(is_relit=True, motion=0, change_class=ChangeClass.OBJECT)
            else:
                scores = scores._replace(is_relit=True, motion=0, presence=0)
        elif (
            scores.presence > self._thresholds.suspect
            or state.status.is_occupied
            or state.quality != Quality.CLEAN
        ):
            scores = self._classify_change(comparison, scores, state)
        elif episode.features is not None:
            self._episode = self._create_episode()
        signal = Signal(
            change=comparison.remove_nuisances() if relit_change is None else relit_change,
            features=self._episode.features,
            lighting=comparator.lighting,
            sensitivity=comparator.compute_sensitivity(comparison),
        )
        return scores, signal

    def learn_frame(self, action: Action, origin: Origin) -> dict[str, Array]:
        """Learn from the last frame as `action` allows. Return the arrays of a BLEND, if one is due."""
        if action not in (Action.BLEND, Action.LEARN_NOISE):
            self._learning_queue.clear()
            return {}
        if origin in RUNNING_ORIGINS:
            comparison = self._comparison
            change, frame = comparison.changes[FRAME], comparison.frame
            noise_std = frame.background.noise * np.sqrt(frame.cells.variance)
            change = comparison.remove_exposure(change) if origin == Origin.MEAN else change
            return {"change": change, "noise_std": noise_std}
        arrays: dict[str, Array] = {}
        released = self._learning_queue.push_item(self._time_s, (self._comparison, self._interval_s, action))
        for comparison, interval_s, earlier_action in released:
            is_empty = earlier_action == action == Action.BLEND
            self._comparator.learn_noise(comparison, interval_s, is_empty)
            if is_empty:
                self._empty_scene_pca = copy(self._comparator.pca)
                arrays = _build_blend_arrays(comparison, interval_s + arrays.get("interval_s", 0))
        return arrays

    def reset_background(self, action: Action) -> tuple[Array, float]:
        """Prepare for a RELIGHT or REPLACE. Return the new background's log intensity and frame count."""
        comparator, comparison = self._comparator, self._comparison
        log_intensity, frame_count = comparison.frame.cells.log_intensity, 1.0
        if action == Action.RELIGHT:
            log_intensity = log_intensity - self._episode.occupant_change
        else:
            mean = comparator.history.compute_mean(0, MOTION_BASELINE_S)
            log_intensity, frame_count = (
                np.where(np.isnan(mean), log_intensity, mean),
                len(comparator.history) / 3,
            )
            comparator.absorb_furniture(comparison)
            # The patterns that were learned during the episode belong to a change that is now over.
            self._episode, comparator.pca = self._create_episode(), copy(self._empty_scene_pca)
            if comparison.presence_significance < STRONG_Z_SCORE:
                # The change may be a distant person, whose departure must not look like an arrival.
                change = comparison.remove_exposure(comparison.changes[SECOND])
                comparator.pca.add_sample(change, 0, is_immediate=True)
        self._learning_queue.clear()
        comparator.reset(keep_count=1)
        return log_intensity, frame_count

    def _advance_time(self, clock: FrameClock) -> None:
        # Under a strobe, each lighting receives every other frame.
        elapsed_s, max_interval_s = clock.time_s - self._time_s, 3 * clock.step_s
        if clock.has_gap or elapsed_s > max_interval_s:
            self._comparator.reset()
            self._learning_queue.clear()
        self._time_s, self._interval_s = clock.time_s, min(elapsed_s, max_interval_s)
        self._comparator.ignored_mask = self._outlier_s > IGNORE_AFTER_S

    def _update_ignored_cells(self, outlier_mask: Array) -> None:
        self._outlier_s += self._interval_s * (1.5 * outlier_mask - 0.5)
        self._outlier_s.clip(0, 2 * IGNORE_AFTER_S, self._outlier_s)

    def _compute_scores(self, comparison: Comparison) -> Scores:
        thresholds = self._thresholds
        # A negated template counts only if it is strong; otherwise it is merely more light.
        presence = comparison.presence_significance
        if presence <= 2 * thresholds.detect:
            presence = comparison.arrival_significance[comparison.presence_row]
        is_steady = self._comparator.steady_s > MOTION_BASELINE_S
        is_detectable = comparison.template_significance > thresholds.detect
        scores = Scores(
            presence=presence,
            sustained=comparison.arrival_significance[SECOND] if is_steady else 0.0,
            motion=comparison.significance[MOTION],
            detection_probability=np.count_nonzero(is_detectable) / len(is_detectable),
        )
        outlier_mask = comparison.outlier_mask & ~self._comparator.ignored_mask
        if not (outlier_count := np.count_nonzero(outlier_mask)):
            return scores
        residuals = np.abs(comparison.solution.residual[:, outlier_mask])
        min_motion = np.maximum(MIN_OUTLIER_RESIDUAL, MIN_MOTION_FRACTION * residuals[FRAME])
        return scores._replace(
            is_in_view=bool(
                outlier_count >= IN_VIEW_CELL_COUNT or residuals[FRAME].max() > thresholds.in_view_change
            ),
            is_changing=bool(np.count_nonzero(residuals[MOTION] > min_motion) >= IN_VIEW_CELL_COUNT),
        )

    def _classify_change(self, comparison: Comparison, scores: Scores, state: SiteState) -> Scores:
        thresholds, status = self._thresholds, state.status
        change_class, tracked_score, has_trend = self._episode.analyze_frame(
            comparison, scores.presence, scores.is_in_view, state, self._interval_s
        )
        if status.is_occupied and status.still_s > thresholds.settle_time_s:
            # An unexplained change may be the sum of a nuisance and the held person.
            is_unexplained = ChangeClass.UNEXPLAINED in change_class
            if (
                is_unexplained
                and self._rejector.test_presence(comparison).object_significance > 2 * thresholds.detect
            ):
                change_class |= ChangeClass.OBJECT
        is_new = not (status.is_detected or status.is_occupied or state.origin in RUNNING_ORIGINS)
        if is_new and self._rejector.test_presence(comparison).is_light_preferred:
            change_class |= ChangeClass.LIGHT
        is_changing = scores.is_changing if scores.is_in_view else has_trend
        return scores._replace(tracked=tracked_score, is_changing=is_changing, change_class=change_class)

    def _create_episode(self) -> Episode:
        return Episode(self._recovery_network, len(self._outlier_s), self._thresholds)


def _build_blend_arrays(comparison: Comparison, interval_s: Array | float) -> dict[str, Array]:
    cells, nuisance = comparison.frame.cells, comparison.solution.nuisance[FRAME]
    vignetting = comparison.fit.patterns[:, VIGNETTING] @ nuisance[VIGNETTING]
    return {
        "log_intensity": np.where(cells.valid, cells.log_intensity - vignetting, np.float32(np.nan)),
        "radius2": cells.footprint.radius2,
        "pose": cells.footprint.camera.pose,
        "gain": np.asarray(nuisance[GAIN]),
        "interval_s": np.asarray(interval_s),
    }
