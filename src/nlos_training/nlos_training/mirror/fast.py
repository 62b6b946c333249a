"""The default recipe of blind factorization: a linear generator, with the transport marginalized.

A frame is z = T x, for an unknown transport T and hidden image x. With c the frame's singular coefficients,
the image is W c + b, made non-negative by `sharpen_logits`, and W and b minimise

    −log ∫ p(c | T, x) p(T) dT  +  Σ weight · prior(x).

`PRIOR_WEIGHTS` lists the priors. Several candidates for W are optimized in parallel.
The generator needs only one frame's coefficients, so it also serves the live node.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.arrays import Array
from nlos_training.mirror import priors
from nlos_training.mirror.decomposition import Decomposition
from nlos_training.mirror.frame_generator import FrameGenerator, sharpen_logits
from nlos_training.mirror.loop import Recipe
from nlos_training.mirror.priors import GRID_SIZE, Priors, average, orthonormalize
from nlos_training.mirror.soap import Soap


class Stage(NamedTuple):
    fraction: float  # of the steps
    annealing: tuple[float, float]  # at its start and end: 0 is coarse, 1 is fine
    candidate_count: int
    row_count: int  # frames × channels per candidate and step


# The first stage has one candidate per centroid estimate. Later stages keep the best candidates.
STAGES = (Stage(0.12, (0.0, 0.7), 6, 150), Stage(0.38, (0.4, 0.9), 1, 300), Stage(0.5, (0.9, 1.0), 1, 600))
STEP_COUNT = 1000
LEARNING_RATE = 0.25
# Pairs of adjacent camera pixels in a minibatch.
PAIRS_PER_STEP = 384
# From coarse to fine: the singular value below which data count as noise, and the generator's blur.
NOISE_SCHEDULE = (0.25, 0.002)
HORIZONTAL_BLUR_PX = (3.7, 0.85)
VERTICAL_BLUR_PX = (11.0, 0.85)
# The noise floors at which a recording's quality is 1 and 0.
CLEAN_FLOOR, NOISY_FLOOR = 0.003, 0.05
NOISY_EXTRA_BLUR_PX = 0.5
# Each prior's weight: coarse, fine for a noisy recording, and fine for a clean one. Priors that sharpen a
# clean image would hallucinate shapes in a noisy one.
PRIOR_WEIGHTS = {
    "brightness": (0.3, 0.3, 0.3),  # the image's sum is proportional to the frame's brightness
    "centroid": (0.7, 0.03, 0.03),  # its centroid follows the candidate's initial estimate
    "light": (0.35, 0.15, 0.15),  # minimum total intensity
    "variation": (0.3, 0.3, 0.3),  # total variation
    "sparsity": (0.6, 0.4, 2.0),  # bright objects on a dark background
    "transience": (0.02, 0.02, 1.5),  # each pixel is dark in most frames
    "evenness": (0.1, 0.01, 2.5),  # lit pixels have similar intensities
    "border": (0.9, 0.9, 1.1),  # low intensity at the border
    "flow": (0.6, 1.6, 1.6),  # optical flow explains the frame differences
    "shadows": (0.7, 2.0, 4.5),  # adjacent camera pixels see the same occluders, shifted
    "edges": (0.1, 0.01, 4.0),  # each camera pixel's response has sparse gradients
}


class Minibatch(NamedTuple):
    """Random frames, drawn separately for each candidate. A row is one channel of one frame."""

    video: Tensor  # candidates × frames × channels × pixels
    next_video: Tensor  # the successors of every second frame
    shading: Tensor  # candidates × rows × rank: the coefficients, less their mean
    brightness: Tensor  # candidates × rows, likewise


class VideoDifferences(NamedTuple):
    """The differences of a generated video's rows from its mean, weighted by the falloff."""

    mean_image: Tensor  # candidates × 1 × pixels
    total: Tensor  # candidates × rows: the sum over pixels
    moments: Tensor  # candidates × rows × 2: the first moments in x and y
    residual: Tensor  # candidates × rows × pixels: with the total projected out


def _interpolate_log(endpoints: tuple[float, float], fraction: float) -> float:
    return float(endpoints[0] * (endpoints[1] / endpoints[0]) ** fraction)


