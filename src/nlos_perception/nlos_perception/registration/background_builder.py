"""Averages one second of frames into a reference; into two if a flashlight strobes."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.geometry.camera import Camera, diagnose_imperial_units
from nlos_perception.registration.align import Aligner
from nlos_perception.registration.background import BackgroundModel, Reference, compute_position_moments
from nlos_perception.registration.cells import RectifiedCells
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.faults import is_alternating
from nlos_perception.registration.landmarks import find_landmarks
from nlos_perception.registration.outline import diagnose_site_mismatch
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics
from nlos_perception.trained.model import Model

# Slightly under a second, so that the first frame after one second already has a status.
DURATION_S = 0.95
# The frames needed to recognize a strobe, and the minimum for a reference.
MIN_FRAME_COUNT = 4
# A longer interruption, in frame periods, restarts the acquisition.
MAX_INTERRUPTION_PERIODS = 4


class FrameSeries:
    """The registered frames of one lighting."""

    def __init__(self, model: Model, image: WorkingImage, camera: Camera, thresholds: Thresholds) -> None:
        landmarks = find_landmarks(image, model.site.corner, camera)
        self._aligner = Aligner(model.cells, model.site.corner, camera, landmarks, thresholds)
        self._grey_sum = np.zeros_like(image.grey)
        self.median = image.median
        self.frames: list[RectifiedCells] = []

    def add_frame(self, image: WorkingImage, prior_pose: Array | None) -> None:
        self.frames.append(self._aligner.align_cells(image, prior_pose))
        self._grey_sum += image.grey

    def build_reference(self) -> Reference:
        anchor_pose = self._aligner.anchor_pose
        footprints = [cells.footprint for cells in self.frames]
        visible_mask = np.all([footprint.visible_mask for footprint in footprints], 0)
        moments = [compute_position_moments(footprint.camera.pose, anchor_pose) for footprint in footprints]
        background = BackgroundModel(
            anchor_pose,
            np.where(visible_mask, np.mean([cells.log_intensity for cells in self.frames], 0), np.nan),
            np.all([cells.valid for cells in self.frames], 0),
            np.mean([footprint.radius2 for footprint in footprints], 0),
            len(self.frames),
            np.mean(moments, 0),
        )
        return Reference(background, self._aligner.landmarks, self._grey_sum / len(self.frames))


class BackgroundBuilder:
    def __init__(self, model: Model, thresholds: Thresholds) -> None:
        self._model, self._thresholds = model, thresholds
        self._intrinsics = compute_working_intrinsics(model.manifest.intrinsics)
        self.reset()

    def reset(self) -> None:
        self._queue: list[tuple[WorkingImage, Camera, Array | None]] = []
        self._series: list[FrameSeries] = []
        self._start_time_s = self._last_time_s = -np.inf

    def add_frame(
        self, image: WorkingImage, prior_pose: Array | None, clock: FrameClock
    ) -> list[FrameSeries]:
        """Return the complete series, or none before `DURATION_S`. Raise `Fault` for an unusable frame."""
        if clock.has_gap or clock.time_s - self._last_time_s > MAX_INTERRUPTION_PERIODS * clock.step_s:
            self.reset()
            self._start_time_s = clock.time_s
        self._last_time_s = clock.time_s
        try:
            self._assign_frame(image, prior_pose)
        except Fault:
            self.reset()
            raise
        if clock.time_s - self._start_time_s < DURATION_S:
            return []
        # A short series means that the first frames alternated by chance.
        complete_series = [series for series in self._series if len(series.frames) >= MIN_FRAME_COUNT]
        if complete_series:
            self.reset()
        return complete_series

    def _assign_frame(self, image: WorkingImage, prior_pose: Array | None) -> None:
        """Queue frames until the number of lightings is known, then add each to the nearest series."""
        model = self._model
        camera = Camera(self._intrinsics, model.camera.pose if prior_pose is None else prior_pose)
        self._queue.append((image, camera, prior_pose))
        if not self._series:
            # Check every queued frame, so that a wrong site cannot pass on a single one.
            self._check_site(image, camera)
            if len(self._queue) < MIN_FRAME_COUNT:
                return
            lighting_count = 2 if is_alternating([entry[0].median for entry in self._queue]) else 1
            first_entries = self._queue[:lighting_count]
            self._series = [FrameSeries(model, *entry[:2], self._thresholds) for entry in first_entries]
        for queued_image, _, queued_pose in self._queue:
            differences = [abs(series.median - queued_image.median) for series in self._series]
            self._series[int(np.argmin(differences))].add_frame(queued_image, queued_pose)
        self._queue.clear()

    def _check_site(self, image: WorkingImage, camera: Camera) -> None:
        site = self._model.site
        units_error = diagnose_imperial_units(site, self._model.camera)
        if cause := units_error or diagnose_site_mismatch(image, site.corner, camera):
            raise Fault(Reason.WRONG_SITE, cause)
