"""Turns the observations of a fixed camera into evidence, with no model of the scene."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import Measurement, StatusState, Transition, update_status
from nlos_perception.detection.evidence import Evidence, Signal
from nlos_perception.detection.fixed.blob_filter import BlobFilter
from nlos_perception.detection.fixed.blobs import compute_centroid
from nlos_perception.detection.fixed.light import LightAnalyzer
from nlos_perception.detection.history import FrameHistory
from nlos_perception.detection.status import Basis, Origin, Reason, Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.modes.setup import Setup
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.foreground import BlockLabel

WARM_UP_S = 0.9
MIN_WARM_UP_FRAME_COUNT = 5


class FixedDetector:
    """Combines the rectifier's foreground labels with the test for hidden persons."""

    def __init__(self, setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("picture", setup.thresholds)
        self._state = StatusState(is_restarted=setup.was_occupied)
        self._clock = FrameClock()
        self._evidence = Evidence(0, Status.BLIND, Reason.TAKING_REFERENCE)
        self._measurement = Measurement(0.0, Reason.TAKING_REFERENCE)
        self._restart(Origin.START_UP)

    def detect(self, observations: Sequence[CellObservation]) -> list[Evidence]:
        (observation,) = observations
        if observation.is_reference_requested and not observation.fault:
            self._state = StatusState()
            self._restart(Origin.REQUEST)
        if observation.is_repeat:
            return [replace(self._evidence, stamp=observation.stamp)]
        self._clock.advance(observation.stamp)
        measurement = self._measurement = self._measure_frame(observation)
        self._state, status, reason = update_status(self._state, measurement, self.thresholds)

        signal = Signal(observation.thumbnail, observation.exposure)
        if self._analyzer and not measurement.fault:
            where = self._analyzer.peak_position
            if reason == Reason.IN_VIEW:
                where = compute_centroid(observation.covariates["labels"])
            signal = signal._replace(
                change=self._analyzer.change, where=where if status == Status.OBJECT else None
            )
        origin, basis = (self._origin, Basis.MOTION) if self._analyzer else (Origin.NONE, Basis.NONE)
        self._evidence = Evidence(
            observation.stamp, status, reason, observation.fault_detail, origin, basis, signal
        )
        return [self._evidence]

    def _restart(self, origin: Origin) -> None:
        self._origin = origin
        self._history = FrameHistory()
        self._warm_up_frames: list[tuple[float, Array]] = []
        self._analyzer: LightAnalyzer | None = None
        self._has_camera_moved = False

    def _measure_frame(self, observation: CellObservation) -> Measurement:
        clock = self._clock
        if observation.fault or clock.has_gap:
            self._history.clear()
        if observation.fault:
            self._has_camera_moved |= observation.fault == Reason.MOVED
            return Measurement(clock.interval_s, observation.fault)
        is_resized = self._warm_up_frames and len(self._warm_up_frames[0][1]) != len(
            observation.log_intensity
        )
        if is_resized or (self._analyzer and "labels" not in observation.covariates):
            self._restart(Origin.RECOVERED)
        self._history.add_frame(clock.time_s, observation.log_intensity)
        if self._analyzer is None:
            self._warm_up(observation)
            return Measurement(clock.interval_s, Reason.TAKING_REFERENCE)
        if self._has_camera_moved:
            self._has_camera_moved = False
            self._origin = Origin.RECOVERED
            self._analyzer.reset_view()

        if not (observation.baseline_s or self._measurement.fault):
            return self._measurement._replace(interval_s=clock.interval_s)  # A static frame is only averaged.

        label = int(observation.covariates["labels"].max())
        measurement = self._analyzer.measure_frame(observation, label == BlockLabel.OBJECT, self.thresholds)
        if label == BlockLabel.OBJECT:
            return measurement._replace(is_in_view=True, is_moving=True, transition=Transition.ARRIVAL)
        # An unconfirmed component rules out CLEAR, but does not alter the reason of a detection.
        is_detected = (
            measurement.score > self.thresholds.detect or measurement.transition == Transition.ARRIVAL
        )
        return measurement._replace(is_in_view=label == BlockLabel.UNCONFIRMED and not is_detected)

    def _warm_up(self, observation: CellObservation) -> None:
        frames = self._warm_up_frames
        frames.append((self._clock.time_s, observation.log_intensity))
        is_complete = len(frames) >= MIN_WARM_UP_FRAME_COUNT and frames[-1][0] - frames[0][0] >= WARM_UP_S
        if is_complete and "labels" in observation.covariates:
            blob_filter = BlobFilter(observation, np.array([frame for _, frame in frames]))
            self._analyzer = LightAnalyzer(blob_filter, self._history, self._clock)
