"""The output of every detector. It is plain data, so a ROS message can carry it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Basis, Origin, Reason, Status

if TYPE_CHECKING:
    from nlos_perception.detection.driving.occupancy import RegionOccupancy


class BackgroundUpdate(StrEnum):
    """What the rectifier's `apply_evidence` does to its background model."""

    KEEP = ""
    BLEND = "blend"  # The scene is empty: move the background toward it.
    RELIGHT = "relight"  # Adopt the new illumination, without the effect of any person.
    REPLACE = "replace"  # Adopt the current scene.
    ACCEPT = "accept"  # The candidate that was being acquired becomes the background.


class Signal(NamedTuple):
    """The measured signal, for display and for the networks."""

    grey: Array | None = None  # the frame at working size
    exposure: float = 0.0  # its median, as a fraction of full scale
    # Change of log intensity per cell after nuisance removal; 0 in invalid cells. Fixed mode: rows × columns.
    change: Array | None = None
    # Fixed mode, during `Status.OBJECT`: the peak of `change`, as fractions of image width and height.
    where: tuple[float, float] | None = None
    # Site mode, during `Status.OBJECT`: the input of the model's networks.
    features: Array | None = None
    lighting: int = 0  # site mode: index of the model's mix of flashlight and lamps
    sensitivity: float = 0.0  # site mode: signal-to-noise ratio relative to the model's coverage map


@dataclass(frozen=True, eq=False)
class Evidence:
    """The result for one occluded region in one frame."""

    stamp: int  # of the observation, in nanoseconds
    status: Status
    reason: Reason = Reason.NONE
    detail: str = ""
    origin: Origin = Origin.NONE
    basis: Basis = Basis.NONE
    signal: Signal = field(default_factory=Signal)
    corner_index: int = 0  # site mode: index of the model
    # Site mode: the camera's (x, y, yaw) in the corner frame, from the robot's pose. None unless trusted.
    camera_pose: Array | None = None
    hidden: RegionOccupancy | None = None  # driving mode

    # Feedback to the rectifier. Each mode's `apply_evidence` documents the keys of `update_arrays`.
    update: BackgroundUpdate = BackgroundUpdate.KEEP
    update_arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def explanation(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else str(self.reason)
