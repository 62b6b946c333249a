"""The two camera stages. Each selects the implementation of the mode, for `Detector` and the nodes alike.

A mode's modules are imported on first use, which keeps the start of a node short.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.trained.building import Building
from nlos_perception.trained.model import Model

if TYPE_CHECKING:
    from nlos_perception.detection.driving.detector import DrivingDetector
    from nlos_perception.detection.fixed.detector import FixedDetector
    from nlos_perception.detection.site.detector import SiteDetector
    from nlos_perception.modes.driving import DrivingRectifier
    from nlos_perception.modes.fixed import FixedRectifier
    from nlos_perception.modes.site import SiteRectifier

# At a constant velocity the images cannot reveal a wrong stamp, but their lag behind odometry does.
MAX_IMAGE_LAG_S = 0.35
# A map model, any number of site models, or no model.
type Models = Building | Sequence[Model]


def select_mode(models: Models, has_range_sensor: bool) -> str:
    if isinstance(models, Building):
        return "driving"
    return "site" if models else "driving" if has_range_sensor else "fixed"


class Rectifier:
    """Registers each image and measures its cells. With no model, range data starts driving mode."""

    implementation: "SiteRectifier | DrivingRectifier | FixedRectifier"

    def __init__(self, models: Models, setup: Setup, has_range_sensor: bool = False) -> None:
        setup.validate_for_models(models)
        self._models, self._setup = models, setup
        self._is_reference_requested = False
        self._start_mode(select_mode(models, has_range_sensor))

    def observe_cells(self, frame: Frame, geometry: SceneGeometry | None) -> list[CellObservation]:
        """A frame that does not fit the model gives a fault, with the cause in `fault_detail`."""
        if self.mode == "fixed" and frame.robot and frame.robot.has_range_sensor:
            self._start_mode("driving")
        if not frame.has_image:
            return self.observe_fault(frame.stamp, Reason.STREAM_DOWN, frame.image_error)
        if self.mode == "driving" and frame.robot and frame.robot.robot_pose:
            lag_s = (frame.robot.robot_pose.stamp - frame.stamp) / 1e9
            if lag_s > MAX_IMAGE_LAG_S:
                detail = f"images are stamped {lag_s:.2f} s before the odometry that arrives with them"
                return self.observe_fault(frame.stamp, Reason.TIME_OFFSET, detail)
        try:
            observations = self.implementation.observe_cells(frame, geometry)
        except NlosError as error:
            return self.observe_fault(frame.stamp, Reason.BAD_FRAME, str(error))
        if self._is_reference_requested:
            self._is_reference_requested = False
            return [replace(observation, is_reference_requested=True) for observation in observations]
        return observations

    def observe_fault(self, stamp: int, reason: Reason, detail: str = "") -> list[CellObservation]:
        """For a moment with no usable image."""
        return self.implementation.observe_fault(stamp, reason, detail)

    def apply_evidence(self, evidence: Sequence[Evidence]) -> None:
        """Update the background model as far as the evidence allows."""
        self.implementation.apply_evidence(evidence)

    def request_reference(self) -> None:
        """The user states that nobody is hidden now. Raises `NlosError` if the camera cannot confirm it."""
        if self.mode == "site":
            self._get_site_rectifier().request_reference()
        self._is_reference_requested = True

    def load_references(self, path: Path, is_verified_empty: bool = True) -> list[Path]:
        """Returns the files that do not exist. Their corners stay blind until a reference is requested."""
        return self._get_site_rectifier().load_references(path, is_verified_empty)

    def save_references(self, path: Path, overwrite: bool) -> list[Path]:
        """Returns the files written, one for each corner ahead."""
        return self._get_site_rectifier().save_references(path, overwrite)

    def _get_site_rectifier(self) -> "SiteRectifier":
        from nlos_perception.modes.site import SiteRectifier

        if not isinstance(self.implementation, SiteRectifier):
            raise NlosError("a saved reference needs a model of a site")
        return self.implementation

    def _start_mode(self, mode: str) -> None:
        self.mode = mode
        if mode == "driving" or isinstance(self._models, Building):
            from nlos_perception.modes.driving import DrivingRectifier

            self.implementation = DrivingRectifier(self._setup)
        elif mode == "site":
            from nlos_perception.modes.site import SiteRectifier

            self.implementation = SiteRectifier(self._models, self._setup)
        else:
            from nlos_perception.modes.fixed import FixedRectifier

            self.implementation = FixedRectifier(self._setup)


class EvidenceDetector:
    """Tests the observed cells for a hidden person, in the mode that the observations name."""

    implementation: "SiteDetector | DrivingDetector | FixedDetector"

    def __init__(self, models: Models, setup: Setup, has_range_sensor: bool = False) -> None:
        self._models, self._setup = models, setup
        self._start_mode(select_mode(models, has_range_sensor))

    def detect(self, observations: Sequence[CellObservation]) -> list[Evidence]:
        """At least one entry, the most urgent first."""
        first = observations[0]
        if first.is_reference_requested:
            self._setup = replace(self._setup, was_occupied=False)
        # Without a background model, a new reference means to forget everyone who was seen to stop.
        if first.mode != self.mode or (first.is_reference_requested and self.mode == "driving"):
            self._start_mode(first.mode)
        return self.implementation.detect(observations)

    def _start_mode(self, mode: str) -> None:
        self.mode = mode
        if mode == "driving" or isinstance(self._models, Building):
            from nlos_perception.detection.driving.detector import DrivingDetector

            self.implementation = DrivingDetector(self._setup)
        elif mode == "site":
            from nlos_perception.detection.site.detector import SiteDetector

            self.implementation = SiteDetector(self._models, self._setup)
        else:
            from nlos_perception.detection.fixed.detector import FixedDetector

            self.implementation = FixedDetector(self._setup)
