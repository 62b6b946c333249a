"""Registers each camera frame, subtracts the background, and publishes the observation of its cells."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from nlos_msgs import msg
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from nlos_perception.corner.observation import CellObservation
from nlos_perception.corner.stages import Rectifier
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import parse_intrinsics, to_nanoseconds
from nlos_perception.inputs.recording import Frame
from nlos_perception.nodes.evidence_messages import EVIDENCE_TOPIC, parse_evidence_message
from nlos_perception.nodes.image_input import ImageInput
from nlos_perception.nodes.messages import build_header
from nlos_perception.nodes.observation_messages import OBSERVATION_TOPIC, build_observations_message
from nlos_perception.nodes.robot_state import RobotState
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import publish_on_demand

# The services refuse after this long without a frame.
SERVICE_TIMEOUT_S = 2.0

type ObservationCallback = Callable[[Header, list[CellObservation]], None]


class RectifyStage:
    """Also passes each frame's observations to `callback`, if one is given."""

    def __init__(
        self, node: StageNode, robot: RobotState, callback: ObservationCallback | None = None
    ) -> None:
        self._node, self._robot, self._callback = node, robot, callback
        self._rectifier = Rectifier(node.models, node.setup, node.has_range_sensor)
        node.threshold_getters.append(lambda: self._rectifier.implementation.thresholds)
        reference = node.parameters["reference"]
        self._reference_path = Path(reference).expanduser() if reference else None
        if self._reference_path:
            for path in self._rectifier.load_references(self._reference_path):
                node.get_logger().warning(
                    f"{path} does not exist: blind until nlos/retake_reference is called"
                )
        elif node.sites:
            node.state.restore_background(self._rectifier)
        self._intrinsics: CameraIntrinsics | None = None
        self._intrinsics_key, self._intrinsics_error = b"", ""
        self._last_frame_s = -np.inf
        self._publisher = node.create_publisher(msg.CellObservations, OBSERVATION_TOPIC)
        if node.sites:
            camera = node.sites[0].site.camera
            self._images = ImageInput(node, self._handle_image, camera.transfer, camera.levels)
        else:
            self._images = ImageInput(node, self._handle_image)
        self._create_service("nlos/retake_reference", self._retake_reference)
        self._create_service("nlos/save_reference", self._save_reference)

    def apply_evidence(self, evidence: Sequence[Evidence]) -> None:
        self._rectifier.apply_evidence(evidence)
        if self._node.sites and not self._reference_path:
            self._node.state.save_background_if_due(self._rectifier, evidence[0])

    def _handle_image(self, header: Header, image: CameraImage) -> None:
        self._last_frame_s = time.monotonic()
        self._update_intrinsics()
        frame = Frame(
            to_nanoseconds(header.stamp), image, intrinsics=self._intrinsics, camera_frame=header.frame_id
        )
        self._robot.synchronize_frame(frame, self._process_frame)

    def _process_frame(self, frame: Frame) -> None:
        logger = self._node.get_logger()
        try:
            geometry = self._robot.update_geometry(frame)
            if self._intrinsics_error:
                raise NlosError(self._intrinsics_error)
            observations = self._rectifier.observe_cells(frame, geometry)
            self._node.set_mode(self._rectifier.mode)
        except NlosError as error:
            observations = self._rectifier.observe_fault(frame.stamp, Reason.BAD_FRAME, str(error))
        if observations[0].fault == Reason.BAD_FRAME:
            logger.error(observations[0].fault_detail, throttle_duration_sec=5)
        robot_pose = frame.robot.robot_pose if frame.robot else None
        header = build_header(frame.stamp, robot_pose.odometry_frame if robot_pose else frame.camera_frame)
        publish_on_demand(self._publisher, lambda: build_observations_message(header, observations))
        if self._callback:
            self._callback(header, observations)

    def _update_intrinsics(self) -> None:
        info = self._images.camera_info
        if (
            info is None
            or (key := np.r_[info.k, info.d, info.p, info.width].tobytes()) == self._intrinsics_key
        ):
            return
        self._intrinsics_key, self._intrinsics, self._intrinsics_error = key, None, ""
        # An uncalibrated driver is no error for a site, whose model has its own intrinsics.
        with suppress(NlosError):
            self._intrinsics = intrinsics = parse_intrinsics(info, self._images.topic)
            self._intrinsics_error = max(
                (site.get_intrinsics_error(intrinsics) for site in self._node.sites), default=""
            )

    def _create_service(self, name: str, action: Callable[[], str]) -> None:
        def handle_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                if time.monotonic() - self._last_frame_s > SERVICE_TIMEOUT_S:
                    raise NlosError(f"no image has come for {SERVICE_TIMEOUT_S:.0f} s ({Reason.STALE})")
                response.success, response.message = True, action()
            except (NlosError, OSError) as error:
                response.success, response.message = False, str(error)
            return response

        self._node.create_service(Trigger, name, handle_request)

    def _retake_reference(self) -> str:
        self._rectifier.request_reference()
        return "the next second of frames becomes the reference; keep the hidden area empty"

    def _save_reference(self) -> str:
        if not self._reference_path:
            raise NlosError("set the parameter `reference` to the file to save to")
        paths = self._rectifier.save_references(self._reference_path, overwrite=True)
        return f"saved {', '.join(map(str, paths))}"


def create_stages(node: StageNode) -> None:
    node.load_configuration()
    stage = RectifyStage(node, RobotState(node))
    node.subscribe_to_stage(
        msg.Evidence, EVIDENCE_TOPIC, lambda message: stage.apply_evidence(parse_evidence_message(message))
    )


def main() -> None:
    run_node(lambda: StageNode("rectify", create_stages))


if __name__ == "__main__":
    main()
