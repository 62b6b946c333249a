"""Entries in /diagnostics."""

import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from nlos_msgs.msg import Status
from rclpy.node import Node

from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason
from nlos_perception.nodes.messages import build_header
from nlos_perception.nodes.topics import create_steady_timer

# Faults that the user has to correct. They are logged once they have lasted, since inputs connect one by one.
SETUP_KEYWORDS = tuple(
    reason.keyword
    for reason in (Reason.NO_POSE, Reason.NO_ODOMETRY, Reason.NO_RANGE_DATA, Reason.UNCALIBRATED)
)
SETUP_WARNING_DELAY_S = 3


def build_diagnostics(
    node: Node, name: str, is_warning: bool, text: str, values: dict[str, str] | None = None
) -> DiagnosticArray:
    entry = DiagnosticStatus(
        level=DiagnosticStatus.WARN if is_warning else DiagnosticStatus.OK,
        name=f"{node.get_namespace().rstrip('/')}/nlos: {name}",
        message=text,
        values=[KeyValue(key=key, value=value) for key, value in (values or {}).items()],
    )
    return DiagnosticArray(header=build_header(node.get_clock().now().nanoseconds), status=[entry])


class MonitorDiagnostics:
    """Publishes `status` and the cameras' statistics once a second."""

    def __init__(self, node: Node) -> None:
        self.status = Status(status=Status.BLIND, reason="starting")
        self._node, self._period_start_s = node, time.monotonic()
        self._latencies_ms: list[float] = []
        self._exposure = self._sensitivity = 0.0
        self._setup_fault_s = 0
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_steady_timer(node, 1.0, self._publish_diagnostics)

    def add_frame(self, evidence: Evidence) -> None:
        self._exposure, self._sensitivity = evidence.signal.exposure, evidence.signal.sensitivity
        self._latencies_ms.append((self._node.get_clock().now().nanoseconds - evidence.stamp) / 1e6)

    def _publish_diagnostics(self) -> None:
        now_s, status = time.monotonic(), self.status
        self._setup_fault_s = self._setup_fault_s + 1 if status.reason.startswith(SETUP_KEYWORDS) else 0
        if self._setup_fault_s > SETUP_WARNING_DELAY_S:
            self._node.get_logger().warning(status.reason, throttle_duration_sec=30)
        values = {
            "status": status.status,
            "reason": status.reason,
            "reference": status.reference,
            "basis": status.basis,
            "rate (Hz)": f"{len(self._latencies_ms) / (now_s - self._period_start_s):.1f}",
            "latency (ms)": f"{np.median(self._latencies_ms):.1f}" if self._latencies_ms else "",
            "exposure (share of white)": f"{self._exposure:.3f}",
            "sensitivity": f"{self._sensitivity:.2f}",
        }
        self._latencies_ms, self._period_start_s = [], now_s
        is_blind = status.status == Status.BLIND
        message = build_diagnostics(self._node, "corner", is_blind, status.reason or status.status, values)
        message.status[0].hardware_id = status.header.frame_id
        self._publisher.publish(message)
