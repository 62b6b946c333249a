"""The networks of Tancik, Satat and Raskar (2018). All take the flattened floor patch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from nlos_perception.registration.floor import PATCH_SIZE
from nlos_training.training.networks import PositionNetwork

KERNEL_SIZE = 5
# The paper does not state these.
IDENTIFICATION_WIDTH, DROPOUT = 64, 0.25
# The paper has no class `unknown`.
UNKNOWN_LOG_PROBABILITY = -20.0


def build_convolutions(filter_counts: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, PATCH_SIZE, PATCH_SIZE))]
    for channels in pairwise((1, *filter_counts)):
        layers += [nn.Conv2d(*channels, KERNEL_SIZE, padding=KERNEL_SIZE // 2), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


def build_localization_network() -> nn.Sequential:
    return nn.Sequential(build_convolutions([8, 16, 32]), nn.Linear(2048, 24), nn.ReLU(), nn.Linear(24, 2))


def build_identification_network(class_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Unflatten(1, (1, PATCH_SIZE, PATCH_SIZE)),
        nn.Conv2d(1, 8, KERNEL_SIZE, padding=KERNEL_SIZE // 2),
        nn.BatchNorm2d(8),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(DROPOUT),
        nn.Linear(8192, IDENTIFICATION_WIDTH),
        nn.ReLU(),
        nn.Dropout(DROPOUT),
        nn.Linear(IDENTIFICATION_WIDTH, class_count),
    )


def build_vae_encoder() -> nn.Sequential:
    return build_convolutions([8, 15, 32])


class PaperLocatorNetwork(PositionNetwork):
    """Both networks, with the outputs of `LocatorNetwork`. The covariance is a constant."""

    covariance: Tensor

    def __init__(self, xy: Tensor, class_count: int) -> None:
        super().__init__(xy)
        self.localization = build_localization_network()
        self.identification = build_identification_network(class_count)
        self.register_buffer("covariance", torch.eye(2))

    def compute_position_loss(self, patches: Tensor, xy: Tensor) -> Tensor:
        target = (xy - self.xy_mean.to(xy)) / float(self.xy_std)
        return functional.mse_loss(self.localization(patches.float()), target)

    def compute_class_loss(self, patches: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(self.identification(patches.float()), label)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position = self.xy_mean + self.xy_std * self.localization(patches)
        log_probabilities = self.identification(patches).log_softmax(1)
        # Multiply by zero: the exporter would fix the batch size of zeros_like or full_like.
        unknown = 0 * log_probabilities[:, :1] + UNKNOWN_LOG_PROBABILITY
        covariance = self.covariance + 0 * position[:, :, None]
        return position, covariance, torch.cat([log_probabilities, unknown], 1)
