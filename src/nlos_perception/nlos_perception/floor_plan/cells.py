"""The grid of cells on floor and walls that frames are rectified to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.junction import CAMERA_FACING_WALLS
from nlos_perception.floor_plan.site import Corner
from nlos_perception.floor_plan.surfaces import FLOOR, cast_surface_rays, get_wall_points
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import to_homogeneous, transform_to_frame

CELLS_ACROSS = 14
# Margin along each edge, in corridor widths. Inside it, measurement errors would mix two surfaces.
EDGE_MARGIN = 0.02
# Unused margin of the image, as a fraction of its width.
IMAGE_MARGIN = 0.01
MIN_CELLS, MAX_CELLS = 80, 900
# Length ratio of consecutive cells outside the junction.
CELL_GROWTH_FACTOR = 1.25


@dataclass(frozen=True)
class Cells:
    """Rectangles in the site: `corners` is cells × 4 × 3, in order around each; `surface` is an index."""

    corners: Array
    surface: Array

    def __len__(self) -> int:
        return len(self.corners)

    @classmethod
    def concatenate(cls, parts: Sequence["Cells"]) -> "Cells":
        return cls(np.concatenate([p.corners for p in parts]), np.concatenate([p.surface for p in parts]))

    def select(self, selection: Array) -> "Cells":
        return Cells(self.corners[selection], self.surface[selection])

    @cached_property
    def centres(self) -> Array:
        centres: Array = self.corners.mean(1)
        return centres

    @cached_property
    def homogeneous_corners(self) -> Array:
        """4 × (4 · cells), ordered by corner and then by cell, which makes reductions over corners fast."""
        return to_homogeneous(self.corners.swapaxes(0, 1).reshape(-1, 3))

    @cached_property
    def areas(self) -> Array:
        sides = np.linalg.norm(self.corners[:, [1, 3]] - self.corners[:, :1], axis=2)
        areas: Array = sides.prod(1)
        return areas


def build_floor_cells(xs: Array, ys: Array) -> Cells:
    """Return the floor cells between the grid lines `xs` and `ys`."""
    return _build_grid_cells(
        np.stack([*np.meshgrid(xs, ys, indexing="ij"), np.zeros((len(xs), len(ys)))], -1), FLOOR
    )


def _build_grid_cells(vertices: Array, surface: int) -> Cells:
    corners = np.stack(
        [vertices[:-1, :-1], vertices[1:, :-1], vertices[1:, 1:], vertices[:-1, 1:]], 2
    ).reshape(-1, 4, 3)
    return Cells(corners, np.full(len(corners), surface))


def find_visible_cells(cells: Cells, corner: Corner, camera: Camera) -> tuple[Array, Array]:
    """Return the mask of fully visible cells, and the pixels of all corners as (x, y) × 4 × cells."""
    intrinsics, points = camera.intrinsics, cells.homogeneous_corners
    x, y = intrinsics.project_to_pixels(*transform_to_frame(camera.pose, points))
    low = IMAGE_MARGIN * intrinsics.width - 0.5
    inside = (x >= low) & (x <= intrinsics.width - 1 - low) & (y >= low) & (y <= intrinsics.height - 1 - low)
    visible = inside & ~_find_occluded_points(points[:2], corner, camera.position)
    return np.asarray(visible.reshape(4, -1).all(0)), np.array([x, y]).reshape(2, 4, -1)


def _find_occluded_points(points: Array, corner: Corner, camera_position: Array) -> Array:
    """Return which of the 2 × n `points` are behind a leg's edge, or within `EDGE_MARGIN` of it."""
    occluded = np.zeros(points.shape[1], bool)
    for leg in corner.legs:
        camera_x, camera_y = leg.to_leg(camera_position).tolist()
        if camera_x < 0:
            # Rows: the direction across the leg, and the normal of the line of sight through the edge.
            scale = corner.side / math.hypot(camera_x, camera_y)
            directions = np.array([(1, 0), (-camera_y * scale, camera_x * scale)]) @ leg.axes
            across, clearance = directions.astype(np.float32) @ points
            edge_across, edge_clearance = (directions @ leg.edge).tolist()
            occluded |= (across > edge_across) & (clearance < edge_clearance + EDGE_MARGIN * corner.width)
    return occluded


