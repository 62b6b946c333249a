"""Conversions between floor plans and Shapely polygons."""

import numpy as np
import shapely

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan

# Added to each side of a map's walls.
WALL_PADDING_M = 0.01


def build_floor_polygon(plan: FloorPlan) -> shapely.Geometry:
    """The walls of `plan` must neither touch nor cross."""
    return shapely.build_area(shapely.MultiLineString(list(plan.walls)))


def build_wall_index(plan: FloorPlan) -> shapely.STRtree:
    return shapely.STRtree(np.asarray(shapely.linestrings(plan.walls)))


def compute_free_space(plan: FloorPlan) -> Array:
    """Return the floor polygons of a map, in which the faces of a thin wall may coincide or cross."""
    lines = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(plan.walls), directed=True))
    walls = shapely.union_all(
        shapely.buffer(lines, WALL_PADDING_M, cap_style="square", join_style="mitre", mitre_limit=2)
    )
    regions = shapely.get_parts(shapely.difference(shapely.envelope(walls), walls))
    floors: Array = regions[[plan.contains_points(point) for point in find_interior_points(regions)]]
    shapely.prepare(floors)
    return floors


def build_floor_plan(floors: Array, height: float) -> FloorPlan:
    """Return the walls around the polygons in `floors`."""
    rings, polygon_index = shapely.get_rings(floors, return_index=True)
    # Free space lies on the left: outer rings run anticlockwise, and holes clockwise.
    is_reversed = shapely.is_ccw(rings) != (np.diff(polygon_index, prepend=-1) > 0)
    rings[is_reversed] = shapely.reverse(rings[is_reversed])
    points, ring_index = shapely.get_coordinates(rings, return_index=True)
    is_edge = (np.diff(ring_index) == 0) & (np.linalg.norm(np.diff(points, axis=0), axis=1) > 1e-6)
    return FloorPlan(np.stack([points[:-1], points[1:]], 1)[is_edge], np.ones(is_edge.sum(), bool), height)


def find_interior_points(polygons: Array) -> Array:
    """Return each polygon's centroid, or another interior point if the centroid lies outside it."""
    points = shapely.centroid(polygons)
    is_outside = ~shapely.contains(polygons, points)
    points[is_outside] = shapely.point_on_surface(polygons[is_outside])
    return shapely.get_coordinates(points)
