"""Subscribes to TF, range sensors, the plan, the map and the robot's pose, and feeds a `SafetyMonitor`."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.inputs.messages import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPES,
    POSE_TYPES,
    get_sibling_topic,
    parse_header,
)
from nlos_perception.inputs.poses import PoseHistory, StampedPose
from nlos_perception.inputs.range_sensors import CLOUD_TYPE, SCAN_TYPE
from nlos_perception.inputs.recording import Frame
from nlos_perception.inputs.robot_buffer import RobotInputBuffer
from nlos_perception.inputs.robot_inputs import RobotPose
from nlos_perception.inputs.topics import AMCL_TOPIC
from nlos_perception.inputs.transforms import TF_TIMEOUT_NS, TF_TYPE
from nlos_perception.nodes.parameters import declare_parameter
from nlos_perception.nodes.sensor_clock import SensorClock
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import NO_EVENTS, TopicMatcher, import_message_type
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.monitor import SafetyMonitor
from nlos_perception.storage import validate_schema

DEFAULT_POSE_TOPIC = "camera/pose"
# The depth is that of tf2's listener. Best effort matches every publisher, and interpolation bridges a loss.
TF_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
STATIC_TF_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class RobotState:
    """Calls `range_callback(stamp)` as soon as TF has reached a range message's stamp."""

    def __init__(self, node: StageNode) -> None:
        self.safety, self.clock = SafetyMonitor(node.models, node.setup), SensorClock(node)
        self.range_callback: Callable[[int], None] = lambda _: None
        self.robot_pose: RobotPose | None = None
        node.threshold_getters.append(lambda: self.safety.thresholds)
        node.parameters.bind_group(
            "speed",
            lambda values: validate_schema(Dynamics, values, "speed"),
            partial(setattr, self.safety, "dynamics"),
            Dynamics.model_fields,
        )
        odometry_frame = declare_parameter(
            node, "odom_frame", "", "The odometry frame; found in TF if empty."
        )
        self._node, self._poses = node, PoseHistory()
        self._buffer = buffer = RobotInputBuffer(node.setup.map_frame, odometry_frame, node.base_frame)
        buffer.has_range_sensor = node.has_range_sensor
        self._pending_range: tuple[int, str] | None = None  # stamp and frame
        self._pending_frames: deque[tuple[float, Frame, Callable[[Frame], None]]] = deque()
        # Every ROS installation has tf2_msgs, but no wheel does.
        if tf_type := import_message_type(TF_TYPE):
            node.create_subscription(
                tf_type, "/tf", self._handle_transforms, TF_QOS, event_callbacks=NO_EVENTS
            )
            add_static = partial(buffer.add_transforms, is_static=True)
            node.create_subscription(
                tf_type, "/tf_static", add_static, STATIC_TF_QOS, event_callbacks=NO_EVENTS
            )
        self._depth_topics: set[str] = set()
        self._matcher = matcher = TopicMatcher(node)
        matcher.subscribe(
            [node.pose_topic or DEFAULT_POSE_TOPIC], dict.fromkeys(POSE_TYPES, 1), self._handle_pose
        )
        matcher.subscribe([AMCL_TOPIC], {POSE_TYPES[1]: 1}, buffer.add_amcl_pose)
        matcher.subscribe(["plan"], {"nav_msgs/msg/Path": 1}, buffer.add_plan)
        matcher.subscribe(["map"], {"nav_msgs/msg/OccupancyGrid": 1}, buffer.add_map)
        for topic in node.range_topics:
            range_types = dict.fromkeys((SCAN_TYPE, CLOUD_TYPE, *IMAGE_TYPES), 2)
            matcher.subscribe([topic], range_types, partial(self._handle_range, topic))

    @property
    def has_geometry_source(self) -> bool:
        return self._buffer.has_range_sensor or self.safety.has_geometry_source

    def update_scene(self) -> int:
        """Pass all new inputs to `safety`, and return the current time."""
        if self.has_geometry_source:
            snapshot = self._attach_pose(Frame(self._node.get_clock().now().nanoseconds))
            snapshot.robot = self._buffer.pop_inputs(snapshot.stamp)
            self._apply_pose_topic(snapshot)
            self.robot_pose = snapshot.robot.robot_pose
            if self.robot_pose:
                self.clock.add_stamp(self.robot_pose.stamp)
            self.safety.add_inputs(snapshot.robot, self.clock.get_time())
        return self.clock.get_time()

    def synchronize_frame(self, frame: Frame, callback: Callable[[Frame], None]) -> None:
        """Call `callback(frame)`, in order, once TF has reached its stamp or `TF_TIMEOUT_NS` has passed."""
        self._attach_pose(frame)
        if self._node.sites or not self.has_geometry_source:
            callback(frame)
            return
        timeout_s = TF_TIMEOUT_NS / 1e9 if frame.pose is None else 0
        self._pending_frames.append((time.monotonic() + timeout_s, frame, callback))
        self._release_frames()

    def update_geometry(self, frame: Frame) -> SceneGeometry | None:
        """Fill in the camera's pose, and return the geometry for a driving camera."""
        if self._node.sites or not self.has_geometry_source:
            return None
        now = self.update_scene()
        frame.set_robot_inputs(self._buffer)
        self._apply_pose_topic(frame)
        return self.safety.update_geometry(None, now)

    def _attach_pose(self, frame: Frame) -> Frame:
        frame.set_pose(self._poses.get_pose_at(frame.stamp) or next(iter(self._poses.poses), None))
        return frame

    def _apply_pose_topic(self, frame: Frame) -> None:
        setup = self._node.setup
        if not self._node.sites and (frame.pose is not None or setup.needs_pose):
            frame.use_pose_topic(setup.mount, setup.map_frame)

    def _handle_pose(self, message: Any) -> None:
        try:
            self._poses.poses.append(
                StampedPose.from_message(message, self._node.get_clock().now().nanoseconds)
            )
        except NlosError as error:
            self._node.get_logger().warning(f"dropped a pose: {error}", throttle_duration_sec=5)

    def _handle_range(self, topic: str, message: Any) -> None:
        self._node.has_range_sensor = True
        self._buffer.add_range_message(topic, message)
        if topic not in self._depth_topics and type(message).__name__.endswith("Image"):
            self._depth_topics.add(topic)
            info_topic = get_sibling_topic(topic.removesuffix("/compressedDepth"), "camera_info")
            self._matcher.subscribe(
                [info_topic], {CAMERA_INFO_TYPE: 1}, partial(self._buffer.add_depth_info, topic)
            )
        if self._pending_range:
            self.range_callback(self._pending_range[0])
        self._pending_range = parse_header(message)
        self._release_range()

    def _handle_transforms(self, message: Any) -> None:
        self._buffer.add_transforms(message, is_static=False)
        self._release_range()
        self._release_frames()

    def _release_range(self) -> None:
        if self._pending_range and not self._buffer.is_pending(*self._pending_range):
            (stamp, _), self._pending_range = self._pending_range, None
            self.range_callback(stamp)

    def _release_frames(self) -> None:
        while self._pending_frames:
            deadline_s, frame, callback = self._pending_frames[0]
            if time.monotonic() < deadline_s and self._buffer.is_pending(frame.stamp, frame.camera_frame):
                return
            self._pending_frames.popleft()
            callback(frame)
