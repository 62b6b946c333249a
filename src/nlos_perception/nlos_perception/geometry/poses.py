"""Rigid transforms, as 4×4 matrices."""

import math

import cv2
import numpy as np

from nlos_perception.arrays import Array


def build_pose(rotation_vector: Array, translation: Array) -> Array:
    """Return the transform that rotates and then translates."""
    pose = np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(np.asarray(rotation_vector, float))[0]
    pose[:3, 3] = np.ravel(translation)
    return pose


def invert_pose(pose: Array) -> Array:
    """Invert with OpenCV, which is several times faster than NumPy for a 4×4 matrix."""
    return cv2.invert(pose)[1]


def to_homogeneous(points: Array) -> Array:
    """Convert n × 3 points to a 4 × n float32 array, the fastest layout for `transform_to_frame`."""
    return np.array([*points.T, np.ones(len(points))], np.float32)


def transform_to_frame(pose: Array, points: Array) -> Array:
    """Return the 3 × n coordinates of 4 × n homogeneous `points` in the frame of `pose`."""
    local_points: Array = invert_pose(pose)[:3].astype(np.float32) @ points
    return local_points


def compute_pose_difference(pose: Array, other: Array) -> tuple[float, float]:
    """Return the rotation (rad) and the translation (m) between two poses."""
    *axes, translation = (pose - other)[:3].T.tolist()
    half_angle_sine = min(math.hypot(*axes[0], *axes[1], *axes[2]) / 8**0.5, 1)
    return 2 * math.asin(half_angle_sine), math.hypot(*translation)


def compute_pose_jacobian(optical_points: Array, gradient_x: Array, gradient_y: Array) -> Array:
    """Return the 6 × n derivatives of the image intensity by the camera's rotation and translation.

    The gradients are per unit of normalized image coordinates.
    """
    inverse_depth = 1 / np.maximum(optical_points[:, 2], 1e-3)
    x, y = optical_points[:, 0] * inverse_depth, optical_points[:, 1] * inverse_depth
    radial = gradient_x * x + gradient_y * y
    rotation = radial * y + gradient_y, -radial * x - gradient_x, gradient_x * y - gradient_y * x
    translation = -gradient_x * inverse_depth, -gradient_y * inverse_depth, radial * inverse_depth
    return np.array([*rotation, *translation])


def to_planar_pose(optical_pose: Array) -> Array:
    """Return (x, y, heading) of an optical frame."""
    # The heading comes from the x axis, which is independent of the camera's pitch.
    heading = np.arctan2(optical_pose[0, 0], -optical_pose[1, 0])
    return np.array([optical_pose[0, 3], optical_pose[1, 3], heading])
