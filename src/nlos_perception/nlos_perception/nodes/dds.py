"""Selects the Fast DDS profile whose shared-memory segment holds whole frames."""

import os
from importlib.metadata import distributions
from pathlib import Path

PROFILE = Path(__file__).with_name("fastdds.xml")
# Jazzy's Fast DDS 2 reads only the first. Later ones read the second, and warn about the first.
JAZZY_VARIABLE, CURRENT_VARIABLE = VARIABLES = (
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
)


def get_ros_distribution() -> str:
    """The sourced distribution, or that of the installed rclpy wheel, which sets no ROS_DISTRO."""
    wheels = (name for name in ("jazzy", "kilted", "lyrical") if any(distributions(name=f"ros-{name}-rclpy")))
    return next(wheels, None) or os.environ.get("ROS_DISTRO", "jazzy")


def get_profile_environment() -> dict[str, str]:
    """The variable to set: the user's profile under the name that this distribution reads, or else ours."""
    variable = JAZZY_VARIABLE if get_ros_distribution() == "jazzy" else CURRENT_VARIABLE
    if os.environ.get(variable):
        return {}
    if user_profile := os.environ.get(JAZZY_VARIABLE) or os.environ.get(CURRENT_VARIABLE):
        return {variable: user_profile}
    has_default_file = any(Path(f"DEFAULT_{name}_PROFILES.xml").exists() for name in ("FASTRTPS", "FASTDDS"))
    return (
        {} if has_default_file or os.environ.get("FASTDDS_BUILTIN_TRANSPORTS") else {variable: str(PROFILE)}
    )
