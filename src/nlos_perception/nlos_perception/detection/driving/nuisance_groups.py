"""Everything but a hidden person that changes the cells of a driving camera.

Each cause is a Gaussian random field times a known pattern. The fields' variances are learned online.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.driving.camera_response import MID_GREY
from nlos_perception.detection.driving.reflection import (
    compute_fresnel_terms,
    compute_robot_shading,
    get_camera_positions,
)
from nlos_perception.detection.nuisance import NuisanceGroup

# The standard deviations below hold for this travel between the views, and for cells at this range.
REFERENCE_TRAVEL_M, REFERENCE_RANGE_M = 0.5, 3.0
# Lamps behind the robot cast its shadow up to this height, and about this far to each side.
SHADOW_TOP_M, SHADOW_LANE_M = 1.2, 0.6
# Without a scan to the rear, someone is assumed to follow at this distance.
FOLLOWER_DISTANCE_M = 1.5
PERSON_RANGE_M = 4.0
# A person behind the robot whom the scan no longer finds within this distance still counts for this long.
SAME_PERSON_DISTANCE_M, PERSON_TIMEOUT_S = 1.0, 2.0
EXPOSURE_STD = 0.03


class PeopleInView:
    def __init__(self) -> None:
        self._sightings = np.zeros((0, 3))  # x, y and time

    def update_positions(self, cells: CellObservation, time_s: float) -> Array:
        """Return the positions (n × 2) of everyone who is, or may be, near the robot without being hidden."""
        assert cells.camera_pose is not None
        positions, known = cells.covariates["moving_objects"], self._sightings
        distances_m = np.linalg.norm(known[:, None, :2] - positions, axis=2).min(1, initial=np.inf)
        # Someone who is lost ahead of the camera has become a hidden person.
        is_behind = (known[:, :2] - cells.camera_pose[:2, 3]) @ cells.camera_pose[:2, 2] < 0
        lost = known[
            is_behind & (distances_m > SAME_PERSON_DISTANCE_M) & (time_s - known[:, 2] < PERSON_TIMEOUT_S)
        ]
        self._sightings = np.vstack([lost, np.column_stack([positions, np.full(len(positions), time_s)])])
        if cells.covariates["is_rear_scanned"][0]:
            return self._sightings[:, :2]
        follower = cells.camera_pose[:2, 3] - FOLLOWER_DISTANCE_M * cells.camera_pose[:2, 2]
        return np.vstack([self._sightings[:, :2], follower])


def build_nuisance_groups(
    cells: CellObservation, gain: float, openings: Array, people: Array, bands: tuple[Array, Array]
) -> list[NuisanceGroup]:
    """`gain` is the change of exposure; `openings` has a row per region with each cell's view of it.

    `bands` comes from `BandFrequencyEstimator.fit_bands`.
    """
    assert cells.camera_pose is not None and cells.positions is not None and cells.normals is not None
    covariates, (position, earlier_position) = cells.covariates, get_camera_positions(cells)
    offsets = cells.positions - position
    cell, spot, patch, wide, shared = _create_group_factories(
        offsets.astype(np.float32), cells.normals.astype(np.float32)
    )
    floor, ones = cells.normals[:, 2], np.ones(len(offsets))
    wall, travel = 1 - floor, np.linalg.norm(position - earlier_position) / REFERENCE_TRAVEL_M
    rays, pixel_counts = covariates["rays"], covariates["pixel_count"]
    optical = (cells.positions - earlier_position) @ cells.camera_pose[:3, :3]
    # The change per relative error of depth.
    sliding = ((rays - optical[:, :2] / optical[:, 2:].clip(0.1)) * covariates["gradients"]).sum(1)
    fresnel, earlier_fresnel = compute_fresnel_terms(cells)
    ranges_m = np.hypot(*offsets.T[:2]).clip(1.0)
    near = travel * (REFERENCE_RANGE_M / ranges_m) ** 3
    low = (1 - cells.positions[:, 2] / SHADOW_TOP_M).clip(0)
    lane = np.exp(-0.5 * np.square(rays[:, 0] * ranges_m / SHADOW_LANE_M))
    person_ranges_m = np.linalg.norm(cells.positions[:, :2] - people[:, None], axis=2).clip(0.7)
    person = np.sqrt(((PERSON_RANGE_M / person_ranges_m) ** 6).sum(0))
    levels = cells.log_intensity - cells.log_intensity.mean()
    vignetting = covariates["radial_changes"][0]
    (waves, earlier_waves), fitted_bands = bands
    return [
        # The sensor, and texture that does not quite align.
        cell("shot noise", np.sqrt(MID_GREY / np.exp(cells.log_intensity) / pixel_counts), 0.004, 0.002),
        cell("pixel scatter", np.sqrt(cells.variance), 1.3, 1.0),
        cell("correlated scatter", np.sqrt(cells.variance * pixel_counts), 0.08, 0.02),
        cell("alignment residual", np.sqrt(covariates["residual_energy"]), 0.08, 0.02),
        cell("edges", covariates["steepness"] * travel, 0.012, 0.002),
        cell("partial cells", np.square(1 - covariates["coverage"]) * travel, 0.0015, 0.0002),
        cell("floor cells", floor, 0.0007, 0.0005),
        cell("depth error", sliding, 0.04, 0.01),
        patch("plan error", sliding, 0.02, 0.005),
        shared("motion error", covariates["error_patterns"], 2.5, 0.8),
        # Gloss, beyond the mean that `CameraResponse` removes.
        patch("floor patches", floor * travel, 0.004, 0.001),
        spot("floor spots", floor * travel, 0.002, 0.0005),
        patch("floor reflections", floor * fresnel * travel, 0.01, 0.002),
        spot("floor highlights", floor * fresnel * travel, 0.01, 0.002),
        patch("wall reflections", wall * fresnel * travel, 0.007, 0.0005),
        spot("wall highlights", wall * fresnel * travel, 0.005, 0.0005),
        spot("wall spots", wall * travel, 0.0005, 0.0001),
        wide("gloss level", fresnel - earlier_fresnel, 0.08, 0.005),
        # The robot's shadow, and the light that its body reflects.
        shared("robot body", compute_robot_shading(cells), 0.25, 0.1),
        wide("robot light", near, 0.0008, 0.0002),
        patch("robot patches", near, 0.0005, 0.0001),
        patch("robot shadow", near * low, 0.0013, 0.0003),
        spot("robot shadow edges", near * low, 0.0008, 0.0002),
        spot("robot shadow ahead", near * low * lane, 0.002, 0.0005),
        # The same for people who are not hidden.
        wide("person light", person, 0.0015, 0.001),
        patch("person patches", person, 0.001, 0.0005),
        spot("person shadow", person * low, 0.0015, 0.001),
        # Flicker and daylight. That of a hidden room looks too much like a person to be learned freely.
        wide("illumination", ones, 0.001, 0.0005),
        patch("local illumination", ones, 0.00025, 0.0002),
        NuisanceGroup("hidden illumination", openings, 0.0006, 0.0005, 0.001),
        # The camera.
        NuisanceGroup("exposure", ones[None], EXPOSURE_STD),
        shared("tone curve", np.array([levels, levels**2]) * (gain + fitted_bands[0]), 0.03, 0.003),
        shared("vignetting", np.array([vignetting, levels * vignetting]), 0.015, 0.003),
        NuisanceGroup("rolling bands", np.r_[waves, earlier_waves], 0.01, 0, np.inf, prior_weight=0.01),
        NuisanceGroup("standing bands", waves - earlier_waves, 0.01, 0, np.inf, prior_weight=0.01),
        # Each circuit has its own phase, and lights its own fraction of each surface.
        replace(wide("band phases", fitted_bands, 0.4, 0.001), prior_weight=0.01),
    ]


def _create_group_factories(
    points: Array, normals: Array
) -> list[Callable[[str, Array, float, float], NuisanceGroup]]:
    """One function per correlation length: a cell, 0.4 m, 1 m and 2 m of one surface, and the whole image."""

    def compute_half_squared_distances(vectors: Array) -> Array:
        squares = np.square(vectors).sum(1) / 2
        return np.asarray(squares + squares[:, None] - vectors @ vectors.T)

    def create_factory(
        correlation: Array | None, is_independent: bool = False
    ) -> Callable[[str, Array, float, float], NuisanceGroup]:
        return lambda name, patterns, prior_std, min_std: NuisanceGroup(
            name, np.atleast_2d(patterns), prior_std, min_std, np.inf, correlation, is_independent
        )

    distances, bends = compute_half_squared_distances(points), compute_half_squared_distances(normals)
    exponents = 6 * distances + 3 * bends, distances + 3 * bends, distances / 4 + bends
    fields = [create_factory(np.exp(-np.minimum(exponent, 20))) for exponent in exponents]
    return [create_factory(None, True), *fields, create_factory(None)]
