"""Divides the surfaces of a floor plan into radiosity patches, with lookup tables from points to patches."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.site import Corner
from nlos_perception.floor_plan.surfaces import FLOOR, count_surfaces, get_surface_normals
from nlos_training.render.jit import jit_inline
from nlos_training.render.outlines import build_floor_polygon, find_interior_points
from nlos_training.render.transfer import Rectangles

# Bins of the lookup tables: along x or y, and along the perimeter.
LOOKUP_SIZE, WALL_LOOKUP_SIZE = 2048, 8192
# Length ratio of consecutive patches away from the junction: in the hidden legs, and elsewhere.
HIDDEN_GROWTH, OTHER_GROWTH = 1.1, 1.5


class Grid(NamedTuple):
    """Grid lines, which must enclose the plan, and the number of patch rows on the walls."""

    xs: Array
    ys: Array
    rows: int


class PatchLookup(NamedTuple):
    """Patch order: floor and ceiling alternately, then each wall column from the floor up."""

    low_x: float
    low_y: float
    bins_per_metre: float
    grid_column: Array  # the grid square of each bin
    grid_row: Array
    floor: Array  # the floor patch of each square
    wall_bins_per_metre: float
    wall: Array  # the lowest patch of each bin
    rows: int
    height: float


def build_corner_grid(corner: Corner, count_across: int) -> Grid:
    """Return `count_across` patches per side of the junction, and longer ones along the legs."""
    walls, intersection, step = (
        corner.plan.walls.reshape(-1, 2),
        corner.junction.intersection,
        corner.width / count_across,
    )
    hidden_extent = np.vstack([leg.outline for leg in corner.legs])
    lines = []
    for axis in range(2):
        low, high = intersection[:, axis].min(), intersection[:, axis].max()
        before, after = (
            _compute_line_offsets(
                (sign * (hidden_extent[:, axis] - end)).max(), (sign * (walls[:, axis] - end)).max(), step
            )
            for sign, end in ((-1, low), (1, high))
        )
        # An oblique junction is longer than it is wide.
        count = max(
            round((high - low) / max(corner.hidden_width, corner.approach_width) * count_across), count_across
        )
        lines.append(np.r_[low - before[::-1], np.linspace(low, high, count + 1), high + after])
    return Grid(lines[0], lines[1], count_across)


def _compute_line_offsets(hidden_extent: float, wall_extent: float, step: float) -> Array:
    """Return the distances from the junction to the grid lines on one side of it."""
    fine = _compute_geometric_edges(hidden_extent, step, HIDDEN_GROWTH)
    last, fine_extent = np.diff(fine, prepend=0).max(initial=step), fine.max(initial=0)
    return np.concatenate(
        [fine, fine_extent + _compute_geometric_edges(wall_extent - fine_extent, 1.2 * last, OTHER_GROWTH)]
    )


def _compute_geometric_edges(length: float, first: float, ratio: float) -> Array:
    if length < 1e-6:
        return np.zeros(0)
    count = max(round(np.log1p(length * (ratio - 1) / first) / np.log(ratio)), 1)
    edges = np.cumsum(ratio ** np.arange(count))
    scaled: Array = edges * length / edges[-1]
    return scaled


def build_patches(plan: FloorPlan, grid: Grid) -> tuple[Rectangles, Array, PatchLookup]:
    """Return the patches of a closed plan, their surface indices, and the lookup tables."""
    centres, extents, patch_of_square = _divide_floor(plan, grid)
    wall, start, end = _divide_walls(plan, grid)
    height, rows = plan.height, grid.rows

    horizontal_centres = np.column_stack([centres.repeat(2, 0), np.tile([0, height], len(centres))])
    horizontal_sides = extents.repeat(2, 0)[..., None] * np.eye(2, 3)
    base_points = plan.walls[wall, 0] + (start + end)[:, None] / 2 * plan.directions[wall]
    heights = (np.arange(rows) + 0.5) * height / rows
    wall_centres = np.column_stack([base_points.repeat(rows, 0), np.tile(heights, len(wall))])
    wall_sides = np.zeros((len(wall), 2, 3))
    wall_sides[:, 0, :2] = (end - start)[:, None] * plan.directions[wall]
    wall_sides[:, 1, 2] = height / rows
    surface = np.r_[np.tile([FLOOR, count_surfaces(plan) - 1], len(centres)), wall.repeat(rows) + 1]
    patches = Rectangles(
        np.vstack([horizontal_centres, wall_centres]),
        np.vstack([horizontal_sides, wall_sides.repeat(rows, 0)]),
        get_surface_normals(plan)[surface],
    )

    per_metre, wall_per_metre = (
        LOOKUP_SIZE / max(np.ptp(grid.xs), np.ptp(grid.ys)),
        WALL_LOOKUP_SIZE / plan.lengths.sum(),
    )
    bin_centres = (np.arange(LOOKUP_SIZE + 1) + 0.5) / per_metre
    grid_column, grid_row = (
        np.digitize(lines[0] + bin_centres, lines[1:-1]).astype(np.uint16) for lines in grid[:2]
    )
    column = np.digitize(
        (np.arange(WALL_LOOKUP_SIZE + 1) + 0.5) / wall_per_metre, np.cumsum(end - start)[:-1]
    )
    floors, columns = (
        (2 * patch_of_square).astype(np.uint16),
        (len(horizontal_centres) + rows * column).astype(np.uint16),
    )
    lookup = PatchLookup(
        grid.xs[0],
        grid.ys[0],
        per_metre,
        grid_column,
        grid_row,
        floors,
        wall_per_metre,
        columns,
        rows,
        height,
    )
    return patches, surface, lookup


def _divide_floor(plan: FloorPlan, grid: Grid) -> tuple[Array, Array, Array]:
    """Return centres and extents of rectangles that approximate the floor pieces, and each square's piece.

    A wall that runs through a square divides it, so that no light leaks from one side to the other.
    """
    x, y = np.meshgrid(grid.xs, grid.ys, indexing="ij")
    squares = shapely.box(x[:-1, :-1], y[:-1, :-1], x[1:, 1:], y[1:, 1:]).ravel()
    pieces, square = shapely.get_parts(
        shapely.intersection(squares, build_floor_polygon(plan)), return_index=True
    )
    areas = shapely.area(pieces)
    is_large = areas > 1e-3 * shapely.area(squares)[square]
    pieces, areas = pieces[is_large], areas[is_large]
    centres, bounds = find_interior_points(pieces), shapely.bounds(pieces)
    extents = bounds[:, 2:] - bounds[:, :2]
    extents *= np.sqrt(areas / extents.prod(1))[:, None]
    square_centres = np.stack([x[:-1, :-1] + x[1:, 1:], y[:-1, :-1] + y[1:, 1:]], -1) / 2
    return centres, extents, KDTree(centres).query(square_centres)[1]


def _divide_walls(plan: FloorPlan, grid: Grid) -> tuple[Array, Array, Array]:
    """Return each column's wall index, and its start and end along that wall."""
    cuts, min_width = [], 0.2 * min(np.median(np.diff(lines)) for lines in grid[:2])
    for (start, _), direction, length in zip(plan.walls, plan.directions, plan.lengths, strict=True):
        axis = int(abs(direction[1]) > abs(direction[0]))
        along = np.sort(((grid.ys if axis else grid.xs) - start[axis]) / direction[axis])
        cuts.append(
            np.concatenate([[0], along[(along > min_width) & (along < length - min_width)], [length]])
        )
    wall = np.repeat(np.arange(len(cuts)), [len(each) - 1 for each in cuts])
    return wall, np.concatenate([each[:-1] for each in cuts]), np.concatenate([each[1:] for each in cuts])


@jit_inline
def find_horizontal_patch(lookup: PatchLookup, x: float, y: float, is_ceiling: bool) -> int:
    """Return the floor or ceiling patch at (x, y)."""
    i = lookup.grid_column[_clamp_index((x - lookup.low_x) * lookup.bins_per_metre, LOOKUP_SIZE)]
    j = lookup.grid_row[_clamp_index((y - lookup.low_y) * lookup.bins_per_metre, LOOKUP_SIZE)]
    return int(lookup.floor[i, j] + is_ceiling)


@jit_inline
def find_wall_patch(lookup: PatchLookup, perimeter: float, z: float) -> int:
    """Return the wall patch at this distance along the `perimeter`, and at height `z`."""
    lowest = lookup.wall[_clamp_index(perimeter * lookup.wall_bins_per_metre, WALL_LOOKUP_SIZE)]
    return int(lowest + _clamp_index(z / lookup.height * lookup.rows, lookup.rows - 1))


@jit_inline
def _clamp_index(value: float, last: int) -> np.uint32:
    return np.uint32(min(max(value, 0.0), last))
