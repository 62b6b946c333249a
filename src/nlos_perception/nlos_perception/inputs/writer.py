"""Writes ROS 2 bags (MCAP) without ROS."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.maps import OccupancyMap
from nlos_perception.inputs.messages import build_camera_info_fields, build_image_fields, to_quaternion

type Links = dict[tuple[str, str], Array]


class BagWriter:
    """A context manager that creates the directory `path`. Stamps are in nanoseconds."""

    def __init__(self, path: Path) -> None:
        if Path(path).exists():
            raise NlosError(f"{path} exists")
        self._writer = Writer(Path(path), version=8, storage_plugin=StoragePlugin.MCAP)
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        self._connections: dict[str, Connection] = {}

    def __enter__(self) -> Self:
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def write_image(self, topic: str, stamp_ns: int, pixels: Array, frame_id: str = "camera") -> None:
        """Write uint8 or uint16 pixels, grey or RGB, or grey float32."""
        fields = build_image_fields(pixels) | {"data": np.ascontiguousarray(pixels).view(np.uint8).ravel()}
        self._write_stamped(topic, stamp_ns, frame_id, "sensor_msgs/Image", **fields)

    def write_depth(self, topic: str, stamp_ns: int, depth_m: Array, frame_id: str = "camera") -> None:
        self.write_image(topic, stamp_ns, depth_m.astype(np.float32), frame_id)

    def write_camera_info(
        self, topic: str, stamp_ns: int, intrinsics: CameraIntrinsics, frame_id: str = "camera"
    ) -> None:
        roi = self._create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = build_camera_info_fields(intrinsics) | {"binning_x": 0, "binning_y": 0, "roi": roi}
        fields["d"] = np.array(fields["d"], float)
        self._write_stamped(topic, stamp_ns, frame_id, "sensor_msgs/CameraInfo", **fields)

    def write_pose(
        self, topic: str, stamp_ns: int, matrix: Array, frame_id: str, covariance: Array | None = None
    ) -> None:
        pose, message_type = self._create_pose(matrix), "geometry_msgs/PoseStamped"
        if covariance is not None:
            message_type = "geometry_msgs/PoseWithCovarianceStamped"
            pose = self._create_message("geometry_msgs/PoseWithCovariance", pose, np.ravel(covariance) * 1.0)
        self._write_stamped(topic, stamp_ns, frame_id, message_type, pose)

    def write_transforms(
        self, topic: str, stamp_ns: int, links: Links, receive_time_ns: int | None = None
    ) -> None:
        """`links` maps a parent and a child frame to the child's 4×4 pose."""
        transforms = []
        for (parent, child), matrix in links.items():
            translation = self._create_message("geometry_msgs/Vector3", *matrix[:3, 3])
            rotation = self._create_message("geometry_msgs/Quaternion", *to_quaternion(matrix))
            transform = self._create_message("geometry_msgs/Transform", translation, rotation)
            header = self._create_header(stamp_ns, parent)
            transforms.append(
                self._create_message("geometry_msgs/TransformStamped", header, child, transform)
            )
        message = self._create_message("tf2_msgs/TFMessage", transforms)
        self.write_message(topic, stamp_ns if receive_time_ns is None else receive_time_ns, message)

    def write_scan(
        self,
        topic: str,
        stamp_ns: int,
        ranges: Array,
        angle_min: float,
        angle_increment: float,
        frame_id: str = "laser",
        range_min: float = 0.1,
        range_max: float = 12.0,
    ) -> None:
        angles = angle_min, angle_min + angle_increment * (len(ranges) - 1), angle_increment
        fields = (
            *angles,
            0.0,
            0.0,
            range_min,
            range_max,
            np.array(ranges, np.float32),
            np.empty(0, np.float32),
        )
        self._write_stamped(topic, stamp_ns, frame_id, "sensor_msgs/LaserScan", *fields)

    def write_point_cloud(self, topic: str, stamp_ns: int, points: Array, frame_id: str) -> None:
        """Write n × 3 points as float32."""
        axes = [self._create_message("sensor_msgs/PointField", "xyz"[i], 4 * i, 7, 1) for i in range(3)]
        data = np.ascontiguousarray(points, "<f4").view(np.uint8).ravel()
        fields = 1, len(points), axes, False, 12, len(data), data, False
        self._write_stamped(topic, stamp_ns, frame_id, "sensor_msgs/PointCloud2", *fields)

    def write_path(self, topic: str, stamp_ns: int, points: Array, frame_id: str = "map") -> None:
        """Write n × 2 points."""
        header, poses = self._create_header(stamp_ns, frame_id), []
        for point in points:
            pose = self._create_pose(_build_translation(*point))
            poses.append(self._create_message("geometry_msgs/PoseStamped", header, pose))
        self._write_stamped(topic, stamp_ns, frame_id, "nav_msgs/Path", poses)

    def write_map(self, topic: str, stamp_ns: int, grid: OccupancyMap, frame_id: str = "map") -> None:
        origin = self._create_pose(_build_translation(*grid.origin[:2]))
        load_time = self._create_header(stamp_ns, frame_id).stamp
        size = grid.cells.shape[::-1]
        info = self._create_message("nav_msgs/MapMetaData", load_time, grid.resolution, *size, origin)
        data = grid.cells.astype(np.int8).ravel()
        self._write_stamped(topic, stamp_ns, frame_id, "nav_msgs/OccupancyGrid", info, data)

    def write_message(self, topic: str, receive_time_ns: int, message: Any) -> None:
        """Write a rosbags message of a standard type."""
        message_type = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=self._typestore
            )
        data = self._typestore.serialize_cdr(message, message_type)
        self._writer.write(self._connections[topic], int(receive_time_ns), data)

    def _create_message(self, message_type: str, *values: Any, **fields: Any) -> Any:
        return self._typestore.types[message_type.replace("/", "/msg/")](*values, **fields)

    def _create_header(self, stamp_ns: int, frame_id: str) -> Any:
        stamp = self._create_message("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9))
        return self._create_message("std_msgs/Header", stamp, frame_id)

    def _create_pose(self, matrix: Array) -> Any:
        position = self._create_message("geometry_msgs/Point", *matrix[:3, 3])
        orientation = self._create_message("geometry_msgs/Quaternion", *to_quaternion(matrix))
        return self._create_message("geometry_msgs/Pose", position, orientation)

    def _write_stamped(
        self, topic: str, stamp_ns: int, frame_id: str, message_type: str, *values: Any, **fields: Any
    ) -> None:
        header = self._create_header(stamp_ns, frame_id)
        self.write_message(topic, stamp_ns, self._create_message(message_type, header, *values, **fields))


def _build_translation(x: float, y: float) -> Array:
    matrix = np.eye(4)
    matrix[:2, 3] = x, y
    return matrix
