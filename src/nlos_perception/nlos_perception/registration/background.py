"""The background model of a site under one lighting, and the reference file that stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.outputs import stage_output
from nlos_perception.registration.cells import RectifiedCells
from nlos_perception.registration.landmarks import Landmarks
from nlos_perception.storage import check_format, read_arrays
from nlos_perception.trained.model import Model

FILE_FORMAT = 1
# The file's key for each field of `BackgroundModel`.
BACKGROUND_KEYS = {
    "pose": "pose",
    "log_intensity": "level",
    "valid": "valid",
    "radius2": "radius2",
    "frame_count": "frames",
    "position_moments": "viewpoints",
    "noise": "noise",
}
IMAGE_KEYS = ("landmark_points", "landmark_values", "grey")


@dataclass(frozen=True, eq=False)
class BackgroundModel:
    """The cells of the empty scene. It is immutable, so observations can share its arrays."""

    pose: Array  # 4 × 4: the optical frame in the site when acquisition began
    log_intensity: Array  # per cell, even if saturated; NaN if the cell was never visible
    valid: Array
    radius2: Array  # per cell: `Footprint.radius2` when it was measured
    frame_count: float  # that it averages
    position_moments: Array  # the mean of `compute_position_moments` over those frames
    noise: float = 1.0  # of one frame, relative to the nominal sensor

    def compute_rms_distance(self, pose: Array) -> float:
        """Return the RMS distance in metres from `pose` to the camera positions that were averaged."""
        current, mean = compute_position_moments(pose, self.pose), self.position_moments
        return float(np.sqrt(max(current[3] - 2 * current[:3] @ mean[:3] + mean[3], 0)))

    def compute_lighting_distance(self, cells: RectifiedCells) -> float:
        """Return the mean absolute difference in log intensity, apart from exposure."""
        is_known = cells.footprint.visible_mask & np.isfinite(self.log_intensity)
        change = (cells.log_intensity - self.log_intensity)[is_known]
        return float(np.abs(change - np.median(change)).mean()) if len(change) else np.inf

    def select_lighting(self, model: Model) -> int:
        """Return the index of the model's mix of flashlight and lamps that this background shows."""
        is_known = np.isfinite(self.log_intensity)
        return model.subspace.select_lighting(np.exp(self.log_intensity), is_known, model.cells.surface)

    def blend_frame(
        self, log_intensity: Array, radius2: Array, pose: Array, gain: float, rate: float
    ) -> Self:
        """Return the model moved toward an empty frame, whose invalid cells are NaN, by at least `rate`.

        `gain` is the frame's log exposure relative to the model.
        """
        rate = max(1 / (self.frame_count + 1), rate)
        is_measured = np.isfinite(log_intensity)
        is_shared = is_measured & self.valid
        step = log_intensity - self.log_intensity
        # Cells that the frame lacks still follow its exposure.
        blended = self.log_intensity + rate * np.where(is_shared, step, step[is_shared].mean())
        # Cells come into view as the robot moves.
        is_new = is_measured & np.isnan(blended)
        blended[is_new] = log_intensity[is_new] - (1 - rate) * gain
        moments = compute_position_moments(pose, self.pose)
        return type(self)(
            self.pose,
            blended,
            self.valid | is_new,
            np.where(is_new, radius2, self.radius2),
            self.frame_count + 1,
            self.position_moments + rate * (moments - self.position_moments),
            self.noise,
        )

    def replace_scene(self, cells: RectifiedCells, log_intensity: Array, frame_count: float) -> Self:
        """Return a model of `log_intensity`, the mean of `frame_count` frames that end with `cells`."""
        footprint = cells.footprint
        return replace(
            self,
            log_intensity=np.where(footprint.visible_mask, log_intensity, np.nan),
            valid=cells.valid,
            radius2=footprint.radius2,
            frame_count=frame_count,
            position_moments=compute_position_moments(footprint.camera.pose, self.pose),
        )


class Reference(NamedTuple):
    """A background model, and what is needed to register frames to it."""

    background: BackgroundModel
    landmarks: Landmarks
    grey: Array  # the working image


def compute_position_moments(pose: Array, anchor_pose: Array) -> Array:
    """Return the camera's offset from `anchor_pose`, followed by its squared norm."""
    x, y, z = (pose[:3, 3] - anchor_pose[:3, 3]).tolist()
    return np.array([x, y, z, x * x + y * y + z * z])


def write_references(path: Path, references: Sequence[Reference], model: Model, overwrite: bool) -> None:
    arrays: dict[str, Any] = {
        key: [getattr(reference.background, name) for reference in references]
        for name, key in BACKGROUND_KEYS.items()
    }
    images = [(landmarks.points, landmarks.values, grey) for _, landmarks, grey in references]
    arrays |= dict(zip(IMAGE_KEYS, zip(*images, strict=True), strict=True))
    with stage_output(path, overwrite) as staged_path, staged_path.open("wb") as file:
        np.savez_compressed(file, format=FILE_FORMAT, cells=model.cells.centres, **arrays)


def read_references(path: Path, model: Model) -> list[Reference]:
    arrays = read_arrays(path)
    check_format(int(arrays.get("format", 0)), FILE_FORMAT, path)
    if set(arrays) != {"format", "cells", *BACKGROUND_KEYS.values(), *IMAGE_KEYS}:
        raise NlosError(f"{path} is not a saved reference")
    centres = model.cells.centres
    if arrays["cells"].shape != centres.shape or not np.allclose(arrays["cells"], centres):
        raise NlosError(
            f"{path} was taken for another site file than that of {model.directory}; take a new one"
        )
    references = []
    for index, (points, values, grey) in enumerate(zip(*(arrays[key] for key in IMAGE_KEYS), strict=True)):
        background = BackgroundModel(**{name: arrays[key][index] for name, key in BACKGROUND_KEYS.items()})
        references.append(Reference(background, Landmarks(points, values), grey))
    return references
