"""Plays a bag, a video or an image directory as a robot's topics, with no rosbag2 installed."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, PoseWithCovariance, PoseWithCovarianceStamped
from rclpy.duration import Duration
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, RegionOfInterest
from std_msgs.msg import Bool

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.messages import build_camera_info_fields
from nlos_perception.inputs.pending import DEFAULT_RATE
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.nodes.messages import build_header, build_image_message, build_pose_message
from nlos_perception.nodes.parameters import declare_map_frame, declare_parameter
from nlos_perception.nodes.robot_replay import RobotReplay
from nlos_perception.nodes.runner import request_exit, run_node
from nlos_perception.nodes.topics import create_steady_timer

DEFAULT_FRAME = "camera_optical_frame"
CLOCK_PERIOD_S = 0.05
# A longer interval between stamps means that the clock was set, and is not waited for.
MAX_PAUSE_S = 60.0


class PlayerNode(Node):
    def __init__(self) -> None:
        super().__init__("player")
        bag = declare_parameter(self, "bag", "", "Bag, video or image directory to play.")
        topic = declare_parameter(self, "topic", "", "Image topic in the bag; found if empty.")
        pose_topic = declare_parameter(self, "recorded_pose", "", "Pose topic in the bag; found if empty.")
        use_camera = declare_parameter(self, "use_camera", True, "If false, no image is published.")
        description = "Range topics in the bag. If empty, one is found and published as scan."
        range_topics = [name for name in declare_parameter(self, "range_topics", [""], description) if name]
        self._rate = declare_parameter(self, "rate", 1.0, "Playback speed, as a multiple of real time.")
        self._loop = declare_parameter(self, "loop", False, "Restart at the end, so that time jumps back.")
        self._subscriber_count = declare_parameter(self, "subscribers", 1, "Subscribers to wait for.")
        self._delay_s = declare_parameter(self, "delay", 1.0, "Seconds to wait after that, for other nodes.")
        description = (
            f"Frame of the images. If empty, the recorded one in a bag with TF, or else {DEFAULT_FRAME}."
        )
        self._frame_id = declare_parameter(self, "camera_frame", "", description)
        if not bag or not self._rate > 0:
            raise NlosError("set the parameter `bag` to a recording, and `rate` above 0")
        self._recording = recording = Recording(
            Path(bag).expanduser(),
            topic or None,
            pose_topic=pose_topic or None,
            map_frame=declare_map_frame(self),
            use_camera=use_camera,
            range_topics=range_topics,
        )
        self._info = (
            CameraInfo(**build_camera_info_fields(recording.intrinsics)) if recording.intrinsics else None
        )
        self._image_publisher = self.create_publisher(Image, "camera/image_raw", 10)
        self._info_publisher = self.create_publisher(CameraInfo, "camera/camera_info", 10)
        self._lossy_publisher = self.create_publisher(Bool, "camera/lossy", 10)
        self._clock_publisher = self.create_publisher(Clock, "/clock", 10)
        pose_type = PoseWithCovarianceStamped if recording.has_covariance else PoseStamped
        self._pose_publisher = (
            self.create_publisher(pose_type, "camera/pose", 10) if recording.pose_topic else None
        )
        self._robot_replay = RobotReplay(self, recording, range_topics)
        self._pauses = self._play_recording()
        self._timer = create_steady_timer(self, CLOCK_PERIOD_S, self._advance_playback)

    def _advance_playback(self) -> None:
        try:
            self._timer.timer_period_ns = max(int(next(self._pauses) * 1e9), 1)
            self._timer.reset()
        except StopIteration:
            self._image_publisher.wait_for_all_acked(Duration(seconds=2))
            self._timer.cancel()
            request_exit(0)
        except NlosError as error:
            self.get_logger().fatal(str(error))
            request_exit(1)

    def _play_recording(self) -> Iterator[float]:
        """Publishes the recording, and yields the seconds to wait between steps."""
        while self._count_subscribers() < self._subscriber_count:
            self.get_logger().info("waiting for a subscriber to the images or scans", once=True)
            yield CLOCK_PERIOD_S
        yield self._delay_s
        due_s, previous = time.monotonic(), None
        for frame in self._iterate_frames():
            if previous is not None:
                interval_s = (frame.stamp - previous.stamp) / 1e9
                is_continuous = 0 <= interval_s <= MAX_PAUSE_S
                # After a stall, playback resumes at its normal rate instead of catching up.
                due_s = max(
                    due_s + (interval_s if is_continuous else 1 / DEFAULT_RATE) / self._rate, time.monotonic()
                )
                while (remaining_s := due_s - time.monotonic()) > CLOCK_PERIOD_S:
                    if is_continuous:
                        self._publish_clock(
                            max(frame.stamp - int(remaining_s * self._rate * 1e9), previous.stamp)
                        )
                    yield CLOCK_PERIOD_S
                yield remaining_s
            self._publish_frame(frame, previous)
            previous = frame
        self.get_logger().info("reached the end of the recording")

    def _count_subscribers(self) -> int:
        return max(
            int(self._image_publisher.get_subscription_count()), self._robot_replay.count_range_subscribers()
        )

    def _iterate_frames(self) -> Iterator[Frame]:
        yield from self._recording
        while self._loop:
            yield from self._recording

    def _publish_clock(self, stamp: int) -> None:
        self._clock_publisher.publish(Clock(clock=build_header(stamp).stamp))

    def _publish_frame(self, frame: Frame, previous: Frame | None) -> None:
        # To ROS, a time of zero means that none was set.
        stamp = max(frame.stamp, 1)
        self._publish_clock(stamp)
        if (
            self._pose_publisher
            and frame.pose is not None
            and frame.pose_stamp != (previous and previous.pose_stamp)
        ):
            self._pose_publisher.publish(_build_stamped_pose(frame, frame.pose))
        self._robot_replay.publish_messages(frame.robot_messages)
        if not frame.has_image:
            return
        header = build_header(stamp, self._frame_id or frame.camera_frame or DEFAULT_FRAME)
        if self._info:
            self._info.header = header
            _set_region_of_interest(self._info, frame.image)
            self._info_publisher.publish(self._info)
        self._lossy_publisher.publish(Bool(data=frame.image.is_lossy))
        self._image_publisher.publish(
            build_image_message(_encode_by_depth(frame.image.crop_to_roi()), header)
        )


def _encode_by_depth(image: CameraImage) -> Array:
    """An `Image` states no transfer function, so its depth must: 8 bits are sRGB, and more are linear."""
    pixels = image.pixels
    if image.is_srgb == (pixels.dtype == np.uint8):
        return pixels
    if image.is_srgb:
        return np.asarray(np.rint(pixels * np.float32(255 / image.white)).clip(0, 255), np.uint8)
    # In the high bits, where the bit depth is evident even in a dark image.
    return np.where(pixels == 255, 0xFFF0, pixels.astype(np.uint16) << 8).astype(np.uint16)


def _set_region_of_interest(info: CameraInfo, image: CameraImage) -> None:
    info.roi, binning = RegionOfInterest(), info.width / image.size[0]
    if image.roi:
        roi, (rows, columns) = info.roi, image.roi
        roi.y_offset, roi.height = int(rows.start * binning), int((rows.stop - rows.start) * binning)
        roi.x_offset, roi.width = int(columns.start * binning), int((columns.stop - columns.start) * binning)
        info.binning_x = info.binning_y = round(binning)


def _build_stamped_pose(frame: Frame, matrix: Array) -> Any:
    header, pose = build_header(frame.pose_stamp or 0, frame.pose_frame), build_pose_message(matrix)
    if frame.pose_covariance is None:
        return PoseStamped(header=header, pose=pose)
    return PoseWithCovarianceStamped(
        header=header, pose=PoseWithCovariance(pose=pose, covariance=frame.pose_covariance.ravel())
    )


def main() -> None:
    run_node(PlayerNode)


if __name__ == "__main__":
    main()
