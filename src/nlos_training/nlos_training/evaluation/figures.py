"""The numbers of a report, as they are written to JSON. A section without data is omitted."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binned_statistic_2d
from threadpoolctl import threadpool_limits

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import UNKNOWN
from nlos_perception.trained.fit import DETECTION_THRESHOLD
from nlos_perception.trained.model import Model
from nlos_training.evaluation.events import Event
from nlos_training.evaluation.run import EvaluationRun
from nlos_training.evaluation.scores import (
    compute_position_scores,
    compute_scores,
    compute_squared_mahalanobis,
    select_located_frames,
)
from nlos_training.evaluation.sensitivity import OcclusionSensitivity
from nlos_training.evaluation.truth import Truth
from nlos_training.evaluation.verdict import compute_verdict, is_false_warning

FORMAT = 2
DISTANCE_BIN_COUNT, MAP_BIN_COUNT = 6, 5
CONFIDENCE_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])

type Figures = dict[str, Any]


def compute_figures(run: EvaluationRun) -> Figures:
    table, truth, replay, model = run.table, run.truth, run.replay, run.replay.loaded_model
    figures: Figures = {
        "format": FORMAT,
        "recording": Path(replay.bag).resolve().name,
        "model": replay.model.resolve().name if replay.model else None,
        "background": replay.background,
        "frames": len(table.status),
        "statuses": dict(Counter(table.status.tolist())),
        "verdict": compute_verdict(table, run.events, truth, replay.dynamics),
        "events": [_describe_event(event, run) for event in run.events],
    }
    if truth:
        figures |= {"scored_frames": int((truth.scored > 0).sum()), "scores": compute_scores(table, truth)}
        if (frames := select_located_frames(table, truth)).any():
            distances = compute_squared_mahalanobis(
                table.xy[frames] - truth.xy[frames], table.covariance[frames]
            )
            is_inside = distances[:, None] < -2 * np.log(1 - CONFIDENCE_LEVELS)
            figures["calibration"] = {"claimed": CONFIDENCE_LEVELS, "observed": is_inside.mean(0)}
        if isinstance(model, Model):
            figures |= _compute_site_figures(run, model, truth)
    return figures


def to_json_types(value: Any) -> Any:
    """Convert NumPy types recursively, round floats, and replace non-finite ones with None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_types(item) for item in value]
    if isinstance(value, float):
        return round(value, 6) if np.isfinite(value) else None
    return value


def _describe_event(event: Event, run: EvaluationRun) -> Figures:
    lowest_limit = run.table.speed_limit[event.first_index : event.last_index + 1].min()
    return {
        "status": event.status,
        "text": event.text,
        "stamp": run.table.stamp[event.first_index] / 1e9,
        "start_s": event.start_s,
        "end_s": event.end_s,
        "in_view_s": event.in_view_s,
        "lowest_limit": None if np.isnan(lowest_limit) else lowest_limit,
        "false": is_false_warning(event, run.table, run.truth) if run.truth else None,
    }


def _compute_site_figures(run: EvaluationRun, model: Model, truth: Truth) -> Figures:
    table = run.table
    figures: Figures = {
        "recipe": model.manifest.recipe,
        "expected": model.manifest.expected_scores,
        "backgrounds": {name: compute_scores(other, truth) for name, other in run.tables.items()},
        "coverage": _describe_coverage(run, model),
    }
    if (frames := select_located_frames(table, truth)).any():
        xy, labels, predictions = truth.xy[frames], truth.label[frames], table.label[frames]
        residuals = table.xy[frames] - xy
        figures["error_by_distance"] = _bin_by_distance(xy, residuals, table.covariance[frames])
        figures["error_map"] = _bin_by_position(xy, 100 * np.linalg.norm(residuals, axis=1))
        if (has_label := labels != "").any():
            classes = [*model.site.classes, UNKNOWN]
            figures["confusion"] = _build_confusion_matrix(classes, labels[has_label], predictions[has_label])
            figures["class_map"] = _bin_by_position(xy[has_label], (labels == predictions)[has_label])
    if indices := sorted(index for index in run.signal_samples if frames[index]):
        signals = [run.signal_samples[index] for index in indices]
        sensitivity = OcclusionSensitivity(model, signals, truth.xy[indices], truth.label[indices])
        with threadpool_limits(1):
            figures |= {"ablation": sensitivity.ablate_areas(), "occlusion": sensitivity.occlude_blocks()}
    return figures


def _bin_by_distance(xy: Array, residuals: Array, covariances: Array) -> list[Figures]:
    distances = np.linalg.norm(xy, axis=1)
    edges = np.linspace(distances.min(), distances.max(), DISTANCE_BIN_COUNT + 1)
    bins = np.digitize(distances, edges[1:-1])
    return [
        {"from_m": edges[i], "to_m": edges[i + 1], "frames": (bins == i).sum()}
        | compute_position_scores(residuals[bins == i], covariances[bins == i])
        for i in np.unique(bins)
    ]


def _bin_by_position(xy: Array, values: Array) -> Figures:
    """Means over a grid that spans `xy`, as rows (y) × columns (x)."""
    margin = np.maximum(np.ptp(xy, axis=0) / (2 * MAP_BIN_COUNT - 2), 0.01)
    span = np.transpose([xy.min(0) - margin, xy.max(0) + margin])
    means, x_edges, y_edges, _ = binned_statistic_2d(
        *xy.T, values.astype(float), bins=MAP_BIN_COUNT, range=span
    )
    return {"x_edges": x_edges, "y_edges": y_edges, "values": means.T}


def _build_confusion_matrix(classes: list[str], labels: Array, predictions: Array) -> Figures:
    rows = [name for name in dict.fromkeys([*classes, *labels.tolist()]) if name in labels]
    counts = [[((labels == row) & (predictions == column)).sum() for column in classes] for row in rows]
    return {"true": rows, "said": classes, "counts": np.array(counts)}


def _describe_coverage(run: EvaluationRun, model: Model) -> Figures:
    """The model's coverage maps for the recording's most frequent lighting."""
    coverage, counts = model.coverage, Counter(signal.lighting for signal in run.signal_samples.values())
    lighting = max(counts, key=counts.__getitem__, default=len(coverage.significance) // 2)
    (x, y, cell_size), (row_count, column_count) = coverage.origin, coverage.significance.shape[2:]
    return {
        "flashlight_share": model.subspace.flashlight_fractions[lighting],
        "x_edges": x + cell_size * np.arange(column_count + 1),
        "y_edges": y + cell_size * np.arange(row_count + 1),
        "classes": {
            name: {"margin": significance / DETECTION_THRESHOLD, "error_cm": 100 * error}
            for name, significance, error in zip(
                model.site.classes, coverage.significance[lighting], coverage.error[lighting], strict=True
            )
        },
    }
