"""Scores each frame against the background model and against the frames before it."""

from collections import deque
from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.detection.history import MOTION_BASELINE_S, FrameHistory
from nlos_perception.detection.site.fit_cache import MIN_OUTLIER_RESIDUAL, MIN_USABLE_FRACTION, FitCache
from nlos_perception.detection.site.messages import SiteFrame
from nlos_perception.detection.statistics import IncrementalPca, RunningVariance
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.cells import Footprint, RectifiedCells
from nlos_perception.trained.coverage import NOMINAL_NOISE
from nlos_perception.trained.fit import Solution, SubspaceFit
from nlos_perception.trained.model import Model
from nlos_perception.trained.nuisances import BLACK_LEVEL

# The rows of a comparison. The first three are differences from the background.
FRAME = 0  # this frame
RECENT = 1  # the mean of up to WINDOW_FRAME_COUNT frames
SECOND = 2  # the mean of up to one second
MOTION = 3  # the recent mean minus the frames of MOTION_BASELINE_S ago
LAG_1 = 4  # this frame minus the previous one
LAG_2 = 5  # this frame minus the one before that
FLICKER = 6  # the previous frame minus the mean of its two neighbours
ROW_COUNT = 7
IS_BACKGROUND_ROW = np.arange(ROW_COUNT) < MOTION

# A longer window would detect fainter objects, with more latency.
WINDOW_FRAME_COUNT = 4
# The relative error of a learned light pattern, and each frame's weight in that light's running mean.
LIGHT_PATTERN_ERROR, LIGHT_SMOOTHING = 0.004, 0.08
# If more of the cells show furniture, none is excluded.
MAX_FURNITURE_FRACTION = 0.3
# The sensor's nominal noise has the weight of this many seconds of frames.
NOISE_PRIOR_WEIGHT_S = 1.0


class Comparison(NamedTuple):
    frame: SiteFrame
    fit: SubspaceFit
    changes: Array  # rows × cells
    solution: Solution
    z_scores: Array  # rows × templates, relative to the frame's own noise
    peak_scores: list[float]  # per row: the largest absolute score, relative to the nominal sensor's noise
    significance: list[float]  # per row: the largest absolute z-score, calibrated on empty frames
    arrival_significance: list[float]  # the same for positive z-scores, which indicate an added object
    presence_row: int  # RECENT, or FRAME if the newest frame disagrees with that mean
    outlier_mask: Array  # cells that no hidden object explains
    learning_mask: Array  # the cells of the fit, and those of furniture that are not outliers
    template_significance: Array  # that each template's object would reach within the window

    @property
    def coefficients(self) -> Array:
        return np.asarray(self.solution.coefficients[self.presence_row])

    @property
    def noise(self) -> Array:
        return np.asarray(self.solution.noise[self.presence_row])

    @property
    def presence_significance(self) -> float:
        return self.significance[self.presence_row]

    def remove_nuisances(self) -> Array:
        """Return the change of `presence_row` without the fitted nuisances."""
        nuisance = self.fit.patterns @ self.solution.nuisance[self.presence_row]
        return np.asarray((self.changes[self.presence_row] - nuisance) * self.fit.valid)

    def remove_exposure(self, change: Array) -> Array:
        return np.asarray((change - change @ self.fit.normalized_weights) * self.learning_mask)


