"""What the site's rectifier and detector exchange, and its encoding as plain arrays.

The rectifier owns the background models, and the detector decides how they may change. Feedback may arrive
late or never, so each update names the `revision` that it was computed for and is ignored for any other.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.status import Origin
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.background import BackgroundModel
from nlos_perception.registration.cells import Footprint, RectifiedCells
from nlos_perception.registration.working_image import compute_working_intrinsics
from nlos_perception.trained.model import Model

ORIGINS = list(Origin)
# The flash paper's backgrounds, which need no empty scene.
RUNNING_ORIGINS = (Origin.MINIMUM, Origin.MEAN)
# The fields of `BackgroundModel` that are sent as covariates, with the prefix `background_`.
BACKGROUND_FIELDS = ("pose", "valid", "radius2", "frame_count", "position_moments", "noise")


class Quality(IntEnum):
    """Whether a background model may contain a person."""

    CLEAN = 0
    RESIDUAL = 1  # The illumination changed while a person was present, which may have left a residual.
    OCCUPIED = 2  # A person moved while it was acquired.


class Header(NamedTuple):
    """The state of one corner's background models. Every observation has it as the covariate `header`."""

    generation: int  # changes when they are acquired or loaded
    revision: int  # changes then too, and with each RELIGHT and REPLACE
    origin: Origin = Origin.NONE
    quality: Quality = Quality.CLEAN
    is_verified_empty: bool = False
    acquisition: Origin = Origin.NONE  # the origin of the model that is being acquired, if any
    is_strobe: bool = False  # this frame and the previous one are the two phases of a strobe

    def to_array(self) -> Array:
        return np.array([ORIGINS.index(value) if isinstance(value, Origin) else value for value in self], int)

    @classmethod
    def from_array(cls, values: Array) -> Self:
        generation, revision, origin, quality, is_verified_empty, acquisition, is_strobe = values.tolist()
        state = ORIGINS[origin], Quality(quality), bool(is_verified_empty)
        return cls(generation, revision, *state, ORIGINS[acquisition], bool(is_strobe))


class SiteFrame(NamedTuple):
    """Registered cells, and the background model of their lighting."""

    cells: RectifiedCells
    background: BackgroundModel
    background_id: int


def encode_covariates(frame: SiteFrame) -> dict[str, Array]:
    footprint = frame.cells.footprint
    assert frame.cells.side_differences is not None
    return {
        "registered_pose": footprint.camera.pose,
        "visible_mask": footprint.visible_mask,
        "cell_corners": footprint.corners,
        "side_differences": frame.cells.side_differences,
        "background_id": np.asarray(frame.background_id),
        **{f"background_{name}": np.asarray(getattr(frame.background, name)) for name in BACKGROUND_FIELDS},
    }


class FrameDecoder:
    """The inverse of `encode_covariates`. It reuses the footprint while the camera is static."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._intrinsics = compute_working_intrinsics(model.manifest.intrinsics)
        self._footprint: Footprint | None = None

    def decode_frame(self, observation: CellObservation) -> SiteFrame:
        covariates, log_intensity = observation.covariates, observation.log_intensity
        assert observation.background_change is not None
        footprint = self._get_footprint(covariates)
        intensity = np.exp(log_intensity)
        cells = RectifiedCells(footprint, intensity, observation.is_valid, covariates["side_differences"])
        fields: dict[str, Any] = {name: covariates[f"background_{name}"] for name in BACKGROUND_FIELDS}
        background = BackgroundModel(log_intensity=log_intensity - observation.background_change, **fields)
        return SiteFrame(cells, background, int(covariates["background_id"]))

    def _get_footprint(self, covariates: Mapping[str, Array]) -> Footprint:
        pose, model = covariates["registered_pose"], self._model
        if self._footprint is None or pose.tobytes() != self._footprint.camera.pose.tobytes():
            projection = covariates["visible_mask"], covariates["cell_corners"]
            self._footprint = Footprint(
                model.cells, model.site.corner, Camera(self._intrinsics, pose), projection
            )
        return self._footprint
