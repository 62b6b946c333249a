"""Network cameras, on loopback: MediaMTX for RTSP, and Python's HTTP server for MJPEG and video files."""

import base64
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import CLIP, get_clip_indices, write_video
from nlos_perception.errors import NlosError
from nlos_perception.inputs.network_stream import redact_url
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.sources import open_source
from nlos_perception.inputs.v4l2 import CaptureSettings

PASSWORD, TIMEOUT_S = "s3cret!word", 60
MEDIAMTX = os.environ.get("NLOS_TEST_MEDIAMTX") or shutil.which("mediamtx")


def wait_for_frame(frames, condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition(frame := next(frames)):
        assert time.monotonic() < deadline, frame.image_error
    return frame


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def publish_rtsp(port, state, stop_event):
    while not stop_event.wait(0.1):
        url, options = f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/camera", {"rtsp_transport": "tcp"}
        with suppress(av.FFmpegError), av.open(url, "w", "rtsp", container_options=options) as output:
            options = {"g": "5", "tune": "zerolatency", "threads": "1"}
            stream = output.add_stream("libx264", 25, options, width=64, height=48)
            start_time = time.monotonic()
            for index in count():
                if stop_event.wait(start_time + index / 25 - time.monotonic()):
                    break
                output.mux(stream.encode(av.VideoFrame.from_ndarray(CLIP[state["index"]], "gray")))
                state["sent_count"] += 1


@contextmanager
def serve_rtsp(directory, port, state):
    if not MEDIAMTX:
        pytest.skip("needs mediamtx, from conda-forge")
    user = {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    config = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "authInternalUsers": [user]}
    config |= dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {"paths": {"camera": {}}}
    (directory / "mediamtx.yml").write_text(json.dumps(config))
    stop_event = threading.Event()
    publisher = threading.Thread(target=publish_rtsp, args=(port, state, stop_event), daemon=True)
    with subprocess.Popen([MEDIAMTX, "mediamtx.yml"], cwd=directory, stdout=subprocess.DEVNULL) as server:
        publisher.start()
        try:
            yield
        finally:
            stop_event.set()
            server.kill()
            publisher.join()


@contextmanager
def serve_http(directory, port, state):
    stop_event = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            credentials = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
            is_authorized = self.headers["Authorization"] == f"Basic {credentials}"
            self.send_response(200 if is_authorized else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            if self.path == "/camera":
                self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                if is_authorized and self.path != "/camera":
                    self.wfile.write((directory / self.path[1:]).read_bytes())
                while is_authorized and self.path == "/camera" and not stop_event.wait(0.04):
                    if not state.get("is_stalled"):
                        jpeg = bytes(cv2.imencode(".jpg", CLIP[state["index"]])[1])
                        header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                        self.wfile.write(header.encode() + jpeg + b"\r\n")
                        state["sent_count"] += 1

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()
            server.shutdown()


SERVERS = {"rtsp": serve_rtsp, "http": serve_http}


@pytest.mark.parametrize("scheme", SERVERS)
def test_stream_skips_old_frames_reports_an_outage_and_reconnects(tmp_path, caplog, capfd, scheme):
    port, state = find_free_port(), {"index": 0, "sent_count": 0}
    recording = Recording(f"{scheme}://admin:{PASSWORD}@127.0.0.1:{port}/camera")
    assert recording.is_live and recording.frame_count is None
    with closing(iter(recording)) as frames:
        with SERVERS[scheme](tmp_path, port, state):
            first = wait_for_frame(frames, lambda frame: frame.has_image)
            assert get_clip_indices([first]) == [0] and first.image.is_lossy
            target_count = state["sent_count"] + 25
            while state["sent_count"] < target_count:
                time.sleep(0.05)
            state["index"] = 9
            newest = wait_for_frame(
                frames, lambda frame: frame.has_image and get_clip_indices([frame]) == [9]
            )
            assert newest.index - first.index < 20  # a buffering reader would return the 25 old frames first
        outage = wait_for_frame(frames, lambda frame: "refused" in frame.image_error)
        assert not outage.has_image and outage.stamp > newest.stamp
        state["index"] = 20
        with SERVERS[scheme](tmp_path, port, state):
            assert get_clip_indices([wait_for_frame(frames, lambda frame: frame.has_image)]) == [20]
    assert "refused" in caplog.text
    assert "s3cret" not in f"{caplog.text}{capfd.readouterr()}{recording.name}{recording.path}"


def test_stalled_connection_is_reported(tmp_path):
    port, state = find_free_port(), {"index": 0, "sent_count": 0}
    url = f"http://admin:{PASSWORD}@127.0.0.1:{port}/camera"
    with serve_http(tmp_path, port, state), closing(iter(Recording(url))) as frames:
        wait_for_frame(frames, lambda frame: frame.has_image)
        state["is_stalled"] = True
        assert "no frame for" in wait_for_frame(frames, lambda frame: not frame.has_image).image_error


@pytest.mark.parametrize("scheme", SERVERS)
def test_wrong_password_is_an_error_that_does_not_show_it(tmp_path, scheme):
    port = find_free_port()
    with SERVERS[scheme](tmp_path, port, {"index": 0, "sent_count": 0}), pytest.raises(NlosError) as error:
        wait_for_frame(iter(Recording(f"{scheme}://admin:hunter2@127.0.0.1:{port}/camera")), lambda _: False)
    assert "401" in str(error.value) and "hunter2" not in str(error.getrepr(style="value"))


def test_http_video_file_is_read_in_full_and_the_camera_source_opens_a_stream(tmp_path):
    port = find_free_port()
    write_video(tmp_path / "clip.mkv")
    with serve_http(tmp_path, port, {"index": 0, "sent_count": 0}):
        url = f"http://admin:{PASSWORD}@127.0.0.1:{port}"
        assert get_clip_indices(Recording(Path(f"{url}/clip.mkv"))) == list(range(len(CLIP)))
        with closing(open_source(f"{url}/camera", CaptureSettings(), print, print)()) as captures:
            assert np.abs(next(captures).pixels - CLIP[0].astype(int)).max() < 4


@given(st.text("@:/?#&=%! [x", max_size=5), st.sampled_from(["rtsp://", "RTSPS://", "http:/", "rtmp://"]))
def test_any_password_is_redacted(punctuation, scheme):
    assert redact_url(f"{scheme}admin:first{punctuation}last@127.0.0.1/a") == f"{scheme}admin:***@127.0.0.1/a"


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2/x@127.0.0.1/a",
        "rtmp://admin:hunter2@127.0.0.1/a",
        "rtsp://127.0.0.1:x/user=admin&password=hunter2&channel=1",
        "http://127.0.0.1:x/video.cgi?user=admin&pwd=hunter2",
    ],
)
def test_invalid_url_is_refused_without_its_password(url):
    with pytest.raises(NlosError, match=r"\*\*\*") as error:
        Recording(url)
    assert "hunter2" not in str(error.value)
