"""The Gaussian model of every change of the cells that is not a hidden person.

The covariance is the cells' own variance plus one variance component per `NuisanceGroup`. Each component's
variance is estimated online with MacKay's fixed-point rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from nlos_perception.arrays import Array


@dataclass(frozen=True, eq=False)
class NuisanceGroup:
    """Patterns whose amplitudes are zero-mean Gaussian with one common standard deviation."""

    name: str  # identifies the learned variance from frame to frame
    patterns: Array  # k × n
    prior_std: float = 1.0
    # Bounds of the learned standard deviation. If `max_std` is None, `prior_std` is used and not learned.
    min_std: float = 0.0
    max_std: float | None = None
    # n × n correlation of an amplitude that varies from cell to cell. It makes the covariance dense, at a
    # cost of O(n³). Groups that share one array are faster.
    correlation: Array | None = None
    is_independent: bool = False  # each cell has its own amplitude
    prior_weight: float = 2.0  # degrees of freedom that `prior_std` counts as


class NoiseCovariance:
    """A factorized covariance. Its inverse is `diag(weights) + sign * factor.T @ factor`."""

    def __init__(self, variance: Array, groups: Sequence[NuisanceGroup], stds: Sequence[float]) -> None:
        """A cell whose `variance` is infinite is ignored."""
        self.groups = groups
        self.stds = stds
        self.is_valid = np.isfinite(variance)
        shared_rows: list[Array] = [np.zeros((0, len(variance)), np.float32)]
        fields: dict[int, tuple[Array, list[Array]]] = {}
        for group, std in zip(groups, stds, strict=True):
            rows = group.patterns * std
            if group.is_independent:
                variance = variance + np.square(rows).sum(0)
            elif group.correlation is None:
                shared_rows.append(rows)
            else:
                fields.setdefault(id(group.correlation), (group.correlation, []))[1].append(rows)
        self.cell_variance = np.where(self.is_valid, variance, 0)
        patterns = np.concatenate(shared_rows, dtype=float)
        if fields:
            covariance = patterns.T @ patterns
            for correlation, field_rows in fields.values():
                rows = np.concatenate(field_rows, dtype=np.float32)
                covariance += rows.T @ rows * correlation
            if not self.is_valid.all():
                covariance *= np.outer(self.is_valid, self.is_valid)
            covariance.flat[:: len(variance) + 1] += np.where(self.is_valid, variance, 1)
            self.weights = np.zeros(len(variance))
            self.factor = invert_cholesky(covariance) * self.is_valid
            self.sign = 1.0
        else:
            # Woodbury identity.
            self.weights = 1 / variance
            weighted = patterns * self.weights
            self.factor = invert_cholesky(weighted @ patterns.T + np.eye(len(patterns))) @ weighted
            self.sign = -1.0

    def apply_precision(self, values: Array) -> Array:
        """Multiply `values` (… × n) by the inverse covariance."""
        return np.asarray(values * self.weights + self.sign * (values @ self.factor.T) @ self.factor)

    def compute_precision_diagonal(self) -> Array:
        return np.asarray(self.weights + self.sign * np.einsum("kn,kn->n", self.factor, self.factor))


class NuisanceModel:
    """Learns the standard deviation of each `NuisanceGroup` from changes that contain no person."""

    def __init__(self) -> None:
        self._energies: dict[str, float] = {}
        self._degrees_of_freedom: dict[str, float] = {}

    def get_std(self, group: NuisanceGroup) -> float:
        if group.max_std is None:
            return group.prior_std
        energy = self._energies.get(group.name, 0.0) + group.prior_weight * group.prior_std**2
        degrees_of_freedom = self._degrees_of_freedom.get(group.name, 0.0) + group.prior_weight
        return min(max(float(energy / degrees_of_freedom) ** 0.5, group.min_std), group.max_std)

    def build_covariance(self, variance: Array, groups: Sequence[NuisanceGroup]) -> NoiseCovariance:
        return NoiseCovariance(variance, groups, [self.get_std(group) for group in groups])

    def update_variances(
        self, covariance: NoiseCovariance, weighted_change: Array, sample_weight: float, decay: float
    ) -> None:
        """Add one sample of `covariance.apply_precision(change)`, after scaling older ones by `decay`."""
        groups = [pair for pair in zip(covariance.groups, covariance.stds, strict=True) if pair[0].max_std]
        diagonal = covariance.compute_precision_diagonal()
        correlations = {id(g.correlation): g.correlation for g, _ in groups if g.correlation is not None}
        factor = covariance.factor.astype(np.float32)
        precision = factor.T @ factor if correlations else factor
        products = {key: precision * correlation for key, correlation in correlations.items()}
        for group, std in groups:
            patterns = group.patterns.astype(np.float32)
            projected = patterns * weighted_change.astype(np.float32)
            if group.is_independent:
                energy = np.square(projected).sum()
                trace = np.square(patterns).sum(0) @ diagonal
            elif group.correlation is None:
                energy = np.square(projected.sum(1)).sum()
                trace = np.vdot(covariance.apply_precision(group.patterns), group.patterns)
            else:
                energy = np.vdot(projected @ group.correlation, projected)
                trace = np.vdot(patterns @ products[id(group.correlation)], patterns)
            for sums, value in (self._energies, std**4 * energy), (self._degrees_of_freedom, std**2 * trace):
                sums[group.name] = decay * sums.get(group.name, 0.0) + sample_weight * max(float(value), 0.0)


def invert_cholesky(matrix: Array) -> Array:
    """Return the inverse of the lower Cholesky factor of a positive definite `matrix`."""
    if not len(matrix):
        return matrix
    lower, error_code = lapack.dpotrf(matrix, lower=True)
    if error_code:
        raise np.linalg.LinAlgError(f"leading minor {error_code} of the covariance is not positive definite")
    return np.asarray(lapack.dtrtri(lower, lower=True, overwrite_c=True)[0])
