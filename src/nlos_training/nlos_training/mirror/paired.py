"""The flash paper's real-data mode: a VAE trained on two synchronised cameras."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.errors import NlosError
from nlos_perception.mirror.paired import VAE_FILE, PairedManifest
from nlos_perception.mirror.transport import encode_srgb8
from nlos_perception.outputs import stage_output
from nlos_perception.storage import write_manifest
from nlos_training.mirror.correlation import compute_cosine_similarity
from nlos_training.mirror.pairs import FramePairs
from nlos_training.mirror.svd import fit_projection
from nlos_training.training.export import export_onnx
from nlos_training.training.optimise import iterate_minibatches, train_network
from nlos_training.training.vae import Vae

MAX_IMAGE_PIXELS = 128 * 128
MAX_RANK = 96
LAYER_WIDTH = 256
BATCH_SIZE = 128
EPOCH_COUNT = 40
MAX_STEPS = 1500
MAX_FRAMES = 15_000
HELD_OUT_FRACTION = 0.1
MIN_CORRELATION = 0.3
INPUT_NOISE_STD = 0.15
# Far above the usual 1, because a weakly regularized latent memorizes the training poses.
DIVERGENCE_WEIGHT = 30.0
LEARNING_RATE = 0.02


def train_paired(
    bag: Path, shown: str, out: Path, *, topic: str | None = None, seed: int = 0, overwrite: bool = False
) -> float:
    """Write the model to `out`. Return its correlation with the second camera on the held-out frames."""
    with stage_output(out, overwrite) as directory:
        pairs = FramePairs(bag, shown, topic, MAX_IMAGE_PIXELS)
        indices = pairs.indices[:: math.ceil(len(pairs.indices) / MAX_FRAMES)]
        # Adjacent frames are correlated, so only a temporal split measures generalization.
        split = round(len(indices) * (1 - HELD_OUT_FRACTION))
        # The last component estimates the noise level, so `rank` must stay below the frame count.
        rank = min(MAX_RANK, split // 2)
        projection = fit_projection(pairs.camera, indices[: split : math.ceil(split / 1500)], rank)
        inputs = pairs.camera.compute_coefficients(projection)[indices]
        scales = inputs[:split].std(0)
        # Regularized whitening, which limits the gain on the noise of the last components.
        scales += 2 * scales[:, -1:] + 1e-6 * scales.max()
        projection.filters /= scales[:, None]
        parts = np.array_split(indices, math.ceil(len(indices) / 256))
        codes = [encode_srgb8(pairs.read_shown_images(part)) for part in parts]
        coefficients, images = torch.from_numpy(inputs / scales), torch.from_numpy(np.concatenate(codes))

        torch.manual_seed(seed)
        vae = _train_vae(coefficients[:split], images[:split])
        with torch.no_grad():
            views = torch.cat([vae(batch)[0] for batch in coefficients[split:].split(BATCH_SIZE)])
        # Subtract the training mean, so that static held-out frames are scored too.
        mean_image = images[: split : math.ceil(split / 500)].numpy().mean(0, dtype=np.float32)
        score = compute_cosine_similarity(
            255 * views.numpy() - mean_image, images[split:].numpy() - mean_image
        )
        if not score >= MIN_CORRELATION:
            raise NlosError(
                f"the model fails on held-out frames, the last tenth of {bag}: it scores {score:.2f}, and "
                f"{MIN_CORRELATION} is needed. Record for longer, with the camera and the room light fixed"
            )
        directory.mkdir()
        projection.save(directory)
        export_onnx(vae, [coefficients[:1]], directory / VAE_FILE, ["view", "uncertainty"])
        manifest = PairedManifest(
            camera_size=pairs.camera.camera_size, delay_s=pairs.delay_s, held_out_correlation=score
        )
        write_manifest(directory, manifest)
    return score


class _LinearPath(nn.Module):
    """Light transport is linear, so this path generalizes to poses and colours that the latent does not."""

    def __init__(self, inputs: torch.Size, image_shape: torch.Size) -> None:
        super().__init__()
        self._image_shape, self._averages_channels = image_shape, inputs[0] != image_shape[0]
        self._channel_count = inputs[0]
        self.weights = nn.Parameter(torch.zeros(*inputs, image_shape[1] * image_shape[2]))

    def forward(self, coefficients: Tensor) -> Tensor:
        logits = (coefficients.transpose(0, 1) @ self.weights).transpose(0, 1)
        logits = logits.reshape(-1, self._channel_count, *self._image_shape[1:])
        return logits.mean(1, keepdim=True) if self._averages_channels else logits


def _train_vae(coefficients: Tensor, images: Tensor) -> Vae:
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(coefficients[0].numel(), LAYER_WIDTH), nn.GELU())
    channels, height, width = images.shape[1:]
    vae = Vae(
        encoder,
        LAYER_WIDTH,
        (channels, height, width),
        (LAYER_WIDTH, LAYER_WIDTH),
        _LinearPath(coefficients.shape[1:], images.shape[1:]),
    )
    vae.initialize_output(images[:: math.ceil(len(images) / 500)].float().mean(0) / 255)

    def compute_loss(inputs: Tensor, codes: Tensor) -> Tensor:
        return vae.compute_loss(
            inputs + INPUT_NOISE_STD * torch.randn_like(inputs), codes / 255, DIVERGENCE_WEIGHT
        )

    steps = min(MAX_STEPS, 100 + EPOCH_COUNT * len(images) // BATCH_SIZE)
    train_network(
        vae,
        compute_loss,
        iterate_minibatches([coefficients, images], BATCH_SIZE),
        steps,
        "VAE",
        LEARNING_RATE,
    )
    return vae
