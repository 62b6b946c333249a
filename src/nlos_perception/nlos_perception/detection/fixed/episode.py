"""Decides from the time course of a change whether a hidden person arrived and is still there."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.fixed.transients import MAX_TRANSIENT_S

# A person has left once the change is below this fraction of its peak.
MAX_REMAINDER = 1 / 6
# The same after a change of illumination, which rescales the person's effect by an unknown factor.
MAX_RELIT_REMAINDER = 0.6
# No person walks up and stops in less time; a lamp that fades does.
MIN_ARRIVAL_S = 0.7


class Episode:
    """Lasts from the first detection until the scene is empty again."""

    def __init__(self, start_time_s: float, confirmation_delay_s: float) -> None:
        self.start_time_s = start_time_s
        self.confirmation_time_s = start_time_s + confirmation_delay_s
        self.last_motion_time_s = start_time_s
        self.in_view_s = 0.0  # for how long an object was in view
        self.peak_score = 0.0
        self.is_held = False
        self.has_stopped = False
        self.change: Array = np.zeros(0)  # the latest, against the background
        self._stop_time_s: float | None = None
        self._stop_change = self.change
        self._relit_change: Array | None = None
        self._peaks: list[tuple[float, float]] = []  # time and RMS of each new maximum of `change`
        self._has_faded = False

    @property
    def was_in_view(self) -> bool:
        """The foreground then accounts for the change. An insect does not release a person who stopped."""
        return self.in_view_s > MAX_TRANSIENT_S * self.has_stopped

    @property
    def is_arrival(self) -> bool:
        """The effect of a person accelerates during an approach, and decelerates during a departure."""
        if self._has_faded or self.was_in_view or not self._peaks:
            return False
        half_rise_s, full_rise_s = (
            next(time_s for time_s, rms in self._peaks if rms >= fraction * self._peaks[-1][1])
            - self.start_time_s
            for fraction in (0.5, 0.9)
        )
        return full_rise_s > MIN_ARRIVAL_S and half_rise_s > 0.45 * full_rise_s

    def add_change(self, time_s: float, change: Array, rms: float) -> None:
        self.change = change
        if not self._peaks or rms > 1.05 * self._peaks[-1][1]:
            self._peaks.append((time_s, rms))
        self._has_faded = rms < MAX_REMAINDER * self._peaks[-1][1]
        if (relit := self._relit_change) is not None:
            self._has_faded |= bool(change @ relit < MAX_RELIT_REMAINDER * (relit @ relit))

    def estimate_held_effect(self, weights: Array) -> Array:
        """Return the projection of `change` on what it was when the last motion ended."""
        if self._stop_time_s != self.last_motion_time_s:
            self._stop_time_s, self._stop_change = self.last_motion_time_s, self.change
        weighted = self._stop_change * weights
        return self._stop_change * np.float32(weighted @ self.change / (weighted @ self._stop_change + 1e-9))

    def mark_relighting(self) -> None:
        self._relit_change = self.change
        self._stop_time_s = None
