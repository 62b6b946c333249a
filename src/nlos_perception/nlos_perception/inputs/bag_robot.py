"""Replays a bag's TF, range, plan and map messages beside its frames, as a live node receives them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from nlos_perception.errors import NlosError
from nlos_perception.inputs.bag import Bag, deserialize
from nlos_perception.inputs.bag_files import Record
from nlos_perception.inputs.messages import IMAGE_TYPES, POSE_TYPES
from nlos_perception.inputs.robot_buffer import RobotInputBuffer
from nlos_perception.inputs.topics import AMCL_TOPIC, find_info_topic, find_robot_topic, find_tf_topics
from nlos_perception.inputs.transforms import TF_TIMEOUT_NS

PATH_TYPE, GRID_TYPE = "nav_msgs/msg/Path", "nav_msgs/msg/OccupancyGrid"


class BagRobotReader:
    """Fills `buffer` with the messages of the robot in `namespace`."""

    def __init__(
        self, bag: Bag, buffer: RobotInputBuffer, namespace: str, range_topics: Sequence[str]
    ) -> None:
        self.buffer = buffer
        self._messages: list[tuple[str, Any]] = []
        self._callbacks: dict[str, Callable[[Any], None]] = {}
        for topic in find_tf_topics(bag, namespace):
            self._callbacks[topic] = partial(buffer.add_transforms, is_static=topic.endswith("_static"))
        static_bag = (
            bag if any(topic.endswith("_static") for topic in self._callbacks) else _open_first_split(bag)
        )
        static_topics = [
            topic for topic in find_tf_topics(static_bag, namespace) if topic.endswith("_static")
        ]
        self._callbacks |= dict.fromkeys(static_topics, partial(buffer.add_transforms, is_static=True))
        for topic in range_topics:
            self._callbacks[topic] = partial(buffer.add_range_message, topic)
            if topic in bag.list_topics(IMAGE_TYPES) and (info_topic := find_info_topic(bag, topic)):
                self._callbacks[info_topic] = partial(buffer.add_depth_info, topic)
        for name, message_type, callback in (
            ("plan", PATH_TYPE, buffer.add_plan),
            ("map", GRID_TYPE, buffer.add_map),
            (AMCL_TOPIC, POSE_TYPES[1], buffer.add_amcl_pose),
        ):
            if robot_topic := find_robot_topic(bag, namespace, name, message_type):
                self._callbacks[robot_topic] = callback
        buffer.has_range_sensor = bool(range_topics)
        # Static transforms are latched, so a node has them however late the recorder received them.
        for record in reversed(list(static_bag.read_records(static_topics))):
            self._dispatch_record(record)
        self._records = bag.read_records(list(self._callbacks))
        self._next_record = next(self._records, None)

    def advance_to(self, stamp: int, receive_time: int, camera_frame: str) -> list[tuple[str, Any]]:
        """Dispatch the messages up to `receive_time`, wait for TF to reach `stamp`, and return them."""
        while record := self._next_record:
            delay = record.receive_time - receive_time
            if delay > TF_TIMEOUT_NS or (delay > 0 and not self.buffer.is_pending(stamp, camera_frame)):
                break
            self._dispatch_record(record)
            self._next_record = next(self._records, None)
        messages, self._messages = self._messages, []
        return messages

    def _dispatch_record(self, record: Record) -> None:
        topic = record.topic.name
        try:
            message = deserialize(record)
        except NlosError as error:
            self.buffer.drop_counts[f"TF: {error}" if "/tf" in topic else str(error)] += 1
            return
        self._callbacks[topic](message)
        self._messages.append((topic, message))


def _open_first_split(bag: Bag) -> Bag:
    """rosbag2 writes latched topics to the first file only. Return `bag` unless it is a later file."""
    first_name = re.sub(r"_\d+(?=\.[a-z])", "_0", bag.path.name)
    first_path = bag.path.parent / first_name
    with suppress(NlosError):
        if first_name != bag.path.name and first_path.is_file():
            return Bag(first_path)
    return bag
