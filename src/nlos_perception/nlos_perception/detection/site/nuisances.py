"""Removes changes that are not objects from a comparison, by learning them or by requesting a relight.

`occupant_change` is the change of each cell by whoever is known to be present; all zero if nobody is.
"""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.history import MOTION_BASELINE_S
from nlos_perception.detection.site.comparison import (
    FLICKER,
    FRAME,
    LAG_1,
    LAG_2,
    MOTION,
    Comparison,
    FrameComparator,
)
from nlos_perception.detection.site.likelihood import LikelihoodRatioTest, NuisanceHypotheses
from nlos_perception.detection.site.policy import STRONG_Z_SCORE
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.trained.model import Model
from nlos_perception.trained.nuisances import BALANCE

# A step of the light within this interval of the last one is learned as a pattern instead of causing a
# relight, unless its RMS log intensity exceeds LARGE_STEP.
MIN_RELIGHT_INTERVAL_S, LARGE_STEP = 1.0, 0.1
# A larger step of the flashlight relative to the lamps leaves the fit too little sensitivity.
MAX_BALANCE_STEP = 0.3
# A step of the light is smooth. More outliers indicate an object in view.
MAX_OUTLIER_FRACTION = 0.1
# Values of `margin` for the likelihood ratio test.
DEFAULT_MARGIN = 0.025
RETEST_MARGIN = 0.05  # against an object that has already been detected
OCCUPIED_MARGIN = 0.1  # the motion of several people matches no single template
WITH_OBJECT_MARGIN = 0.3
RETEST_INTERVAL_S = 0.2


