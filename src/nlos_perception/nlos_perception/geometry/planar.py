"""Rigid transforms of the floor plane, as (x, y, yaw)."""

import math

import numpy as np

from nlos_perception.arrays import Array


def build_rotation(yaw: float) -> Array:
    return np.array([[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]])


def transform_points(pose: Array, points: Array) -> Array:
    """From the frame of `pose` to its parent."""
    return np.asarray(points @ build_rotation(pose[2]).T + pose[:2])


def compose_poses(parent_pose: Array, pose: Array) -> Array:
    return np.append(transform_points(parent_pose, pose[:2]), parent_pose[2] + pose[2])


def invert_planar_pose(pose: Array) -> Array:
    return np.append(-pose[:2] @ build_rotation(pose[2]), -pose[2])
