"""The camera node, as a real process."""

import os
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from rcl_interfaces.msg import ParameterEvent
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool

from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import parse_intrinsics

FRAMES = np.random.default_rng(0).integers(0, 65535, (6, 48, 64), np.uint16)
INTRINSICS = CameraIntrinsics(
    width=64, height=48, fx=60, fy=60, cx=31.5, cy=23.5, coefficients=(0.1, 0, 0, 0, 0)
)


def test_the_camera_plays_a_directory_with_its_calibration_and_strobes(ros, tmp_path):
    (tmp_path / "frames").mkdir()
    cv2.imwrite(str(tmp_path / "frames/0.png"), FRAMES[0])
    (tmp_path / "c.yaml").write_text(
        "{width: 128, height: 96, k: [120, 0, 63.5, 0, 120, 47.5, 0, 0, 1], d: [0.1]}"
    )
    images, infos = ros.subscribe(Image, "camera/image_raw"), ros.subscribe(CameraInfo, "camera/camera_info")
    flashlight_states = ros.subscribe(Bool, "flashlight", latched=True)
    settings = {
        "source": tmp_path / "frames",
        "calibration": tmp_path / "c.yaml",
        "loop": True,
        "strobe_frames": 1,
    }
    camera = ros.start_node("camera", fps=20, **settings)
    ros.wait_until(lambda: images and infos and {state.data for state in flashlight_states} == {True, False})
    assert np.array_equal(Decoder().decode_message(images[0]).pixels, FRAMES[0])
    assert parse_intrinsics(infos[0]) == INTRINSICS
    assert images[0].header.frame_id == infos[0].header.frame_id == "camera_optical_frame"
    assert camera.stop() == 0
    ros.spin_for(0.2)
    assert not flashlight_states[-1].data


@pytest.mark.parametrize("frames", [2, -1])
def test_a_strobe_that_would_not_be_recognised_is_refused(ros, frames):
    camera = ros.start_node("camera", source="/dev/video-unplugged", strobe_frames=frames)
    assert camera.wait(60) == 1 and "every other frame" in camera.output


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")
@pytest.mark.parametrize(("pixel_format", "encoding"), [("GRAY16_LE", "mono16"), ("YUY2", "rgb8")])
def test_a_gstreamer_pipeline_keeps_its_depth_and_is_restarted(ros, pixel_format, encoding):
    source = "videotestsrc is-live=true num-buffers=5 pattern=red"
    source += f" ! video/x-raw,format={pixel_format},width=66,height=48"
    images = ros.subscribe(Image, "camera/image_raw")
    camera = ros.start_node("camera", source=source + " ! appsink drop=true")
    ros.wait_until(lambda: len(images) > 5)
    assert (images[0].encoding, images[0].width, images[0].height) == (encoding, 66, 48)
    red = Decoder().decode_message(images[0]).to_linear(colour=True)[..., 0]
    assert red == pytest.approx(np.full_like(red, 1 if encoding == "rgb8" else 0.3), abs=0.03)
    assert "trying again" in camera.output
    assert camera.stop() == 0


def test_a_missing_device_is_waited_for_but_a_missing_file_is_an_error(ros, tmp_path):
    waiting, failing = (
        ros.start_node("camera", source="/dev/video-unplugged"),
        ros.start_node("camera", source=tmp_path / "no"),
    )
    ros.wait_until(lambda: "trying again" in waiting.output and failing.poll() is not None)
    assert (waiting.stop(), failing.returncode) == (0, 1)
    assert "does not exist" in failing.output


@pytest.mark.skipif("NLOS_TEST_CAMERA" not in os.environ, reason="set NLOS_TEST_CAMERA to a V4L2 device")
def test_a_v4l2_camera_sends_frames_and_reports_its_controls(ros):
    images = ros.subscribe(Image, "camera/image_raw")
    camera = ros.start_node("camera", source=os.environ["NLOS_TEST_CAMERA"])
    ros.wait_until(lambda: len(images) > 3)
    assert Decoder().decode_message(images[-1]).size == (images[0].width, images[0].height)
    assert "read back" in camera.output
    assert camera.stop() == 0


def test_a_network_stream_is_published_and_its_password_reaches_no_topic_or_log(ros):
    jpeg, stop_event = bytes(cv2.imencode(".jpg", np.full((48, 64), 128, np.uint8))[1]), threading.Event()

    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            part_header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            with suppress(ConnectionError):
                while not stop_event.wait(0.04):
                    self.wfile.write(part_header.encode() + jpeg + b"\r\n")

    events, images = (
        ros.subscribe(ParameterEvent, "/parameter_events", depth=999),
        ros.subscribe(Image, "camera/image_raw"),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            # A shared params_file gives `source` to every node.
            source = f"http://admin:s3cret@127.0.0.1:{server.server_port}/camera"
            nodes = [ros.start_node(name, source=source) for name in ("camera", "monitor")]
            ros.wait_until(lambda: images)
        finally:
            stop_event.set()
            server.shutdown()
    assert (images[0].width, images[0].height) == (64, 48)
    assert ros.get_parameter("camera", "source") == source.replace("s3cret", "***")
    assert ros.set_parameter("monitor", "speed.braking", 0.9).successful
    ros.wait_until(lambda: any(event.node == "/monitor" for event in events))
    assert "s3cret" not in f"{events} {[node.output for node in nodes]}"
