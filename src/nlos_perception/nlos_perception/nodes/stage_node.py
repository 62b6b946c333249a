"""The node that runs one stage or all of them, with the models and settings that they share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

from rclpy.event_handler import PublisherEventCallbacks
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock

from nlos_perception.corner.stages import Models, select_mode
from nlos_perception.detection.thresholds import ModeName, Thresholds
from nlos_perception.errors import NlosError
from nlos_perception.modes.setup import Background, Setup
from nlos_perception.nodes.lifecycle import ManagedNode
from nlos_perception.nodes.parameters import RuntimeParameters, declare_map_frame, declare_parameter
from nlos_perception.nodes.persistent_state import PersistentState
from nlos_perception.nodes.topics import NO_EVENTS, QUEUE_DEPTH, create_steady_timer
from nlos_perception.trained.building import Building, load_model
from nlos_perception.trained.model import Model

THRESHOLD_MODES: dict[str, ModeName] = {"fixed": "picture", "site": "site", "driving": "map"}


class ModelError(NlosError):
    """A model exists but does not load. The node keeps running, and the status is `blind`."""


class StageNode(ManagedNode):
    """Calls `create_stages(node)` on activation, and again whenever a `RESTART_PARAMETERS` entry is set.

    After a restart that fails, `error_message` has the cause and `create_fallback` runs instead.
    """

    models: Models
    setup: Setup

    def __init__(
        self,
        name: str,
        create_stages: Callable[["StageNode"], object],
        create_fallback: Callable[["StageNode"], object] | None = None,
    ) -> None:
        self._publisher_by_topic: dict[str, Any] = {}
        super().__init__(name)
        self._create_stages, self._create_fallback = create_stages, create_fallback
        self.stop_callbacks: list[Callable[[], object]] = []
        # Each returns the `Thresholds` instance that one stage currently uses.
        self.threshold_getters: list[Callable[[], Thresholds]] = []
        description = "Directory for the state that a respawned node restores. The launch files create one."
        self.state = PersistentState(declare_parameter(self, "memory", "", description))
        parameters_path = self.state.directory / f"{self.get_name()}.json"
        # An invalid value that was set at run time must not end the respawned node either.
        self._has_run, self.error_message = parameters_path.exists(), ""
        self._restart_timer = create_steady_timer(self, 0.001, self._restart_stages)
        self._restart_timer.cancel()
        self.parameters = RuntimeParameters(self, self.overrides, parameters_path, self._restart_timer.reset)
        self.use_camera = declare_parameter(
            self, "use_camera", True, "If false, geometry alone sets the limit."
        )
        description = "Frame of the first corner; the others get the suffixes _1, _2 and so on."
        self._corner_frame = declare_parameter(self, "frame_id", "corner", description)
        description = "The robot's frame. If empty, it is found in TF, or else is base_link."
        self.base_frame = declare_parameter(self, "base_frame", "", description)
        description = (
            "The robot's pose in the map, in place of TF. If empty, camera/pose, where it is published."
        )
        self.pose_topic = declare_parameter(self, "pose_topic", "", description)
        description = "LaserScan, PointCloud2 or depth image topics."
        self.range_topics = [
            topic for topic in declare_parameter(self, "range_topics", ["scan"], description) if topic
        ]
        # A sensor that the user has named counts before its first message.
        self.has_range_sensor = bool(self.range_topics) and "range_topics" in self.overrides
        self.activate_if_autostart()

    @property
    def sites(self) -> Sequence[Model]:
        return () if isinstance(self.models, Building) else self.models

    @property
    def model_directories(self) -> list[Path]:
        names = self.parameters["model"]
        return [Path(name.strip()).expanduser() for name in names.split(",")] if names else []

    def get_corner_frame(self, corner_index: int) -> str:
        return f"{self._corner_frame}_{corner_index}" if corner_index else self._corner_frame

    def load_configuration(self) -> None:
        """Set `models` and `setup`, and declare the thresholds."""
        self.models = _load_models(self.model_directories)
        description = f"A site's background model: {', '.join(get_args(Background))}."
        setup = Setup(
            background=cast(Background, declare_parameter(self, "background", "reference", description)),
            corner_pose=self.parameters["corner_pose"],
            camera_mount=declare_parameter(
                self, "camera_mount", [], "Optical frame on the robot: x y z qx qy qz qw."
            ),
            map_frame=declare_map_frame(self),
            corner_frame=self._corner_frame,
            needs_pose=bool(self.pose_topic),
            watch=self.parameters["watch"],
            ignore=self.parameters["ignore"],
            use_camera=self.use_camera,
        )
        setup.validate_for_models(self.models)
        self.state.select_scene(self.sites, setup)
        has_background = self.sites and (self.parameters["reference"] or self.state.has_background)
        self.setup, self._mode = (
            replace(setup, was_occupied=self.state.is_occupied and not has_background),
            "",
        )
        self.set_mode(select_mode(self.models, self.has_range_sensor))

    def set_mode(self, mode: str) -> None:
        """Declare the thresholds of `mode`, if it is a new one."""
        if mode != self._mode:
            self._mode, name = mode, THRESHOLD_MODES[mode]
            build_thresholds = partial(Thresholds.from_mode, name)
            self.parameters.bind_group(
                "thresholds", build_thresholds, self._apply_thresholds, Thresholds.list_names(name)
            )

    def start_stages(self) -> None:
        self.error_message = ""
        try:
            self._run_factory(self._create_stages)
        except NlosError as error:
            if not (self._has_run or isinstance(error, ModelError)):
                raise
            self.stop_stages()
            self.error_message, self.models, self.setup = str(error), (), Setup()
            self.get_logger().error(f"blind until `model` is set again: {error}")
            if self._create_fallback:
                self._run_factory(self._create_fallback)
        self._has_run = True

    def stop_stages(self) -> None:
        while self.stop_callbacks:
            self.stop_callbacks.pop()()
        self.threshold_getters.clear()

    def create_publisher(self, message_type: type, topic: str, qos: QoSProfile | int = QUEUE_DEPTH) -> Any:
        """Publishers outlive the stages, so that subscribers need not discover them again."""
        if topic not in self._publisher_by_topic:
            no_events = PublisherEventCallbacks(use_default_callbacks=False)
            self._publisher_by_topic[topic] = super().create_publisher(
                message_type, topic, qos, event_callbacks=no_events
            )
        return self._publisher_by_topic[topic]

    def subscribe_to_stage(self, message_type: type, topic: str, callback: Callable[[Any], object]) -> None:
        """The publisher may be a user's own node, or have another model, so its messages may be invalid."""

        def handle_message(message: Any) -> None:
            try:
                callback(message)
            except (NlosError, LookupError, ValueError) as error:
                text = f"dropped a message on {topic}: {error}; do all nodes have the same `model`?"
                self.get_logger().error(text, throttle_duration_sec=5)

        self.create_subscription(message_type, topic, handle_message, QUEUE_DEPTH, event_callbacks=NO_EVENTS)

    def _apply_thresholds(self, thresholds: Thresholds) -> None:
        self.setup.thresholds.clear()
        self.setup.thresholds.update(self.parameters.get_group("thresholds"))
        for get_thresholds in self.threshold_getters:
            vars(get_thresholds()).update(vars(thresholds))

    def _run_factory(self, create_stages: Callable[["StageNode"], object]) -> None:
        permanent_entities = {*self.timers, *self.services}

        def destroy_entities() -> None:
            for timer in set(self.timers) - permanent_entities:
                self.destroy_timer(timer)
            for service in set(self.services) - permanent_entities:
                self.destroy_service(service)
            for subscription in [each for each in self.subscriptions if each.msg_type is not Clock]:
                self.destroy_subscription(subscription)

        self.stop_callbacks.append(destroy_entities)
        create_stages(self)

    def _restart_stages(self) -> None:
        self._restart_timer.cancel()
        if self.is_active:
            self.stop_stages()
            self.start_stages()


def _load_models(directories: Sequence[Path]) -> Models:
    if missing := [directory for directory in directories if not directory.exists()]:
        raise NlosError(f"{missing[0]} is not a corner model or a map model: it does not exist")
    try:
        models = [load_model(directory) for directory in directories]
        sites = [model for model in models if isinstance(model, Model)]
        for model in sites:
            # Loading finds what checksums do not: a missing network, or a damaged one in an old model.
            missing = [Path(name) for name in model.manifest.files if not (model.directory / name).exists()]
            paths = missing if model.manifest.files else [Path("locator.onnx"), *model.directory.iterdir()]
            for path in (path for path in paths if path.suffix == ".onnx"):
                model.load_network(path.stem)
    except NlosError as error:
        raise ModelError(str(error)) from None
    building = next((model for model in models if isinstance(model, Building)), None)
    if building and len(models) > 1:
        raise NlosError(f"{building.directory} is the model of a whole map, so `model` can name no other")
    return building or sites
