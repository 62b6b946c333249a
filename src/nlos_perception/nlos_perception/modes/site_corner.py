"""The rectifier of one measured corner. It keeps a background model for each lighting that it has seen."""

import itertools
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.evidence import BackgroundUpdate, Evidence
from nlos_perception.detection.site.messages import RUNNING_ORIGINS, Header, Quality
from nlos_perception.detection.status import Basis, Fault, Origin, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.errors import NlosError
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.site_lighting import Lighting
from nlos_perception.registration.background import Reference, read_references, write_references
from nlos_perception.registration.background_builder import BackgroundBuilder
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.faults import (
    RepeatDetector,
    RepeatedFrame,
    StrobeDetector,
    build_repeat_error,
    check_exposure,
)
from nlos_perception.registration.working_image import WorkingImage
from nlos_perception.trained.model import Model

MAX_LIGHTING_COUNT = 4
# A new reference replaces the old ones within this `compute_lighting_distance`.
MIN_LIGHTING_DISTANCE = 0.08
# The user's statement that the scene is empty expires after this time.
REQUEST_TIMEOUT_S = 3.0
# Faults that a new reference may resolve. After any other, the camera cannot confirm a request.
REFERENCE_FAULTS = (
    Reason.NONE,
    Reason.TAKING_REFERENCE,
    Reason.NO_REFERENCE,
    Reason.MOVED,
    Reason.COVERED,
    Reason.WRONG_SITE,
)


