"""Publishing on demand, and subscribing to topics whose type and QoS are not known beforehand."""

import importlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# A few messages may queue between the nodes, so that a short stall loses no frame and latency stays low.
QUEUE_DEPTH = 3
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# rclpy visits every event handler for every message, so the default ones cost time.
NO_EVENTS = SubscriptionEventCallbacks(use_default_callbacks=False)
# Most publishers appear with the node. Each graph query costs a tenth of a frame's CPU time.
STARTUP_S, STARTUP_POLL_PERIOD_NS, POLL_PERIOD_NS = 2.0, 250_000_000, 1_000_000_000


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Any:
    """A timer that keeps running while simulated time is paused."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def publish_on_demand(publisher: Any, build_message: Callable[[], Any]) -> None:
    if publisher.get_subscription_count():
        publisher.publish(build_message())


def import_message_type(name: str) -> Any:
    """The class of a name such as "nav2_msgs/msg/SpeedLimit", or None if its package is not installed."""
    package, _, class_name = name.rpartition("/")
    with suppress(ImportError, AttributeError):
        return getattr(importlib.import_module(package.replace("/", ".")), class_name)
    return None


@dataclass
class MatchedSubscription:
    topics: Sequence[str]
    queue_depths: dict[str, int]  # by type name
    callback: Callable[[Any], None]
    # Topic, type name, reliable and latched.
    endpoint: tuple[str, str, bool, bool] | None = None
    handle: Any = None
    has_publisher: bool = False


class TopicMatcher:
    """Keeps each of its subscriptions on the type and QoS that the topic's publishers offer."""

    def __init__(self, node: Node) -> None:
        self._node, self._subscriptions = node, list[MatchedSubscription]()
        self._start_s: float | None = None
        # Subscribing waits for the first spin, so a publisher that sees a subscriber knows the node is ready.
        self._timer = create_steady_timer(node, 0.001, self._poll_publishers)

    def subscribe(
        self, topics: Sequence[str], queue_depths: dict[str, int], callback: Callable[[Any], None]
    ) -> MatchedSubscription:
        """To the first of `topics` that has a publisher of one of the types in `queue_depths`."""
        installed = {name: depth for name, depth in queue_depths.items() if import_message_type(name)}
        self._subscriptions.append(MatchedSubscription(topics, installed, callback))
        return self._subscriptions[-1]

    def _poll_publishers(self) -> None:
        self._start_s = self._start_s or time.monotonic()
        is_starting = time.monotonic() - self._start_s < STARTUP_S
        self._timer.timer_period_ns = STARTUP_POLL_PERIOD_NS if is_starting else POLL_PERIOD_NS
        for subscription in self._subscriptions:
            offered = self._find_endpoint(subscription)
            subscription.has_publisher = offered is not None
            default = subscription.topics[0], next(iter(subscription.queue_depths)), True, False
            if (endpoint := offered or subscription.endpoint or default) != subscription.endpoint:
                self._resubscribe(subscription, endpoint)

    def _find_endpoint(self, subscription: MatchedSubscription) -> tuple[str, str, bool, bool] | None:
        for topic in subscription.topics:
            publishers = self._node.get_publishers_info_by_topic(topic)
            if publishers := [info for info in publishers if info.topic_type in subscription.queue_depths]:
                profiles = [info.qos_profile for info in publishers]
                is_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles)
                is_latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles)
                return topic, publishers[0].topic_type, is_reliable, is_latched
        return None

    def _resubscribe(self, subscription: MatchedSubscription, endpoint: tuple[str, str, bool, bool]) -> None:
        if subscription.handle:
            self._node.destroy_subscription(subscription.handle)
        topic, type_name, is_reliable, is_latched = subscription.endpoint = endpoint
        qos = QoSProfile(
            depth=subscription.queue_depths[type_name],
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        )
        subscription.handle = self._node.create_subscription(
            import_message_type(type_name), topic, subscription.callback, qos, event_callbacks=NO_EVENTS
        )
