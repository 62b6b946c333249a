"""Saves the view of `nlos watch`: all of it, or a clip of each event."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import override

import cv2

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.outputs import stage_output
from nlos_training.evaluation.events import Event
from nlos_training.video import open_video_writer

CLIP_FPS = 10
PRE_EVENT_S = 2.0
POST_EVENT_S = 2.0
MAX_EVENT_S = 10.0


class RealTimeVideo:
    """Repeats or drops frames, so that the video plays at the speed of the source. `stack` closes it."""

    def __init__(self, path: Path, fps: int, stack: ExitStack) -> None:
        self._write_frame = stack.enter_context(open_video_writer(path, fps, None))
        self._fps = fps
        self._frame_count = 0
        self._size: tuple[int, ...] = ()

    def add_frame(self, time_s: float, draw_view: Callable[[], Array]) -> None:
        """`time_s` counts from the start of the video. `draw_view` is called only if a frame is due."""
        while self._frame_count <= time_s * self._fps + 0.5:
            view = draw_view()
            # The view of a stream that is down may have another size.
            self._size = self._size or view.shape[1::-1]
            self._write_frame(cv2.resize(view, self._size))
            self._frame_count += 1


class ClipRecorder(AbstractContextManager["ClipRecorder"]):
    """A clip appears under its name once it is complete. Existing files are never replaced."""

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._output_directory = output_directory
        self._recent_views: deque[tuple[float, Array]] = deque(maxlen=round(PRE_EVENT_S * CLIP_FPS))
        self._stack = ExitStack()
        self._event: Event | None = None
        self._video: RealTimeVideo | None = None
        self._path: Path | None = None
        self._start_s = self._end_s = 0.0

    def add_frame(self, time_s: float, event: Event | None, draw_view: Callable[[], Array]) -> Path | None:
        """Return the path of the clip of `event`, if that is an `object` event."""
        if not self._recent_views or time_s - self._recent_views[-1][0] >= 0.99 / CLIP_FPS:
            self._recent_views.append((time_s, draw_view()))
        is_object = event is not None and event.status == Status.OBJECT
        if is_object and event is not self._event:
            self._event = event
            self._start_clip(time_s)
        if is_object:
            self._end_s = min(time_s + POST_EVENT_S, self._start_s + PRE_EVENT_S + MAX_EVENT_S)
        if self._video:
            self._video.add_frame(time_s - self._start_s, draw_view)
            if time_s >= self._end_s:
                self._end_clip()
        return self._path if is_object else None

    @override
    def __exit__(self, *_: object) -> None:
        self._end_clip()

    def _start_clip(self, time_s: float) -> None:
        self._end_clip()
        prefix = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        paths = (self._output_directory / f"{prefix}-{index}.mp4" for index in count(1))
        self._path = next(path for path in paths if not path.exists())
        self._video = RealTimeVideo(
            self._stack.enter_context(stage_output(self._path)), CLIP_FPS, self._stack
        )
        views = [entry for entry in self._recent_views if time_s - entry[0] <= PRE_EVENT_S]
        self._start_s = views[0][0]
        for view_time_s, view in views:
            self._video.add_frame(view_time_s - self._start_s, view.view)

    def _end_clip(self) -> None:
        self._video = None
        self._stack.close()
