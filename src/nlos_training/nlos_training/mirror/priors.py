"""Priors on the hidden video and the transport. Each loss is computed for a stack of candidates.

Videos are candidates × frames × channels × pixels, on a square grid; lower is better.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

GRID_SIZE = 20
MODE_COUNT = 128
# The number of low-frequency modes that the clutter is assumed to resolve.
COARSE_MODE_COUNT = 64
# The variance of the difference between the responses to two hidden pixels is their distance to this
# power. Straight shadow edges at random positions give 1, and smooth shading gives 2.
VARIOGRAM_EXPONENT = 1.0
# Horizontal distances are scaled by this, because the initialization aligns the widest motion with x.
ANISOTROPY = 1.4
# A planar source's contribution falls toward its edges as exp(-FALLOFF × radius²).
FALLOFF = 0.55
FLOW_WINDOW_PX = 3.2


def average(values: Tensor) -> Tensor:
    """Return the mean of each candidate."""
    return values.flatten(1).mean(1)


def orthonormalize(vectors: list[Tensor]) -> list[Tensor]:
    """Gram-Schmidt along the last axis."""
    basis: list[Tensor] = []
    for vector in vectors:
        for unit in basis:
            vector = vector - (vector * unit).sum(-1, keepdim=True) * unit
        basis.append(nn.functional.normalize(vector, dim=-1))
    return basis


@dataclass
class Likelihood:
    negative_log_likelihood: Tensor
    log_gain: Tensor  # the gain that scales the video to the data
    scale_gradient: Tensor  # with respect to `log_scale`
    transport: Tensor  # candidates × rank × pixels: the posterior mean, in the singular basis


def compute_marginal_likelihood(
    modes: Tensor, differences: Tensor, coefficients: Tensor, noise: float, log_scale: Tensor
) -> Likelihood:
    """Return the likelihood of `coefficients` given the video's `differences`, marginalizing the transport.

    Each camera pixel's transport is a Gaussian random field over the hidden image. Integrating it out
    leaves a divergence between two frame covariances. A maximum a posteriori transport would instead
    favour scrambled videos, which explain the data with a smaller norm.

    With Y the coefficients over the noise (rows × rank), X the video in the field's modes (rows × modes)
    and G = XᵀX + I, the posterior mean is M = G⁻¹XᵀY, and the loss, up to terms in Y alone, is
    log det G + trace G⁻¹ + ‖M‖² + ‖Y − XM‖².
    """
    coefficients = coefficients / (noise * coefficients.shape[1] ** 0.5)
    features = differences @ modes
    scale = coefficients.norm(dim=(1, 2)) / features.norm(dim=(1, 2)) * log_scale.exp()
    features = features * scale[:, None, None]
    mode_count = modes.shape[1]
    identity = torch.eye(mode_count, device=coefficients.device, dtype=torch.float64)
    cholesky = torch.linalg.cholesky_ex((features.mT @ features).double() + identity)[0]
    whitener = torch.linalg.solve_triangular(cholesky, identity, upper=False).float()
    inverse = whitener.mT @ whitener
    weights = whitener.mT @ (whitener @ (features.mT @ coefficients))
    log_determinant = 2 * cholesky.diagonal(dim1=1, dim2=2).log().sum(1).float()
    effective_rank = mode_count - inverse.diagonal(dim1=1, dim2=2).sum(1)
    power, squared_norm = coefficients.square().sum(1), weights.square().sum((1, 2))
    signal_rank = (power / (1 + power)).sum(1)
    negative_log_likelihood = (
        log_determinant
        - effective_rank
        + squared_norm
        + (coefficients - features @ weights).square().sum((1, 2))
        - power.log1p().sum(1)
    )
    # The gain's gradient follows the log determinant, so that scaling the video lowers no other term.
    log_gain = scale.log() - (log_determinant - log_determinant.detach()) / (
        2 * effective_rank.detach().clamp(min=0.1)
    )
    gradient = (
        2
        * (mode_count - 2 * (mode_count - effective_rank) + inverse.square().sum((1, 2)) - squared_norm)
        / signal_rank
    )
    return Likelihood(
        negative_log_likelihood / signal_rank, log_gain, gradient.detach(), (modes @ weights).mT
    )


class Priors(nn.Module):
    positions: Tensor
    falloff: Tensor
    modes: Tensor
    coarse_modes: Tensor
    windows: Tensor

    def __init__(self) -> None:
        super().__init__()
        axis = (torch.arange(GRID_SIZE) + 0.5) * 2 / GRID_SIZE - 1
        positions = torch.cartesian_prod(axis, axis).flip(1)
        stretched = positions * torch.tensor([ANISOTROPY, 1])
        centring = torch.eye(GRID_SIZE**2) - 1 / GRID_SIZE**2
        values, vectors = torch.linalg.eigh(
            -centring @ torch.cdist(stretched, stretched) ** VARIOGRAM_EXPONENT @ centring
        )
        interior = torch.arange(GRID_SIZE - 2)
        window = torch.exp(-(((interior[::4, None] + 0.5 - interior) / FLOW_WINDOW_PX) ** 2) / 2)
        self.register_buffer("positions", positions)
        self.register_buffer("falloff", torch.exp(-FALLOFF * positions.square().sum(1)))
        self.register_buffer("modes", vectors[:, -MODE_COUNT:] * (values[-MODE_COUNT:] / values[-1]).sqrt())
        coarse_modes = (
            nn.functional.pad(vectors[:, -COARSE_MODE_COUNT:], (0, 1), value=1) * self.falloff[:, None]
        )
        self.register_buffer("coarse_modes", torch.linalg.qr(coarse_modes)[0].contiguous())
        self.register_buffer("windows", torch.kron(window, window))

    def compute_flow_residual(self, before: Tensor, after: Tensor) -> Tensor:
        """Return the fraction of the frame difference that Lucas-Kanade optical flow does not explain."""
        total, change = (
            part.reshape(len(part), -1, GRID_SIZE, GRID_SIZE) for part in (after + before, after - before)
        )
        change = change[..., 1:-1, 1:-1].flatten(2)
        dy = (total[..., 2:, 1:-1] - total[..., :-2, 1:-1]).flatten(2)
        dx = (total[..., 1:-1, 2:] - total[..., 1:-1, :-2]).flatten(2)
        with torch.no_grad():
            products = ((dy, dy), (dx, dx), (dy, dx), (dy, change), (dx, change))
            yy, xx, xy, yt, xt = ((a * b) @ self.windows.T for a, b in products)
            damping = 0.01 * average(xx + yy)[:, None, None] + 1e-12
            yy, xx, interpolation = yy + damping, xx + damping, self.windows / self.windows.sum(0)
            determinant = xx * yy - xy * xy
            velocity = (
                (xx * yt - xy * xt) / determinant @ interpolation,
                (yy * xt - xy * yt) / determinant @ interpolation,
            )
        return average((change - velocity[0] * dy - velocity[1] * dx).abs()) / (average(change.abs()) + 1e-12)


def compute_shadow_shift_loss(
    transport: Tensor, images: Tensor, pairs: Tensor, weights: Tensor, gain_direction: Tensor
) -> Tensor:
    """Penalize adjacent camera pixels whose responses are not shifted copies of each other.

    `transport` is candidates × rank × one or two spatial axes.
    `images` is the video's regression on each coefficient. `pairs` holds the neighbours' means (unscaled,
    then scaled) and differences. `gain_direction` is the direction of a pure brightness change.
    """
    unscaled_mean, scaled_mean, difference = pairs
    gradients = torch.gradient(transport, dim=list(range(2, transport.ndim)))
    shifts = [unscaled_mean @ (gradient.flatten(2) @ images.mT * weights) for gradient in gradients]
    *nuisance, target = orthonormalize(
        [gain_direction * weights, scaled_mean * weights, difference * weights]
    )
    explained = sum((unit * target).sum(2).square() for unit in orthonormalize(nuisance + shifts)[2:])
    return average(torch.as_tensor(1.1 - explained).log())


def compute_edge_sparsity(responses: Tensor) -> Tensor:
    """Penalize responses (candidates × camera pixels × pixels) whose gradients are not sparse."""
    images = responses.unflatten(2, (GRID_SIZE, GRID_SIZE))
    power = images.diff(dim=2)[..., 1:].square() + images.diff(dim=3)[:, :, 1:].square()
    return average((power / (power.mean((2, 3), keepdim=True) + 1e-30) + 0.02).sqrt()).log()


def compute_total_variation(video: Tensor) -> Tensor:
    images = video.unflatten(3, (GRID_SIZE, GRID_SIZE))
    return average(images.diff(dim=3).abs()) + average(images.diff(dim=4).abs())
