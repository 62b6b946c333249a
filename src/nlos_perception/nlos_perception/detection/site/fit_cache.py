"""Robust least squares for a stream of frames. A `SubspaceFit` is costly to set up, so it is reused."""

import math

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.site.messages import SiteFrame
from nlos_perception.floor_plan.cells import IMAGE_MARGIN
from nlos_perception.geometry.poses import compute_pose_difference
from nlos_perception.registration.cells import Footprint
from nlos_perception.trained.fit import Solution, SubspaceFit
from nlos_perception.trained.model import Model
from nlos_perception.trained.nuisances import BALANCE, Disturbance

# With a smaller fraction of the background's cells, the fit is unreliable.
MIN_USABLE_FRACTION = 0.4
# A residual is an outlier above both: in standard deviations, and in log intensity, as no render is exact.
OUTLIER_Z_SCORE, MIN_OUTLIER_RESIDUAL = 7.0, 0.02
MAX_OUTLIER_ITERATIONS = 3
REFIT_FRAME_COUNT = 10
# A fit tolerates this multiple of the vibration, which is the decaying peak of the rotation between frames.
ROTATION_MARGIN_RATIO, VIBRATION_DECAY, MIN_VIBRATION_RAD = 2.0, 0.8, 1e-5
# A fit tolerates a translation of this fraction of the distance from the background's pose, over which the
# vignetting pattern keeps its shape. The limits are in corridor widths; the lower is a mount's vibration.
TRANSLATION_MARGIN_RATIO, MIN_TRANSLATION_MARGIN, MAX_TRANSLATION_MARGIN = 0.15, 0.001, 0.02


