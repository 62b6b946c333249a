"""The time against which the age of a stamp is judged."""

import time

from rclpy.node import Node

from nlos_perception.inputs.recording import MAX_RECEIVE_DELAY_NS


class SensorClock:
    """The node's clock, unless the stamps are too far from it for any latency.

    They are then on another clock, as in a bag played without /clock, and the newest stamp is the time.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._is_external = node, False
        self._stamp: int | None = None
        self._advanced_at_s = 0.0

    def add_stamp(self, stamp: int) -> None:
        if stamp == self._stamp:
            return
        offset = stamp - self._node.get_clock().now().nanoseconds
        # A single old stamp may be that of a latched message.
        self._is_external = self._stamp is not None and abs(offset) > MAX_RECEIVE_DELAY_NS
        self._stamp, self._advanced_at_s = stamp, time.monotonic()
        if self._is_external:
            text = (
                f"the stamps are {offset / 1e9:+.0f} s from this node's clock, so latency cannot be detected"
            )
            self._node.get_logger().warning(f"{text}; set use_sim_time, or synchronise the clocks", once=True)

    def get_time(self) -> int:
        return (
            self._stamp
            if self._is_external and self._stamp
            else int(self._node.get_clock().now().nanoseconds)
        )

    def is_stalled(self, timeout_s: float) -> bool:
        """Whether the time comes from stamps, and they have stopped advancing."""
        return self._is_external and time.monotonic() - self._advanced_at_s > timeout_s