class CornerRectifier:
    def __init__(self, model: Model, corner_index: int, method: Origin, thresholds: Thresholds) -> None:
        """`method` is one of `RUNNING_ORIGINS`, or `Origin.NONE` for a reference of the empty scene."""
        self._model, self._corner_index, self._method = model, corner_index, method
        self._thresholds = thresholds
        self._clock, self._repeats, self._strobe = FrameClock(), RepeatDetector(), StrobeDetector()
        self._builder = BackgroundBuilder(model, thresholds)
        # A random start keeps a detector in another process from confusing the ids after a restart.
        self._ids = itertools.count(secrets.randbits(30))
        self._lightings: list[Lighting] = []  # the most recently used is first
        self._candidates: list[Lighting] = []  # acquired, and waiting for `BackgroundUpdate.ACCEPT`
        self._request_age_s = 0.0
        self._last_fault = Reason.STALE
        self._header: Header
        self._start_generation(acquisition=method or Origin.START_UP)

    @property
    def has_clean_reference(self) -> bool:
        header = self._header
        is_of_empty_scene = header.origin not in (Origin.NONE, *RUNNING_ORIGINS)
        return is_of_empty_scene and header.quality == Quality.CLEAN and not header.acquisition

    def observe_cells(
        self, frame: Frame, prior_pose: Array | None, is_pose_trusted: bool
    ) -> list[CellObservation]:
        """Return one observation; or, at the end of an acquisition, one for each frame of the candidates."""
        image = frame.image.get_cached(WorkingImage, self._model.manifest.intrinsics)
        self._advance_clock(frame.stamp)
        try:
            results = self._measure_frame(frame, image, prior_pose)
            self._last_fault = Reason.NONE
        except Fault as fault:
            results = [{"fault": fault.reason, "fault_detail": fault.detail}]
            self._last_fault = fault.reason
        except RepeatedFrame:
            results = [{"is_repeat": True}]
        camera_pose = prior_pose if is_pose_trusted else None
        shared_fields = {"camera_pose": camera_pose, "thumbnail": image.grey, "exposure": image.median}
        return [self._build_observation(frame.stamp, **shared_fields, **fields) for fields in results]

    def observe_fault(
        self, stamp: int, reason: Reason, detail: str = "", camera_pose: Array | None = None
    ) -> CellObservation:
        self._advance_clock(stamp)
        self._last_fault = reason
        return self._build_observation(stamp, fault=reason, fault_detail=detail, camera_pose=camera_pose)

    def apply_evidence(self, evidence: Evidence) -> None:
        """`update_arrays` has `revision` and `quality`, and for an update the keys that its method reads."""
        arrays = evidence.update_arrays
        if "revision" not in arrays or arrays["revision"] != self._header.revision:
            return
        quality = Quality(int(arrays["quality"]))
        if evidence.update == BackgroundUpdate.ACCEPT:
            self._accept_candidates(arrays, quality)
            return
        is_verified_empty = evidence.basis == Basis.PRESENCE
        self._header = self._header._replace(
            origin=evidence.origin, quality=quality, is_verified_empty=is_verified_empty
        )
        if evidence.update == BackgroundUpdate.BLEND:
            self._get_lighting(arrays["background_id"]).blend_frame(arrays, self._clock.time_s)
        elif evidence.update:
            self._replace_scene(arrays, is_relight=evidence.update == BackgroundUpdate.RELIGHT)

    def request_reference(self) -> None:
        if self._last_fault not in REFERENCE_FAULTS:
            raise NlosError(f"no reference can be taken now ({self._last_fault})")
        self._header = self._header._replace(acquisition=self._method or Origin.REQUEST)
        self._request_age_s = 0.0
        self._candidates = []
        self._builder.reset()

    def load_references(self, path: Path | None, is_verified_empty: bool) -> None:
        """With no `path`, the corner has no reference until one is requested."""
        references = read_references(path, self._model) if path else []
        self._lightings = [self._create_lighting(reference) for reference in references]
        if references:
            self._start_generation(origin=Origin.SAVED, is_verified_empty=is_verified_empty)
        else:
            self._start_generation()

    def save_references(self, path: Path, overwrite: bool) -> None:
        write_references(path, [lighting.reference for lighting in self._lightings], self._model, overwrite)

    def _measure_frame(
        self, frame: Frame, image: WorkingImage, prior_pose: Array | None
    ) -> list[dict[str, Any]]:
        """Return the measured fields of each observation. Raise `Fault` or `RepeatedFrame`."""
        is_strobing = self._strobe.detect_strobe(image.median, self._clock.has_gap)
        if is_strobing and image.median < self._thresholds.min_exposure:
            raise build_repeat_error(self._clock)
        check_exposure(image.median, image.saturated_fraction, self._thresholds)
        self._repeats.check_frame(self._clock, image.grey, frame.image, self._thresholds)
        if self._header.acquisition:
            return self._acquire_frame(image, prior_pose)
        if not self._lightings:
            raise Fault(Reason.NO_REFERENCE)
        if self._select_lighting(image, prior_pose) and is_strobing:
            self._header = self._header._replace(is_strobe=True)
        return [self._lightings[0].measure_image(image, prior_pose, self._clock)]

    def _select_lighting(self, image: WorkingImage, prior_pose: Array | None) -> bool:
        """Move another lighting to the front if it is clearly nearer to the frame; return whether one was."""
        if len(self._lightings) == 1:
            return False
        cells = self._lightings[0].aligner.sample_unregistered(image, prior_pose)
        distances = [lighting.background.compute_lighting_distance(cells) for lighting in self._lightings]
        if has_switched := distances[0] > 2 * min(distances):
            self._lightings.insert(0, self._lightings.pop(int(np.argmin(distances))))
        return has_switched

    def _acquire_frame(self, image: WorkingImage, prior_pose: Array | None) -> list[dict[str, Any]]:
        all_series = self._builder.add_frame(image, prior_pose, self._clock)
        if not all_series:
            raise Fault(Reason.TAKING_REFERENCE)
        self._candidates = [self._create_lighting(series.build_reference()) for series in all_series]
        self._candidate_cells = [series.frames[-1] for series in all_series]
        return [
            candidate.subtract_background(cells)
            for candidate, series in zip(self._candidates, all_series, strict=True)
            for cells in series.frames
        ]

    def _accept_candidates(self, arrays: Mapping[str, Array], quality: Quality) -> None:
        header = self._header
        candidate_ids = [candidate.background_id for candidate in self._candidates]
        if not header.acquisition or arrays["background_ids"].tolist() != candidate_ids:
            return
        for candidate, noise in zip(self._candidates, arrays["noise"].tolist(), strict=True):
            candidate.background = replace(candidate.background, noise=noise)
        other_lightings = [
            lighting
            for lighting in (self._lightings if header.is_verified_empty else [])
            if min(map(lighting.background.compute_lighting_distance, self._candidate_cells))
            > MIN_LIGHTING_DISTANCE
        ]
        self._lightings = (self._candidates + other_lightings)[:MAX_LIGHTING_COUNT]
        is_verified_empty = header.acquisition == Origin.REQUEST
        self._start_generation(
            origin=header.acquisition, quality=quality, is_verified_empty=is_verified_empty
        )

    def _replace_scene(self, arrays: Mapping[str, Array], is_relight: bool) -> None:
        lightings = [self._get_lighting(background_id) for background_id in arrays["background_ids"]]
        previous_reference = lightings[0].reference
        previous_index = previous_reference.background.select_lighting(self._model)
        for index, lighting in enumerate(lightings):
            frame_count = float(arrays["frame_counts"][index])
            lighting.replace_scene(arrays["log_intensities"][index], frame_count, self._clock.time_s)
        if not is_relight:
            # The backgrounds of other lightings show the scene as it no longer is.
            self._lightings = lightings
        elif abs(lightings[0].background.select_lighting(self._model) - previous_index) > 1:
            # The flashlight was switched, and is likely to be switched back.
            self._lightings.insert(1, self._create_lighting(previous_reference))
            del self._lightings[MAX_LIGHTING_COUNT:]
        self._header = self._header._replace(revision=next(self._ids))

    def _create_lighting(self, reference: Reference) -> Lighting:
        return Lighting(self._model, reference, next(self._ids), self._method, self._thresholds)

    def _get_lighting(self, background_id: Array) -> Lighting:
        return next(lighting for lighting in self._lightings if lighting.background_id == background_id)

    def _start_generation(self, **header_fields: Any) -> None:
        generation = next(self._ids)
        self._header = Header(generation, generation, **header_fields)

    def _advance_clock(self, stamp: int) -> None:
        self._clock.advance(stamp)
        self._request_age_s += self._clock.interval_s
        if self._header.acquisition == Origin.REQUEST and self._request_age_s > REQUEST_TIMEOUT_S:
            self._header = self._header._replace(acquisition=Origin.NONE)
        if self._header.is_strobe:
            self._header = self._header._replace(is_strobe=False)

    def _build_observation(self, stamp: int, **fields: Any) -> CellObservation:
        fields["covariates"] = {"header": self._header.to_array(), **fields.get("covariates", {})}
        return CellObservation(stamp, "site", self._corner_index, **fields)
