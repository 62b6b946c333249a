"""Image checks that every mode applies: exposure, repeated frames and strobes."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.inputs.images import CameraImage
from nlos_perception.registration.clock import FrameClock

# Pixels outside this range, as fractions of full scale, are clipped and therefore have no noise.
NOISY_RANGE = 0.003, 0.95
# A hung driver may cycle through this many buffers, and may still draw a clock into them.
BUFFER_COUNT = 8
# Fraction of identical pixels that makes a frame a repeat. A codec repeats static content between key frames.
REPEAT_FRACTION = 0.85
PREDICTED_REPEAT_FRACTION = 0.97
STROBE_FRAME_COUNT = 8
MIN_STROBE_RATIO = 1.03


class RepeatedFrame(Exception):
    """A frame adds no information, so the previous evidence stands."""


def build_repeat_error(clock: FrameClock) -> Fault | RepeatedFrame:
    """Return the exception for a frame with no information. After a gap, the previous evidence is too old."""
    return Fault(Reason.FROZEN) if clock.has_gap else RepeatedFrame()


def check_exposure(median: float, saturated_fraction: float, thresholds: Thresholds) -> None:
    """Raise `Fault` for a dark or saturated image. `median` is a fraction of full scale."""
    if median < thresholds.min_exposure:
        raise Fault(Reason.DARK)
    if saturated_fraction > thresholds.max_saturated_fraction:
        raise Fault(Reason.GLARE)


def get_repeat_limits(is_predicted: bool, thresholds: Thresholds) -> tuple[float, float]:
    """Return the repeat fraction and the frozen timeout in seconds. A predicted frame is not a key frame."""
    if is_predicted:
        return PREDICTED_REPEAT_FRACTION, thresholds.frozen_video_timeout_s
    return REPEAT_FRACTION, thresholds.frozen_timeout_s


class RepeatDetector:
    """Detects frames that equal a recent one. The noise of a live sensor never repeats."""

    def __init__(self) -> None:
        self._samples = np.zeros((BUFFER_COUNT, 0), np.float32)
        self._frame_count = 0
        self._last_new_time_s = 0.0

    def check_frame(self, clock: FrameClock, grey: Array, image: CameraImage, thresholds: Thresholds) -> None:
        """Raise `RepeatedFrame` if `grey` (the reduced `image`) repeats, and `Fault` after the timeout."""
        is_predicted = image.is_lossy and not image.is_key_frame
        repeat_fraction, timeout_s = get_repeat_limits(is_predicted, thresholds)
        duration_s = self.measure_repeat_duration(clock.time_s, grey, repeat_fraction)
        if duration_s > timeout_s:
            raise Fault(Reason.FROZEN)
        # The few blocks that a codec does update may be the first sign of a person.
        if duration_s > 0 and not is_predicted:
            raise build_repeat_error(clock)

    def measure_repeat_duration(self, time_s: float, grey: Array, repeat_fraction: float) -> float:
        """Add a frame, and return the seconds for which `repeat_fraction` of each frame has been a repeat."""
        sample = grey[2::7, 2::7].ravel()
        is_noisy = (sample > NOISY_RANGE[0]) & (sample < NOISY_RANGE[1])
        if self._samples.shape[1] != len(sample):
            self._samples = np.zeros((BUFFER_COUNT, len(sample)), np.float32)
        is_equal = (self._samples == sample) & is_noisy
        max_count = repeat_fraction * np.count_nonzero(is_noisy)
        self._samples[self._frame_count % BUFFER_COUNT] = sample
        self._frame_count += 1
        # The total is a fast upper bound for the count of each buffer.
        if np.count_nonzero(is_equal) <= max_count or is_equal.sum(1).max() <= max_count:
            self._last_new_time_s = time_s
        return time_s - self._last_new_time_s


class StrobeDetector:
    """Detects a light that is on in every other frame."""

    def __init__(self) -> None:
        self._medians: deque[float] = deque(maxlen=STROBE_FRAME_COUNT)

    def detect_strobe(self, median: float, has_gap: bool) -> bool:
        if has_gap:
            self._medians.clear()
        self._medians.append(median)
        return len(self._medians) == STROBE_FRAME_COUNT and is_alternating(list(self._medians))


def is_alternating(medians: Sequence[float]) -> bool:
    """Return whether every other frame is brighter by a consistent amount."""
    dim, bright = sorted((medians[::2], medians[1::2]), key=max)
    variation = max(bright) - min(bright) + max(dim) - min(dim)
    return min(bright) > MIN_STROBE_RATIO * max(dim) + 2 * variation
