"""Blind factorization with the layer widths, losses and optimizer of Aittala et al. (2019), for GPUs."""

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.arrays import Array
from nlos_training.mirror.frame_store import FrameStore
from nlos_training.mirror.generators import Generator, generate_in_chunks
from nlos_training.mirror.loop import Recipe
from nlos_training.mirror.svd import compute_truncated_svd

GRID_SIZE, RANK, STEP_COUNT, LEARNING_RATE = 16, 32, 100_000, 6e-5
# The authors' recordings have at most this length. Longer ones are trained on random windows.
WINDOW_LENGTH = 1500


class PublishedRecipe(Recipe):
    singular_images: Tensor
    mean_frame: Tensor
    valid_mask: Tensor

    def __init__(self, store: FrameStore, size: int, step_count: int | None) -> None:
        super().__init__()
        self.step_count, self._store, self._size = step_count or STEP_COUNT, store, size
        self._window: tuple[int, Tensor] = (-1, torch.empty(0))
        frames = store.sample_frames(WINDOW_LENGTH) * store.valid_mask
        _, values, images = zip(
            *(compute_truncated_svd(rows.reshape(len(rows), -1), RANK) for rows in frames.swapaxes(0, 1)),
            strict=True,
        )
        scaled = np.array(images) * np.sqrt(np.array(values) / np.array(values)[:, 1:2])[..., None]
        self.register_buffer("singular_images", torch.tensor(scaled).unflatten(2, frames.shape[2:]), False)
        self.register_buffer("mean_frame", torch.tensor(frames.mean(0)), False)
        self.register_buffer("valid_mask", torch.tensor(store.valid_mask), False)
        channel_count = store.shape[0]
        self.video_generator = Generator(
            (4, 2, 2),
            (*[64] * 7, 32, 2 * channel_count),
            (1, 3, 6),
            with_coordinates=range(1, 6),
            temporal=range(1, 10),
            frame_count=len(store),
            interpolation="nearest",
        )
        self.transport_generator = Generator(
            (32, 2, 2),
            (32, *[64] * 6, 128, 256, channel_count * RANK),
            (1, 4, 7),
            with_coordinates=range(1, 8),
            windowed=(5, 6, 7),
            interpolation="nearest",
        )
        self.log_black_level = nn.Parameter(torch.zeros(channel_count, 1, 1))
        self.component_weights = nn.Parameter(torch.ones(channel_count, RANK, 1))
        self.optimizers = [torch.optim.Adam(self.parameters(), LEARNING_RATE, amsgrad=True, fused=True)]

    def compute_loss(self, step: int) -> Tensor:
        length = min(WINDOW_LENGTH, len(self._store))
        start = int(torch.randint(len(self._store) - length + 1, ()))
        if start != self._window[0]:
            frames = self._store.read_frames(np.arange(start, start + length))
            self._window = start, torch.tensor(frames).to(self.mean_frame)
        mix = self.transport_generator().reshape(-1, RANK, GRID_SIZE**2) * self.component_weights
        transport = torch.einsum("ckhw,ckp->chwp", self.singular_images, mix) + self.mean_frame[..., None]
        video = self._generate_frames(start, start + length).flatten(2) / GRID_SIZE**2
        residual = (torch.einsum("chwp,tcp->tchw", transport, video) - self._window[1]) * self.valid_mask
        lag = int(torch.randint(1, 8, ()))
        return torch.as_tensor(
            (residual[lag:] - residual[:-lag]).abs().mean()
            + 0.01 * residual.square().mean()
            + 10 * transport.clamp(max=0).square().mean()
            + 0.001 * (transport.diff(dim=1).abs().mean() + transport.diff(dim=2).abs().mean())
            + 0.001 * (transport - transport.mean(0)).abs().mean()
            + 0.0001 * mix[:, 0].abs().mean()
        )

    @torch.no_grad()
    def generate_video(self, indices: Array) -> Array:
        return generate_in_chunks(self._generate_frames, indices, self._size)

    def _generate_frames(self, start: int, stop: int) -> Tensor:
        shadow, light = self.video_generator(start, stop).chunk(2, 1)
        return torch.as_tensor(self.log_black_level.exp() * (1 + (shadow + 2).tanh()) / 2 + (light - 1).exp())
