"""What the launch files start. `launch` itself has no wheel, so it runs only where ROS is installed."""

import ast
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from nlos_msgs.msg import Status
from sensor_msgs.msg import CameraInfo, Image

from nlos_perception.errors import NlosError
from nlos_perception.nodes import dds, launch_plan
from nlos_perception.nodes.launch_plan import (
    MAX_EARLY_EXIT_COUNT,
    MIN_UPTIME_S,
    LaunchRequest,
    NodeProcess,
    plan_live,
    plan_mirror,
    plan_replay,
)
from nlos_perception.nodes.messages import build_image_message
from ros import create_header

ROOT = Path(__file__).parents[3]
LAUNCH_FILES = sorted(ROOT.glob("launch/*.launch.py"))


def create_request(**arguments):
    return LaunchRequest({"params_file": str(ROOT / "config/params.yaml")} | arguments)


def list_executables(processes):
    return " ".join(process.executable for process in processes)


@pytest.mark.parametrize(
    ("plan", "arguments", "expected"),
    [
        (plan_live, {}, "pipeline watchdog camera"),
        (plan_live, {"use_camera": "false"}, "pipeline watchdog"),
        (plan_live, {"use_camera": "false", "composed": "false"}, "monitor watchdog"),
        (plan_live, {"composed": "false"}, "rectify detector monitor watchdog camera"),
        (plan_live, {"detector": "false"}, "rectify monitor watchdog camera"),
        (
            plan_live,
            {"composed": "False", "model": "m", "camera": "0"},
            "rectify detector localizer classifier view monitor watchdog",
        ),
        (plan_live, {"model": "m", "corner_pose": "1,2,3", "image_topic": "/image_raw"}, "pipeline watchdog"),
        (
            plan_live,
            {"image_topic": "front", "source": "videotestsrc" + " ! queue" * 99},
            "pipeline watchdog camera",
        ),
        (plan_replay, {"bag": "b", "model": ""}, "pipeline player"),
        (plan_mirror, {"transport": "t"}, "mirror camera"),
        (plan_mirror, {"transport": "t", "bag": "b"}, "mirror player"),
    ],
)
def test_the_arguments_select_the_nodes(plan, arguments, expected):
    processes = plan(create_request(**arguments))
    assert list_executables(processes) == expected
    assert all((ROOT / "src/nlos_perception/scripts" / name).exists() for name in expected.split())
    assert [process.plays_recording for process in processes] == [
        name == "player" for name in expected.split()
    ]


def test_the_parameter_file_applies_unless_an_argument_overrides_it(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(f"robot: {{'**': {{ros__parameters: {{model: m, source: {tmp_path}, camera: 0}}}}}}")
    processes = plan_live(create_request(params_file=str(path), composed="false"))
    assert list_executables(processes) == "rectify detector localizer classifier view monitor watchdog camera"
    assert processes[-1].plays_recording and processes[0].parameters == {}
    assert not plan_live(create_request(params_file=str(path), source="/dev/video-unplugged"))[
        -1
    ].plays_recording


def test_the_watchdog_gets_the_speeds_and_the_stages_a_state_directory():
    texts = {
        "params_file": str(ROOT / "config/params.yaml"),
        "max_speed": "2",
        "autostart": "false",
        "camera": "false",
    }
    pipeline, watchdog = plan_live(LaunchRequest(texts, "state"))
    assert watchdog.parameters == {"speed.max_speed": 2.0}
    assert pipeline.parameters == {"speed.max_speed": 2.0, "autostart": False, "memory": "state"}


def test_arguments_become_parameters_of_the_right_types():
    texts = {"model": "2024", "corner_pose": "[4, 1, -1.5]", "map_frame": "floor", "pose_topic": "amcl_pose"}
    lists = {"watch": "0,0,.5,1; .5,.5,1,1", "ignore": "0 0 0.1 0.1", "range_topics": "front,rear/scan"}
    request = create_request(bag="b", rate="2", loop="True", **texts, **lists)
    pipeline, player = plan_replay(request)
    range_topics = {"range_topics": ["front", "rear/scan"]}
    assert pipeline.parameters == texts | range_topics | {
        "corner_pose": [4, 1, -1.5],
        "pose_topic": "",
        "watch": [0, 0, 0.5, 1, 0.5, 0.5, 1, 1],
        "ignore": [0, 0, 0.1, 0.1],
    }
    assert {type(value) for name in ("corner_pose", "watch") for value in pipeline.parameters[name]} == {
        float
    }
    expected = {"bag": "b", "rate": 2.0, "loop": True, "recorded_pose": "amcl_pose", "map_frame": "floor"}
    assert player.parameters == expected | range_topics and request.arguments["use_sim_time"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("corner_pose", text) for text in ("nan,2,0", "1,inf,0", "a,b,c", ",")),
        ("watch", "0,nan,1,1"),
        ("composed", "maybe"),
        ("rate", "fast"),
        ("params_file", "absent.yaml"),
    ],
)
def test_an_invalid_argument_is_rejected_by_name_before_anything_starts(name, text):
    with pytest.raises(NlosError, match=text if name == "params_file" else f"^{name}:={text} is invalid"):
        create_request(**{name: text})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"image_topic": "/image_raw"}, "/camera_info"),
        ({"image_topic": "image_raw"}, "camera_info"),
        ({"image_topic": "/camera/color/image_raw/compressed"}, "/camera/color/camera_info"),
        ({"image_topic": "/left/image", "camera_info_topic": "/lens"}, "/lens"),
    ],
)
def test_camera_info_is_remapped_beside_the_images(arguments, expected):
    assert dict(create_request(**arguments).remappings) == {
        "/tf": "tf",
        "/tf_static": "tf_static",
        "camera/image_raw": arguments["image_topic"],
        "camera/camera_info": expected,
    }


