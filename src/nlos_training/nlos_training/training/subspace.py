"""Estimates, from renders, the `SignalSubspace` that the runtime fits to each frame."""

from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import Site
from nlos_perception.trained.subspace import SignalSubspace
from nlos_training.render.batches import POSITIONS_PER_OBJECT, Batch
from nlos_training.render.interior import FLASHLIGHT

MODE_COUNT, FLICKER_MODE_COUNT, TEMPLATE_COUNT = 56, 10, 400
# No value lies just below 1: faint lamps are hard to distinguish from none, so they must not be relied on.
FLASHLIGHT_FRACTIONS = (0.0, 0.15, 0.35, 0.6, 1.0)
# The statistics have converged at this number of scenes.
MAX_SCENES = 250
# Cells above this multiple of the median intensity lie in the flashlight's spot, and saturate.
SATURATION_RATIO = 4.0


def compute_light_gains(empty_radiance: Array, flashlight_fraction: float) -> Array:
    """Return the gains of flashlight and lamps that give the median cell this `flashlight_fraction`."""
    median = np.median(empty_radiance, 0)
    fractions = np.array([flashlight_fraction, 1 - flashlight_fraction]) if median.all() else median > 0
    return np.asarray(fractions / np.maximum(median, 1e-30), np.float32)


def apply_lighting(batch: Batch, flashlight_fraction: float) -> tuple[Array, Array, Array]:
    """Return the empty scene's intensity, the flashlight's fraction of it, and each object's log change."""
    gains = compute_light_gains(batch.empty, flashlight_fraction)
    intensity = np.maximum(batch.empty @ gains, 1e-4)
    flicker_pattern = batch.empty[:, FLASHLIGHT] * gains[FLASHLIGHT] / intensity
    return intensity, flicker_pattern, np.log1p(np.maximum(batch.change @ gains / intensity, -0.9))


def get_search_mask(site: Site, batch: Batch) -> Array:
    """Return which placements are of a known class and inside the search area."""
    # Objects are moved off the walls, which may put them just outside a narrow search area.
    margin = 0.02 * site.corner.width
    mask: Array = (batch.labels < len(site.objects)) & site.is_in_search_area(batch.positions, margin)
    return mask


def estimate_subspace(site: Site, batches: Sequence[Batch], cell_areas_px: Array) -> SignalSubspace:
    """Compute the principal components of the changes, weighting each cell by its area in the image."""
    batches, fractions = batches[:MAX_SCENES], _list_flashlight_fractions(batches[0])
    candidates = np.flatnonzero(np.concatenate([get_search_mask(site, batch) for batch in batches]))
    if not len(candidates):
        raise NlosError("search_area: no object fits inside it; is it too close to a wall?")
    # Take one position of each object before any second one, for the greatest variety of objects.
    template_indices = np.resize(sorted(candidates, key=lambda i: i % POSITIONS_PER_OBJECT), TEMPLATE_COUNT)
    cell_count = len(cell_areas_px)
    root_weight = np.sqrt(cell_areas_px / cell_areas_px.mean())
    gram = np.zeros((cell_count, cell_count))
    empty_log_intensity, flicker_statistics, template_changes = [], [], []
    for fraction in fractions:
        intensity, _, changes = map(
            np.array, zip(*[apply_lighting(b, fraction) for b in batches], strict=True)
        )
        empty_log_intensity.append(np.log(intensity).mean(0))
        changes = remove_gain(changes, (intensity < SATURATION_RATIO)[:, None]).reshape(-1, cell_count)
        template_changes.append(changes[template_indices])
        normalized = changes[::3] * root_weight
        normalized /= np.sqrt((normalized**2).mean(1, keepdims=True)) + 1e-12
        gram += normalized.T @ normalized / len(normalized) / len(fractions)
        # A light that appears to be off may only be faint, so its flicker is always modelled.
        nearby_fractions = np.clip(fraction + np.linspace(-0.15, 0.15, len(batches)), 0.05, 0.95)
        patterns = [apply_lighting(*pair)[1] for pair in zip(batches, nearby_fractions, strict=True)]
        flicker_statistics.append(_summarize_flicker(np.array(patterns)))

    eigenvalues, eigenvectors = (part[..., ::-1][..., :MODE_COUNT] for part in np.linalg.eigh(gram))
    mode_std = np.sqrt(np.maximum(eigenvalues, 1e-9))
    basis = eigenvectors * mode_std / root_weight[:, None]
    templates = (np.array(template_changes) * root_weight) @ (eigenvectors / mode_std)
    arrays = [basis, fractions, empty_log_intensity, *zip(*flicker_statistics, strict=True), templates]
    return SignalSubspace(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def remove_gain(changes: Array, valid: Array) -> Array:
    """Subtract the mean over the `valid` cells, which is indistinguishable from a change of exposure."""
    mean = (changes * valid).sum(-1, keepdims=True) / valid.sum(-1, keepdims=True)
    centred: Array = (changes - mean) * valid
    return centred


def _list_flashlight_fractions(batch: Batch) -> tuple[float, ...]:
    has_flashlight, has_lamps = np.median(batch.empty, 0) > 0
    if not (has_flashlight or has_lamps):
        raise NlosError("no light reaches what the camera sees; check `flashlight` and `lamps`")
    return FLASHLIGHT_FRACTIONS if has_flashlight and has_lamps else (float(has_flashlight),)


def _summarize_flicker(patterns: Array) -> tuple[Array, Array, Array]:
    """Return the mean of scenes × cells, its principal components, and the residual standard deviation."""
    patterns = patterns - np.median(patterns, 1, keepdims=True)
    mean = patterns.mean(0)
    # Clip the spot's rim, which varies far more than the rest: it is modelled as noise, not by modes.
    limit = 3 * np.median(patterns.std(0))
    _, singular_values, vectors = np.linalg.svd(np.clip(patterns - mean, -limit, limit), full_matrices=False)
    modes = np.zeros((len(mean), FLICKER_MODE_COUNT))
    modes[:, : len(vectors)] = (vectors.T * singular_values / np.sqrt(len(patterns)))[:, :FLICKER_MODE_COUNT]
    return mean, modes, np.sqrt(np.maximum(patterns.var(0) - (modes**2).sum(1), 0))
