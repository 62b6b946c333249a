"""The schema and validation of the site file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.junction import Junction, JunctionLeg, build_junction
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.inputs.images import Transfer
from nlos_perception.inputs.levels import Levels
from nlos_perception.inputs.text import normalize_keyword, read_yaml
from nlos_perception.storage import check_format, validate_schema

FORMAT = 1
UNKNOWN = "unknown"
MAX_WIDTH, MAX_LENGTH = 15.0, 50.0
# Maximum distance of a measured point outside the walls, in corridor widths.
WALL_TOLERANCE = 0.1
MIN_ANGLE, MAX_ANGLE = 30, 150
SHAPES_BY_KEY = {
    "angle": ("bend", "tee", "branch", "crossing"),
    "opposite_length": ("tee", "crossing"),
    "onward_length": ("branch", "crossing", "doorway"),
    "room": ("doorway",),
}


def _limit_metres(limit: float) -> AfterValidator:
    def check_limit(value: float) -> float:
        if abs(value) > limit:
            raise ValueError(f"expected metres, at most {limit:g}; is {value:g} in centimetres?")
        return value

    return AfterValidator(check_limit)


def _check_degrees(value: float) -> float:
    if not MIN_ANGLE <= value <= MAX_ANGLE:
        raise ValueError(f"expected degrees, from {MIN_ANGLE} to {MAX_ANGLE}; `turn` gives the side")
    return value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Number = Annotated[float, BeforeValidator(_reject_boolean)]
Width = Annotated[Number, Field(gt=0), _limit_metres(MAX_WIDTH)]
Length = Annotated[Number, Field(gt=0), _limit_metres(MAX_LENGTH)]
Coordinate = Annotated[Number, _limit_metres(MAX_LENGTH)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Span = Annotated[tuple[Coordinate, Coordinate], AfterValidator(lambda ends: tuple(sorted(ends)))]
CaseInsensitive = BeforeValidator(normalize_keyword)
Shape = Literal["box", "pyramid", "cylinder", "person", "mesh"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Room(Section):
    """The room behind a doorway: its extent along the corridor before the near and after the far jamb."""

    before: Annotated[Coordinate, Field(ge=0)]
    after: Annotated[Coordinate, Field(ge=0)]
    wall_thickness: Annotated[Number, Field(ge=0.01), _limit_metres(2)] = 0.12


class Corner(Section):
    shape: Annotated[Literal["bend", "tee", "branch", "crossing", "doorway"], CaseInsensitive] = "bend"
    turn: Annotated[Literal["left", "right"], CaseInsensitive]
    angle: Annotated[Number, AfterValidator(_check_degrees)] = 90.0
    approach_width: Width
    hidden_width: Width
    hidden_length: Length
    ceiling_height: Width
    ends: Annotated[Literal["open", "walls"], CaseInsensitive]
    approach_length: Length | None = None
    opposite_length: Length | None = None
    onward_length: Length | None = None
    room: Room | None = None

    @property
    def side(self) -> int:
        """The sign of y in the hidden leg."""
        return 1 if self.turn == "left" else -1

    @property
    def width(self) -> float:
        """The length that tolerances and cell sizes scale with."""
        return (self.approach_width + self.hidden_width) / 2

    @property
    def junction(self) -> Junction:
        return build_junction(self)

    @property
    def plan(self) -> FloorPlan:
        return build_junction(self).plan

    @property
    def legs(self) -> tuple[JunctionLeg, ...]:
        return build_junction(self).legs

    def compute_hidden_depth(self, points: Array) -> Array:
        """Return each point's distance past the edge of a hidden leg; negative outside the legs."""
        depths: Array = np.max([self.side * leg.to_leg(points)[..., 1] for leg in self.legs], 0)
        return depths

    def find_leg(self, point: Array) -> JunctionLeg:
        """Return the hidden leg that contains `point` or is nearest to it."""
        return max(self.legs, key=lambda leg: self.side * leg.to_leg(point)[1])

    def contains_points(self, points: Array, tolerance: float = 0.0) -> Array:
        """Return which points lie inside the walls, ignoring z and `approach_length`."""
        plan = self.model_copy(update={"approach_length": None}).plan
        inside: Array = (
            np.where(plan.contains_points(points), 1, -1) * plan.compute_clearance(points) >= -tolerance
        )
        return inside

    @model_validator(mode="after")
    def _check_shape_keys(self) -> Self:
        for key, shapes in SHAPES_BY_KEY.items():
            if getattr(self, key) != Corner.model_fields[key].default and self.shape not in shapes:
                raise ValueError(f"`{key}` goes with `shape: {' or '.join(shapes)}`, not with a {self.shape}")
        if self.shape == "doorway" and not self.room:
            raise ValueError("a doorway needs `room: {before: ..., after: ...}`")
        return self

    @model_validator(mode="after")
    def _check_leg_lengths(self) -> Self:
        skew = np.tan(np.radians(90 - self.angle))
        min_lengths = [
            ("hidden_length", self.room.wall_thickness if self.room else self.hidden_width * skew),
            ("approach_length", self.approach_width * skew),
        ]
        if self.shape in SHAPES_BY_KEY["opposite_length"]:
            min_lengths.append(
                ("opposite_length" if self.opposite_length else "hidden_length", -self.hidden_width * skew)
            )
        for key, length in min_lengths:
            # The factor 1.4 allows for the measurement errors that training simulates.
            if (getattr(self, key) or np.inf) < 1.4 * length:
                raise ValueError(
                    f"{key}: too short to reach out of the junction; give at least {1.4 * length:.2f}"
                )
        return self


