"""Simulated sensors for running nodes. Each message waits for its result, so a slow machine loses none.

The stamps are years from the nodes' clock, so the nodes take them as the time, and load changes no result.
"""

import array

import numpy as np
from nlos_msgs.msg import SpeedLimit, Status
from sensor_msgs.msg import Image, LaserScan
from tf2_msgs.msg import TFMessage

from filming import FRAME_PERIOD_NS, START_STAMP
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.nodes.messages import build_image_message, build_transform_message
from planar_world import MAX_RANGE_M, cast_rays
from ros import create_header


def find_message(messages, stamp):
    return next((each for each in messages[-20:] if to_nanoseconds(each.header.stamp) == stamp), None)


class CameraFeed:
    def __init__(self, ros, camera, namespace="", stamp=START_STAMP - 3600 * 10**9):
        self._ros, self._camera, self.stamp = ros, camera, stamp
        self.statuses = ros.subscribe(Status, f"{namespace}/nlos/status")
        self._publisher = ros.create_publisher(Image, f"{namespace}/camera/image_raw")
        self.connect()

    def connect(self):
        """Send black frames until the newest one is answered."""
        black = np.zeros((480, 640), np.uint16)
        self.statuses.clear()
        self._ros.wait_until(
            lambda: any(status.reason.startswith("dark") for status in self.statuses),
            lambda: self.publish(black),
        )
        self.send_image(black)

    def publish(self, pixels, stamp=None):
        self.stamp = stamp or self.stamp + FRAME_PERIOD_NS
        self._publisher.publish(build_image_message(pixels, create_header(self.stamp)))

    def send_image(self, pixels, stamp=None):
        self.publish(pixels, stamp)
        return self._ros.wait_until(lambda: find_message(self.statuses, self.stamp))

    def send_frames(self, count, *objects):
        """Returns the last status."""
        return [self.send_image(self._camera.capture_image(*objects)) for _ in range(count)][-1]


class ScanFeed:
    """A lidar at 10 Hz, with odometry, on a robot that drives along x."""

    ANGLES = np.linspace(-np.pi, np.pi, 360, endpoint=False)

    def __init__(self, ros, boxes, x, topic="scan"):
        self._ros, self._boxes, self.stamp = ros, boxes, START_STAMP
        self.limits, self.statuses = (
            ros.subscribe(SpeedLimit, "nlos/speed_limit"),
            ros.subscribe(Status, "nlos/status"),
        )
        self._tf_publisher = ros.create_publisher(TFMessage, "/tf")
        self._scan_publisher = ros.create_publisher(LaserScan, topic)
        ros.wait_until(
            lambda: any(limit.limit > limit.min_speed for limit in self.limits), lambda: self.publish(x)
        )

    def publish(self, x, odometry_x=None):
        self.stamp += 10**8
        pose = build_pose(np.zeros(3), np.array([x if odometry_x is None else odometry_x, 0, 0]))
        self.transforms = TFMessage(
            transforms=[build_transform_message(self.stamp, "odom", "base_link", pose)]
        )
        self._tf_publisher.publish(self.transforms)
        ranges = cast_rays(self._boxes, np.array([x, 0]), self.ANGLES)
        ranges += np.random.default_rng(self.stamp).normal(0, 0.01, len(ranges))
        self.scan = scan = LaserScan(
            header=create_header(self.stamp, "base_link"), range_min=0.1, range_max=MAX_RANGE_M
        )
        scan.angle_min, scan.angle_increment, scan.angle_max = -np.pi, np.pi / 180, float(self.ANGLES[-1])
        scan.ranges = array.array("f", ranges)
        self._scan_publisher.publish(scan)

    def send_scan(self, x, odometry_x=None):
        """Returns the limit in m/s."""
        self.publish(x, odometry_x)
        return self._ros.wait_until(lambda: find_message(self.limits, self.stamp)).limit
