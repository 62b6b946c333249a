"""A T-junction in a small matte simulation that shares no light model with the detector."""

from functools import lru_cache

import cv2
import numpy as np

from floors import MOUNT, build_planar_pose
from nlos_perception.floor_plan.plan import FLOOR, FloorPlan
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.recording import Frame
from nlos_perception.inputs.robot_inputs import RangeScan, RobotInputs, RobotPose
from nlos_perception.inputs.transforms import CameraPose

INTRINSICS = CameraIntrinsics(
    width=320, height=240, fx=260, fy=260, cx=160, cy=120, coefficients=(-0.08, 0.02)
)
RAYS = INTRINSICS.unproject(np.indices((320, 240)).T.reshape(-1, 2))
OUTLINE = np.array([(-8, -2), (0, -2), (0, -7), (2, -7), (2, 5), (0, 5), (0, 0), (-8, 0)], float)
PLAN = FloorPlan(np.stack([OUTLINE, np.roll(OUTLINE, -1, 0)], 1), np.ones(8, bool))
SCAN_ANGLES = np.radians(np.arange(-180, 180))
START_STAMP = 1_700_000_000 * 10**9


@lru_cache(maxsize=64)
def render_empty_scene(base_pose):
    """Return each pixel's point, normal and intensity: rough walls with skirting, and a tiled floor."""
    vibration = build_pose(0.002 * np.sin(base_pose[0] * np.array([31, 47, 59])), np.zeros(3))
    pose = build_planar_pose(*base_pose) @ MOUNT @ vibration
    points, hit_index = PLAN.cast_spatial_rays(pose[:3, 3], RAYS @ pose[:3, :3].T)
    normals = np.r_[np.c_[PLAN.normals, np.zeros(8)], [[0, 0, -1], [0, 0, 1]]][hit_index].astype(np.float32)
    x, y, z = points.T.astype(np.float32)
    texture = 1 + 0.02 * np.sin(17 * (x + y) + 3 * np.sin(11 * z)) * np.sin(13 * z + x)
    wall = (0.5 + 0.08 * normals[:, 0]) * (1 - 0.6 * (0.5 + (0.1 - z) / 0.04).clip(0, 1))
    floor = 0.25 + 0.03 * np.tanh(3 * np.sin(6 * x) * np.sin(6 * y))
    light = (1 + 0.15 * np.cos(x) * np.cos(z - 2)) / (1 + (RAYS[:, :2] ** 2).sum(1)) ** 1.5
    intensity = np.where(hit_index == FLOOR, floor, wall) * texture * light
    return (
        points.astype(np.float32).reshape(240, 320, 3),
        normals.reshape(240, 320, 3),
        intensity.reshape(240, 320),
    )


def render_image(base_pose, person, rng):
    """A person is a stack of dark spheres, each of which blocks ambient light from the points that see it."""
    points, normals, intensity = render_empty_scene(base_pose)
    if person is not None:
        points, normals = (array[1::2, 1::2].reshape(-1, 3) for array in (points, normals))
        offsets = np.array([[*person, z] for z in (0.25, 0.65, 1.05, 1.45)])[:, None] - points
        form_factors = 0.2**2 * (offsets * normals).sum(2).clip(0) / np.linalg.norm(offsets, axis=2) ** 3
        shading = (
            0.5 * form_factors.sum(0) * PLAN.has_line_of_sight(np.array(person), points + 0.01 * normals)
        )
        intensity = intensity * (1 - cv2.resize(shading.reshape(120, 160), (320, 240)))
    return intensity * (1 + 0.008 * rng.standard_normal((240, 320), np.float32))


def quantize_image(intensity):
    return np.rint(65535 * intensity.clip(0, 1)).astype(np.uint16)


def simulate_scan(stamp, base_pose, reported_pose, person, rng, plan=PLAN):
    bearings = base_pose[2] + SCAN_ANGLES
    directions = np.column_stack([np.cos(bearings), np.sin(bearings)])
    ranges_m = plan.cast_rays(np.array(base_pose[:2]), directions)[0]
    if person is not None:
        offset = np.subtract(person, base_pose[:2])
        along_m = directions @ offset
        is_hit = (along_m > 0) & (offset @ offset - along_m**2 < 0.15**2)
        ranges_m = np.where(is_hit, np.minimum(ranges_m, along_m), ranges_m)
    ranges_m += rng.normal(0, 0.005, len(ranges_m))
    return RangeScan(
        stamp, "scan", np.array(reported_pose), SCAN_ANGLES, ranges_m, np.ones(len(ranges_m), bool)
    )


def build_frame(time_s, intensity, reported_pose, scan=None, map_error=(0, 0, 0), mount=MOUNT):
    """The odometry frame is the plan's. `map_error` is the localization's, in the base frame."""
    stamp, odometry = START_STAMP + round(time_s * 1e9), build_planar_pose(*reported_pose)
    correction = odometry @ build_planar_pose(*map_error) @ np.linalg.inv(odometry)
    pose = RobotPose(stamp, np.array(reported_pose), "odom", np.array([*correction[:2, 3], map_error[2]]))
    return Frame(
        stamp,
        CameraImage(quantize_image(intensity), 65535),
        intrinsics=INTRINSICS,
        camera_pose=CameraPose(correction @ odometry @ mount, odometry @ mount),
        robot=RobotInputs(pose, (scan,) if scan else (), has_range_sensor=bool(scan)),
    )