def test_rviz_gets_a_frame_that_exists_in_each_mode(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"kind": "map model", "format": 2, "files": {}}))
    assert create_request().fixed_frame == "odom"
    assert create_request(model=str(tmp_path)).fixed_frame == "map"
    assert create_request(model="site").fixed_frame == "corner"


def test_the_planned_pipeline_reads_another_drivers_topics(ros, model):
    request = create_request(model=str(model), corner_pose="4,1,0", image_topic="/camera/color/image_raw")
    process, _ = plan_live(request)
    arguments = [word for rule in request.remappings for word in ("-r", ":=".join(rule))]
    arguments += ["--params-file", str(request.params_file)]
    ros.start_node(process.executable, *arguments, namespace="robot", **process.parameters)
    statuses, publisher = (
        ros.subscribe(Status, "/robot/nlos/status"),
        ros.create_publisher(Image, "/camera/color/image_raw"),
    )
    ros.create_publisher(CameraInfo, "/camera/color/camera_info")
    images = (
        build_image_message(np.zeros((480, 640), np.uint16), create_header(n * 10**8))
        for n in range(1, 10**6)
    )
    ros.wait_until(
        lambda: any(s.reason.startswith("dark") for s in statuses), lambda: publisher.publish(next(images))
    )


def test_a_node_is_respawned_unless_it_never_started_or_keeps_exiting():
    with pytest.raises(NlosError, match="exit_code=1; see its message"):
        NodeProcess("camera", {}).record_exit(1, 2)
    process, now_s = NodeProcess("camera", {}), 0
    exits = [(2, -9), (2, 1), (2, 0), (2 * MIN_UPTIME_S, 1)] * 3 + [(2, -11)] * (MAX_EARLY_EXIT_COUNT - 1)
    for uptime_s, exit_code in exits:
        process.record_exit(exit_code, now_s := now_s + uptime_s)
    with pytest.raises(NlosError, match="5 consecutive times"):
        process.record_exit(-11, now_s + 2)


def test_a_users_dds_profile_applies_under_either_name_and_ours_otherwise(monkeypatch):
    for name in (*dds.VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"):
        monkeypatch.delenv(name, raising=False)
    variable, other_variable = dds.VARIABLES[:: 1 if dds.get_ros_distribution() == "jazzy" else -1]
    assert dds.get_profile_environment() == {variable: str(dds.PROFILE)}
    monkeypatch.setenv(other_variable, "mine.xml")
    assert dds.get_profile_environment() == {variable: "mine.xml"}
    monkeypatch.setenv(variable, "preferred.xml")
    assert dds.get_profile_environment() == {}


@pytest.mark.parametrize("path", LAUNCH_FILES, ids=lambda path: path.name)
def test_a_launch_file_imports_its_own_plan(path):
    imports = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ImportFrom)]
    names = {alias.name for node in imports if node.module == launch_plan.__name__ for alias in node.names}
    assert f"plan_{path.name.split('.')[0]}" in names <= set(vars(launch_plan))


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs ROS 2 and a colcon build")
@pytest.mark.parametrize("path", LAUNCH_FILES, ids=lambda path: path.name)
def test_ros2_launch_fails_when_a_node_cannot_start(path):
    command = ["ros2", "launch", path, "model:=absent", "transport:=absent", "camera:=false"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "see its message above" in result.stdout
