"""The generator of blind recovery: from one frame's coefficients to its hidden image."""

import numpy as np
import torch
from torch import Tensor, nn

from nlos_training.mirror.priors import GRID_SIZE

ITERATION_COUNT = 4
STEP_SIZE = 1.5
# The result is attenuated toward its border by exp(-FADE × radius²).
BORDER_FADE = 0.4


def sharpen_logits(linear: Tensor, coarse_modes: Tensor, strength: float) -> Tensor:
    """Return logits z such that softplus(z) has nearly the coarse modes of `linear` (... × pixels).

    The modes that the clutter resolves are linear in the frame. A linear estimate rings around bright
    objects, and clipping it would change those modes. With U the orthonormal `coarse_modes` (pixels × modes),
    this is dual ascent on Uᵀ softplus(z) = Uᵀ linear, which adds the fine modes that make the background
    black. `strength` scales the step size.
    """
    logits, target = linear, linear @ coarse_modes
    for _ in range(ITERATION_COUNT):
        logits = (
            logits
            + (strength * STEP_SIZE * (target - nn.functional.softplus(logits) @ coarse_modes))
            @ coarse_modes.T
        )
    return logits


class FrameGenerator(nn.Module):
    """Coefficients (batch × channels × rank) to images (batch × channels × height × width)."""

    weights: Tensor
    offsets: Tensor
    coarse_modes: Tensor
    resampling: Tensor
    gain: Tensor

    def __init__(self, weights: Tensor, offsets: Tensor, coarse_modes: Tensor, strength: float) -> None:
        super().__init__()
        self._strength = strength
        self.register_buffer("weights", weights)  # rank × pixels
        self.register_buffer("offsets", offsets)  # channels × pixels
        self.register_buffer("coarse_modes", coarse_modes)
        self.register_buffer("resampling", torch.eye(GRID_SIZE**2))  # grid pixels × output pixels
        self.register_buffer("gain", torch.ones(GRID_SIZE, GRID_SIZE))

    def forward(self, coefficients: Tensor) -> Tensor:
        linear = coefficients @ self.weights + self.offsets
        images = nn.functional.softplus(
            sharpen_logits(linear, self.coarse_modes, self._strength) @ self.resampling
        )
        return self.gain * images.reshape(-1, self.offsets.shape[0], *self.gain.shape)

    def fit_crop(self, coefficients: Tensor, size: int) -> None:
        """Crop the output to the region that varies over `coefficients`, and scale its peak to about 1."""
        variance = self(coefficients).var(0).sum(0)
        rows, columns = (_sample_active_range(variance.sum(axis), size) for axis in (1, 0))
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)
        pixels = torch.eye(GRID_SIZE**2).reshape(1, -1, GRID_SIZE, GRID_SIZE)
        resampled = nn.functional.grid_sample(pixels, grid[None], "bicubic", "border", align_corners=False)
        self.resampling = resampled[0].flatten(1)
        # The border contributes least to the frames, so its estimate is the least certain.
        self.gain = torch.exp(-BORDER_FADE * grid.square().sum(2))
        self.gain /= float(np.percentile(self(coefficients), 99.5))


def _sample_active_range(variance: Tensor, size: int) -> Tensor:
    """Return `size` pixel centres in [-1, 1] that span 99.4% of the variance along one axis."""
    cumulative = np.append(0, np.cumsum(variance.numpy()) / float(variance.sum() + 1e-30))
    low, high = np.interp((0.003, 0.997), cumulative, np.linspace(-1, 1, GRID_SIZE + 1))
    return float(low) + float(high - low) * (torch.arange(size) + 0.5) / size
