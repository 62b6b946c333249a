"""Converts the stored formats of earlier releases at load time. No other module knows them.

Site model, format 1 (release 0.1.0): no checksums and no causes.npz; `share_sigma` is stored as
`share_doubt`; the corrector has no input for the current track.
"""

from pathlib import Path
from typing import override

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.blind_spots import CELL_SIZE_M, NO_CELLS, split_outlines
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN, OccupancyMap
from nlos_perception.network import Network
from nlos_perception.storage import read_arrays


class Format1Corrector(Network):
    @override
    def run_inference(self, *inputs: Array) -> list[Array]:
        features, memory = inputs
        return super().run_inference(features, memory[..., : self.input_widths[1]])


def read_site_arrays(path: Path, format_number: int) -> dict[str, Array]:
    """Return the arrays of one .npz file of a site model, under the keys of the current format."""
    if format_number > 1:
        return read_arrays(path)
    if path.stem == "causes":
        lighting_count = np.size(read_arrays(path.with_stem("signatures")).get("mix", ()))
        return {"modes": np.zeros((lighting_count, 0))}
    return {"share_sigma" if key == "share_doubt" else key: array for key, array in read_arrays(path).items()}


def open_site_network(path: Path, format_number: int) -> Network:
    """Return a network of a site model, with the inputs of the current format."""
    return Format1Corrector(path) if format_number == 1 and path.stem == "corrector" else Network(path)


def upgrade_map_arrays(
    arrays: dict[str, Array], coarse: OccupancyMap
) -> tuple[dict[str, Array], OccupancyMap]:
    """Convert a map model of format 1 (release 0.2.0), and redraw its occupancy grid from its walls.

    Format 1 rotated the map by its origin's yaw, subsampled the grid to 0.15 m, and took cells between the
    thresholds, stored as 50, for walls.
    """
    origin, yaw = np.array(coarse.origin[:2]), coarse.origin[2]
    rotation = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
    arrays = {"dropped": NO_CELLS} | arrays | {"headings": arrays["headings"] @ rotation}
    for key in "walls", "edges":
        arrays[key] = (arrays[key] - origin) @ rotation + origin
    for key in "squares", "dropped":
        points = ((arrays[key] + 0.5) * CELL_SIZE_M - origin) @ rotation + origin
        arrays[key] = np.floor(points / CELL_SIZE_M).astype(int)
    grid = OccupancyMap(coarse.cells, coarse.resolution, (*coarse.origin[:2], 0.0)).resample(0.06)
    walls = np.rint(grid.to_pixels(arrays["walls"]) * 16).astype(np.int32)
    outlines = [walls[indices, 0] for indices in split_outlines(FloorPlan(arrays["walls"], arrays["solid"]))]
    is_free = cv2.fillPoly(np.zeros(grid.cells.shape, np.uint8), outlines, 1, shift=4) > 0
    is_wall = (
        cv2.polylines(is_free * np.uint8(0), list(walls[arrays["solid"]]), False, 1, 1, cv2.LINE_4, 4) > 0
    )
    # A wide area of 50 is unexplored space. A wall beside it stays only if occupied cells confirm it.
    kernel = np.ones((11, 11), np.uint8)
    is_unexplored = cv2.dilate(cv2.erode((grid.cells == 50).view(np.uint8), kernel), kernel, iterations=2) > 0
    is_unconfirmed = (
        is_wall & is_unexplored & (cv2.dilate((grid.cells == OCCUPIED).view(np.uint8), kernel) == 0)
    )
    cells = np.select([is_unconfirmed, is_wall, is_free], [UNKNOWN, OCCUPIED, FREE], UNKNOWN)
    grid = OccupancyMap(cells.astype(np.int8), grid.resolution, grid.origin)
    if is_unconfirmed.any():
        plan = trace(grid)
        arrays |= {"walls": plan.walls, "solid": plan.solid}
    return arrays, grid
