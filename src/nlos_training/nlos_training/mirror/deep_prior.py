"""The deep image prior of Aittala et al. (2019), adapted to converge on a CPU.

One network generates the video and another the transport. docs/mirrors.md lists the differences from
`PublishedRecipe`: chiefly a whitened loss in the singular basis, short windows and coarse-to-fine annealing.
"""

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.arrays import Array
from nlos_training.mirror.decomposition import Decomposition
from nlos_training.mirror.generators import Generator, generate_in_chunks
from nlos_training.mirror.loop import Recipe
from nlos_training.mirror.priors import FALLOFF
from nlos_training.training.optimise import Muon

GRID_SIZE, RANK, WINDOW_LENGTH, STEP_COUNT = 16, 24, 64, 4000
KERNEL_RATE, BIAS_RATE, SEED_RATE = 0.005, 0.001, 0.03
# The singular value below which components are down-weighted in the loss, at the start and at the end.
NOISE_SCHEDULE = (1.0, 0.1)
# The RMS contrast assigned to the leading component. It sets the relative weight of the brightness.
LEADING_CONTRAST = 0.08
# The initial blob's log intensity falls by this per squared half-width; its centre stays within the range.
BLOB_CURVATURE, BLOB_RANGE = 5.0, 0.75
POINTWISE_WEIGHT, SMOOTHNESS_WEIGHT = 1.0, 0.1
# Priors on the video: a dark background, and similar intensities of the lit pixels. The second starts
# at this fraction of the steps, because earlier it merges objects.
SPARSITY_WEIGHT, EVENNESS_WEIGHT, EVENNESS_START = 0.2, 0.3, 0.7


