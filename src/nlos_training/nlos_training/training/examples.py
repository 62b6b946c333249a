"""Training examples: the features that the runtime would compute for rendered objects, with their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from nlos_perception.arrays import Array
from nlos_perception.detection.site.recovery import SNAPSHOT_COUNT, compute_snapshot_features
from nlos_perception.tracking.locator import MAX_COUNT
from nlos_perception.trained.fit import DETECTION_THRESHOLD
from nlos_training.render.batches import OBJECTS_PER_SCENE, POSITIONS_PER_OBJECT, Batch
from nlos_training.training.sensor_model import Exposure

# The fraction of training examples that show two objects, labelled `unknown`.
PAIR_FRACTION = 0.04


class Table:
    """Base of dataclasses whose fields are arrays with one row per example."""

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))

    def select_rows(self, index: Array | slice) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    def to_tensors(self) -> list[torch.Tensor]:
        """Return the first three columns: the arguments of the network's `compute_loss`."""
        return [torch.from_numpy(column) for column in list(vars(self).values())[:3]]

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


@dataclass(frozen=True)
class Examples(Table):
    """For the locator."""

    features: Array
    xy: Array
    label: Array
    significance: Array
    source: Array  # index of the batch, and of the placement in it

    def select_detected(self, threshold: float = DETECTION_THRESHOLD) -> Self:
        return self.select_rows(self.significance > threshold)


@dataclass(frozen=True)
class Episodes(Table):
    """For the recovery network: snapshots of one object. The first snapshot is the background."""

    features: Array
    mean_change: Array
    is_empty: Array  # of the background, and of the newest snapshot


@dataclass(frozen=True)
class Crowds(Table):
    """For the counter: several objects at once. Only the first `count` rows of `xy` are valid."""

    features: Array
    xy: Array
    count: Array


def sample_examples(
    batch: Batch,
    batch_index: int,
    exposure: Exposure,
    rng: np.random.Generator,
    pair_label: int | None = None,
) -> Examples:
    """Return one example per placement. With `pair_label`, a few get a second object and that label."""
    changes, label = exposure.changes, batch.labels
    if pair_label is not None:
        is_pair = rng.random(len(label)) < PAIR_FRACTION
        changes = changes + is_pair[:, None] * np.roll(changes, POSITIONS_PER_OBJECT, 0)
        label = np.where(is_pair, pair_label, label)
    fit = exposure.fit
    solution = fit.solve_change(exposure.add_noise(changes, rng))
    return Examples(
        fit.compute_features(solution.coefficients, solution.noise),
        batch.positions.astype(np.float32),
        label,
        fit.compute_significance(solution.scores, solution.noise),
        np.c_[np.full(len(label), batch_index), np.arange(len(label))],
    )


def sample_episodes(exposure: Exposure, rng: np.random.Generator, count: int) -> Episodes:
    # The fit is linear, so episodes are mixed from coefficients. The last row is the empty scene.
    changes = np.vstack([exposure.changes, np.zeros_like(exposure.changes[:1])])
    solution = exposure.fit.solve_change(exposure.add_noise(changes, rng))
    empty_row = len(changes) - 1
    first_row = rng.integers(OBJECTS_PER_SCENE, size=(count, 1)) * POSITIONS_PER_OBJECT
    object_rows = first_row + rng.permuted(np.tile(np.arange(POSITIONS_PER_OBJECT), (count, 1)), axis=1)

    position_count = np.where(
        rng.random((count, 1)) < 0.3, rng.integers(1, 4, (count, 1)), POSITIONS_PER_OBJECT
    )
    rows = np.take_along_axis(object_rows, rng.integers(0, position_count, (count, SNAPSHOT_COUNT)), 1)
    is_occupied = rng.random(count) < 0.65
    has_left = is_occupied & (rng.random(count) < 0.25)
    rows[has_left[:, None] & (rng.random(rows.shape) < rng.uniform(0, 1.3, (count, 1)))] = empty_row
    rows[has_left, 1] = empty_row
    snapshots = solution.coefficients[rows]
    # A second, stationary object must not be mistaken for an occupied background.
    has_second = ~is_occupied & (rng.random(count) < 0.15)
    snapshots[has_second] += solution.coefficients[rng.integers(empty_row, size=(has_second.sum(), 1))]
    # A moving object is averaged into the background over several positions.
    weights = rng.dirichlet([1, 0.4, 0.2], count) * is_occupied[:, None]
    snapshots[:, 0] = np.einsum("ep,epk->ek", weights, solution.coefficients[object_rows[:, -3:]])

    features, magnitude = compute_snapshot_features(exposure.fit, snapshots, solution.noise[rows[:, 1]])
    mean_change = (snapshots.mean(1) / magnitude).astype(np.float32)
    return Episodes(
        features.astype(np.float16), mean_change, np.c_[~is_occupied, has_left].astype(np.float32)
    )


def sample_crowds(batch: Batch, exposure: Exposure, rng: np.random.Generator, count: int) -> Crowds:
    """Return up to `count` groups of 1 to MAX_COUNT objects that do not overlap. Their changes are added."""
    objects = rng.permuted(np.tile(np.arange(OBJECTS_PER_SCENE), (count, 1)), axis=1)[:, :MAX_COUNT]
    rows = objects * POSITIONS_PER_OBJECT + rng.integers(POSITIONS_PER_OBJECT, size=objects.shape)
    is_present = np.arange(MAX_COUNT) <= rng.integers(MAX_COUNT, size=(count, 1))
    xy = batch.positions.astype(np.float32)[rows]
    radius = np.array([placement.size[:2] for placement in batch.placements]).mean(1)[rows] / 2
    gaps = np.linalg.norm(xy[:, :, None] - xy[:, None], axis=-1) - radius[:, :, None] - radius[:, None]
    has_overlap = np.triu((gaps < 0) & is_present[:, None], 1).any((1, 2))
    fit = exposure.fit
    solution = fit.solve_change(
        exposure.add_noise((exposure.changes[rows] * is_present[..., None]).sum(1), rng)
    )
    # An object that is undetectable alone cannot be counted.
    significance = fit.compute_significance(
        fit.solve_change(exposure.changes).scores, np.median(solution.noise)
    )
    is_countable = ((significance[rows] > DETECTION_THRESHOLD) | ~is_present).all(1)
    crowds = Crowds(fit.compute_features(solution.coefficients, solution.noise), xy, is_present.sum(1))
    return crowds.select_rows(~has_overlap & is_countable)
