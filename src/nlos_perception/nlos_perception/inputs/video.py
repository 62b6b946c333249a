"""Video files, at the bit depth they were saved in."""

import heapq
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Decoder
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.network_stream import OPEN_TIMEOUT_S, redact_url
from nlos_perception.inputs.pending import DEFAULT_RATE, DecodeFunction, EncodedFrame, create_failing_decode
from nlos_perception.inputs.tags import CURVE_CODES, Tags, apply_orientation

# EXIF orientations, by the signs of a display matrix's first two rows.
ORIENTATIONS = {(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4}
ORIENTATIONS |= {(0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8}
LIMITED_COLOR_RANGE = 1
MAX_CONSECUTIVE_ERRORS = 100
DECODE_DAMAGED = create_failing_decode("its packet is damaged")


def read_frame_count(source: Path | str) -> int | None:
    """Return the frame count in the header of a file or URL. Raise `NlosError` if it is not a video."""
    with _open_video(source) as container:
        stream = container.streams.best("video")
        check_image_size(stream.codec_context.width, stream.codec_context.height)
        return int(stream.frames) or None


def read_video_frames(source: Path | str, warn: Callable[[str], None]) -> Iterator[EncodedFrame]:
    """A damaged packet loses only its own frame, which keeps its index."""
    with _open_video(source) as container:
        stream = container.streams.best("video")
        period = 1e9 / float(stream.codec_context.framerate or stream.average_rate or DEFAULT_RATE)
        stamp, offset, frame_count = -period, 0.0, 0
        for pts, decode in _decode_stream(container, stream, warn):
            expected = stamp + period
            actual = expected if pts is None else float(pts * stream.time_base * 10**9) + offset
            if frame_count and actual <= stamp:  # concatenated files restart their timestamps
                actual, offset = expected, offset + expected - actual
            stamp, frame_count = actual, frame_count + 1
            yield EncodedFrame(max(round(stamp), 0), decode)
        if frame_count < stream.frames:
            warn(f"the video states {stream.frames} frames: recovered {frame_count} frames")


def create_frame_decode(frame: av.VideoFrame, is_lossy: bool, curve: str = "") -> DecodeFunction:
    """`curve` overrides the frame's own transfer characteristic."""

    def decode_frame(decoder: Decoder) -> CameraImage:
        name, is_deep = frame.format.name, frame.format.components[0].bits > 8
        default_curve = "srgb" if name.startswith(("yuv", "p0", "p2", "p4", "nv", "y2")) else ""
        if name.startswith("bayer"):
            default_curve, is_deep = "linear", name.endswith(("16le", "16be"))
        formats = ("gray", "gray16le") if name.startswith("gray") else ("rgb24", "rgb48le")
        try:
            pixels = frame.to_ndarray(format=formats[is_deep], threads=1)
        except av.FFmpegError:
            raise NlosError(f"the video's pixel format `{name}` is not supported") from None
        if pixels.ndim == 2 and frame.color_range == LIMITED_COLOR_RANGE:
            pixels = _expand_range(pixels)
        tags = Tags(curve or CURVE_CODES.get(frame.color_trc, default_curve), is_lossy, frame.key_frame)
        return decoder.from_array(apply_orientation(pixels, _get_orientation(frame)), "rgb", tags)

    return DECODE_DAMAGED if frame.is_corrupt else decode_frame


def decode_packet(stream: Any, packet: Any) -> list[av.VideoFrame] | None:
    """Return None if `packet` is damaged."""
    try:
        return list(stream.decode(packet))
    except av.FFmpegError:
        return None


def _open_video(source: Path | str) -> Any:
    # An absolute path cannot be mistaken for a protocol.
    location, timeout = (
        (str(source.resolve()), None) if isinstance(source, Path) else (source, OPEN_TIMEOUT_S)
    )
    try:
        container = av.open(location, timeout=timeout)
    except av.FFmpegError:
        container = None
    if container is None or (stream := container.streams.best("video")) is None or not stream.codec_context:
        raise NlosError(f"{redact_url(source)} is not a bag, an image or a video that can be read")
    return container


def _decode_stream(
    container: Any, stream: Any, warn: Callable[[str], None]
) -> Iterator[tuple[int | None, DecodeFunction]]:
    """Yield each frame with its presentation timestamp, in presentation order."""
    damaged_pts: list[int] = []
    for packet in _demux_packets(container, stream, warn):
        frames = decode_packet(stream, packet)
        if frames is None and packet is not None:
            if packet.pts is None:
                yield None, DECODE_DAMAGED
            else:
                heapq.heappush(damaged_pts, packet.pts)
        for frame in frames or ():
            while damaged_pts and (frame.pts is None or damaged_pts[0] < frame.pts):
                yield heapq.heappop(damaged_pts), DECODE_DAMAGED
            yield frame.pts, create_frame_decode(frame, stream.codec_context.codec.lossy)
    yield from ((pts, DECODE_DAMAGED) for pts in sorted(damaged_pts))


def _demux_packets(container: Any, stream: Any, warn: Callable[[str], None]) -> Iterator[Any]:
    """Yield all readable packets, and then None, which flushes the decoder."""
    error_count = 0
    while error_count < MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux(stream):
                if packet.size:
                    error_count = 0
                    yield packet
            break
        except av.FFmpegError as error:
            warn(f"the video is cut off or damaged ({error.strerror})")
            error_count += MAX_CONSECUTIVE_ERRORS if isinstance(error, av.ExitError) else 1
    yield None


def _get_orientation(frame: av.VideoFrame) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    rotation = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.sign(rotation) * (np.abs(rotation) > 0.75 * np.abs(rotation).max())
    return ORIENTATIONS.get(tuple(signs.tolist()), 1)


def _expand_range(grey: Array) -> Array:
    """FFmpeg expands the limited range of colour frames only."""
    maximum = np.iinfo(grey.dtype).max
    expanded = (grey / np.float32(maximum // 255) - 16) * (maximum / 219)
    return np.asarray(np.rint(expanded).clip(0, maximum), grey.dtype)
