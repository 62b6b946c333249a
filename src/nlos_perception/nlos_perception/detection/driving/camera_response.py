"""The changes that are the same function of a cell throughout a drive, learned by recursive least squares.

They are vignetting, the tone curve's share of a change of exposure, the mean gloss of floor and walls, and
the light that the robot's body takes.
"""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.driving.reflection import (
    compute_fresnel_terms,
    compute_robot_shading,
    compute_view_cosines,
)
from nlos_perception.detection.motion import CORRELATION_TIME_S, Match
from nlos_perception.detection.nuisance import NuisanceGroup

MID_GREY = 0.25
MEMORY_S = 300.0
# The prior standard deviation of each term's coefficient, in the order of `_build_terms`, then of the gain.
VIGNETTING_STDS = (1, 1, 0.5, 0.02, 0.02, 0.2, 0.1)
GLOSS_STDS = (0.5, 0.3, 0.3, 0.2, 0.1, 0.03, 0.03)
ROBOT_STD, TONE_STDS = 0.5, (0.2, 0.1, 0.03)
TERM_STDS = np.array([*VIGNETTING_STDS, *GLOSS_STDS, ROBOT_STD, *TONE_STDS])
MIN_WALL_CELL_COUNT = 6


class CameraResponse:
    def __init__(self) -> None:
        self._information, self._score = np.zeros((len(TERM_STDS),) * 2), np.zeros(len(TERM_STDS))
        self._covariance, self._learned_s = np.eye(len(TERM_STDS)), 0.0

    def remove_response(self, cells: CellObservation) -> tuple[Array, float, NuisanceGroup]:
        """Return the remaining change, the change of exposure, and the uncertainty of what was removed."""
        assert cells.normals is not None
        levels = cells.log_intensity - np.log(MID_GREY)
        terms = TERM_STDS[:, None] * np.array([*_build_terms(cells, levels), levels, levels**2, levels**3])
        coefficients, tone = self._covariance @ self._score, slice(-len(TONE_STDS), None)
        residual = cells.change - coefficients[: tone.start] @ terms[: tone.start]
        is_wall = cells.normals[:, 2] == 0
        gain = float(np.median(residual[is_wall] if is_wall.sum() >= MIN_WALL_CELL_COUNT else residual))
        terms[tone] *= gain
        self._terms, self._change = terms, cells.change - gain
        uncertainty = NuisanceGroup("camera response", np.linalg.cholesky(self._covariance).T @ terms)
        return self._change - coefficients @ terms, gain, uncertainty

    def learn_response(self, match: Match, interval_s: float) -> None:
        """`match` belongs to the last call of `remove_response`."""
        identity, weighted = np.eye(len(TERM_STDS)), match.covariance.apply_precision(self._terms)
        # The covariance already holds the uncertainty of these terms, which must not count twice.
        weighted = np.linalg.solve(identity - weighted @ self._terms.T @ self._covariance, weighted)
        self._learned_s += interval_s
        decay = np.exp(-interval_s / min(MEMORY_S, CORRELATION_TIME_S + self._learned_s))
        weight = interval_s / CORRELATION_TIME_S / max(float(match.reduced_chi_square), 1)
        information = weighted @ self._terms.T
        self._information = decay * self._information + weight * (information + information.T) / 2
        self._score = decay * self._score + weight * weighted @ self._change
        self._covariance = np.linalg.inv(self._information + identity)


def _build_terms(cells: CellObservation, levels: Array) -> list[Array]:
    assert cells.normals is not None
    rays, earlier_rays = cells.covariates["rays"].T, cells.covariates["earlier_rays"].T
    radial = cells.covariates["radial_changes"]
    vignetting = [*radial, *rays - earlier_rays, radial[0] * levels, radial[0] * levels**2]
    (cosines, earlier_cosines), fresnel = (
        compute_view_cosines(cells),
        np.subtract(*compute_fresnel_terms(cells)),
    )
    tilt, is_floor = cosines - earlier_cosines, cells.normals[:, 2]
    floor_gloss = is_floor * np.array([fresnel, tilt, tilt * cosines, tilt * np.exp(-levels).clip(0.3, 3)])
    wall_gloss = (1 - is_floor) * np.array([fresnel, tilt, tilt * cosines])
    return [*vignetting, *floor_gloss, *wall_gloss, compute_robot_shading(cells)]
