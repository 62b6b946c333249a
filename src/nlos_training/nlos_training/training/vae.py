"""The flash paper's variational autoencoder, from a measurement to an image of the hidden scene."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

EMBEDDING_SIZE, LATENT_SIZE = 100, 20
# Latent samples that `forward` averages.
SAMPLE_COUNT = 4


class Vae(nn.Module):
    """`encoder` gives `feature_count` values per input. Images are channels × height × width, from 0 to 1."""

    latent_noise: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        feature_count: int,
        image_shape: tuple[int, int, int],
        widths: Sequence[int] = (256, 256),
        shortcut: nn.Module | None = None,
    ) -> None:
        """`shortcut`, which is not in the paper, maps the inputs directly to a term of the pixel logits."""
        super().__init__()
        self.shortcut = shortcut
        self.encoder = nn.Sequential(
            encoder,
            nn.Flatten(),
            nn.Linear(feature_count, EMBEDDING_SIZE),
            nn.ReLU(),
            nn.Linear(EMBEDDING_SIZE, 2 * LATENT_SIZE),
        )
        layers = [
            layer for pair in pairwise((LATENT_SIZE, *widths)) for layer in (nn.Linear(*pair), nn.ReLU())
        ]
        self.output_layer = nn.Linear(widths[-1], math.prod(image_shape))
        self.decoder = nn.Sequential(*layers, self.output_layer, nn.Unflatten(1, image_shape))
        # Fixed antithetic samples make inference deterministic.
        noise = torch.randn(SAMPLE_COUNT // 2, LATENT_SIZE)
        self.register_buffer("latent_noise", torch.cat([noise, -noise]))

    def initialize_output(self, mean_image: Tensor) -> None:
        """Start from `mean_image`, which saves the first epochs of training."""
        self.output_layer.bias.data.copy_(torch.logit(mean_image.flatten(), eps=0.01))

    def compute_loss(self, inputs: Tensor, images: Tensor, kl_weight: float = 1.0) -> Tensor:
        """Return the pixels' cross-entropy plus the latent's KL divergence from a unit normal, per image."""
        mean, log_variance = self._encode_inputs(inputs)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        if self.shortcut is not None:
            logits = logits + self.shortcut(inputs)
        cross_entropy = nn.functional.binary_cross_entropy_with_logits(logits, images, reduction="sum")
        kl_divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return (cross_entropy + kl_weight * kl_divergence) / len(images)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean image, and each pixel's standard deviation over the latent samples."""
        mean, log_variance = self._encode_inputs(inputs)
        latents = mean[:, None] + self.latent_noise * (log_variance[:, None] / 2).exp()
        decoded = self.decoder(latents.reshape(-1, LATENT_SIZE))
        logits = decoded.reshape(-1, SAMPLE_COUNT, *decoded.shape[1:])
        if self.shortcut is not None:
            logits = logits + self.shortcut(inputs)[:, None]
        images = logits.sigmoid()
        mean_image = images.mean(1)
        return mean_image, (images - mean_image[:, None]).square().mean((1, 2)).sqrt()

    def _encode_inputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(inputs)
        return encoded[:, :LATENT_SIZE], encoded[:, LATENT_SIZE:].clamp(-12, 4)
