"""Images of a site's hidden leg: the VAE's, with its uncertainty, and a drawing of the estimated object."""

from pathlib import Path

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import UNKNOWN
from nlos_perception.storage import read_arrays
from nlos_perception.tracking.locator import PositionMeasurement
from nlos_perception.trained.model import Model
from nlos_perception.visualization.virtual_camera import (
    DRAWING_SIZE,
    MEAN_OBJECT_GREY,
    VIEW_SIZE,
    VirtualCamera,
    downsample_drawing,
)

VIEW_NETWORK, MESHES_FILE = "view", "meshes.npz"
# The largest standard deviation that a value between 0 and 1 can have.
MAX_PIXEL_STD = 0.5


class Viewer:
    """Images are grey, from 0 to 1."""

    def __init__(self, model: Model) -> None:
        self._camera, self._network = VirtualCamera(model.site), model.load_network(VIEW_NETWORK)
        self._background = downsample_drawing(self._camera.background) / np.float32(255)
        self._uses_measurement = model.manifest.view_uses_measurement
        labels = [*model.site.classes, UNKNOWN]
        self._meshes = dict(
            zip(labels, _read_meshes(model.directory / MESHES_FILE, len(labels)), strict=True)
        )

    def predict_view(self, features: Array, measurement: PositionMeasurement) -> tuple[Array, Array]:
        """The VAE's image of an object, and the expected standard deviation of each pixel's error."""
        inputs = features[None]
        if self._uses_measurement:
            position, covariance = measurement.positions[:1], measurement.covariances[:1]
            inputs = build_view_inputs(inputs, position, covariance, measurement.log_probabilities[None])
        images, latent_std = self._network.run_inference(inputs)
        return images[0, 0], compute_pixel_std(images[0, 0], latent_std[0], self._background)

    def get_placeholder_view(self, status: str) -> tuple[Array, Array]:
        """For any status but `object`: the empty leg if it is `clear`, or else stripes with the status."""
        if status == Status.CLEAR:
            return self._background, np.zeros_like(self._background)
        return _draw_status_notice(status, VIEW_SIZE), np.full_like(self._background, MAX_PIXEL_STD)

    def draw_object(self, label: str, position: Array) -> Array:
        """An object of the class `label` at (x, y), aligned with the walls."""
        if label not in self._meshes:
            raise NlosError(f"the model has no class `{label}`")
        return self._camera.draw_mesh(self._meshes[label] + np.append(position, 0)) / np.float32(255)

    def get_placeholder_drawing(self, status: str) -> Array:
        if status == Status.CLEAR:
            return self._camera.background / np.float32(255)
        return _draw_status_notice(status, DRAWING_SIZE)


def build_view_inputs(features: Array, position: Array, covariance: Array, log_probabilities: Array) -> Array:
    """The VAE's input, one row per frame: the features, then the locator's output."""
    std = np.sqrt(covariance[:, [0, 1], [0, 1]])
    correlation = covariance[:, 0, 1:] / std.prod(1, keepdims=True)
    return np.hstack(
        [features, position, np.log(std), correlation, np.exp(log_probabilities)], dtype=np.float32
    )


def compute_pixel_std(image: Array, latent_std: Array, background: Array) -> Array:
    """Adds to `latent_std` the Bernoulli variance of a pixel that is either background or object."""
    mixture_variance = np.maximum((image - background) * (MEAN_OBJECT_GREY - image), 0)
    return np.asarray(np.minimum(np.sqrt(latent_std**2 + mixture_variance), MAX_PIXEL_STD))


def _draw_status_notice(status: str, size: int) -> Array:
    stripes = np.add.outer(np.arange(size), np.arange(size)) * 8 // size % 2
    canvas = (90 + 60 * stripes).astype(np.uint8)
    canvas[3 * size // 8 : 5 * size // 8] = 0
    text, font, thickness = status.upper(), cv2.FONT_HERSHEY_SIMPLEX, 1 + size // 128
    scale = 0.72 * size / cv2.getTextSize(text, font, 1, 1)[0][0]
    width, height = cv2.getTextSize(text, font, scale, thickness)[0]
    cv2.putText(
        canvas,
        text,
        ((size - width) // 2, (size + height) // 2 - 1),
        font,
        scale,
        255,
        thickness,
        cv2.LINE_AA,
    )
    return np.asarray(canvas / np.float32(255))


def _read_meshes(path: Path, mesh_count: int) -> list[Array]:
    """Triangles in metres for each class, and last for an unknown object."""
    meshes = list(read_arrays(path).values())
    if len(meshes) != mesh_count or any(mesh.shape[1:] != (3, 3) for mesh in meshes):
        raise NlosError(f"{path} does not hold a mesh for each class of the model")
    return meshes
