"""The layouts in which cameras send their samples, as grey or RGB arrays."""

import struct
import zlib
from typing import Any, NamedTuple

import cv2
import numpy as np
import zstandard
from rosbags.image.image import ImageError, convert_color, to_cvtype

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import MAX_RECORD_BYTES, check_image_size

# Larger floats are invalid, and their sums would overflow.
MAX_FLOAT_SAMPLE = 1e9
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# What the zstd transport puts first: height, width, is_bigendian, step and the length of the encoding.
ZSTD_HEADER = struct.Struct("<IIBII")
# Rows of bytes for every two rows of an image whose chroma planes follow its luma.
PLANAR_ROWS = {"nv12": 3, "nv21": 3, "nv24": 6}
# ITU-R BT.601 in video range, as OpenCV reads every other YUV layout.
YUV_TO_RGB = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.392, -0.813, 135.6], [1.164, 2.017, 0, -276.8]])


class RawImage(NamedTuple):
    """The fields of an `Image`."""

    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: bytes


def decode_zstd_image(content: Any) -> RawImage:
    """Decode a message of image_transport's zstd plugin, whose early releases wrote zlib instead."""
    try:
        data = bytes(content)
        height, width, is_bigendian, step, length = ZSTD_HEADER.unpack_from(data)
        encoding, compressed = data[ZSTD_HEADER.size :][:length].decode(), data[ZSTD_HEADER.size + length :]
        check_image_size(width, height)
        max_bytes = min(3 * height * (step or 32 * width), MAX_RECORD_BYTES)
        if compressed.startswith(ZSTD_MAGIC):
            samples = zstandard.ZstdDecompressor().stream_reader(compressed).read(max_bytes)
        else:
            samples = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(compressed, max_bytes)
    except (struct.error, UnicodeError, zlib.error, zstandard.ZstdError):
        raise NlosError("cannot decode the compressed image (zstd)") from None
    return RawImage(height, width, is_bigendian, step, encoding, samples)


def unpack_samples(message: Any) -> Array:
    """Return the samples of an `Image`, without row padding and in native byte order."""
    check_image_size(message.width, message.height)
    is_planar = message.encoding in PLANAR_ROWS
    try:
        _, _, sample_type, channels = to_cvtype("mono8" if is_planar else message.encoding)
    except ImageError:
        raise NlosError(f"the image encoding `{message.encoding}` is not supported") from None
    dtype = np.dtype(sample_type).newbyteorder(">" if message.is_bigendian else "<")
    rows = message.height * PLANAR_ROWS.get(message.encoding, 2) // 2
    row_bytes = message.width * channels * dtype.itemsize
    step = message.step or row_bytes
    data = np.frombuffer(message.data, np.uint8)
    if is_planar and data.size == message.height * step == rows * row_bytes:
        step = row_bytes  # the driver counted all planes into its step
    if step < row_bytes or data.size < rows * step:
        raise NlosError(
            f"a {message.width}×{message.height} {message.encoding} image with step {step} "
            f"needs {rows * max(step, row_bytes)} bytes, and this one has {data.size}"
        )
    byte_rows = data[: rows * step].reshape(rows, step)
    if message.encoding == "nv24":
        chroma = byte_rows[message.height :].reshape(message.height, -1)[:, : 2 * row_bytes]
        return np.dstack([byte_rows[: message.height, :row_bytes], chroma[:, ::2], chroma[:, 1::2]])
    samples = byte_rows[:, :row_bytes].view(dtype)
    return np.require(samples, sample_type, ["C", "A"]).reshape(rows, message.width, channels)


def convert_to_grey_or_rgb(pixels: Array, encoding: str) -> Array:
    """Return uint8, uint16 or float32. Colour is in OpenCV's order unless `encoding` says otherwise."""
    if pixels.dtype.kind not in "uif":
        raise NlosError(f"the image's samples are {pixels.dtype}, which is not supported")
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        pixels = np.ascontiguousarray(pixels, f"u{pixels.itemsize}")
    elif pixels.dtype != np.float32:
        pixels = pixels.astype(float).clip(-MAX_FLOAT_SAMPLE, MAX_FLOAT_SAMPLE).astype(np.float32)
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if encoding == "nv24":
        return cv2.transform(pixels, YUV_TO_RGB)
    if encoding.startswith(("bayer", "yu", "uyvy", "nv")):
        bits = 8 * pixels.itemsize
        # A transport may have cut a mosaic down to 8 bits and kept its name.
        layout = f"{encoding[:10]}{bits}" if encoding.startswith("bayer") else encoding
        try:
            return np.asarray(convert_color(pixels, layout, f"rgb{bits}"))
        except (ImageError, cv2.error):
            raise NlosError(f"cannot decode {pixels.shape[1]}×{pixels.shape[0]} as `{encoding}`") from None
    if channels == 1:
        return pixels.reshape(pixels.shape[:2])
    if channels not in (3, 4):
        raise NlosError(f"the image encoding `{encoding}` is not supported: it has {channels} channels")
    if encoding.startswith("rgb"):
        return pixels if channels == 3 else cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
