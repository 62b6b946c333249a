"""Registration and background subtraction for one lighting of a corner."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nlos_perception.arrays import Array
from nlos_perception.detection.history import MOTION_BASELINE_S, FrameHistory
from nlos_perception.detection.site.messages import SiteFrame, encode_covariates
from nlos_perception.detection.status import Origin
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.align import Aligner
from nlos_perception.registration.background import Reference
from nlos_perception.registration.cells import RectifiedCells
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.floor import FloorPatch, compute_background_step
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics
from nlos_perception.trained.model import Model


class Lighting:
    def __init__(
        self, model: Model, reference: Reference, background_id: int, method: Origin, thresholds: Thresholds
    ) -> None:
        self.background, self.background_id = reference.background, background_id
        self._model, self._grey, self._method, self._thresholds = model, reference.grey, method, thresholds
        intrinsics, corner = model.manifest.intrinsics, model.site.corner
        camera = Camera(compute_working_intrinsics(intrinsics), self.background.pose)
        self.aligner = Aligner(model.cells, corner, camera, reference.landmarks, thresholds)
        self._history = FrameHistory()
        self._floor_patch = (
            FloorPatch(corner, intrinsics, method) if model.manifest.recipe == "paper" else None
        )
        if self._floor_patch:
            self._floor_patch.set_background(reference.grey, camera.pose, self.background.frame_count)

    @property
    def reference(self) -> Reference:
        return Reference(self.background, self.aligner.landmarks, self._grey)

    def measure_image(
        self, image: WorkingImage, prior_pose: Array | None, clock: FrameClock
    ) -> dict[str, Any]:
        """Return the measured fields of a `CellObservation`. Raise `Fault` if registration fails."""
        cells = self.aligner.align_cells(image, prior_pose)
        self._last_image, self._last_cells = image, cells
        if clock.has_gap:
            self._history.clear()
        self._history.add_frame(clock.time_s, cells.log_intensity)
        fields = self.subtract_background(cells)
        baseline = self._history.compute_mean(MOTION_BASELINE_S, MOTION_BASELINE_S)
        fields["change"] = cells.log_intensity - baseline
        fields["baseline_s"] = min(self._history.duration_s, MOTION_BASELINE_S)
        if self._floor_patch:
            pose = self.background.pose if prior_pose is None else prior_pose
            fields["covariates"]["floor_features"] = self._floor_patch.compute_features(image.grey, pose)
        return fields

    def subtract_background(self, cells: RectifiedCells) -> dict[str, Any]:
        return {
            "log_intensity": cells.log_intensity,
            "background_change": cells.log_intensity - self.background.log_intensity,
            "variance": 2 * cells.variance,
            "is_valid": cells.valid,
            "positions": self._model.cells.centres,
            "covariates": encode_covariates(SiteFrame(cells, self.background, self.background_id)),
        }

    def blend_frame(self, arrays: Mapping[str, Array], time_s: float) -> None:
        """Apply `BackgroundUpdate.BLEND`, with the arrays of `PresenceDetector.learn_frame`."""
        background = self.background
        if self._method:
            frame_count = background.frame_count + 1
            step = compute_background_step(self._method, arrays["change"], frame_count, arrays["noise_std"])
            log_intensity = background.log_intensity + step
            self.background = replace(background, log_intensity=log_intensity, frame_count=frame_count)
        else:
            rate = float(arrays["interval_s"]) / self._thresholds.background_time_constant_s
            frame = arrays["log_intensity"], arrays["radius2"], arrays["pose"], float(arrays["gain"])
            self.background = background.blend_frame(*frame, rate)
        if self.aligner.needs_renewal(time_s):
            self._renew_landmarks(time_s)

    def replace_scene(self, log_intensity: Array, frame_count: float, time_s: float) -> None:
        self.background = self.background.replace_scene(self._last_cells, log_intensity, frame_count)
        self._renew_landmarks(time_s)
        if self._floor_patch:
            self._floor_patch.set_background(self._grey, self._last_cells.footprint.camera.pose, frame_count)

    def _renew_landmarks(self, time_s: float) -> None:
        self.aligner.renew_landmarks(self._last_image, time_s)
        self._grey = self._last_image.grey
