"""The processes that each launch file starts. It imports no ROS, so its tests need no `launch`."""

import math
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nlos_perception.errors import NlosError
from nlos_perception.inputs.text import read_yaml
from nlos_perception.outputs import read_output_type

type Parameters = dict[str, Any]

RESPAWN_DELAY_S, MIN_UPTIME_S, MAX_EARLY_EXIT_COUNT = 1.0, 30.0, 5


def _parse_bool(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


def _split_list(text: str) -> list[str]:
    return text.translate(str.maketrans("[](),;", " " * 6)).split() or [""]


def _parse_numbers(text: str) -> list[float]:
    if not all(map(math.isfinite, numbers := [float(word) for word in _split_list(text)])):
        raise ValueError(text)
    return numbers


class Argument(NamedTuple):
    """If it is empty, the parameter is left to `params_file` or to the node."""

    description: str
    parse: Callable[[str], Any] = str
    default: str = ""


COMMON_ARGUMENTS = {
    "namespace": Argument("Namespace of all nodes and topics, /tf and /tf_static included, as in Nav2."),
    "params_file": Argument("Parameters for all nodes; launch arguments override it."),
    "use_sim_time": Argument("Follow /clock: true or false.", _parse_bool),
    "log_level": Argument("Lowest severity to log.", default="info"),
    "rviz": Argument("Start RViz: true or false.", _parse_bool, "false"),
}
CAMERA_ARGUMENTS = {
    "image_topic": Argument("Images from another driver, such as /camera/camera/color/image_raw."),
    "camera_info_topic": Argument("That driver's calibration, if it is not camera_info beside the images."),
    "camera": Argument(
        "Start the camera node: true or false. By default, unless image_topic is set.", _parse_bool
    ),
    "source": Argument("V4L2 device, RTSP or HTTP URL, GStreamer pipeline, video or image directory."),
    "calibration": Argument("Calibration file to publish as camera/camera_info."),
}
PLAYER_ARGUMENTS = {
    "bag": Argument("Bag, video or image directory to play. It sets the clock of all nodes."),
    "topic": Argument("Image topic in the bag, if it has several."),
    "rate": Argument("Playback speed, as a multiple of real time.", float),
    "loop": Argument("Restart at the end instead of ending the launch: true or false.", _parse_bool),
}
SPEED_ARGUMENTS = {
    "max_speed": Argument("The robot's top speed in m/s; 1.0 by default.", float),
    "min_speed": Argument("The lowest speed limit in m/s; 0.3 by default.", float),
}
# Each of these is a parameter of the same name.
STAGE_ARGUMENTS = {
    "model": Argument("Directory written by `nlos train`; several, separated by commas; or none."),
    "use_camera": Argument(
        "Use the camera: true or false. With false, geometry alone sets the limit.", _parse_bool
    ),
    "range_topics": Argument(
        "Scans, depth images or point clouds, separated by commas; scan by default.", _split_list
    ),
    "evidence_topics": Argument(
        "Evidence of each camera, separated by commas; nlos/evidence by default.", _split_list
    ),
    "watch": Argument("Image regions to watch: left,top,right,bottom of each, from 0 to 1.", _parse_numbers),
    "ignore": Argument(
        "Image regions to ignore: left,top,right,bottom of each, from 0 to 1.", _parse_numbers
    ),
    "reference": Argument("File of a site's background model."),
    "autostart": Argument("Activate at once, with no lifecycle manager: true or false.", _parse_bool),
    "corner_pose": Argument("x,y,yaw of each corner in the map, in metres and radians.", _parse_numbers),
    "map_frame": Argument("Frame of a map and of corner_pose; map by default."),
    "odom_frame": Argument("The odometry frame; found in TF by default."),
    "base_frame": Argument("The robot's frame; found in TF by default, or else base_link."),
    "pose_topic": Argument("Topic of the robot's pose in the map, in place of TF."),
}
PIPELINE_ARGUMENTS = (
    SPEED_ARGUMENTS
    | STAGE_ARGUMENTS
    | {
        "composed": Argument("Run the stages in one process: true or false.", _parse_bool, "true"),
        "detector": Argument(
            "Start our detector: true or false. With false, run your own.", _parse_bool, "true"
        ),
    }
)
MIRROR_ARGUMENTS = {
    "transport": Argument("Directory written by `nlos mirror learn` or `nlos mirror factor`."),
    "flip": Argument("Flip the view horizontally: true or false.", _parse_bool),
    "rotation": Argument("Counter-clockwise rotation in degrees: 0, 90, 180 or 270.", int),
}
ALL_ARGUMENTS = COMMON_ARGUMENTS | CAMERA_ARGUMENTS | PLAYER_ARGUMENTS | PIPELINE_ARGUMENTS | MIRROR_ARGUMENTS


@dataclass
class NodeProcess:
    executable: str
    parameters: Parameters
    plays_recording: bool = False  # its exit ends the launch; any other process is respawned
    start_time_s: float = 0.0
    exit_count: int = 0
    early_exit_count: int = 0

    def record_exit(self, exit_code: int, now_s: float) -> None:
        """Raises `NlosError` if a respawn will not help. A signal gives a negative `exit_code`."""
        self.exit_count += 1
        self.early_exit_count = self.early_exit_count + 1 if now_s - self.start_time_s < MIN_UPTIME_S else 0
        self.start_time_s = now_s + RESPAWN_DELAY_S
        failed_at_start = self.exit_count == self.early_exit_count == 1 and exit_code > 0
        if failed_at_start or (self.plays_recording and exit_code):
            raise NlosError(
                f"node {self.executable} failed with exit_code={exit_code}; see its message above"
            )
        if self.early_exit_count >= MAX_EARLY_EXIT_COUNT:
            raise NlosError(
                f"node {self.executable} exited {MAX_EARLY_EXIT_COUNT} consecutive times within "
                f"min_uptime_s={MIN_UPTIME_S:.0f}; last exit_code={exit_code}"
            )


class LaunchRequest:
    """The parsed arguments of one launch. An invalid one raises `NlosError` before anything has started."""

    def __init__(self, texts: dict[str, str], state_directory: str = "") -> None:
        self.arguments: Parameters = {"memory": state_directory} if state_directory else {}
        for name, argument in ALL_ARGUMENTS.items():
            try:
                if text := texts.get(name) or argument.default:
                    self.arguments[name] = argument.parse(text)
            except (ValueError, KeyError):
                raise NlosError(f"{name}:={text} is invalid. {argument.description}") from None
        if "bag" in self.arguments:
            self.arguments["use_sim_time"] = True
        self.params_file = Path(self.arguments["params_file"]).expanduser()
        # launch_ros would only warn of a missing file, and the nodes would run without the user's settings.
        self.parameters = _collect_parameters(read_yaml(self.params_file)) | self.arguments

    def select_arguments(self, *names: str) -> Parameters:
        return {name: self.arguments[name] for name in names if name in self.arguments}

    @property
    def has_site_model(self) -> bool:
        first_model = str(self.parameters.get("model", "")).partition(",")[0]
        return bool(first_model) and read_output_type(Path(first_model).expanduser()) != "map model"

    @property
    def fixed_frame(self) -> str:
        """For RViz: a frame that exists in TF."""
        if self.has_site_model:
            return str(self.parameters.get("frame_id", "corner"))
        if self.parameters.get("model"):
            return str(self.parameters.get("map_frame", "map"))
        return str(self.parameters.get("odom_frame") or "odom")

    @property
    def remappings(self) -> list[tuple[str, str]]:
        topics = {"/tf": "tf", "/tf_static": "tf_static"}
        if image_topic := self.arguments.get("image_topic"):
            namespace = posixpath.dirname(image_topic.removesuffix("/compressed"))
            topics |= {
                "camera/image_raw": image_topic,
                "camera/camera_info": posixpath.join(namespace, "camera_info"),
            }
        if info_topic := self.arguments.get("camera_info_topic"):
            topics["camera/camera_info"] = info_topic
        return list(topics.items())


def plan_live(request: LaunchRequest) -> list[NodeProcess]:
    watchdog = NodeProcess("watchdog", _select_speeds(request) | request.select_arguments("map_frame"))
    return [*_plan_stages(request, {}), watchdog, *_plan_camera(request)]


def plan_replay(request: LaunchRequest) -> list[NodeProcess]:
    # The player publishes poses on the default topic, whatever the robot called it.
    return [*_plan_stages(request, {"pose_topic": ""}), _plan_player(request)]


def plan_mirror(request: LaunchRequest) -> list[NodeProcess]:
    sources = [_plan_player(request)] if "bag" in request.arguments else _plan_camera(request)
    return [NodeProcess("mirror", request.select_arguments(*MIRROR_ARGUMENTS)), *sources]


def _plan_stages(request: LaunchRequest, overrides: Parameters) -> list[NodeProcess]:
    parameters = request.select_arguments(*STAGE_ARGUMENTS, "memory") | _select_speeds(request) | overrides
    use_camera, use_detector = request.parameters.get("use_camera", True), request.arguments["detector"]
    if request.arguments["composed"] and use_detector:
        return [NodeProcess("pipeline", parameters)]
    names = ["rectify", "detector"] if use_detector else ["rectify"]
    if request.has_site_model:
        names += ["localizer", "classifier", "view"]
    return [NodeProcess(name, parameters) for name in [*(names if use_camera else []), "monitor"]]


def _select_speeds(request: LaunchRequest) -> Parameters:
    return {f"speed.{name}": value for name, value in request.select_arguments(*SPEED_ARGUMENTS).items()}


def _plan_camera(request: LaunchRequest) -> list[NodeProcess]:
    is_default_source = "source" in request.arguments or "image_topic" not in request.arguments
    if not request.arguments.get("camera", is_default_source and request.parameters.get("use_camera", True)):
        return []
    # A GStreamer pipeline can be longer than any file name, on which pathlib would raise.
    source = posixpath.expanduser(str(request.parameters.get("source", "/dev/video0")))
    is_recording = posixpath.isfile(source) or posixpath.isdir(source)
    return [NodeProcess("camera", request.select_arguments("source", "calibration"), is_recording)]


def _plan_player(request: LaunchRequest) -> NodeProcess:
    parameters = request.select_arguments(*PLAYER_ARGUMENTS, "map_frame", "use_camera", "range_topics")
    if pose_topic := request.arguments.get("pose_topic"):
        parameters["recorded_pose"] = pose_topic
    return NodeProcess("player", parameters, plays_recording=True)


def _collect_parameters(section: Any) -> Parameters:
    """Those of all nodes in a parameter file, merged."""
    if not isinstance(section, dict):
        return {}
    nested = {name: value for part in section.values() for name, value in _collect_parameters(part).items()}
    return nested | dict(section.get("ros__parameters") or {})
