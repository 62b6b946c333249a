"""The user's settings for the camera and the robot, besides the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.geometry.poses import build_pose, invert_pose
from nlos_perception.inputs.messages import build_transform

Background = Literal["reference", "minimum", "mean"]


@dataclass(frozen=True)
class Setup:
    background: Background = "reference"
    # x, y and yaw of each site's corner in the map. If empty, poses are already in the corner's frame.
    corner_pose: Sequence[float] = ()
    # Position and quaternion of the optical frame on the robot. If empty, poses are already the camera's.
    camera_mount: Sequence[float] = ()
    map_frame: str = "map"
    corner_frame: str = "corner"
    needs_pose: bool = False
    # For a fixed camera: rectangles as left, top, right and bottom, in fractions of the image size.
    watch: Sequence[float] = ()
    ignore: Sequence[float] = ()
    # The values of `Thresholds` that differ from the mode's defaults.
    thresholds: dict[str, Any] = field(default_factory=dict)
    # If false, the status and the speed limit come from geometry alone.
    use_camera: bool = True
    # Someone was there when the previous process ended, so motion alone cannot give `clear` yet.
    was_occupied: bool = False

    def validate_for_models(self, models: object) -> None:
        """`models` is a sequence of site models, which may be empty, or a map model."""
        site_count = len(models) if isinstance(models, Sequence) else 0
        if self.background not in get_args(Background):
            choices = ", ".join(get_args(Background))
            raise NlosError(f"background is `{self.background}`; expected one of {choices}")
        if not site_count and (self.corner_pose or self.background != "reference"):
            raise NlosError(f"corner_pose and background={self.background} need a site's model")
        if len(self.corner_pose) != 3 * site_count and (self.corner_pose or site_count > 1):
            raise NlosError(f"corner_pose: expected x, y and yaw for each of {site_count} corners")
        yaws = self.corner_pose[2::3]
        if not all(map(math.isfinite, self.corner_pose)) or any(abs(yaw) > math.tau for yaw in yaws):
            raise NlosError("corner_pose: expected finite metres, and a yaw in radians, not degrees")
        if len(self.camera_mount) not in (0, 7):
            raise NlosError("camera_mount: expected x, y, z, qx, qy, qz and qw")
        if models and (self.watch or self.ignore):
            raise NlosError("watch and ignore are for use with no model, which defines the cells itself")

    @property
    def mount(self) -> Array:
        """`camera_mount` as a 4×4 matrix."""
        mount = self.camera_mount
        return build_transform(mount[:3], mount[3:]) if mount else np.eye(4)

    def get_corner_pose(self, corner_index: int) -> Array:
        """(x, y, yaw) in the map."""
        return np.array(self.corner_pose[3 * corner_index : 3 * corner_index + 3] or (0, 0, 0), float)

    def get_corner_from_map(self, corner_index: int) -> Array:
        """The 4×4 transform from the map's frame to that of the corner."""
        x, y, yaw = self.get_corner_pose(corner_index)
        return invert_pose(build_pose(np.array([0, 0, yaw]), np.array([x, y, 0])))
