"""Factors a matrix with the objective of the fast recipe: the right factor is a one-dimensional video.

It is a non-negative function of the matrix's right singular vectors. The rows of the left factor are
Gaussian random fields, which are integrated out during the optimization and estimated at the end.
"""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from nlos_training.mirror.loop import Recipe
from nlos_training.mirror.priors import average, compute_marginal_likelihood, compute_shadow_shift_loss
from nlos_training.mirror.soap import Soap

GRID_SIZE, MAX_RANK, CANDIDATE_COUNT, LEARNING_RATE = 48, 24, 3, 0.2
# At the start and the end: the singular value below which data count as noise, and the blur in grid pixels.
NOISE_SCHEDULE, BLUR_SCHEDULE_PX = (0.5, 0.01), (6.0, 0.8)
PRIOR_WEIGHTS = {
    "brightness": 0.3,
    "centroid": 1.2,
    "light": 0.3,
    "variation": 0.3,
    "sparsity": 1.6,
    "transience": 1.0,
    "coverage": 0.5,
    "shadows": 6.0,
}
SMOOTHNESS_RIDGE = 0.02


class MarginalMatrixRecipe(Recipe):
    target: Tensor
    inputs: Tensor
    singular_values: Tensor
    positions: Tensor
    modes: Tensor
    pairs: Tensor
    log_scale: Tensor

    def __init__(self, target: Tensor, inner: int, step_count: int) -> None:
        super().__init__()
        self.step_count, self._inner, self._annealing = step_count, inner, 1.0
        self._losses = torch.zeros(CANDIDATE_COUNT)
        row_means = target.mean(1, keepdim=True)
        changes = (target - row_means) / (row_means + 0.2)
        gain_direction = nn.functional.normalize(row_means / (row_means + 0.2), dim=0)
        brightness = gain_direction.T @ changes
        row_vectors, values, vectors = torch.linalg.svd(
            changes - gain_direction * brightness, full_matrices=False
        )
        inputs = (
            torch.cat([vectors[:MAX_RANK], nn.functional.normalize(brightness)]).T * target.shape[1] ** 0.5
        )
        positions = (torch.arange(GRID_SIZE) + 0.5) * 2 / GRID_SIZE - 1
        centring = torch.eye(GRID_SIZE) - 1 / GRID_SIZE
        variances, modes = torch.linalg.eigh(-centring @ (positions[:, None] - positions).abs() @ centring)
        self.register_buffer("target", target)
        self.register_buffer("inputs", nn.functional.pad(inputs, (0, 1), value=1))
        self.register_buffer("singular_values", (values[:MAX_RANK] + 1e-9) / (values[0] + 1e-9))
        responses = row_vectors[:, :MAX_RANK] * self.singular_values
        means = (responses[1:] + responses[:-1]) / 2
        self.register_buffer(
            "pairs", torch.stack([means / self.singular_values, means, responses.diff(dim=0)])
        )
        self.register_buffer("positions", positions)
        self.register_buffer("modes", modes[:, 1:] * (variances[1:] / variances[-1]).sqrt())
        self.register_buffer("log_scale", torch.zeros(CANDIDATE_COUNT))
        self.weights = nn.Parameter(0.01 * torch.randn(CANDIDATE_COUNT, self.inputs.shape[1], GRID_SIZE))
        self.optimizers = [Soap(self.weights, LEARNING_RATE)]

    def compute_loss(self, step: int) -> Tensor:
        progress = step / self.step_count
        self._annealing = min(1, progress / 0.75)
        self.optimizers[0].param_groups[0]["lr"] = LEARNING_RATE * min(1, 4 * (1 - progress) + 0.02)
        video = self._generate_video()
        mean_image, level = video.mean(1, keepdim=True), average(video)
        total = (video - mean_image).sum(2)
        residual = video - mean_image - total[..., None] * nn.functional.normalize(mean_image, p=1, dim=2)
        coefficients = (self.inputs[:, :-2] * self.singular_values).expand(len(video), -1, -1)
        likelihood = compute_marginal_likelihood(
            self.modes, residual, coefficients, self._anneal_value(NOISE_SCHEDULE), self.log_scale
        )
        self.log_scale -= (0.05 * likelihood.scale_gradient).clamp(-0.02, 0.02)
        relative = video / level[:, None, None] + 0.02
        centroid_correlation = torch.cosine_similarity(residual @ self.positions, self.inputs[None, :, 0])
        components, brightness = self.inputs[:, :-2], self.inputs[:, -2]
        emphasis = self.singular_values / (self.singular_values + self._anneal_value(NOISE_SCHEDULE)) ** 1.7
        priors = {
            "shadows": compute_shadow_shift_loss(
                likelihood.transport, components.T @ residual, self.pairs, emphasis, brightness @ components
            ),
            "brightness": (1.02 - torch.cosine_similarity(total, brightness[None])).log(),
            "centroid": (1 - 0.9 * self._annealing) * (1.03 - centroid_correlation.square()).log(),
            "light": level.log() + likelihood.log_gain,
            "variation": average(relative.diff(dim=2).abs()).log(),
            "sparsity": average(relative.sqrt()).log(),
            "transience": (average(relative.sqrt()) / relative.mean(1).sqrt().mean(1)).log(),
            "coverage": -relative.mean(1).log().mean(1),
        }
        losses = likelihood.negative_log_likelihood + sum(
            PRIOR_WEIGHTS[name] * priors[name] for name in priors
        )
        self._losses = losses.detach()
        return losses.sum()

    @torch.no_grad()
    def generate_factors(self) -> list[Tensor]:
        """Return the best candidate, and the smooth non-negative left factor that fits it."""
        video = self._generate_video()[int(self._losses.argmin())]
        right = nn.functional.interpolate(video[None] / video.mean(), self._inner, mode="linear")[0].T
        design = np.vstack(
            [right.T.numpy() / self._inner, SMOOTHNESS_RIDGE * np.diff(np.eye(self._inner), axis=0)]
        )
        rows = np.pad(self.target.numpy(), ((0, 0), (0, self._inner - 1)))
        return [
            torch.tensor(
                np.array([nnls(design, row, maxiter=100 * self._inner)[0] for row in rows], np.float32)
            ),
            right,
        ]

    def _generate_video(self) -> Tensor:
        """Return candidates × columns × grid pixels, initialized with a blob at the first component."""
        distances_px = (self.positions[:, None] - self.positions) * GRID_SIZE / 2
        blur = nn.functional.normalize(
            torch.exp(-(distances_px / self._anneal_value(BLUR_SCHEDULE_PX)).square() / 2)
        )
        gates = self.singular_values / (
            self.singular_values + 0.02 + 0.7 * self._anneal_value(NOISE_SCHEDULE)
        )
        linear = self.inputs * nn.functional.pad(gates / gates[0], (0, 2), value=1) @ self.weights @ blur
        blob = 2 * self.inputs[:, :1] * self.positions - 3 * self.positions.square()
        return nn.functional.softplus(linear + (1 - self._annealing) * blob) + 1e-9

    def _anneal_value(self, schedule: tuple[float, float]) -> float:
        return float(schedule[0] * (schedule[1] / schedule[0]) ** self._annealing)
