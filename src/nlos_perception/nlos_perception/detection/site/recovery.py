"""Estimates the effect of an object that was present while the background was acquired.

Each frame then shows the object's current effect minus its effect in the background. A network estimates the
latter from several frames; adding it back gives the change from an empty scene.
"""

from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.network import Network
from nlos_perception.trained.fit import SubspaceFit

# The network's input is the background, the newest frame, and randomly drawn keyframes.
SNAPSHOT_COUNT = 10
CONFIDENT_LOG_ODDS = 3.0
SMOOTHING = 0.04
# Frames without inference after the network has classified the background as empty.
SKIPPED_FRAME_COUNT = 3


def compute_snapshot_features(fit: SubspaceFit, snapshots: Array, noise: Array) -> tuple[Array, Array]:
    """Return the network's input and its scale, for stacks of coefficients that start with the background."""
    centred = snapshots - snapshots.mean(-2, keepdims=True)
    noise = np.broadcast_to(np.asarray(noise)[..., None], snapshots.shape[:-1])
    scale = np.sqrt((fit.compute_magnitude(centred, noise) ** 2).mean(-2, keepdims=True))
    return fit.compute_features(centred, noise, scale), scale[..., 0, :]


class BackgroundRecovery:
    """The estimate for one episode."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._rng = np.random.default_rng(0)
        self._occupied_log_odds = self._empty_log_odds = 0.0
        self._update_count = self._skip_count = 0
        self.offset: Array | float = 0.0  # coefficients of the object in the background

    @property
    def was_background_occupied(self) -> bool:
        return self._occupied_log_odds > CONFIDENT_LOG_ODDS

    @property
    def is_empty_now(self) -> bool:
        return self._empty_log_odds > CONFIDENT_LOG_ODDS

    def update_estimate(
        self, fit: SubspaceFit, keyframes: Sequence[Array], coefficients: Array, noise: Array
    ) -> None:
        if self._skip_count:
            self._skip_count -= 1
            return
        # The last keyframe shows the current position, and its noise would pass for motion.
        candidates = [*list(keyframes)[:-1], coefficients]
        drawn = [candidates[index] for index in self._rng.integers(len(candidates), size=SNAPSHOT_COUNT - 2)]
        snapshots = np.array([0 * coefficients, coefficients, *drawn])
        features, scale = compute_snapshot_features(fit, snapshots, noise)
        mean_change, empty_log_odds = (output[0] for output in self._network.run_inference(features[None]))
        if empty_log_odds[0] > CONFIDENT_LOG_ODDS and not self.was_background_occupied:
            self._skip_count = SKIPPED_FRAME_COUNT

        self._update_count += 1
        offset = mean_change * scale - snapshots.mean(0)
        self.offset += max(1 / self._update_count, SMOOTHING) * (offset - self.offset)
        background_log_odds, current_log_odds = empty_log_odds[:2].clip(
            -2 * CONFIDENT_LOG_ODDS, 2 * CONFIDENT_LOG_ODDS
        )
        self._occupied_log_odds += SMOOTHING * (-background_log_odds - self._occupied_log_odds)
        self._empty_log_odds += 2 * SMOOTHING * (current_log_odds - self._empty_log_odds)
