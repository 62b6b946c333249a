"""The detector for sites: turns each corner's observations into evidence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import Measurement, StatusState
from nlos_perception.detection.evidence import BackgroundUpdate, Evidence, Signal
from nlos_perception.detection.site.messages import FrameDecoder, Header, Quality, SiteFrame
from nlos_perception.detection.site.policy import (
    Action,
    Scores,
    SiteDecision,
    SiteState,
    apply_measurement,
    decide_frame,
)
from nlos_perception.detection.site.presence import PresenceDetector
from nlos_perception.detection.status import Fault, Origin, Reason, Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.geometry.poses import to_planar_pose
from nlos_perception.modes.setup import Setup
from nlos_perception.registration.clock import FrameClock
from nlos_perception.trained.model import Model

# The rectifier's lightings, plus the two candidates of a strobe.
MAX_DETECTOR_COUNT = 6


class SiteDetector:
    def __init__(self, models: Sequence[Model], setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("site", setup.thresholds)
        self._corners = [CornerDetector(model, self.thresholds, setup.was_occupied) for model in models]

    def detect(self, observations: Sequence[CellObservation]) -> list[Evidence]:
        """Return one entry for each observed corner, the most urgent first."""
        groups = groupby(observations, lambda observation: observation.corner_index)
        evidence = [self._corners[index].detect(list(group)) for index, group in groups]
        return sorted(evidence, key=lambda entry: entry.status.priority)


class CornerDetector:
    """Holds one corner's status, and a `PresenceDetector` for each of the rectifier's background models."""

    def __init__(self, model: Model, thresholds: Thresholds, was_occupied: bool) -> None:
        self._model, self._thresholds = model, thresholds
        self._recovery_network = model.load_network("recovery")
        self._decoder, self._clock = FrameDecoder(model), FrameClock()
        self._detectors: dict[int, PresenceDetector] = {}  # by background id; the most recently used is last
        self._state = SiteState(StatusState(is_restarted=was_occupied))
        self._generation: int | None = None
        self._previous_result = Scores(), Signal()
        self._evidence: Evidence | None = None
        # An ACCEPT, RELIGHT or REPLACE that the rectifier has not applied yet.
        self._pending: Evidence | None = None

    def detect(self, observations: Sequence[CellObservation]) -> Evidence:
        observation = observations[-1]
        header = Header.from_array(observation.covariates["header"])
        self._clock.advance(observation.stamp)
        if header.generation != self._generation:
            self._start_generation(header)
        if self._pending and not _is_outstanding(self._pending, header):
            self._pending = None
        try:
            self._evidence = self._evaluate_observations(observations, header)
        except Fault as fault:
            self._evidence = self._report_fault(observation, header, fault)
        camera_pose = None if observation.camera_pose is None else to_planar_pose(observation.camera_pose)
        return replace(self._evidence, stamp=observation.stamp, camera_pose=camera_pose)

    def _evaluate_observations(self, observations: Sequence[CellObservation], header: Header) -> Evidence:
        observation = observations[-1]
        if observation.fault == Reason.TAKING_REFERENCE and self._pending:
            return self._pending
        if observation.fault:
            raise Fault(observation.fault, observation.fault_detail)
        if observation.is_repeat:
            if self._evidence is None:
                raise Fault(Reason.FROZEN)
            return replace(self._evidence, update=BackgroundUpdate.KEEP)
        if header.acquisition:
            return self._review_candidates(observations, header)
        # Frames against the outdated background would be misread, so repeat the update until it is applied.
        return self._pending or self._evaluate_frame(observation, header)

    def _evaluate_frame(self, observation: CellObservation, header: Header) -> Evidence:
        frame = self._decoder.decode_frame(observation)
        detector = self._get_detector(frame)
        scores, signal = detector.score_frame(frame, self._clock, self._state)
        if signal.features is not None and "floor_features" in observation.covariates:
            signal = signal._replace(features=observation.covariates["floor_features"])
        previous_result, self._previous_result = self._previous_result, (scores, signal)
        if header.is_strobe and not scores.is_relit:
            scores, signal = self._fuse_strobe_phases(scores, signal, *previous_result)
        decision = decide_frame(self._state, scores, self._clock.interval_s, self._thresholds)
        evidence = self._build_evidence(observation, header, decision, signal)

        if decision.action in (Action.RELIGHT, Action.REPLACE):
            lighting_count = 2 if header.is_strobe and decision.action == Action.REPLACE else 1
            self._pending = self._request_reset(evidence, decision.action, lighting_count)
            return self._pending
        if arrays := detector.learn_frame(decision.action, decision.state.origin):
            return _attach_update(
                evidence, BackgroundUpdate.BLEND, background_id=np.asarray(frame.background_id), **arrays
            )
        return evidence

    def _request_reset(self, evidence: Evidence, action: Action, lighting_count: int) -> Evidence:
        background_ids = list(reversed(self._detectors))[:lighting_count]
        results = [
            self._detectors[background_id].reset_background(action) for background_id in background_ids
        ]
        return _attach_update(
            evidence,
            BackgroundUpdate[action.name],
            background_ids=np.array(background_ids),
            log_intensities=np.array([log_intensity for log_intensity, _ in results]),
            frame_counts=np.array([frame_count for _, frame_count in results]),
        )

    def _review_candidates(self, observations: Sequence[CellObservation], header: Header) -> Evidence:
        """Accept newly acquired backgrounds, from one observation for each of their frames."""
        reviews = {}
        all_frames = map(self._decoder.decode_frame, observations)
        for background_id, group in groupby(all_frames, lambda frame: frame.background_id):
            frames = list(group)
            reviews[background_id] = self._get_detector(frames[0]).review_frames(frames)
        has_motion = any(has_motion for has_motion, _ in reviews.values())
        evidence = self._report_fault(observations[-1], header, Fault(Reason.TAKING_REFERENCE))
        # A request is for an empty scene, and a failed one must not replace the existing background.
        if has_motion and header.acquisition == Origin.REQUEST:
            return evidence
        self._pending = _attach_update(
            evidence,
            BackgroundUpdate.ACCEPT,
            background_ids=np.array(list(reviews)),
            noise=np.array([noise for _, noise in reviews.values()]),
            quality=np.asarray(Quality.OCCUPIED if has_motion else Quality.CLEAN),
        )
        return self._pending

    def _start_generation(self, header: Header) -> None:
        """Reset the state for backgrounds that have been acquired or loaded."""
        previous = self._state.status
        # A background from start-up may contain whoever was present before the rectifier restarted.
        may_contain_person = header.origin not in (Origin.SAVED, Origin.REQUEST)
        status_state = StatusState(
            is_occupied=header.quality == Quality.OCCUPIED,
            is_restarted=may_contain_person and (previous.is_restarted or previous.is_occupied),
        )
        self._state = SiteState(status_state, header.origin, header.quality, header.is_verified_empty)
        self._generation, self._evidence = header.generation, None

    def _get_detector(self, frame: SiteFrame) -> PresenceDetector:
        detector = self._detectors.pop(frame.background_id, None)
        detector = detector or PresenceDetector(self._model, frame, self._recovery_network, self._thresholds)
        self._detectors[frame.background_id] = detector
        if len(self._detectors) > MAX_DETECTOR_COUNT:
            del self._detectors[next(iter(self._detectors))]
        return detector

    def _fuse_strobe_phases(
        self, scores: Scores, signal: Signal, other: Scores, other_signal: Signal
    ) -> tuple[Scores, Signal]:
        """Use the other phase's result if only that one shows an object."""
        motion = max(scores.motion, other.motion)
        probability = max(scores.detection_probability, other.detection_probability)
        is_other_stronger = other.presence > max(scores.presence, self._thresholds.suspect)
        if is_other_stronger and scores.presence <= self._thresholds.detect:
            scores, signal = other, other_signal
        return scores._replace(is_relit=False, motion=motion, detection_probability=probability), signal

    def _report_fault(self, observation: CellObservation, header: Header, fault: Fault) -> Evidence:
        if self._detectors:
            next(reversed(self._detectors.values())).learn_frame(Action.KEEP, self._state.origin)
        decision = apply_measurement(
            self._state, Measurement(self._clock.interval_s, fault.reason), self._thresholds
        )
        return replace(self._build_evidence(observation, header, decision, Signal()), detail=fault.detail)

    def _build_evidence(
        self, observation: CellObservation, header: Header, decision: SiteDecision, signal: Signal
    ) -> Evidence:
        state = self._state = decision.state
        features = signal.features if decision.status == Status.OBJECT else None
        return Evidence(
            observation.stamp,
            decision.status,
            decision.reason,
            origin=state.origin,
            basis=state.basis,
            signal=signal._replace(
                grey=observation.thumbnail, exposure=observation.exposure, features=features
            ),
            corner_index=observation.corner_index,
            update_arrays={"revision": np.asarray(header.revision), "quality": np.asarray(state.quality)},
        )


def _attach_update(evidence: Evidence, update: BackgroundUpdate, **arrays: Array) -> Evidence:
    return replace(evidence, update=update, update_arrays={**evidence.update_arrays, **arrays})


def _is_outstanding(evidence: Evidence, header: Header) -> bool:
    """Return whether the rectifier still waits for the update in `evidence`."""
    if evidence.update == BackgroundUpdate.ACCEPT and not header.acquisition:
        return False
    return bool(evidence.update_arrays["revision"] == header.revision)
