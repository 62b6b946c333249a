"""The reader of all recordings: bags, videos, network streams, stacks and directories of images."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.geometry.poses import to_planar_pose
from nlos_perception.inputs.bag import Bag, find_storage_files
from nlos_perception.inputs.bag_frames import read_bag_frames
from nlos_perception.inputs.bag_robot import BagRobotReader
from nlos_perception.inputs.image_files import IMAGE_SUFFIXES, ImageFiles
from nlos_perception.inputs.images import LOSSY_WARNING, CameraImage, Decoder, Transfer
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.levels import LevelEstimator, Levels
from nlos_perception.inputs.limits import MAX_FRAMES
from nlos_perception.inputs.messages import CAMERA_INFO_TYPE, POSE_TYPES, parse_intrinsics
from nlos_perception.inputs.network_stream import (
    NetworkStream,
    is_stream_url,
    is_video_file,
    normalize_url,
    redact_url,
)
from nlos_perception.inputs.pending import EncodedFrame
from nlos_perception.inputs.poses import BagPoseReader, StampedPose
from nlos_perception.inputs.range_sensors import project_pose
from nlos_perception.inputs.robot_buffer import RobotInputBuffer
from nlos_perception.inputs.robot_inputs import RobotInputs, RobotPose
from nlos_perception.inputs.topics import (
    find_camera_pose_topic,
    find_camera_topic,
    find_info_topic,
    find_range_topics,
    find_robot_namespace,
    find_tf_topics,
    list_cameras,
    read_frame_id,
    read_messages,
)
from nlos_perception.inputs.transforms import CameraPose

# While a camera's bit depth is uncertain, its first frames are sampled at this step.
LEVEL_SEARCH_FRAME_COUNT, LEVEL_SEARCH_STEP = 600, 5
# A larger difference between a stamp and its receive time means that they are on different clocks.
MAX_RECEIVE_DELAY_NS = 3600 * 10**9
NO_IMAGE = CameraImage(np.empty((0, 0), np.uint8))

log = logging.getLogger(__name__)


@dataclass
class Frame:
    """One image, and what is known of the camera and the robot at its stamp. Times are in nanoseconds."""

    stamp: int
    image: CameraImage = NO_IMAGE
    pose: Array | None = None  # 4×4, from the newest message on the pose topic at or before `stamp`
    pose_stamp: int | None = None
    pose_frame: str = ""
    index: int = 0  # in the recording, counting frames that were dropped as unreadable
    pose_covariance: Array | None = None  # 6×6; None for a `PoseStamped`
    intrinsics: CameraIntrinsics | None = None
    camera_pose: CameraPose | None = None
    camera_pose_error: str = ""  # why `camera_pose` is None
    amcl_pose: StampedPose | None = None
    camera_frame: str = ""
    robot_messages: Sequence[tuple[str, Any]] = ()  # (topic, message) since the previous frame, for replay
    robot: RobotInputs | None = None  # None without TF
    receive_time: int | None = None  # None if unknown, or on another clock than `stamp`
    image_error: str = ""  # why a network stream has no image

    @property
    def has_image(self) -> bool:
        return self.image.pixels.size > 0

    def set_pose(self, pose: StampedPose | None) -> None:
        if pose:
            self.pose_stamp, self.pose, self.pose_frame, self.pose_covariance = pose

    def set_robot_inputs(self, buffer: RobotInputBuffer) -> None:
        """Fill in `camera_pose` at `stamp`, and `robot` and `amcl_pose` as they are at `receive_time`."""
        try:
            self.camera_pose = buffer.get_camera_pose(self.stamp, self.camera_frame)
        except NlosError as error:
            self.camera_pose_error = str(error)
        self.robot = buffer.pop_inputs(max(self.stamp, self.receive_time or 0))
        self.amcl_pose = buffer.amcl_pose

    def use_pose_topic(self, mount: Array, map_frame: str = "map") -> None:
        """Derive `camera_pose` and `robot` from `pose` instead of TF.

        `mount` is the optical frame's 4×4 pose on the robot, or the identity if `pose` is the camera's own.
        """
        if self.pose is None:
            self.camera_pose, self.camera_pose_error = None, "none has come on the pose topic"
            self.robot = RobotInputs(pose_error=self.camera_pose_error)
            return
        pose_frame = self.pose_frame.lstrip("/") or map_frame
        is_in_map, camera_pose = pose_frame == map_frame, self.pose @ mount
        self.camera_pose, self.camera_pose_error = CameraPose(camera_pose, camera_pose, is_in_map), ""
        robot_pose = RobotPose(
            stamp=self.stamp if self.pose_stamp is None else self.pose_stamp,
            pose=to_planar_pose(self.pose) if np.array_equal(mount, np.eye(4)) else project_pose(self.pose),
            odometry_frame=pose_frame,
            map_from_odometry=np.zeros(3) if is_in_map else None,
            covariance=self.pose_covariance,
        )
        map_error = "" if is_in_map else f"the pose topic's frame_id is {pose_frame}; expected {map_frame}"
        # Scans and plans are kept only if they are in the same frame as the pose.
        inputs = self.robot or RobotInputs()
        if not (inputs.robot_pose and inputs.robot_pose.odometry_frame == pose_frame):
            inputs = RobotInputs(occupancy_map=inputs.occupancy_map)
        self.robot = replace(inputs, robot_pose=robot_pose, map_error=map_error)


class Recording:
    """An iterable of `Frame`s, which can be iterated repeatedly.

    `pose_topic` is `camera/pose` by default, and "" reads no poses. With `uncrop`, an image with a region of
    interest in its `camera_info` is padded to the calibrated size. Without `use_camera`, images are not
    decoded, and a bag without images gives one frame per scan. `use_depth` reads depth even if there are
    scans. Topics, the namespace and TF frames are found in the bag unless they are given.

    A camera's RTSP or HTTP URL never ends: it gives the newest frame, or an `image_error` while it is down.
    """

    def __init__(
        self,
        path: Path | str,
        topic: str | None = None,
        transfer: Transfer = "auto",
        pose_topic: str | None = None,
        levels: Levels | None = None,
        uncrop: bool = True,
        map_frame: str = "map",
        *,
        use_camera: bool = True,
        use_depth: bool = False,
        range_topics: Sequence[str] = (),
        namespace: str | None = None,
        base_frame: str = "",
        odometry_frame: str = "",
    ) -> None:
        url = normalize_url(path) if is_stream_url(path) else ""
        self.name = redact_url(url) if url else str(path)  # without a password
        self.path = Path(self.name)
        self.topic: str | None = None
        self.pose_topic: str | None = None
        self.range_topics: list[str] = []
        self.frame_count: int | None = None
        self.read_count = 0  # frames that iteration has reached, including unreadable ones
        self.has_tf = self.is_live = False
        self._use_camera, self._namespace = use_camera, ""
        self._create_decoder = partial(Decoder, transfer, levels)
        self._create_buffer = partial(RobotInputBuffer, map_frame or "map", odometry_frame, base_frame)
        self._bag: Bag | None = None
        self._warnings: set[str] = set()
        self._read_encoded_frames: Callable[[], Iterator[EncodedFrame]]
        if not url and not self.path.exists():
            raise NlosError(f"{redact_url(path)} does not exist")
        if find_storage_files(self.path):
            self._bag = bag = Bag(self.path)
            self._select_topics(bag, topic, namespace, range_topics, use_depth)
            self.pose_topic = find_camera_pose_topic(bag, pose_topic, self.has_tf)
            frame_topic = self.topic or self.range_topics[0]
            self.frame_count = bag.count_messages(frame_topic)
            self._read_encoded_frames = partial(
                read_bag_frames, bag, frame_topic, uncrop, use_camera, self._warn
            )
        elif topic or pose_topic or range_topics:
            raise NlosError(
                f"{self.name} is not a bag, so it has no topic {topic or pose_topic or range_topics[0]}"
            )
        elif url and not is_video_file(url):
            self.is_live, self._read_encoded_frames = True, lambda: NetworkStream(url).read_frames()
        elif not url and (self.path.is_dir() or self.path.suffix.lower() in IMAGE_SUFFIXES):
            files = ImageFiles(self.path)
            self.frame_count, self._read_encoded_frames = files.frame_count, files.read_frames
        else:
            from nlos_perception.inputs.video import read_frame_count, read_video_frames  # slow to import

            self.frame_count = read_frame_count(url or self.path)
            self._read_encoded_frames = partial(read_video_frames, url or self.path, self._warn)
        if (self.frame_count or 0) > MAX_FRAMES:
            raise NlosError(f"{self.name} has {self.frame_count} frames, past the limit of {MAX_FRAMES}")

    def __iter__(self) -> Iterator[Frame]:
        bag = self._bag
        poses = BagPoseReader(bag, self.pose_topic) if bag and self.pose_topic else None
        camera_frame = read_frame_id(bag, self.topic) if bag and self.topic else ""
        if bag and self.topic and not camera_frame and (info_topic := find_info_topic(bag, self.topic)):
            camera_frame = read_frame_id(bag, info_topic)
        robot = None
        if bag and self.has_tf:
            robot = BagRobotReader(bag, self._create_buffer(), self._namespace, self.range_topics)
        for frame, receive_time in self._decode_frames():
            frame.intrinsics, frame.camera_frame = self.intrinsics, camera_frame
            if receive_time and abs(receive_time - frame.stamp) < MAX_RECEIVE_DELAY_NS:
                frame.receive_time = receive_time
            if poses:
                frame.set_pose(poses.get_pose_at(frame.stamp, receive_time))
            if robot:
                frame.robot_messages = robot.advance_to(frame.stamp, receive_time, camera_frame)
                frame.set_robot_inputs(robot.buffer)
            yield frame
        for cause, count in robot.buffer.drop_counts.most_common(5) if robot else ():
            self._warn(f"dropped {count} message{'s' * (count > 1)}: {cause}")

    @property
    def has_range_sensor(self) -> bool:
        return bool(self.range_topics)

    @property
    def has_covariance(self) -> bool:
        """Whether the messages on `pose_topic` have a covariance."""
        return bool(self._bag and self.pose_topic in self._bag.list_topics(POSE_TYPES[1:]))

    @cached_property
    def intrinsics(self) -> CameraIntrinsics | None:
        """From the first calibrated `camera_info` of the image topic, if there is one."""
        if not (self._bag and self.topic):
            return None
        info_topic, error_message = find_info_topic(self._bag, self.topic), ""
        if not info_topic and (others := self._bag.list_topics([CAMERA_INFO_TYPE])):
            error_message = f"none of {', '.join(others)} is beside it or has its frame_id"
        for info in islice(read_messages(self._bag, info_topic), 10) if info_topic else ():
            try:
                return parse_intrinsics(info, self.topic)
            except NlosError as error:
                error_message = str(error)
        if error_message and self.has_tf and self._use_camera:
            self._warn(f"{self.topic} has no intrinsics: {error_message}")
        return None

    def _select_topics(
        self, bag: Bag, topic: str | None, namespace: str | None, range_topics: Sequence[str], use_depth: bool
    ) -> None:
        if self._use_camera or topic or list_cameras(bag):
            self.topic = find_camera_topic(bag, topic)
        if namespace is None:
            self._namespace = find_robot_namespace(bag, self.topic or "".join(range_topics[:1]))
        else:
            self._namespace = f"/{namespace.strip('/')}".rstrip("/")
        tf_topics = find_tf_topics(bag, self._namespace)
        self.has_tf = bool(tf_topics)
        if namespace and not any(name.startswith(self._namespace + "/") for name in tf_topics):
            self._warn(f"there is no {self._namespace}/tf; using {', '.join(tf_topics) or 'no TF'}")
        # With static transforms alone, such as a depth camera's own, there is no robot to slow down.
        if range_topics or any(not name.endswith("_static") for name in tf_topics):
            self.range_topics = find_range_topics(bag, self._namespace, range_topics, use_depth)
        if not self.topic and not self.range_topics:
            raise NlosError(f"{self.name} has neither images, nor a scan, depth or point cloud with /tf")

    def _decode_frames(self) -> Iterator[tuple[Frame, int]]:
        """Yield each readable frame with its receive time."""
        decoder, dropped_count, first_error = self._create_decoder(), 0, "it holds no frames"
        if self._use_camera and not self.is_live:
            decoder.level_estimator = copy(self._level_estimator)
        self.read_count = 0
        for index, encoded in enumerate(self._read_encoded_frames()):
            self.read_count = index + 1
            try:
                image = encoded.decode(decoder) if self._use_camera else NO_IMAGE
            except NlosError as error:
                if self.is_live:
                    self._warn(f"no image: {error}")
                    yield Frame(encoded.stamp, index=index, image_error=str(error)), encoded.receive_time
                    continue
                first_error = first_error if dropped_count else f"frame {index}: {error}"
                dropped_count += 1
                continue
            if image.is_lossy:
                self._warn(LOSSY_WARNING)
            yield Frame(encoded.stamp, image, index=index), encoded.receive_time
        if dropped_count == self.read_count:
            raise NlosError(f"{self.name}: {first_error}")
        if dropped_count:
            self._warn(
                f"dropped {dropped_count} of {self.read_count} frames as unreadable, first {first_error}"
            )

    @cached_property
    def _level_estimator(self) -> LevelEstimator:
        """Dark first frames do not show the camera's bit depth, so later frames are searched."""
        decoder = self._create_decoder()
        for encoded in islice(self._read_encoded_frames(), 0, LEVEL_SEARCH_FRAME_COUNT, LEVEL_SEARCH_STEP):
            with suppress(NlosError):
                encoded.decode(decoder)
                if not decoder.level_estimator.is_uncertain:
                    break
        return decoder.level_estimator.copy_for_restart()

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s: %s", self.name, text)
