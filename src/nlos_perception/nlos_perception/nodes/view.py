"""Publishes images of the hidden scene, from a site's VAE or from a model of two paired cameras."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from nlos_msgs import msg
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.mirror.paired import PairedManifest, PairedView
from nlos_perception.nodes.evidence_messages import EVIDENCE_TOPIC
from nlos_perception.nodes.image_input import ImageInput
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import publish_on_demand
from nlos_perception.nodes.track_messages import (
    CLASS_TOPIC,
    MEASUREMENT_TOPIC,
    TRACKS_TOPIC,
    parse_measurement_message,
)
from nlos_perception.storage import has_manifest_type
from nlos_perception.tracking.locator import PositionMeasurement
from nlos_perception.visualization.viewer import MAX_PIXEL_STD, Viewer


class ViewPublisher:
    def __init__(self, node: StageNode) -> None:
        self._publishers = [
            node.create_publisher(Image, topic) for topic in ("nlos/view", "nlos/view_uncertainty")
        ]

    def publish_view(self, header: Header, predict_view: Callable[[], tuple[Array, Array]]) -> None:
        """`predict_view` returns an image and its standard deviation. It runs only for a subscriber."""
        if any(publisher.get_subscription_count() for publisher in self._publishers):
            image, pixel_std = predict_view()
            self._publishers[0].publish(_build_8_bit_message(image, header))
            self._publishers[1].publish(_build_8_bit_message(pixel_std / MAX_PIXEL_STD, header))


class ViewStage:
    def __init__(self, node: StageNode) -> None:
        self._viewers, self._views = [Viewer(model) for model in node.sites], ViewPublisher(node)
        self._drawing_publisher = node.create_publisher(Image, "nlos/view_drawn")

    def publish_placeholder(self, header: Header, corner_index: int, status: str) -> None:
        """For any status but `object`."""
        viewer = self._viewers[corner_index]
        self._views.publish_view(header, lambda: viewer.get_placeholder_view(status))
        publish_on_demand(
            self._drawing_publisher,
            lambda: _build_8_bit_message(viewer.get_placeholder_drawing(status), header),
        )

    def publish_view(
        self, header: Header, corner_index: int, features: Array, measurement: PositionMeasurement
    ) -> None:
        self._views.publish_view(
            header, lambda: self._viewers[corner_index].predict_view(features, measurement)
        )

    def publish_drawing(self, header: Header, corner_index: int, label: str, position: Array) -> None:
        viewer = self._viewers[corner_index]
        publish_on_demand(
            self._drawing_publisher, lambda: _build_8_bit_message(viewer.draw_object(label, position), header)
        )


class _SiteViewSubscriber:
    def __init__(self, node: StageNode) -> None:
        self._stage, self._corner_index = ViewStage(node), 0
        self._tracks, self._classification = msg.Tracks(), msg.Classification()
        node.subscribe_to_stage(msg.Evidence, EVIDENCE_TOPIC, self._handle_evidence)
        node.subscribe_to_stage(msg.PositionMeasurement, MEASUREMENT_TOPIC, self._handle_measurement)
        node.subscribe_to_stage(
            msg.Tracks, TRACKS_TOPIC, lambda tracks: self._pair_results(tracks, self._classification)
        )
        node.subscribe_to_stage(
            msg.Classification, CLASS_TOPIC, lambda result: self._pair_results(self._tracks, result)
        )

    def _handle_evidence(self, message: msg.Evidence) -> None:
        self._corner_index = message.legs[0].corner if message.legs else 0
        if message.status.status != Status.OBJECT:
            self._stage.publish_placeholder(message.status.header, self._corner_index, message.status.status)

    def _handle_measurement(self, message: msg.PositionMeasurement) -> None:
        measurement = parse_measurement_message(message)
        self._stage.publish_view(message.header, message.corner, np.array(message.features), measurement)

    def _pair_results(self, tracks: msg.Tracks, classification: msg.Classification) -> None:
        self._tracks, self._classification = tracks, classification
        if tracks.header == classification.header:
            position = tracks.tracks[0].state[:2]
            self._stage.publish_drawing(tracks.header, self._corner_index, classification.label, position)


def _build_8_bit_message(image: Array, header: Header) -> Image:
    return build_image_message(np.rint(255 * image.clip(0, 1)).astype(np.uint8), header)


def _start_paired_view(node: StageNode, directory: Path) -> None:
    model, views = PairedView(directory), ViewPublisher(node)
    ImageInput(
        node,
        lambda header, image: views.publish_view(header, lambda: model.predict_view(image)),
        uncrop=False,
    )


def create_stages(node: StageNode) -> None:
    directories = node.model_directories
    if len(directories) == 1 and has_manifest_type(directories[0], PairedManifest):
        _start_paired_view(node, directories[0])
        return
    node.load_configuration()
    if node.sites:
        _SiteViewSubscriber(node)


def main() -> None:
    run_node(lambda: StageNode("view", create_stages))


if __name__ == "__main__":
    main()
