"""The default recipe's networks. `compute_loss` is for training, and `forward` is exported to ONNX."""

import math
from collections.abc import Callable
from itertools import permutations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nlos_perception.arrays import Array
from nlos_perception.tracking.locator import MAX_COUNT
from nlos_perception.tracking.tracker import ELLIPSE_95
from nlos_training.evaluation.scores import compute_squared_mahalanobis

# Weight of the uncorrected output in the corrector's loss.
UNCORRECTED_LOSS_WEIGHT = 0.5
SLOT_COUNT, VALUE_SIZE = 8, 24
EMBEDDING_SIZE = SLOT_COUNT * (VALUE_SIZE + 1)
MEMORY_SIZE = 2 * (EMBEDDING_SIZE + 1)
# The probability that a training example of the corrector continues a track.
TRACK_PROBABILITY = 0.4

# Takes the number of features; returns a module from batch × features to batch × any width.
type EncoderFactory = Callable[[int], nn.Module]


class Standardize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, samples: Tensor) -> None:
        super().__init__()
        samples = samples[:50_000].flatten(0, -2).float()
        self.register_buffer("mean", samples.mean(0))
        self.register_buffer("std", samples.std(0) + 0.05)

    def forward(self, features: Tensor) -> Tensor:
        # Clamp, so that an out-of-distribution frame gives a bounded output.
        return ((features - self.mean) / self.std).clamp(-8, 8)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        update: Tensor = self.layers(hidden)
        return hidden + update


def build_mlp(input_count: int, width: int = 160, block_count: int = 3) -> nn.Sequential:
    blocks = (ResidualBlock(width) for _ in range(block_count))
    return nn.Sequential(nn.Linear(input_count, width), *blocks, nn.LayerNorm(width))


class PositionNetwork(nn.Module):
    """Base of the networks that predict positions in units of the training positions' spread."""

    xy_mean: Tensor
    xy_std: Tensor

    def __init__(self, xy: Tensor) -> None:
        super().__init__()
        self.register_buffer("xy_mean", xy.mean(0))
        self.register_buffer("xy_std", xy.std(0).mean() + 1e-6)


