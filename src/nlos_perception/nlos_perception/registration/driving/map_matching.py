"""Compares an image with a map: corrects the localization error, and measures how well the two agree.

Localization is off by some centimetres and about a degree, which is enough to take a door frame for the
corner beside it. Only a lateral shift and a yaw move the walls' outline much, so a grid of both is searched.
"""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan, rotate_left
from nlos_perception.geometry.poses import build_pose
from nlos_perception.geometry.ray_casting import cast_ray_fan
from nlos_perception.registration.driving.pinhole import PinholeCamera, PinholeImage, sample_image
from nlos_perception.registration.driving.surfaces import Surfaces

SHIFT_STD_M, YAW_STD_RAD = 0.06, 0.015
# 2 × candidates, in standard deviations.
CANDIDATES = (np.indices((15, 15), np.float32).reshape(2, -1) - 7) / 2
RAY_COUNT, MAX_CORNER_COUNT, MAX_RANGE_M = 48, 12, 8.0
# A wall's base shows at the bottom or at the top of a skirting board of unknown height.
BASE_HEIGHTS_M, CORNER_HEIGHTS_M = np.array([0, 0.05, 0.1, 0.15]), np.linspace(0.3, 2.1, 10)
# The gradient of log intensity per pixel at which an edge has half its weight.
BASE_GRADIENT, CORNER_GRADIENT = 0.03, 0.006
# The log likelihood that a strong edge adds, per sample of a base and per corner.
BASE_WEIGHT, CORNER_WEIGHT = 1.5, 4.0
MIN_BASE_GRADIENT = 0.02


def refine_pose(plan: FloorPlan, camera: PinholeCamera, image: PinholeImage, prior_pose: Array) -> Array:
    """Return the posterior mean of the camera's pose in the frame of `plan`."""
    position, heading = prior_pose[:2, 3], np.arctan2(prior_pose[1, 2], prior_pose[0, 2])
    lateral = rotate_left(np.array([np.cos(heading), np.sin(heading)]))

    def sample_candidates(points: Array, heights_m: Array, values: Array) -> Array:
        """Candidates × points × heights; 0 for a point outside the image."""
        offsets = np.repeat(points - position, len(heights_m), 0)
        rises = np.tile(heights_m - prior_pose[2, 3], len(points))
        variants = np.array(
            [offsets, offsets - SHIFT_STD_M * lateral, offsets - YAW_STD_RAD * rotate_left(offsets)]
        )
        optical = variants @ prior_pose[:2, :3] + rises[:, None] * prior_pose[2, :3]
        pixels, shifted, rotated = (camera.project_points(variant.T) for variant in optical)
        is_inside = sample_image(camera.is_outside.view(np.uint8), pixels[:, None], 1)[0] == 0
        candidates = pixels[:, None] + CANDIDATES.T @ np.stack([shifted - pixels, rotated - pixels], 1)
        return np.asarray(sample_image(values, candidates) * is_inside).reshape(
            -1, len(points), len(heights_m)
        )

    bases, corners = _find_outline(plan, position, heading, camera.half_field_rad)
    horizontal, vertical = image.gradients[0]
    log_posterior = -0.5 * np.square(CANDIDATES).sum(0)
    if len(bases):
        edges = cv2.GaussianBlur(_saturate_gradient(vertical, BASE_GRADIENT), (3, 3), 0)
        log_posterior += BASE_WEIGHT * sample_candidates(bases, BASE_HEIGHTS_M, edges).sum(1).max(1)
    if len(corners):
        # A corner has little contrast, so its gradient is first averaged along it.
        gradients = sample_candidates(corners, CORNER_HEIGHTS_M, horizontal).mean(2)
        log_posterior += CORNER_WEIGHT * _saturate_gradient(gradients, CORNER_GRADIENT).sum(1)
    posterior = np.exp(log_posterior - log_posterior.max())
    shift_m, yaw = CANDIDATES @ posterior / posterior.sum() * [SHIFT_STD_M, YAW_STD_RAD]
    pose = build_pose(np.array([0, 0, yaw]), np.zeros(3)) @ prior_pose
    pose[:2, 3] = position + shift_m * lateral
    return pose


def measure_outline_agreement(surfaces: Surfaces, image: PinholeImage) -> float:
    """Return the fraction of the predicted line between floor and walls that has an edge in `image`."""
    is_wall = surfaces.is_known & ~surfaces.is_floor
    is_base = surfaces.is_floor[1:] & is_wall[:-1] & image.is_valid[1:]
    gradient = cv2.dilate(np.abs(image.gradients[0][1]), np.ones((11, 5), np.uint8))
    return float(np.mean(gradient[1:][is_base] > MIN_BASE_GRADIENT)) if is_base.any() else 1.0


def _saturate_gradient(gradient: Array, half_gradient: float) -> Array:
    """Map to [0, 1), so that a black door counts no more than a plain corner."""
    return np.asarray(np.abs(gradient) / (np.abs(gradient) + np.float32(half_gradient)))


def _find_outline(
    plan: FloorPlan, position: Array, heading: float, half_field_rad: float
) -> tuple[Array, Array]:
    """Return points on the bases of the visible walls, and the nearest visible corners."""
    angles, step = np.linspace(heading - half_field_rad, heading + half_field_rad, RAY_COUNT, retstep=True)
    (ranges_m,), (walls,) = cast_ray_fan(plan, position[None], angles[0], float(step), RAY_COUNT)
    has_wall = ranges_m < MAX_RANGE_M
    has_wall[has_wall] = plan.solid[walls[has_wall]]
    bases = position + (ranges_m[has_wall] * [np.cos(angles[has_wall]), np.sin(angles[has_wall])]).T
    ends = np.unique(plan.walls[np.unique(walls[has_wall])].reshape(-1, 2), axis=0)
    distances_m = np.hypot(*(ends - position).T)
    is_ahead = (ends - position) @ [np.cos(heading), np.sin(heading)] > np.cos(half_field_rad) * distances_m
    is_visible = is_ahead & (distances_m < MAX_RANGE_M) & plan.has_line_of_sight(position, ends)
    return bases, ends[is_visible][np.argsort(distances_m[is_visible])[:MAX_CORNER_COUNT]]
