"""Turns the processes of `launch_plan` into launch actions. Only `ros2 launch` imports this."""

import atexit
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory, get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, OpaqueFunction, SetEnvironmentVariable, Shutdown
from launch.substitutions import TextSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from nlos_perception.errors import NlosError
from nlos_perception.nodes.dds import get_profile_environment, get_ros_distribution
from nlos_perception.nodes.launch_plan import (
    COMMON_ARGUMENTS,
    RESPAWN_DELAY_S,
    Argument,
    LaunchRequest,
    NodeProcess,
)

PACKAGE = "nlos_perception"
CONFIG_DIRECTORY = Path(get_package_share_directory(PACKAGE)) / "config"


def build_launch_description(
    arguments: dict[str, Argument], plan_processes: Callable[[LaunchRequest], list[NodeProcess]]
) -> LaunchDescription:
    arguments = COMMON_ARGUMENTS | arguments
    defaults = {name: argument.default for name, argument in arguments.items()}
    defaults["params_file"] = str(CONFIG_DIRECTORY / "params.yaml")

    def build_actions(context: Any) -> list[Node]:
        # It lasts as long as the launch, so only a respawned node finds anything in it.
        state_directory = tempfile.mkdtemp(prefix="nlos-")
        atexit.register(shutil.rmtree, state_directory, ignore_errors=True)
        texts = {name: context.launch_configurations[name] or defaults[name] for name in arguments}
        request = LaunchRequest(texts, state_directory)
        actions = [_build_node_action(request, process) for process in plan_processes(request)]
        return [*actions, _build_rviz_action(request)] if request.arguments["rviz"] else actions

    declarations = [
        DeclareLaunchArgument(name, default_value=defaults[name], description=argument.description)
        for name, argument in arguments.items()
    ]
    environment = [SetEnvironmentVariable(*item) for item in get_profile_environment().items()]
    return LaunchDescription([*declarations, *environment, OpaqueFunction(function=build_actions)])


def _build_node_action(request: LaunchRequest, process: NodeProcess) -> Node:
    process.start_time_s = time.monotonic()

    # An exception is the only way to make launch exit with 1. It still stops the other nodes in order.
    def handle_exit(event: Any, context: Any) -> Shutdown | None:
        if context.is_shutdown:
            return None
        process.record_exit(event.returncode, time.monotonic())
        return Shutdown(reason="the recording has ended") if process.plays_recording else None

    # launch_ros would parse plain text as YAML, and turn a directory named 2024 into a number.
    parameters = {
        name: ParameterValue(TextSubstitution(text=value), value_type=str)
        if isinstance(value, str)
        else value
        for name, value in (process.parameters | request.select_arguments("use_sim_time")).items()
    }
    return Node(
        package=PACKAGE,
        executable=process.executable,
        namespace=request.arguments.get("namespace", ""),
        parameters=[str(request.params_file), parameters],
        remappings=request.remappings,
        ros_arguments=["--log-level", request.arguments["log_level"]],
        output="screen",
        respawn=not process.plays_recording,
        respawn_delay=RESPAWN_DELAY_S,
        on_exit=handle_exit,
    )


def _build_rviz_action(request: LaunchRequest) -> Node:
    # launch_ros would fail while the other nodes are starting, and leave them running.
    if "rviz2" not in get_packages_with_prefixes():
        raise NlosError(
            f"rviz:=true, but RViz is not installed: apt install ros-{get_ros_distribution()}-rviz2"
        )
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=request.arguments.get("namespace", ""),
        arguments=["-d", str(CONFIG_DIRECTORY / "nlos.rviz"), "-f", request.fixed_frame],
        parameters=[{"use_sim_time": request.parameters.get("use_sim_time", False)}],
        remappings=request.remappings,
    )
