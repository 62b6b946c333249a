"""Scores of a trained locator on held-out renders, and the coverage map."""

from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Corner, Site
from nlos_perception.network import Network
from nlos_perception.tracking.locator import MAX_EMBEDDINGS
from nlos_perception.trained.coverage import NOMINAL_NOISE, Coverage
from nlos_perception.trained.fit import DETECTION_THRESHOLD
from nlos_training.evaluation.scores import compute_position_scores
from nlos_training.render.batches import Batch
from nlos_training.training.examples import Examples, sample_examples
from nlos_training.training.sensor_model import SensorModel
from nlos_training.training.subspace import get_search_mask

COVERAGE_COLUMNS, COVERAGE_SCENES = 8, 200
# Each cell of the coverage map summarizes this many nearest examples.
NEIGHBOUR_COUNT = 12
EXPOSURES_PER_INFERENCE = 16
# Lower bound of the baseline error in `compute_skill`, in corridor widths, for very small search areas.
MIN_BASELINE_ERROR = 0.1


def select_search_area(site: Site, batches: Sequence[Batch], examples: Examples) -> Examples:
    """Return the examples of known classes inside the search area."""
    masks = np.array([get_search_mask(site, batch) for batch in batches])
    return examples.select_rows(masks[tuple(examples.source.T)])


def locate_examples(examples: Examples, network: Network) -> list[Array]:
    """Return the positions, covariances and log-probabilities of the runtime's `Locator`.

    Each exposure counts as a separate site, at which the objects appear in turn, each as a new track.
    """
    scenes = examples.source[:, 0]
    starts = np.flatnonzero(np.diff(scenes, prepend=-1))[EXPOSURES_PER_INFERENCE::EXPOSURES_PER_INFERENCE]
    chunks = zip(np.split(examples.features, starts), np.split(scenes, starts), strict=True)
    is_corrector = len(network.input_widths) > 1
    outputs = [_run_corrector(network, *c) if is_corrector else network.run_inference(c[0]) for c in chunks]
    return [np.concatenate(output) for output in zip(*outputs, strict=True)]


def _run_corrector(corrector: Network, features: Array, scenes: Array) -> list[Array]:
    # Embeddings do not depend on the memory input, so one pass with zeros gives them all.
    index = np.arange(len(features))
    embeddings = corrector.run_inference(features, np.zeros((len(index), corrector.input_widths[1])))[3]
    prefix_sums = np.pad(np.c_[embeddings, np.ones(len(index))].cumsum(0), ((1, 0), (0, 0)))
    scene_start = np.maximum.accumulate(index * (np.diff(scenes, prepend=-1) != 0))
    previous_sum = prefix_sums[index] - prefix_sums[np.maximum(scene_start, index - MAX_EMBEDDINGS)]
    return corrector.run_inference(features, np.c_[previous_sum, np.zeros_like(previous_sum)])[:3]


def score_locator(site: Site, examples: Examples, network: Network) -> dict[str, float]:
    """Return per-frame scores, without tracking."""
    if not (detected := examples.select_detected()):
        return {"found": 0.0, "skill": 0.0}
    scores = score_predictions(site, detected, *locate_examples(detected, network))
    return {"found": len(detected) / len(examples), **scores}


def score_predictions(
    site: Site, examples: Examples, position: Array, covariance: Array, log_probabilities: Array
) -> dict[str, float]:
    """`skill` is the reduction of the error relative to always predicting the mean position."""
    error = np.linalg.norm(position - examples.xy, axis=1).mean()
    baseline_error = np.linalg.norm(examples.xy.mean(0) - examples.xy, axis=1).mean()
    return {
        **compute_position_scores(position - examples.xy, covariance),
        "right_class": float((log_probabilities.argmax(1) == examples.label).mean()),
        "skill": float(1 - error / max(baseline_error, MIN_BASELINE_ERROR * site.corner.width)),
    }


def compute_coverage(
    site: Site, batches: Sequence[Batch], sensor: SensorModel, locator: Network | None
) -> Coverage:
    """Without a `locator`, the map of position errors is NaN."""
    batches, lighting_count = batches[-COVERAGE_SCENES:], len(sensor.subspace.flashlight_fractions)
    rng = np.random.default_rng(0)
    origin, grid_shape = build_coverage_grid(site.corner)
    shape = (lighting_count, len(site.objects), *grid_shape)
    coverage = Coverage(origin, np.zeros(shape), np.full(shape, np.nan), np.zeros(lighting_count))
    for lighting in range(lighting_count):
        exposures = [sensor.build_nominal_exposure(batch, lighting) for batch in batches]
        examples = Examples.concatenate(
            [sample_examples(batch, 0, each, rng) for batch, each in zip(batches, exposures, strict=True)]
        )
        coverage.template_significance[lighting] = np.median(
            [each.fit.compute_template_significance(np.array(NOMINAL_NOISE)) for each in exposures]
        )
        position = locator.run_inference(examples.features)[0] if locator else np.nan
        error = np.linalg.norm(position - examples.xy, axis=1)
        for label in np.intersect1d(examples.label, np.arange(len(site.objects))):
            rows = np.flatnonzero(examples.label == label)
            distance = np.linalg.norm(coverage.centres[..., None, :] - examples.xy[rows], axis=-1)
            nearest = rows[np.argsort(distance, -1)[..., :NEIGHBOUR_COUNT]]
            significance = examples.significance[nearest]
            detected_error = np.ma.masked_array(error[nearest], significance <= DETECTION_THRESHOLD)
            coverage.significance[lighting, label] = np.quantile(significance, 0.1, -1)
            coverage.error[lighting, label] = detected_error.mean(-1).filled(np.nan)
    is_outside = ~np.any([leg.contains_points(coverage.centres) for leg in site.corner.legs], 0)
    coverage.significance[..., is_outside], coverage.error[..., is_outside] = 0, np.nan
    return coverage


def build_coverage_grid(corner: Corner) -> tuple[Array, tuple[int, int]]:
    """Return the `origin` and shape of a grid of whole cells, aligned with the edge, over the hidden legs."""
    cell_size = (corner.legs[0].high - corner.legs[0].low)[0] / COVERAGE_COLUMNS
    outlines = np.vstack([leg.outline for leg in corner.legs]) / cell_size
    low = np.array([outlines[:, 0].min(), np.ceil(outlines[:, 1].min() - 1e-9)])
    column_count, row_count = np.maximum(outlines.max(0) - low + 1e-9, 1).astype(int)
    return np.append(low, 1) * cell_size, (row_count, column_count)
