"""The limit of Nav2's speed filter, which our messages to the controller would otherwise replace."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.nodes.topics import LATCHED, create_steady_timer, import_message_type
from nlos_perception.outputs import write_atomically

ZONE_TOPIC = "speed_limit"
FILTER_INFO_TYPE = "nav2_msgs/msg/CostmapFilterInfo"
# Values of CostmapFilterInfo.type.
PERCENT_FILTER, ABSOLUTE_FILTER = 1, 2


class ZoneLimit(NamedTuple):
    value: float
    is_percentage: bool  # otherwise m/s


NO_LIMIT, LOWEST_LIMIT = ZoneLimit(math.inf, True), ZoneLimit(0.0, True)


class SpeedZones:
    """The filter publishes only changes. Until it does, its limit is read from its latched mask."""

    def __init__(self, node: Node, map_frame: str, state_path: Path | None) -> None:
        self._node, self._map_frame, self._state_path = node, map_frame, state_path
        self._announced_limit: ZoneLimit | None = None
        is_stored = state_path and state_path.exists()
        self._stored_limit = (
            ZoneLimit(*json.loads(state_path.read_text())) if state_path and is_stored else NO_LIMIT
        )
        self._info_topics: set[str] = set()
        self._filter_info: Any = None
        self._mask: OccupancyGrid | None = None
        self._has_filter = False
        limit_type = import_message_type("nav2_msgs/msg/SpeedLimit")
        node.create_subscription(limit_type, ZONE_TOPIC, self._handle_announcement, 10)
        create_steady_timer(node, 1.0, self._discover_filter)

    def get_limit(self, position: Array | None) -> ZoneLimit:
        """At the robot's `position` in the map. Where that is unknown, the lowest limit of the mask."""
        if self._announced_limit:
            return self._announced_limit
        if self._mask is None:
            return LOWEST_LIMIT if self._has_filter else self._stored_limit
        info, value = self._mask.info, -1
        if position is not None and self._mask.header.frame_id == self._map_frame:
            origin = info.origin.position.x, info.origin.position.y
            column, row = np.floor((position - origin) / info.resolution).astype(int)
            if 0 <= column < info.width and 0 <= row < info.height:
                value = self._mask.data[row * info.width + column]
        values = self._mask_values if value < 0 else [value]
        limits = (
            self._filter_info.base + self._filter_info.multiplier * value for value in values if value > 0
        )
        lowest = min((limit for limit in limits if limit > 0), default=math.inf)
        return ZoneLimit(lowest, self._filter_info.type == PERCENT_FILTER)

    def _handle_announcement(self, message: Any) -> None:
        # To Nav2, 0 means no limit.
        is_limited = message.speed_limit > 0
        self._announced_limit = ZoneLimit(message.speed_limit, message.percentage) if is_limited else NO_LIMIT
        if self._state_path:
            with suppress(NlosError, OSError):
                write_atomically(self._state_path, json.dumps(self._announced_limit))

    def _discover_filter(self) -> None:
        if self._announced_limit or self._mask:
            return
        node = self._node
        self._has_filter = any(
            "costmap" in info.node_name for info in node.get_publishers_info_by_topic(ZONE_TOPIC)
        )
        namespace = node.get_namespace().rstrip("/")
        for topic, type_names in node.get_topic_names_and_types():
            if (
                FILTER_INFO_TYPE in type_names
                and topic.rpartition("/")[0] == namespace
                and topic not in self._info_topics
            ):
                self._info_topics.add(topic)
                node.create_subscription(
                    import_message_type(FILTER_INFO_TYPE), topic, self._handle_info, LATCHED
                )
        if self._has_filter:
            text = (
                f"a costmap publishes {ZONE_TOPIC}: Nav2 gets the lowest limit until the speed mask arrives"
            )
            node.get_logger().warning(text, throttle_duration_sec=30)

    def _handle_info(self, info: Any) -> None:
        if info.type in (PERCENT_FILTER, ABSOLUTE_FILTER):
            self._filter_info = info
            self._node.create_subscription(OccupancyGrid, info.filter_mask_topic, self._store_mask, LATCHED)

    def _store_mask(self, mask: OccupancyGrid) -> None:
        if len(mask.data) == mask.info.width * mask.info.height and mask.info.resolution > 0:
            self._mask, self._mask_values = mask, np.unique(mask.data).tolist()
