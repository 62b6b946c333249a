"""Combines the robot's geometry and the evidence of any number of cameras into a status and a limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nlos_msgs import msg
from std_msgs.msg import Header

from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason, Status
from nlos_perception.errors import NlosError
from nlos_perception.geometry.planar import transform_points
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.nodes.diagnostics import MonitorDiagnostics
from nlos_perception.nodes.display import DisplayState, RobotDisplay, SiteDisplay
from nlos_perception.nodes.evidence_messages import (
    EVIDENCE_TOPIC,
    build_status_message,
    parse_evidence_message,
)
from nlos_perception.nodes.limit_publisher import LimitPublisher
from nlos_perception.nodes.messages import build_header
from nlos_perception.nodes.parameters import declare_parameter, declare_timeout
from nlos_perception.nodes.robot_state import RobotState
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import create_steady_timer
from nlos_perception.nodes.track_messages import CLASS_TOPIC, TRACKS_TOPIC, parse_track_message
from nlos_perception.safety.scan_checks import MAX_SCAN_AGE_S
from nlos_perception.tracking.locator import TRACK_TIMEOUT_S
from nlos_perception.tracking.tracker import Track


@dataclass
class _Camera:
    timeout_timer: Any
    last_stamp: int | None = None


class MonitorStage:
    """With `has_local_detector`, the caller passes this namespace's own evidence to `add_evidence`."""

    def __init__(self, node: StageNode, robot: RobotState, has_local_detector: bool = False) -> None:
        self._node, self._robot, self._safety = node, robot, robot.safety
        self._timeout_s = declare_timeout(node)
        self._limit_publisher = LimitPublisher(node, node.state.directory / "speed_zone.json")
        self._status_publisher = node.create_publisher(msg.Status, "nlos/status", 10)
        self._display = SiteDisplay(node) if node.sites else RobotDisplay(node, robot)
        self._diagnostics = MonitorDiagnostics(node)
        self._tracks, self._label, self._image_frame = msg.Tracks(), "", ""
        topics = declare_parameter(node, "evidence_topics", [EVIDENCE_TOPIC], "The evidence of each camera.")
        topics = [topic for topic in topics if topic and node.use_camera and not node.error_message]
        if has_local_detector and node.use_camera:
            topics = [EVIDENCE_TOPIC, *(topic for topic in topics if topic != EVIDENCE_TOPIC)]
        # With no camera, one timer keeps the outputs coming.
        self._cameras = {
            topic: _Camera(create_steady_timer(node, self._timeout_s, partial(self._handle_timeout, topic)))
            for topic in topics or [""]
        }
        for topic in topics[has_local_detector:]:
            node.subscribe_to_stage(msg.Evidence, topic, partial(self._handle_evidence, topic))
        if node.sites and not has_local_detector:
            node.subscribe_to_stage(msg.Tracks, TRACKS_TOPIC, partial(setattr, self, "_tracks"))
            node.subscribe_to_stage(
                msg.Classification, CLASS_TOPIC, lambda result: setattr(self, "_label", result.label)
            )
        robot.range_callback = self._handle_range
        node.stop_callbacks.append(self._publish_shutdown)

    def add_evidence(
        self, topic: str, header: Header, evidence: Sequence[Evidence], tracks: Sequence[Track], label: str
    ) -> None:
        camera, first = self._cameras[topic], evidence[0]
        if first.stamp != camera.last_stamp:
            camera.last_stamp = first.stamp
            camera.timeout_timer.reset()
        elif first.status in (Status.CLEAR, Status.INACTIVE):
            return  # a repeated stamp proves nothing about the present
        if not self._robot.has_geometry_source:
            self._robot.clock.add_stamp(first.stamp)
        now = self._robot.update_scene()
        self._safety.add_inputs(None, now)
        self._safety.add_evidence(evidence, tracks, topic)
        self._diagnostics.add_frame(first)
        self._image_frame = header.frame_id
        self._publish_outputs(first.stamp, now, DisplayState(signal=first.signal, tracks=tracks, label=label))

    def _handle_evidence(self, topic: str, message: msg.Evidence) -> None:
        evidence, header = parse_evidence_message(message), message.status.header
        if (corner_index := max(entry.corner_index for entry in evidence)) >= max(len(self._node.sites), 1):
            raise NlosError(f"there is no corner {corner_index}")
        # The localizer's tracks for this very frame may still be on their way.
        track_age_s = abs(evidence[0].stamp - to_nanoseconds(self._tracks.header.stamp)) / 1e9
        is_tracked = track_age_s <= TRACK_TIMEOUT_S and self._tracks.header.frame_id == header.frame_id
        tracks = self._tracks.tracks if is_tracked and evidence[0].status == Status.OBJECT else ()
        self.add_evidence(topic, header, evidence, list(map(parse_track_message, tracks)), self._label)

    def _handle_range(self, stamp: int) -> None:
        now = self._robot.update_scene()
        if heartbeat := self._cameras.get(""):
            heartbeat.timeout_timer.reset()
            self._publish_outputs(stamp, now, DisplayState())
        else:
            self._publish_limit(stamp, now, self._find_node_fault(now))

    def _handle_timeout(self, topic: str) -> None:
        if (last_stamp := self._cameras[topic].last_stamp) is not None:
            self._safety.add_evidence([Evidence(last_stamp, Status.BLIND, Reason.STALE)], (), topic)
        self._publish_outputs(
            self._node.get_clock().now().nanoseconds, self._robot.update_scene(), DisplayState()
        )

    def _publish_shutdown(self) -> None:
        stamp = self._node.get_clock().now().nanoseconds
        self._publish_outputs(stamp, self._robot.clock.get_time(), DisplayState(), Reason.OFF)
        if self._node.is_exiting:
            self._limit_publisher.wait_for_delivery()

    def _find_node_fault(self, now: int) -> Evidence | None:
        """What keeps the node itself from judging, so that `SafetyMonitor` is not asked."""
        if self._node.error_message:
            return Evidence(now, Status.BLIND, Reason.NO_MODEL, self._node.error_message)
        if self._robot.has_geometry_source and self._robot.clock.is_stalled(
            max(self._timeout_s, MAX_SCAN_AGE_S)
        ):
            return Evidence(now, Status.BLIND, Reason.STALE_POSE)
        return None

    def _publish_limit(self, stamp: int, now: int, fault: Evidence | None) -> float:
        dynamics, robot_pose, position = self._safety.dynamics, self._robot.robot_pose, None
        limit = dynamics.min_speed if fault else float(self._safety.compute_limit(now).limit)
        if robot_pose and robot_pose.map_from_odometry is not None:
            position = transform_points(robot_pose.map_from_odometry, robot_pose.pose[:2])
        self._limit_publisher.publish_limit(build_header(stamp), limit, dynamics, position)
        return limit

    def _publish_outputs(
        self, stamp: int, now: int, state: DisplayState, stop_reason: Reason | None = None
    ) -> None:
        fault = Evidence(now, Status.BLIND, stop_reason) if stop_reason else self._find_node_fault(now)
        state.limit = self._publish_limit(stamp, now, fault)
        state.now, state.evidence = now, [fault] if fault else self._safety.summarize_evidence(now)
        header = build_header(stamp, self._display.get_frame(state.evidence[0]) or self._image_frame)
        self._diagnostics.status = build_status_message(header, state.evidence[0])
        self._status_publisher.publish(self._diagnostics.status)
        self._display.publish_state(header, state)


def create_fallback(node: StageNode) -> None:
    MonitorStage(node, RobotState(node))


def create_stages(node: StageNode) -> None:
    node.load_configuration()
    MonitorStage(node, RobotState(node))


def main() -> None:
    run_node(lambda: StageNode("monitor", create_stages, create_fallback))


if __name__ == "__main__":
    main()
