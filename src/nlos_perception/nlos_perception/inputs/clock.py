"""Replaces frames' stamps by their receive times if the driver's stamps are invalid."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

import numpy as np

# Bounds on the interval between two frames.
MIN_INTERVAL_NS, TYPICAL_MAX_INTERVAL_NS, MAX_INTERVAL_NS = 5e5, 5e8, 5e9
INTERVAL_COUNT = 5
# Enough frames for stamps in whole seconds to change.
EXAMINED_FRAME_COUNT = 130


class StampValidator:
    """For one stream. Stamps that once advanced plausibly stay trusted, so that a hang is detected."""

    def __init__(self) -> None:
        self.error_message = ""  # why the latest stamp was replaced
        self._times: deque[tuple[int, int]] = deque(maxlen=INTERVAL_COUNT + 1)
        self._is_trusted, self._rejection = False, ""

    def validate_stamp(self, stamp: int, receive_time: int) -> int:
        if stamp and not (self._is_trusted or self._rejection):
            self._check_intervals(stamp, receive_time)
        self.error_message = self._rejection or ("" if stamp or not receive_time else "are zero")
        return receive_time if self.error_message else stamp

    def examine_stamps(self, times: Iterable[tuple[int, int]]) -> None:
        """Check a recording's (stamp, receive time) pairs in advance, to correct its first frames too."""
        stamps = set()
        for stamp, receive_time in islice(times, EXAMINED_FRAME_COUNT):
            self.validate_stamp(stamp, receive_time)
            stamps.add(stamp)
            if self._is_trusted or self._rejection:
                return
        if len(stamps) == 1 and self._is_received_steadily():
            self._rejection = "never change"
        self._times.clear()

    def _check_intervals(self, stamp: int, receive_time: int) -> None:
        self._times.append((stamp, receive_time))
        intervals = np.diff([time for time, _ in self._times])
        self._is_trusted = bool(
            ((intervals >= MIN_INTERVAL_NS) & (intervals <= TYPICAL_MAX_INTERVAL_NS)).any()
        )
        if not self._is_trusted and self._is_received_steadily():
            # Constant stamps may come from a hung camera, whereas stamps in a wrong unit advance.
            # A single jump is a hung camera that resumes, unless the stamps are in whole seconds.
            is_advancing = intervals.sum() > 1e4 and (np.count_nonzero(intervals) > 1 or not stamp % 10**9)
            median_interval = np.median(intervals)
            if is_advancing and not MIN_INTERVAL_NS <= median_interval <= MAX_INTERVAL_NS:
                self._rejection = (
                    f"are {median_interval / 1e9:.2g} s apart, so they seem to be in a wrong unit"
                )

    def _is_received_steadily(self) -> bool:
        intervals = np.diff([receive_time for _, receive_time in self._times])
        return len(intervals) == INTERVAL_COUNT and bool(
            2 * MIN_INTERVAL_NS <= np.median(intervals) <= 2 * TYPICAL_MAX_INTERVAL_NS
        )
