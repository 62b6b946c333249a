"""The hidden video: ros2 launch nlos_perception mirror.launch.py transport:=DIRECTORY"""

from launch import LaunchDescription
from nlos_perception.nodes.launch_description import build_launch_description
from nlos_perception.nodes.launch_plan import (
    CAMERA_ARGUMENTS,
    MIRROR_ARGUMENTS,
    PLAYER_ARGUMENTS,
    plan_mirror,
)


def generate_launch_description() -> LaunchDescription:
    return build_launch_description(MIRROR_ARGUMENTS | CAMERA_ARGUMENTS | PLAYER_ARGUMENTS, plan_mirror)
