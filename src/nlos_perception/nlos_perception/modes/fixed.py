"""The rectifier of a fixed camera with no model, whose cells are blocks of the image.

`CellObservation.change` is against the previous frame that was not static. A static frame repeats that
frame's observation with its own `stamp` and `log_intensity` and a `baseline_s` of 0, which saves most of the
work. `is_valid` excludes ignored regions, borders, overlays, saturation and the foreground. The keys of
`covariates` are:

- `labels`: rows × columns of `BlockLabel`. Absent during the warm-up.
- `camera_patterns`: see `BlockImage.compute_camera_patterns`.
- `is_relighting`: a scalar; 1 while the illumination of most of the image changes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import MAX_OBSERVED_INTERVAL_S
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.history import MOTION_BASELINE_S, FrameHistory
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.registration.blocks import BlockImage, build_watch_mask, parse_regions
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.faults import RepeatDetector, RepeatedFrame, check_exposure
from nlos_perception.registration.foreground import ForegroundSegmenter

TYPICAL_GRID_SIZE = 32, 24
# Saturated pixels, which include white text, do not follow the exposure.
MAX_BLOCK_SATURATION = 0.05
WARM_UP_S = 0.7
MIN_WARM_UP_FRAME_COUNT = 4
# Borders and camera patterns change slowly, and are recomputed at this interval.
REFRESH_INTERVAL_S = 0.5
# A frame is static if no block has changed by MAX_STATIC_CHANGE (log intensity) within this interval.
MAX_STATIC_INTERVAL_S = 0.075
MAX_STATIC_CHANGE = 0.015
# The lens is covered unless this fraction of the pixels has a texture above EDGE_CONTRAST.
MIN_EDGE_FRACTION = 0.005
EDGE_CONTRAST = 0.02
# The camera has moved if less than this fraction of the edges stays in place. A person hides only some.
MIN_MATCHED_EDGE_FRACTION = 0.5
# The illumination changes if, over MOTION_BASELINE_S, the log intensity's median change or its median
# deviation within rows (which excludes mains banding) exceeds these.
MAX_GAIN_CHANGE = 0.15
MAX_CHANGE_DEVIATION = 0.03


class FixedRectifier:
    def __init__(self, setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("picture", setup.thresholds)
        self._regions = parse_regions(setup.watch, "watch"), parse_regions(setup.ignore, "ignore")
        # Refuse regions that leave too little before the first frame arrives.
        self._watch_mask = build_watch_mask(TYPICAL_GRID_SIZE, *self._regions)
        self._clock = FrameClock()
        self._repeat_detector = RepeatDetector()
        self._history = FrameHistory()
        self._previous: BlockImage | None = None
        self._previous_time_s = 0.0
        self._warm_up_frames: list[tuple[float, BlockImage]] = []
        self._segmenter: ForegroundSegmenter | None = None
        self._mask: Array = np.zeros(0, bool)  # `_watch_mask` without borders
        self._camera_patterns: Array = np.zeros(0)
        self._refresh_time_s = -np.inf
        self._observation = CellObservation(0, "fixed")  # of the last frame that was not static

    def observe_cells(self, frame: Frame, geometry: SceneGeometry | None = None) -> list[CellObservation]:
        self._clock.advance(frame.stamp)
        blocks = frame.image.get_cached(BlockImage)
        if self._previous and blocks.grey.shape != self._previous.grey.shape:
            self._previous = self._segmenter = None
            self._history.clear()
            self._warm_up_frames.clear()
        if not self._previous or self._clock.time_s - self._refresh_time_s >= REFRESH_INTERVAL_S:
            self._refresh_mask(blocks)
        exposure = float(compute_upper_median(blocks.intensity[self._mask]))
        try:
            check_exposure(exposure, float(blocks.saturated_fraction[self._mask].mean()), self.thresholds)
            self._repeat_detector.check_frame(self._clock, blocks.grey, frame.image, self.thresholds)
            if self._is_static(blocks):
                log_intensity = blocks.log_intensity.ravel()
                return [
                    replace(self._observation, stamp=frame.stamp, log_intensity=log_intensity, baseline_s=0.0)
                ]
            edge_count = np.count_nonzero(np.abs(blocks.texture) > EDGE_CONTRAST)
            if edge_count < MIN_EDGE_FRACTION * blocks.grey.size:
                raise Fault(Reason.COVERED)
            self._observation = self._measure_blocks(frame.stamp, blocks, exposure)
            return [self._observation]
        except RepeatedFrame:
            return [CellObservation(frame.stamp, "fixed", is_repeat=True)]
        except Fault as fault:
            self._observation = CellObservation(frame.stamp, "fixed")
            self._refresh_time_s = -np.inf
            return [
                CellObservation(
                    frame.stamp, "fixed", fault=fault.reason, thumbnail=blocks.grey, exposure=exposure
                )
            ]

    def observe_fault(self, stamp: int, reason: Reason, detail: str = "") -> list[CellObservation]:
        return [CellObservation(stamp, "fixed", fault=reason, fault_detail=detail)]

    def apply_evidence(self, evidence: Sequence[Evidence]) -> None:
        """No feedback is needed: hidden persons do not affect the texture that the background model holds."""

    def _refresh_mask(self, blocks: BlockImage) -> None:
        watch_mask = build_watch_mask(blocks.grid_size, *self._regions)
        scene_mask = watch_mask & ~blocks.find_borders()
        # Black and white frames are uniform too, and must reach `check_exposure`.
        self._mask = scene_mask if scene_mask.sum() > watch_mask.sum() / 4 else watch_mask
        self._watch_mask = watch_mask
        self._camera_patterns = blocks.compute_camera_patterns()
        self._refresh_time_s = self._clock.time_s

    def _is_static(self, blocks: BlockImage) -> bool:
        is_recent = self._clock.time_s - self._previous_time_s < MAX_STATIC_INTERVAL_S
        if not (is_recent and self._previous and "labels" in self._observation.covariates):
            return False
        return bool(np.abs(blocks.log_intensity - self._previous.log_intensity).max() < MAX_STATIC_CHANGE)

    def _measure_blocks(self, stamp: int, blocks: BlockImage, exposure: float) -> CellObservation:
        previous = self._previous or blocks
        self._previous = blocks
        interval_s = min(self._clock.time_s - self._previous_time_s, MAX_OBSERVED_INTERVAL_S)
        self._previous_time_s = self._clock.time_s
        is_relighting = self._detect_relighting(blocks)
        is_valid = self._mask & (blocks.saturated_fraction < MAX_BLOCK_SATURATION)
        covariates = {"camera_patterns": self._camera_patterns, "is_relighting": np.array(is_relighting)}
        if self._segmenter is None:
            self._warm_up(blocks)
        elif has_camera_moved(previous.texture, blocks.texture):
            self._segmenter.reset_background(blocks)
            self._history.clear()
            raise Fault(Reason.MOVED)
        if self._segmenter:
            self._segmenter.segment_frame(blocks, self._watch_mask, interval_s, is_relighting)
            is_valid &= self._segmenter.is_valid
            covariates["labels"] = self._segmenter.labels.copy()
        return CellObservation(
            stamp,
            "fixed",
            log_intensity=blocks.log_intensity.ravel(),
            change=(blocks.log_intensity - previous.log_intensity).ravel(),
            variance=2 * blocks.variance.ravel(),
            is_valid=is_valid.ravel(),
            baseline_s=interval_s,
            covariates=covariates,
            thumbnail=blocks.grey,
            exposure=exposure,
        )

    def _detect_relighting(self, blocks: BlockImage) -> bool:
        previous = self._history.get_frame(0) if self._history else blocks.log_intensity
        self._history.add_frame(self._clock.time_s, blocks.log_intensity)
        if self._clock.step_s < MOTION_BASELINE_S:
            previous = self._history.compute_mean(MOTION_BASELINE_S, MOTION_BASELINE_S)
        change = blocks.log_intensity - previous
        if np.abs(change).max() < MAX_CHANGE_DEVIATION / 2:
            return False
        deviation = np.abs(change - compute_upper_median(change)[:, None])
        mask = self._mask & (blocks.saturated_fraction < 1)
        return bool(
            abs(compute_upper_median(change[mask])) > MAX_GAIN_CHANGE
            or compute_upper_median(deviation[mask]) > MAX_CHANGE_DEVIATION
        )

    def _warm_up(self, blocks: BlockImage) -> None:
        """Measure each block's noise. The median over time ignores persons who pass."""
        frames = self._warm_up_frames
        frames.append((self._clock.time_s, blocks))
        if len(frames) >= MIN_WARM_UP_FRAME_COUNT and self._clock.time_s - frames[0][0] >= WARM_UP_S:
            differences = np.diff([frame.texture for _, frame in frames], axis=0)
            energies = [blocks.average_blocks(np.square(difference)) for difference in differences]
            self._segmenter = ForegroundSegmenter(blocks, np.median(energies, axis=0))
            frames.clear()


def has_camera_moved(previous_texture: Array, texture: Array) -> bool:
    if np.vdot(previous_texture, texture) > 0.9 * np.vdot(previous_texture, previous_texture):
        return False  # The usual case, and much faster to test.
    before, after = previous_texture[::2, ::2], texture[::2, ::2]
    is_edge = np.abs(before) > EDGE_CONTRAST
    is_matched = is_edge & (after * before > before * before / 3)
    return bool(np.count_nonzero(is_matched) < MIN_MATCHED_EDGE_FRACTION * np.count_nonzero(is_edge))
