"""Downsampled frames in a temporary file, so that memory does not grow with the recording's length."""

import math
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import Size, Transfer
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.mirror.projection import Projection, to_linear_planes

MAX_PIXEL_COUNT = 128 * 96
MIN_FRAME_COUNT = 32
# A downsampled pixel counts as saturated when this fraction of its area is.
MAX_SATURATED_FRACTION = 0.02
CHUNK_SIZE = 256


def limit_size(size: Size, max_pixel_count: int) -> Size:
    """Scale `size` down to about `max_pixel_count` pixels if it has more."""
    scale = min(1.0, math.sqrt(max_pixel_count / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def open_recording(path: Path, topic: str | None = None, transfer: Transfer = "auto") -> Recording:
    return Recording(path, topic, transfer, pose_topic="", uncrop=False)


class FrameStore:
    """Frames of linear intensity, each channels × height × width. `shape` overrides the automatic shape."""

    def __init__(
        self,
        frames: Recording | Iterable[Frame],
        max_pixel_count: int = MAX_PIXEL_COUNT,
        grey: bool = False,
        min_frame_count: int = MIN_FRAME_COUNT,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        recording = frames if isinstance(frames, Recording) else None
        self.name = f"{recording.name} {recording.topic or ''}".strip() if recording else "the video"
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        stamps: list[int] = []
        frame_indices, has_colour = [], shape is not None
        total = recording.frame_count if recording else None
        for frame in tqdm(frames, "reading", total, unit="frame", delay=2, mininterval=1):
            image = frame.image
            if not stamps:
                channel_count = 3 if image.is_colour and not grey else 1
                self.shape = shape or (channel_count, *limit_size(image.size, max_pixel_count)[::-1])
                self.camera_size, size = image.size, (self.shape[2], self.shape[1])
                self._saturation_counts = np.zeros(self.shape[1:], int)
            if image.size != self.camera_size:
                sizes = ("×".join(map(str, size)) for size in (self.camera_size, image.size))
                raise NlosError(f"{self.name}: frame {frame.index} changes size from {' to '.join(sizes)}")
            planes = to_linear_planes(image, size, self.shape[0])
            has_colour = has_colour or bool((planes != planes[0]).any())
            self._file.write(planes.tobytes())
            self._saturation_counts += image.get_clipped_fraction(size) > MAX_SATURATED_FRACTION
            stamps.append(frame.stamp)
            frame_indices.append(frame.index)
        if len(stamps) < min_frame_count:
            raise NlosError(
                f"{self.name} has too few frames: {len(stamps)}; the minimum is {min_frame_count}"
            )
        self._stride_bytes = 4 * math.prod(self.shape)
        # Videos and image files often store grey as three equal channels.
        self.shape = (self.shape[0] if has_colour else 1, *self.shape[1:])
        self.stamps, self.frame_indices = np.array(stamps), np.array(frame_indices)
        self.recorded_count = recording.read_count if recording else len(stamps)  # includes unreadable frames
        self.black_frame: Array = np.zeros(self.shape, np.float32)  # subtracted from every frame
        self.period_ns = float(np.median(np.diff(stamps))) if stamps[1:] else 0.0

    def __len__(self) -> int:
        return len(self.stamps)

    def __iter__(self) -> Iterator[Array]:
        return (frame for chunk in self.read_chunks() for frame in chunk)

    @property
    def fps(self) -> float:
        return 1e9 / self.period_ns if self.period_ns > 0 else 30.0

    @property
    def valid_mask(self) -> Array:
        """The pixels (height × width) that are saturated in at most 0.2% of the frames."""
        mask = self._saturation_counts <= len(self) // 500
        if mask.mean() < 0.1:
            raise NlosError(f"{self.name}: {1 - mask.mean():.0%} of the image is over-exposed; expose less")
        return mask

    def read_frames(self, indices: Array) -> Array:
        frames = np.empty((len(indices), *self.shape), np.float32)
        for frame, index in zip(frames, indices, strict=True):
            self._file.seek(int(index) * self._stride_bytes)
            self._file.readinto(frame.data)
        frames -= self.black_frame
        return frames

    def sample_indices(self, max_count: int) -> Array:
        """Return up to `max_count` evenly spaced indices."""
        return np.linspace(0, len(self) - 1, min(max_count, len(self))).round().astype(int)

    def sample_frames(self, max_count: int) -> Array:
        return self.read_frames(self.sample_indices(max_count))

    def read_chunks(self) -> Iterator[Array]:
        for start in range(0, len(self), CHUNK_SIZE):
            yield self.read_frames(np.arange(start, min(start + CHUNK_SIZE, len(self))))

    def compute_coefficients(self, projection: Projection) -> Array:
        """Return frames × channels × rank."""
        return np.concatenate([projection.project_frames(chunk) for chunk in self.read_chunks()])
