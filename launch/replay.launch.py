"""A recording: ros2 launch nlos_perception replay.launch.py bag:=BAG [model:=MODEL]"""

from launch import LaunchDescription
from nlos_perception.nodes.launch_description import build_launch_description
from nlos_perception.nodes.launch_plan import PIPELINE_ARGUMENTS, PLAYER_ARGUMENTS, plan_replay


def generate_launch_description() -> LaunchDescription:
    return build_launch_description(PIPELINE_ARGUMENTS | PLAYER_ARGUMENTS, plan_replay)
