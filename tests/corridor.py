"""A 2 m corridor, and fast flat-shaded images of it."""

from functools import cache

import cv2
import numpy as np

from nlos_perception.floor_plan.site import Corner
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.text import parse_yaml

WIDTH = 2.0
INTRINSICS = CameraIntrinsics(
    width=640, height=480, fx=700, fy=700, cx=322, cy=237, coefficients=(-0.1, 0.02, 0, 0, 0)
)
SITE = """# Outside the kitchen
corner: {turn: left, approach_width: 2, hidden_width: 2, hidden_length: 5, ceiling_height: 2.6, ends: walls}
camera:
  calibration: camera.yaml  # from last week
# Where people come from
search_area: {x: [0.4, 1.6], y: [0.8, 2.6]}
objects:
  person: {shape: person, size: [0.3, 0.5, 1.75]}
"""
CALIBRATION = """image_width: 640
image_height: 480
camera_matrix: [700, 0, 322, 0, 700, 237, 0, 0, 1]
distortion_coefficients: [-0.1, 0.02, 0, 0, 0]
"""
FLOOR_POINTS = np.array([(-0.3, -0.2), (1.9, -0.2), (1.9, -1.8), (-0.3, -1.8)])


def build_true_camera():
    forward = np.array([0.93, -0.06, -0.36])
    right = np.cross(forward, (0, 0.02, 1))
    axes = [axis / np.linalg.norm(axis) for axis in (right, np.cross(forward, right), forward)]
    pose = np.eye(4)
    pose[:3] = np.column_stack([*axes, (-3, -0.7, 1.3)])
    return Camera(INTRINSICS, pose)


CORNER = Corner(**parse_yaml(SITE, "site")["corner"])


@cache
def render_corridor(skirting=0.0, floor=0.45):
    """Return 320×240 intensities: tiles, a door, and a board of height `skirting` as dark as `floor`."""
    camera = build_true_camera()
    rays = camera.compute_rays(np.mgrid[:640, :480].T.reshape(-1, 2))
    points, surface = cast_surface_rays(CORNER.plan, camera.position, rays)
    x, y, z = points.T
    reflectance = np.array([floor, 0.6, 0.75, 0.9, 1, 1, 1, 1])[surface]
    reflectance[z < skirting] = floor
    reflectance[(surface == 0) & (((x + 0.13) % 0.4 < 0.01) | ((y + 0.13) % 0.4 < 0.01))] *= 0.8
    reflectance[(surface == 1) & (abs(y + 1.1) < 0.4) & (z > skirting) & (z < 2)] = 0.3
    intensity = reflectance * (0.7 + 0.3 * np.sin(x + y))
    return cv2.resize(intensity.reshape(480, 640), (320, 240), interpolation=cv2.INTER_AREA)
