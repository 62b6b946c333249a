"""Publishes a recording's TF, range, plan and map messages."""

import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from rclpy.node import Node

from nlos_perception.inputs.messages import CAMERA_INFO_TYPE, POSE_TYPES, get_sibling_topic
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.topics import AMCL_TOPIC
from nlos_perception.inputs.transforms import TF_TYPE, TF_TYPES
from nlos_perception.nodes.topics import LATCHED, import_message_type

# Nav2 publishes all but the plan as latched.
TOPICS_BY_TYPE = {"nav_msgs/msg/Path": "plan", "nav_msgs/msg/OccupancyGrid": "map", POSE_TYPES[1]: AMCL_TOPIC}


class RobotReplay:
    """Range topics that the user names keep their names. Otherwise the first one found becomes `scan`."""

    def __init__(self, node: Node, recording: Recording, range_topics: list[str]) -> None:
        self._node, self._publishers = node, dict[str, Any]()
        self._range_topics = dict(zip(recording.range_topics, range_topics or ["scan"], strict=False))
        if unused := recording.range_topics[len(self._range_topics) :]:
            node.get_logger().warning(f"not playing {', '.join(unused)}: name all sensors in range_topics")
        self._static_transforms: dict[str, Any] = {}
        # Publishers must exist before playback starts, so that subscribers can discover them.
        if recording.has_tf:
            for topic, message in next(iter(recording)).robot_messages:
                self._get_publisher(topic, message)
            self._create_publisher(TF_TYPE, "/tf")

    def count_range_subscribers(self) -> int:
        return max((self._node.count_subscribers(topic) for topic in self._range_topics.values()), default=0)

    def publish_messages(self, messages: Iterable[tuple[str, Any]]) -> None:
        for topic, recorded in messages:
            if publisher := self._get_publisher(topic, recorded):
                message = _convert_message(recorded, publisher.msg_type)
                if topic.endswith("tf_static"):
                    # A late subscriber gets only the last message, so each holds all static transforms.
                    self._static_transforms |= {each.child_frame_id: each for each in message.transforms}
                    message.transforms = list(self._static_transforms.values())
                publisher.publish(message)

    def _get_publisher(self, recorded_topic: str, message: Any) -> Any:
        type_name = message.__msgtype__
        if type_name in TF_TYPES:
            return self._create_publisher(
                TF_TYPE, "/tf_static" if recorded_topic.endswith("_static") else "/tf"
            )
        topic = self._range_topics.get(recorded_topic) or TOPICS_BY_TYPE.get(type_name)
        for recorded, published in self._range_topics.items() if type_name == CAMERA_INFO_TYPE else ():
            if get_sibling_topic(recorded.removesuffix("/compressedDepth"), "camera_info") == recorded_topic:
                topic = get_sibling_topic(published.removesuffix("/compressedDepth"), "camera_info")
        return self._create_publisher(type_name, topic) if topic else None

    def _create_publisher(self, type_name: str, topic: str) -> Any:
        if topic not in self._publishers and (message_type := import_message_type(type_name)):
            is_latched = topic == "/tf_static" or topic in TOPICS_BY_TYPE.values()
            self._publishers[topic] = self._node.create_publisher(
                message_type, topic, LATCHED if is_latched else 100
            )
        return self._publishers.get(topic)


def _convert_message(recorded: Any, message_type: Any) -> Any:
    """From a rosbags message, of ROS 1 or ROS 2, to an rclpy one."""
    message = message_type()
    for name in message_type.get_fields_and_field_types():
        # ROS 1's CameraInfo names its matrices in capitals.
        value, default = (
            getattr(recorded, name if hasattr(recorded, name) else name.upper()),
            getattr(message, name),
        )
        if isinstance(default, array.array):
            value = array.array(default.typecode, np.asarray(value, default.typecode).tobytes())
        elif isinstance(default, np.ndarray):
            value = np.asarray(value, default.dtype)
        elif isinstance(default, list):
            value = [_convert_message(item, import_message_type(item.__msgtype__)) for item in value]
        elif hasattr(value, "__msgtype__"):
            value = _convert_message(value, type(default))
        setattr(message, name, value)
    return message
