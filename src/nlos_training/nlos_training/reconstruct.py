"""Writes the VAE's images of the hidden scene for a whole recording, as arrays and a video."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.format import write_array_header_1_0
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.inputs.images import linear_to_srgb
from nlos_perception.inputs.pending import DEFAULT_RATE
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.mirror.paired import PairedManifest, PairedView
from nlos_perception.storage import has_manifest_type, write_manifest
from nlos_perception.visualization.viewer import MAX_PIXEL_STD, Viewer
from nlos_training.evaluation.detections import Replay, detect_frames, get_offline_status
from nlos_training.video import ViewsManifest, open_video_writer

VIDEO_HEIGHT = 256
# The video's frame rate is estimated from this many frames.
RATE_FRAME_COUNT = 8


class FrameViews(NamedTuple):
    frame: Frame
    image: Array
    pixel_std: Array
    drawings: tuple[Array, ...] = ()
    status: str | None = None


def write_reconstruction(replay: Replay, directory: Path) -> int:
    """Write into `directory` frame by frame, and return the number of frames."""
    if replay.model and has_manifest_type(replay.model, PairedManifest):
        stream = _iterate_paired_views(replay, PairedView(replay.model))
    else:
        stream = _iterate_site_views(replay)
    first_views = list(islice(stream, RATE_FRAME_COUNT))
    first_frame = first_views[0].frame
    duration_s = (first_views[-1].frame.stamp - first_frame.stamp) / 1e9
    rate_hz = round((len(first_views) - 1) / duration_s if duration_s > 0 else DEFAULT_RATE, 2)
    width, height = first_frame.image.size
    preview_size = round(VIDEO_HEIGHT / 2 * width / height), VIDEO_HEIGHT // 2
    manifest = ViewsManifest()
    directory.mkdir()
    with ExitStack() as stack:
        write_frame = stack.enter_context(open_video_writer(directory / "hidden.mp4", rate_hz, VIDEO_HEIGHT))
        append_image = stack.enter_context(_open_array_writer(directory / "hidden.npy"))
        append_std = stack.enter_context(_open_array_writer(directory / "uncertainty.npy"))
        for frame, image, pixel_std, drawings, status in chain(first_views, stream):
            append_image(np.atleast_3d(image))
            append_std(pixel_std)
            preview = linear_to_srgb(frame.image.to_linear(preview_size, frame.image.is_colour))
            write_frame(preview, image, pixel_std / MAX_PIXEL_STD, *drawings)
            manifest.stamps.append(frame.stamp)
            manifest.statuses += [status] if status else []
    write_manifest(directory, manifest)
    return len(manifest.stamps)


def _iterate_site_views(replay: Replay) -> Iterator[FrameViews]:
    model, detector, recording = replay.open_site()
    viewer = Viewer(model)
    for frame, detection in detect_frames(detector, recording):
        status, features = get_offline_status(detection), detection.evidence.signal.features
        if features is not None and detection.measurement and detection.track and detection.classification:
            drawing = viewer.draw_object(detection.classification.label, detection.track.state[:2])
            yield FrameViews(frame, *viewer.predict_view(features, detection.measurement), (drawing,), status)
        else:
            drawing = viewer.get_placeholder_drawing(status)
            yield FrameViews(frame, *viewer.get_placeholder_view(status), (drawing,), status)


def _iterate_paired_views(replay: Replay, model: PairedView) -> Iterator[FrameViews]:
    recording = Recording(replay.bag, replay.topic, pose_topic="", uncrop=False)
    for frame in tqdm(
        recording, "reconstructing", recording.frame_count, unit="frame", disable=None, leave=False
    ):
        yield FrameViews(frame, *model.predict_view(frame.image))


@contextmanager
def _open_array_writer(path: Path) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends a row to a float32 .npy file, and updates the header in place."""
    row_count = 0
    with path.open("wb") as file:

        def append_row(row: Array) -> None:
            nonlocal row_count
            row_count += 1
            file.seek(0)
            write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (row_count, *row.shape)}
            )
            file.seek(0, 2)
            file.write(row.astype("<f4").tobytes())

        yield append_row
