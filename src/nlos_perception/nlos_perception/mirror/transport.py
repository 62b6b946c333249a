"""Loads a stored light transport, and recovers the hidden view from each camera frame."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Transfer, linear_to_srgb
from nlos_perception.mirror.inverse import InverseSolver
from nlos_perception.mirror.kernel_decoder import KernelDecoder
from nlos_perception.mirror.projection import Projection, ProjectionManifest, read_float_arrays
from nlos_perception.mirror.scene_change import SceneChangeDetector
from nlos_perception.network import Network
from nlos_perception.storage import read_manifest

TRANSPORT_FILE = "transport.npz"
GENERATOR_FILE = "generator.onnx"
MAX_VIEW_SIZE = 512


class TransportManifest(ProjectionManifest):
    kind: Literal["transport"] = "transport"
    format: Literal[1] = 1
    solver: Literal["inverse", "kernel", "generator", "regression"]  # releases to 0.2 wrote "regression"
    transfer: Transfer = "auto"
    delay_s: float | None = None  # of the camera relative to the screen


class Mirror:
    """Converts camera frames to the hidden view: height × width × channels of linear intensity."""

    def __init__(self, directory: Path, flip: bool = False, rotation: int = 0) -> None:
        if rotation % 90:
            raise NlosError(f"rotation is {rotation}; expected 0, 90, 180 or 270 degrees")
        self._flip, self._quarter_turns = flip, rotation // 90
        manifest = read_manifest(directory, TransportManifest)
        self.transfer = manifest.transfer
        self.projection = Projection.load(directory, manifest)
        self._solve_image = _load_solver(directory, manifest, self.projection)
        self.change_detector = _load_change_detector(directory, manifest, self.projection)

    def recover_view(self, image: CameraImage) -> Array:
        """Return the hidden view. Raise `NlosError` if the camera pose or the illumination has changed."""
        frame = self.projection.downsample_image(image)
        coefficients = self.projection.project_frames(frame[None])[0]
        if change := self.change_detector.detect_change(frame, coefficients):
            raise NlosError(change.message)
        return self.solve_view(coefficients)

    def solve_view(self, coefficients: Array) -> Array:
        """Return the hidden view for one frame's coefficients (channels × rank)."""
        view = self._solve_image(coefficients).transpose(1, 2, 0)
        return np.ascontiguousarray(np.rot90(view[:, ::-1] if self._flip else view, self._quarter_turns))


def _load_change_detector(
    directory: Path, manifest: TransportManifest, projection: Projection
) -> SceneChangeDetector:
    basis, mean_image = read_float_arrays(directory / TRANSPORT_FILE, basis=4, typical=3)
    rank = projection.filters.shape[2]
    # `basis` may have more than `rank` images.
    if basis[:, :rank].shape != (len(projection.origin), rank, *projection.origin.shape[1:]):
        raise NlosError(f"{directory / TRANSPORT_FILE} is damaged: its array shapes are inconsistent")
    # The mean of a complete set of patterns is uniform; the mean of an ordinary video is not.
    is_complete = manifest.solver == "inverse" and mean_image.std() < 0.1 * mean_image.mean()
    return SceneChangeDetector(projection, basis[:, :rank], bool(is_complete))


def _load_solver(
    directory: Path, manifest: TransportManifest, projection: Projection
) -> Callable[[Array], Array]:
    if manifest.solver == "generator":
        generator = Network(directory / GENERATOR_FILE)
        return lambda coefficients: generator.run_inference(coefficients[None])[0][0]
    if manifest.solver == "kernel":
        return KernelDecoder.load(directory, projection.filters.shape[::2]).solve_image
    key = "mix" if manifest.solver == "inverse" else "regression"
    matrix, mean_image = read_float_arrays(directory / TRANSPORT_FILE, **{key: 4, "typical": 3})
    expected_shape = (*projection.filters.shape[::2], *mean_image.shape[1:])
    if matrix.shape != expected_shape or max(mean_image.shape) > MAX_VIEW_SIZE:
        raise NlosError(f"{directory / TRANSPORT_FILE} is damaged: its array shapes are inconsistent")
    if manifest.solver == "inverse":
        return InverseSolver(matrix, mean_image).solve_image
    return lambda coefficients: np.maximum(mean_image + np.einsum("ck,ckhw->chw", coefficients, matrix), 0)


def encode_srgb8(intensity: Array) -> Array:
    """Convert linear intensity in [0, 1] to 8-bit sRGB, and drop a channel axis of length 1."""
    codes = np.rint(255 * linear_to_srgb(intensity.clip(0, 1))).astype(np.uint8)
    return np.asarray(codes[..., 0] if intensity.shape[2:] == (1,) else codes)
