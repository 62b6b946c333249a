"""Accumulates the localizer's class probabilities over a track, and publishes the hidden object's class."""

from nlos_msgs import msg
from std_msgs.msg import Header

from nlos_perception.nodes.runner import run_node
from nlos_perception.nodes.stage_node import StageNode
from nlos_perception.nodes.topics import publish_on_demand
from nlos_perception.nodes.track_messages import CLASS_TOPIC, MEASUREMENT_TOPIC, parse_measurement_message
from nlos_perception.tracking.classifier import Classifier
from nlos_perception.tracking.locator import PositionMeasurement


class ClassifierStage:
    def __init__(self, node: StageNode) -> None:
        self._classifiers = [Classifier(model) for model in node.sites]
        self._publisher = node.create_publisher(msg.Classification, CLASS_TOPIC, 10)

    def classify_object(self, header: Header, corner_index: int, measurement: PositionMeasurement) -> str:
        """Returns the label."""
        classifier = self._classifiers[corner_index]
        result = classifier.update_classification(measurement)
        fields = {
            "label": result.label,
            "classes": classifier.labels,
            "probabilities": result.probabilities.tolist(),
        }
        publish_on_demand(self._publisher, lambda: msg.Classification(header=header, **fields))
        return result.label


def create_stages(node: StageNode) -> None:
    node.load_configuration()
    stage = ClassifierStage(node)
    node.subscribe_to_stage(
        msg.PositionMeasurement,
        MEASUREMENT_TOPIC,
        lambda message: stage.classify_object(
            message.header, message.corner, parse_measurement_message(message)
        ),
    )


def main() -> None:
    run_node(lambda: StageNode("classifier", create_stages))


if __name__ == "__main__":
    main()
