"""What a saved map adds to the robot's own scans, and the scan that it stands in for when there is none."""

import math

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.geometry.planar import compose_poses, transform_points
from nlos_perception.geometry.ray_casting import cast_ray_fan
from nlos_perception.inputs.maps import OccupancyMap
from nlos_perception.inputs.robot_inputs import RangeScan, RobotPose
from nlos_perception.safety.grid_window import RESOLUTION_M, GridWindow, dilate_mask, erode_mask
from nlos_perception.safety.occupancy import LocalOccupancy

MAP_SOURCE = "map"
VIRTUAL_ANGLES = np.linspace(-math.pi, math.pi, 480, endpoint=False)
# A door may have opened since mapping, so the map never closes the first stretch behind an edge.
UNTRUSTED_DEPTH_M = 0.8
# Nor is it trusted this near to a mapped obstacle that a scan has passed through.
CONTRADICTION_RADIUS_M = 1.5
LOCALIZATION_MARGIN_M = 0.2


def cast_virtual_scan(plan: FloorPlan, robot: RobotPose, max_range_m: float) -> RangeScan:
    """The full scan that the map predicts. Rays that end in unexplored space have no return."""
    assert robot.map_from_odometry is not None
    pose = compose_poses(robot.map_from_odometry, robot.pose)
    nearby = plan.select_near(pose[:2], max_range_m)
    step = math.tau / len(VIRTUAL_ANGLES)
    (ranges_m,), (walls,) = cast_ray_fan(nearby, pose[None, :2], pose[2] - math.pi, step, len(VIRTUAL_ANGLES))
    has_return = ranges_m < max_range_m
    has_return[has_return] = nearby.solid[walls[has_return]]
    ranges_m = np.minimum(ranges_m, max_range_m)
    return RangeScan(robot.stamp, MAP_SOURCE, robot.pose, VIRTUAL_ANGLES, ranges_m, has_return)


def sample_map_mask(grid: OccupancyMap, mask: Array, window: GridWindow, map_from_odometry: Array) -> Array:
    """Resample `mask`, which has the shape of `grid.cells`, into `window`."""
    corners = window.origin + RESOLUTION_M * np.array([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]])
    first, right, above = grid.to_pixels(transform_points(map_from_odometry, corners))
    matrix = np.column_stack([right - first, above - first, first])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(mask.view(np.uint8), matrix, (window.size,) * 2, flags=flags).view(bool)


def select_trusted_obstacles(is_mapped_obstacle: Array, occupancy: LocalOccupancy) -> Array:
    """The map's obstacles that lie well behind what the scans see, where no scan contradicts the map."""
    is_trusted = is_mapped_obstacle & ~dilate_mask(occupancy.is_free, UNTRUSTED_DEPTH_M)
    is_contradicted = is_mapped_obstacle & erode_mask(occupancy.is_free, LOCALIZATION_MARGIN_M)
    if is_contradicted.any():
        block = np.ones((2 * round(CONTRADICTION_RADIUS_M / RESOLUTION_M) + 1,) * 2, np.uint8)
        is_trusted &= cv2.dilate(is_contradicted.view(np.uint8), block) == 0
    return np.asarray(is_trusted)
