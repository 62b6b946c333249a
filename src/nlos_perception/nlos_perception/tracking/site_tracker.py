"""Tracks and class of the hidden objects at a site, from the features of each frame."""

import math
from dataclasses import dataclass
from itertools import count, permutations

from nlos_perception.arrays import Array
from nlos_perception.tracking.classifier import Classification, Classifier
from nlos_perception.tracking.locator import Locator, PositionMeasurement
from nlos_perception.tracking.tracker import POSITION, VELOCITY, KalmanConfig, KalmanFilter, Track
from nlos_perception.trained.model import Model

# Tracks are ranked by their predicted distance from the junction after this time.
PREDICTION_HORIZON_S = 0.3


@dataclass(frozen=True)
class TrackingResult:
    tracks: tuple[Track, ...]  # in the site's frame, most urgent first
    classification: Classification
    measurement: PositionMeasurement


def build_kalman_config(corridor_width_m: float) -> KalmanConfig:
    """Return the filter settings for the locator network. Speeds scale with the corridor's width."""
    return KalmanConfig(
        acceleration_std=0.6 * corridor_width_m,
        initial_speed_std=0.5 * corridor_width_m,
        # The fractions sum to less than 1 because training inflates the covariance to 97% coverage.
        white_variance_fraction=0.1,
        bias_variance_fraction=0.5,
        constant_variance_fraction=0.2,
        # Temporal averaging delays a moving object by up to two frames.
        latency_std_s=0.06,
    )


class SiteTracker:
    """Runs the locator network once per frame, for both the Kalman filters and the classifier."""

    def __init__(self, model: Model) -> None:
        self._locator = Locator.from_model(model)
        self._classifier = Classifier(model)
        self.class_labels = self._classifier.labels
        self._corner = model.site.corner
        self._config = build_kalman_config(self._corner.width)
        self._track_ids = count(1)
        self._filters: list[KalmanFilter] = []

    def update_tracks(self, stamp: int, features: Array) -> TrackingResult:
        """Process the `features` of a frame whose status is `object`. `stamp` is in nanoseconds."""
        measurement = self._locator.measure_position(stamp, features)
        tracks = self.filter_measurement(measurement)
        return TrackingResult(tracks, self._classifier.update_classification(measurement), measurement)

    def filter_measurement(self, measurement: PositionMeasurement) -> tuple[Track, ...]:
        """Update one filter per measured position, and return the tracks, most urgent first."""
        matches = self._associate_filters(measurement)
        self._filters = []
        for match, position, covariance in zip(
            matches, measurement.positions, measurement.covariances, strict=True
        ):
            if match and measurement.interval_s:
                match.update_track(measurement.interval_s, position, covariance)
            self._filters.append(
                match or KalmanFilter(next(self._track_ids), self._config, position, covariance)
            )
        tracks = [kalman_filter.track for kalman_filter in self._filters]
        return tuple(sorted(tracks, key=self._predict_depth) if len(tracks) > 1 else tracks)

    def _associate_filters(self, measurement: PositionMeasurement) -> tuple[KalmanFilter | None, ...]:
        """Return the filter of each position (None for a new object) that minimizes the total distance."""
        positions = measurement.positions.tolist()
        candidates: list[KalmanFilter | None] = [*self._filters] if measurement.interval_s else []
        candidates += [None] * (len(positions) - len(candidates))

        def compute_cost(assignment: tuple[KalmanFilter | None, ...]) -> float:
            pairs = zip(assignment, positions, strict=True)
            return sum(math.dist(match.state[POSITION].tolist(), xy) for match, xy in pairs if match)

        return min(permutations(candidates, len(positions)), key=compute_cost)

    def _predict_depth(self, track: Track) -> float:
        position = track.state[POSITION] + PREDICTION_HORIZON_S * track.state[VELOCITY]
        return float(self._corner.compute_hidden_depth(position))
