"""RTSP and HTTP cameras. A thread keeps only the newest frame, and reconnects when the stream fails."""

import re
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from nlos_perception.errors import NlosError
from nlos_perception.inputs.pending import DecodeFunction, EncodedFrame, create_failing_decode

# `pathlib` collapses the two slashes to one.
URL_PATTERN = re.compile(r"(rtsps?|https?):/+", re.I)
# A password may contain any character, so the user information ends at the last "@".
USER_INFO_PATTERN = re.compile(r"(\b[a-z][a-z0-9+]+:/+)([^:/@\s]*:)?.*@", re.I)
SECRET_FIELD_PATTERN = re.compile(
    r"((?:pass\w*|pwd?|loginpas|token|key|secret|auth\w*|sig\w*)=)[^&\s]*", re.I
)
OPEN_TIMEOUT_S, READ_TIMEOUT_S, RECONNECT_INTERVAL_S = 5.0, 3.0, 1.0
# The stream counts as down after FRAME_TIMEOUT_S, which is then reported every REPORT_INTERVAL_S.
FRAME_TIMEOUT_S, REPORT_INTERVAL_S = 1.0, 0.5
# A connection whose latency has grown by this much is reopened, to discard its backlog.
MAX_BACKLOG_S, MAX_CLOCK_DRIFT = 2.0, 1e-3
OPEN_OPTIONS = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}


def is_stream_url(source: object) -> bool:
    return bool(URL_PATTERN.match(str(source)))


def redact_url(text: object) -> str:
    """Return `text` without the passwords and tokens of a URL in it."""
    return SECRET_FIELD_PATTERN.sub(r"\1***", USER_INFO_PATTERN.sub(r"\1\2***@", str(text)))


def normalize_url(source: object) -> str:
    """Return the URL as FFmpeg expects it. Raise `NlosError` if it has no valid host and port."""
    url = URL_PATTERN.sub(lambda match: f"{match[1].lower()}://", str(source), count=1)
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname and parts.port != 0:
            return url
    raise NlosError(f"{redact_url(url)} has no valid host and port; percent-encode / ? # [ ] in a password")


def is_video_file(url: str) -> bool:
    """Whether an HTTP URL is a finite video, all of whose frames are to be read."""
    import av  # slow to import

    with suppress(av.FFmpegError):
        if url.startswith("http"):
            with av.open(url, options=OPEN_OPTIONS, timeout=OPEN_TIMEOUT_S) as container:
                return bool(container.duration)
    return False


class NetworkStream:
    """One connection at a time to `url`, for as long as `read_frames` is iterated."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._condition, self._stop_event = threading.Condition(), threading.Event()
        self._newest: EncodedFrame | None = None
        self._error_message, self._is_refused, self._has_connected = "connecting", False, False
        self._clock_offset = time.time_ns() - time.monotonic_ns()

    def read_frames(self) -> Generator[EncodedFrame]:
        """Yield frames stamped on arrival. While the stream is down, their `decode` raises the cause."""
        thread = threading.Thread(target=self._run_receiver, daemon=True)
        thread.start()
        timeout_s = FRAME_TIMEOUT_S
        try:
            while True:
                with self._condition:
                    self._condition.wait_for(lambda: self._newest, timeout_s)
                    frame, self._newest = self._newest, None
                    timeout_s = FRAME_TIMEOUT_S if frame else REPORT_INTERVAL_S
                    frame = frame or self._stamp_frame(create_failing_decode(self._error_message))
                if self._is_refused:
                    raise NlosError(f"cannot open {redact_url(self._url)}: {self._error_message}")
                yield frame
        finally:
            self._stop_event.set()
            thread.join(REPORT_INTERVAL_S)

    def _stamp_frame(self, decode: DecodeFunction) -> EncodedFrame:
        now = time.monotonic_ns() + self._clock_offset
        return EncodedFrame(now, decode, now)

    def _run_receiver(self) -> None:
        import av

        # RTSP servers also answer 404 while their camera is offline.
        refusals = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)
        fatal_errors = refusals if self._url.startswith("rtsp") else (*refusals, av.HTTPNotFoundError)
        while not (self._stop_event.is_set() or self._is_refused):
            try:
                with av.open(
                    self._url, options=OPEN_OPTIONS, timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S)
                ) as container:
                    self._error_message = self._receive_frames(container)
            except av.FFmpegError as error:
                # str(error) contains the URL, with its password.
                self._error_message = "timed out" if isinstance(error, av.ExitError) else str(error.strerror)
                self._is_refused = isinstance(error, fatal_errors) and not self._has_connected
            self._stop_event.wait(RECONNECT_INTERVAL_S)

    def _receive_frames(self, container: Any) -> str:
        """Decode until the connection ends, and return why it did."""
        from nlos_perception.inputs.video import create_frame_decode, decode_packet

        if (stream := container.streams.best("video")) is None:
            return "the stream has no video"
        self._error_message, has_key_frame = "waiting for a key frame", False
        min_latency_s, previous_time = float("inf"), time.monotonic()
        for packet in container.demux(stream):
            if self._stop_event.is_set():
                break
            frames = decode_packet(stream, packet)
            has_key_frame &= frames is not None
            for frame in frames or ():
                # After a lost packet, frames show decoding artefacts until the next key frame.
                has_key_frame = (has_key_frame or frame.key_frame) and not frame.is_corrupt
                if container.format.name == "rtsp" and frame.time is not None:
                    now = time.monotonic()
                    drift_s, previous_time = MAX_CLOCK_DRIFT * (now - previous_time), now
                    min_latency_s = min(min_latency_s + drift_s, now - frame.time)
                    if now - frame.time > min_latency_s + MAX_BACKLOG_S:
                        return f"the stream fell over {MAX_BACKLOG_S:g} s behind"
                if has_key_frame:
                    decode = create_frame_decode(frame, stream.codec_context.codec.lossy)
                    with self._condition:
                        self._newest, self._has_connected = self._stamp_frame(decode), True
                        self._error_message = f"no frame for {FRAME_TIMEOUT_S:g} s"
                        self._condition.notify()
        return "the stream ended"
