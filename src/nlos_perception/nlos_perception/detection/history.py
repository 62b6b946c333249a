"""A sliding window of recent frames."""

from collections import deque

import numpy as np

from nlos_perception.arrays import Array

# Motion is the change over this baseline: long enough for a step, too short for a cloud.
MOTION_BASELINE_S = 0.4
WINDOW_S = 1.2


class FrameHistory:
    """The log intensity of each frame of the last `WINDOW_S`, with NaN in invalid cells."""

    def __init__(self) -> None:
        self._times_s: deque[float] = deque()
        self._frames: deque[Array] = deque()

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def duration_s(self) -> float:
        return self._times_s[-1] - self._times_s[0] if self._times_s else 0.0

    def add_frame(self, time_s: float, log_intensity: Array) -> None:
        self._times_s.append(time_s)
        self._frames.append(log_intensity)
        while time_s - self._times_s[0] > WINDOW_S:
            self._drop_oldest()

    def clear(self, keep_count: int = 0) -> None:
        """Drop all but the newest `keep_count` frames."""
        while len(self) > keep_count:
            self._drop_oldest()

    def get_frame(self, lag: int) -> Array:
        """Return the frame `lag` frames before the newest, or the oldest if there are fewer."""
        return self._frames[max(len(self) - 1 - lag, 0)]

    def compute_mean(self, min_age_s: float, max_age_s: float) -> Array:
        """Return the mean of the frames in this age range, or the nearest newer frame if it has none."""
        selected = []
        nearest = self._frames[-1]
        for time_s, frame in zip(reversed(self._times_s), reversed(self._frames), strict=True):
            age_s = self._times_s[-1] - time_s
            if age_s > max_age_s:
                break
            if age_s >= min_age_s:
                selected.append(frame)
            nearest = frame
        mean: Array = np.add.reduce(selected) / len(selected) if len(selected) > 1 else nearest
        return mean

    def _drop_oldest(self) -> None:
        self._times_s.popleft()
        self._frames.popleft()
