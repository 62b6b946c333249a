"""Online estimates of the nuisances and the noise of an empty scene."""

from collections import deque

import numpy as np

from nlos_perception.arrays import Array

COMPONENT_COUNT = 20
BATCH_SIZE = 8
FORGETTING_TIME_S = 60.0
# The prior amplitude of each component, relative to its observed standard deviation.
AMPLITUDE_MARGIN = 1.5
# The first frames of an approach score as empty, so learning waits for the frames that follow them.
LEARNING_DELAY_S = 0.6
CLIP_Z_SCORE = 2.8


class IncrementalPca:
    """The principal components of a stream of changes, in bounded memory (a Frequent Directions sketch)."""

    def __init__(self, noise_std: Array) -> None:
        """Each cell is weighted by the inverse of its `noise_std`."""
        self._noise_std = noise_std.astype(np.float32)
        self._sketch = np.zeros((0, len(noise_std)), np.float32)
        self._batch: tuple[Array, ...] = ()
        self._sample_count = 0.0
        self._batch_duration_s = 0.0
        # Cells × patterns, each scaled to its prior amplitude. No array is modified in place, so
        # `copy.copy` takes a snapshot.
        self.patterns: Array = self._sketch.T

    def add_sample(self, change: Array, interval_s: float, is_immediate: bool = False) -> None:
        """With `is_immediate`, `change` enters `patterns` now and at full amplitude, whatever the history."""
        sample = np.where(np.isfinite(change), change / self._noise_std, 0).astype(np.float32)
        if is_immediate:
            sample *= np.float32(np.sqrt(max(self._sample_count / BATCH_SIZE, 1)))
        self._batch += (sample,)
        self._batch_duration_s += interval_s
        if is_immediate or len(self._batch) >= BATCH_SIZE:
            self._merge_batch()

    def _merge_batch(self) -> None:
        decay = float(np.exp(-self._batch_duration_s / FORGETTING_TIME_S))
        # The singular values span three orders of magnitude, so the Gram matrix needs float64.
        rows = np.vstack([self._sketch * decay**0.5, *self._batch], dtype=float)
        self._sample_count = decay * self._sample_count + len(self._batch)
        self._batch = ()
        self._batch_duration_s = 0.0
        eigenvectors = np.linalg.eigh(rows @ rows.T)[1][:, : -COMPONENT_COUNT - 1 : -1]
        self._sketch = (eigenvectors.T @ rows).astype(np.float32)
        linear = self._sketch * self._noise_std * np.float32(AMPLITUDE_MARGIN / np.sqrt(self._sample_count))
        # Light is additive, so strong components need higher-order terms in log intensity.
        self.patterns = np.vstack([linear, linear[:2] ** 2, linear[:1] * linear[1:2], linear[:1] ** 3]).T


class RunningVariance:
    """The variance about zero of z-scores in an empty scene. `std` is at least 1, the sensor's own noise."""

    def __init__(self, prior_std: Array | float, prior_weight_s: float) -> None:
        """`prior_std` has the weight of `prior_weight_s` seconds of samples."""
        self.variance: Array = np.square(prior_std)
        self._weight_s = prior_weight_s
        self.add_sample(0.0, 0.0)

    def clip_outliers(self, z_scores: Array) -> Array:
        """Return clipped magnitudes, so that a distant person does not inflate the variance."""
        return np.asarray(np.minimum(np.abs(z_scores), CLIP_Z_SCORE * self.std))

    def add_sample(self, z_scores: Array | float, interval_s: float) -> None:
        self._weight_s = min(self._weight_s + interval_s, FORGETTING_TIME_S / 4)
        self.variance = self.variance + interval_s / self._weight_s * (z_scores**2 - self.variance)
        self.std: Array = np.sqrt(np.maximum(self.variance, 1))


class DelayQueue[Item]:
    """Delays samples of an empty scene by `LEARNING_DELAY_S`, so that a detection can discard them."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, Item]] = deque()

    def push_item(self, time_s: float, item: Item) -> list[Item]:
        """Append `item`, and return the items whose delay has elapsed."""
        self._entries.append((time_s, item))
        released = []
        while time_s - self._entries[0][0] >= LEARNING_DELAY_S:
            released.append(self._entries.popleft()[1])
        return released

    def clear(self) -> None:
        self._entries.clear()
