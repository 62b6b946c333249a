from pathlib import Path

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CompressedImage, Image

from footage import CLIP, get_stamp, read_packets, write_video
from nlos_perception.inputs.images import srgb_to_linear
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.topics import TopicMatcher
from ros import create_header

ECHO = Path(__file__).with_name("echo_node.py")
GREY = np.full((480, 640), 32768, np.uint16)


def get_mean_intensity(message):
    return np.frombuffer(message.data, np.float32).mean()


def test_a_best_effort_camera_loses_no_large_frames_under_a_namespace(ros):
    node = ros.start_node(ECHO, namespace="robot", gain=2, offsets=[1, 0])
    echoes = ros.subscribe(Image, "/robot/echo")
    camera = ros.create_publisher(Image, "/robot/camera/image_raw", reliable=False)
    ros.wait_until(lambda: echoes, lambda: camera.publish(build_image_message(GREY, create_header(1))))
    for stamp in range(2, 30):
        camera.publish(build_image_message(GREY, create_header(stamp)))
        ros.wait_until(lambda stamp=stamp: to_nanoseconds(echoes[-1].header.stamp) == stamp)
    assert get_mean_intensity(echoes[-1]) == pytest.approx(2, abs=1e-3)
    assert node.stop() == 0
    assert "Traceback" not in node.output


def test_when_frames_come_faster_than_they_are_handled_the_newest_wins(ros):
    ros.start_node(ECHO, delay=0.5)
    echoes, camera = ros.subscribe(Image, "echo"), ros.create_publisher(Image, "camera/image_raw")
    ros.wait_until(
        lambda: echoes, lambda: camera.publish(build_image_message(GREY[:48, :64], create_header(1)))
    )
    for stamp in range(2, 51):
        camera.publish(build_image_message(GREY[:48, :64], create_header(stamp)))
    ros.wait_until(lambda: to_nanoseconds(echoes[-1].header.stamp) == 50)
    assert len(echoes) < 15


def test_bad_frames_and_zero_stamps_are_reported_and_survived(ros):
    node = ros.start_node(ECHO)
    echoes = ros.subscribe(Image, "echo")
    camera = ros.create_publisher(Image, "camera/image_raw")
    truncated = build_image_message(GREY, create_header(5))
    truncated.data = truncated.data[:1000]
    ros.wait_until(lambda: "this one has 1000" in node.output, lambda: camera.publish(truncated))
    ros.wait_until(
        lambda: len(echoes) > 2, lambda: camera.publish(build_image_message(GREY, create_header(0)))
    )
    assert to_nanoseconds(echoes[-1].header.stamp) > to_nanoseconds(echoes[0].header.stamp) > 0
    assert node.output.count("are zero") == 1


@pytest.mark.parametrize("remap", [[], ["-r", "camera/image_raw:=camera/image_raw/compressed"]])
def test_a_camera_that_only_sends_jpeg_is_found_and_warned_about(ros, remap):
    node = ros.start_node(ECHO, *remap)
    echoes = ros.subscribe(Image, "echo")
    camera = ros.create_publisher(CompressedImage, "camera/image_raw/compressed")
    content = cv2.imencode(".jpg", np.full((48, 64), 188, np.uint8))[1].tobytes()
    message = CompressedImage(header=create_header(1), format="jpeg", data=content)
    ros.wait_until(lambda: echoes, lambda: camera.publish(message))
    assert get_mean_intensity(echoes[0]) == pytest.approx(0.5, abs=0.01)
    assert "JPEG" in node.output


def test_a_slow_node_decodes_every_packet_of_video_and_answers_the_newest(ros, tmp_path):
    ros.start_node(ECHO, delay=0.1)
    packets = read_packets(write_video(tmp_path / "a.h264", tune="zerolatency"))
    echoes, camera = (
        ros.subscribe(Image, "echo"),
        ros.create_publisher(CompressedImage, "camera/image_raw/compressed"),
    )

    def publish_packet(index):
        camera.publish(
            CompressedImage(header=create_header(get_stamp(index)), format="h264", data=packets[index].data)
        )

    ros.wait_until(lambda: echoes, lambda: publish_packet(0))
    for index in range(len(packets)):
        publish_packet(index)
    ros.wait_until(lambda: to_nanoseconds(echoes[-1].header.stamp) == get_stamp(len(packets) - 1))
    assert get_mean_intensity(echoes[-1]) == pytest.approx(srgb_to_linear(CLIP[-1] / 255).mean(), rel=0.04)
    assert sum(to_nanoseconds(echo.header.stamp) > get_stamp(0) for echo in echoes) < 10


def test_a_parameter_of_the_wrong_type_is_named(ros):
    node = ros.start_node(ECHO, gain="high")
    assert node.wait(60) == 1
    assert "`gain` takes float" in node.output
    assert "Traceback" not in node.output


def test_a_message_that_was_latched_before_the_subscription_is_received(ros):
    pose, received = PoseStamped(header=create_header(1)), []
    ros.create_publisher(PoseStamped, "amcl_pose", wait=False, latched=True).publish(pose)
    TopicMatcher(ros.node).subscribe(["amcl_pose"], {"geometry_msgs/msg/PoseStamped": 1}, received.append)
    assert ros.wait_until(lambda: received)[0] == pose
