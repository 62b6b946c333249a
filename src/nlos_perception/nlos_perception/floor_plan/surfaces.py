"""Indexes the surfaces of a floor plan for cells and renderers: the floor, each wall, the ceiling."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan import plan as plans
from nlos_perception.floor_plan.plan import FloorPlan

# Indices into an array that has an entry for each surface.
FLOOR, WALLS, CEILING = 0, slice(1, -1), -1


def count_surfaces(plan: FloorPlan) -> int:
    return len(plan.walls) + 2


def get_surface_normals(plan: FloorPlan) -> Array:
    """Return the inward normals, surfaces × 3."""
    return np.vstack([(0, 0, 1), np.c_[plan.normals, np.zeros(len(plan.walls))], (0, 0, -1)])


def cast_surface_rays(plan: FloorPlan, origin: Array, directions: Array) -> tuple[Array, Array]:
    """Return each ray's first hit point and surface index. The index of a miss is -1."""
    points, hit_index = plan.cast_spatial_rays(origin, directions)
    special_hits = [hit_index == plans.FLOOR, hit_index == plans.CEILING, hit_index == plans.NOTHING]
    return points, np.select(special_hits, [FLOOR, count_surfaces(plan) - 1, -1], hit_index + 1)


def get_wall_points(plan: FloorPlan, surface: int, distance: Array, height: Array) -> Array:
    """Return the wall's points at `distance` from its start and `height` above the floor (broadcast)."""
    distance, height = np.broadcast_arrays(distance, height)
    base_points = plan.walls[surface - 1, 0] + distance[..., None] * plan.directions[surface - 1]
    return np.concatenate([base_points, height[..., None]], -1)


def get_wall_coordinates(plan: FloorPlan, surface: int, points: Array) -> Array:
    """Return points × (distance, height); the inverse of `get_wall_points`."""
    distance = (points[..., :2] - plan.walls[surface - 1, 0]) @ plan.directions[surface - 1]
    return np.stack([distance, points[..., 2]], -1)
