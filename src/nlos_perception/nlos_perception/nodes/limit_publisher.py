"""Publishes the speed limit in m/s, and as a percentage for Nav2's controller where Nav2 is installed."""

import math
import time
from collections import deque
from pathlib import Path
from typing import Any

from nlos_msgs.msg import SpeedLimit
from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Header

from nlos_perception.arrays import Array
from nlos_perception.nodes.parameters import declare_map_frame
from nlos_perception.nodes.speed_zones import NO_LIMIT, ZONE_TOPIC, SpeedZones
from nlos_perception.nodes.topics import TopicMatcher, import_message_type
from nlos_perception.nodes.velocity_limiter import TWIST_TYPES, get_linear_speed
from nlos_perception.safety.dynamics import Dynamics

Nav2SpeedLimit = import_message_type("nav2_msgs/msg/SpeedLimit")

LIMIT_TOPIC, NAV2_LIMIT_TOPIC, CONTROLLER_TOPIC = "nlos/speed_limit", "nlos/nav2_speed_limit", "cmd_vel_nav"
# DWB reallocates on each message, so an unchanged limit is repeated only this often.
REFRESH_INTERVAL_S = 2.0
# Nav2 gets nothing until a speed filter has had this long to be discovered.
DISCOVERY_DELAY_S = 2.0
# A controller has settled on a lower limit within this time.
SETTLING_TIME_S = 2.0
# Below this percentage, a controller's minimum speed would be mistaken for a high top speed.
MIN_INFORMATIVE_PERCENT = 25.0


class LimitPublisher:
    def __init__(self, node: Node, zone_state_path: Path | None = None) -> None:
        self._publishers = [node.create_publisher(SpeedLimit, LIMIT_TOPIC, 10)]
        self._nav2 = _Nav2Publisher(node, zone_state_path) if Nav2SpeedLimit else None
        self._publishers += [self._nav2.publisher] if self._nav2 else []

    def publish_limit(
        self, header: Header, limit: float, dynamics: Dynamics, position: Array | None = None
    ) -> None:
        """`position` is the robot's (x, y) in the map, if known."""
        speeds = {"limit": limit, "min_speed": dynamics.min_speed, "max_speed": dynamics.max_speed}
        self._publishers[0].publish(SpeedLimit(header=header, **speeds))
        if self._nav2:
            self._nav2.publish_percentage(header, limit, dynamics.max_speed, position)

    def wait_for_delivery(self) -> None:
        """Call it before the process exits, so that the last limit arrives."""
        for publisher in self._publishers:
            publisher.wait_for_all_acked(Duration(seconds=0.3))


class _Nav2Publisher:
    """Sends percentages, because MPPI, Graceful and Pure Pursuit speed up to a limit in m/s above their own.

    The percentage is of `max_speed`, or of the controller's top speed once its commands prove that higher.
    """

    def __init__(self, node: Node, zone_state_path: Path | None) -> None:
        self._node, self._start_s = node, time.monotonic()
        self.publisher = node.create_publisher(Nav2SpeedLimit, NAV2_LIMIT_TOPIC, 10)
        self._zones = None
        if node.resolve_topic_name(ZONE_TOPIC) != node.resolve_topic_name(NAV2_LIMIT_TOPIC):
            self._zones = SpeedZones(node, declare_map_frame(node), zone_state_path)
        self._last_percent, self._last_publish_s = 0.0, -math.inf
        self._controller_top_speed = 0.0
        # (time, percentage) of the messages of both the monitor and the watchdog.
        self._history = deque([(-math.inf, 100.0)])
        node.create_subscription(Nav2SpeedLimit, NAV2_LIMIT_TOPIC, self._record_percentage, 10)
        TopicMatcher(node).subscribe([CONTROLLER_TOPIC], TWIST_TYPES, self._update_top_speed)

    def publish_percentage(
        self, header: Header, limit: float, max_speed: float, position: Array | None
    ) -> None:
        now_s, top_speed = time.monotonic(), max(max_speed, self._controller_top_speed)
        if top_speed > 1.1 * max_speed:
            text = f"{CONTROLLER_TOPIC} shows a top speed of {top_speed:.2f} m/s; speed.max_speed={max_speed}"
            self._node.get_logger().warning(text, throttle_duration_sec=60)
        zone = self._zones.get_limit(position) if self._zones else NO_LIMIT
        zone_percent = zone.value if zone.is_percentage else 100 * zone.value / top_speed
        # Whole percentages change less often. 0 would mean no limit.
        percent = float(max(math.floor(min(100 * limit / top_speed, zone_percent) + 1e-4), 1))
        is_due = percent != self._last_percent or now_s - self._last_publish_s >= REFRESH_INTERVAL_S
        if is_due and now_s - self._start_s >= DISCOVERY_DELAY_S:
            self._last_percent, self._last_publish_s = percent, now_s
            self.publisher.publish(Nav2SpeedLimit(header=header, percentage=True, speed_limit=percent))

    def _record_percentage(self, message: Any) -> None:
        self._history.append((time.monotonic(), message.speed_limit if message.percentage else 100.0))
        self._drop_old_percentages()

    def _drop_old_percentages(self) -> None:
        while len(self._history) > 1 and self._history[1][0] < time.monotonic() - SETTLING_TIME_S:
            self._history.popleft()

    def _update_top_speed(self, command: Any) -> None:
        self._drop_old_percentages()
        percent = max(percent or 100.0 for _, percent in self._history)
        if percent >= MIN_INFORMATIVE_PERCENT and math.isfinite(speed := get_linear_speed(command)):
            self._controller_top_speed = max(self._controller_top_speed, 100 * speed / percent)
