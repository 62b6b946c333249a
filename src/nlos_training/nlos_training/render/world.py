"""The lighting of a whole building, solved lazily by radiosity where a camera looks.

The empty building is solved tile by tile, each with a margin, and cached, so its light does not depend on the
camera's path. Each moving body is a first-order update of the neighbourhood around it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple, override

import numpy as np
import shapely

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.surfaces import CEILING, FLOOR, WALLS, count_surfaces
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import LAMPS, Interior
from nlos_training.render.outlines import (
    build_floor_plan,
    build_wall_index,
    compute_free_space,
    find_interior_points,
)
from nlos_training.render.patches import Grid
from nlos_training.render.placement import Placement
from nlos_training.render.shapes import POSE_COUNT
from nlos_training.render.texels import TEXEL_SIZE_M, Texels
from nlos_training.render.view import SurfaceSamples

NEIGHBOURHOOD_SIZE_M, TILE_SIZE_M, PATCH_SIZE_M = 16.0, 8.0, 0.8
# A body's neighbourhood is centred on a lattice with this spacing.
BODY_LATTICE_M = 4.0
# A body's effect fades out between these distances.
BODY_FADE_M = (4.5, 6.0)
# Each connected floor area within a square of side LAMP_SPACING_M has one lamp, if one fits.
LAMP_SPACING_M, LAMP_SIZE_M = 3.2, 0.6
MIN_TEXEL_CLEARANCE_M = 0.02
# `Renderer.detail`: a person has about 60 surfels.
RENDER_DETAIL = 0.6


@dataclass(frozen=True)
class Person:
    """`outfit` is the random seed of the body shape and the clothing."""

    xy: Array
    heading: float = 0.0
    outfit: int = 0

    @property
    def placement(self) -> Placement:
        return replace(_sample_outfit(self.outfit), xy=np.asarray(self.xy, float), yaw=float(self.heading))


@lru_cache(maxsize=64)
def _sample_outfit(seed: int) -> Placement:
    rng = np.random.default_rng([seed, 1])
    size = np.array([0.3, 0.5, 1.72]) * rng.lognormal(0, 0.04)
    reflectances = rng.uniform((0.03, 0.04, 0.1), (0.6, 0.85, 0.5))
    return Placement(0, "person", None, seed % POSE_COUNT, size, reflectances, np.zeros(2))


@dataclass(frozen=True, kw_only=True)
class Neighbourhood(Interior):
    """A square part of the building, closed by walls at its boundary."""

    walls: FloorPlan
    centre: Array

    @property
    @override
    def plan(self) -> FloorPlan:
        return self.walls

    @property
    @override
    def eye(self) -> Array:
        return np.append(self.centre, 0)

    @override
    def grid(self, detail: float) -> Grid:
        lines = np.linspace(-0.5, 0.5, round(NEIGHBOURHOOD_SIZE_M / PATCH_SIZE_M) + 1) * NEIGHBOURHOOD_SIZE_M
        return Grid(self.centre[0] + lines, self.centre[1] + lines, round(self.plan.height / PATCH_SIZE_M))


class _Solution(NamedTuple):
    texels: Array  # ascending indices
    points: Array
    reflectances: Array
    renderer: Renderer


class World:
    """`seed` selects the lamps and reflectances, which a map lacks. `plan` has the rendered walls."""

    def __init__(self, plan: FloorPlan, seed: int = 0) -> None:
        self._seed = seed
        self._floors = shapely.STRtree(compute_free_space(plan))
        self.plan = build_floor_plan(self._floors.geometries, plan.height)
        self._wall_index = build_wall_index(self.plan)
        rng = np.random.default_rng([seed, 2])
        self.floor_reflectance, self.wall_reflectance = rng.uniform((0.25, 0.55), (0.5, 0.8))
        self.texels = Texels.from_plan(self.plan)
        self._column_positions = self.texels.get_column_positions(self.plan)
        # Zero-filled arrays occupy memory only where they are written.
        self._empty_light, self._light = (np.zeros(self.texels.texel_count, np.float32) for _ in range(2))
        self.is_solved = np.zeros(self.texels.texel_count, bool)
        self._get_square_lamps = lru_cache(maxsize=4096)(self._place_lamps)
        self._get_body_solution = lru_cache(maxsize=6)(self._solve_body_neighbourhood)

    def find_walls(self, point: Array, radius_m: float) -> Array:
        """Indices into `plan.walls`."""
        return self._wall_index.query(shapely.box(*(point[:2] - radius_m), *(point[:2] + radius_m)))

    def find_lamps(self, point: Array, radius_m: float) -> Array:
        """Rows as in `Interior.lamps`, for every lamp square within `radius_m` along each axis."""
        first, last = (np.add.outer([-radius_m, radius_m], point[:2]) // LAMP_SPACING_M).astype(int).tolist()
        squares = product(range(first[0], last[0] + 1), range(first[1], last[1] + 1))
        return np.vstack([self._get_square_lamps(*square) for square in squares])

    def compute_light(self, required: Array, bodies: Sequence[Placement]) -> Array:
        """The radiance of a white surface at each texel. Only the `required` texels are valid."""
        while len(unsolved := required[~self.is_solved[required]]):
            self._solve_tile(self._get_texel_position(unsolved[0]) // TILE_SIZE_M * TILE_SIZE_M)
        self._light[required] = self._empty_light[required]
        for body in bodies:
            centre = np.rint(body.xy / BODY_LATTICE_M) * BODY_LATTICE_M
            if solution := self._get_body_solution(*centre.tolist()):
                rows = np.flatnonzero(np.isin(solution.texels, required, assume_unique=True))
                distances = np.linalg.norm(solution.points[rows, :2] - body.xy, axis=1)
                weights = np.interp(distances, BODY_FADE_M, [1, 0])
                rows, weights = rows[weights > 0], weights[weights > 0]
                change = solution.renderer.render_changes([body], rows)[0, :, LAMPS]
                self._light[solution.texels[rows]] += weights * change / solution.reflectances[rows]
        return self._light

    def _get_texel_position(self, texel: int) -> Array:
        if texel < self.texels.first_wall_texel:
            return self.texels.get_node_positions(np.array([texel // 2])).ravel()
        return np.ravel(
            self._column_positions[(texel - self.texels.first_wall_texel) // self.texels.row_count]
        )

    def _solve_tile(self, lower: Array) -> None:
        indices, points = self._select_texels(lower, lower + TILE_SIZE_M)
        self.is_solved[indices] = True
        if solution := self._solve_radiosity(lower + TILE_SIZE_M / 2, indices, points):
            radiance = solution.renderer.empty_radiance[:, LAMPS]
            self._empty_light[solution.texels] = radiance / solution.reflectances

    def _solve_body_neighbourhood(self, x: float, y: float) -> _Solution | None:
        centre, half_size = np.array([x, y]), NEIGHBOURHOOD_SIZE_M / 2 - TEXEL_SIZE_M
        return self._solve_radiosity(centre, *self._select_texels(centre - half_size, centre + half_size))

    def _solve_radiosity(self, centre: Array, indices: Array, points: Array) -> _Solution | None:
        is_used = np.isfinite(points[:, 0])
        if not is_used.any() or not (scene := self._build_neighbourhood(centre)):
            return None
        indices, points = indices[is_used], points[is_used]
        surfaces = np.where(indices % 2, count_surfaces(scene.plan) - 1, FLOOR)
        is_wall, row_count = indices >= self.texels.first_wall_texel, self.texels.row_count
        walls = build_wall_index(scene.plan).nearest(shapely.points(points[is_wall][::row_count, :2]))
        surfaces[is_wall] = walls.repeat(row_count) + 1
        samples = SurfaceSamples(points, surfaces, np.full(len(points), TEXEL_SIZE_M))
        return _Solution(
            indices, points, scene.reflectance[surfaces], Renderer(scene, samples, RENDER_DETAIL)
        )

    def _select_texels(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Ascending indices and points of the texels in a box. Points deep inside a wall are NaN."""
        texels, positions = self.texels, self._column_positions
        nodes = texels.select_nodes(lower, upper)
        columns = np.flatnonzero(((positions >= lower) & (positions < upper)).all(1))
        rows = np.arange(texels.row_count)
        level_indices = 2 * nodes[:, None] + [0, 1]
        wall_indices = texels.first_wall_texel + texels.row_count * columns[:, None] + rows
        xy = np.vstack([self._project_nodes(nodes).repeat(2, 0), positions[columns].repeat(len(rows), 0)])
        row_heights = (rows + 0.5) * texels.height / texels.row_count
        z = np.r_[np.tile([0, texels.height], len(nodes)), np.tile(row_heights, len(columns))]
        return np.concatenate([level_indices, wall_indices], axis=None), np.column_stack([xy, z])

    def _project_nodes(self, nodes: Array) -> Array:
        """Move the nodes near a wall into free space, and store their `Texels.wall_planes`."""
        positions = self.texels.get_node_positions(nodes)
        points, is_inside = np.asarray(shapely.points(positions)), np.zeros(len(nodes), bool)
        for floor in self._floors.geometries[self._floors.query(shapely.multipoints(positions))]:
            is_inside |= shapely.contains_xy(floor, positions)
        near, walls = self._wall_index.query_nearest(points, 1.5 * TEXEL_SIZE_M, all_matches=False)
        lines = shapely.shortest_line(points[near], self._wall_index.geometries[walls])
        wall_points = shapely.get_coordinates(lines)[1::2]
        distances = (np.where(is_inside[near], 1, -1) * shapely.length(lines))[:, None]
        is_on_wall = np.abs(distances) < 1e-6
        directions = (positions[near] - wall_points) / (distances + is_on_wall)
        normals = np.where(is_on_wall, self.plan.normals[walls], directions)
        self.texels.wall_planes[nodes[near]] = np.hstack([normals, distances])
        positions[~is_inside] = np.nan
        positions[near] = wall_points + normals * np.maximum(distances, MIN_TEXEL_CLEARANCE_M)
        return positions

    def _build_neighbourhood(self, centre: Array) -> Neighbourhood | None:
        half_size = NEIGHBOURHOOD_SIZE_M / 2
        if not len(floors := self._clip_floor(centre - half_size, centre + half_size)):
            return None
        plan, lamps = build_floor_plan(floors, self.plan.height), self.find_lamps(centre, half_size)
        reflectance = np.empty(count_surfaces(plan))
        reflectance[FLOOR], reflectance[WALLS] = self.floor_reflectance, self.wall_reflectance
        reflectance[CEILING] = 0.75
        return Neighbourhood(
            walls=plan,
            centre=centre,
            reflectance=reflectance,
            gloss=0 * reflectance,
            roughness=0 * reflectance,
            lamps=lamps[(np.abs(lamps[:, :2] - centre) < half_size - LAMP_SIZE_M / 2).all(1)],
        )

    def _clip_floor(self, lower: Array, upper: Array) -> Array:
        box = shapely.box(*lower, *upper)
        parts = shapely.get_parts(shapely.intersection(self._floors.geometries[self._floors.query(box)], box))
        return np.asarray(parts[shapely.area(parts) > 1e-4])

    def _place_lamps(self, column: int, row: int) -> Array:
        """The lamps of one square. Their flux grows with the wall area, which absorbs part of it."""
        lower = LAMP_SPACING_M * np.array([column, row])
        parts = self._clip_floor(lower, lower + LAMP_SPACING_M)
        positions, outlines = find_interior_points(parts), shapely.boundary(parts)
        square = shapely.box(*lower, *(lower + LAMP_SPACING_M)).boundary
        wall_areas = self.plan.height * shapely.length(shapely.difference(outlines, square))
        rng = np.random.default_rng([self._seed, column % 2**32, row % 2**32])
        flux = (shapely.area(parts) + 0.25 * wall_areas) * rng.lognormal(0, 0.2, len(parts))
        sizes = np.minimum(LAMP_SIZE_M, 2**0.5 * shapely.distance(shapely.points(positions), outlines))
        return np.column_stack([positions, sizes, sizes, flux / (np.pi * sizes**2)])[sizes > LAMP_SIZE_M / 2]