class FastRecipe(Recipe):
    inputs: Tensor
    singular_values: Tensor
    pairs: Tensor
    gain_direction: Tensor
    centroids: Tensor
    log_scale: Tensor
    scores: Tensor

    def __init__(self, decomposition: Decomposition, size: int, steps: int | None) -> None:
        super().__init__()
        self.step_count = steps or STEP_COUNT
        self._size, self._noise_floor = size, decomposition.noise_floor
        coefficients, values = decomposition.coefficients, decomposition.singular_values
        self._stage_ends = np.cumsum([stage.fraction for stage in STAGES]) * self.step_count
        self.priors = Priors()
        # 0 for a noisy recording, 1 for a clean one.
        log_floors = np.log([CLEAN_FLOOR, NOISY_FLOOR])
        self._quality = float(np.interp(math.log(self._noise_floor + 1e-12), log_floors, (1, 0)))
        # The flow prior is less reliable when the motion between frames is large.
        fine_coefficients = coefficients[..., 4:12]
        self._flow_weight, self._flow_offset = (
            float(np.interp(np.mean(fine_coefficients[1:] * fine_coefficients[:-1]), (0.6, 0.9), endpoints))
            for endpoints in ((0.45, 1), (0.3, 0.2))
        )
        frames, channels, width = coefficients.shape
        self._rank, count = width - 1, len(decomposition.centroids)
        # Constant inputs generate the static part of the image: one shared, and one per channel.
        constants = np.broadcast_to(
            np.c_[np.ones(channels), np.eye(channels)], (frames, channels, channels + 1)
        )
        constant_buffers = {
            "inputs": np.concatenate([coefficients, constants], 2),
            "singular_values": np.sqrt((values**2 - self._noise_floor**2).clip(1e-8)),
            # The direction of a pure brightness change.
            "gain_direction": np.einsum("tc,tck->k", coefficients[..., -1], coefficients[..., :-1]),
            "pairs": np.concatenate([decomposition.neighbours[:1] / values, decomposition.neighbours]),
        }
        for name, array in constant_buffers.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.register_buffer("centroids", torch.tensor(decomposition.centroids, dtype=torch.float32))
        self.register_buffer("log_scale", torch.zeros(count))
        self.register_buffer("scores", torch.zeros(count))
        self.matrices = nn.Parameter(0.001 * torch.randn(count, self.inputs.shape[2], GRID_SIZE**2))
        self.optimizers = [Soap(self.matrices, LEARNING_RATE)]
        # A short recording cannot fill a minibatch, so spend the time on more candidates.
        max_rows = channels * (3 * frames // 4)
        min_candidates = math.ceil(STAGES[-1].row_count / max_rows)
        self._stages = [
            stage._replace(
                candidate_count=min(count, max(stage.candidate_count, min_candidates)),
                row_count=min(stage.row_count, max_rows),
            )
            for stage in STAGES
        ]
        self._annealing, self._stage = 1.0, self._stages[-1]

    def run_step(self, step: int) -> float:
        stage_index = int(np.searchsorted(self._stage_ends[:-1], step, "right"))
        if stage_index and step == math.ceil(self._stage_ends[stage_index - 1]):
            self._sort_candidates(self._stages[stage_index - 1].candidate_count)
        self._stage = self._stages[stage_index]
        progress = 1 - (self._stage_ends[stage_index] - step) / (self._stage.fraction * self.step_count)
        self._annealing = float(np.interp(progress, (0, 0.75), self._stage.annealing))
        self.optimizers[0].param_groups[0].update(
            lr=LEARNING_RATE * min(1, 4 * (1 - progress) + 0.02), count=self._stage.candidate_count
        )
        super().run_step(step)
        return float(self.scores[: self._stage.candidate_count].min())

    def compute_loss(self, step: int) -> Tensor:
        batch, count = self._sample_minibatch(), self._stage.candidate_count
        differences = self._compute_differences(batch.video)
        # Brightness measures the total intensity; the other coefficients measure its distribution.
        likelihood = priors.compute_marginal_likelihood(
            self.priors.modes,
            differences.residual,
            batch.shading * self.singular_values,
            self._get_noise_level(),
            self.log_scale[:count],
        )
        terms = self._compute_moment_priors(batch, differences)
        terms |= self._compute_image_priors(batch, differences.mean_image, likelihood.log_gain)
        terms |= self._compute_transport_priors(batch, differences, likelihood.transport)
        losses = likelihood.negative_log_likelihood + sum(
            self._get_prior_weight(name) * term for name, term in terms.items()
        )
        self.log_scale[:count] -= (0.05 * likelihood.scale_gradient).nan_to_num().clamp(-0.02, 0.02)
        self.scores[:count].lerp_(losses.detach().nan_to_num(100, 100, 100), max(0.03, 1 / (step + 1)))
        return losses.sum()

    def _sample_minibatch(self) -> Minibatch:
        """Draw a stratified sample of frames for each candidate."""
        count, channels = self.inputs.shape[:2]
        frame_count = self._stage.row_count // channels
        jitter = torch.rand(self._stage.candidate_count, frame_count, device=self.inputs.device)
        positions = (torch.arange(frame_count).to(jitter) + jitter) * (count - 1) / frame_count
        frames = positions.long().clamp(max=count - 2)
        inputs, weights = self.inputs[frames], self._compute_weights()
        rows = torch.cat([inputs, self.inputs[frames[:, ::2] + 1]], 1).flatten(1, 2)
        logits = sharpen_logits(rows @ weights, self.priors.coarse_modes, self._quality)
        images = nn.functional.softplus(logits) + 1e-9
        video, next_video = images.unflatten(1, (-1, channels)).tensor_split([frame_count], 1)
        centred = (inputs - inputs.mean(1, keepdim=True)).flatten(1, 2)
        return Minibatch(video, next_video, centred[..., : self._rank], centred[..., self._rank])

    def _compute_differences(self, video: Tensor) -> VideoDifferences:
        mean_image = video.mean(1, keepdim=True)
        differences = (video - mean_image).flatten(1, 2) * self.priors.falloff
        total, mean_image = differences.sum(2), mean_image.mean(2)
        fractions = nn.functional.normalize(mean_image * self.priors.falloff, p=1, dim=2)
        return VideoDifferences(
            mean_image, total, differences @ self.priors.positions, differences - total[..., None] * fractions
        )

    def _compute_moment_priors(self, batch: Minibatch, differences: VideoDifferences) -> dict[str, Tensor]:
        """Each is log(1 − correlation), with an offset that bounds it from below."""
        # Candidates × 2 × rows: the centroid's trajectory, orthogonalized against the brightness.
        estimated, initial = (
            torch.stack(orthonormalize([batch.brightness, *plane.unbind(2)])[1:], 1)
            for plane in (differences.moments, batch.shading @ self.centroids[: self._stage.candidate_count])
        )
        return {
            "brightness": (1.02 - torch.cosine_similarity(differences.total, batch.brightness)).log(),
            "centroid": (1.03 - 2 * average((estimated @ initial.mT).square())).log(),
        }

    def _compute_image_priors(
        self, batch: Minibatch, mean_image: Tensor, log_gain: Tensor
    ) -> dict[str, Tensor]:
        """All are invariant to the video's scale."""
        level, before = average(mean_image), batch.video[:, ::2]
        relative = batch.video / level[:, None, None, None]
        power = relative.square().mean(2) + 4e-4  # of all channels together
        lightness, grey = power.sqrt(), relative.mean(2) + 0.02
        return {
            "light": level.log() + log_gain,
            "variation": priors.compute_total_variation(before).log() + log_gain,
            "sparsity": average(lightness.sqrt()).log() - average(lightness).log() / 2,
            "transience": (average(grey.sqrt()) / average(grey.mean(1).sqrt())).log(),
            "evenness": (average(lightness * power) * average(lightness) / average(power).square()).log(),
            "border": average(mean_image * self.priors.positions.pow(4).sum(1)) / level,
            "flow": self._flow_weight
            * (self.priors.compute_flow_residual(before, batch.next_video) + self._flow_offset).log(),
        }

    def _compute_transport_priors(
        self, batch: Minibatch, differences: VideoDifferences, transport: Tensor
    ) -> dict[str, Tensor]:
        pairs = self.pairs[:, torch.randint(self.pairs.shape[1], (PAIRS_PER_STEP,), device=transport.device)]
        exponent = _interpolate_log((1.5, 1.8), self._quality)
        emphasis = self.singular_values / (self.singular_values + self._get_noise_level()) ** exponent
        # A minibatch's coefficients are correlated by chance, so this needs a full regression.
        gram = batch.shading.mT @ batch.shading + 0.01 * torch.eye(self._rank, device=transport.device)
        images = torch.linalg.solve(gram, batch.shading.mT) @ differences.residual
        return {
            "shadows": priors.compute_shadow_shift_loss(
                transport.unflatten(2, (GRID_SIZE, GRID_SIZE)), images, pairs, emphasis, self.gain_direction
            ),
            "edges": priors.compute_edge_sparsity(pairs[0, : PAIRS_PER_STEP // 2] @ transport),
        }

    @torch.no_grad()
    def build_generator(self) -> FrameGenerator:
        """Return the generator of the best candidate."""
        weights = self._compute_weights().cpu()[int(self.scores[: self._stage.candidate_count].argmin())]
        linear, shared, per_channel = weights.split([self._rank + 1, 1, self.inputs.shape[1]])
        generator = FrameGenerator(
            linear, shared + per_channel, self.priors.coarse_modes.cpu(), self._quality
        )
        generator.fit_crop(self.inputs[:: 1 + len(self.inputs) // 500, :, : self._rank + 1].cpu(), self._size)
        return generator

    @torch.no_grad()
    def generate_video(self, frames: Array) -> Array:
        generator, inputs = self.build_generator(), self.inputs.cpu()[frames, :, : self._rank + 1]
        return torch.cat([generator(batch) for batch in inputs.split(256)]).numpy()

    def _get_prior_weight(self, prior: str) -> float:
        coarse, noisy, clean = PRIOR_WEIGHTS[prior]
        return _interpolate_log((coarse, _interpolate_log((noisy, clean), self._quality)), self._annealing)

    def _get_noise_level(self) -> float:
        return math.hypot(_interpolate_log(NOISE_SCHEDULE, self._annealing), self._noise_floor)

    def _compute_weights(self) -> Tensor:
        """Return each input's linear image: candidates × inputs × pixels."""
        axis, extra = torch.arange(GRID_SIZE).to(self.matrices), NOISY_EXTRA_BLUR_PX * (1 - self._quality)
        sigmas = [
            _interpolate_log(px, self._annealing) + extra for px in (VERTICAL_BLUR_PX, HORIZONTAL_BLUR_PX)
        ]
        kernels = (torch.exp(-(((axis[:, None] - axis) / sigma) ** 2) / 2) for sigma in sigmas)
        vertical, horizontal = map(nn.functional.normalize, kernels)
        # Weak coefficients are faded in as the noise level falls.
        gates = self.singular_values / (self.singular_values + 0.02 + 0.7 * self._get_noise_level())
        others = self.matrices.shape[1] - self._rank
        gates = nn.functional.pad(gates / gates[0], (0, others), value=1)
        matrices, centroids = (
            part[: self._stage.candidate_count] for part in (self.matrices, self.centroids)
        )
        weights = (
            vertical @ (matrices * gates[:, None]).unflatten(2, (GRID_SIZE, GRID_SIZE)) @ horizontal.T
        ).flatten(2)
        # Initialize with one blob at the estimated centroid, so that the image does not start folded.
        blob = nn.functional.pad(2 * centroids @ self.priors.positions.T, (0, 0, 0, others))
        blob[:, self._rank + 1] = -3 * self.priors.positions.square().sum(1)
        return torch.add(weights, blob, alpha=1 - self._annealing)

    @torch.no_grad()
    def _sort_candidates(self, count: int) -> None:
        """Sort the first `count` candidates by score, and reset the optimizer."""
        order = self.scores[:count].nan_to_num(math.inf).argsort()
        for values in (self.matrices, self.centroids, self.log_scale, self.scores):
            values[:count] = values[order]
        self.optimizers[0].state.clear()
