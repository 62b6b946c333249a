"""The rectifier for sites: selects the measured corners that lie ahead of the camera."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Origin, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.modes.site_corner import CornerRectifier
from nlos_perception.registration.localization import check_pose_frame, check_pose_quality
from nlos_perception.trained.model import Model

# A corner is ahead within this multiple of the calibrated camera's distance, and within this heading.
MAX_DISTANCE_RATIO = 2.0
MAX_HEADING_RAD = np.radians(60)


class SiteRectifier:
    """Registers each frame and subtracts the background. `detection.site.messages` lists the covariates."""

    def __init__(self, models: Sequence[Model], setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("site", setup.thresholds)
        self._models, self._mount = models, setup.mount
        self._method = Origin.NONE if setup.background == "reference" else Origin(setup.background)
        self._corners = [
            CornerRectifier(model, index, self._method, self.thresholds) for index, model in enumerate(models)
        ]
        self._corners_from_map = [setup.get_corner_from_map(index) for index in range(len(models))]
        self._pose_frames = [setup.map_frame] if setup.corner_pose else [setup.map_frame, setup.corner_frame]
        self._needs_pose = setup.needs_pose or len(models) > 1
        self._active_indices = [] if self._needs_pose else [0]  # the corners ahead, nearest first

    def observe_cells(self, frame: Frame, geometry: SceneGeometry | None = None) -> list[CellObservation]:
        """The walls come from the site file, so `geometry` is not used."""
        if frame.pose is None:
            if self._needs_pose:
                return self.observe_fault(frame.stamp, Reason.NO_POSE)
            self._active_indices = [0]
            return self._corners[0].observe_cells(frame, None, is_pose_trusted=False)

        self._active_indices = []
        if frame_fault := check_pose_frame(frame.pose_frame, self._pose_frames):
            return self.observe_fault(frame.stamp, frame_fault)
        age_s = 0.0 if frame.pose_stamp is None else (frame.stamp - frame.pose_stamp) / 1e9
        pose_fault = check_pose_quality(age_s, frame.pose_covariance, self.thresholds)
        poses = [corner_from_map @ frame.pose @ self._mount for corner_from_map in self._corners_from_map]
        indices = [index for index, pose in enumerate(poses) if _is_approaching(self._models[index], pose)]
        self._active_indices = sorted(indices, key=lambda index: -poses[index][0, 3])
        if not indices:
            # Only the pose shows that no corner is ahead, so it must be accurate.
            return [
                corner.observe_fault(
                    frame.stamp, pose_fault or Reason.NO_CORNER, "", None if pose_fault else pose
                )
                for corner, pose in zip(self._corners, poses, strict=True)
            ]
        # At a corner, registration confirms the pose. The speed limit still needs an accurate one.
        return [
            observation
            for index in self._active_indices
            for observation in self._corners[index].observe_cells(frame, poses[index], not pose_fault)
        ]

    def observe_fault(self, stamp: int, reason: Reason, detail: str = "") -> list[CellObservation]:
        if self._needs_pose:
            self._active_indices = []
        return [corner.observe_fault(stamp, reason, detail) for corner in self._corners]

    def apply_evidence(self, evidence: Sequence[Evidence]) -> None:
        for entry in evidence:
            self._corners[entry.corner_index].apply_evidence(entry)

    def request_reference(self) -> None:
        """Acquire the next second as the verified empty scene, at each corner ahead."""
        for index in self._active_indices or [0]:
            self._corners[index].request_reference()

    def load_references(self, path: Path, is_verified_empty: bool = True) -> list[Path]:
        """Return the files that do not exist. Their corners are blind until a reference is requested."""
        if self._method:
            raise NlosError(f"a saved reference cannot be used with background={self._method}")
        paths = [_get_corner_path(path, index) for index in range(len(self._corners))]
        for corner, corner_path in zip(self._corners, paths, strict=True):
            corner.load_references(corner_path if corner_path.exists() else None, is_verified_empty)
        return [corner_path for corner_path in paths if not corner_path.exists()]

    def save_references(self, path: Path, overwrite: bool) -> list[Path]:
        """Write one file for each corner ahead, and return their paths."""
        if not self._active_indices:
            raise NlosError("no corner is ahead, so there is no reference to save")
        if not all(self._corners[index].has_clean_reference for index in self._active_indices):
            raise NlosError("there is no reference of the empty scene to save")
        for index in self._active_indices:
            self._corners[index].save_references(_get_corner_path(path, index), overwrite)
        return [_get_corner_path(path, index) for index in self._active_indices]


def _get_corner_path(path: Path, index: int) -> Path:
    return path.with_stem(f"{path.stem}_{index}") if index else path


def _is_approaching(model: Model, pose: Array) -> bool:
    corner, position, optical_axis = model.site.corner, pose[:3, 3], pose[:3, 2]
    calibrated_x = model.camera.position[0]
    is_near = MAX_DISTANCE_RATIO * min(calibrated_x, -corner.width) <= position[0] <= max(calibrated_x, 0)
    is_facing = abs(np.arctan2(optical_axis[1], optical_axis[0])) < MAX_HEADING_RAD
    if not (is_near and is_facing):
        return False
    # The first test is only a fast path for the second.
    return bool(corner.plan.contains_points(position) or corner.contains_points(position, 0.1 * corner.width))
