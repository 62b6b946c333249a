"""Enforces the speed limit on velocity commands, and lowers it to `min_speed` when the monitor is silent.

Nav2 keeps the last limit indefinitely, so a monitor that died or hung at full speed would leave it there.
"""

from nlos_msgs.msg import SpeedLimit
from rclpy.node import Node

from nlos_perception.nodes.limit_publisher import LIMIT_TOPIC, LimitPublisher
from nlos_perception.nodes.messages import build_header
from nlos_perception.nodes.parameters import declare_parameter, declare_timeout
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.topics import create_steady_timer
from nlos_perception.nodes.velocity_limiter import VelocityLimiter
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.storage import validate_schema

# How much later than `timeout` the monitor's limit may come.
GRACE_PERIOD_S = 0.25


class WatchdogNode(Node):
    def __init__(self) -> None:
        super().__init__("watchdog")
        values = {
            name: declare_parameter(self, f"speed.{name}", field.default, field.description or "")
            for name, field in Dynamics.model_fields.items()
        }
        self._dynamics = validate_schema(Dynamics, values, "speed")
        self._limit_publisher = LimitPublisher(self)
        self._limiter = VelocityLimiter(self, self._dynamics.min_speed)
        self._timer = create_steady_timer(
            self, declare_timeout(self) + GRACE_PERIOD_S, self._publish_min_speed
        )
        self.create_subscription(SpeedLimit, LIMIT_TOPIC, self._handle_limit, 1)

    def destroy_node(self) -> None:
        self._publish_min_speed()
        self._limit_publisher.wait_for_delivery()
        super().destroy_node()

    def _handle_limit(self, message: SpeedLimit) -> None:
        if 0 < message.min_speed <= message.limit <= message.max_speed:
            self._timer.reset()
            self._limiter.limit = message.limit
            # The monitor's may have been changed at run time.
            self._dynamics.min_speed, self._dynamics.max_speed = message.min_speed, message.max_speed

    def _publish_min_speed(self) -> None:
        self._limiter.limit = min_speed = self._dynamics.min_speed
        self._limit_publisher.publish_limit(
            build_header(self.get_clock().now().nanoseconds), min_speed, self._dynamics
        )


def main() -> None:
    run_node(WatchdogNode)


if __name__ == "__main__":
    main()
