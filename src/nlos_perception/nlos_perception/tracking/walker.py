"""Tracks a person in an occluded region, and predicts when they will pass its edge."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.scene_geometry import OccludedRegion
from nlos_perception.tracking.tracker import KalmanConfig, KalmanFilter, Track

KALMAN_CONFIG = KalmanConfig(
    acceleration_std=2.0,
    initial_speed_std=1.0,
    white_variance_fraction=0.1,
    bias_variance_fraction=0.0,
    constant_variance_fraction=1.1,
    latency_std_s=0.0,
)
TRACK_TIMEOUT_S = 0.5
# In m/s. A new track underestimates the speed, and a person who stands can set off at once.
MIN_APPROACH_SPEED = 1.3


class WalkerTrack:
    def __init__(self, track_id: int, time_s: float, position: Array, covariance: Array) -> None:
        self._time_s, self._filter = time_s, KalmanFilter(track_id, KALMAN_CONFIG, position, covariance)

    @property
    def track(self) -> Track:
        return self._filter.track

    def is_current(self, time_s: float) -> bool:
        return time_s - self._time_s <= TRACK_TIMEOUT_S

    def add_measurement(self, time_s: float, position: Array, covariance: Array) -> None:
        self._filter.update_track(time_s - self._time_s, position, covariance)
        self._time_s = time_s


def compute_time_to_exit(region: OccludedRegion, track: Track) -> float:
    """Return the seconds until `track` can pass the occluding edge, at its own speed or at a walk."""
    direction = region.directions[np.hypot(*(region.points - track.state[:2]).T).argmin()]
    depth_m = max(float((region.edge - track.state[:2]) @ direction), 0.0)
    return depth_m / max(float(track.state[2:] @ direction), MIN_APPROACH_SPEED)
