"""Frames as an ideal pinhole camera would have taken them, at working size and in log intensity."""

from functools import cached_property

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.registration.working_image import READ_NOISE_LEVEL

# Tangent of the largest half field of view. A pinhole image would spend most of its pixels beyond it.
MAX_HALF_FIELD_TANGENT = 1.2
MAX_CLIPPED_FRACTION = 0.02
LEVEL_COUNT = 3
# Alignment uses only what differs from the mean of this window, so that light does not pass for motion.
HIGH_PASS_WINDOW = (7, 7)


class PinholeCamera:
    """`rays` has one array per pyramid level, 3 × height × width with z = 1."""

    def __init__(self, intrinsics: CameraIntrinsics) -> None:
        """`intrinsics` are those of the working image."""
        self.shape = height, width = intrinsics.height, intrinsics.width
        self.focal_length = max(intrinsics.fx, max(width, height) / 2 / MAX_HALF_FIELD_TANGENT)
        self.half_field_rad = float(np.arctan(width / 2 / self.focal_length))
        self.principal_point = intrinsics.cx, intrinsics.cy
        rows, columns = np.indices((2 * height, 2 * width)) / 2
        offsets = [columns - intrinsics.cx, rows - intrinsics.cy, np.full_like(rows, self.focal_length)]
        fine_rays = np.array(offsets) / self.focal_length
        strides = [2 << level for level in range(LEVEL_COUNT)]
        self.rays = [np.ascontiguousarray(fine_rays[:, ::s, ::s], np.float32) for s in strides]
        # Each pixel's position in the distorted image: at twice the working size, and at the working size.
        source = np.moveaxis(np.nan_to_num(intrinsics.project(np.moveaxis(fine_rays, 0, 2)), nan=-9), 2, 0)
        self.fine_source_pixels = np.ascontiguousarray(2 * source, np.float32)
        self.source_pixels = x, y = np.ascontiguousarray(source[:, ::2, ::2], np.float32)
        self.is_outside = (x < 1) | (y < 1) | (x > width - 2) | (y > height - 2)

    def project_points(self, points: Array, scale: float = 1.0) -> Array:
        """From 3 × … in the optical frame to 2 × … in an image of `scale` times the working size."""
        pixels = points[:2] * (scale * self.focal_length / np.maximum(points[2], 1e-3))
        pixels[0] += scale * self.principal_point[0]
        pixels[1] += scale * self.principal_point[1]
        return np.asarray(pixels, np.float32)


class PinholeImage:
    """One undistorted frame. `fine` has twice the working size, where interpolation blurs more evenly."""

    def __init__(self, camera: PinholeCamera, fine_linear: Array, clipped_fraction: Array) -> None:
        self._linear = sample_image(fine_linear, camera.fine_source_pixels) + np.float32(READ_NOISE_LEVEL)
        self.fine = np.log(self._linear)
        self.pyramid = [np.ascontiguousarray(self.fine[::2, ::2])]
        for _ in range(LEVEL_COUNT - 1):
            self.pyramid.append(cv2.pyrDown(self.pyramid[-1]))
        self.is_valid = ~camera.is_outside
        if clipped_fraction.any():
            self.is_valid &= sample_image(clipped_fraction, camera.source_pixels) <= MAX_CLIPPED_FRACTION

    @cached_property
    def gradients(self) -> list[Array]:
        """Per pyramid level: 2 × height × width, per pixel of that level."""
        return [compute_gradients(image) for image in self.pyramid]

    @cached_property
    def steepness(self) -> Array:
        """The largest gradient magnitude at or beside each pixel."""
        return cv2.dilate(cv2.magnitude(*self.gradients[0]), np.ones((3, 3), np.uint8))

    def compute_curvatures(self) -> list[Array]:
        """The second derivatives (xx, yy, xy) of the intensity, divided by the intensity."""
        inverse = 1 / self._linear[::2, ::2]
        return [
            cv2.Sobel(self._linear, -1, *order, ksize=1, scale=scale)[::2, ::2] * inverse
            for order, scale in (((2, 0), 4), ((0, 2), 4), ((1, 1), 1))
        ]


def sample_image(image: Array, pixels: Array, border_value: float | None = None) -> Array:
    """Interpolate `image` at `pixels` (2 × height × width). Without `border_value` the border repeats."""
    mode = cv2.BORDER_REPLICATE if border_value is None else cv2.BORDER_CONSTANT
    return cv2.remap(image, pixels[0], pixels[1], cv2.INTER_LINEAR, None, mode, (border_value or 0,))


def compute_gradients(image: Array) -> Array:
    return np.array([cv2.Sobel(image, -1, 1, 0, scale=1 / 8), cv2.Sobel(image, -1, 0, 1, scale=1 / 8)])


def apply_high_pass(image: Array) -> Array:
    return np.asarray(image - cv2.blur(image, HIGH_PASS_WINDOW))
