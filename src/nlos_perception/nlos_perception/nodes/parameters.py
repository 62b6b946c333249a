"""Typed and described node parameters, read-only or changeable at run time."""

import array
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from nlos_perception.errors import NlosError
from nlos_perception.outputs import write_atomically

REGIONS = "With no model, image regions to {}: left, top, right and bottom of each, from 0 to 1."
# Name: (default, description). Setting one of these restarts the node's stages.
RESTART_PARAMETERS: dict[str, tuple[Any, str]] = {
    "model": ("", "Directory written by `nlos train`; several, separated by commas; or none."),
    "reference": ("", "File that a site's background model is loaded from and saved to."),
    "corner_pose": ([], "x, y and yaw of each corner in the map."),
    "watch": ([], REGIONS.format("watch")),
    "ignore": ([], REGIONS.format("ignore")),
}


class OverrideReader:
    """A mixin for a node that needs all of the user's values, also those that it never declares.

    rclpy reveals them only by declaring them, which would publish a stream's password on /parameter_events.
    So this intercepts that declaration.
    """

    def __init__(self, name: str) -> None:
        self.overrides: dict[str, Any] = {}
        self._is_constructing = True
        super().__init__(name, automatically_declare_parameters_from_overrides=True)  # type: ignore[call-arg]
        self._is_constructing = False

    def declare_parameters(self, namespace: str, parameters: list[Any], ignore_override: bool = False) -> Any:
        if self._is_constructing and ignore_override:
            self.overrides = {name: _to_plain_value(value) for name, value, *_ in parameters}
            return []
        return super().declare_parameters(namespace, parameters, ignore_override)  # type: ignore[misc]


def declare_parameter[Value](node: Node, name: str, default: Value, description: str) -> Value:
    """Declare a read-only parameter of the type of `default`. An empty list stands for floats."""
    if not node.has_parameter(name):
        descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
        node.declare_parameter(name, default, descriptor)
    return _convert_value(name, node.get_parameter(name).value, default)


def declare_timeout(node: Node) -> float:
    timeout_s = declare_parameter(
        node, "timeout", 0.15, "Seconds without an image until the status is blind."
    )
    if not 0 < timeout_s < 1e6:
        raise NlosError(f"timeout={timeout_s}; expected a positive number of seconds")
    return timeout_s


def declare_map_frame(node: Node) -> str:
    return declare_parameter(node, "map_frame", "map", "Frame of a map and of corner_pose.")


class RuntimeParameters:
    """`RESTART_PARAMETERS`, and groups such as `speed.*`. Changes persist in `path` for a respawned node."""

    def __init__(
        self, node: Node, overrides: dict[str, Any], path: Path, request_restart: Callable[[], None]
    ) -> None:
        self._node, self._path, self._request_restart = node, path, request_restart
        self._overrides = overrides
        self._changes: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        self._groups: dict[str, tuple[Callable[[dict[str, Any]], Any], Callable[[Any], None]]] = {}
        self._is_declaring = False
        for name, (default, description) in RESTART_PARAMETERS.items():
            self._declare_mutable(name, (self._overrides | self._changes).get(name, default), description)
        node.add_on_set_parameters_callback(self._validate_request)
        node.add_post_set_parameters_callback(self._apply_request)

    def __getitem__(self, name: str) -> Any:
        return declare_parameter(self._node, name, *RESTART_PARAMETERS[name])

    def get_group(self, group: str) -> dict[str, Any]:
        """The values that the user has given to the parameters `group.NAME`."""
        return _select_group(group, self._overrides | self._changes)

    def bind_group[Config: BaseModel](
        self,
        group: str,
        build_config: Callable[[dict[str, Any]], Config],
        apply_config: Callable[[Config], None],
        names: Iterable[str],
    ) -> None:
        """Declare the fields `names`. `build_config` validates the user's values, or raises `NlosError`."""
        self._groups[group] = build_config, apply_config
        apply_config(config := build_config(self.get_group(group)))
        # Another mode has other settings and defaults.
        for parameter in self._node.get_parameters_by_prefix(group).values():
            self._node.undeclare_parameter(parameter.name)
        for name in names:
            description = type(config).model_fields[name].description or ""
            self._declare_mutable(f"{group}.{name}", getattr(config, name), description)

    def _declare_mutable(self, name: str, value: Any, description: str) -> None:
        self._is_declaring = True
        descriptor = ParameterDescriptor(description=description, dynamic_typing=True)
        self._node.declare_parameter(name, value, descriptor, ignore_override=True)
        self._is_declaring = False

    def _select_requested(self, parameters: list[Parameter]) -> dict[str, Any]:
        names = {*RESTART_PARAMETERS, *self._groups}
        return _get_values(
            p for p in parameters if p.name.partition(".")[0] in names and not self._is_declaring
        )

    def _validate_request(self, parameters: list[Parameter]) -> SetParametersResult:
        requested = self._select_requested(parameters)
        try:
            for name in requested.keys() & RESTART_PARAMETERS:
                _convert_value(name, requested[name], RESTART_PARAMETERS[name][0])
            for group, (build_config, _) in self._groups.items():
                if values := _select_group(group, requested):
                    build_config(self.get_group(group) | values)
        except NlosError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_request(self, parameters: list[Parameter]) -> None:
        if not (requested := self._select_requested(parameters)):
            return
        self._changes |= requested
        for group, (build_config, apply_config) in self._groups.items():
            if _select_group(group, requested):
                apply_config(build_config(self.get_group(group)))
        if requested.keys() & RESTART_PARAMETERS:
            self._request_restart()
        try:
            write_atomically(self._path, json.dumps(self._changes))
        except (NlosError, OSError) as error:
            self._node.get_logger().warning(f"the change will not survive a respawn: {error}")


def _convert_value[Value](name: str, value: object, default: Value) -> Value:
    if not isinstance(default, list):
        return cast(Value, _convert_scalar(name, value, type(default)))
    if not isinstance(value, list | tuple | array.array):
        raise NlosError(f"parameter `{name}` must be a list, not {value!r}")
    return cast(
        Value, [_convert_scalar(name, item, type(default[0]) if default else float) for item in value]
    )


def _convert_scalar(name: str, value: object, value_type: type) -> object:
    if value_type is float and type(value) is int:
        return float(value)
    if type(value) is not value_type:
        raise NlosError(f"parameter `{name}` takes {value_type.__name__} values, not {value!r}")
    return value


def _get_values(parameters: Iterable[Parameter]) -> dict[str, Any]:
    return {parameter.name: _to_plain_value(parameter.value) for parameter in parameters}


def _to_plain_value(value: object) -> object:
    return list(value) if isinstance(value, array.array) else value


def _select_group(group: str, values: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
