"""The deep image prior: convolutional networks that generate an image or a video from a learned seed."""

import math
from collections.abc import Callable, Container, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.arrays import Array


class Generator(nn.Module):
    """3×3 convolutions of `widths` channels over a seed of frames × channels × height × width.

    Layers are numbered from 1. Those in `upsampled` double all dimensions, those in `temporal` are 3×3×3,
    those in `with_coordinates` get x and y channels, and those in `windowed` are multiplied by a Hann window.
    """

    def __init__(
        self,
        seed_shape: Sequence[int],
        widths: Sequence[int],
        upsampled: Sequence[int],
        *,
        with_coordinates: Container[int] = (),
        windowed: Container[int] = (),
        temporal: Sequence[int] = (),
        frame_count: int = 1,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__()
        self._upsampled, self._with_coordinates, self._windowed = upsampled, with_coordinates, windowed
        self._temporal, self._interpolation = temporal, interpolation
        # Temporal convolutions are unpadded, so a window of frames equals the same part of the whole video.
        self._stride = 2 ** len(upsampled) if temporal else 1
        self._margin = sum(2 * 2 ** sum(later >= number for later in upsampled) for number in temporal)
        self.seed = nn.Parameter(
            torch.randn(math.ceil((frame_count + self._margin) / self._stride), *seed_shape)
        )
        # Kernels are stored as matrices, which is what Muon updates.
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        for number, (inputs, outputs) in enumerate(zip((seed_shape[0], *widths), widths, strict=False), 1):
            inputs = (inputs + 2 * (number in with_coordinates)) * (3 if number in temporal else 1)
            self.kernels.append(nn.init.kaiming_normal_(torch.empty(outputs, 9 * inputs), 0.1))
            self.biases.append(torch.zeros(outputs))
        self.kernels[-1].data *= 0.1

    def forward(self, start: int = 0, stop: int = 1) -> Tensor:
        """Return the frames from `start` to `stop`, each channels × height × width."""
        features = self.seed[start // self._stride : math.ceil((stop + self._margin) / self._stride)]
        for number, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True), 1):
            size = features.shape[2:]
            if number in self._with_coordinates:
                grid = torch.stack(torch.meshgrid(*(torch.linspace(-1, 1, n) for n in size), indexing="ij"))
                features = torch.cat([features, grid.to(features).expand(len(features), -1, -1, -1)], 1)
            if number in self._temporal:
                # Equivalent to Conv3d, which is several times slower on a CPU.
                features = torch.cat([features[:-2], features[1:-1], features[2:]], 1)
            features = features.contiguous(memory_format=torch.channels_last)
            if not self._temporal:
                features = nn.functional.pad(features, (1, 1, 1, 1), "replicate")
            weight = kernel.view(len(kernel), -1, 3, 3)
            features = nn.functional.conv2d(features, weight, bias, padding=int(bool(self._temporal)))
            if number < len(self.kernels):
                features = nn.functional.leaky_relu(features, 0.1)
            if number in self._windowed:
                window = torch.outer(*(torch.hann_window(n + 2, periodic=False)[1:-1] for n in size))
                features = features * window.sqrt().to(features)
            if number in self._upsampled:
                features = nn.functional.interpolate(features, scale_factor=2, mode=self._interpolation)
                if self._temporal:
                    features = features.permute(0, 2, 3, 1).repeat_interleave(2, 0).permute(0, 3, 1, 2)
        return features[start % self._stride :][: stop - start]


def generate_in_chunks(generate_frames: Callable[[int, int], Tensor], indices: Array, size: int) -> Array:
    """Return the frames at the ascending `indices`, resized to `size`, with bounded memory."""
    chunks = np.split(indices, np.flatnonzero(np.diff(indices // 256)) + 1)
    frames = torch.cat(
        [generate_frames(int(chunk[0]), int(chunk[-1]) + 1)[chunk - chunk[0]] for chunk in chunks]
    )
    return nn.functional.interpolate(frames.cpu(), size, mode="bilinear", antialias=True).numpy()
