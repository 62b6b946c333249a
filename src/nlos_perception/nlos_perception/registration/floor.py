"""The flash paper's network input: a top view of the floor, minus its background, scaled to [-1, 1]."""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Origin
from nlos_perception.floor_plan.cells import EDGE_MARGIN, Cells, build_floor_cells
from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.registration.working_image import compute_working_intrinsics

PATCH_SIZE = 64
# Extent of the patch from the corner toward the camera, in widths of the approach.
APPROACH_EXTENT = 1 / 3


def build_floor_grid(corner: Corner, size: int = PATCH_SIZE) -> Cells:
    """Return the patch's cells, across the approach and up to the far wall. Rows run along x."""
    margin = EDGE_MARGIN * corner.width
    x = np.linspace(-APPROACH_EXTENT * corner.approach_width, corner.hidden_width - margin, size + 1)
    y = -corner.side * np.linspace(margin, corner.approach_width - margin, size + 1)
    return build_floor_cells(x, y)


def normalize_patch(change: Array) -> Array:
    """Return the flattened network input. NaN in `change` marks floor outside the image."""
    change = np.nan_to_num(change.ravel())
    features: Array = (2 * (change - change.min()) / (np.ptp(change) + 1e-20) - 1).astype(np.float32)
    return features


def compute_background_step(
    method: Origin, change: Array, frame_count: float, noise_std: Array | float = 0.0
) -> Array:
    """Return the increment of a running mean or minimum, for a frame that differs from it by `change`."""
    # Without the margin, the minimum of many noisy frames would be biased low.
    return change / frame_count if method == Origin.MEAN else np.minimum(change + 2 * noise_std, 0)


class FloorPatch:
    def __init__(self, corner: Corner, intrinsics: CameraIntrinsics, method: Origin = Origin.NONE) -> None:
        """With a `method`, the background is the running minimum or mean. Without, it is constant."""
        self._points = build_floor_grid(corner).centres.reshape(PATCH_SIZE, PATCH_SIZE, 3)
        self._intrinsics = compute_working_intrinsics(intrinsics)
        self._method = method

    def sample_patch(self, grey: Array, pose: Array) -> Array:
        """Return the patch in a working image taken from `pose`."""
        pixels = np.nan_to_num(Camera(self._intrinsics, pose).project(self._points), nan=-9)
        return cv2.remap(grey, pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=np.nan)

    def set_background(self, grey: Array, pose: Array, frame_count: float) -> None:
        """`grey` is the mean of `frame_count` working images taken from `pose`."""
        self._background = self.sample_patch(grey, pose)
        self._frame_count = frame_count

    def compute_features(self, grey: Array, pose: Array) -> Array:
        change = self.sample_patch(grey, pose) - self._background
        self._frame_count += 1
        if self._method:
            self._background += np.nan_to_num(
                compute_background_step(self._method, change, self._frame_count)
            )
        return normalize_patch(change)
