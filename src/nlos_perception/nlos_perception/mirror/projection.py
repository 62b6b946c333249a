"""Projects a camera frame onto the singular images, which gives a few coefficients per colour channel."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Size
from nlos_perception.inputs.levels import UINT16_MAX
from nlos_perception.storage import read_arrays

PROJECTION_FILE = "projection.npz"


class ProjectionManifest(BaseModel):
    """The fields common to the manifests of transports and paired models."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    camera_size: tuple[PositiveInt, PositiveInt]


def read_float_arrays(path: Path, **dimension_counts: int) -> list[Array]:
    """Read the named arrays of an .npz file. Each must be finite and have the given number of dimensions."""
    arrays = read_arrays(path)
    for name, count in dimension_counts.items():
        array = arrays.get(name, np.empty(0))
        if array.ndim != count or not array.size or array.dtype.kind != "f" or not np.isfinite(array).all():
            raise NlosError(f"{path} is damaged: `{name}` is not a finite array of {count} dimensions")
    return [arrays[name].astype(np.float32) for name in dimension_counts]


def to_linear_planes(image: CameraImage, size: Size, channel_count: int) -> Array:
    """Return linear intensity as channels × height × width."""
    planes = np.atleast_3d(image.to_linear(size, channel_count == 3)).transpose(2, 0, 1)
    # The decoder infers the bit depth per frame, but a transport needs one scale for all frames.
    is_raw = image.pixels.dtype == np.uint16 and not image.is_srgb
    return planes * np.float32(image.white / UINT16_MAX) if is_raw else planes


@dataclass
class Projection:
    camera_size: Size
    origin: Array  # channels × height × width: the frame whose coefficients are zero
    filters: Array  # channels × pixels × rank

    @classmethod
    def load(cls, directory: Path, manifest: ProjectionManifest) -> "Projection":
        origin, filters = read_float_arrays(directory / PROJECTION_FILE, origin=3, filters=3)
        if len(origin) not in (1, 3) or filters.shape[:2] != (len(origin), origin[0].size):
            raise NlosError(f"{directory / PROJECTION_FILE} is damaged: its array shapes are inconsistent")
        return cls(manifest.camera_size, origin, filters)

    def save(self, directory: Path) -> None:
        np.savez(directory / PROJECTION_FILE, origin=self.origin, filters=self.filters)

    def downsample_image(self, image: CameraImage) -> Array:
        """Resize `image` to the shape of `origin`. It must have the aspect ratio of `camera_size`."""
        (width, height), (expected_width, expected_height) = image.size, self.camera_size
        if abs(width * expected_height / (height * expected_width) - 1) > 0.01:
            raise NlosError(
                f"the frames are {width}×{height}, but this was made for {expected_width}×{expected_height}"
            )
        if len(self.origin) == 3 and not image.is_colour:
            raise NlosError("the frames are grey, but this was made for a colour camera")
        return to_linear_planes(image, (self.origin.shape[2], self.origin.shape[1]), len(self.origin))

    def project_frames(self, frames: Array) -> Array:
        """Return the coefficients (frames × channels × rank) of downsampled frames."""
        differences = (frames - self.origin).reshape(len(frames), len(self.origin), -1)
        return np.asarray(differences.swapaxes(0, 1) @ self.filters).swapaxes(0, 1)