class NuisanceRejector:
    def __init__(self, model: Model, comparator: FrameComparator, thresholds: Thresholds) -> None:
        self._model, self._comparator, self._thresholds = model, comparator, thresholds
        self._hypotheses: NuisanceHypotheses | None = None
        self._tested_comparison: Comparison | None = None
        self._tests: dict[int, LikelihoodRatioTest] = {}  # by row of `_tested_comparison`
        self._relight_time_s = self._occupied_time_s = self._retest_time_s = -np.inf
        self.learned_significance = 0.0  # of the strongest nuisance in the last frame

    def reject_nuisances(self, comparison: Comparison, occupant_change: Array, time_s: float) -> Comparison:
        """Learn the rows that a nuisance explains, and return the comparison recomputed."""
        comparator, thresholds = self._comparator, self._thresholds
        self.learned_significance = 0.0
        if is_occupied := bool(occupant_change.any()):
            self._occupied_time_s = time_s
        was_occupied = time_s - self._occupied_time_s < 2 * MOTION_BASELINE_S
        margin = OCCUPIED_MARGIN if was_occupied else DEFAULT_MARGIN

        # An object cannot arrive and leave within two frames.
        is_alternating = comparison.peak_scores[FLICKER] > comparison.peak_scores[LAG_2]
        if (
            is_alternating
            and comparison.significance[FLICKER] > thresholds.suspect
            and len(comparator.history) > 2
        ):
            comparison = comparator.add_nuisance(comparison, comparison.changes[FLICKER])
        is_abrupt = 3 * comparison.significance[LAG_1] > comparison.significance[MOTION]
        if is_abrupt and self._is_nuisance(comparison, LAG_1, was_occupied, DEFAULT_MARGIN):
            comparison = comparator.add_nuisance(comparison, comparison.changes[LAG_1])
        if self._is_nuisance(comparison, MOTION, was_occupied, margin):
            comparison = comparator.add_nuisance(comparison, comparison.changes[MOTION])

        # While an occupant moves, `occupant_change` is one frame old, so the tests above suffice.
        row, motion = comparison.presence_row, comparison.significance[MOTION]
        if is_occupied and motion > thresholds.detect:
            return comparison
        if self._is_nuisance(comparison, row, is_occupied, margin, occupant_change if is_occupied else None):
            return comparator.add_nuisance(comparison, comparison.changes[row] - occupant_change)

        # A stationary occupant may have been a light all along.
        is_stationary = motion < thresholds.suspect and comparison.presence_significance > thresholds.detect
        if is_occupied and is_stationary and not 0 <= time_s - self._retest_time_s < RETEST_INTERVAL_S:
            self._retest_time_s = time_s
            if self._is_nuisance(comparison, row, False, RETEST_MARGIN):
                return comparator.add_nuisance(comparison, comparison.changes[row])
        return comparison

    def detect_relight(self, comparison: Comparison, occupant_change: Array, time_s: float) -> Array | None:
        """Return `occupant_change` under the new illumination if that has changed abruptly, else None."""
        is_occupied = bool(occupant_change.any())
        if len(self._comparator.history) == 1 and comparison.significance[FRAME] > self._thresholds.suspect:
            # The change happened unobserved, so only its shape separates the light from an object.
            test = self._run_test(comparison, FRAME, occupant_change)
            has_object = test.object_significance > self._thresholds.detect
            if has_object and test.exceeds_gain(test.arrival_gain, WITH_OBJECT_MARGIN, with_object=True):
                return np.asarray(occupant_change + test.object_change)
            object_gain = max(test.arrival_gain, test.departure_gain * is_occupied)
            return occupant_change if test.exceeds_gain(object_gain, DEFAULT_MARGIN) else None
        if np.count_nonzero(comparison.outlier_mask) > MAX_OUTLIER_FRACTION * len(comparison.outlier_mask):
            return None
        step = comparison.changes[LAG_1]
        is_isolated = time_s - self._relight_time_s > MIN_RELIGHT_INTERVAL_S
        is_switched = (
            comparison.significance[LAG_1] > STRONG_Z_SCORE
            and (is_isolated or comparison.remove_exposure(step).std() > LARGE_STEP)
            and self._is_nuisance(comparison, LAG_1, is_occupied, DEFAULT_MARGIN)
        )
        if not (is_switched or abs(comparison.solution.nuisance[LAG_1, BALANCE]) > MAX_BALANCE_STEP):
            return None
        self._relight_time_s = time_s
        return np.asarray(occupant_change * np.exp(-step))

    def test_presence(self, comparison: Comparison) -> LikelihoodRatioTest:
        """Return the test of the change against the background."""
        return self._run_test(comparison, comparison.presence_row)

    def _is_nuisance(
        self, comparison: Comparison, row: int, is_occupied: bool, margin: float, offset: Array | None = None
    ) -> bool:
        if comparison.significance[row] <= self._thresholds.suspect:
            return False
        test = self._run_test(comparison, row, offset)
        if is_nuisance := test.is_nuisance(margin, is_occupied):
            self.learned_significance = max(self.learned_significance, test.nuisance_gain**0.5)
        return is_nuisance

    def _run_test(self, comparison: Comparison, row: int, offset: Array | None = None) -> LikelihoodRatioTest:
        """Test the change of `row` minus `offset`."""
        change, noise = comparison.changes[row], float(comparison.solution.noise[row])
        if offset is not None:
            return LikelihoodRatioTest(self._get_hypotheses(comparison), change - offset, noise)
        if comparison is not self._tested_comparison:
            self._tested_comparison, self._tests = comparison, {}
        if row not in self._tests:
            self._tests[row] = LikelihoodRatioTest(self._get_hypotheses(comparison), change, noise)
        return self._tests[row]

    def _get_hypotheses(self, comparison: Comparison) -> NuisanceHypotheses:
        """They are costly to set up, so they outlast refits that keep the learned patterns and the cells."""
        hypotheses, fit = self._hypotheses, comparison.fit
        if not (
            hypotheses
            and hypotheses.fit.disturbance.learned_patterns is fit.disturbance.learned_patterns
            and (hypotheses.fit.valid <= fit.valid).all()
        ):
            rendered_modes = self._model.nuisance_modes[self._comparator.lighting]
            hypotheses = self._hypotheses = NuisanceHypotheses(
                fit, self._model.subspace.basis, rendered_modes
            )
        return hypotheses
