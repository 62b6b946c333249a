"""A robot or a camera, live: ros2 launch nlos_perception live.launch.py [model:=MODEL]"""

from launch import LaunchDescription
from nlos_perception.nodes.launch_description import build_launch_description
from nlos_perception.nodes.launch_plan import CAMERA_ARGUMENTS, PIPELINE_ARGUMENTS, plan_live


def generate_launch_description() -> LaunchDescription:
    return build_launch_description(PIPELINE_ARGUMENTS | CAMERA_ARGUMENTS, plan_live)
