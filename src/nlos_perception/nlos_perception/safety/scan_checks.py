"""Rejects scans that are late, repeated or frozen, and notices odometry that has stopped updating."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.robot_inputs import RangeScan

MAX_SCAN_AGE_S = 0.5
# A scan cannot come from the future, but clocks of two computers differ a little.
MAX_CLOCK_SKEW_S = 0.2
# Identical ranges are a frozen sensor once it has moved this far.
FROZEN_TRANSLATION_M = 0.1
# Odometry is stuck if it reports less motion than this while the ranges change.
STANDSTILL_TRANSLATION_M, STANDSTILL_ROTATION_RAD = 0.01, 0.005
COMPARISON_INTERVAL_S = 1.0
# An opening that has left a narrow field of view changes no range, but takes this long to pass.
STUCK_HOLD_S = 3.0
# The ranges have changed if this fraction of the returns moved by this fraction of their range.
CHANGED_RAY_FRACTION, CHANGED_RANGE_FRACTION = 0.15, 0.08


class ScanValidator:
    """Judges the scans of one sensor, in their order of arrival."""

    def __init__(self) -> None:
        self.latest: RangeScan | None = None
        self._contradiction: RangeScan | None = None
        self._first_identical: RangeScan | None = None
        self._history: deque[RangeScan] = deque()

    @property
    def contradicts_odometry(self) -> bool:
        return self._contradiction is not None

    def accept_scan(self, scan: RangeScan, now: int, is_own_body: Array) -> str:
        """Returns why `scan` is rejected, or "" after making it `latest` without the rays `is_own_body`."""
        ranges_m = np.where(is_own_body, np.nan, scan.ranges_m)
        is_masked = np.isnan(ranges_m)
        if self.latest and self.latest.is_masked is not None and len(self.latest.angles) == len(scan.angles):
            is_masked &= self.latest.is_masked
        scan = replace(
            scan, ranges_m=ranges_m, has_return=scan.has_return & ~is_own_body, is_masked=is_masked
        )
        age_s = (now - scan.stamp) / 1e9
        if not -MAX_CLOCK_SKEW_S <= age_s <= MAX_SCAN_AGE_S:
            return f"{scan.source} is stamped {abs(age_s):.2f} s {'late' if age_s > 0 else 'in the future'}"
        if self.latest and scan.stamp <= self.latest.stamp:
            return f"{scan.source} repeats its stamp"
        if len(scan.angles) < 2 or np.isnan(scan.ranges_m).all():
            return f"{scan.source} has no valid range"
        if self._is_frozen(scan):
            return f"{scan.source} repeats its ranges while the robot moves"
        if self._changes_at_standstill(scan):
            self._contradiction = scan
        elif self._contradiction and (
            _has_moved(self._contradiction, scan)
            or scan.stamp - self._contradiction.stamp > STUCK_HOLD_S * 1e9
        ):
            self._contradiction = None
        self.latest = scan
        return ""

    def _is_frozen(self, scan: RangeScan) -> bool:
        first = self._first_identical
        if first is None or not np.array_equal(first.ranges_m, scan.ranges_m, equal_nan=True):
            self._first_identical = scan
            return False
        x, y, _ = scan.sensor_pose - first.sensor_pose
        if math.hypot(x, y) < FROZEN_TRANSLATION_M:
            return False
        # Only a noise-free sensor that drives along featureless walls can measure the same ranges again.
        is_ahead = np.cos(scan.sensor_pose[2] + scan.angles - math.atan2(y, x)) > 0.999
        curvature_signs = np.sign(np.diff(scan.ranges_m[scan.has_return], 2))
        is_noisy = np.count_nonzero(np.diff(curvature_signs)) > 0.25 * len(curvature_signs)
        return bool(is_noisy or scan.has_return[is_ahead].any())

    def _changes_at_standstill(self, scan: RangeScan) -> bool:
        history = self._history
        history.append(scan)
        while scan.stamp - history[0].stamp > COMPARISON_INTERVAL_S * 1e9:
            history.popleft()
        earlier = None
        for candidate in reversed(history):
            if _has_moved(candidate, scan):
                break
            earlier = candidate
        if earlier is None or earlier is scan or len(earlier.angles) != len(scan.angles):
            return False
        has_returns = scan.has_return | earlier.has_return
        is_changed = np.abs(scan.ranges_m - earlier.ranges_m) > CHANGED_RANGE_FRACTION * scan.ranges_m
        return bool(np.count_nonzero(is_changed & has_returns) > CHANGED_RAY_FRACTION * has_returns.sum())


def _has_moved(earlier: RangeScan, scan: RangeScan) -> bool:
    x, y, rotation = (scan.sensor_pose - earlier.sensor_pose).tolist()
    return bool(math.hypot(x, y) > STANDSTILL_TRANSLATION_M or abs(rotation) > STANDSTILL_ROTATION_RAD)
