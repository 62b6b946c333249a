"""All stages in one node. Each publishes the same topics as its own node, but passes its result on directly.

rclpy has no intra-process transport: separate nodes in one process would serialize every observation.
"""

from std_msgs.msg import Header

from nlos_perception.corner.observation import CellObservation
from nlos_perception.nodes.classifier import ClassifierStage
from nlos_perception.nodes.detector import DetectorStage
from nlos_perception.nodes.evidence_messages import EVIDENCE_TOPIC
from nlos_perception.nodes.localizer import LocalizerStage
from nlos_perception.nodes.monitor import MonitorStage, create_fallback
from nlos_perception.nodes.rectify import RectifyStage
from nlos_perception.nodes.robot_state import RobotState
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.view import ViewStage


class Pipeline:
    def __init__(self, node: StageNode) -> None:
        node.load_configuration()
        robot = RobotState(node)
        if node.use_camera:
            self._rectify = RectifyStage(node, robot, self._process_observations)
            self._detector, self._localizer = DetectorStage(node), LocalizerStage(node)
            self._classifier, self._view = ClassifierStage(node), ViewStage(node) if node.sites else None
        self._monitor = MonitorStage(node, robot, has_local_detector=True)

    def _process_observations(self, header: Header, observations: list[CellObservation]) -> None:
        header, evidence = self._detector.detect(header, observations)
        first, corner_index = evidence[0], evidence[0].corner_index
        tracking = self._localizer.update_tracks(header, first)
        label = (
            self._classifier.classify_object(header, corner_index, tracking.measurement) if tracking else ""
        )
        self._monitor.add_evidence(
            EVIDENCE_TOPIC, header, evidence, tracking.tracks if tracking else (), label
        )
        if self._view and tracking and first.signal.features is not None:
            self._view.publish_view(header, corner_index, first.signal.features, tracking.measurement)
            self._view.publish_drawing(header, corner_index, label, tracking.tracks[0].state[:2])
        elif self._view:
            self._view.publish_placeholder(header, corner_index, first.status)
        self._rectify.apply_evidence(evidence)


def main() -> None:
    run_node(lambda: StageNode("pipeline", Pipeline, create_fallback))


if __name__ == "__main__":
    main()
