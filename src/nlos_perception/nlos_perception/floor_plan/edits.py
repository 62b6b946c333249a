"""The YAML file in which a user drops and adds blind spots."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.blind_spots import (
    MAX_WALK_M,
    NO_CELLS,
    BlindSpot,
    BlindSpots,
    find_reachable_cells,
    sample_approach_positions,
)
from nlos_perception.floor_plan.plan import HEIGHT, FloorPlan
from nlos_perception.floor_plan.site import Number
from nlos_perception.inputs.maps import Coordinate
from nlos_perception.inputs.text import normalize_keyword, read_yaml
from nlos_perception.storage import validate_schema

# How far from an edge a point that is read off an image may be.
EDGE_TOLERANCE_M = 0.3
MIN_ADDED_CELL_COUNT = 3
SIDES = {"left": 1, "right": -1}

Point = tuple[Coordinate, Coordinate]
Side = Annotated[Literal["left", "right"], BeforeValidator(normalize_keyword)]
NoneAsEmpty = BeforeValidator(lambda entries: [] if entries is None else entries)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DropEntry(_StrictModel):
    """Selects by position, since the numbers in the names change when the building is mapped again."""

    edge: Point
    side: Side | None = None


class AddEntry(_StrictModel):
    name: str = Field(min_length=1, max_length=40, pattern=r"^[^\x00-\x1f]*$")
    edge: Point
    wall: Point  # any point of the near wall, before the edge
    side: Side


class Edits(_StrictModel):
    drop: Annotated[list[DropEntry], NoneAsEmpty] = []
    add: Annotated[list[AddEntry], NoneAsEmpty] = []
    ceiling_height: Number = Field(HEIGHT, ge=1.8, le=30)


def apply_edits(original: BlindSpots, path: Path) -> BlindSpots:
    edits = validate_schema(Edits, read_yaml(path) or {}, path)
    plan, dropped = replace(original.plan, height=edits.ceiling_height), set[BlindSpot]()
    for drop in edits.drop:
        nearby = [s for s in original.spots if np.linalg.norm(s.edge - drop.edge) <= EDGE_TOLERANCE_M]
        matches = [spot for spot in nearby if drop.side is None or spot.side == SIDES[drop.side]]
        if not matches:
            raise NlosError(
                f"{path}: drop: there is no such blind spot within {EDGE_TOLERANCE_M} m of {list(drop.edge)}"
            )
        dropped.update(matches)
    spots = [spot for spot in original.spots if spot not in dropped]
    for add in edits.add:
        try:
            if any(spot.name == add.name for spot in spots):
                raise NlosError("the name is taken")
            spots.append(_create_spot(plan, add))
        except NlosError as error:
            raise NlosError(f"{path}: add: `{add.name}`: {error}") from None
    return BlindSpots(plan, spots, sorted({(x, y) for spot in dropped for x, y in spot.cells.tolist()}))


def _create_spot(plan: FloorPlan, entry: AddEntry) -> BlindSpot:
    edge = np.array(entry.edge)
    plan = plan.select_near(edge, MAX_WALK_M + 1)
    distances = np.linalg.norm(plan.walls[:, 0] - edge, axis=1)
    if distances.min(initial=np.inf) > EDGE_TOLERANCE_M:
        raise NlosError(
            f"the map has no corner within {EDGE_TOLERANCE_M} m of `edge`; draw it into the image"
        )
    if (length := np.linalg.norm(edge - entry.wall)) < EDGE_TOLERANCE_M:
        raise NlosError(f"`wall` must lie at least {EDGE_TOLERANCE_M} m before `edge`")
    heading = (edge - entry.wall) / length
    spot = BlindSpot(entry.name, plan.walls[distances.argmin(), 0], heading, SIDES[entry.side], NO_CELLS)
    spot = replace(spot, cells=find_reachable_cells(plan, spot))
    positions = sample_approach_positions(plan, spot)
    if not any(
        len(spot.select_hidden_points(plan, position)) >= MIN_ADDED_CELL_COUNT for position in positions
    ):
        raise NlosError(f"in the map, it hides no free space on the {entry.side} from any approach")
    return spot
