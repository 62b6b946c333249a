"""Scores of detections against the truth. Training, benchmarks and reports all use these definitions."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.detection import Detection
from nlos_perception.detection.status import Status
from nlos_perception.tracking.tracker import ELLIPSE_95
from nlos_training.evaluation.detections import get_offline_status
from nlos_training.evaluation.truth import Truth

# A warning is timely if it has lasted TIMELY_LEAD_S, with no interruption of MAX_INTERRUPTION_S or more.
TIMELY_LEAD_S, MAX_INTERRUPTION_S = 1.0, 0.12
# Frames further apart than this are not consecutive.
MAX_FRAME_GAP_S = 1.0
# Score name: the true status, and the reported status whose fraction is measured.
STATUS_SCORES = {
    "found": (Status.OBJECT, Status.OBJECT),
    "missed_as_clear": (Status.OBJECT, Status.CLEAR),
    "clear": (Status.CLEAR, Status.CLEAR),
    "false_alarm": (Status.CLEAR, Status.OBJECT),
    "fault_as_clear": (Status.BLIND, Status.CLEAR),
}


class DetectionTable(NamedTuple):
    """One entry per frame in each column. Unknown values are NaN or ""."""

    stamp: Array
    status: Array
    reason: Array  # keyword
    xy: Array
    covariance: Array
    label: Array
    robot_xy: Array
    speed_limit: Array
    geometry_speed_limit: Array

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[Any, ...]]) -> Self:
        """`rows` come from `build_detection_row`."""
        return cls(*map(np.array, zip(*rows, strict=True)))

    @property
    def times_s(self) -> Array:
        """From the first frame."""
        return np.asarray((self.stamp - self.stamp[0]) / 1e9)


def build_detection_row(detection: Detection) -> tuple[Any, ...]:
    track, classification = detection.track, detection.classification
    pose = detection.evidence.camera_pose if detection.robot_pose is None else detection.robot_pose
    return (
        detection.stamp,
        get_offline_status(detection),
        detection.evidence.reason.keyword,
        track.state[:2] if track else np.full(2, np.nan),
        track.covariance[:2, :2] if track else np.full((2, 2), np.nan),
        classification.label if classification else "",
        np.full(2, np.nan) if pose is None else pose[:2],
        detection.speed_limit or np.nan,
        detection.geometry_speed_limit or np.nan,
    )


def select_located_frames(table: DetectionTable, truth: Truth) -> Array:
    """The frames on which position is scored: both have the status `object` and a position."""
    is_object = (truth.status == Status.OBJECT) & (table.status == Status.OBJECT)
    return np.asarray(is_object & (truth.scored == 1) & np.isfinite(truth.xy + table.xy).all(1))


def compute_squared_mahalanobis(residuals: Array, covariances: Array) -> Array:
    return np.asarray(np.einsum("ni,nij,nj->n", residuals, np.linalg.inv(covariances), residuals))


def compute_position_scores(residuals: Array, covariances: Array) -> dict[str, float]:
    errors_cm = 100 * np.linalg.norm(residuals, axis=1)
    return {
        "error_cm": float(errors_cm.mean()),
        "error_p95_cm": float(np.percentile(errors_cm, 95)),
        "in_95_ellipse": float((compute_squared_mahalanobis(residuals, covariances) < ELLIPSE_95).mean()),
    }


def compute_scores(table: DetectionTable, truth: Truth) -> dict[str, float]:
    """A score is omitted if no frame contributes to it. `inactive` counts as `clear`: both claim safety."""
    scores, status = {}, np.where(table.status == Status.INACTIVE, Status.CLEAR, table.status)
    for name, (true_status, reported_status) in STATUS_SCORES.items():
        if (frames := (truth.scored > 0) & (truth.status == true_status)).any():
            scores[name] = float((status[frames] == reported_status).mean())
    if (frames := select_located_frames(table, truth)).any():
        scores |= compute_position_scores(table.xy[frames] - truth.xy[frames], table.covariance[frames])
    if (frames := frames & (truth.label != "") & (table.label != "")).any():
        scores["right_class"] = float((table.label[frames] == truth.label[frames]).mean())
    return scores


def compute_lead_time(times_s: Array, is_warning: Array, arrival_index: int) -> float:
    """The duration of the warning that is active at the frame `arrival_index`, or 0."""
    start_s = times_s[arrival_index]
    for index in range(arrival_index - 1, -1, -1):
        if is_warning[index] and 0 <= times_s[index + 1] - times_s[index] <= MAX_FRAME_GAP_S:
            start_s = times_s[index]
        elif not 0 <= start_s - times_s[index] < MAX_INTERRUPTION_S:
            break
    return float(times_s[arrival_index] - start_s)


def summarize_lead_times(lead_times_s: list[float]) -> dict[str, Any]:
    """One lead time per person; 0 for a person without a warning."""
    return {
        "count": len(lead_times_s),
        "in_time": sum(round(lead_s, 2) >= TIMELY_LEAD_S for lead_s in lead_times_s),
        "before_arrival": sum(lead_s > 0 for lead_s in lead_times_s),
        "median_lead_s": float(np.median(lead_times_s)) if lead_times_s else None,
    }


def format_scores(scores: dict[str, float]) -> str:
    return ", ".join(
        f"{name.removesuffix('_cm').replace('_', ' ')} {value:.2f} cm"
        if name.endswith("_cm")
        else f"{name.replace('_', ' ')} {value:.3f}"
        for name, value in scores.items()
    )