def build_cells(corner: Corner, camera: Camera) -> Cells:
    """Cover the visible surfaces with cells: fine at the junction, where the signal is, else coarse."""
    step = corner.width / CELLS_ACROSS
    while len(cells := _build_visible_cells(corner, camera, step)) > MAX_CELLS:
        step *= 1.1
    if len(cells) < MIN_CELLS or not (cells.centres[:, 0] > 0).any():
        raise NlosError(
            "camera.floor_points: the camera sees too little of the junction; aim it past the corner"
        )
    return cells


def _build_visible_cells(corner: Corner, camera: Camera, step: float) -> Cells:
    visible_parts = []
    for cells in _generate_surface_cells(corner, camera.position, step):
        cells = cells.select(find_visible_cells(cells, corner, camera)[0])
        first_hit = cast_surface_rays(corner.plan, camera.position, cells.corners - camera.position)[1]
        is_visible = (first_hit == cells.surface[:, None]).all(1)
        is_clear_of_walls = corner.contains_points(cells.corners, -EDGE_MARGIN * corner.width / 2).all(1)
        visible_parts.append(cells.select(is_visible & (is_clear_of_walls | (cells.surface != FLOOR))))
    return Cells.concatenate(visible_parts)


def _generate_surface_cells(corner: Corner, camera_position: Array, step: float) -> Iterator[Cells]:
    """Yield the cells of the floor, then of each wall that can face the camera."""
    plan, margin = corner.plan, EDGE_MARGIN * corner.width
    fine_range = -corner.width / 4, corner.junction.intersection[:, 0].max() - margin

    def build_uniform_edges(low: float, high: float, size: float) -> Array:
        return np.linspace(low + margin, high - margin, max(round((high - low - 2 * margin) / size), 1) + 1)

    def build_x_edges(low: float, high: float, size: float) -> Array:
        return _build_graded_edges(max(low + margin, camera_position[0]), high - margin, size, *fine_range)

    low, high = plan.walls.min((0, 1)), plan.walls.max((0, 1))
    yield build_floor_cells(build_x_edges(low[0], high[0], step), build_uniform_edges(low[1], high[1], step))
    for wall, name in enumerate(corner.junction.wall_names):
        if name not in CAMERA_FACING_WALLS:
            continue
        # The near wall faces away from the hidden leg; it only measures the illumination.
        size = 2 * step if name == "near wall" else step
        (start, end), (x, y) = plan.walls[wall], plan.directions[wall]
        if abs(y) < 1e-9:
            distances = (build_x_edges(min(start[0], end[0]), max(start[0], end[0]), size) - start[0]) * x
        else:
            distances = build_uniform_edges(0, plan.lengths[wall], size)[:: int(np.sign(y))]
        yield _build_grid_cells(
            get_wall_points(plan, wall + 1, distances[:, None], build_uniform_edges(0, plan.height, size)),
            wall + 1,
        )


def _build_graded_edges(low: float, high: float, step: float, fine_start: float, fine_end: float) -> Array:
    """Return edges from `low` to `high`, `step` apart from `fine_start` to `fine_end` and wider outside."""

    def extend_edges(start: float, limit: float, coarse_start: float) -> list[float]:
        edges, size = [start], step
        while edges[-1] + size < limit:
            edges.append(edges[-1] + size)
            if edges[-1] > coarse_start:
                size *= CELL_GROWTH_FACTOR
        return edges

    anchor = min(max(fine_end, low), high)
    behind, ahead = extend_edges(-anchor, -low, -fine_start), extend_edges(anchor, high, fine_end)
    return np.concatenate([np.negative(behind[::-1]), ahead[1:]])
