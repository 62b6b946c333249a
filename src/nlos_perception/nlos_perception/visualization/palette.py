"""The colors and text that all drawings share."""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.inputs.images import linear_to_srgb

type Color = tuple[int, int, int]

BACKGROUND, WALL = (24, 26, 30), (200, 200, 200)
STATUS_COLORS: dict[Status, Color] = {
    Status.OBJECT: (255, 110, 70),
    Status.CLEAR: (90, 210, 130),
    Status.BLIND: (250, 205, 70),
    Status.INACTIVE: (150, 150, 150),
}
# Darker, unchanged, brighter.
CHANGE_COLORS = np.array([(70, 150, 255), (52, 54, 60), (255, 190, 70)])
# OpenCV's `shift`: the fractional bits of each pixel coordinate.
SUBPIXEL_BITS = 4
UNIT_SQUARE = np.array([(-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)])


def colorize_change(values: Array) -> Array:
    """8-bit RGB for values from -1 to 1."""
    channels = [np.interp(values, (-1, 0, 1), channel) for channel in CHANGE_COLORS.T]
    return np.stack(channels, -1).astype(np.uint8)


def draw_change_image(change: Array | None, full_scale: float, size: tuple[int, int]) -> Array:
    """8-bit RGB of `size` (width, height), for rows and columns of log-intensity change."""
    smoothed = cv2.GaussianBlur(np.zeros((1, 1)) if change is None else np.atleast_2d(change), (0, 0), 0.8)
    return cv2.resize(colorize_change(smoothed / full_scale), size, interpolation=cv2.INTER_CUBIC)


def to_display_image(linear: Array | None, size: tuple[int, int]) -> Array:
    """8-bit RGB of `size` (width, height), for a linear grey or RGB image. None gives black."""
    linear = np.zeros((1, 1), np.float32) if linear is None or not linear.size else linear
    image: Array = cv2.resize(np.rint(255 * linear_to_srgb(linear.clip(0, 1))).astype(np.uint8), size)
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def create_canvas(width: int, height: int, color: Color = BACKGROUND) -> Array:
    return np.full((height, width, 3), color, np.uint8)


def draw_text(image: Array, text: str, x: int, color: Color, scale: float = 0.55) -> None:
    """Along the bottom of `image`."""
    cv2.putText(image, text, (x, len(image) - 8), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)


def to_fixed_point(pixels: Array) -> Array:
    return np.asarray(np.rint(pixels * 2**SUBPIXEL_BITS), np.int32)