class Reflectance(Section):
    walls: Fraction | None = None
    floor: Fraction | None = None


class Flashlight(Section):
    position: tuple[Coordinate, Coordinate, Coordinate]
    aim: tuple[Coordinate, Coordinate, Coordinate]
    beam_degrees: float = Field(ge=1, le=160)

    @model_validator(mode="after")
    def _check_aim(self) -> Self:
        if self.position == self.aim:
            raise ValueError("aim must differ from position")
        return self


class FloorPoint(Section):
    pixel: tuple[float, float]
    floor: tuple[Coordinate, Coordinate]


class CameraSetup(Section):
    calibration: str | None = None
    size: tuple[Annotated[int, Field(ge=32, le=16384)], Annotated[int, Field(ge=32, le=16384)]] | None = None
    transfer: Annotated[Transfer, CaseInsensitive] = "auto"
    black_level: Number = Field(0, ge=0)
    white_level: Number | None = None
    floor_points: list[FloorPoint] = Field(min_length=4, max_length=1000)

    @property
    def levels(self) -> Levels:
        return Levels(self.black_level, self.white_level)

    @property
    def pixels(self) -> Array:
        return np.array([point.pixel for point in self.floor_points])

    @property
    def floor(self) -> Array:
        return np.array([point.floor for point in self.floor_points])

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.white_level is not None and self.white_level <= self.black_level:
            raise ValueError("white_level must be above black_level; both are in the frames' counts")
        return self

    @model_validator(mode="after")
    def _check_point_spread(self) -> Self:
        for name, points in (("floor", self.floor), ("pixel", self.pixels)):
            # A homography needs points that remain non-collinear when any one is omitted.
            for omitted_index in range(len(points)):
                remaining = np.delete(points, omitted_index, 0)
                major_axis, minor_axis = np.linalg.svd(remaining - remaining.mean(0), compute_uv=False)
                if minor_axis <= 0.02 * major_axis:
                    raise ValueError(f"floor_points are collinear or repeated in `{name}`; spread them out")
        return self


class SearchArea(Section):
    x: Span
    y: Span


class HiddenObject(Section):
    shape: Annotated[Shape, CaseInsensitive]
    size: tuple[Width, Width, Width]
    file: str | None = None
    reflectance: Fraction | None = None

    @model_validator(mode="after")
    def _check_mesh_file(self) -> Self:
        if (self.shape == "mesh") != (self.file is not None):
            raise ValueError("`shape: mesh` and `file` go together")
        return self


