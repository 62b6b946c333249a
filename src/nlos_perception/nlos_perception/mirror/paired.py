"""Inference with a VAE that was trained on two synchronized cameras."""

from pathlib import Path
from typing import Literal

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.images import CameraImage
from nlos_perception.mirror.projection import Projection, ProjectionManifest
from nlos_perception.network import Network
from nlos_perception.storage import read_manifest

VAE_FILE = "vae.onnx"


class PairedManifest(ProjectionManifest):
    kind: Literal["paired model"] = "paired model"
    format: Literal[1] = 1
    delay_s: float
    held_out_correlation: float  # on the last frames of the recording, which training excludes


class PairedView:
    def __init__(self, directory: Path) -> None:
        self.manifest = read_manifest(directory, PairedManifest)
        self._projection = Projection.load(directory, self.manifest)
        self._vae = Network(directory / VAE_FILE)

    def predict_view(self, image: CameraImage) -> tuple[Array, Array]:
        """Return the second camera's image (height × width × 3, sRGB, 0 to 1) and its per-pixel std."""
        coefficients = self._projection.project_frames(self._projection.downsample_image(image)[None])
        view, uncertainty = self._vae.run_inference(coefficients)
        return np.repeat(view[0].transpose(1, 2, 0), 3 // view.shape[1], 2), uncertainty[0]
