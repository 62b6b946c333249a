"""The detection settings, and the thresholds file that overrides them."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nlos_perception.errors import NlosError
from nlos_perception.inputs.text import read_yaml

# The command line's names for the fixed, site and driving modes.
ModeName = Literal["picture", "site", "map"]
FILE_FORMAT = 2

# The defaults of the fields are those of a site. On motion alone, a stationary person cannot be told from
# furniture, so the hold is finite.
MODE_DEFAULTS: dict[ModeName, dict[str, float]] = {
    "site": {},
    "picture": {"detect": 6.0, "suspect": 5.0, "min_light_change": 0.025, "stop_timeout_s": 300.0},
    "map": {
        "detect": 2.1,
        "release_ratio": 0.65,
        "suspect": 1.1,
        "min_detection_probability": 0.75,
        "stop_timeout_s": 30.0,
        "in_view_change": 0.1,
    },
}

# Keys of format 1. Those that are in neither RENAMED_KEYS nor `Thresholds` became constants.
RENAMED_KEYS = {
    "release": "release_ratio",
    "detectable": "min_detection_probability",
    "patience": "stop_timeout_s",
    "dark": "min_exposure",
    "glare": "max_saturated_fraction",
    "frozen": "frozen_timeout_s",
    "frozen_video": "frozen_video_timeout_s",
    "faintest": "min_light_change",
    "contrast": "min_person_contrast",
    "plain": "in_view_change",
    "aligned": "min_edge_correlation",
    "knock_turn": "max_rotation_rad",
    "knock_travel": "max_translation_ratio",
    "follow": "background_time_constant_s",
    "settle": "settle_time_s",
    "pose_age": "max_pose_age_s",
    "pose_sigma": "max_position_std_m",
    "heading_sigma": "max_heading_std_rad",
}


def _define_setting(default: float, description: str, maximum: float = 1000.0, modes: str = "") -> Any:
    """`modes` lists the modes that use the setting, separated by spaces; all by default."""
    mode_names: list[Any] = modes.split() or list(get_args(ModeName))
    return Field(default, gt=0, le=maximum, description=description, json_schema_extra={"modes": mode_names})


class Thresholds(BaseModel):
    """Assignments are validated, and apply from the next frame."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    detect: float = _define_setting(5.0, "Score above which the status is `object`, in standard deviations.")
    release_ratio: float = _define_setting(
        0.8, "Hysteresis: a detection ends below this fraction of `detect`.", 1
    )
    suspect: float = _define_setting(
        3.4, "Score that rules out `clear` if it lasts for more than one frame, in standard deviations."
    )
    min_detection_probability: float = _define_setting(
        0.7, "Fraction of persons that must be detectable in the current image for `clear`.", 1
    )
    stop_timeout_s: float = _define_setting(
        math.inf, "Seconds without motion after which a person who stopped is no longer held.", math.inf
    )

    min_exposure: float = _define_setting(
        0.003, "Median pixel value below which the image is `dark`, as a fraction of full scale.", 1
    )
    max_saturated_fraction: float = _define_setting(
        0.5, "Fraction of saturated pixels above which the reason is `glare`.", 1
    )
    frozen_timeout_s: float = _define_setting(
        0.25, "Seconds of repeated frames after which the camera is `frozen`."
    )
    frozen_video_timeout_s: float = _define_setting(
        3.0, "As `frozen_timeout_s`, for lossy video, which repeats static content between key frames."
    )

    min_light_change: float = _define_setting(
        0.03, "Smallest change of log intensity by a person that `clear` must exclude.", 1, "picture"
    )
    min_person_contrast: float = _define_setting(
        0.4, "Smallest contrast of a person against the background that `clear` must exclude.", 1, "map"
    )
    in_view_change: float = _define_setting(
        0.15, "Residual of log intensity in one cell that indicates an object in view.", modes="site map"
    )

    min_edge_correlation: float = _define_setting(
        0.8, "Correlation with the reference's edges below which a parked camera has `moved`.", 1, "site"
    )
    max_rotation_rad: float = _define_setting(
        0.07, "Maximum rotation from the calibrated pose, in radians.", 1, "site"
    )
    max_translation_ratio: float = _define_setting(
        0.1, "Maximum translation from the calibrated pose, in corridor widths.", 1, "site"
    )
    background_time_constant_s: float = _define_setting(
        3.0, "Time constant with which the background follows the empty scene, in seconds.", modes="site"
    )
    settle_time_s: float = _define_setting(
        1.0, "Seconds of stillness after which a change that is not a person is absorbed.", modes="site"
    )

    max_pose_age_s: float = _define_setting(0.5, "Maximum age of a pose, in seconds.", modes="site map")
    max_position_std_m: float = _define_setting(
        0.5, "Maximum standard deviation of the robot's position, in metres.", modes="site map"
    )
    max_heading_std_rad: float = _define_setting(
        0.3, "Maximum standard deviation of the robot's heading, in radians.", modes="site map"
    )

    @classmethod
    def list_names(cls, mode: ModeName) -> list[str]:
        """Return the settings that `mode` uses."""
        extras: dict[str, Any] = {name: field.json_schema_extra for name, field in cls.model_fields.items()}
        return [name for name, extra in extras.items() if mode in extra["modes"]]

    @classmethod
    def from_mode(cls, mode: ModeName, overrides: Mapping[str, Any] | None = None) -> Self:
        """Return the defaults of `mode` with `overrides`, which may come from `read_thresholds_file`."""
        values = dict(overrides or {})
        _check_header(values.pop("format", FILE_FORMAT), values.pop("mode", mode), mode)
        for name in values:
            cls.check_name(name, mode)
        try:
            return cls.model_validate(MODE_DEFAULTS[mode] | values)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise NlosError(f"thresholds.{first_error['loc'][0]}: {first_error['msg']}") from None

    @classmethod
    def check_name(cls, name: str, mode: ModeName) -> None:
        """Raise `NlosError`, with the upgrade step, unless `mode` has a setting `name`."""
        names = cls.list_names(mode)
        if name in names:
            return
        if RENAMED_KEYS.get(name) in names:
            raise NlosError(f"thresholds.{name} was renamed; use {RENAMED_KEYS[name]}, with the same value")
        raise NlosError(
            f"thresholds.{name} is not a setting of mode `{mode}` in this release; delete it. "
            f"`nlos thresholds {mode}` lists the settings"
        )

    def to_yaml(self, mode: ModeName) -> str:
        """Return a thresholds file with the settings of `mode`."""
        lines = [f"format: {FILE_FORMAT}", f"mode: {mode}"]
        for name in self.list_names(mode):
            description = type(self).model_fields[name].description or ""
            lines += textwrap.wrap(description, 100, initial_indent="# ", subsequent_indent="# ")
            lines.append(f"{name}: {str(getattr(self, name)).replace('inf', '.inf')}")
        return "\n".join(lines) + "\n"


def read_thresholds_file(path: Path) -> dict[str, Any]:
    """Return the overrides for `Thresholds.from_mode`, including the keys `format` and `mode`."""
    overrides = read_yaml(path) or {}
    if not isinstance(overrides, dict):
        raise NlosError(f"{path}: expected lines such as `detect: 6`, as `nlos thresholds` prints them")
    return {"mode": None} | overrides


def _check_header(file_format: object, file_mode: object, mode: ModeName) -> None:
    if file_format != FILE_FORMAT:
        raise NlosError(f"the thresholds file has format {file_format}; expected {FILE_FORMAT}")
    # Files of format 1 have no header. Their scores have the same scale in the other two modes.
    if file_mode is None and mode == "map":
        raise NlosError(
            f"the thresholds file names no mode. If its values are for a driving robot, add the lines "
            f"`format: {FILE_FORMAT}` and `mode: map`; `nlos thresholds map` prints the defaults"
        )
    if file_mode not in (None, mode):
        raise NlosError(
            f"the thresholds file is for mode `{file_mode}`, but this run uses mode `{mode}`; "
            f"start from the output of `nlos thresholds {mode}`"
        )
