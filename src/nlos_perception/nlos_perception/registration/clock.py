"""Monotonic time from frame stamps, which may repeat, jump or be out of order."""

import math

# Frames further apart than this, and than two frame periods, are not consecutive.
MAX_FRAME_INTERVAL_S = 0.25
DEFAULT_PERIOD_S = 1 / 30


class FrameClock:
    def __init__(self) -> None:
        self._newest_stamp: int | None = None
        self._period_s = DEFAULT_PERIOD_S
        self.time_s = 0.0
        self.interval_s = DEFAULT_PERIOD_S  # since the previous frame; infinite after a backward jump
        self.step_s = DEFAULT_PERIOD_S  # the increment of `time_s`, which is bounded across a gap
        self.has_gap = False

    def advance(self, stamp: int) -> None:
        """`stamp` is in nanoseconds. One that repeats or is slightly out of order counts as one period."""
        max_interval_s = max(MAX_FRAME_INTERVAL_S, 2 * self._period_s)
        elapsed_s = 0.0 if self._newest_stamp is None else (stamp - self._newest_stamp) / 1e9
        if self._newest_stamp is None or not -max_interval_s <= elapsed_s <= 0:
            self._newest_stamp = stamp
        if elapsed_s < -max_interval_s:
            self.interval_s = math.inf
        else:
            self.interval_s = elapsed_s if elapsed_s > 0 else self._period_s
        self.has_gap = self.interval_s > max_interval_s
        self.step_s = min(self.interval_s, max_interval_s)
        self._period_s += 0.1 * (min(self.step_s, 1.0) - self._period_s)
        self.time_s += self.step_s
