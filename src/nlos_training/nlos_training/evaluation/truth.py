"""The ground truth of each frame, from a table or from a bag's pose topic."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import MAX_LENGTH
from nlos_perception.inputs.bag import Bag, find_storage_files
from nlos_perception.inputs.poses import read_poses
from nlos_training.evaluation.truth_table import TruthRow, read_rows

# Positions are not interpolated across a longer gap between poses.
MAX_POSE_GAP_S = 0.25


@dataclass(frozen=True)
class Truth:
    """One entry per frame. Unlabelled frames have `scored` 0 and `status` ""."""

    scored: Array  # 0 not at all, 1 in full, 2 on the status alone
    status: Array  # object, clear or blind
    xy: Array  # metres in the model's frame; NaN where unknown
    label: Array  # the class; "" where unknown


def read_truth(
    path: Path,
    stamps: Sequence[int] | Array,
    topic: str | None = None,
    indices: Sequence[int] | None = None,
    max_coordinate_m: float = MAX_LENGTH,
) -> Truth:
    """The truth for the frames with these stamps, in nanoseconds.

    `path` is a table, or a bag whose `topic` holds the object's pose in the model's frame. `indices` are
    the frames' `Frame.index`; they keep a table's `frame` column aligned where frames were dropped.
    """
    frame_times_s = np.asarray(stamps) / 1e9
    if find_storage_files(path):
        matched = _interpolate_poses(path, topic, frame_times_s)
    elif topic:
        raise NlosError(f"{path} is not a bag, so it has no topic {topic}")
    else:
        key, rows = read_rows(path, max_coordinate_m)
        frame_indices = range(len(frame_times_s)) if indices is None else indices
        matched = (
            _match_by_frame(path, rows, frame_indices)
            if key == "frame"
            else _match_by_stamp(path, rows, frame_times_s)
        )
    filled = [row or TruthRow(0, "", np.nan, np.nan, "") for row in matched]
    scored, status, x, y, label = map(np.array, zip(*filled, strict=True))
    return Truth(scored, status, np.c_[x, y], label)


def _match_by_frame(
    path: Path, rows: dict[float, TruthRow], frame_indices: Sequence[int]
) -> list[TruthRow | None]:
    if max(rows) > max(frame_indices):
        raise NlosError(
            f"{path} goes up to frame {max(rows):.0f}, "
            f"but the recording's frames are 0 to {max(frame_indices)}"
        )
    return [rows.get(index) for index in frame_indices]


def _match_by_stamp(path: Path, rows: dict[float, TruthRow], frame_times_s: Array) -> list[TruthRow | None]:
    truth_times_s = np.array(sorted(rows))
    nearest = truth_times_s[np.searchsorted((truth_times_s[1:] + truth_times_s[:-1]) / 2, frame_times_s)]
    is_matched = np.abs(nearest - frame_times_s) <= _compute_half_period(frame_times_s)
    _check_overlap(path, truth_times_s, frame_times_s, is_matched)
    return [rows[time] if is_near else None for time, is_near in zip(nearest, is_matched, strict=True)]


def _interpolate_poses(path: Path, topic: str | None, frame_times_s: Array) -> list[TruthRow | None]:
    bag = Bag(path)
    # There is no default, because a bag's only pose topic is usually the camera's.
    if not topic:
        raise NlosError(f"{path} is a bag: name the topic that holds the object's pose")
    poses = [pose for _, pose in read_poses(bag, str(bag.find_pose_topic(topic)))]
    truth_times_s, first = np.unique([pose.stamp / 1e9 for pose in poses], return_index=True)
    xs, ys = (
        np.interp(frame_times_s, truth_times_s, [poses[index].matrix[axis, 3] for index in first])
        for axis in (0, 1)
    )
    padded = np.r_[-np.inf, truth_times_s, np.inf]
    after = np.searchsorted(padded, frame_times_s)
    since, until = frame_times_s - padded[after - 1], padded[after] - frame_times_s
    is_matched = (since + until <= MAX_POSE_GAP_S) | (
        np.minimum(since, until) <= _compute_half_period(frame_times_s)
    )
    _check_overlap(path, truth_times_s, frame_times_s, is_matched)
    return [
        TruthRow(1, "object", x, y, "") if has_pose else None
        for x, y, has_pose in zip(xs, ys, is_matched, strict=True)
    ]


def _compute_half_period(frame_times_s: Array) -> float:
    gaps = np.diff(np.unique(frame_times_s))
    return float(np.median(gaps)) / 2 if gaps.size else 0.02


def _check_overlap(path: Path, truth_times_s: Array, frame_times_s: Array, matched: Array) -> None:
    if not matched.any():
        raise NlosError(
            f"{path}: no stamp matches a frame; "
            f"its stamps run from {truth_times_s[0]:.3f} to {truth_times_s[-1]:.3f} s "
            f"and the recording's from {frame_times_s.min():.3f} to {frame_times_s.max():.3f} s"
        )
