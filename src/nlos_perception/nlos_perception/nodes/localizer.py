"""Runs a site's locator network on the evidence, and publishes its measurement and the filtered tracks."""

from nlos_msgs import msg
from std_msgs.msg import Header

from nlos_perception.detection.evidence import Evidence
from nlos_perception.nodes.evidence_messages import EVIDENCE_TOPIC, parse_evidence_message
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import publish_on_demand
from nlos_perception.nodes.track_messages import (
    MEASUREMENT_TOPIC,
    TrackPublisher,
    build_measurement_message,
    build_track_message,
)
from nlos_perception.tracking.site_tracker import SiteTracker, TrackingResult


class LocalizerStage:
    def __init__(self, node: StageNode) -> None:
        self._trackers = [SiteTracker(model) for model in node.sites]
        self._track_publisher = TrackPublisher(node)
        self._measurement_publisher = node.create_publisher(msg.PositionMeasurement, MEASUREMENT_TOPIC)

    def update_tracks(self, header: Header, evidence: Evidence) -> TrackingResult | None:
        """None unless a site's status is `object`."""
        if (features := evidence.signal.features) is None:
            return None
        result = self._trackers[evidence.corner_index].update_tracks(evidence.stamp, features)
        self._track_publisher.publish_tracks([build_track_message(header, track) for track in result.tracks])
        publish_on_demand(
            self._measurement_publisher,
            lambda: build_measurement_message(header, evidence.corner_index, features, result.measurement),
        )
        return result


def create_stages(node: StageNode) -> None:
    node.load_configuration()
    stage = LocalizerStage(node)
    node.subscribe_to_stage(
        msg.Evidence,
        EVIDENCE_TOPIC,
        lambda message: stage.update_tracks(message.status.header, parse_evidence_message(message)[0]),
    )


def main() -> None:
    run_node(lambda: StageNode("localizer", create_stages))


if __name__ == "__main__":
    main()
