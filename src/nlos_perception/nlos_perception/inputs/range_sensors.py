"""Conversion of laser scans, depth images and point clouds to planar `RangeScan`s."""

import math
import struct
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.encodings import unpack_samples
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.inputs.robot_inputs import RangeScan

SCAN_TYPE, CLOUD_TYPE = "sensor_msgs/msg/LaserScan", "sensor_msgs/msg/PointCloud2"
# A scan with a narrower field of view comes from a depth camera, whose +inf may be a hole in the image.
MIN_LIDAR_FIELD_OF_VIEW = math.radians(135)
# A narrower run of +inf between two returns may be a black or specular object.
MAX_DROPOUT_WIDTH_M = 1.0
# range_max is specified for white targets. Dark ones return up to about this fraction of it.
DARK_TARGET_RANGE_FRACTION = 0.5
# A laser that is tilted further is treated as a point cloud, since it may hit the floor.
MAX_LASER_TILT = math.radians(5)
# Heights above the base frame at which a point is an obstacle. The lower bound grows with the range.
MIN_OBSTACLE_HEIGHT_M, MAX_OBSTACLE_HEIGHT_M, FLOOR_SLOPE_TOLERANCE = 0.12, 1.8, 0.02
# Nearer points belong to the robot. Depth cameras are too noisy beyond MAX_DEPTH_M.
MIN_POINT_RANGE_M, MAX_DEPTH_M = 0.25, 10.0
BEARING_STEP = math.radians(1)
DEPTH_SAMPLE_SIZE, MAX_CLOUD_POINT_COUNT = (160, 60), 20_000
POINT_FIELD_TYPES = {7: "f4", 8: "f8"}


def convert_laser_scan(topic: str, message: Any, sensor_pose: Array) -> RangeScan:
    """`sensor_pose` is the 4×4 pose of the message's frame in the odometry frame."""
    stamp, ranges = to_nanoseconds(message.header.stamp), np.array(message.ranges, float)
    step, range_min, range_max = message.angle_increment, message.range_min, message.range_max
    span = abs(step) * (len(ranges) - 1)
    if not (0 < span < 2.1 * math.pi and math.isfinite(message.angle_min) and range_max > max(range_min, 0)):
        raise NlosError(
            f"invalid scan: {len(ranges)} ranges, angle_min={message.angle_min:g}, "
            f"angle_increment={step:g}, range_min={range_min:g}, range_max={range_max:g}"
        )
    angles = message.angle_min + step * np.arange(len(ranges))
    # REP 117: NaN is invalid, -inf is too near and +inf has no return. Drivers also send 0 and range_max.
    has_return = (ranges > 0) & (ranges >= range_min) & (ranges < range_max)
    if abs(sensor_pose[2, 2]) < math.cos(MAX_LASER_TILT):
        points = np.c_[np.cos(angles), np.sin(angles), 0 * angles][has_return] * ranges[has_return, None]
        return convert_points(topic, stamp, points, sensor_pose)
    free_ranges = np.where(has_return, ranges, np.nan)
    if (is_beyond_range := ranges >= range_max).any():
        bounds = _bound_missing_returns(free_ranges, abs(step), range_max)
        free_ranges[is_beyond_range] = bounds[is_beyond_range]
    angles *= np.sign(sensor_pose[2, 2])  # an upside-down laser turns clockwise
    order = slice(None, None, 1 if angles[1] > angles[0] else -1)
    planar_pose = project_pose(sensor_pose)
    return RangeScan(stamp, topic, planar_pose, angles[order], free_ranges[order], has_return[order])


def _bound_missing_returns(ranges: Array, step: float, range_max: float) -> Array:
    """Return, for each ray, how far it is free if it has no return. `ranges` is NaN except for returns."""
    ray_count, indices = len(ranges), np.flatnonzero(np.isfinite(ranges))
    is_lidar = step * ray_count >= MIN_LIDAR_FIELD_OF_VIEW
    dark_range = DARK_TARGET_RANGE_FRACTION * range_max if math.isfinite(range_max) else np.nan
    if not len(indices):  # a covered or failed sensor reports the same as an empty hall
        return np.full(ray_count, np.nan)
    if step * (ray_count + 1) >= 2 * math.pi:
        padded = np.r_[indices[-1] - ray_count, indices, indices[0] + ray_count]
        neighbours = ranges[padded % ray_count]
    else:
        padded, neighbours = np.r_[-1, indices, ray_count], np.r_[np.nan, ranges[indices], np.nan]
    nearer, farther = np.fmin(neighbours[:-1], neighbours[1:]), np.fmax(neighbours[:-1], neighbours[1:])
    is_open = is_lidar & (np.diff(padded) * step * nearer > MAX_DROPOUT_WIDTH_M)
    bounds: Array = np.where(is_open, np.fmax(farther, dark_range), nearer)
    return bounds[np.searchsorted(indices, np.arange(ray_count))]


