"""The cells of a fixed camera with no model: square blocks of the image."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import batched

import cv2
import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import LUMINANCE, CameraImage, Size
from nlos_perception.registration.working_image import NOMINAL_WELL, READ_NOISE_LEVEL, WORKING_PIXELS

BLOCK_SIDE_PIXELS = 5
MIN_BLOCKS_PER_SIDE = 6
MIN_WATCHED_FRACTION = 0.05
# A row or column belongs to a border if this fraction of it is within BORDER_TOLERANCE of one log intensity.
# The rest may be text.
MIN_BORDER_UNIFORMITY = 0.6
BORDER_TOLERANCE = 0.004
MAX_BORDER_FRACTION = 0.4

# Left, top, right and bottom, as fractions of the image's width and height.
type Region = tuple[float, float, float, float]


@lru_cache(maxsize=16)
def compute_block_sizes(width: int, height: int) -> tuple[Size, Size]:
    """Return the working size and the grid size. The scale is a power of 2, which OpenCV resizes fastest."""
    scale = 2 ** max(round(np.log2(width * height / WORKING_PIXELS) / 2), 0)
    working_size = max(width // scale, 1), max(height // scale, 1)
    side = max(round(BLOCK_SIDE_PIXELS * np.sqrt(working_size[0] * working_size[1] / WORKING_PIXELS)), 1)
    grid_size = working_size[0] // side, working_size[1] // side
    if min(grid_size) < MIN_BLOCKS_PER_SIDE:
        raise NlosError(f"an image of {width}×{height} is too small or too narrow to watch")
    return working_size, grid_size


class BlockImage:
    """One frame at working size (`grey`, `texture`) and per block (rows × columns)."""

    def __init__(self, image: CameraImage) -> None:
        working_size, self.grid_size = compute_block_sizes(*image.size)
        light = image.to_linear(working_size, image.is_colour)
        self.grey: Array = cv2.transform(light, LUMINANCE) if image.is_colour else light
        self.saturated_fraction = self.average_blocks(image.get_clipped_fraction(working_size))
        self._light = light
        self._measure_grey()

    def _measure_grey(self) -> None:
        self.intensity: Array = np.maximum(self.average_blocks(self.grey), 0)
        # The offset bounds the noise of dark blocks.
        self.log_intensity: Array = np.log(self.intensity + np.float32(READ_NOISE_LEVEL))
        # Of `log_intensity`, for a nominal sensor.
        self.variance: Array = 1 / (
            (self.intensity + np.float32(READ_NOISE_LEVEL)) * np.float32(NOMINAL_WELL * BLOCK_SIDE_PIXELS**2)
        )

    @cached_property
    def texture(self) -> Array:
        """Band-passed log intensity, which smooth illumination does not change."""
        return cv2.blur(self._log_grey, (2, 2)) - cv2.blur(self._log_grey, (6, 6))

    @cached_property
    def _log_grey(self) -> Array:
        return np.asarray(np.log(np.maximum(self.grey, 0) + np.float32(4 * READ_NOISE_LEVEL)))

    def average_blocks(self, image: Array) -> Array:
        return cv2.resize(image, self.grid_size, interpolation=cv2.INTER_AREA)

    def compute_camera_patterns(self) -> Array:
        """Return 5 × blocks: the log intensity's derivatives by red gain, blue gain, x, y and rotation."""
        channels = np.atleast_3d(self.average_blocks(self._light))[..., [0, -1]].transpose(2, 0, 1)
        colour = np.log(np.maximum(channels, 0) + np.float32(READ_NOISE_LEVEL)) - self.log_intensity
        x_gradient, y_gradient = (
            self.average_blocks(cv2.Sobel(self.grey, -1, dx, 1 - dx, ksize=1, scale=0.5))
            / np.exp(self.log_intensity)
            for dx in (1, 0)
        )
        columns, rows = self.grid_size
        y, x = np.ogrid[-rows / columns : rows / columns : rows * 1j, -1 : 1 : columns * 1j]
        patterns = [*colour, x_gradient, y_gradient, x * y_gradient - y * x_gradient]
        return np.array(patterns, np.float32).reshape(len(patterns), -1)

    def find_borders(self) -> Array:
        """Return the mask of blocks that touch a uniform bar along an edge, such as letterboxing."""
        is_border = np.zeros_like(self.grey)
        for log_grey, mask in (self._log_grey, is_border), (self._log_grey.T, is_border.T):
            for step in 1, -1:
                lines = log_grey[::step][: round(MAX_BORDER_FRACTION * len(log_grey)), ::2]
                is_equal = np.abs(lines - compute_upper_median(lines[0])) < BORDER_TOLERANCE
                is_uniform = is_equal.mean(1) > MIN_BORDER_UNIFORMITY
                if is_uniform[0]:
                    mask[::step][: np.cumprod(is_uniform).sum() + 1] = 1
        return self.average_blocks(is_border) > 0


def parse_regions(values: Sequence[float], parameter_name: str) -> list[Region]:
    """Split a flat list of coordinates into regions."""
    regions = [(a, b, c, d) for a, b, c, d in batched(values, 4)] if len(values) % 4 == 0 else None
    if regions is None or not all(0 <= a < c <= 1 and 0 <= b < d <= 1 for a, b, c, d in regions):
        raise NlosError(
            f"{parameter_name}: expected left, top, right and bottom, from 0 to 1, for each region; "
            f"got {list(values)}"
        )
    return regions


def build_watch_mask(grid_size: Size, watch: Sequence[Region], ignore: Sequence[Region]) -> Array:
    """Return the mask of blocks that touch a region of `watch`, if it has any, and none of `ignore`."""
    mask = np.full(grid_size[::-1], not watch)
    for regions, value in (watch, True), (ignore, False):
        for region in regions:
            corners = np.reshape(region, (2, 2)) * grid_size
            left, top = np.floor(corners[0] + 1e-6).astype(int)
            right, bottom = np.ceil(corners[1] - 1e-6).astype(int)
            mask[top:bottom, left:right] = value
    if mask.mean() < MIN_WATCHED_FRACTION:
        raise NlosError(f"watch and ignore leave less than {MIN_WATCHED_FRACTION:.0%} of the image")
    return mask
