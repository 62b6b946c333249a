"""Subscribes to a camera's images, on whichever transport it publishes."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Bool, Header

from nlos_perception.errors import NlosError
from nlos_perception.inputs.clock import StampValidator
from nlos_perception.inputs.crop import parse_crop
from nlos_perception.inputs.images import LOSSY_WARNING, CameraImage, Decoder, Transfer
from nlos_perception.inputs.levels import Levels
from nlos_perception.inputs.messages import CAMERA_TYPES, TRANSPORTS, get_sibling_topic, parse_header
from nlos_perception.inputs.pending import EncodedFrame
from nlos_perception.inputs.stream import MessageDecoder
from nlos_perception.nodes.messages import build_header
from nlos_perception.nodes.topics import NO_EVENTS, TopicMatcher, create_steady_timer

IMAGE_TOPIC = "camera/image_raw"
SILENCE_WARNING_S = 5.0
# A video frame depends on the packets before it, so none may be dropped.
PACKET_QUEUE_DEPTH = 60
# That queue counts as empty when no further packet comes within this time.
DRAIN_TIMEOUT_S = 0.0005


class ImageInput:
    """Calls `callback(header, image)` with the newest frame. `camera_info` is the newest such message.

    With `uncrop`, a region of interest that `camera_info` states is restored to the full frame.
    """

    def __init__(
        self,
        node: Node,
        callback: Callable[[Header, CameraImage], None],
        transfer: Transfer = "auto",
        levels: Levels | None = None,
        uncrop: bool = True,
    ) -> None:
        self.topic = node.resolve_topic_name(IMAGE_TOPIC)
        self.camera_info: CameraInfo | None = None
        self.last_arrival_s = time.monotonic()
        self._node, self._callback, self._image_decoder = node, callback, Decoder(transfer, levels)
        self._stamp_validator, self._message_decoder = StampValidator(), MessageDecoder()
        self._newest: tuple[EncodedFrame, str]
        self._is_lossy = False
        matcher = TopicMatcher(node)
        if uncrop:
            info_topics = [get_sibling_topic(topic, "camera_info") for topic in (IMAGE_TOPIC, self.topic)]
            matcher.subscribe(info_topics, {"sensor_msgs/msg/CameraInfo": 1}, self._store_camera_info)
        lossy_topic = get_sibling_topic(self.topic, "lossy")
        node.create_subscription(Bool, lossy_topic, self._store_lossy_flag, 1, event_callbacks=NO_EVENTS)
        topics = [IMAGE_TOPIC, *(self.topic + suffix for suffix in TRANSPORTS[1:])]
        queue_depths = dict.fromkeys(CAMERA_TYPES, PACKET_QUEUE_DEPTH) | {CAMERA_TYPES[0]: 1}
        self._subscription = matcher.subscribe(topics, queue_depths, self._handle_message)
        self._drain_timer = create_steady_timer(node, DRAIN_TIMEOUT_S, self._deliver_newest)
        self._drain_timer.cancel()
        create_steady_timer(node, SILENCE_WARNING_S / 2, self._warn_if_silent)

    def _store_camera_info(self, info: CameraInfo) -> None:
        self.camera_info = info

    def _store_lossy_flag(self, flag: Bool) -> None:
        """The player sets it for raw frames that it decoded from lossy video."""
        self._is_lossy = flag.data

    def _warn_if_silent(self) -> None:
        if (silence_s := time.monotonic() - self.last_arrival_s) > SILENCE_WARNING_S:
            find_publishers = self._node.get_publishers_info_by_topic
            offered = {
                info.topic_type for topic in self._subscription.topics for info in find_publishers(topic)
            }
            missing = sorted(offered & {*CAMERA_TYPES} - {*self._subscription.queue_depths})
            hint = f": install the ROS package {missing[0].partition('/')[0]}" if missing else ""
            text = f"no image on {self.topic} for {silence_s:.0f} s{hint}"
            self._node.get_logger().warning(text, throttle_duration_sec=30)

    def _handle_message(self, message: Any) -> None:
        self.last_arrival_s, (stamp, frame_id) = time.monotonic(), parse_header(message)
        stamp = self._stamp_validator.validate_stamp(stamp, self._node.get_clock().now().nanoseconds)
        if error_message := self._stamp_validator.error_message:
            text = f"stamps on {self.topic} {error_message}; arrival times are used"
            self._node.get_logger().warning(text, once=True)
        if frames := self._message_decoder.decode_message(message, stamp):
            self._newest = frames[-1], frame_id
            if hasattr(message, "step"):
                self._deliver_newest()
            else:
                self._drain_timer.reset()

    def _deliver_newest(self) -> None:
        self._drain_timer.cancel()
        (frame, frame_id), logger = self._newest, self._node.get_logger()
        try:
            image = frame.decode(self._image_decoder)
            if self.camera_info and (crop := parse_crop(self.camera_info)):
                image = crop.restore_full_frame(image)
            image.is_lossy |= self._is_lossy
            if image.is_lossy:
                logger.warning(LOSSY_WARNING, once=True)
            self._callback(build_header(frame.stamp, frame_id), image)
        except NlosError as error:
            logger.warning(f"dropped a frame from {self.topic}: {error}", throttle_duration_sec=5)
