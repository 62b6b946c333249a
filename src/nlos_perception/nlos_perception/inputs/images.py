"""Image messages and files of any encoding, as linear light."""

import math
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any, Literal, cast, get_args

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.encodings import (
    MAX_FLOAT_SAMPLE,
    convert_to_grey_or_rgb,
    decode_zstd_image,
    unpack_samples,
)
from nlos_perception.inputs.levels import UINT16_MAX, LevelEstimator, Levels
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.stills import read_still
from nlos_perception.inputs.tags import CURVES, Tags, get_encoding_curve

Transfer = Literal["auto", "linear", "srgb"]
Size = tuple[int, int]

LUMINANCE = np.array([[0.2126, 0.7152, 0.0722]], np.float32)
LOSSY_WARNING = (
    "the frames are JPEG or lossy video, whose compression may erase faint signals: "
    "use raw frames, PNG or a lossless codec if you can"
)
# Just under full scale, so that 10 bits in the top of 16 reach it too.
SATURATION_FRACTION = 0.998


def srgb_to_linear(values: Array) -> Array:
    return np.where(values <= 0.04045, values / 12.92, ((np.abs(values) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(values: Array) -> Array:
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * np.abs(values) ** (1 / 2.4) - 0.055)


class CameraImage:
    """One frame. `pixels` are grey or RGB counts, of which `black` means no light and `white` means 1.0."""

    is_lossy = False  # whether it went through JPEG or a lossy video codec
    is_key_frame = False  # whether it is known to be coded on its own, as a still or a video's key frame is
    roi: tuple[slice, slice] | None = None  # the rows and columns that a cropped stream contains

    def __init__(
        self,
        pixels: Array,
        white: float = 1.0,
        is_srgb: bool = False,
        ceiling: float | None = None,
        black: float = 0.0,
    ):
        self.pixels, self.white, self.is_srgb, self.black = pixels, white, is_srgb, black
        self.ceiling = ceiling or white
        self.size: Size = (pixels.shape[1], pixels.shape[0])
        self.is_colour = pixels.ndim == 3
        self._cache: dict[Hashable, Any] = {}

    def get_cached[Result](self, compute: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return `compute(self, *arguments)`, memoized for this image."""
        if (key := (compute, arguments)) not in self._cache:
            self._cache[key] = compute(self, *arguments)
        return cast(Result, self._cache[key])

    def to_linear(self, size: Size | None = None, colour: bool = False) -> Array:
        """Return finite float32 linear light, grey or RGB, averaged down to `size` (width, height)."""
        light, black, white = self._finite_pixels, self.black, self.white
        if self.is_srgb and light.dtype.kind == "f":
            light, black, white = srgb_to_linear((light - black) / np.float32(white - black)), 0, 1
        elif self.is_srgb:
            # Adjacent pixels are similar, so for a much smaller output they are averaged before the curve.
            if size and all(
                source_size >= 4 * target_size and source_size % 2 == 0
                for source_size, target_size in zip(self.size, size, strict=True)
            ):
                light = _halve_image(light)
            light, black, white = _apply_curve(light, "srgb", black, white), 0, UINT16_MAX
        # Integers are quicker to average, but with few bits their rounding would add noise.
        is_full_uint16 = white == UINT16_MAX and light.dtype == np.uint16
        light = _downsample(light if is_full_uint16 else light.astype(np.float32), size)
        if black:
            light -= np.float32(black)
        light *= np.float32(1 / (white - black))
        if colour == self.is_colour:
            return light
        return cv2.cvtColor(light, cv2.COLOR_GRAY2RGB) if colour else cv2.transform(light, LUMINANCE)

    def get_clipped_fraction(self, size: Size | None = None) -> Array:
        """Return the fraction of saturated, non-finite or cropped-away pixels in each output pixel."""
        max_valid_count = int(SATURATION_FRACTION * self.ceiling) - 1
        if self.pixels.dtype.kind == "f":
            # Floats may exceed the ceiling; only values exactly at it were clipped.
            is_valid = (np.abs(self.pixels) < MAX_FLOAT_SAMPLE) & (self.pixels != self.ceiling)
            mask: Array = np.where(np.atleast_3d(is_valid).all(2), 0, 255).astype(np.uint8)
        elif self.roi or self._max_count > max_valid_count:
            mask = np.greater(self.pixels, max_valid_count).view(np.uint8)
            mask = cv2.cvtColor(mask * np.uint8(255), cv2.COLOR_RGB2GRAY) if self.is_colour else mask
        else:
            return np.zeros((size or self.size)[::-1], np.float32)
        if self.roi:
            roi_mask, mask = mask[self.roi], np.ones_like(mask)
            mask[self.roi] = roi_mask
        return _downsample_mask(mask, size or self.size)

    def crop_to_roi(self) -> "CameraImage":
        return self.with_pixels(np.ascontiguousarray(self.pixels[self.roi])) if self.roi else self

    def with_pixels(self, pixels: Array) -> "CameraImage":
        """Return an image of `pixels` with the same levels and tags."""
        other = CameraImage(pixels, self.white, self.is_srgb, self.ceiling, self.black)
        other.is_lossy, other.is_key_frame = self.is_lossy, self.is_key_frame
        return other

    @cached_property
    def _finite_pixels(self) -> Array:
        pixels = self.pixels
        return np.where(np.abs(pixels) < MAX_FLOAT_SAMPLE, pixels, 0) if pixels.dtype.kind == "f" else pixels

    @cached_property
    def _max_count(self) -> float:
        return float(self._finite_pixels.max())


@lru_cache(maxsize=8)
def _build_curve_table(curve: str, counts: int, black: float, white: float) -> Array:
    signal = np.clip((np.arange(counts) - black) / (white - black), 0, 1)
    light = srgb_to_linear(signal) if curve == "srgb" else CURVES[curve](signal)
    return np.asarray(np.rint(UINT16_MAX * light.clip(0, 1)), np.uint16)


def _apply_curve(counts: Array, curve: str, black: float, white: float) -> Array:
    """Convert integer counts on a tone curve to linear light that fills 16 bits."""
    table = _build_curve_table(curve, 256**counts.itemsize, black, white)
    return np.asarray(cv2.LUT(counts, table) if counts.dtype == np.uint8 else table.take(counts))


def _halve_image(image: Array) -> Array:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _downsample(image: Array, size: Size | None) -> Array:
    """Return the area average, as float32."""
    width, height = size or image.shape[1::-1]
    # OpenCV halves many times faster than it divides by any other number.
    while image.shape[1] % (2 * width) == 0 and image.shape[0] % (2 * height) == 0:
        image = _halve_image(image)
    image = image.astype(np.float32, copy=False)
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def _downsample_mask(mask: Array, size: Size) -> Array:
    """Return the masked fraction of each output pixel. Only the rows with masked pixels are averaged."""
    fractions, band_count = np.zeros(size[::-1], np.float32), math.gcd(len(mask), size[1])
    if len(marked_bands := np.flatnonzero(mask.reshape(band_count, -1).max(1))):
        source, target = (
            a[marked_bands[0] * len(a) // band_count : (marked_bands[-1] + 1) * len(a) // band_count]
            for a in (mask, fractions)
        )
        # 128 halves without rounding.
        averaged = _downsample(cv2.threshold(source, 0, 128, cv2.THRESH_BINARY)[1], (size[0], len(target)))
        np.multiply(averaged, np.float32(1 / 128), out=target)
    return fractions


class Decoder:
    """Decodes the frames of one stream, and estimates its camera's white level from them."""

    def __init__(self, transfer: Transfer = "auto", levels: Levels | None = None) -> None:
        if transfer not in get_args(Transfer):
            raise NlosError(f"transfer is `{transfer}`; expected one of {', '.join(get_args(Transfer))}")
        self._configured_curve = "" if transfer == "auto" else transfer
        self.level_estimator = LevelEstimator(levels or Levels())

    def decode_message(self, message: Any) -> CameraImage:
        """Decode an `Image` or a `CompressedImage`, from rclpy or from a bag."""
        if getattr(message, "format", "") == "zstd":
            message = decode_zstd_image(message.data)
        if hasattr(message, "format"):
            return self.from_file(message.data, message.format)
        return self.from_array(unpack_samples(message), message.encoding)

    def from_file(self, content: Any, description: str = "") -> CameraImage:
        """Decode a PNG, JPEG, TIFF or the like. `description` is a `CompressedImage`'s format."""
        return self.from_array(*read_still(content, description))

    def from_array(self, pixels: Array, encoding: str = "bgr", tags: Tags | None = None) -> CameraImage:
        """Decode an array. Colour is in OpenCV's order unless `encoding` says otherwise."""
        check_image_size(pixels.shape[1], pixels.shape[0])
        image, tags, estimator = (
            CameraImage(convert_to_grey_or_rgb(pixels, encoding)),
            tags or Tags(),
            self.level_estimator,
        )
        default_curve = "srgb" if image.pixels.dtype == np.uint8 else "linear"
        curve = self._configured_curve or tags.curve or get_encoding_curve(encoding) or default_curve
        estimator.update_levels(
            image._finite_pixels, image._max_count, fills_type=tags.curve not in ("", "linear")
        )
        if estimator.black >= estimator.white:
            raise NlosError(
                f"black_level is {estimator.black:g}, but the frames' white is {estimator.white:g}"
            )
        if curve in CURVES:
            light = _apply_curve(image.pixels, curve, estimator.black, estimator.white)
            light[image.pixels >= int(SATURATION_FRACTION * estimator.ceiling)] = UINT16_MAX
            image = CameraImage(light, UINT16_MAX)
        else:
            image.black, image.white, image.ceiling = estimator.black, estimator.white, estimator.ceiling
            image.is_srgb = curve == "srgb"
        image.is_lossy, image.is_key_frame = tags.is_lossy, tags.is_key_frame
        return image
