"""Direct alignment of two frames: refines odometry's motion, with the depth that the floor plan predicts.

The depth is not refined. A per-pixel correction fits the very change of light that is to be measured, and
removes most of it. Pixels whose depth is wrong are down-weighted here and in the cells instead.
"""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.registration.driving.pinhole import (
    PinholeCamera,
    PinholeImage,
    apply_high_pass,
    sample_image,
)
from nlos_perception.registration.driving.surfaces import Surfaces

# Pyramid level of each Gauss-Newton iteration.
ITERATION_LEVELS = (2, 2, 1, 1, 0, 0)
# Prior standard deviations: rotation, translation, and the rotation during a rolling shutter's readout.
ROTATION_STD_RAD, TRANSLATION_STD_M, SKEW_STD_RAD = 0.015, 0.015, 0.003
MOTION_STDS = np.repeat([ROTATION_STD_RAD, TRANSLATION_STD_M, SKEW_STD_RAD], [3, 3, 2])
# Prior standard deviations of the inverse depth, as fractions of it.
FLOOR_DEPTH_STD, WALL_DEPTH_STD = 0.05, 0.15
# At the finest level, pixels whose depth is wrong are already outliers, and a subset determines the motion.
FINEST_DEPTH_STD_FRACTION, FINEST_MOTION_STRIDE = 0.3, 3
# The window over which parallax is measured, and the number of its independent pixels.
DEPTH_WINDOW, INDEPENDENT_PIXEL_COUNT = (7, 7), 16
# A depth with this information is measured, and a larger correction contradicts the plan.
MIN_DEPTH_INFORMATION, MAX_DEPTH_CORRECTION, MIN_MEASURED_PIXELS = 10.0, 0.1, 100
# The residual of an aligned pixel has a part in log intensity and a part in pixels.
INTENSITY_STD, POSITION_STD_PX = 0.006, 0.15
# The fraction of the pixels that count as textured, and the residual energy, relative to the texture's, up to
# which they are inliers.
TEXTURED_FRACTION, MAX_INLIER_ENERGY_RATIO = 0.25, 0.4


