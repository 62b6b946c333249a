"""Class of the hidden object, accumulated over the frames of a track."""

from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import UNKNOWN
from nlos_perception.tracking.locator import ExponentialMean, PositionMeasurement
from nlos_perception.trained.model import Model

# Old frames decay with this time constant, because one object may replace another within a track.
TIME_CONSTANT_S = 2.0
# Errors are correlated between frames, so a track counts as at most this many independent samples.
MAX_EFFECTIVE_SAMPLES = 1.5
# Errors in the site file raise the probability of `unknown` for known objects, so it needs a high threshold.
MIN_UNKNOWN_PROBABILITY = 0.9
MIN_LOG_PROBABILITY = -8


@dataclass(frozen=True)
class Classification:
    """`probabilities` has one entry per class of the site, then one for `unknown`."""

    label: str
    probabilities: Array


class Classifier:
    def __init__(self, model: Model) -> None:
        self.labels = [*model.site.classes, UNKNOWN]
        self._log_probabilities = ExponentialMean(TIME_CONSTANT_S)

    def update_classification(self, measurement: PositionMeasurement) -> Classification:
        sample = np.maximum(measurement.log_probabilities, MIN_LOG_PROBABILITY)
        mean = self._log_probabilities.add_sample(sample, measurement.interval_s)
        odds = np.exp(mean * min(MAX_EFFECTIVE_SAMPLES, self._log_probabilities.weight))
        probabilities = odds / odds.sum()
        if probabilities[-1] > MIN_UNKNOWN_PROBABILITY:
            return Classification(UNKNOWN, probabilities)
        return Classification(self.labels[probabilities[:-1].argmax()], probabilities)
