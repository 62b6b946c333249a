"""Per-frame position and class measurements from a site's networks."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.network import Network
from nlos_perception.trained.model import Model

# A longer gap between measurements starts a new track.
TRACK_TIMEOUT_S = 0.12
# Embeddings of previous tracks that the corrector receives; the limit per track keeps one from dominating.
MAX_EMBEDDINGS, MAX_EMBEDDINGS_PER_TRACK = 40, 6
# The largest number of people that the counter resolves.
MAX_COUNT = 3
COUNT_TIME_CONSTANT_S = 1.0
# Log-odds added per count: groups of three are rare in training, and one person must not flicker into two.
COUNT_LOG_PRIOR = (0.0, -0.1, 0.35)
MIN_COUNT_LOG_PROBABILITY = -4


@dataclass(frozen=True)
class PositionMeasurement:
    """The networks' output for one frame, before filtering."""

    interval_s: float | None  # since the track's previous measurement; None starts a new track
    positions: Array  # objects × 2
    covariances: Array  # objects × 2 × 2
    log_probabilities: Array  # the site's classes, then `unknown`


class ExponentialMean:
    """Mean of irregularly timed samples, whose weights decay with `time_constant_s`."""

    def __init__(self, time_constant_s: float) -> None:
        self._time_constant_s = time_constant_s
        self._total: Array | float = 0.0
        self.weight = 0.0

    def add_sample(self, sample: Array, interval_s: float | None) -> Array:
        """Return the updated mean. `interval_s=None` discards all previous samples."""
        decay = math.exp(-interval_s / self._time_constant_s) if interval_s else 0.0
        self.weight = decay * self.weight + 1
        self._total = total = decay * self._total + sample
        return total / self.weight


class Locator:
    """Runs the locator, or the corrector that contains it, on each frame whose status is `object`.

    The corrector's second input concatenates two sums of embeddings: over all stored measurements, and over
    the current track. Each sum ends with its number of terms.
    """

    def __init__(self, network: Network, has_corrector: bool, counter: Network | None = None) -> None:
        self._network, self._has_corrector, self._counter = network, has_corrector, counter
        self._count_log_probabilities = ExponentialMean(COUNT_TIME_CONSTANT_S)
        self._previous_embeddings: deque[Array] = deque(maxlen=MAX_EMBEDDINGS)
        self._track_embeddings: deque[Array] = deque(maxlen=MAX_EMBEDDINGS_PER_TRACK)
        self._previous_sum = self._zero_embedding = np.zeros(network.output_widths[-1] + 1, np.float32)
        self._last_stamp = 0
        self._embedding_position = np.zeros(2)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        manifest = model.manifest
        network = model.load_network("corrector" if manifest.has_corrector else "locator")
        counter = model.load_network("counter") if manifest.has_counter else None
        return cls(network, manifest.has_corrector, counter)

    def measure_position(self, stamp: int, features: Array) -> PositionMeasurement:
        interval_s = (stamp - self._last_stamp) / 1e9
        self._last_stamp = stamp
        continues_track = 0 < interval_s <= TRACK_TIMEOUT_S
        if not continues_track:
            self._previous_embeddings.extend(self._track_embeddings)
            self._track_embeddings.clear()
            self._previous_sum = sum(self._previous_embeddings, self._zero_embedding)
        inputs = [features[None]]
        if self._has_corrector:
            # Skip the newest embedding: it is from the same position, so it shares this frame's errors.
            track_sum = sum(list(self._track_embeddings)[:-1], self._zero_embedding)
            inputs.append(np.concatenate([self._previous_sum + track_sum, track_sum])[None])
        outputs = self._network.run_inference(*inputs)
        positions, covariances, log_probabilities = (output.astype(float) for output in outputs[:3])
        measurement = PositionMeasurement(
            interval_s if continues_track else None, positions, covariances, log_probabilities[0]
        )
        if self._counter:
            measurement = self._count_objects(self._counter, features, measurement)
        if self._has_corrector and len(measurement.positions) == 1:
            self._store_embedding(np.append(outputs[3][0], np.float32(1)), positions[0], covariances[0])
        return measurement

    def _count_objects(
        self, counter: Network, features: Array, measurement: PositionMeasurement
    ) -> PositionMeasurement:
        """Replace the single position if the counter, averaged over recent frames, finds several."""
        outputs = counter.run_inference(features[None])
        log_probabilities, positions, position_std = (output[0].astype(float) for output in outputs)
        sample = np.maximum(log_probabilities, MIN_COUNT_LOG_PROBABILITY)
        mean = self._count_log_probabilities.add_sample(sample, measurement.interval_s)
        count = 1 + int(np.argmax(mean + COUNT_LOG_PRIOR))
        if count == 1:
            return measurement
        covariances = position_std[count - 1, :count, None, None] ** 2 * np.eye(2)
        return replace(measurement, positions=positions[count - 1, :count], covariances=covariances)

    def _store_embedding(self, embedding: Array, position: Array, covariance: Array) -> None:
        """Within three standard deviations of a position, keep only the newest, least noisy embedding."""
        distance = math.dist(position, self._embedding_position)
        if self._track_embeddings and distance**2 <= 9 * covariance.trace():
            self._track_embeddings[-1] = embedding
        else:
            self._track_embeddings.append(embedding)
            self._embedding_position = position
