"""The Kalman filter that turns position measurements into a track."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from nlos_perception.arrays import Array

# Correlation time of the Gauss-Markov measurement bias.
BIAS_TIME_CONSTANT_S = 0.3
# An innovation with a larger squared Mahalanobis distance reinitializes the filter.
GATE_THRESHOLD = 25.0
# The squared Mahalanobis distance that contains 95% of a two-dimensional Gaussian.
ELLIPSE_95 = 5.991

POSITION, VELOCITY, BIAS = slice(0, 2), slice(2, 4), slice(4, 6)
# measurement = position + bias + white noise
MEASUREMENT_MATRIX = np.eye(2, 6) + np.eye(2, 6, k=4)


@dataclass(frozen=True)
class KalmanConfig:
    """The motion model, and the split of each measurement's covariance by correlation time."""

    acceleration_std: float  # root of the white acceleration's spectral density, in m/s^1.5
    initial_speed_std: float  # m/s
    white_variance_fraction: float  # independent between frames
    bias_variance_fraction: float  # correlated over BIAS_TIME_CONSTANT_S
    constant_variance_fraction: float  # not reducible by filtering; added to the reported covariance
    latency_std_s: float  # timing error of a measurement; adds variance along the velocity


@dataclass(frozen=True)
class Track:
    """`state` is (x, y, vx, vy) in metres and m/s; `covariance` is 4 × 4."""

    state: Array
    covariance: Array
    id: int = 0

    def compute_squared_mahalanobis(self, points: Array, extra_covariance: Array | float = 0.0) -> Array:
        """Return each point's squared distance under the position covariance plus `extra_covariance`."""
        residual = points - self.state[POSITION]
        precision = np.linalg.inv(self.covariance[POSITION, POSITION] + extra_covariance)
        squared_distance: Array = (residual @ precision * residual).sum(-1)
        return squared_distance

    def compute_ellipse(self, point_count: int = 33) -> Array:
        """Return the 95% confidence ellipse of the position as a closed polygon."""
        angles = np.linspace(0, 2 * np.pi, point_count)
        cholesky_factor = np.linalg.cholesky(ELLIPSE_95 * self.covariance[POSITION, POSITION])
        polygon: Array = self.state[POSITION] + np.c_[np.cos(angles), np.sin(angles)] @ cholesky_factor.T
        return polygon


@lru_cache(maxsize=64)
def build_motion_model(interval_s: float, acceleration_std: float) -> tuple[Array, Array, float]:
    """Return the transition matrix, the process noise, and the fraction of the bias variance that is new."""
    dt = interval_s
    bias_decay = math.exp(-dt / BIAS_TIME_CONSTANT_S)
    transition = np.kron([[1, dt, 0], [0, 1, 0], [0, 0, bias_decay]], np.eye(2))
    process_noise = np.kron([[dt**3 / 3, dt**2 / 2, 0], [dt**2 / 2, dt, 0], [0, 0, 0]], np.eye(2))
    return transition, process_noise * acceleration_std**2, 1 - bias_decay**2


class KalmanFilter:
    """Constant-velocity filter with coloured measurement noise. The state is position, velocity and bias."""

    def __init__(self, track_id: int, config: KalmanConfig, position: Array, covariance: Array) -> None:
        self.track_id, self.config = track_id, config
        self.initialize_state(position, covariance)

    @property
    def track(self) -> Track:
        latency_error = self.config.latency_std_s * self.state[VELOCITY]
        constant_covariance = self.config.constant_variance_fraction * self._measurement_covariance
        covariance = self.covariance[:4, :4].copy()
        covariance[POSITION, POSITION] += constant_covariance + np.outer(latency_error, latency_error)
        return Track(self.state[:4], covariance, self.track_id)

    def update_track(self, interval_s: float, position: Array, covariance: Array) -> None:
        """Process a measured `position` and its `covariance`, taken `interval_s` after the previous one."""
        self.predict_state(interval_s, covariance)
        if self.correct_state(position, covariance) >= GATE_THRESHOLD:
            self.initialize_state(position, covariance)

    def initialize_state(self, position: Array, measurement_covariance: Array) -> None:
        white, bias = self.config.white_variance_fraction, self.config.bias_variance_fraction
        # The initial position error equals the measurement error, so it is anticorrelated with the bias.
        fractions = [[white + bias, 0, -bias], [0, 0, 0], [-bias, 0, bias]]
        self.state = np.append(position, np.zeros(4))
        self.covariance = np.kron(fractions, measurement_covariance)
        self.covariance[VELOCITY, VELOCITY] = np.eye(2) * self.config.initial_speed_std**2
        self._measurement_covariance = measurement_covariance

    def predict_state(self, interval_s: float, measurement_covariance: Array) -> None:
        """Propagate position, velocity and the Gauss-Markov measurement bias by `interval_s`."""
        motion_model = build_motion_model(round(interval_s, 5), self.config.acceleration_std)
        transition, process_noise, bias_noise_fraction = motion_model
        bias_covariance = self.config.bias_variance_fraction * measurement_covariance
        self.state = transition @ self.state
        self.covariance = transition @ self.covariance @ transition.T + process_noise
        self.covariance[BIAS, BIAS] += bias_noise_fraction * bias_covariance

    def correct_state(self, position: Array, measurement_covariance: Array) -> float:
        """Apply the measurement update, and return the innovation's squared Mahalanobis distance."""
        innovation = position - MEASUREMENT_MATRIX @ self.state
        cross_covariance = MEASUREMENT_MATRIX @ self.covariance
        measurement_noise = self.config.white_variance_fraction * measurement_covariance
        innovation_precision = cv2.invert(cross_covariance @ MEASUREMENT_MATRIX.T + measurement_noise)[1]
        gain = cross_covariance.T @ innovation_precision
        covariance = self.covariance - gain @ cross_covariance
        self.state = self.state + gain @ innovation
        # Symmetrize: rounding errors would otherwise grow from frame to frame.
        self.covariance = (covariance + covariance.T) / 2
        self._measurement_covariance = measurement_covariance
        return float(innovation @ innovation_precision @ innovation)