class FrameComparator:
    """The matched filter of one lighting, with the nuisance patterns and the noise that it has learned."""

    def __init__(self, model: Model, first_frame: SiteFrame, thresholds: Thresholds) -> None:
        self._model, self._thresholds = model, thresholds
        background = first_frame.background
        camera = Camera(first_frame.cells.footprint.camera.intrinsics, background.pose)
        intensity = np.exp(np.nan_to_num(background.log_intensity, nan=-2))
        cells = RectifiedCells(Footprint(model.cells, model.site.corner, camera), intensity, background.valid)
        self.history = FrameHistory()
        self.pca = IncrementalPca(np.sqrt(cells.variance))
        self.ignored_mask = np.zeros(len(intensity), bool)
        # Cells that show furniture respond differently from the rendered surfaces, so the fit excludes them.
        self._furniture_residual = np.zeros(len(intensity))
        self._surface_mask = np.ones(len(intensity), bool)
        template_count = model.subspace.templates.shape[1]
        self._z_variance = RunningVariance(
            np.ones((ROW_COUNT, template_count), np.float32), NOISE_PRIOR_WEIGHT_S
        )
        self._fits = FitCache(model, cells.footprint)
        self._window: deque[Array] = deque(maxlen=WINDOW_FRAME_COUNT)
        self.reset()
        self.lighting = background.select_lighting(model)
        nominal_fit = SubspaceFit.from_static_camera(model.subspace, self.lighting, cells)
        significance = nominal_fit.compute_template_significance(np.array(NOMINAL_NOISE))
        self._faint_ratio = float(np.quantile(significance, 0.1) / np.median(significance))

    def reset(self, keep_count: int = 0) -> None:
        """Drop all but `keep_count` recent frames, after a gap or a change of the background."""
        self.history.clear(keep_count)
        self._window.clear()
        self._fits.reset()
        self._light_change: Array = np.zeros(len(self.ignored_mask), np.float32)
        self._frame_count = 0
        self._steady_since_s = np.inf
        self.steady_s = 0.0  # duration for which each frame has agreed with those before it

    def compare_frame(self, frame: SiteFrame, time_s: float) -> Comparison:
        """Raise `Fault` if too few cells are usable."""
        valid = self._select_usable_cells(frame)
        if not self._frame_count:
            self.lighting = frame.background.select_lighting(self._model)
        log_intensity = np.where(valid, frame.cells.log_intensity, np.float32(np.nan))
        self.history.add_frame(time_s, log_intensity)
        self._window.append(log_intensity)
        self._frame_count += 1
        self._steady_since_s = min(self._steady_since_s, time_s)
        self.steady_s = time_s - self._steady_since_s
        comparison = self._score_changes(frame, valid, self._compute_changes(frame.background.log_intensity))
        if comparison.presence_row == FRAME:
            self._steady_since_s, self.steady_s = time_s, 0.0
            self._window = deque([log_intensity], maxlen=WINDOW_FRAME_COUNT)
        return comparison

    def add_nuisance(self, comparison: Comparison, change: Array) -> Comparison:
        """Learn `change` as a nuisance pattern at once, and return the comparison recomputed."""
        self.pca.add_sample(comparison.remove_exposure(change), 0, is_immediate=True)
        self._fits.invalidate()
        frame = comparison.frame
        return self._score_changes(frame, self._select_usable_cells(frame), comparison.changes)

    def absorb_furniture(self, comparison: Comparison) -> None:
        """Record the outliers that a new background absorbs. Their residuals cancel on removal."""
        is_affected = comparison.outlier_mask | ~self._surface_mask
        self._furniture_residual += comparison.solution.residual[FRAME] * is_affected
        is_furniture = np.abs(self._furniture_residual) > MIN_OUTLIER_RESIDUAL
        self._surface_mask = ~is_furniture | (is_furniture.mean() > MAX_FURNITURE_FRACTION)

    def learn_noise(self, comparison: Comparison, interval_s: float, is_empty: bool) -> None:
        """Unless `is_empty`, learn only from the motion rows, in which a stationary object does not show."""
        row = FRAME if is_empty else MOTION
        self.pca.add_sample(comparison.remove_exposure(comparison.changes[row]), interval_s)
        z_scores = comparison.z_scores if is_empty else comparison.z_scores[np.arange(ROW_COUNT).clip(MOTION)]
        self._z_variance.add_sample(self._z_variance.clip_outliers(z_scores), interval_s)

    def compute_sensitivity(self, comparison: Comparison) -> float:
        """Return the significance of the faintest decile of templates, relative to the coverage map's."""
        significance = comparison.template_significance
        nominal_significance = self._model.coverage.template_significance[self.lighting] * self._faint_ratio
        return float(np.sort(significance)[len(significance) // 10] / nominal_significance)

    def _compute_changes(self, background: Array) -> Array:
        history = self.history
        current, previous, earlier = history.get_frame(0), history.get_frame(1), history.get_frame(2)
        recent = np.add.reduce(self._window) / len(self._window)
        changes = np.empty((ROW_COUNT, len(current)), np.float32)
        changes[FRAME] = current - background
        changes[RECENT] = recent - background
        changes[SECOND] = history.compute_mean(0, min(self.steady_s, 1)) - background
        changes[MOTION] = recent - history.compute_mean(MOTION_BASELINE_S, MOTION_BASELINE_S + 0.1)
        changes[LAG_1] = current - previous
        changes[LAG_2] = current - earlier
        changes[FLICKER] = previous - (current + earlier) / 2
        # Cells that earlier frames lack take their current value.
        np.copyto(changes[RECENT:MOTION], changes[FRAME], where=np.isnan(changes[RECENT:MOTION]))
        np.copyto(changes, 0, where=np.isnan(changes))
        return changes

    def _score_changes(self, frame: SiteFrame, valid: Array, changes: Array) -> Comparison:
        fit, solution, outlier_mask = self._fits.solve_changes(
            frame, valid & self._surface_mask, changes, self.lighting, self.pca.patterns
        )
        if np.count_nonzero(outlier_mask):
            # No model predicts the cells of furniture, so only a large residual there is an outlier.
            is_large = np.abs(solution.residual[FRAME]) > self._thresholds.in_view_change
            outlier_mask = outlier_mask & (self._surface_mask | is_large)
        z_std = self._z_variance.std

        # The window's mean is only used while the newest frame agrees with it.
        window_count = len(self._window)
        innovation = np.abs((solution.scores[FRAME] - solution.scores[RECENT]) / z_std[FRAME]).max()
        max_innovation = 0.8 * self._thresholds.detect * (1 - 1 / window_count) ** 0.5 * solution.noise[FRAME]
        presence_row, averaged_count = (RECENT, window_count) if innovation < max_innovation else (FRAME, 1)

        light_error = self._estimate_light_error(fit, solution)
        row_noise = np.hypot(solution.noise, light_error * IS_BACKGROUND_ROW)
        z_scores = solution.scores / fit.compute_score_std(row_noise)
        calibrated = z_scores / z_std

        window_fraction = averaged_count / min(self._frame_count, WINDOW_FRAME_COUNT)
        window_noise = np.hypot(solution.noise[presence_row] * window_fraction**0.5, light_error)
        template_significance = fit.compute_template_significance(window_noise) / z_std[RECENT]
        template_significance *= _estimate_light_fraction(frame.cells.intensity[valid])
        return Comparison(
            frame,
            fit,
            changes,
            solution,
            z_scores,
            np.abs(solution.scores).max(1).tolist(),
            np.abs(calibrated).max(1).tolist(),
            calibrated.max(1).tolist(),
            presence_row,
            outlier_mask,
            fit.valid | (valid & ~(self._surface_mask | outlier_mask)),
            template_significance,
        )

    def _select_usable_cells(self, frame: SiteFrame) -> Array:
        cells, background_valid = frame.cells, frame.background.valid
        valid: Array = cells.valid & background_valid & ~self.ignored_mask
        mode_count = self._model.subspace.basis.shape[1]
        if np.count_nonzero(valid) >= max(
            MIN_USABLE_FRACTION * np.count_nonzero(background_valid), mode_count
        ):
            return valid
        visible_mask = cells.footprint.visible_mask
        is_mostly_saturated = (visible_mask & ~cells.valid).sum() > (~visible_mask).sum()
        raise Fault(Reason.GLARE if is_mostly_saturated else Reason.MOVED)

    def _estimate_light_error(self, fit: SubspaceFit, solution: Solution) -> float:
        """Return the error that the learned patterns leave of a lasting change, in units of nominal noise."""
        first_index = fit.patterns.shape[1] - self.pca.patterns.shape[1]
        light_change = fit.patterns[:, first_index:] @ solution.nuisance[FRAME, first_index:]
        self._light_change += LIGHT_SMOOTHING * (light_change - self._light_change)
        centred = self._light_change - self._light_change @ fit.normalized_weights
        return LIGHT_PATTERN_ERROR * float(np.sqrt(centred**2 @ fit.weights))


def _estimate_light_fraction(intensity: Array) -> float:
    """Return a lower bound for the fraction of the median that is light, not the sensor's black level."""
    return float(1 - min(intensity.min(), 2.5 * BLACK_LEVEL) / compute_upper_median(intensity))
