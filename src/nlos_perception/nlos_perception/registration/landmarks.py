"""Direct image alignment: refines a camera pose against landmarks on the floor and walls of a site."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.floor_plan.site import Corner
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import (
    build_pose,
    compute_pose_jacobian,
    invert_pose,
    to_homogeneous,
    transform_to_frame,
)
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.registration.working_image import WorkingImage

LANDMARK_COUNT = 700
# Difference-of-Gaussians scales in working pixels. The band-pass keeps edges and rejects the smooth signal.
FINE, COARSE = 0, 1
BAND_PASS_SIGMAS = ((0.8, 2.0), (3.0, 7.0))
MAX_ITERATIONS = 6
# A smaller first step is registration noise, which would only propagate to the cells.
MIN_STEP_PX = 0.03
# Neighbouring landmarks share their noise; about this many make one independent measurement.
LANDMARKS_PER_SAMPLE = 20
# An object in view may occlude this fraction of the landmarks, if the rest reach MIN_TRIMMED_CORRELATION.
TRIMMED_FRACTION = 0.25
MIN_TRIMMED_CORRELATION = 0.96


@dataclass(frozen=True, eq=False)
class Landmarks:
    points: Array  # n × 3, in the site frame
    values: Array  # scales × n: band-passed log intensity

    @cached_property
    def homogeneous_points(self) -> Array:
        return to_homogeneous(self.points)


class Registration(NamedTuple):
    pose: Array
    correlation: float  # between the image and the landmarks' values
    contrast: float  # RMS of the image's values relative to the landmarks'
    trimmed_correlation: float = 0.0  # without the TRIMMED_FRACTION of largest residuals


def find_landmarks(image: WorkingImage, corner: Corner, camera: Camera) -> Landmarks:
    """Back-project the pixels with the strongest gradients onto the surfaces of `corner`."""
    height, width = image.grey.shape
    rays = np.nan_to_num(camera.compute_rays(np.mgrid[:width, :height].T.reshape(-1, 2)))
    hits, surface_indices = cast_surface_rays(corner.plan, camera.position, rays)
    depth = camera.to_optical(hits)[:, 2].reshape(height, width).astype(np.float32)
    # An occluding edge moves with the nearer surface.
    nearest_depth = cv2.erode(depth, np.ones((7, 7)))
    depths = np.where(depth > 1.25 * nearest_depth, nearest_depth, depth).ravel()

    filtered = [_apply_band_pass(image, scale) for scale in (FINE, COARSE)]
    gradient_norm = np.hypot(filtered[FINE][..., 1], filtered[FINE][..., 2])
    # The boundary of a saturated area moves with the exposure and the flashlight, not with the walls.
    is_usable = cv2.dilate(image.clipped, np.ones((13, 13))) < 0.2
    is_usable[:4] = is_usable[-4:] = is_usable[:, :4] = is_usable[:, -4:] = False
    strength = (gradient_norm * is_usable).ravel() * (surface_indices >= 0) * (depths > 0)
    indices = np.argsort(strength)[: -2 * LANDMARK_COUNT : -2]
    points = camera.position + rays[indices] * depths[indices, None]
    return Landmarks(points, np.array([channels[..., 0].ravel()[indices] for channels in filtered]))


def register_image(
    image: WorkingImage, landmarks: Landmarks, start: Camera, prior_pose: Array, prior_std: Array, scale: int
) -> Registration:
    """Minimize Σ weight · residual² + Σ (offset from `prior_pose` / `prior_std`)² by Gauss-Newton.

    `prior_std` holds three rotations in radians, then three translations in metres. If the first step is
    below `MIN_STEP_PX`, the result's pose is the object `start.pose`.
    """
    filtered = _apply_band_pass(image, scale)
    expected = landmarks.values[scale]
    pose, intrinsics = start.pose, start.intrinsics
    prior_inverse = invert_pose(prior_pose)
    prior_precision = prior_std**-2
    for iteration in range(MAX_ITERATIONS):
        optical, x, y, is_inside = _project_landmarks(landmarks, intrinsics, pose.astype(float).tobytes())
        if np.count_nonzero(is_inside) < LANDMARK_COUNT / 8:
            return Registration(pose, 0.0, 1.0)
        measured, gradient_x, gradient_y = cv2.remap(filtered, x, y, cv2.INTER_LINEAR)[0].T
        residual = measured - expected

        # Cauchy weights, with the variance estimated from the median.
        squares = residual * residual
        variance = 2.2 * compute_upper_median(squares[is_inside]) + 1e-9
        weight = is_inside / (LANDMARKS_PER_SAMPLE * (squares / 6 + variance))

        jacobian = compute_pose_jacobian(optical.T, gradient_x * intrinsics.fx, gradient_y * intrinsics.fy)
        relative_pose = prior_inverse @ pose
        offset = np.concatenate([cv2.Rodrigues(relative_pose[:3, :3])[0][:, 0], relative_pose[:3, 3]])
        weighted_jacobian = jacobian * weight
        hessian = weighted_jacobian @ jacobian.T
        cost_gradient = weighted_jacobian @ residual + offset * prior_precision
        step = cv2.solve(hessian + np.diag(prior_precision), -cost_gradient[:, None])[1][:, 0]

        gradient_energy = (gradient_x * gradient_x + gradient_y * gradient_y) @ weight + 1e-12
        step_px = math.sqrt(abs(step @ hessian @ step) / gradient_energy)
        if iteration or step_px > MIN_STEP_PX:
            pose = pose @ build_pose(step[:3], step[3:])
        if step_px < 2 * MIN_STEP_PX:
            break
    return _score_registration(pose, measured[is_inside], expected[is_inside])


def _score_registration(pose: Array, measured: Array, expected: Array) -> Registration:
    contrast = math.sqrt(_compute_energy(measured) / _compute_energy(expected))
    correlation = trimmed_correlation = _compute_correlation(measured, expected)
    if correlation < MIN_TRIMMED_CORRELATION:
        inliers = np.argsort(np.abs(measured - expected))[: round(len(measured) * (1 - TRIMMED_FRACTION))]
        trimmed_correlation = _compute_correlation(measured[inliers], expected[inliers])
    return Registration(pose, correlation, contrast, trimmed_correlation)


def _compute_energy(values: Array) -> float:
    return float(values @ values) + 1e-12


def _compute_correlation(first: Array, second: Array) -> float:
    return float(first @ second) / math.sqrt(_compute_energy(first) * _compute_energy(second))


@lru_cache(maxsize=2)
def _project_landmarks(
    landmarks: Landmarks, intrinsics: CameraIntrinsics, pose_bytes: bytes
) -> tuple[Array, Array, Array, Array]:
    """Return the landmarks in the optical frame, their x and y, and which are inside the image."""
    optical = transform_to_frame(np.frombuffer(pose_bytes).reshape(4, 4), landmarks.homogeneous_points)
    x, y = (np.fmax(coordinate, -9) for coordinate in intrinsics.project_to_pixels(*optical))
    is_inside = (x > 3) & (x < intrinsics.width - 3) & (y > 3) & (y < intrinsics.height - 3)
    return optical, x[None], y[None], is_inside


@lru_cache(maxsize=2)
def _apply_band_pass(image: WorkingImage, scale: int) -> Array:
    """Return the band-passed log image and its x and y derivatives, as three channels."""
    narrow, wide = (
        cv2.GaussianBlur(image.log, (2 * round(2.5 * sigma) + 1,) * 2, sigma)
        for sigma in BAND_PASS_SIGMAS[scale]
    )
    band = narrow - wide
    return cv2.merge([band, *(cv2.Sobel(band, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))])
