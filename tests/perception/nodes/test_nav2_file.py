"""The shipped collision monitor section, read by rcl as Nav2's launch files hand it over."""

import json
from pathlib import Path

import pytest
import rclpy

from nlos_perception.inputs.text import read_yaml

FILE = Path(__file__).parents[3] / "config/nav2_collision_monitor.yaml"


@pytest.fixture(params=["", "robot1"])
def settings(request, ros, tmp_path):
    namespace, file = request.param, FILE
    if namespace:  # Nav2 nests the whole file under the namespace.
        (file := tmp_path / "nested.yaml").write_text(json.dumps({namespace: read_yaml(FILE)}))
    node = rclpy.create_node(
        "collision_monitor",
        namespace=namespace,
        context=ros.node.context,
        cli_args=["--ros-args", "--params-file", str(file)],
        automatically_declare_parameters_from_overrides=True,
    )
    yield {name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}
    node.destroy_node()


def test_it_keeps_the_lidar_and_only_slows_for_the_camera(settings):
    readers = {
        source: {
            settings[f"{zone}.action_type"]
            for zone in settings["polygons"]
            if source in settings[f"{zone}.sources_names"]
        }
        for source in settings["observation_sources"]
    }
    assert readers == {"scan": {"approach"}, "nlos": {"slowdown"}}
    assert settings["base_shift_correction"] and settings["nlos.source_timeout"] > 0
    assert not [topic for name, topic in settings.items() if name.endswith("topic") and topic.startswith("/")]
    assert len(json.loads(settings["AroundTheCorner.points"])) >= 3