class Site(Section):
    format: int = Field(FORMAT, ge=1, le=FORMAT)
    corner: Corner
    reflectance: Reflectance = Reflectance()
    flashlight: Flashlight | None = None
    # None: the lamps are unknown. Empty: there are no lamps.
    lamps: list[tuple[Coordinate, Coordinate]] | None = Field(None, max_length=32)
    camera: CameraSetup
    search_area: SearchArea
    objects: dict[Annotated[str, Field(min_length=1, max_length=100)], HiddenObject] = Field(
        min_length=1, max_length=16
    )

    @property
    def classes(self) -> list[str]:
        return list(self.objects)

    @property
    def search_areas(self) -> list[JunctionLeg]:
        """The search area, in each hidden leg."""
        low, high = np.transpose([self.search_area.x, self.search_area.y])
        return [replace(leg, low=low, high=high) for leg in self.corner.legs]

    def is_in_search_area(self, points: Array, tolerance: Array | float = 0.0) -> Array:
        inside: Array = np.any([area.contains_points(points, tolerance) for area in self.search_areas], 0)
        return inside

    @model_validator(mode="after")
    def _check_points_inside_walls(self) -> Self:
        corner, tolerance = self.corner, WALL_TOLERANCE * self.corner.width
        area = self.search_areas[0].outline
        points_by_key = {"camera.floor_points": self.camera.floor, "search_area": area}
        if self.lamps:
            points_by_key["lamps"] = np.array(self.lamps)
        if self.flashlight:
            points_by_key["flashlight"] = np.array([self.flashlight.position[:2], self.flashlight.aim[:2]])
        for key, points in points_by_key.items():
            outside = points[~corner.contains_points(points, tolerance)]
            if len(outside) and corner.contains_points(points * [1, -1], tolerance).all():
                raise ValueError(f"{key}: these points contradict `turn: {corner.turn}` (y is to the left)")
            if len(outside):
                raise ValueError(f"{key}: {outside[0].tolist()} lies outside the walls; expected metres")
        if sum(self.search_area.y) * corner.side <= 0:
            raise ValueError(f"search_area: y is not in the hidden leg; it contradicts `turn: {corner.turn}`")
        return self

    @model_validator(mode="after")
    def _check_object_sizes(self) -> Self:
        corner = self.corner
        if UNKNOWN in self.objects:
            raise ValueError(f"objects: `{UNKNOWN}` is reserved for all other objects; choose another name")
        width, length = np.min([leg.high - leg.low for leg in corner.legs], 0)
        for name, hidden_object in self.objects.items():
            across, along, height = hidden_object.size
            if height > corner.ceiling_height or max(across, along) >= length:
                raise ValueError(f"objects.{name}.size: too large for the hidden leg; expected metres")
            if across >= width:
                raise ValueError(f"objects.{name}.size: wider in x than the hidden leg; expected metres")
        heights = (self.flashlight.position[2], self.flashlight.aim[2]) if self.flashlight else ()
        if not all(0 <= z <= corner.ceiling_height for z in heights):
            raise ValueError("flashlight: z must lie between floor and ceiling; expected metres")
        return self


def read_site(path: Path) -> Site:
    """Read and validate a site file, and make the paths in it absolute."""
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise NlosError(
            f"{path}: expected a site file, with the keys corner, camera, search_area and objects"
        )
    check_format(data.get("format"), FORMAT, path)
    site = validate_schema(Site, data, path)

    def resolve_path(name: str | None) -> str | None:
        return name and str(path.absolute().parent / Path(name).expanduser())

    camera = site.camera.model_copy(update={"calibration": resolve_path(site.camera.calibration)})
    objects = {
        name: hidden_object.model_copy(update={"file": resolve_path(hidden_object.file)})
        for name, hidden_object in site.objects.items()
    }
    return site.model_copy(update={"camera": camera, "objects": objects})