class LocatorNetwork(PositionNetwork):
    """Maps features to a Gaussian over position, and to log-probabilities of the classes."""

    def __init__(self, features: Tensor, xy: Tensor, label_count: int, build_encoder: EncoderFactory) -> None:
        super().__init__(xy)
        self.standardize = Standardize(features)
        self.encoder = build_encoder(features.shape[1])
        self.head = nn.Linear(self.encoder.eval()(self.standardize(features[:2])).shape[1], 5 + label_count)

    @torch.no_grad()
    def calibrate_covariance(self, residuals: Array, covariances: Array) -> None:
        """Inflate the covariance, if needed, until 95% ellipses contain 97% of held-out `residuals`."""
        # The margin allows for the small number of held-out scenes.
        quantile = float(np.quantile(compute_squared_mahalanobis(residuals, covariances), 0.97))
        self.head.bias[2:4] += math.log(max(quantile / ELLIPSE_95, 1)) / 2

    def compute_loss(self, features: Tensor, xy: Tensor, label: Tensor) -> Tensor:
        return self.compute_output_loss(self.head(self.encoder(self.standardize(features))), xy, label)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.decode_output(self.head(self.encoder(self.standardize(features))))

    def compute_output_loss(self, output: Tensor, xy: Tensor, label: Tensor) -> Tensor:
        position, diagonal, off_diagonal, logits = self._split_output(output.float())
        distance = ((position - xy).square().sum(1) / self.xy_std**2 + 1e-4).sqrt()
        # Detach the position, so that a large covariance cannot reduce its gradient.
        residual = xy - position.detach()
        whitened_x = residual[:, 0] / diagonal[:, 0]
        whitened_y = (residual[:, 1] - off_diagonal * whitened_x) / diagonal[:, 1]
        negative_log_likelihood = (whitened_x.square() + whitened_y.square()) / 2 + diagonal.log().sum(1)
        return (4 * distance + 0.3 * negative_log_likelihood).mean() + functional.cross_entropy(logits, label)

    def decode_output(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position, diagonal, off_diagonal, logits = self._split_output(output)
        xx, xy, yy = diagonal[:, 0] ** 2, diagonal[:, 0] * off_diagonal, off_diagonal**2 + diagonal[:, 1] ** 2
        return position, torch.stack([xx, xy, xy, yy], 1).reshape(-1, 2, 2), logits.log_softmax(1)

    def _split_output(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return position, diagonal and off-diagonal of the covariance's Cholesky factor, and logits."""
        position = self.xy_mean + output[:, :2] * self.xy_std
        diagonal = (output[:, 2:4] - 1.5).clamp(-5, 2).exp() * self.xy_std
        return position, diagonal, output[:, 4] * diagonal[:, 1], output[:, 5:]


class CorrectorNetwork(nn.Module):
    """Corrects a locator's output with what earlier measurements reveal about the site and the object.

    It is linear attention. Each measurement has a value and a key, a softmax over slots that similar objects
    share; its embedding is key ⊗ (value, 1). `memory` holds the sum of all embeddings and the sum over the
    current track, each followed by its number of terms. From these, the network reads three mean values:
    of all measurements, of those with a similar key, and of the track.

    Both networks are trained jointly: a locator trained alone discards the information about the site.
    """

    def __init__(self, locator: LocatorNetwork, width: int = 128) -> None:
        super().__init__()
        self.locator = locator
        self.query = nn.Linear(len(locator.standardize.mean) + locator.head.in_features, width)
        self.key, self.value = nn.Linear(width, SLOT_COUNT), nn.Linear(width, VALUE_SIZE)
        self.shift, self.scale = (nn.Linear(3 * (VALUE_SIZE + 1), width) for _ in range(2))
        self.correction = nn.Sequential(
            ResidualBlock(width),
            ResidualBlock(width),
            nn.LayerNorm(width),
            nn.Linear(width, locator.head.out_features),
        )

    def compute_loss(
        self, features: Tensor, xy: Tensor, label: Tensor, is_detected: Tensor, object_index: Tensor
    ) -> Tensor:
        """All arguments have the leading axes exposures × placements."""
        encoded = self._encode_features(features.flatten(0, 1))
        output, query, key, value = (tensor.unflatten(0, is_detected.shape) for tensor in encoded)
        previous_mask, track_mask = (mask.float() for mask in _sample_memory_masks(is_detected, object_index))
        with torch.autocast(output.device.type, enabled=False):
            sums = previous_mask @ value, (previous_mask * (key @ key.mT)) @ value, track_mask @ value
        corrected_loss, uncorrected_loss = (
            self.locator.compute_output_loss(each[is_detected], xy[is_detected], label[is_detected])
            for each in (self._correct_output(output, query, *sums), output)
        )
        return corrected_loss + UNCORRECTED_LOSS_WEIGHT * uncorrected_loss

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        output, query, key, value = self._encode_features(features)
        slots = memory.reshape(-1, 2, EMBEDDING_SIZE + 1)[..., :-1].reshape(-1, 2, SLOT_COUNT, VALUE_SIZE + 1)
        sums = slots[:, 0].sum(1), (key[..., None] * slots[:, 0]).sum(1), slots[:, 1].sum(1)
        embedding = (key[..., None] * value[:, None]).reshape(-1, EMBEDDING_SIZE)
        return *self.locator.decode_output(self._correct_output(output, query, *sums)), embedding

    def _encode_features(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the locator's raw output, the query, the key, and the value with a 1 appended."""
        standardized = self.locator.standardize(features)
        hidden = self.locator.encoder(standardized)
        query = self.query(torch.cat([standardized, hidden], -1))
        key, value = self.key(query).float().softmax(-1), self.value(query).float()
        return self.locator.head(hidden), query, key, torch.cat([value, torch.ones_like(value[..., :1])], -1)

    def _correct_output(
        self, output: Tensor, query: Tensor, total_sum: Tensor, similar_sum: Tensor, track_sum: Tensor
    ) -> Tensor:
        # Pseudocounts shrink the means of few measurements toward zero.
        sums_and_pseudocounts = (total_sum, 3), (similar_sum, 1.5), (track_sum, 1.5)
        means = [sums / (sums[..., -1:] + pseudocount) for sums, pseudocount in sums_and_pseudocounts]
        context = torch.cat(means, -1)
        correction: Tensor = self.correction(query * (1 + self.scale(context)) + self.shift(context))
        # The gate is zero for an empty memory, which leaves the locator's output unchanged.
        return output.float() + 0.2 * means[0][..., -1:] * correction


def _sample_memory_masks(is_detected: Tensor, object_index: Tensor) -> tuple[Tensor, Tensor]:
    """Return exposures × placements × placements: the predecessors of each, and those on its track."""
    exposure_count, count = is_detected.shape

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(exposure_count, count, *shape, device=is_detected.device)

    others = is_detected[:, None] & ~torch.eye(count, dtype=torch.bool, device=is_detected.device)
    # The memory holds a random fraction of the others, sometimes restricted to a single object.
    random_object = object_index.gather(1, (sample_uniform() * count).long())
    single_object = torch.where(sample_uniform() < 0.5, object_index, random_object)
    is_eligible = (sample_uniform(1) < 0.6) | (object_index[:, None] == single_object[..., None])
    previous = (sample_uniform(count) < sample_uniform(1)) & is_eligible
    track = (object_index[:, None] == object_index[..., None]) & (
        sample_uniform(count) < sample_uniform(1) / 2
    )
    track &= sample_uniform(1) < TRACK_PROBABILITY
    return others & (previous | track), others & track


class RecoveryNetwork(nn.Module):
    """Maps snapshots to their mean change from the empty scene, and logits that the first two are empty."""

    def __init__(self, features: Tensor, mode_count: int, width: int = 96) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            Standardize(features),
            nn.Linear(features.shape[2], width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
        )
        self.head = nn.Sequential(build_mlp(4 * width, 2 * width, 2), nn.Linear(2 * width, mode_count + 2))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(features.float())
        output = self.head(
            torch.cat([encoded[:, 0], encoded[:, 1], encoded[:, 1:].mean(1), encoded.amax(1)], 1)
        )
        return output[:, 2:], output[:, :2]

    def compute_loss(self, features: Tensor, mean_change: Tensor, is_empty: Tensor) -> Tensor:
        estimate, logits = (output.float() for output in self(features))
        squares = (estimate - mean_change).square()
        # Normalize per mode and take the logarithm per episode, so that the noisiest do not dominate.
        regression_loss: Tensor = ((squares / squares.detach().mean(0)).mean(1) + 0.02).log().mean()
        return regression_loss + functional.binary_cross_entropy_with_logits(logits, is_empty)


class CounterNetwork(PositionNetwork):
    """Maps features to each count's log-probability, with that many positions and standard deviations."""

    def __init__(self, features: Tensor, xy: Tensor, width: int = 160) -> None:
        super().__init__(xy[:, 0])
        self.encoder = nn.Sequential(Standardize(features), build_mlp(features.shape[1], width, 2))
        self.head = nn.Linear(width, MAX_COUNT * (1 + 3 * MAX_COUNT))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Positions are batch × counts × objects × 2, and standard deviations batch × counts × objects."""
        output = self.head(self.encoder(features)).float()
        objects = output[:, MAX_COUNT:].reshape(-1, MAX_COUNT, MAX_COUNT, 3)
        std = (objects[..., 2] - 1).clamp(-4, 1).exp() * self.xy_std
        return output[:, :MAX_COUNT].log_softmax(1), self.xy_mean + objects[..., :2] * self.xy_std, std

    def compute_loss(self, features: Tensor, xy: Tensor, count: Tensor) -> Tensor:
        log_probabilities, positions, std = self(features)
        rows = torch.arange(len(count), device=count.device)
        positions, std = positions[rows, count - 1], std[rows, count - 1]
        is_present = torch.arange(MAX_COUNT, device=count.device) < count[:, None]
        # Match predictions to targets by the best permutation that keeps the absent objects last.
        orders = torch.tensor(list(permutations(range(MAX_COUNT))), device=count.device)
        squares = (positions[:, None] - xy[:, orders]).square().sum(-1) * is_present[:, None] / self.xy_std**2
        distance = (squares + 1e-4).sqrt()
        best = (distance.sum(-1) + 1e3 * (is_present[:, orders] != is_present[:, None]).any(-1)).argmin(1)
        negative_log_likelihood = squares[rows, best].detach() * (self.xy_std / std) ** 2 / 2 + 2 * std.log()
        position_loss: Tensor = ((distance[rows, best] + 0.1 * negative_log_likelihood) * is_present).sum(1)
        return position_loss.mean() + 2 * functional.nll_loss(log_probabilities, count - 1)
