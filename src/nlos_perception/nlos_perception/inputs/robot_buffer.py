"""Synchronizes a robot's messages with its images. Bags and live nodes share it."""

import re
from collections import Counter, deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.maps import OccupancyMap, parse_occupancy_grid
from nlos_perception.inputs.messages import parse_intrinsics, to_nanoseconds
from nlos_perception.inputs.poses import StampedPose
from nlos_perception.inputs.range_sensors import (
    convert_laser_scan,
    convert_points,
    parse_cloud_points,
    parse_depth_points,
    project_pose,
)
from nlos_perception.inputs.robot_inputs import PlannedPath, RangeScan, RobotInputs, RobotPose
from nlos_perception.inputs.transforms import (
    CACHE_TIME_NS,
    CameraPose,
    TransformBuffer,
    TransformPendingError,
)

# Names from REP 105 and REP 120, best first, with an optional tf_prefix.
BASE_FRAME_NAMES = ("base_footprint", "base_link")
ODOMETRY_FRAME_PATTERN = re.compile(r"(^|[/_])odom", re.I)
# Messages of one range sensor that may wait for TF.
RANGE_QUEUE_SIZE = 8
# Depth images and clouds are converted at most this often.
MIN_POINTS_INTERVAL_NS = 90_000_000


class RobotFrames(NamedTuple):
    odometry: str
    base: str


