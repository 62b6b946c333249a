"""`nlos watch` and `nlos detect` with no model, on a video and on a stream from loopback."""

import csv
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from fixed_camera import FPS, HEIGHT, WIDTH, SimulatedRoom, draw_box

TIMEOUT_S = 120


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """H.264: a second of darkness, three empty seconds, and a hidden person who approaches and leaves."""
    path, room = tmp_path_factory.mktemp("video") / "doorway.mp4", SimulatedRoom()
    proximities = np.interp(np.arange(8 * FPS) / FPS, [3, 5, 7], [0, 1, 0])
    with av.open(path, "w") as video:
        options = {"crf": "18", "g": str(FPS), "preset": "veryfast", "threads": "1"}
        stream = video.add_stream("libx264", FPS, options, width=4 * WIDTH, height=4 * HEIGHT)
        for pixels in [room.render_image(gain=0.001)] * FPS + list(map(room.render_image, proximities)):
            frame = av.VideoFrame.from_ndarray(cv2.resize(pixels, None, fx=4, fy=4), "rgb24")
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def read_banner_colors(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="rgb24")[3, -3] for frame in video.decode(video=0)], int)


def test_detect_lists_the_event_and_explains_blind_frames(run, video_path, tmp_path):
    output = run("detect", video_path, "--csv", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    results = [(rows[index]["status"], rows[index]["reason"]) for index in (5, 55, 88, -1)]
    assert results == [("blind", "dark"), ("clear", ""), ("object", "hidden"), ("clear", "")]
    assert not rows[88]["x"] and float(rows[88]["picture_x"]) < 0.4
    (event,) = [line for line in output.splitlines() if "someone hidden" in line]
    assert "left of the picture" in event and 4 < float(event.split()[0]) < 5.7
    assert "(dark: " in output and "Add light" in output
    assert "someone" not in run("detect", video_path, "--csv", tmp_path / "b.csv", "--ignore", 0, 0, 0.55, 1)


def test_saves_the_view_in_real_time(run, video_path, tmp_path):
    assert "someone hidden" in run("watch", video_path, "--video", tmp_path / "view.mp4")
    colors = read_banner_colors(tmp_path / "view.mp4")
    assert len(colors) == pytest.approx(9 * 30, abs=3)
    red, green, _ = colors[[3 * 30 + 15, 6 * 30]].T
    assert green[0] > red[0] + 50 and red[1] > green[1] + 50
    run("watch", video_path, "--video", video_path, "--overwrite", error="would destroy the input")


def test_prints_json_events_and_saves_their_clips(run, video_path, tmp_path):
    output = run("watch", video_path, "--json", "--clips", tmp_path)
    records = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    start, end = [record for record in records if record["status"] == "object"]
    assert (start["event"], end["event"], end["reason"]) == ("start", "end", "hidden")
    assert 4 < end["start_s"] < 5.7 < 6.3 < end["end_s"] and start["where"][0] < 0.4
    assert list(tmp_path.iterdir()) == [Path(end["clip"])]
    red, green, _ = read_banner_colors(end["clip"])[[5, 25]].T
    assert green[0] > red[0] + 50 and red[1] > green[1] + 50


def test_reports_a_stream_without_its_password_and_keeps_the_clip_when_terminated(tmp_path):
    room, stop_event = SimulatedRoom(), threading.Event()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for index in count():
                    if stop_event.wait(1 / FPS):
                        return
                    pixels = draw_box(room.render_image(), 3 * (index % 100) - 150, 20, 30, 90)
                    jpeg = bytes(cv2.imencode(".jpg", pixels)[1])
                    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg + b"\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://admin:s3cret@127.0.0.1:{server.server_port}/camera"
        command = [Path(sys.executable).with_name("nlos"), "watch", url, "--json", "--clips", tmp_path]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        watchdog = threading.Timer(TIMEOUT_S, process.kill)
        watchdog.start()
        try:
            records = map(json.loads, process.stdout)
            entry = next(record for record in records if record["status"] == "object")
            stop_event.set()
            server.shutdown()
            server.server_close()
            outage = next(record for record in records if record["status"] == "blind")
            process.send_signal(signal.SIGTERM)
            last_record, log = list(records)[-1], process.stderr.read()
        finally:
            stop_event.set()
            watchdog.cancel()
            process.terminate()
            process.communicate()
    assert outage["reason"] == "stale" and last_record["event"] == "end"
    assert "127.0.0.1" in entry["source"] and "s3cret" not in entry["source"] + log
    assert len(read_banner_colors(entry["clip"])) > 5 and "Traceback" not in log
