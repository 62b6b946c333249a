"""Extracts walls and moving objects from range scans."""

from collections.abc import Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan, rotate_left
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.inputs.maps import FREE, OCCUPIED
from nlos_perception.inputs.robot_inputs import RangeScan

FIT_TOLERANCE_M = 0.04
# Anything narrower than this is a leg of a table or a person, and says nothing about the surfaces above it.
MIN_OBSTACLE_ANGLE_RAD = np.radians(2.5)
# A segment that is seen at a smaller angle than this joins an occluding edge to the surface behind it.
MIN_GRAZING_SINE = 0.06
MAX_STEP_M = 0.2
MAX_RANGE_M = 12.0
# A return belongs to a moving object if the accumulated grid has no obstacle within this many cells.
OBSTACLE_MARGIN_CELLS = 2
# The returns of one person lie within this distance, and their body within this of the centre.
CLUSTER_RADIUS_M, BODY_RADIUS_M = 0.7, 0.35
# A table's leg that the scan hits only now and then gives single returns.
MIN_CLUSTER_SIZE, MAX_MOVING_OBJECT_COUNT = 2, 6


def find_moving_objects(geometry: SceneGeometry) -> Array:
    """Return the centres (n × 2) of the nearest clusters of returns that are not obstacles of the grid."""
    returns = [
        _get_points(scan, scan.ranges_m)[scan.has_return] + scan.sensor_pose[:2] for scan in geometry.scans
    ]
    points = np.concatenate([np.zeros((0, 2)), *returns])
    kernel = np.ones((2 * OBSTACLE_MARGIN_CELLS + 1,) * 2, np.uint8)
    is_open = cv2.dilate((geometry.occupancy == OCCUPIED).view(np.uint8), kernel) == 0
    is_open &= cv2.dilate((geometry.occupancy == FREE).view(np.uint8), kernel) > 0
    is_open[[0, -1]] = is_open[:, [0, -1]] = False
    columns, rows = (
        ((points - geometry.origin) / geometry.resolution_m)
        .astype(int)
        .clip(0, np.array(is_open.shape[::-1]) - 1)
        .T
    )
    points = points[is_open[rows, columns]]
    centres: list[Array] = []
    while len(points) and len(centres) < MAX_MOVING_OBJECT_COUNT:
        nearest = points[np.hypot(*(points - geometry.robot_pose[:2]).T).argmin()]
        is_member = np.hypot(*(points - nearest).T) < CLUSTER_RADIUS_M
        if is_member.sum() >= MIN_CLUSTER_SIZE:
            centres.append(points[is_member].mean(0))
        points = points[~is_member]
    return np.reshape(centres, (-1, 2))


def fit_scan_walls(scans: Sequence[RangeScan], moving_objects: Array) -> FloorPlan:
    """Return the outline of what `scans` see.

    Segments are not solid where a scan jumps or has no return, and in front of each of `moving_objects`.
    """
    walls, is_solid = zip(*map(_fit_segments, scans), strict=True)
    offsets = moving_objects - scans[0].sensor_pose[:2]
    radial = BODY_RADIUS_M * offsets / (np.hypot(*offsets.T)[:, None] + 1e-6)
    screens = (moving_objects - radial / 2)[:, None] + np.stack(
        [-rotate_left(radial), rotate_left(radial)], 1
    )
    return FloorPlan(
        np.concatenate([*walls, screens]), np.concatenate([*is_solid, np.zeros(len(screens), bool)])
    )


def _get_points(scan: RangeScan, ranges_m: Array) -> Array:
    """Relative to the sensor's position."""
    bearings = scan.sensor_pose[2] + scan.angles
    return np.asarray((ranges_m * np.array([np.cos(bearings), np.sin(bearings)])).T)


def _fit_segments(scan: RangeScan) -> tuple[Array, Array]:
    ranges_m = np.where(scan.has_return, np.minimum(scan.ranges_m, MAX_RANGE_M), MAX_RANGE_M).astype(
        np.float32
    )
    width = int(MIN_OBSTACLE_ANGLE_RAD / np.ptp(scan.angles[:2])) // 2 * 2 + 1 if len(ranges_m) > 1 else 1
    closed_m = cv2.morphologyEx(ranges_m[None], cv2.MORPH_CLOSE, np.ones((1, width), np.uint8))[0]
    # A dropout between two returns is a dark or glossy patch, not a gap.
    opened_m = cv2.morphologyEx(closed_m[None], cv2.MORPH_OPEN, np.ones((1, width), np.uint8))[0]
    ranges_m = np.where(closed_m >= MAX_RANGE_M, opened_m, closed_m)
    points = _get_points(scan, ranges_m).astype(np.float32, order="C")
    vertices = cv2.approxPolyDP(points, FIT_TOLERANCE_M, closed=False)[:, 0].astype(float)
    starts, ends = vertices[:-1], vertices[1:]
    lengths_m, vertex_ranges_m = np.hypot(*(ends - starts).T), np.hypot(*vertices.T)
    far_ranges_m = np.maximum(vertex_ranges_m[:-1], vertex_ranges_m[1:])
    areas = starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]
    spans_rad = np.arctan2(areas, (starts * ends).sum(1))
    is_jump = (spans_rad < 1.5 * np.ptp(scan.angles[:2])) | (
        areas < MIN_GRAZING_SINE * lengths_m * far_ranges_m
    )
    is_solid = ~(is_jump & (lengths_m > MAX_STEP_M)) & (
        np.minimum(vertex_ranges_m[:-1], vertex_ranges_m[1:]) < MAX_RANGE_M - 0.01
    )
    is_kept = areas > 0
    return np.stack([starts, ends], 1)[is_kept] + scan.sensor_pose[:2], is_solid[is_kept]
