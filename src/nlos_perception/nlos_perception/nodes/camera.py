"""Publishes a V4L2 camera, a network stream, a GStreamer pipeline or a recording; strobes the flashlight."""

import threading
from dataclasses import asdict
from pathlib import Path

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.duration import Duration
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool

from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import read_calibration
from nlos_perception.inputs.messages import build_camera_info_fields
from nlos_perception.inputs.network_stream import redact_url
from nlos_perception.inputs.sources import open_source
from nlos_perception.inputs.v4l2 import Capture, CaptureSettings
from nlos_perception.nodes.messages import build_header, build_image_message
from nlos_perception.nodes.parameters import OverrideReader, declare_parameter
from nlos_perception.nodes.runner import request_exit, run_node
from nlos_perception.nodes.topics import LATCHED, create_steady_timer

RETRY_INTERVAL_S = 0.5
CAPTURE_PARAMETERS = {
    "width": "Width to request from a V4L2 camera.",
    "height": "Height to request from a V4L2 camera.",
    "fps": "Frame rate of a V4L2 camera or a recording.",
    "pixel_format": "V4L2 format, such as Y16, GREY or YUYV; if empty, the one with the most bits.",
    "exposure_ms": "Manual exposure; negative keeps the camera's current value.",
    "gain": "Manual gain in the camera's units; negative keeps its current value.",
    "white_balance": "Manual white balance in kelvin; negative keeps the camera's current value.",
    "focus": "Manual focus in the camera's units; negative keeps its current value.",
}


class CameraNode(OverrideReader, Node):
    def __init__(self) -> None:
        super().__init__("camera")
        defaults = asdict(CaptureSettings())
        settings = CaptureSettings(
            **{
                name: declare_parameter(self, name, defaults[name], text)
                for name, text in CAPTURE_PARAMETERS.items()
            }
        )
        calibration = declare_parameter(
            self, "calibration", "", "Calibration file from ROS, OpenCV or Kalibr."
        )
        self._frame_id = declare_parameter(
            self, "camera_frame", "camera_optical_frame", "Frame of the images."
        )
        self._loop = declare_parameter(self, "loop", False, "Restart a recording at its end.")
        description = "1 switches the flashlight on in every other frame; 0 keeps it on."
        self._strobe_frames = declare_parameter(self, "strobe_frames", 0, description)
        if self._strobe_frames not in (0, 1):
            raise NlosError(
                f"strobe_frames={self._strobe_frames}; expected 0 or 1, because a strobe is recognised only "
                "if it is on in every other frame"
            )
        self._intrinsics = read_calibration(Path(calibration).expanduser()) if calibration else None
        self._connect = open_source(
            self._declare_source(), settings, self._log_once, self._wait_for_subscriber
        )
        self._image_publisher = self.create_publisher(Image, "camera/image_raw", 2)
        self._info_publisher = self.create_publisher(CameraInfo, "camera/camera_info", 2)
        self._flashlight_publisher = self.create_publisher(Bool, "flashlight", LATCHED)
        self._flashlight_publisher.publish(Bool(data=True))
        self._info, self._frame_count, self._logged_texts = CameraInfo(), 0, set[str]()
        self._is_finished = False
        # Reads block, so they have their own thread. The lock keeps it from publishing during shutdown.
        self._stop_event, self._publish_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run_capture_loop, daemon=True)
        self._thread.start()
        create_steady_timer(self, 0.2, self._exit_if_finished)

    def destroy_node(self) -> None:
        with self._publish_lock:
            self._stop_event.set()
        self._flashlight_publisher.publish(Bool(data=False))
        self._flashlight_publisher.wait_for_all_acked(Duration(seconds=0.5))
        self._thread.join(1.0)
        super().destroy_node()

    def _declare_source(self) -> str:
        """The parameter is declared without a URL's password, which /parameter_events would publish."""
        if not isinstance(source := self.overrides.get("source", "/dev/video0"), str):
            raise NlosError(f"parameter `source` takes str values, not {source!r}")
        description = "V4L2 device, RTSP or HTTP URL, GStreamer pipeline, video or image directory."
        descriptor = ParameterDescriptor(description=description, read_only=True)
        self.declare_parameter("source", redact_url(source), descriptor, ignore_override=True)
        return source

    def _exit_if_finished(self) -> None:
        if not self._thread.is_alive():
            request_exit(0 if self._is_finished else 1)

    def _log_once(self, text: str, is_warning: bool) -> None:
        """Once per connection."""
        if text in self._logged_texts:
            return
        self._logged_texts.add(text)
        if is_warning:
            self.get_logger().warning(text)
        else:
            self.get_logger().info(text)

    def _wait_for_subscriber(self) -> None:
        while not self._frame_count and not self._stop_event.is_set():
            self._log_once(
                f"the recording starts once {self._image_publisher.topic_name} has a subscriber", False
            )
            has_subscriber = self._image_publisher.get_subscription_count()
            # The delay lets the subscriber's process finish starting.
            self._stop_event.wait(1.0 if has_subscriber else 0.1)
            if has_subscriber:
                return

    def _run_capture_loop(self) -> None:
        while not self._is_finished:
            was_connected = False
            try:
                for capture in self._connect():
                    with self._publish_lock:
                        if self._stop_event.is_set():
                            return
                        self._publish_capture(capture)
                    was_connected = True
                self._is_finished = not self._loop
            except (NlosError, OSError) as error:
                if was_connected:
                    self._logged_texts.clear()
                self._log_once(f"{error} (trying again)", True)
                if self._stop_event.wait(RETRY_INTERVAL_S):
                    return

    def _publish_capture(self, capture: Capture) -> None:
        self._frame_count += 1
        if self._strobe_frames:
            self._flashlight_publisher.publish(Bool(data=self._frame_count % 2 == 0))
        stamp = self.get_clock().now().nanoseconds - round(capture.age_s * 1e9)
        image = build_image_message(capture.pixels, build_header(stamp, self._frame_id), capture.encoding)
        if (image.width, image.height) != (self._info.width, self._info.height):
            self._info = self._build_camera_info(image.width, image.height)
        self._info.header = image.header
        self._info_publisher.publish(self._info)
        self._image_publisher.publish(image)

    def _build_camera_info(self, width: int, height: int) -> CameraInfo:
        """With no calibration that fits, the camera matrix stays zero, which means uncalibrated."""
        try:
            if self._intrinsics:
                return CameraInfo(**build_camera_info_fields(self._intrinsics.resize_to(width, height)))
        except NlosError as error:
            self._log_once(str(error), True)
        return CameraInfo(width=width, height=height)


def main() -> None:
    run_node(CameraNode)


if __name__ == "__main__":
    main()
