"""Publishes the hidden view of each camera frame, from a learned or blindly recovered light transport."""

from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.mirror.transport import Mirror, encode_srgb8
from nlos_perception.nodes.diagnostics import build_diagnostics
from nlos_perception.nodes.image_input import ImageInput
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.parameters import declare_parameter
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.topics import create_steady_timer

NO_FRAMES = "no frames"


class MirrorNode(Node):
    def __init__(self) -> None:
        super().__init__("mirror")
        description = "Directory from `nlos mirror learn` or `nlos mirror factor`."
        directory = declare_parameter(self, "transport", "", description)
        flip = declare_parameter(self, "flip", False, "Flip the view horizontally, before rotating it.")
        rotation = declare_parameter(self, "rotation", 0, "Counter-clockwise degrees: 0, 90, 180 or 270.")
        if not directory:
            raise NlosError("set the parameter `transport` to a directory that `nlos mirror` wrote")
        self._mirror = Mirror(Path(directory).expanduser(), flip, rotation)
        self._view_publisher = self.create_publisher(Image, "nlos/mirror", 5)
        ImageInput(self, self._publish_view, self._mirror.transfer, uncrop=False)
        self._error_message = NO_FRAMES
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_steady_timer(self, 1.0, self._publish_diagnostics)

    def _publish_view(self, header: Header, image: CameraImage) -> None:
        try:
            view = self._mirror.recover_view(image)
        except NlosError as error:
            self._error_message = str(error)
            self.get_logger().warning(f"no view: {error}", throttle_duration_sec=5)
            return
        if self._error_message == NO_FRAMES:
            self._error_message = ""
        self._view_publisher.publish(build_image_message(encode_srgb8(view), header))

    def _publish_diagnostics(self) -> None:
        """Warns if any frame since the last call gave no view."""
        text = self._error_message or "showing the hidden view"
        self._diagnostics_publisher.publish(
            build_diagnostics(self, "mirror", bool(self._error_message), text)
        )
        self._error_message = NO_FRAMES


def main() -> None:
    run_node(MirrorNode)


if __name__ == "__main__":
    main()
