"""A Nav2 map, from its YAML file and image as `map_server` reads them, or from an `OccupancyGrid`."""

import io
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import check_image_size
from nlos_perception.inputs.text import normalize_keyword, read_yaml
from nlos_perception.storage import validate_schema

# The values of an `OccupancyGrid`.
FREE, OCCUPIED, UNKNOWN = 0, 100, -1
# The grey levels in which `map_saver` writes unexplored and free cells.
SAVED_UNKNOWN, SAVED_FREE = 205, 254
# A coarser map does not resolve a doorway.
MIN_RESOLUTION_M, MAX_RESOLUTION_M = 0.002, 0.25
# Large enough for UTM coordinates.
MAX_COORDINATE_M = 1e7

Probability = Annotated[float, Field(ge=0, le=1)]
Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE_M, le=MAX_COORDINATE_M)]


class MapFile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image: str = Field(min_length=1)
    resolution: float
    origin: tuple[Coordinate, Coordinate, float]
    negate: bool
    occupied_thresh: Probability
    free_thresh: Probability
    mode: Annotated[Literal["trinary", "scale", "raw"], BeforeValidator(normalize_keyword)] = "trinary"

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if not MIN_RESOLUTION_M <= self.resolution <= MAX_RESOLUTION_M:
            raise ValueError(f"resolution: expected {MIN_RESOLUTION_M} to {MAX_RESOLUTION_M} metres a pixel")
        if self.free_thresh > self.occupied_thresh:
            raise ValueError("free_thresh is above occupied_thresh; are they swapped?")
        return self


@dataclass(frozen=True, eq=False)
class OccupancyMap:
    """`cells` holds FREE, OCCUPIED or UNKNOWN, indexed [y, x]. The lower corner of the first is `origin`."""

    cells: Array
    resolution: float
    origin: tuple[float, float, float]  # x, y and a yaw that is ignored, as by AMCL and Nav2's static layer

    def to_map(self, pixels: Array) -> Array:
        """Return the centres of cells, given as (column, row), in the map frame."""
        points: Array = (pixels + 0.5) * self.resolution + self.origin[:2]
        return points

    def to_pixels(self, points: Array) -> Array:
        pixels: Array = (points - np.array(self.origin[:2])) / self.resolution - 0.5
        return pixels

    def is_free(self, point: Array) -> bool:
        """Whether the cell of `point`, or one of its neighbours, is free."""
        column, row = np.rint(self.to_pixels(point[:2]).clip(-2, 2**31)).astype(int)
        return bool((self.cells[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] == FREE).any())

    def resample(self, max_resolution: float) -> "OccupancyMap":
        """Split or merge cells by a whole factor. Merging prefers occupied, then unknown, to free."""
        if self.resolution > max_resolution:
            factor = math.ceil(self.resolution / max_resolution)
            return OccupancyMap(
                self.cells.repeat(factor, 0).repeat(factor, 1), self.resolution / factor, self.origin
            )
        factor = int(max_resolution / self.resolution)
        padded = np.pad(self.cells, [(0, -size % factor) for size in self.cells.shape], "edge")
        blocks = padded.reshape(len(padded) // factor, factor, -1, factor)
        cells = np.where(blocks.max((1, 3)) == OCCUPIED, OCCUPIED, blocks.min((1, 3))).astype(np.int8)
        return OccupancyMap(cells, factor * self.resolution, self.origin)


def parse_occupancy_grid(message: Any) -> OccupancyMap:
    """Convert a `nav_msgs/OccupancyGrid`, with the default thresholds of `map_saver`."""
    info, values = message.info, np.asarray(message.data, np.int8)
    origin = info.origin.position.x, info.origin.position.y, 0.0
    has_size = 0 < values.size == info.width * info.height
    if not (
        has_size and info.resolution >= MIN_RESOLUTION_M and np.isfinite([info.resolution, *origin]).all()
    ):
        raise NlosError(
            f"invalid grid: {values.size} cells, width={info.width}, height={info.height}, "
            f"resolution={info.resolution:g}, origin={origin[:2]}"
        )
    cells = np.full(values.shape, UNKNOWN, np.int8)
    cells[(values >= 0) & (values <= 25)] = FREE
    cells[values >= 65] = OCCUPIED
    return OccupancyMap(cells.reshape(info.height, info.width), round(info.resolution, 6), origin)


def is_map(path: Path) -> bool:
    """Whether a YAML file is meant as a map, even if it is invalid."""
    data = read_yaml(path)
    return isinstance(data, dict) and "corner" not in data and bool(data.keys() & MapFile.model_fields.keys())


def read_map(path: Path) -> OccupancyMap:
    path = Path(path)
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise NlosError(f"{path} is not a Nav2 map: expected keys such as image, resolution and origin")
    file = validate_schema(MapFile, data, path)
    try:
        levels, is_transparent = _read_grey_levels(path.parent / Path(file.image).expanduser())
    except (NlosError, RuntimeError) as error:
        raise NlosError(f"{path}: {error}") from None
    cells = _build_lookup_table(file, has_saved_free=bool(levels.max() >= SAVED_FREE))[levels]
    if file.mode != "raw":
        cells[is_transparent] = UNKNOWN
    return OccupancyMap(cells[::-1], file.resolution, (*file.origin[:2], 0.0))


def _read_grey_levels(path: Path) -> tuple[Array, Array]:
    """Return the 8-bit Rec. 601 luma, as GraphicsMagick computes it, and the mask of transparent pixels."""
    from PIL import Image

    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise NlosError(f"cannot read its image {path}: {getattr(error, 'strerror', error)}") from None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content)) as image:
            check_image_size(*image.size)
            if image.mode.startswith("I"):
                levels = (np.asarray(image).clip(0, 65535) // 257).astype(np.uint8)
                return levels, np.zeros(levels.shape, bool)
            pixels = np.asarray((image if image.mode == "L" else image.convert("RGBA")).convert("LA"))
            return pixels[..., 0], pixels[..., 1] < 255
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise NlosError(f"its image {path} is damaged, too large or not an image") from None


def _build_lookup_table(file: MapFile, has_saved_free: bool) -> Array:
    """Return the cell value of each grey level. The thresholds are inclusive, in float32 as in Nav2."""
    levels, table = np.arange(256, dtype=np.float32), np.full(256, UNKNOWN, np.int8)
    if file.mode == "raw":
        occupancy = np.where(levels <= 100, levels / np.float32(100), np.float32("nan"))
    else:
        occupancy = levels / np.float32(255) if file.negate else 1 - levels / np.float32(255)
    table[occupancy >= np.float32(file.occupied_thresh)] = OCCUPIED
    table[occupancy <= np.float32(file.free_thresh)] = FREE
    # `map_saver` writes free_thresh=0.25, by which its own grey level for unexplored space would be free.
    if file.mode == "trinary" and not file.negate and has_saved_free and table[SAVED_UNKNOWN] == FREE:
        table[SAVED_UNKNOWN] = UNKNOWN
    return table
