"""The lightmap of a building: indexes the points at which light is stored, and interpolates between them."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import CEILING, FLOOR, NOTHING, FloorPlan
from nlos_training.render.jit import jit_compile, jit_inline

# Spacing of the texels on the floor, and maximum spacing on the walls.
TEXEL_SIZE_M = 0.25


class Texels(NamedTuple):
    """Index order: the lattice nodes, alternating floor and ceiling; then each wall's columns, bottom up.

    Surface coordinates (u, v) are (x, y) on the floor and the ceiling. On a wall they are the distances from
    its start and from the floor.
    """

    origin: Array
    node_count_x: int
    node_count_y: int
    # Per node: the nearest wall's normal and signed distance. They prevent light leaks through thin walls.
    wall_planes: Array
    first_columns: Array  # per wall, plus the total column count
    wall_lengths: Array
    row_count: int
    height: float

    @classmethod
    def from_plan(cls, plan: FloorPlan) -> "Texels":
        origin, upper = np.floor(plan.walls.min((0, 1))) - 1, plan.walls.max((0, 1)) + 1
        count_x, count_y = np.ceil((upper - origin) / TEXEL_SIZE_M).astype(int).tolist()
        columns = np.r_[0, np.cumsum(np.ceil(plan.lengths / TEXEL_SIZE_M).astype(int))]
        wall_planes = np.zeros((count_x * count_y, 3), np.float32)
        row_count = int(np.ceil(plan.height / TEXEL_SIZE_M))
        return cls(
            origin, count_x, count_y, wall_planes, columns, plan.lengths, row_count, float(plan.height)
        )

    @property
    def first_wall_texel(self) -> int:
        return 2 * self.node_count_x * self.node_count_y

    @property
    def texel_count(self) -> int:
        return self.first_wall_texel + int(self.first_columns[-1]) * self.row_count

    def select_nodes(self, lower: Array, upper: Array) -> Array:
        """Indices of the nodes in the half-open box [lower, upper)."""
        bounds = np.ceil((np.array([lower, upper]) - self.origin) / TEXEL_SIZE_M)
        i, j = (np.arange(*span) for span in bounds.clip(0, self[1:3]).astype(int).T)
        return np.ravel(j[:, None] * self.node_count_x + i)

    def get_node_positions(self, nodes: Array) -> Array:
        rows, columns = np.divmod(nodes, self.node_count_x)
        return np.asarray(self.origin + TEXEL_SIZE_M * np.column_stack([columns, rows]))

    def get_column_positions(self, plan: FloorPlan) -> Array:
        counts = np.diff(self.first_columns)
        wall = np.repeat(np.arange(len(counts)), counts)
        along = (np.arange(len(wall)) - self.first_columns[wall] + 0.5) / counts[wall] * plan.lengths[wall]
        return np.asarray(plan.walls[wall, 0] + along[:, None] * plan.directions[wall])


@jit_inline
def _find_quad(texels: Texels, surface: int, u: float, v: float) -> tuple[int, int, int, float, float]:
    """The first of the four texels around (u, v), the index strides along u and v, and the two fractions."""
    if surface in (FLOOR, CEILING):
        u = min(max((u - texels.origin[0]) / TEXEL_SIZE_M, 0.0), texels.node_count_x - 1.001)
        v = min(max((v - texels.origin[1]) / TEXEL_SIZE_M, 0.0), texels.node_count_y - 1.001)
        first = 2 * (int(v) * texels.node_count_x + int(u)) + (surface == CEILING)
        return first, 2, 2 * texels.node_count_x, u - int(u), v - int(v)
    column_count = texels.first_columns[surface + 1] - texels.first_columns[surface]
    u = max(min(u / texels.wall_lengths[surface] * column_count - 0.5, column_count - 1.001), 0.0)
    v = max(min(v / texels.height * texels.row_count - 0.5, texels.row_count - 1.001), 0.0)
    column = texels.first_columns[surface] + int(u)
    first = 2 * texels.node_count_x * texels.node_count_y + column * texels.row_count + int(v)
    return first, texels.row_count * (column_count > 1), 1, u - int(u), v - int(v)


@jit_compile
def find_required_texels(texels: Texels, surfaces: Array, coordinates: Array, visited: Array) -> Array:
    """The texels that `interpolate_light` reads. `visited` is a scratch array of one False per texel."""
    required, count, previous = np.empty(4 * len(surfaces), np.int64), 0, -1
    for i in range(len(surfaces)):
        if surfaces[i] == NOTHING:
            continue
        first, stride_u, stride_v, _, _ = _find_quad(
            texels, surfaces[i], coordinates[i, 0], coordinates[i, 1]
        )
        if first != previous:
            for texel in (first, first + stride_u, first + stride_v, first + stride_u + stride_v):
                required[count] = texel
                count += not visited[texel]
                visited[texel] = True
        previous = first
    visited[required[:count]] = False
    return required[:count].copy()


@jit_compile
def interpolate_light(texels: Texels, light: Array, surfaces: Array, coordinates: Array) -> Array:
    """Bilinear interpolation of `light`, which has one value per texel."""
    values, planes = np.zeros(len(surfaces), np.float32), texels.wall_planes
    for i in range(len(surfaces)):
        if surfaces[i] == NOTHING:
            continue
        first, stride_u, stride_v, u, v = _find_quad(
            texels, surfaces[i], coordinates[i, 0], coordinates[i, 1]
        )
        total, total_weight = 0.0, 1e-12
        for du, dv in ((0, 0), (1, 0), (0, 1), (1, 1)):
            texel = first + du * stride_u + dv * stride_v
            weight = (u if du else 1 - u) * (v if dv else 1 - v)
            if surfaces[i] < 0:
                node = texel >> 1
                offset = TEXEL_SIZE_M * (planes[node, 0] * (u - du) + planes[node, 1] * (v - dv))
                weight *= 1.0 if offset + planes[node, 2] > -0.01 else 1e-4
            total += weight * light[texel]
            total_weight += weight
        values[i] = total / total_weight
    return values
