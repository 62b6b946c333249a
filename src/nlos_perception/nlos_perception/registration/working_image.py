"""A camera frame in linear intensity, at the reduced size that all later stages use."""

from functools import cached_property, lru_cache

import cv2
import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.inputs.images import CameraImage, Size
from nlos_perception.inputs.intrinsics import CameraIntrinsics

# The signal is smooth, so every image is first averaged down to about this pixel count.
WORKING_PIXELS = 160 * 120
# The unit of noise: the capacity in electrons of a working pixel of a 640×480 sensor with wells of 10,000.
NOMINAL_WELL = 160_000
# Below this fraction of full scale, read noise exceeds shot noise.
READ_NOISE_LEVEL = 0.004


@lru_cache(maxsize=16)
def _compute_fine_size(width: int, height: int) -> Size:
    """Return twice the working size."""
    factor = np.sqrt(width * height / WORKING_PIXELS) / 2
    # Resizing by an integer factor is many times faster.
    divisors = [divisor for divisor in (1, 2, 3, 4, 6, 8, 12, 16) if width % divisor == height % divisor == 0]
    nearest_divisor = min(divisors, key=lambda divisor: abs(np.log(divisor / factor)))
    if 0.75 < nearest_divisor / factor < 1.3:
        factor = nearest_divisor
    return round(width / factor), round(height / factor)


def compute_working_intrinsics(intrinsics: CameraIntrinsics) -> CameraIntrinsics:
    """Return the intrinsics of `WorkingImage.grey`."""
    fine = intrinsics.resize_to(*_compute_fine_size(intrinsics.width, intrinsics.height))
    # `grey` keeps every other pixel of `fine`, starting with the first.
    size = {"width": (fine.width + 1) // 2, "height": (fine.height + 1) // 2}
    return fine.model_copy(update=size | {key: getattr(fine, key) / 2 for key in ("fx", "fy", "cx", "cy")})


class WorkingImage:
    """A frame at working size. It is low-pass filtered first, so that camera motion does not alias."""

    def __init__(self, image: CameraImage, intrinsics: CameraIntrinsics) -> None:
        intrinsics.check_image_size(*image.size)
        size = _compute_fine_size(*image.size)
        # Cells are sampled at twice the working size, where the blur of interpolation is more uniform.
        self.fine: Array = cv2.GaussianBlur(image.to_linear(size), (5, 5), 0)
        cv2.max(self.fine, (1e-6, 0, 0, 0), self.fine)
        self.grey: Array = np.ascontiguousarray(self.fine[::2, ::2])
        self.clipped: Array = cv2.pyrDown(image.get_clipped_fraction(size))  # per pixel of `grey`
        self.saturated_fraction = cv2.mean(self.clipped)[0]
        self.median = float(compute_upper_median(self.grey[::4, ::4].ravel()))

    @cached_property
    def log(self) -> Array:
        return np.log(self.grey + np.float32(READ_NOISE_LEVEL))
