"""With no model, a hidden person's template is any smooth blob of light or shadow."""

import cv2
import numpy as np

from nlos_perception.arrays import Array

# Standard deviations along each axis, in blocks.
BLOB_WIDTHS = (1.0, 2.5, 6.0)


class BlobTemplates:
    """Separable Gaussians of unit peak, in every combination of width, height and position."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._row_profiles = build_profiles(shape[0])
        self._column_profiles = build_profiles(shape[1]).T
        # The blobs that are at least as wide and high as the second of BLOB_WIDTHS.
        is_wide = [profiles.sum(1) > 3 for profiles in (self._row_profiles, self._column_profiles.T)]
        self.is_wide: Array = np.outer(*is_wide).ravel()
        self.is_narrow: Array = np.outer(~is_wide[0], ~is_wide[1]).ravel()
        self._narrow_indices = np.flatnonzero(self.is_narrow).reshape(np.count_nonzero(~is_wide[0]), -1)

    def list_narrow_squares(self, is_used: Array) -> Array:
        """Return 4 × n indices: the corners, row by row, of each 2 × 2 group of used narrow blobs."""
        indices = self._narrow_indices
        corners = np.reshape(
            [indices[:-1, :-1], indices[:-1, 1:], indices[1:, :-1], indices[1:, 1:]], (4, -1)
        )
        return np.asarray(corners[:, is_used[corners].all(0)])

    def correlate(self, values: Array) -> Array:
        grids = values.astype(np.float32).reshape(-1, *self.shape)
        products = self._row_profiles @ grids @ self._column_profiles
        return np.asarray(products.reshape(*values.shape[:-1], -1))

    def compute_energy(self, weights: Array) -> Array:
        return np.ravel(self._row_profiles**2 @ weights.reshape(self.shape) @ self._column_profiles**2)

    def compute_centroid(self, index: int, mask: Array) -> tuple[float, float]:
        """Return the centroid of a template within `mask`, as fractions of image width and height."""
        row, column = divmod(index, self._column_profiles.shape[1])
        blob = np.outer(self._row_profiles[row], self._column_profiles[:, column])
        return compute_centroid(blob * mask.reshape(self.shape))


def compute_centroid(weights: Array) -> tuple[float, float]:
    """Return the centroid of rows × columns of `weights`, as fractions of image width and height."""
    moments = cv2.moments(weights.astype(np.float32))
    x, y = (moments[key] / (moments["m00"] + 1e-12) + 0.5 for key in ("m10", "m01"))
    return x / weights.shape[1], y / weights.shape[0]


def build_profiles(block_count: int) -> Array:
    """Return profiles × `block_count`: Gaussians of each width, about two standard deviations apart."""
    profiles = [
        np.exp(-(((np.arange(block_count) - center) / width) ** 2) / 2)
        for width in BLOB_WIDTHS
        for center in np.linspace(0, block_count - 1, max(round(block_count / width / 2), 2) + 1)
    ]
    # Denormal numbers would slow the products down.
    return np.where(np.array(profiles) > 1e-4, profiles, 0).astype(np.float32)
