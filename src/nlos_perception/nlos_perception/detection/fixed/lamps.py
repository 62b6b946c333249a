"""Learns the patterns of lamps and windows, so that the matched filter ignores them.

A light source changes the image by one fixed pattern, over a wide area. A moving person's pattern changes.
"""

import numpy as np

from nlos_perception.arrays import Array

MAX_PATTERN_COUNT = 6
MIN_AREA_FRACTION = 0.2
# Two consecutive changes come from one light source if their correlation, corrected for noise, exceeds this.
MIN_CORRELATION = 0.96
MIN_SIGNAL_TO_NOISE_RATIO = 0.5
# A new pattern refines a known one if they correlate this well.
MIN_MERGE_CORRELATION = 0.72
# Weight of the known pattern in a refinement, relative to the new sample's, at most.
MAX_HISTORY_WEIGHT = 20.0


class LampModel:
    def __init__(self) -> None:
        # Each is a sum of changes, weighted by their amplitudes. The most recently refined is last.
        self._sums: list[Array] = []

    @property
    def patterns(self) -> list[Array]:
        """Each has an RMS of 1."""
        return [total / np.sqrt(np.mean(total**2)) for total in self._sums]

    def learn_change(self, first: Array, second: Array, weights: Array) -> None:
        """Learn two consecutive changes (rows × columns) if they are from one light source.

        `weights` are the blocks' inverse variances.
        """
        total_weight = weights.sum() + 1e-9
        first, second = (change - np.vdot(change, weights) / total_weight for change in (first, second))
        whitened = [change * np.sqrt(weights) for change in (first, second)]
        # Products of adjacent blocks estimate the energy of a smooth signal without that of the noise.
        energies = [multiply_neighbors(change, change) for change in whitened]
        noises = [np.vdot(change, change) - energy for change, energy in zip(whitened, energies, strict=True)]
        if min(energies) <= max(noises) * MIN_SIGNAL_TO_NOISE_RATIO:
            return
        correlation = multiply_neighbors(*whitened) / np.sqrt(energies[0] * energies[1])
        power = first * second * np.sign(correlation) * (weights > 0)
        area = power.sum() ** 2 / (multiply_neighbors(power, power) + 1e-30)
        if abs(correlation) < MIN_CORRELATION or area < MIN_AREA_FRACTION * np.count_nonzero(weights):
            return
        self._add_pattern(((first + np.sign(correlation) * second) * (weights > 0)).ravel(), weights.ravel())

    def _add_pattern(self, change: Array, weights: Array) -> None:
        norm = np.sqrt(change**2 @ weights)
        sample = change * norm
        for index, total in enumerate(self._sums):
            total_norm = np.sqrt(total**2 @ weights) + 1e-30
            correlation = (change * total) @ weights / (norm * total_norm)
            if abs(correlation) > MIN_MERGE_CORRELATION:
                sample = np.sign(correlation) * sample + total * min(
                    MAX_HISTORY_WEIGHT * norm**2 / total_norm, 1
                )
                del self._sums[index]
                break
        self._sums = [*self._sums[1 - MAX_PATTERN_COUNT :], sample]


def multiply_neighbors(first: Array, second: Array) -> float:
    """Return the inner product of two grids that are offset by one row, averaged over both directions."""
    return float(np.vdot(first[1:], second[:-1]) + np.vdot(first[:-1], second[1:])) / 2
