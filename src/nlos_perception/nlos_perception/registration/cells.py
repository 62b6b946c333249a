"""Samples the mean intensity of each surface cell of a site from a working image."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells, find_visible_cells
from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import compute_pose_jacobian
from nlos_perception.registration.working_image import NOMINAL_WELL, READ_NOISE_LEVEL, WorkingImage

SAMPLES_PER_SIDE = 6
# Working pixels by which filtering and interpolation widen a cell.
BLUR = 0.8
# Cells that project further out than this, in working pixels, get the coordinates 0.
MAX_COORDINATE_PX = 400
# A few stuck pixels do not invalidate a cell.
MAX_CLIPPED_FRACTION = 0.01

_U, _V = ((np.mgrid[:SAMPLES_PER_SIDE, :SAMPLES_PER_SIDE] + 0.5) / SAMPLES_PER_SIDE).reshape(2, -1)
# 3 × samples: the least-squares mean, and the difference along each side.
_MOMENTS = (np.array([_U**0, (_U - 0.5) / _U.var(), (_V - 0.5) / _V.var()]) / len(_U)).astype(np.float32)
# Bilinear interpolation from the four x and the four y of a cell's corners to the (x, y) of each sample.
_BILINEAR = np.kron(np.eye(2), [(1 - _U) * (1 - _V), _U * (1 - _V), _U * _V, (1 - _U) * _V])
_BILINEAR = _BILINEAR.reshape(8, 2, -1).transpose(0, 2, 1).reshape(8, -1).astype(np.float32)


class Footprint:
    """The projection of the cells into a working image. Derived quantities are computed on demand."""

    def __init__(
        self, cells: Cells, corner: Corner, camera: Camera, projection: tuple[Array, Array] | None = None
    ) -> None:
        """`camera` has the working intrinsics. `projection` is (`visible_mask`, `corners`), if known."""
        self.camera = camera
        self._cells = cells
        if projection is None:
            visible_mask, pixels = find_visible_cells(cells, corner, camera)
            # A cell just outside the image keeps its coordinates, as the next frame may reuse the fit.
            is_near = np.abs(pixels).max((0, 1)) < MAX_COORDINATE_PX
            projection = visible_mask, np.where(is_near, pixels, np.float32(0))
        self.visible_mask, self.corners = projection  # `corners` is (x, y) × 4 × cells

    @cached_property
    def fine_samples(self) -> Array:
        """Cells × samples × (x, y), in `WorkingImage.fine`. Lens distortion is linear across one cell."""
        samples: Array = self.corners.reshape(8, -1).T @ (2 * _BILINEAR)
        return samples.reshape(len(samples), -1, 2)

    @cached_property
    def optical(self) -> Array:
        """The cells' centres in the optical frame."""
        return self.camera.to_optical(self._cells.centres)

    @cached_property
    def off_axis(self) -> Array:
        """(x, y) × cells: normalized image coordinates."""
        intrinsics = self.camera.intrinsics
        x, y = (self.corners[:, 0] + self.corners[:, 2]) / 2
        return np.array([(x - intrinsics.cx) / intrinsics.fx, (y - intrinsics.cy) / intrinsics.fy])

    @cached_property
    def radius2(self) -> Array:
        return np.asarray(np.square(self.off_axis).sum(0))

    @cached_property
    def area_px(self) -> Array:
        """The area that is averaged. Above the limit, the samples no longer touch every pixel."""
        return np.asarray(np.abs(self._signed_area).clip(0.1, 2 * SAMPLES_PER_SIDE**2))

    @cached_property
    def sides(self) -> Array:
        """2 × cells: side lengths in working pixels."""
        return np.asarray(np.hypot(self._side_vectors[:, 0], self._side_vectors[:, 1]).clip(0.5))

    def to_gradient(self, side_differences: Array) -> Array:
        """Convert differences along both sides (2 × cells) to gradients per pixel (cells × (x, y))."""
        (ux, uy), (vx, vy) = self._side_vectors
        along_u, along_v = side_differences
        gradient: Array = np.array([along_u * vy - along_v * uy, along_v * ux - along_u * vx])
        return np.asarray(gradient / self._signed_area).T

    def to_side_differences(self, gradient: Array) -> Array:
        """The inverse of `to_gradient`."""
        return np.asarray((self._side_vectors * gradient.T).sum(1))

    @cached_property
    def _side_vectors(self) -> Array:
        """2 × (x, y) × cells: the mean of each pair of opposite sides."""
        diagonal, antidiagonal = (self.corners[:, 2:] - self.corners[:, :2]).transpose(1, 0, 2)
        return np.array([(diagonal - antidiagonal) / 2, (diagonal + antidiagonal) / 2])

    @cached_property
    def _signed_area(self) -> Array:
        (ux, uy), (vx, vy) = self._side_vectors
        return np.asarray(ux * vy - uy * vx + 1e-9)


@dataclass(frozen=True)
class RectifiedCells:
    footprint: Footprint
    intensity: Array  # mean of each cell, as a fraction of full scale
    valid: Array  # visible and not saturated
    side_differences: Array | None = None  # 2 × cells, of `intensity`; None if the cells are uniform

    @cached_property
    def log_intensity(self) -> Array:
        return np.log(self.intensity)

    @cached_property
    def gradient(self) -> Array:
        """Cells × (x, y): of `log_intensity`, per working pixel."""
        if self.side_differences is None:
            return np.zeros((len(self.intensity), 2))
        return self.footprint.to_gradient(self.side_differences / self.intensity)

    @property
    def pose_jacobian(self) -> Array:
        """6 × cells: of `log_intensity`, per radian of rotation and per mean depth of translation."""
        optical, intrinsics = self.footprint.optical, self.footprint.camera.intrinsics
        along_x, along_y = self.gradient.T
        scaled_optical = optical / optical[:, 2].mean()
        return compute_pose_jacobian(scaled_optical, along_x * intrinsics.fx, along_y * intrinsics.fy)

    @cached_property
    def variance(self) -> Array:
        """Of `log_intensity`, for the nominal sensor."""
        electrons = NOMINAL_WELL * self.footprint.area_px
        return np.asarray((self.intensity + READ_NOISE_LEVEL) / (self.intensity**2 * electrons))


def rectify_cells(image: WorkingImage, footprint: Footprint) -> RectifiedCells:
    samples = footprint.fine_samples
    values = cv2.remap(image.fine, samples, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    moments = _MOMENTS @ values.T
    valid = footprint.visible_mask
    if image.saturated_fraction:
        clipped_fraction = cv2.remap(image.clipped, samples / 2, None, cv2.INTER_NEAREST) @ _MOMENTS[0]
        valid = valid & (clipped_fraction <= MAX_CLIPPED_FRACTION)
    return RectifiedCells(footprint, moments[0], valid, moments[1:])
