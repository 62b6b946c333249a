"""How the cells' light depends on the robot's own position. Pairs are (present view, earlier view)."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.driving.templates import compute_form_factors

# The reflectance of a dielectric at normal incidence.
NORMAL_REFLECTANCE = 0.04
ROBOT_WIDTH_M, ROBOT_OFFSET_M = 0.6, 0.3  # the second is how far its centre is behind the camera


def get_camera_positions(cells: CellObservation) -> Array:
    assert cells.camera_pose is not None
    return np.array([cells.camera_pose[:3, 3], cells.covariates["earlier_position"]])


def compute_view_cosines(cells: CellObservation) -> Array:
    """2 × cells: the cosine between each cell's normal and the direction to the camera."""
    offsets = get_camera_positions(cells)[:, None] - cells.positions
    return np.asarray((offsets * cells.normals).sum(2) / np.sqrt(np.square(offsets).sum(2))).clip(0, 1)


def compute_fresnel_terms(cells: CellObservation) -> Array:
    """2 × cells: the fraction of a cell's light that would be specular if it mirrored the mean scene."""
    reflectance = NORMAL_REFLECTANCE + (1 - NORMAL_REFLECTANCE) * (1 - compute_view_cosines(cells)) ** 5
    return np.asarray(reflectance * np.exp(cells.log_intensity.mean() - cells.log_intensity).clip(0.3, 3))


def compute_robot_shading(cells: CellObservation) -> Array:
    """How much more of each cell's view the robot's body fills than in the earlier view."""
    assert cells.camera_pose is not None and cells.positions is not None and cells.normals is not None
    centres = get_camera_positions(cells)[:, :2] - ROBOT_OFFSET_M * cells.camera_pose[:2, 2]
    offsets, levels_m = cells.positions.T[:2, None] - centres.T[..., None], [0, cells.camera_pose[2, 3]]
    present, earlier = compute_form_factors(
        offsets, cells.positions[:, 2], cells.normals.T, ROBOT_WIDTH_M, levels_m
    )[0]
    return np.asarray(present - earlier)
