"""Builds the map model of a Nav2 map."""

import logging
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.blind_spots import BlindSpots, find_blind_spots
from nlos_perception.floor_plan.edits import apply_edits
from nlos_perception.floor_plan.tracing import compute_floor_mask, trace
from nlos_perception.inputs.maps import FREE, OCCUPIED, OccupancyMap, read_map
from nlos_perception.trained.building import Building
from nlos_training.calibration.map_pictures import draw_overview, draw_pages

OVERVIEW_FILE = "map.png"
# Finer maps are reduced to at most this cell size, and maps coarser than MAX_RESOLUTION_M are subdivided.
TARGET_RESOLUTION_M, MAX_RESOLUTION_M = 0.07, 0.1

log = logging.getLogger(__name__)


def build_map_model(
    map_file: Path, edits_file: Path | None, directory: Path, keepout_file: Path | None = None
) -> Building:
    """Find the map's walls and blind spots, and write them and their images into the new `directory`."""
    grid = read_map(map_file)
    keepout_map = read_map(keepout_file) if keepout_file else None
    try:
        plan = trace(grid)
    except NlosError as error:
        raise NlosError(f"{map_file}: {error}") from None
    if (solid_fraction := plan.lengths[plan.solid].sum() / plan.lengths.sum()) < 0.5:
        message = "%s: only %.0f%% of the outline is wall; if walls are grey, lower occupied_thresh"
        log.warning(message, map_file, 100 * solid_fraction)
    grid = replace(grid, cells=np.where(compute_floor_mask(grid), np.int8(FREE), grid.cells))
    grid = grid.resample(TARGET_RESOLUTION_M if grid.resolution <= TARGET_RESOLUTION_M else MAX_RESOLUTION_M)
    keepout = _resample_mask(keepout_map, grid) if keepout_map else None
    if keepout is not None and not keepout.any():
        raise NlosError(
            f"{keepout_file} marks no cell of {map_file}; check its origin, resolution and negate"
        )
    blind_spots = BlindSpots(plan, find_blind_spots(plan))
    if edits_file:
        blind_spots = apply_edits(blind_spots, edits_file)
    if keepout is not None:
        pixels = ((spot, np.rint(grid.to_pixels(spot.points)).astype(int)) for spot in blind_spots.spots)
        spots = [
            s for s, p in pixels if not keepout.take(p[:, 1] * keepout.shape[1] + p[:, 0], mode="clip").all()
        ]
        blind_spots = replace(blind_spots, spots=spots)
    # Such a model would report `inactive` everywhere, which is a safety claim.
    if not blind_spots.spots:
        causes = "the keepout mask, " * bool(keepout_file) + "negate, the thresholds and resolution"
        raise NlosError(f"{map_file}: there is no blind spot to watch; check {causes}")
    directory.mkdir()
    building = Building(directory, blind_spots, grid, keepout)
    (directory / OVERVIEW_FILE).write_bytes(cv2.imencode(".png", draw_overview(building))[1].tobytes())
    for number, page in enumerate(draw_pages(building), 1):
        (directory / f"blind_spots_{number}.png").write_bytes(cv2.imencode(".png", page)[1].tobytes())
    building.save()
    return building


def _resample_mask(mask: OccupancyMap, grid: OccupancyMap) -> Array:
    """Return which cells of `grid` have their centre in an occupied cell of `mask`."""
    scale, (x, y) = grid.resolution / mask.resolution, mask.to_pixels(grid.to_map(np.zeros(2)))
    warp, flags = np.array([[scale, 0, x], [0, scale, y]]), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    is_marked = (mask.cells == OCCUPIED).astype(np.uint8)
    return np.asarray(cv2.warpAffine(is_marked, warp, grid.cells.shape[::-1], flags=flags), bool)