class FitCache:
    def __init__(self, model: Model, footprint: Footprint) -> None:
        self._model, self._footprint = model, footprint
        self._balance = self._gain = self._vibration_rad = self._translation_margin = 0.0
        self._is_translating = False
        self.reset()

    def reset(self) -> None:
        self._outlier_mask: Array = np.zeros(len(self._model.cells), bool)
        self._last_invalid_index = np.full(len(self._model.cells), -REFIT_FRAME_COUNT)
        self._frame_index = 0
        self._frame: SiteFrame | None = None
        self.invalidate()

    def invalidate(self) -> None:
        self._fit: SubspaceFit | None = None

    def solve_changes(
        self, frame: SiteFrame, valid: Array, changes: Array, lighting: int, learned_patterns: Array
    ) -> tuple[SubspaceFit, Solution, Array]:
        """Return the fit, its solution and the outlier mask. `changes[0]` is against the background."""
        self._frame_index += frame is not self._frame
        self._frame, self._lighting, self._learned_patterns = frame, lighting, learned_patterns
        previous_mask = self._outlier_mask
        fit, solution = self._solve_robustly(frame, self._get_fit(frame, valid), valid, changes)
        if self._is_translating and np.count_nonzero(self._outlier_mask > previous_mask):
            # A reused fit extrapolates to the border cells, so only a complete fit confirms a new outlier.
            self._outlier_mask = previous_mask
            mask = valid & ~previous_mask
            complete_fit = self._build_fit(frame, mask if _has_enough_cells(mask, valid) else valid)
            fit, solution = self._solve_robustly(frame, complete_fit, valid, changes)
        # Estimate these after outlier rejection, or an object in view would pass for a change of the lights.
        self._balance = min(max(float(solution.nuisance[0, BALANCE]), -1), 1)
        self._gain = float(changes[0] @ fit.normalized_weights)
        if not fit.disturbance.covers_change(self._balance, self._gain):
            fit, solution = self._solve_robustly(frame, self._build_fit(frame, fit.valid), valid, changes)
        return fit, solution, self._outlier_mask

    def _solve_robustly(
        self, frame: SiteFrame, fit: SubspaceFit, valid: Array, changes: Array
    ) -> tuple[SubspaceFit, Solution]:
        """Large outliers bias the fit and mask smaller ones, so rejection is iterated."""
        for remaining_count in reversed(range(MAX_OUTLIER_ITERATIONS)):
            solution = fit.solve_change(changes)
            outlier_mask = self._find_outliers(frame, fit, solution)
            inlier_mask = valid & ~outlier_mask
            has_changed = np.count_nonzero(inlier_mask & self._outlier_mask | fit.valid & outlier_mask)
            self._outlier_mask = outlier_mask
            if not (has_changed and remaining_count and _has_enough_cells(inlier_mask, valid)):
                break
            fit = self._build_fit(frame, inlier_mask)
        return fit, solution

    def _find_outliers(self, frame: SiteFrame, fit: SubspaceFit, solution: Solution) -> Array:
        residual = np.abs(solution.residual[0])
        is_large: Array = residual > MIN_OUTLIER_RESIDUAL
        if not np.count_nonzero(is_large):
            return is_large
        # Clamp the signal and the noise: a large object in view inflates both.
        signal = np.abs(self._model.subspace.basis @ solution.coefficients[0].astype(np.float32)).clip(0, 0.3)
        noise = min(solution.noise[0], 3 * frame.background.noise)
        min_residual = np.maximum(
            OUTLIER_Z_SCORE * noise * np.sqrt(fit.variance), MIN_OUTLIER_RESIDUAL + signal / 3
        )
        return np.asarray((residual > min_residual) & frame.cells.valid & frame.background.valid)

    def _get_fit(self, frame: SiteFrame, valid: Array) -> SubspaceFit:
        footprint = frame.cells.footprint
        self._update_margins(frame)
        self._last_invalid_index[~valid] = self._frame_index
        if (fit := self._fit) and self._frame_index % REFIT_FRAME_COUNT:
            rotation_rad, translation = self._measure_motion(footprint, fit.footprint)
            if (
                rotation_rad <= fit.disturbance.rotation_margin
                and translation <= self._translation_margin
                and not np.count_nonzero(fit.valid > valid)
            ):
                return fit
        stable_mask = valid & ~self._outlier_mask
        if self._vibration_rad:
            # Cells at the border of the image or of a saturated area alternate, and would force a refit.
            stable_mask &= self._last_invalid_index <= self._frame_index - REFIT_FRAME_COUNT
        if self._is_translating:
            # So would the cells that are about to leave the image.
            stable_mask &= _find_interior_cells(footprint, self._translation_margin / 2)
        return self._build_fit(frame, stable_mask if _has_enough_cells(stable_mask, valid) else valid)

    def _update_margins(self, frame: SiteFrame) -> None:
        footprint = frame.cells.footprint
        rotation_rad, translation = self._measure_motion(footprint, self._footprint)
        self._footprint = footprint
        distance_m = math.dist(footprint.camera.position, frame.background.pose[:3, 3])
        margin = TRANSLATION_MARGIN_RATIO * distance_m / self._model.site.corner.width
        self._translation_margin = min(max(margin, MIN_TRANSLATION_MARGIN), MAX_TRANSLATION_MARGIN)
        # Margins cost sensitivity, so a fit that the next frame cannot reuse has none.
        is_reusable = translation <= self._translation_margin
        self._is_translating = is_reusable and translation > MIN_TRANSLATION_MARGIN
        vibration_rad = max(rotation_rad, VIBRATION_DECAY * self._vibration_rad)
        self._vibration_rad = vibration_rad if is_reusable and vibration_rad > MIN_VIBRATION_RAD else 0.0

    def _measure_motion(self, footprint: Footprint, other: Footprint) -> tuple[float, float]:
        """Return the rotation in radians, and the translation in corridor widths."""
        if footprint is other:
            return 0.0, 0.0
        rotation_rad, translation_m = compute_pose_difference(footprint.camera.pose, other.camera.pose)
        return rotation_rad, translation_m / self._model.site.corner.width

    def _build_fit(self, frame: SiteFrame, valid: Array) -> SubspaceFit:
        footprint, background = frame.cells.footprint, frame.background
        rotation_margin = ROTATION_MARGIN_RATIO * self._vibration_rad
        disturbance = Disturbance(
            np.where(background.valid, background.radius2, footprint.radius2),
            max(compute_pose_difference(footprint.camera.pose, background.pose)[0], rotation_margin),
            background.compute_rms_distance(footprint.camera.pose) / self._model.site.corner.width,
            self._balance,
            self._gain,
            self._learned_patterns,
            rotation_margin,
        )
        self._fit = SubspaceFit(self._model.subspace, self._lighting, frame.cells, valid, disturbance)
        return self._fit


def _has_enough_cells(mask: Array, valid: Array) -> bool:
    return bool(np.count_nonzero(mask) >= MIN_USABLE_FRACTION * np.count_nonzero(valid))


def _find_interior_cells(footprint: Footprint, margin_rad: float) -> Array:
    """Return the mask of the cells that stay within `IMAGE_MARGIN` if they move by `margin_rad`."""
    intrinsics = footprint.camera.intrinsics
    centre = np.array([intrinsics.width - 1, intrinsics.height - 1])[:, None, None] / 2
    max_offset = centre + 0.5 - IMAGE_MARGIN * intrinsics.width - margin_rad * intrinsics.fx
    return np.asarray((np.abs(footprint.corners - centre) <= max_offset).all((0, 1)))
