"""Applies the speed limit to velocity commands, downstream of the controller.

It only ever scales a command down, so it cannot override a slow zone or speed up a slow controller, and it
holds in m/s whatever the robot's top speed is.
"""

import math
from typing import Any

from rclpy.node import Node

from nlos_perception.nodes.topics import TopicMatcher

INPUT_TOPIC, OUTPUT_TOPIC = "cmd_vel_smoothed", "cmd_vel_limited"
# Nav2's default is Twist on Jazzy, and TwistStamped from Kilted on.
TWIST_TYPES = {"geometry_msgs/msg/Twist": 1, "geometry_msgs/msg/TwistStamped": 1}


def get_linear_speed(command: Any) -> float:
    linear = getattr(command, "twist", command).linear
    return math.hypot(linear.x, linear.y)


class VelocityLimiter:
    def __init__(self, node: Node, limit: float) -> None:
        self._node, self.limit = node, limit
        self._publisher: Any = None
        TopicMatcher(node).subscribe([INPUT_TOPIC], TWIST_TYPES, self._forward_command)

    def _forward_command(self, command: Any) -> None:
        if (speed := get_linear_speed(command)) > self.limit:
            # Scaling the rotation too keeps the path's curvature.
            twist, scale = getattr(command, "twist", command), self.limit / speed
            twist.linear.x *= scale
            twist.linear.y *= scale
            twist.angular.z *= scale
        if self._publisher and self._publisher.msg_type is not type(command):
            self._node.destroy_publisher(self._publisher)
            self._publisher = None
        self._publisher = self._publisher or self._node.create_publisher(type(command), OUTPUT_TOPIC, 1)
        self._publisher.publish(command)