def convert_points(topic: str, stamp: int, points: Array, sensor_pose: Array) -> RangeScan:
    """Reduce n × 3 points in the sensor's frame to the nearest obstacle, or farthest floor, per bearing."""
    offsets = points.astype(np.float32) @ sensor_pose[:3, :3].T.astype(np.float32)
    distances = np.hypot(offsets[:, 0], offsets[:, 1])
    is_valid = (distances >= MIN_POINT_RANGE_M) & (distances < np.inf)
    offsets, distances = offsets[is_valid], distances[is_valid]
    if not len(offsets):
        raise NlosError("the message has no valid point")
    yaw = math.atan2(*(offsets[:, 1::-1] / distances[:, None]).sum(0))
    bearings = (np.arctan2(offsets[:, 1], offsets[:, 0]) - yaw + math.pi) % (2 * math.pi) - math.pi
    bins = np.floor(bearings / BEARING_STEP).astype(int)
    angles = (np.arange(bins.min(), max(bins.max(), bins.min() + 1) + 1) + 0.5) * BEARING_STEP
    bins -= bins.min()
    heights = offsets[:, 2] + sensor_pose[2, 3]
    floor_tolerance = MIN_OBSTACLE_HEIGHT_M + FLOOR_SLOPE_TOLERANCE * distances
    is_obstacle = (heights > floor_tolerance) & (heights < MAX_OBSTACLE_HEIGHT_M)
    is_floor = np.abs(heights) <= floor_tolerance
    obstacle_ranges = np.full(len(angles), np.inf, np.float32)
    floor_ranges = np.zeros(len(angles), np.float32)
    np.minimum.at(obstacle_ranges, bins[is_obstacle], distances[is_obstacle])
    np.maximum.at(floor_ranges, bins[is_floor], distances[is_floor])
    has_return = np.isfinite(obstacle_ranges)
    ranges = np.where(has_return, obstacle_ranges, np.where(floor_ranges > 0, floor_ranges, np.nan))
    planar_pose = np.array([*sensor_pose[:2, 3], yaw])
    points = offsets + sensor_pose[:3, 3].astype(np.float32)
    return RangeScan(stamp, topic, planar_pose, angles, ranges.astype(float), has_return, points)


def parse_depth_points(message: Any, intrinsics: CameraIntrinsics) -> Array:
    """Return subsampled n × 3 points in the optical frame. As in REP 118, integers are millimetres."""
    depth = _decode_compressed_depth(message) if hasattr(message, "format") else unpack_samples(message)
    if depth.dtype.itemsize == 1 or depth.size != depth.shape[0] * depth.shape[1]:
        raise NlosError(f"the depth encoding is {message.encoding}; expected 16UC1, mono16 or 32FC1")
    rows, columns, rays = _sample_depth_rays(intrinsics, depth.shape[1], depth.shape[0])
    depths_m = depth[rows, columns].ravel() * np.float32(1 if depth.dtype.kind == "f" else 1e-3)
    is_valid = (depths_m > 0) & (depths_m <= MAX_DEPTH_M)
    points: Array = rays[is_valid] * depths_m[is_valid, None]
    return points


@lru_cache(maxsize=8)
def _sample_depth_rays(intrinsics: CameraIntrinsics, width: int, height: int) -> tuple[slice, slice, Array]:
    columns = slice(0, width, max(width // DEPTH_SAMPLE_SIZE[0], 1))
    rows = slice(0, height, max(height // DEPTH_SAMPLE_SIZE[1], 1))
    pixels = np.stack(np.meshgrid(np.arange(width)[columns], np.arange(height)[rows]), -1).reshape(-1, 2)
    return rows, columns, intrinsics.resize_to(width, height).unproject(pixels).astype(np.float32)


def _decode_compressed_depth(message: Any) -> Array:
    """Decode the compressedDepth transport: a 12-byte header and a PNG of depths, or of inverse depths."""
    data = bytes(message.data)
    depth = cv2.imdecode(np.frombuffer(data, np.uint8)[12:], cv2.IMREAD_UNCHANGED) if data[12:] else None
    if depth is None or depth.ndim != 2 or depth.dtype != np.uint16:
        raise NlosError(f"cannot decode the depth format `{message.format}`; expected compressedDepth png")
    if not message.format.startswith("32FC1"):
        return depth
    scale, offset = struct.unpack_from("<4xff", data)
    return np.where(depth > 0, scale / (depth - np.float32(offset)), np.nan)


def parse_cloud_points(message: Any) -> Array:
    """Return at most MAX_CLOUD_POINT_COUNT points of a `PointCloud2`, as n × 3 in its frame."""
    fields, shape = {field.name: field for field in message.fields}, (message.height, message.width)
    strides = max(message.row_step, message.width * message.point_step), message.point_step
    byte_order, columns = ">" if message.is_bigendian else "<", []
    try:
        for axis in "xyz":
            dtype = byte_order + POINT_FIELD_TYPES[fields[axis].datatype]
            values = np.ndarray(shape, dtype, message.data, fields[axis].offset, strides)
            columns.append(values[_sample_cloud_indices(*shape)])
    except (KeyError, TypeError, ValueError):
        raise NlosError("the cloud lacks float fields x, y and z, or its data is truncated") from None
    points = np.stack(columns, 1)
    finite_points: Array = points[np.isfinite(points).all(1)]
    return finite_points


def _sample_cloud_indices(height: int, width: int) -> tuple[Array, ...]:
    """A golden-ratio sequence, since a constant stride aliases with the rings of a lidar."""
    point_count = height * width
    indices = np.arange(min(point_count, MAX_CLOUD_POINT_COUNT))
    if point_count > MAX_CLOUD_POINT_COUNT:
        indices = ((indices + indices * 0.6180339887 % 1) * (point_count / len(indices))).astype(int)
    return np.divmod(indices, max(width, 1))


def project_pose(pose: Array) -> Array:
    """Return x, y and the yaw of the x axis of a 4×4 pose."""
    return np.array([pose[0, 3], pose[1, 3], math.atan2(pose[1, 0], pose[0, 0])])
