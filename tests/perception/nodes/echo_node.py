"""A node that republishes what `ImageInput` decodes."""

import time

from rclpy.node import Node
from sensor_msgs.msg import Image

from nlos_perception.nodes.image_input import ImageInput
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.parameters import declare_parameter
from nlos_perception.nodes.runner import run_node


class EchoNode(Node):
    def __init__(self):
        super().__init__("echo")
        gain = declare_parameter(self, "gain", 1.0, "Factor on the intensity.")
        offsets = declare_parameter(self, "offsets", [], "Added to the intensity.")
        delay_s = declare_parameter(self, "delay", 0.0, "Seconds that each frame takes.")
        publisher = self.create_publisher(Image, "echo", 10)

        def echo_image(header, image):
            time.sleep(delay_s)
            publisher.publish(build_image_message(image.to_linear((4, 3)) * gain + sum(offsets), header))

        ImageInput(self, echo_image)


run_node(EchoNode)
