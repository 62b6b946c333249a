"""Whether the robot's pose is accurate enough to use."""

from collections.abc import Collection

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Reason
from nlos_perception.detection.thresholds import Thresholds


def check_pose_frame(frame_id: str, accepted_frame_ids: Collection[str]) -> Reason:
    """Return `Reason.NONE` if `frame_id` is accepted or empty."""
    return Reason.NONE if frame_id.lstrip("/") in ("", *accepted_frame_ids) else Reason.WRONG_POSE_FRAME


def check_pose_quality(age_s: float, covariance: Array | None, thresholds: Thresholds) -> Reason:
    """Return why a pose with this 6 × 6 `covariance` is unusable, or `Reason.NONE`. NaN is unusable."""
    if not abs(age_s) <= thresholds.max_pose_age_s:
        return Reason.STALE_POSE
    std = np.zeros(6) if covariance is None else np.sqrt(np.abs(np.diag(covariance)))
    if std[:2].max() <= thresholds.max_position_std_m and std[5] <= thresholds.max_heading_std_rad:
        return Reason.NONE
    return Reason.UNCERTAIN_POSE
