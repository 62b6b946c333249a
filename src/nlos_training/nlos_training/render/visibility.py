"""Fractional visibility between two small areas, past the walls.

Walls reach from floor to ceiling, so the problem is two-dimensional. Unlike a ray cast, the result has the
penumbra that a vertical edge gives to areas of finite size.
"""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan, cross
from nlos_training.render.jit import jit_compile, jit_inline

# A wall does not occlude points within this distance.
EPSILON_M = 1e-6


class Wall(NamedTuple):
    """A row of the wall table, relative to a viewpoint. Free space is on the left of the direction."""

    start_x: float
    start_y: float
    end_x: float
    end_y: float
    direction_x: float
    direction_y: float
    is_start_convex: float  # 1 for a convex edge, else 0
    is_end_convex: float
    perimeter: float  # the length of all the walls before this one
    gap: float  # the distance of the viewpoint in front of the wall


def build_wall_table(plan: FloorPlan) -> Array:
    """Return a row for each wall of a closed plan."""
    starts, ends = plan.walls[:, 0], plan.walls[:, 1]
    next_wall = np.abs(ends[:, None] - starts).sum(2).argmin(1)
    is_end_convex = cross(plan.directions, plan.directions[next_wall]) < -1e-6
    is_start_convex = np.zeros_like(is_end_convex)
    is_start_convex[next_wall] = is_end_convex
    perimeter = np.cumsum(plan.lengths) - plan.lengths
    return np.column_stack([starts, ends, plan.directions, is_start_convex, is_end_convex, perimeter])


@jit_inline
def get_relative_wall(walls: Array, wall_index: int, x: float, y: float) -> Wall:
    row = walls[wall_index]
    start_x, start_y = row[0] - x, row[1] - y
    gap = start_x * row[5] - start_y * row[4]
    return Wall(start_x, start_y, row[2] - x, row[3] - y, row[4], row[5], row[6], row[7], row[8], gap)


@jit_inline
def compute_depth_behind(wall: Wall, x: float, y: float) -> float:
    """Return the distance of (x, y) behind the line of the wall."""
    return x * wall.direction_y - y * wall.direction_x - wall.gap


@jit_inline
def compute_blocked_fraction(wall: Wall, size: float, x: float, y: float, other_size: float) -> float:
    """Return the fraction of rays that hit `wall`, from the viewpoint's area to another area at (x, y)."""
    right_of_end = _compute_right_fraction(wall.end_x, wall.end_y, wall.is_end_convex, size, x, y, other_size)
    right_of_start = _compute_right_fraction(
        wall.start_x, wall.start_y, wall.is_start_convex, size, x, y, other_size
    )
    return max(right_of_end - right_of_start, 0.0) * (compute_depth_behind(wall, x, y) > EPSILON_M)


@jit_inline
def _compute_right_fraction(
    edge_x: float, edge_y: float, is_convex: float, size: float, x: float, y: float, other_size: float
) -> float:
    """Return the fraction of those rays that pass right of an edge. Only a convex edge has a penumbra."""
    clearance = x * edge_y - y * edge_x
    penumbra_variance = other_size**2 * (edge_x**2 + edge_y**2) + size**2 * (
        (x - edge_x) ** 2 + (y - edge_y) ** 2
    )
    fraction: float = min(max(0.5 + clearance / np.sqrt(is_convex * penumbra_variance + 1e-30), 0.0), 1.0)
    return fraction


@jit_compile
def select_occluders(walls: Array, xs: Array, ys: Array) -> Array:
    """Return the rows of the walls that have at least one of the points behind them."""
    is_occluder = np.zeros(len(walls), np.bool_)
    for wall_index in range(len(walls)):
        wall = get_relative_wall(walls, wall_index, 0.0, 0.0)
        for i in range(len(xs)):
            is_occluder[wall_index] |= compute_depth_behind(wall, xs[i], ys[i]) > EPSILON_M
    rows: Array = walls[is_occluder]
    return rows


@jit_inline
def fill_visibility(
    walls: Array, x: float, y: float, size: float, xs: Array, ys: Array, sizes: Array, fractions: Array
) -> None:
    """Fill `fractions` with the visibility of each area at (`xs`, `ys`) from the one at (x, y)."""
    fractions[:] = 1
    for wall_index in range(len(walls)):
        wall = get_relative_wall(walls, wall_index, x, y)
        if wall.gap > EPSILON_M:
            for i in range(len(xs)):
                fractions[i] = max(
                    fractions[i] - compute_blocked_fraction(wall, size, xs[i] - x, ys[i] - y, sizes[i]), 0.0
                )
