"""Nodes in their own processes, with the sensors in this one."""

import array
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import psutil
import rclpy
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Path
from nlos_msgs.msg import SpeedLimit, Status
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CameraInfo, Image, LaserScan
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from nlos_perception.inputs.messages import build_camera_info_fields, to_nanoseconds
from nlos_perception.nodes.dds import get_profile_environment
from nlos_perception.nodes.messages import build_header, build_image_message, build_transform_message
from nlos_perception.nodes.topics import LATCHED
from nlos_training.simulate.robot import (
    BASE_FRAME,
    CAMERA_FRAME,
    FRAME_RATE_HZ,
    SCAN_ANGLES,
    SCAN_FRAME,
    SCAN_MOUNT,
    SCAN_RANGE_M,
    SensorData,
    SimulatedRobot,
)

RESULT_TOPICS = {"nlos/pose": PoseWithCovarianceStamped, "nlos/mirror": Image}
TIMEOUT_S = 120


class NodeHarness:
    """`latencies_ms` are from publishing each frame to its result; `status` is the newest."""

    def __init__(self, node_names: Sequence[str] = ("pipeline",), **parameters: object) -> None:
        os.environ.update(get_profile_environment())
        rclpy.init()
        self.node, self._executor = rclpy.create_node("harness"), SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._image_publisher = self.node.create_publisher(Image, "camera/image_raw", 10)
        self.status, self.status_count, self.latencies_ms = Status(), 0, list[float]()
        self._sent_stamp, self._sent_at_s = 0, 0.0
        self.node.create_subscription(Status, "nlos/status", self._handle_status, 100)
        for topic, message_type in RESULT_TOPICS.items():
            self.node.create_subscription(message_type, topic, self._handle_result, 100)
        arguments = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
        arguments, start_s = ["--ros-args", *arguments, "--log-level", "fatal"], time.perf_counter()
        self.processes = {
            name: psutil.Popen([sys.executable, "-m", f"nlos_perception.nodes.{name}", *arguments])
            for name in node_names
        }
        self.spin_until(TIMEOUT_S, lambda: set(node_names) <= set(self.node.get_node_names()))
        self.startup_s = time.perf_counter() - start_s
        self.spin_until(1.5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.terminate()
            process.wait()
        self.node.destroy_node()
        rclpy.shutdown()

    def send_image(self, image: Image, stamp: int) -> None:
        image.header.stamp = build_header(stamp).stamp
        self._sent_stamp, self._sent_at_s = stamp, time.perf_counter()
        self._image_publisher.publish(image)

    def spin_until(self, timeout_s: float, condition: Callable[[], Any] = bool) -> bool:
        """Returns whether `condition` became true."""
        deadline_s = time.perf_counter() + timeout_s
        while not condition() and (remaining_s := deadline_s - time.perf_counter()) > 0:
            self._executor.spin_once(timeout_sec=min(remaining_s, 0.02))
        if exited := [name for name, process in self.processes.items() if process.poll() is not None]:
            raise RuntimeError(f"node {exited[0]} exited")
        return bool(condition())

    def get_cpu_seconds(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self.processes.items()}

    def get_memory_mb(self, name: str = "pipeline") -> float:
        return float(self.processes[name].memory_info().rss / 2**20)

    def _handle_status(self, status: Status) -> None:
        self.status = status
        self.status_count += not status.reason.startswith("stale")

    def _handle_result(self, result: Any) -> None:
        lag_ms = (self._sent_stamp - to_nanoseconds(result.header.stamp)) / 1e6
        self.latencies_ms.append(1e3 * (time.perf_counter() - self._sent_at_s) + lag_ms)


class RobotHarness(NodeHarness):
    """A simulated robot in lock-step with `pipeline`, so that a busy machine changes no result."""

    def __init__(self, robot: SimulatedRobot, **parameters: object) -> None:
        super().__init__(timeout=10.0 * TIMEOUT_S, range_topics="[scan]", **parameters)
        self.limits: list[SpeedLimit] = []
        self.scan_latencies_ms: list[float] = []
        node, self._info = self.node, CameraInfo(**build_camera_info_fields(robot.intrinsics))
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", 10)
        self._scan_publisher = node.create_publisher(LaserScan, "scan", 10)
        self._plan_publisher = node.create_publisher(Path, "plan", 10)
        self._info_publisher = node.create_publisher(CameraInfo, "camera/camera_info", LATCHED)
        node.create_subscription(SpeedLimit, "nlos/speed_limit", self.limits.append, 10)
        mounts = (CAMERA_FRAME, robot.camera_mount), (SCAN_FRAME, SCAN_MOUNT)
        transforms = [build_transform_message(0, BASE_FRAME, *mount) for mount in mounts]
        node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(TFMessage(transforms=transforms))
        self._info_publisher.publish(self._info)
        publishers = self._tf_publisher, self._scan_publisher, self._plan_publisher
        self.spin_until(TIMEOUT_S, lambda: all(each.get_subscription_count() for each in publishers))
        # The node subscribes again once it has seen a publisher's QoS.
        self.spin_until(2.5)
        self._step_count = 0

    def send_sensor_data(self, data: SensorData) -> float:
        """Returns the speed limit after the scan and the image."""
        links = ("map", "odom", data.map_from_odometry), ("odom", BASE_FRAME, data.base_pose)
        transforms = TFMessage(transforms=[build_transform_message(data.stamp, *link) for link in links])
        scan = LaserScan(header=build_header(data.stamp, SCAN_FRAME), range_min=0.1, range_max=SCAN_RANGE_M)
        scan.angle_min, scan.angle_increment = float(SCAN_ANGLES[0]), float(SCAN_ANGLES[1] - SCAN_ANGLES[0])
        scan.ranges = array.array("f", data.ranges_m)
        if self._step_count % FRAME_RATE_HZ == 0:
            self._publish_plan(data)
        self._step_count += 1
        self._tf_publisher.publish(transforms)
        self.spin_until(0.005)
        self.limits.clear()
        start_s = time.perf_counter()
        self._scan_publisher.publish(scan)
        # TF is received with best effort, so it may need repeating.
        while not self.spin_until(1, lambda: self.limits):
            self._tf_publisher.publish(transforms)
            if time.perf_counter() - start_s > TIMEOUT_S:
                raise RuntimeError("pipeline published no limit for a scan")
        self.scan_latencies_ms.append(1e3 * (time.perf_counter() - start_s))
        if data.image is not None:
            self.send_image(build_image_message(data.image, Header(frame_id=CAMERA_FRAME)), data.stamp)
            if not self.spin_until(TIMEOUT_S, lambda: len(self.limits) > 1 and self.is_current(self.status)):
                raise RuntimeError("pipeline published no status for an image")
        return float(self.limits[-1].limit)

    def is_current(self, message: Any) -> bool:
        """Whether `message` has the stamp of the newest image."""
        return to_nanoseconds(message.header.stamp) == self._sent_stamp

    def _publish_plan(self, data: SensorData) -> None:
        plan = Path(header=build_header(data.stamp, "map"), poses=[PoseStamped() for _ in data.plan])
        for stamped, (x, y) in zip(plan.poses, data.plan.tolist(), strict=True):
            stamped.pose.position.x, stamped.pose.position.y = x, y
        self._plan_publisher.publish(plan)
