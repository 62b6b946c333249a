"""The map model: a directory with the occupancy grid, the walls and the blind spots of a building."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.blind_spots import CELL_SIZE_M, MERGE_DISTANCE_M, BlindSpot, BlindSpots
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.inputs.maps import OccupancyMap
from nlos_perception.storage import has_manifest_type, read_arrays, read_manifest, write_manifest
from nlos_perception.trained.migrations import upgrade_map_arrays
from nlos_perception.trained.model import Model

KIND = "map model"
ARRAYS_FILE = "plan.npz"


class Manifest(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    kind: Literal["map model"] = "map model"
    format: Literal[1, 2] = 2
    ceiling_height: float = Field(gt=0)
    resolution: float = Field(gt=0)
    origin: tuple[float, float, float]
    blind_spots: list[str]


@dataclass(frozen=True, eq=False)
class Building:
    directory: Path
    blind_spots: BlindSpots
    occupancy_map: OccupancyMap  # with cells of at most 0.1 m
    keepout: Array | None = None  # the user's mask, shaped like `occupancy_map.cells`

    @property
    def plan(self) -> FloorPlan:
        return self.blind_spots.plan

    @cached_property
    def excluded(self) -> Array:
        """The cells of `occupancy_map` where nobody can be: `keepout`, and what only dropped spots hide."""
        grid, cells = self.occupancy_map, set(self.blind_spots.dropped)
        mask = np.zeros(grid.cells.shape, bool) if self.keepout is None else self.keepout.copy()
        for spot in self.blind_spots.spots if cells else ():
            cells.difference_update(map(tuple, spot.cells.tolist()))
        for cell in cells:
            corners = grid.to_pixels(np.add(cell, [[0], [1]]) * CELL_SIZE_M)
            (left, bottom), (right, top) = np.ceil(corners).astype(int).clip(0)
            mask[bottom:top, left:right] = True
        return mask

    def find_spot_name(self, edge: Array, side: int) -> str | None:
        """Return the name of the nearest blind spot on `side` whose edge is near `edge`, in the map frame."""
        spots, (x, y, sides) = self.blind_spots.spots, self._spot_table
        distances = np.where(sides == side, np.hypot(x - edge[0], y - edge[1]), np.inf)
        if distances.min(initial=np.inf) > MERGE_DISTANCE_M:
            return None
        # Spots that the user added come last, and take precedence at the same edge.
        return spots[len(spots) - 1 - int(distances[::-1].argmin())].name

    @classmethod
    def load(cls, directory: Path | str) -> Self:
        directory = Path(directory).expanduser()
        manifest, arrays = read_manifest(directory, Manifest), read_arrays(directory / ARRAYS_FILE)
        try:
            grid = OccupancyMap(arrays["floor"], manifest.resolution, manifest.origin)
            if manifest.format == 1:
                arrays, grid = upgrade_map_arrays(arrays, grid)
            plan = FloorPlan(arrays["walls"], arrays["solid"], manifest.ceiling_height)
            cells = np.split(arrays["squares"], np.cumsum(arrays["counts"]))[:-1]
            columns = (
                manifest.blind_spots,
                arrays["edges"],
                arrays["headings"],
                arrays["sides"].tolist(),
                cells,
            )
            spots = [BlindSpot(*row) for row in zip(*columns, strict=True)]
            dropped = [(x, y) for x, y in arrays["dropped"].tolist()]
        except (KeyError, ValueError):
            raise NlosError(
                f"{directory}: {ARRAYS_FILE} and the manifest do not belong together; train it again"
            ) from None
        return cls(directory, BlindSpots(plan, spots, dropped), grid, arrays.get("keepout"))

    def save(self) -> None:
        """Call this last: the manifest lists the other files in `directory`."""
        spots, grid = self.blind_spots.spots, self.occupancy_map
        np.savez_compressed(
            self.directory / ARRAYS_FILE,
            floor=grid.cells,
            keepout=np.zeros(grid.cells.shape, bool) if self.keepout is None else self.keepout,
            walls=self.plan.walls,
            solid=self.plan.solid,
            edges=[spot.edge for spot in spots],
            headings=[spot.heading for spot in spots],
            sides=[spot.side for spot in spots],
            dropped=np.array(self.blind_spots.dropped, int).reshape(-1, 2),
            counts=[len(spot.cells) for spot in spots],
            squares=np.concatenate([spot.cells for spot in spots]),
        )
        manifest = Manifest(
            ceiling_height=self.plan.height,
            resolution=grid.resolution,
            origin=grid.origin,
            blind_spots=[spot.name for spot in spots],
        )
        write_manifest(self.directory, manifest)

    @cached_property
    def _spot_table(self) -> Array:
        return np.array([(*spot.edge, spot.side) for spot in self.blind_spots.spots]).reshape(-1, 3).T


def load_model(directory: Path | str) -> Model | Building:
    """Load what `nlos train` wrote for a site file or a map."""
    path = Path(directory).expanduser()
    is_map_model = has_manifest_type(path, Manifest) or (path / ARRAYS_FILE).exists()
    return Building.load(path) if is_map_model else Model.load(path)
