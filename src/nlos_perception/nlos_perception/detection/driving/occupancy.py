"""The camera's evidence about each point of one occluded region."""

import math
from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.scene_geometry import OccludedRegion
from nlos_perception.tracking.tracker import Track

# The prior weight of a point falls with its distance from the exit, as a Gaussian of this width.
PRIOR_DEPTH_M = 1.8


@dataclass(frozen=True, eq=False)
class RegionOccupancy:
    """The arrays have one entry for each of `spot.points`."""

    spot: OccludedRegion
    log_likelihood_ratio: Array  # of a person walking at the point, against an empty region; 0 if unmeasured
    detection_probability: Array  # that a person walking at the point would have been detected
    is_motionless: Array  # the camera proves that nobody walks at the point now
    track: Track | None = None  # in the odometry frame
    due: float | None = None  # seconds until `track` can pass the region's edge

    @property
    def log_odds(self) -> float:
        return compute_log_odds(self.spot, self.log_likelihood_ratio)


def compute_log_odds(region: OccludedRegion, log_ratios: Array) -> float:
    """Return the log likelihood ratio of a walker anywhere in `region` to an empty region."""
    return math.log(compute_prior(region) @ np.exp(log_ratios) + 1e-30)


def compute_prior(region: OccludedRegion) -> Array:
    weights = np.exp(-0.5 * np.square(region.exit_distances_m / PRIOR_DEPTH_M)) + 1e-9
    return np.asarray(weights / weights.sum())
