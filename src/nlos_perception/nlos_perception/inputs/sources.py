"""The camera node's sources: a V4L2 device, a network camera, a GStreamer pipeline or a recording."""

import re
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from nlos_perception.errors import NlosError
from nlos_perception.inputs import v4l2
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.network_stream import is_stream_url, redact_url
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.v4l2 import Capture, CaptureSettings, LogFunction
from nlos_perception.inputs.v4l2_device import FRAME_TIMEOUT_S

# GStreamer runs as a subprocess, since OpenCV's wheels lack it. PNM frames state their own size.
GSTREAMER_SINK = "! videoconvert ! video/x-raw,format={GRAY16_BE,GRAY8,RGB} ! pnmenc ! fdsink"


def open_source(
    source: str, settings: CaptureSettings, log: LogFunction, wait_for_subscriber: Callable[[], None]
) -> Callable[[], Iterator[Capture]]:
    """Return a function that connects and yields frames in real time. Only a recording ends without an error.

    A recording calls `wait_for_subscriber` first, since its first frames are sent only once.
    """
    path = Path(source).expanduser()
    if source.startswith("/dev/") and not (path.is_file() or path.is_dir()):
        return partial(v4l2.capture_frames, source, settings, log)
    if "!" in source and not is_stream_url(source) and not path.exists():
        return partial(_capture_gstreamer, source)
    recording = Recording(source if is_stream_url(source) else path, pose_topic="")
    if recording.is_live:
        return partial(_capture_stream, recording)
    return partial(_replay_recording, recording, settings.fps, wait_for_subscriber)


def _capture_stream(recording: Recording) -> Iterator[Capture]:
    """Nothing is yielded while the stream is down, so the subscribers report a stale camera."""
    return (Capture(frame.image.pixels) for frame in recording if frame.has_image)


def _replay_recording(
    recording: Recording, fps: float, wait_for_subscriber: Callable[[], None]
) -> Iterator[Capture]:
    wait_for_subscriber()
    due_time = time.monotonic()
    for frame in recording:
        due_time = max(due_time + 1 / fps, time.monotonic())
        time.sleep(max(due_time - time.monotonic(), 0))
        yield Capture(frame.image.pixels)


def _capture_gstreamer(pipeline: str) -> Iterator[Capture]:
    try:
        arguments = shlex.split(re.sub(r"!\s*appsink[^!]*$", "", pipeline))
    except ValueError as error:
        raise NlosError(f"cannot parse the GStreamer pipeline: {error}") from None
    command = ["gst-launch-1.0", "-q", *arguments, *GSTREAMER_SINK.split()]
    with (
        tempfile.TemporaryFile() as error_file,
        # In a session of its own it does not see Ctrl-C; it ends when its pipe closes.
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=error_file, start_new_session=True
        ) as process,
    ):
        assert process.stdout
        try:
            yield from _parse_pnm_frames(process.stdout)
        finally:
            process.kill()
        error_file.seek(0)
        cause = redact_url(error_file.readline().decode("utf-8", "replace").strip())
        raise NlosError(f"the GStreamer pipeline ended or timed out. {cause}")


def _parse_pnm_frames(stream: IO[bytes]) -> Iterator[Capture]:
    while select.select([stream], [], [], FRAME_TIMEOUT_S)[0]:
        header = re.fullmatch(
            rb"P([56])\s(\d+) (\d+)\s(\d+)\s", b"".join(stream.readline(99) for _ in range(3))
        )
        if not header:
            return
        magic_number, width, height, white = map(int, header.groups())
        check_image_size(width, height)
        dtype = np.dtype(">u2" if white > 255 else "u1")
        size = height * width * (3 if magic_number == 6 else 1) * dtype.itemsize
        if len(data := stream.read(size)) < size:
            return
        yield Capture(np.frombuffer(data, dtype).reshape(height, width, -1).astype(dtype.type))
