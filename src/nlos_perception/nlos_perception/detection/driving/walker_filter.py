"""Track-before-detect: accumulates each walker's evidence along its way out of the occluded region."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.driving.walkers import SPACING_M, WALKING_SPEED, Walkers

# The noise of the changes is correlated over about this time, so a frame counts as a fraction of a sample.
SAMPLE_TIME_S = 0.2
# Evidence fades with this time constant, because people start, stop and turn.
MEMORY_S = 0.5
# The templates are too coarse to support larger values.
MAX_LOG_RATIO = 10.0


class WalkerEvidence(NamedTuple):
    """One entry per walker."""

    log_ratios: Array  # of the likelihood of this walker to that of an empty region
    information: Array  # the squared signal-to-noise ratio of this walker at unit contrast


class WalkerFilter:
    def __init__(self) -> None:
        self._previous: tuple[Walkers, Array] | None = None

    def clear(self) -> None:
        self._previous = None

    def add_measurement(
        self, walkers: Walkers, measurement: WalkerEvidence, interval_s: float
    ) -> WalkerEvidence:
        ratios, information = self._predict_state(walkers, interval_s)
        weight = min(interval_s / SAMPLE_TIME_S, 1)
        log_ratios = np.minimum(np.log(ratios) + weight * measurement.log_ratios, 30)
        information = information + weight * measurement.information
        self._previous = (
            walkers,
            np.array([np.exp(log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)), information]),
        )
        return WalkerEvidence(log_ratios, information)

    def _predict_state(self, walkers: Walkers, interval_s: float) -> Array:
        """Return the likelihood ratios and the information, after the walkers have moved for `interval_s`."""
        prior = np.array([[1.0], [0.0]])
        if self._previous is None:
            return prior.repeat(len(walkers.keys), 1)
        previous_walkers, state = self._previous
        # Index -1 selects the prior.
        state = np.hstack([state, prior])
        here = state[:, previous_walkers.find_indices(walkers.positions)]
        behind = state[:, previous_walkers.find_indices(walkers.positions - SPACING_M * walkers.directions)]
        moved = here + min(WALKING_SPEED * interval_s / SPACING_M, 1) * (behind - here)
        return np.asarray(prior + np.exp(-interval_s / MEMORY_S) * (moved - prior))