class RobotInputBuffer:
    """Accepts rclpy and rosbags messages. An empty `odometry_frame` or `base_frame` is found in TF."""

    def __init__(self, map_frame: str = "map", odometry_frame: str = "", base_frame: str = "") -> None:
        self.transforms = TransformBuffer()
        self.drop_counts: Counter[str] = self.transforms.drop_counts  # of all messages, by cause
        self.has_range_sensor = False
        self.amcl_pose: StampedPose | None = None
        self._map_frame = map_frame.lstrip("/")
        self._configured_frames = RobotFrames(odometry_frame.lstrip("/"), base_frame.lstrip("/"))
        self._sensor_frames: dict[str, None] = {}  # an ordered set
        self._cached_frames: tuple[tuple[int, int], RobotFrames] | None = None
        self._range_queues: dict[str, deque[Any]] = {}
        self._converted_stamps: dict[str, int] = {}
        self._depth_intrinsics: dict[str, CameraIntrinsics] = {}
        self._plan: Any = None
        self._occupancy_map: OccupancyMap | None = None
        self._scan_error = ""

    def add_transforms(self, message: Any, is_static: bool) -> None:
        self.transforms.add_message(message, is_static)

    def add_range_message(self, topic: str, message: Any) -> None:
        """Queue a `LaserScan`, a `PointCloud2`, or a depth `Image` or `CompressedImage`."""
        self.has_range_sensor = True
        self._sensor_frames[message.header.frame_id] = None
        self._range_queues.setdefault(topic, deque(maxlen=RANGE_QUEUE_SIZE)).append(message)

    def add_depth_info(self, depth_topic: str, info: Any) -> None:
        try:
            self._depth_intrinsics[depth_topic] = parse_intrinsics(info, depth_topic)
        except NlosError as error:
            self._count_drop(depth_topic, error)

    def add_plan(self, message: Any) -> None:
        self._plan = message

    def add_map(self, message: Any) -> None:
        try:
            self._occupancy_map = parse_occupancy_grid(message)
        except NlosError as error:
            self._count_drop("map", error)

    def add_amcl_pose(self, message: Any) -> None:
        self.amcl_pose = StampedPose.from_amcl(message, 0)

    def is_pending(self, stamp: int, camera_frame: str) -> bool:
        """Whether transforms that have not arrived yet could give the camera's pose at `stamp`."""
        try:
            self._sensor_frames[camera_frame] = None
            frames = self._find_frames()
            time_range = self.transforms.get_time_range(frames.odometry, camera_frame or frames.base)
        except NlosError as error:
            return isinstance(error, TransformPendingError)
        return time_range is not None and stamp > time_range[1]

    def get_camera_pose(self, stamp: int, camera_frame: str) -> CameraPose:
        """Raise `NlosError`, with the cause, if TF does not give the pose at `stamp`."""
        if not camera_frame:
            raise NlosError("the images have no frame_id, so TF cannot give the camera's pose")
        self._sensor_frames[camera_frame] = None
        try:
            frames = self._find_frames()
            in_odometry, base_height = self._lookup_sensor_pose(frames, camera_frame, stamp)
        except NlosError as error:
            raise type(error)(self._describe_error(error)) from None
        try:
            correction = self._lookup_correction(frames, stamp)
        except NlosError:
            return CameraPose(in_odometry, in_odometry, is_in_map=False)
        in_map = correction @ in_odometry
        in_map[:3, 3] += base_height * correction[:3, 2]
        return CameraPose(in_map, in_odometry)

    def pop_inputs(self, stamp: int) -> RobotInputs:
        """Return the pose at `stamp`, or the newest if odometry ends earlier, and the unread messages."""
        robot_pose, pose_error, map_error = None, "", ""
        try:
            robot_pose, map_error = self._lookup_robot_pose(stamp)
        except NlosError as error:
            pose_error = self._describe_error(error)
        scans = [scan for topic in self._range_queues for scan in self._pop_scans(topic)]
        occupancy_map, self._occupancy_map = self._occupancy_map, None
        return RobotInputs(
            robot_pose=robot_pose,
            scans=tuple(sorted(scans, key=lambda scan: scan.stamp)),
            plan=self._pop_plan(robot_pose) if robot_pose else None,
            occupancy_map=occupancy_map,
            has_range_sensor=self.has_range_sensor,
            pose_error=pose_error,
            scan_error=self._scan_error,
            map_error=map_error,
        )

    def _lookup_robot_pose(self, stamp: int) -> tuple[RobotPose, str]:
        """Return the pose, and why it has no `map_from_odometry`."""
        frames, correction, map_error = self._find_frames(), None, ""
        if time_range := self.transforms.get_time_range(*frames):
            stamp = min(stamp, time_range[1])
        pose = project_pose(self.transforms.lookup_transform(*frames, stamp))
        try:
            correction = project_pose(self._lookup_correction(frames, stamp))
        except NlosError as error:
            map_error = self._describe_error(error)
        covariance = self.amcl_pose.covariance if self.amcl_pose else None
        return RobotPose(stamp, pose, frames.odometry, correction, covariance, frames.base), map_error

    def _lookup_correction(self, frames: RobotFrames, stamp: int) -> Array:
        """Return the odometry frame's pose in the map. It changes slowly, so the nearest sample is held."""
        try:
            first, last = self.transforms.get_time_range(self._map_frame, frames.odometry) or (stamp, stamp)
        except TransformPendingError:
            raise NlosError(
                f"TF does not connect {frames.odometry} to {self._map_frame}; is localisation running?"
            ) from None
        if first - CACHE_TIME_NS <= stamp <= last + CACHE_TIME_NS:
            stamp = min(max(stamp, first), last)
        return self.transforms.lookup_transform(self._map_frame, frames.odometry, stamp)

    def _lookup_sensor_pose(self, frames: RobotFrames, sensor_frame: str, stamp: int) -> tuple[Array, float]:
        """Return the pose above base_footprint, since odometry drifts in z, and the height removed."""
        mount = self.transforms.lookup_transform(frames.base, sensor_frame, stamp)
        pose = self.transforms.lookup_transform(*frames, stamp)
        # Other base frames, such as base_link at the axle or the camera itself, are above the floor.
        base_height = pose[2, 3] if frames.base.endswith(BASE_FRAME_NAMES[0]) else 0.0
        pose[2, 3] -= base_height
        return pose @ mount, base_height

    def _pop_scans(self, topic: str) -> list[RangeScan]:
        queue, scans = self._range_queues[topic], []
        while queue:
            try:
                if scan := self._convert_range_message(topic, queue[0]):
                    scans.append(scan)
                    self._scan_error = ""
            except NlosError as error:
                if isinstance(error, TransformPendingError) and len(queue) < RANGE_QUEUE_SIZE:
                    break
                self._scan_error = self._count_drop(topic, error)
            queue.popleft()
        return scans

    def _convert_range_message(self, topic: str, message: Any) -> RangeScan | None:
        """Return None for a depth image or cloud that is skipped to save time."""
        stamp, sensor_frame = to_nanoseconds(message.header.stamp), message.header.frame_id.lstrip("/")
        if 0 <= stamp - self._converted_stamps.get(topic, -MIN_POINTS_INTERVAL_NS) < MIN_POINTS_INTERVAL_NS:
            return None
        frames = self._find_frames()
        if sensor_frame in ("", frames.odometry, self._map_frame):
            raise NlosError(f"frame_id is `{sensor_frame}`; expected the sensor's own frame")
        sensor_pose = self._lookup_sensor_pose(frames, sensor_frame, stamp)[0]
        if hasattr(message, "ranges"):
            return convert_laser_scan(topic, message, sensor_pose)
        if hasattr(message, "point_step"):
            points = parse_cloud_points(message)
        elif topic in self._depth_intrinsics:
            points = parse_depth_points(message, self._depth_intrinsics[topic])
        else:
            raise TransformPendingError("the depth images have no calibrated camera_info")
        self._converted_stamps[topic] = stamp
        return convert_points(topic, stamp, points, sensor_pose)

    def _pop_plan(self, robot_pose: RobotPose) -> PlannedPath | None:
        message = self._plan
        if message is None:
            return None
        frame = (message.header.frame_id or self._map_frame).lstrip("/")
        frames = RobotFrames(robot_pose.odometry_frame, robot_pose.base_frame)
        try:
            if frame == self._map_frame:
                transform = np.linalg.inv(self._lookup_correction(frames, robot_pose.stamp))
            else:
                transform = self.transforms.lookup_transform(frames.odometry, frame, robot_pose.stamp)
        except NlosError:
            return None  # retried with the next pose
        self._plan = None
        points = np.array([(pose.pose.position.x, pose.pose.position.y) for pose in message.poses])
        if not np.isfinite(points).all():
            self._count_drop("plan", NlosError("a position is not finite"))
            return None
        stamp = to_nanoseconds(message.header.stamp) or robot_pose.stamp
        return PlannedPath(stamp, points.reshape(-1, 2) @ transform[:2, :2].T + transform[:2, 3])

    def _find_frames(self) -> RobotFrames:
        cache_key = self.transforms.topology_version, len(self._sensor_frames)
        if self._cached_frames is None or self._cached_frames[0] != cache_key:
            self._cached_frames = cache_key, self._search_frames()
        return self._cached_frames[1]

    def _search_frames(self) -> RobotFrames:
        """Follow REP 105 upwards from a sensor, or else from a frame with a standard name."""
        odometry_frame, base_frame = self._configured_frames
        links, all_frames = self.transforms.links, self.transforms.list_frames()
        named_bases = [frame for name in BASE_FRAME_NAMES for frame in all_frames if frame.endswith(name)]
        sensors = [frame for frame in self._sensor_frames if not ODOMETRY_FRAME_PATTERN.search(frame)]
        for start in [base_frame] if base_frame else sensors + named_bases:
            chain = self.transforms.get_ancestors(start)
            with suppress(ValueError):
                chain = chain[: chain.index(self._map_frame) + 1]
            if (
                not (odometry := odometry_frame or self._select_odometry_frame(chain))
                or odometry not in chain
            ):
                continue
            # The topmost frame that moves relative to the odometry frame is rigid with the robot.
            descendants = chain[: chain.index(odometry)] or [odometry]
            moving = [frame for frame in descendants if frame in links and not links[frame].is_static]
            top = (moving or descendants)[-1]
            bases = [frame for frame in named_bases if top in self.transforms.get_ancestors(frame)]
            return RobotFrames(odometry, base_frame or (bases or [top])[0])
        if not links:
            raise TransformPendingError("there are no transforms on /tf or /tf_static")
        raise TransformPendingError(
            f"TF does not connect {base_frame or 'the robot'} to {odometry_frame or 'an odometry frame'}; "
            f"its frames are {', '.join(all_frames[:12])}"
        )

    def _select_odometry_frame(self, chain: list[str]) -> str:
        """`chain` lists a frame of the robot and its ancestors."""
        links = self.transforms.links
        parents = [links[frame].parent for frame in chain[:-1] if not links[frame].is_static]
        if named := [frame for frame in parents or chain[1:] if ODOMETRY_FRAME_PATTERN.search(frame)]:
            return named[0]
        if chain[-1] != self._map_frame:
            return parents[-1] if parents else ""
        # The topmost dynamic link is the localization correction, if another lies below it.
        if len(parents) < 2 or parents[-2].endswith(BASE_FRAME_NAMES):
            return self._map_frame
        return parents[-2]

    def _count_drop(self, topic: str, error: NlosError) -> str:
        error_message = f"{topic}: {error}"
        self.drop_counts[re.sub(r"[\d.]+ s ", "", error_message)] += 1
        return error_message

    def _describe_error(self, error: NlosError) -> str:
        """Append the commonest cause of dropped transforms, which may be why a lookup failed."""
        for cause, count in self.drop_counts.most_common():
            if cause.startswith("TF"):
                return f"{error} ({count} dropped: {cause})"
        return str(error)
