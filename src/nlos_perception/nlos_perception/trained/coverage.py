"""Maps of the hidden legs: where objects are detectable, and the expected position error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.trained.fit import DETECTION_THRESHOLD

# Noise of the nominal sensor after temporal averaging and background subtraction, relative to one frame.
NOMINAL_NOISE = 0.55


@dataclass(frozen=True)
class Coverage:
    """Grids of lightings × classes × rows (y) × columns (x), simulated with the nominal sensor."""

    origin: Array  # x and y of the grid's lowest corner, then the cell size, in metres
    significance: Array  # 10th percentile over objects, in standard deviations
    error: Array  # mean position error in metres; NaN where nothing was detected
    template_significance: Array  # per lighting, of the median template; the unit of `sensitivity`

    def get_covered_mask(self, lighting: int, sensitivity: float) -> Array:
        """Return rows × columns: where every class is detectable. `clear` applies to this area only."""
        mask: Array = self._min_significance[lighting] * sensitivity >= DETECTION_THRESHOLD
        return mask

    @cached_property
    def _min_significance(self) -> Array:
        return np.asarray(self.significance.min(1))

    @cached_property
    def centres(self) -> Array:
        """Rows × columns × (x, y)."""
        row_count, column_count = self.significance.shape[2:]
        centres: Array = self.origin[:2] + self.origin[2] * (np.mgrid[:column_count, :row_count].T + 0.5)
        return centres
