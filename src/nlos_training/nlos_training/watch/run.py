"""Runs the detector with no model, and shows, saves or reports its results."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import click
import cv2

from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.detection.evidence import Evidence
from nlos_perception.errors import NlosError
from nlos_perception.inputs import v4l2
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.modes.setup import Setup
from nlos_perception.outputs import stage_output
from nlos_perception.registration.blocks import Region
from nlos_perception.visualization.timeline import TimelineView, compute_panel_size
from nlos_training.evaluation.events import EventLog
from nlos_training.watch.events import JsonEventWriter
from nlos_training.watch.videos import ClipRecorder, RealTimeVideo
from nlos_training.watch.window import Window

VIDEO_FPS = 30
# A longer pause in the source is shortened to this in the window and in videos.
MAX_PAUSE_S = 1.0


@dataclass(frozen=True)
class WatchOptions:
    source: Path | str  # a V4L2 device, a recording or the URL of a stream
    topic: str | None = None
    video_path: Path | None = None
    clip_directory: Path | None = None
    use_json: bool = False
    overwrite: bool = False
    watch: Sequence[Region] = ()
    ignore: Sequence[Region] = ()


def watch_source(options: WatchOptions) -> None:
    """Run until the recording ends, the window is closed, or the process is interrupted or terminated."""
    cv2.setNumThreads(1)
    # With JSON, standard output has nothing else.
    write_text = partial(click.echo, err=options.use_json)
    regions = {"watch": list(options.watch), "ignore": list(options.ignore)}
    detector, view = _create_detector(**regions)
    frames, source_name, is_live = _open_source(options, write_text)
    has_output = options.video_path or options.clip_directory or options.use_json
    window = Window.open() if is_live or not has_output else None
    if not (window or has_output or is_live):
        raise NlosError("no window can be opened here; use --video, --json or --clips")

    event_log = EventLog(write_text)
    with ExitStack() as stack:
        json_writer = (
            stack.enter_context(JsonEventWriter(source_name, click.echo)) if options.use_json else None
        )
        clips = stack.enter_context(ClipRecorder(options.clip_directory)) if options.clip_directory else None
        video = None
        if options.video_path:
            staged_path = stack.enter_context(stage_output(options.video_path, options.overwrite))
            video = RealTimeVideo(staged_path, VIDEO_FPS, stack)
        # A signal is the usual end of a live source, and must not discard the videos.
        stack.enter_context(suppress(KeyboardInterrupt, *[SystemExit] * is_live))
        for time_s, frame in _add_playback_times(frames):
            evidence = event_log.add_detection(detector.process_frame(frame)).evidence
            view.add_status(time_s, evidence.status)
            draw_view = cache(partial(_draw_view, view, frame, evidence))
            if video:
                video.add_frame(time_s, draw_view)
            clip_path = clips.add_frame(time_s, event_log.current_event, draw_view) if clips else None
            if json_writer:
                json_writer.add_evidence(evidence, event_log.current_event, clip_path)
            if window and not is_live:
                window.wait_until(time_s)
            if window and not window.show_view(draw_view):
                break
            while window and window.marked_regions:
                name, region = window.marked_regions.pop()
                regions[name].append(region)
                write_text("Marked: --{} {:.2f} {:.2f} {:.2f} {:.2f}".format(name, *region))
                detector, view = _create_detector(**regions)
    event_log.close(str(options.video_path or source_name))


def _create_detector(watch: list[Region], ignore: list[Region]) -> tuple[Detector, TimelineView]:
    return Detector(None, Setup(watch=sum(watch, ()), ignore=sum(ignore, ()))), TimelineView(watch, ignore)


def _open_source(
    options: WatchOptions, write_text: Callable[[str], None]
) -> tuple[Iterable[Frame], str, bool]:
    """Return the frames, a name with no password, and whether the source is live."""
    if isinstance(options.source, Path) and options.source.is_char_device():
        return _capture_frames(options.source, write_text), str(options.source), True
    recording = Recording(options.source, options.topic, pose_topic="", uncrop=False)
    return recording, recording.name, recording.is_live


def _capture_frames(device: Path, write_text: Callable[[str], None]) -> Iterator[Frame]:
    decoder = Decoder()
    clock_offset = time.time_ns() - time.monotonic_ns()
    for capture in v4l2.capture_frames(str(device), v4l2.CaptureSettings(), lambda text, _: write_text(text)):
        stamp = clock_offset + time.monotonic_ns() - round(capture.age_s * 1e9)
        yield Frame(stamp, decoder.from_array(capture.pixels, capture.encoding or "rgb"))


def _add_playback_times(frames: Iterable[Frame]) -> Iterator[tuple[float, Frame]]:
    time_s, previous_stamp = 0.0, None
    for frame in frames:
        if previous_stamp is not None:
            time_s += min(max((frame.stamp - previous_stamp) / 1e9, 0), MAX_PAUSE_S)
        previous_stamp = frame.stamp
        frame.robot = None  # A bag's scans would select the driving mode.
        yield time_s, frame


def _draw_view(view: TimelineView, frame: Frame, evidence: Evidence) -> Array:
    image = frame.image
    light = image.to_linear(compute_panel_size(*image.size), image.is_colour) if frame.has_image else None
    return view.draw_frame(light, evidence.signal.change, evidence.signal.where, evidence.explanation)
