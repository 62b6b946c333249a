"""Recognizes changes that are too abrupt or too brief to be a person."""

import math
from collections import deque

from nlos_perception.arrays import Array
from nlos_perception.detection.fixed.blob_filter import PRESENCE, STEP, BlobMatch
from nlos_perception.detection.fixed.lamps import MIN_AREA_FRACTION
from nlos_perception.detection.history import MOTION_BASELINE_S

# A change between two frames is abrupt if its score is this multiple of the recent ones.
MIN_STEP_RATIO = 3.0
STEP_TIME_CONSTANT_S = 0.3
# In log intensity. No hidden person changes the whole image this much in one frame.
MIN_LARGE_STEP = 0.02
MIN_SHADOW_DEPTH = 0.035
# A change that disappears within this time is a transient: an insect, dust or a flicker.
MAX_TRANSIENT_S = 1.0
# Each transient delays the detections of the next TRANSIENT_MEMORY_S, up to MAX_TRANSIENT_COUNT times.
DELAY_PER_TRANSIENT_S = 0.3
TRANSIENT_MEMORY_S = 20.0
MAX_TRANSIENT_COUNT = 3


class TransientDetector:
    def __init__(self) -> None:
        self._transient_times_s: deque[float] = deque(maxlen=MAX_TRANSIENT_COUNT)
        self._time_s = 0.0
        self._recent_score: float | None = None
        self._last_step: tuple[float, int, float] | None = None  # time, blob index and amplitude

    def detect_step(
        self, match: BlobMatch, time_s: float, min_score: float, min_amplitude: float, has_foreground: bool
    ) -> bool:
        """Return whether the light changed abruptly. A person's effect builds up over several frames.

        `min_amplitude` applies to a step that does not affect the whole image.
        """
        index = int(match.z_score[STEP].argmax())
        score, amplitude = float(match.z_score[STEP, index]), float(match.amplitude[STEP, index])
        if self._recent_score is None:
            self._recent_score, self._time_s = score, time_s  # A person may have been moving from the start.
        is_abrupt = score > MIN_STEP_RATIO * self._recent_score and abs(amplitude) > min_amplitude
        if is_abrupt and compute_area_fraction(match.residual[STEP]) < MIN_AREA_FRACTION:
            # A lamp lights a wide area. A local step may be an insect, which must stay out of the background,
            # or a person's shadow, unless something in view casts it.
            is_among_insects = self.get_confirmation_delay(time_s) > MOTION_BASELINE_S
            is_shadow = amplitude < -MIN_SHADOW_DEPTH and not (min_amplitude or has_foreground)
            is_abrupt = not (is_among_insects or is_shadow)
        is_global = bool(match.unusual_nuisance_rms[STEP] > MIN_LARGE_STEP)
        decay = math.exp((self._time_s - time_s) / STEP_TIME_CONSTANT_S)
        self._recent_score, self._time_s = max(score, decay * self._recent_score), time_s
        if self._is_step_undone(match):
            self._last_step = None
            self.add_transient(time_s)
            return True
        if score > min_score and (is_abrupt or is_global):
            self._last_step = None if is_global else (time_s, index, amplitude)
            return True
        return False

    def add_transient(self, time_s: float) -> None:
        self._transient_times_s.append(time_s)

    def maximize_delay(self, time_s: float) -> None:
        self._transient_times_s.extend([time_s] * MAX_TRANSIENT_COUNT)

    def get_confirmation_delay(self, time_s: float) -> float:
        """Warning time is traded for fewer false alarms only while a camera shows transients."""
        ages_s = (time_s - transient_time_s for transient_time_s in self._transient_times_s)
        return DELAY_PER_TRANSIENT_S * sum(age_s < TRANSIENT_MEMORY_S for age_s in ages_s)

    def _is_step_undone(self, match: BlobMatch) -> bool:
        if self._last_step is None:
            return False
        step_time_s, index, amplitude = self._last_step
        is_recent = self._time_s - step_time_s < MOTION_BASELINE_S
        return is_recent and bool(match.amplitude[PRESENCE, index] / amplitude < -0.5)


def compute_area_fraction(change: Array) -> float:
    """Return the fraction of the blocks over which `change` is spread (its participation ratio)."""
    power = change**2
    return float(power.sum() ** 2 / (power @ power + 1e-30) / len(power))
