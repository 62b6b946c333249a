"""The contract between registration and detection, which every mode produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Reason
from nlos_perception.floor_plan.scene_geometry import OccludedRegion


def _create_empty_array() -> Array:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class CellObservation:
    """One frame's measurement of n surface cells. It is plain data, so a ROS message can carry it."""

    stamp: int  # nanoseconds
    mode: str  # "fixed", "site" or "driving"
    corner_index: int = 0  # index of the site model
    fault: Reason = Reason.NONE  # why the frame has no cells
    fault_detail: str = ""
    is_reference_requested: bool = False  # the user has just stated that nobody is hidden
    is_repeat: bool = False  # the frame adds no information, so the previous evidence stands

    # Each has one entry per cell.
    log_intensity: Array = field(default_factory=_create_empty_array)
    change: Array = field(default_factory=_create_empty_array)  # of log intensity, over `baseline_s`
    variance: Array = field(default_factory=_create_empty_array)  # of `change`
    is_valid: Array = field(default_factory=_create_empty_array)
    baseline_s: float = 0.0
    background_change: Array | None = None  # against the background model, if the mode has one

    # Where known: n × 3, in the site frame or the odometry frame.
    positions: Array | None = None
    normals: Array | None = None
    camera_pose: Array | None = None  # 4 × 4 optical frame, in the same frame; None unless it is trusted
    regions: tuple[OccludedRegion, ...] = ()

    # Further arrays from which the mode's nuisance patterns and templates are built. Each mode's rectifier
    # documents its keys.
    covariates: Mapping[str, Array] = field(default_factory=dict)
    thumbnail: Array | None = None  # the frame at working size, for display
    exposure: float = 0.0  # median pixel value, as a fraction of full scale
