"""Factors an image-like matrix into two, as in Figure 4 of Aittala et al. (2019), with its baselines."""

import math
import warnings
from typing import Literal

import numpy as np
import torch
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_training.mirror.generators import Generator
from nlos_training.mirror.loop import Recipe, train_recipe
from nlos_training.mirror.marginal_matrix import MarginalMatrixRecipe

type Method = Literal["marginal", "prior", "nmf", "direct"]

METHOD_TITLES: dict[Method, str] = {
    "marginal": "marginal likelihood",
    "prior": "deep image prior",
    "nmf": "NMF",
    "direct": "no prior",
}
MAX_SIZE, STEP_COUNT = 1024, 1500
POINTWISE_WEIGHT, SMOOTHNESS_WEIGHT = 0.1, 0.02


def factorise(
    matrix: Array, inner: int | None = None, method: Method = "prior", steps: int = STEP_COUNT, seed: int = 0
) -> tuple[Array, Array]:
    """Return non-negative `left` (rows × inner) and `right` (inner × columns) whose product is near `matrix`.

    `marginal` finds a sparse `right` and integrates out a smooth `left`; `prior` generates each factor with
    a network; `direct` fits their entries with a smoothness penalty; `nmf` is scikit-learn's.
    `inner` defaults to the smaller dimension.
    """
    if matrix.ndim != 2 or not 2 <= min(matrix.shape) <= max(*matrix.shape, inner or 0) <= MAX_SIZE:
        shape = "×".join(map(str, matrix.shape))
        raise NlosError(f"expected a matrix with dimensions of 2 to {MAX_SIZE}, not {shape}")
    if not np.isfinite(matrix).all() or matrix.min() < 0 or matrix.max() == matrix.min():
        raise NlosError("the matrix must be finite, non-negative and not constant")
    if method not in METHOD_TITLES:
        raise NlosError(f"method is {method!r}; expected one of {', '.join(METHOD_TITLES)}")
    inner, mean = inner or min(matrix.shape), float(matrix.mean())
    target = (matrix / mean).astype(np.float32)
    if method == "nmf":
        model = NMF(inner, init="random", max_iter=min(steps, 500), random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit_transform(target) * mean, model.components_
    torch.manual_seed(seed)
    recipe: MarginalMatrixRecipe | _ProductRecipe
    if method == "marginal":
        recipe = MarginalMatrixRecipe(torch.tensor(target), inner, steps)
    else:
        recipe = _ProductRecipe(torch.tensor(target), inner, method == "prior", steps)
    train_recipe(recipe, seed, method)
    left, right = (factor.detach().numpy() for factor in recipe.generate_factors())
    return left * mean / inner, right


class _FreeEntries(nn.Module):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.entries = nn.Parameter(0.1 * torch.randn(1, 1, *shape))

    def forward(self) -> Tensor:
        return self.entries


def _build_generator(shape: tuple[int, int]) -> nn.Module:
    seed_shape = (16, *(math.ceil(size / 16) for size in shape))
    return Generator(seed_shape, (32, 32, 32, 16, 1), (1, 2, 3, 4), with_coordinates=range(1, 5))


def _compute_total_variation(matrix: Tensor) -> Tensor:
    return matrix.diff(dim=0).abs().mean() + matrix.diff(dim=1).abs().mean()


class _ProductRecipe(Recipe):
    target: Tensor

    def __init__(self, target: Tensor, inner: int, use_prior: bool, step_count: int) -> None:
        super().__init__()
        self.step_count, self._use_prior = step_count, use_prior
        self.register_buffer("target", target)
        self._shapes = (len(target), inner), (inner, target.shape[1])
        self.generators = nn.ModuleList(
            (_build_generator if use_prior else _FreeEntries)(s) for s in self._shapes
        )
        self.optimizers = [torch.optim.Adam(self.parameters(), 1e-3 if use_prior else 1e-2, fused=True)]

    def generate_factors(self) -> list[Tensor]:
        pairs = zip(self.generators, self._shapes, strict=True)
        return [generator()[0, 0, :height, :width].exp() for generator, (height, width) in pairs]

    def compute_loss(self, step: int) -> Tensor:
        left, right = self.generate_factors()
        residual = left @ right / len(right) - self.target
        loss = _compute_total_variation(residual) + POINTWISE_WEIGHT * residual.abs().mean()
        if self._use_prior:
            return loss
        return loss + SMOOTHNESS_WEIGHT * (_compute_total_variation(left) + _compute_total_variation(right))