class DeepPriorRecipe(Recipe):
    coefficients: Tensor
    singular_values: Tensor
    targets: Tensor
    centroids: Tensor
    ramps: Tensor
    positions: Tensor
    falloff: Tensor

    def __init__(self, decomposition: Decomposition, size: int, step_count: int | None) -> None:
        super().__init__()
        self.step_count, self._size, self._noise_floor = (
            step_count or STEP_COUNT,
            size,
            decomposition.noise_floor,
        )
        self._progress = 1.0
        singular_values, projection = decomposition.singular_values[:RANK], decomposition.projection
        coefficients = decomposition.coefficients[..., : len(singular_values)]
        frame_count, channel_count, rank = coefficients.shape
        mean_brightness = np.vdot(projection.origin, projection.filters[..., -1]) / channel_count
        brightness = 1 + decomposition.coefficients[..., -1:] / mean_brightness
        # The two leading components are nearly the first moments of the hidden image.
        centroids = coefficients[..., :2] / brightness.clip(0.2)
        centroid_scale = abs(centroids).max((0, 1)) / BLOB_RANGE
        axis = (np.arange(GRID_SIZE) + 0.5) * 2 / GRID_SIZE - 1
        positions = np.array(np.meshgrid(axis, axis, indexing="ij"))
        falloff = np.exp(-FALLOFF * np.square(positions).sum(0))
        buffers = {
            "coefficients": coefficients,
            "singular_values": np.append(singular_values, 1),  # the last component is the brightness
            "targets": np.concatenate([LEADING_CONTRAST * singular_values * coefficients, brightness], 2),
            "centroids": centroids / centroid_scale,
            "ramps": positions * (LEADING_CONTRAST * singular_values[:2] * centroid_scale)[:, None, None],
            "positions": positions,
            "falloff": falloff / falloff.mean(),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)

        self.video_generator = Generator(
            (16, 2, 2),
            (32, 32, 32, 16, 16, 16, 8, 8, channel_count),
            (1, 3, 6),
            with_coordinates=range(1, 6),
            temporal=(1, 2, 4, 6),
            frame_count=frame_count,
        )
        # Initialize each slice of the seed with a random projection of the coefficients of its frames.
        seed = self.video_generator.seed.data
        frames = (8 * torch.arange(len(seed))[:, None] - torch.tensor([14, 10])).clamp(0, frame_count - 1)
        features = (self.coefficients * self.singular_values[:-1].sqrt())[frames, :, :8].flatten(1)
        projected = features @ torch.randn(features.shape[1], seed[0].numel())
        seed.copy_(projected.view_as(seed) / projected.std())
        self.transport_generator = Generator(
            (32, 2, 2), (*[32] * 9, rank), (1, 4, 7), with_coordinates=range(1, 8), windowed=(5, 6, 7)
        )
        # A skip connection from each frame's coefficients to its log intensity, at half resolution.
        self.skip_weights = nn.Parameter(torch.zeros(1, rank, GRID_SIZE // 2, GRID_SIZE // 2))
        self.log_black_level = nn.Parameter(torch.full((channel_count, 1, 1), -4.0))
        generators = self.video_generator, self.transport_generator
        kernels = [kernel for generator in generators for kernel in list(generator.kernels)[:-1]]
        seeds = [self.skip_weights, *(generator.seed for generator in generators)]
        others = [parameter for parameter in self.parameters() if parameter not in {*kernels, *seeds}]
        self.optimizers = [
            Muon(kernels, KERNEL_RATE, torch.float32),
            torch.optim.Adam(others, BIAS_RATE, (0.9, 0.99), 1e-10, fused=True),
            torch.optim.Adam(seeds, SEED_RATE, (0.9, 0.99), 1e-10, fused=True),
        ]

    def run_step(self, step: int) -> float:
        self._progress = step / self.step_count
        rate_factor = min((step + 1) / 100, 1) * float(np.clip(4 * (1 - self._progress), 0.02, 1))
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate_factor * optimizer.defaults["lr"]
        return super().run_step(step)

    def compute_loss(self, step: int) -> Tensor:
        # Clamping a wider range samples the first and last frames as often as the others.
        length = min(WINDOW_LENGTH, len(self.targets))
        start = int(torch.randint(-length // 2, len(self.targets) - length // 2, ()))
        start = min(max(start, 0), len(self.targets) - length)
        video, mix = self._generate_frames(start, start + length), self._generate_mix()
        transport = torch.cat([mix, torch.ones_like(mix[:1])]) * self.falloff
        prediction = video.flatten(2) @ transport.flatten(1).T / GRID_SIZE**2
        scales = self.singular_values + self._get_noise_level()
        weights = 1 / (LEADING_CONTRAST * scales * (self.singular_values / scales).norm())
        residual = (prediction - self.targets[start : start + length]) * weights
        lag = int(torch.randint(1, 8, ()))
        scaled_mix = mix / (LEADING_CONTRAST * scales[:-1, None, None].sqrt())
        roughness = sum(scaled_mix.diff(dim=axis).square().sum(0).mean() for axis in (1, 2))
        relative = video / video.mean()
        power = relative.square().mean(1) + 1e-4
        unevenness = (power.pow(1.5).mean() * power.sqrt().mean() / power.mean().square()).log()
        return (
            _compute_mean_norm(residual[lag:] - residual[:-lag])
            + POINTWISE_WEIGHT * _compute_mean_norm(residual)
            + SPARSITY_WEIGHT * (relative + 0.01).sqrt().mean().log()
            + EVENNESS_WEIGHT * (self._progress > EVENNESS_START) * unevenness
            + SMOOTHNESS_WEIGHT * torch.as_tensor(roughness + 0.01).log()
        )

    @torch.no_grad()
    def generate_video(self, indices: Array) -> Array:
        return generate_in_chunks(self._generate_frames, indices, self._size)

    def _generate_frames(self, start: int, stop: int) -> Tensor:
        """The first half of training fades out a blob at the centroid, which prevents folded solutions."""
        noise_level, values = self._get_noise_level(), self.singular_values[:-1]
        inputs = self.coefficients[start:stop] * values / (values + noise_level) * (1 + noise_level)
        skip_images = nn.functional.interpolate(self.skip_weights, GRID_SIZE, mode="bilinear")[0]
        squared_distances = (self.centroids[start:stop, ..., None, None] - self.positions).square().sum(2)
        blob = max(0, 1 - 2 * self._progress) * BLOB_CURVATURE * (0.3 - squared_distances)
        logits = self.video_generator(start, stop) + torch.tensordot(inputs, skip_images, 1) + blob
        return torch.as_tensor(self.log_black_level.exp() + logits.clamp(max=8).exp())

    def _generate_mix(self) -> Tensor:
        """Return rank × height × width. The two leading components start as linear ramps."""
        mix = 0.1 * self.transport_generator()[0] * self.singular_values[:-1, None, None].sqrt()
        return torch.cat([self.ramps + float(np.clip(6 * self._progress - 2, 0, 1)) * mix[:2], mix[2:]])

    def _get_noise_level(self) -> float:
        initial, final = NOISE_SCHEDULE
        return max(float(initial * (final / initial) ** min(self._progress / 0.7, 1)), self._noise_floor)


def _compute_mean_norm(residual: Tensor) -> Tensor:
    return (residual.square().sum(2) + 1e-5).sqrt().mean()
