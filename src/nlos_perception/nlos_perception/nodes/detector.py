"""Tests each observation of cells for a hidden person, and publishes the evidence."""

from collections.abc import Sequence

import numpy as np
from nlos_msgs import msg
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from nlos_perception.corner.observation import CellObservation
from nlos_perception.corner.stages import EvidenceDetector
from nlos_perception.detection.evidence import Evidence
from nlos_perception.nodes.evidence_messages import EVIDENCE_TOPIC, build_evidence_message
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.observation_messages import OBSERVATION_TOPIC, parse_observations_message
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import publish_on_demand
from nlos_perception.visualization.atlas import CellAtlas


class DetectorStage:
    def __init__(self, node: StageNode) -> None:
        self._node, self._detector = node, EvidenceDetector(node.models, node.setup, node.has_range_sensor)
        node.threshold_getters.append(lambda: self._detector.implementation.thresholds)
        self._atlases = [CellAtlas(model) for model in node.sites]
        self._evidence_publisher = node.create_publisher(msg.Evidence, EVIDENCE_TOPIC)
        self._change_publisher = node.create_publisher(Image, "nlos/change")

    def detect(
        self, header: Header, observations: Sequence[CellObservation]
    ) -> tuple[Header, list[Evidence]]:
        """Returns the evidence, and its header, which for a site has the most urgent corner's frame."""
        evidence = self._detector.detect(observations)
        first, node = evidence[0], self._node
        node.set_mode(self._detector.mode)
        node.state.record_status(first.status)
        if node.sites:
            header = Header(stamp=header.stamp, frame_id=node.get_corner_frame(first.corner_index))
        publish_on_demand(self._evidence_publisher, lambda: build_evidence_message(header, evidence))
        if (change := first.signal.change) is not None and self._change_publisher.get_subscription_count():
            change = self._atlases[first.corner_index].draw_values(change) if self._atlases else change
            self._change_publisher.publish(
                build_image_message(np.atleast_2d(change).astype(np.float32), header)
            )
        return header, evidence


def create_stages(node: StageNode) -> None:
    node.load_configuration()
    stage = DetectorStage(node)
    node.subscribe_to_stage(
        msg.CellObservations,
        OBSERVATION_TOPIC,
        lambda message: stage.detect(message.header, parse_observations_message(message)),
    )


def main() -> None:
    run_node(lambda: StageNode("detector", create_stages))


if __name__ == "__main__":
    main()