class Alignment:
    """After construction, `source_pixels` has the position of each present pixel in the earlier image."""

    def __init__(
        self,
        camera: PinholeCamera,
        earlier: PinholeImage,
        image: PinholeImage,
        surfaces: Surfaces,
        motion: Array,
        is_usable: Array,
    ) -> None:
        """`motion` is the present optical frame in the earlier one, according to odometry."""
        self._camera, self._earlier, self._image, self._motion = camera, earlier, image, motion
        self.parameters = np.zeros(len(MOTION_STDS))  # in prior standard deviations
        depth_std = np.where(surfaces.is_floor, np.float32(FLOOR_DEPTH_STD), np.float32(WALL_DEPTH_STD))
        for level in sorted(set(ITERATION_LEVELS), reverse=True):
            layers = (
                np.ascontiguousarray(layer[:: 1 << level, :: 1 << level])
                for layer in (surfaces.inverse_depth, depth_std, is_usable)
            )
            squared_residual = self._align_level(level, *layers)
        self.inlier_fraction = self._measure_inlier_fraction(squared_residual)
        self.source_pixels = camera.project_points(self.warp_rays(camera.rays[0], surfaces.inverse_depth))

    @property
    def translation(self) -> Array:
        return np.asarray(self._motion[:3, 3] + (MOTION_STDS * self.parameters)[3:6])

    def measure_depth_mismatch(self, is_wall: Array) -> float:
        """Return the fraction of the wall pixels with a measurable depth that is not the predicted one."""
        # One step of Lucas-Kanade along the epipolar line.
        jacobian, weights, residual = self._depth_problem
        prior_precision = 1 / (INDEPENDENT_PIXEL_COUNT * WALL_DEPTH_STD**2)
        information = cv2.blur(weights * jacobian * jacobian, DEPTH_WINDOW) + prior_precision
        correction = cv2.blur(weights * jacobian * residual, DEPTH_WINDOW) / information
        is_measured = is_wall & (information > MIN_DEPTH_INFORMATION)
        is_mismatched = is_measured & (np.abs(correction) > MAX_DEPTH_CORRECTION)
        return np.count_nonzero(is_mismatched) / (np.count_nonzero(is_measured) + MIN_MEASURED_PIXELS)

    def warp_rays(self, rays: Array, inverse_depth: Array) -> Array:
        """The points on `rays` (3 × …) in the earlier optical frame, divided by their present depth."""
        corrections = MOTION_STDS * self.parameters
        linear = cv2.Rodrigues(corrections[:3])[0] @ self._motion[:3, :3]
        linear[:2, 1] += corrections[6:]
        points = linear.astype(np.float32) @ rays.reshape(3, -1)
        points += self.translation.astype(np.float32)[:, None] * inverse_depth.ravel()
        return np.asarray(points.reshape(rays.shape))

    def compute_error_patterns(self, rays: Array, inverse_depth: Array, gradients: Array) -> Array:
        """In rows: the change at `rays` that each motion error causes at one standard deviation."""
        points = self.warp_rays(rays, inverse_depth)
        derivatives = _differentiate_by_point(points, gradients)
        jacobian = _compute_motion_jacobian(rays, points, inverse_depth, derivatives)
        return np.linalg.solve(np.linalg.cholesky(self._information), jacobian)

    def _align_level(self, level: int, inverse_depth: Array, depth_std: Array, is_usable: Array) -> Array:
        """Run Gauss-Newton on one pyramid level. Returns the last squared residual."""
        camera, scale = self._camera, 0.5**level
        rays, image = camera.rays[level], self._image.pyramid[level]
        source, source_scale = (self._earlier.pyramid[level], scale) if level else (self._earlier.fine, 2)
        gradients = np.array([apply_high_pass(gradient) for gradient in self._image.gradients[level]])
        squared_gradient = gradients[0] ** 2 + gradients[1] ** 2
        variance = INTENSITY_STD**2 + POSITION_STD_PX**2 * squared_gradient

        # The Jacobians change little within a level.
        points = self.warp_rays(rays, inverse_depth)
        is_inside = sample_image(self._earlier.is_valid.view(np.uint8), camera.project_points(points), 0) > 0
        self._is_usable = is_usable & is_inside
        derivatives = _differentiate_by_point(points, gradients * (scale * camera.focal_length))
        depth_jacobian = np.tensordot(self.translation.astype(np.float32), derivatives, 1) * inverse_depth
        depth_variance = np.square(depth_jacobian * depth_std * (1 if level else FINEST_DEPTH_STD_FRACTION))
        stride = 1 if level else FINEST_MOTION_STRIDE
        layers = (
            array.reshape(-1, image.size)[:, ::stride] for array in (rays, points, inverse_depth, derivatives)
        )
        motion_jacobian = _compute_motion_jacobian(*layers)
        # The coarsest level shows mostly shading, whose vignetting would pass for translation.
        is_coarsest = level == ITERATION_LEVELS[0]
        motion_jacobian[3:] *= not is_coarsest

        for iteration in range(ITERATION_LEVELS.count(level)):
            if iteration:
                points = self.warp_rays(rays, inverse_depth)
            residual = apply_high_pass(
                image - sample_image(source, camera.project_points(points, source_scale))
            )
            squared_residual = np.square(residual)
            # Cauchy weights. In a level's first iteration a large residual is the misalignment itself.
            tolerance = 4 * variance + depth_variance + (0 if iteration else squared_gradient)
            weights = self._is_usable / (1 + squared_residual / tolerance)
            motion_weights = (weights / (variance + depth_variance)).ravel()[::stride]
            self._update_motion(motion_jacobian, motion_weights, residual.ravel()[::stride])
        self._depth_problem = depth_jacobian, weights / variance, residual
        return np.asarray(squared_residual)

    def _update_motion(self, jacobian: Array, weights: Array, residual: Array) -> None:
        weighted = jacobian * weights
        self._information = weighted @ jacobian.T + np.eye(len(MOTION_STDS))
        self.parameters += np.linalg.solve(self._information, weighted @ residual - self.parameters)

    def _measure_inlier_fraction(self, squared_residual: Array) -> float:
        texture_energy = cv2.blur(np.square(apply_high_pass(self._image.pyramid[0])), (5, 5))
        energies = np.sort(texture_energy[::3, ::3].ravel())
        is_textured = self._is_usable & (texture_energy > energies[int(-TEXTURED_FRACTION * len(energies))])
        is_inlier = cv2.blur(squared_residual, (5, 5)) < MAX_INLIER_ENERGY_RATIO * texture_energy
        return float((np.count_nonzero(is_textured & is_inlier) + 1) / (np.count_nonzero(is_textured) + 1))


def _differentiate_by_point(points: Array, gradients: Array) -> Array:
    """The derivative of the earlier image's intensity by `points`, from the present `gradients` per ray unit.

    The present image is magnified by the points' z, which cancels the projection's division by it.
    """
    along_z = -(gradients[0] * points[0] + gradients[1] * points[1]) / np.maximum(points[2], 0.1)
    return np.array([*gradients, along_z])


def _compute_motion_jacobian(rays: Array, points: Array, inverse_depth: Array, derivatives: Array) -> Array:
    (x, y, z), (dx, dy, dz) = points, derivatives
    rows = [
        y * dz - z * dy,
        z * dx - x * dz,
        x * dy - y * dx,
        *inverse_depth * derivatives,
        *rays[1] * derivatives[:2],
    ]
    return np.asarray(np.array(rows) * MOTION_STDS.astype(np.float32)[:, None])
