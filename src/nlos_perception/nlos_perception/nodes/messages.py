"""Builds standard ROS messages from arrays."""

import array

import numpy as np
from geometry_msgs.msg import Pose, TransformStamped
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header

from nlos_perception.arrays import Array
from nlos_perception.inputs.messages import build_image_fields, to_quaternion

XYZ_FIELDS = [
    PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
    for index, name in enumerate("xyz")
]


def build_header(stamp: int, frame_id: str = "") -> Header:
    header = Header(frame_id=frame_id)
    header.stamp.sec, header.stamp.nanosec = divmod(max(int(stamp), 0), 10**9)
    return header


def build_image_message(pixels: Array, header: Header, encoding: str = "") -> Image:
    """From uint8 or uint16 pixels, grey or RGB, or from grey float32."""
    message = Image(header=header, **build_image_fields(pixels, encoding))
    # rclpy checks any other sequence element by element.
    message.data = array.array("B", pixels.tobytes())
    return message


def build_cloud_message(points: Array, header: Header) -> PointCloud2:
    cloud = PointCloud2(header=header, height=1, width=len(points), fields=XYZ_FIELDS, is_dense=True)
    cloud.point_step, cloud.row_step = 12, 12 * len(points)
    cloud.data = array.array("B", points.astype(np.float32).tobytes())
    return cloud


def build_grid_message(cells: Array, origin: Array, resolution_m: float, header: Header) -> OccupancyGrid:
    """`cells` is indexed [y, x], and `origin` is (x, y) or (x, y, yaw)."""
    grid = OccupancyGrid(header=header, data=array.array("b", cells.astype(np.int8).tobytes()))
    grid.info.resolution, (grid.info.height, grid.info.width) = float(resolution_m), cells.shape
    pose, yaw = grid.info.origin, float(origin[2]) if len(origin) > 2 else 0.0
    pose.position.x, pose.position.y = map(float, origin[:2])
    pose.orientation.z, pose.orientation.w = float(np.sin(yaw / 2)), float(np.cos(yaw / 2))
    return grid


def build_pose_message(matrix: Array) -> Pose:
    pose = Pose()
    position, orientation = pose.position, pose.orientation
    position.x, position.y, position.z = matrix[:3, 3].tolist()
    orientation.x, orientation.y, orientation.z, orientation.w = to_quaternion(matrix).tolist()
    return pose


def build_transform_message(stamp: int, parent: str, child: str, matrix: Array) -> TransformStamped:
    message = TransformStamped(header=build_header(stamp, parent), child_frame_id=child)
    translation = message.transform.translation
    translation.x, translation.y, translation.z = matrix[:3, 3].tolist()
    message.transform.rotation = build_pose_message(matrix).orientation
    return message
