"""What `Detector` returns for one frame."""

from dataclasses import dataclass

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.tracking.classifier import Classification
from nlos_perception.tracking.locator import PositionMeasurement
from nlos_perception.tracking.tracker import Track


@dataclass(frozen=True)
class Detection:
    """Positions are in the site's frame with a site; otherwise in `map` if TF has it, else in `odom`."""

    stamp: int  # nanoseconds
    evidence: Evidence  # the most urgent, which gives the status
    legs: tuple[Evidence, ...] = ()  # while driving: one for each occluded region that a camera reports on
    tracks: tuple[Track, ...] = ()  # while the status is `object`; the most urgent first
    classification: Classification | None = None  # with a site
    measurement: PositionMeasurement | None = None  # with a site: this frame's positions, before filtering
    # In m/s. None for a fixed camera, which has no geometry.
    speed_limit: float | None = None
    geometry_speed_limit: float | None = None  # without the camera's evidence
    robot_pose: Array | None = None  # (x, y, yaw)
    geometry: SceneGeometry | None = None  # in the odometry frame

    @property
    def status(self) -> Status:
        return self.evidence.status

    @property
    def track(self) -> Track | None:
        """The most urgent one."""
        return self.tracks[0] if self.tracks else None
