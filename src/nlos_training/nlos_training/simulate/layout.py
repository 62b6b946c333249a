"""The real state of a mapped building: opened doors, moved obstacles and furniture that the map lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FloorPlan, rotate_left
from nlos_training.render.outlines import build_floor_plan, compute_free_space
from nlos_training.simulate.routes import Route

ROUTE_CLEARANCE_M = 0.55
DOOR_WIDTH_M, WALL_THICKNESS_M, ROOM_SIZE_M = 1.0, 0.2, 3.6
PALLET = shapely.box(-0.6, -0.4, 0.6, 0.4)
# A free-standing obstacle of the map is movable up to this footprint.
MAX_MOVABLE_AREA_M2 = 3.0
FURNITURE_PER_METRE, CABINET_FRACTION = 0.4, 0.25
MAX_ATTEMPTS = 400


@dataclass(frozen=True)
class Layout:
    walls: FloorPlan  # blocks light and sight: walls, cabinets and pallets, all up to the ceiling
    obstacles: FloorPlan  # blocks motion and the scan: `walls` and `boxes`
    boxes: Array  # low furniture, as in `RayScene.boxes`


def build_layout(
    plan: FloorPlan,
    route: Route,
    rng: np.random.Generator,
    has_furniture: bool = True,
    door_count: int = 0,
    obstacle_count: int = 0,
) -> Layout:
    """Modify `plan` beside `route`, which stays drivable."""
    floor = shapely.union_all(compute_free_space(plan))
    lane = shapely.LineString(route.points).buffer(ROUTE_CLEARANCE_M)
    floor, doorways = _open_doors(floor, _sample_wall_points(plan, route, rng), door_count)
    keepout = shapely.union_all([lane, *doorways])
    floor = _move_obstacles(floor, route, keepout, obstacle_count, rng)
    boxes, free_floor = [], floor
    furniture_count = round(FURNITURE_PER_METRE * route.length) * has_furniture
    for _, (point, normal) in zip(
        range(furniture_count), _sample_wall_points(plan, route, rng), strict=False
    ):
        depth, width, height, reflectance = rng.uniform((0.3, 0.4, 0.35, 0.08), (0.5, 1.6, 0.95, 0.7))
        footprint = _build_rectangle(point, normal, 0.03, 0.03 + depth, width)
        if not free_floor.contains(footprint) or footprint.intersects(keepout):
            continue
        solid = _build_rectangle(point, normal, -0.02, 0.03 + depth, width)
        free_floor = free_floor.difference(solid)
        if rng.random() < CABINET_FRACTION:
            floor = floor.difference(solid)
        else:
            boxes.append([*footprint.centroid.coords[0], *normal, depth / 2, width / 2, height, reflectance])
    walls, obstacles = (
        build_floor_plan(shapely.get_parts(area), plan.height) for area in (floor, free_floor)
    )
    return Layout(walls, obstacles, np.reshape(boxes, (-1, 8)))


def _sample_wall_points(
    plan: FloorPlan, route: Route, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Random points and normals of the walls to the left and right of `route`."""
    for _ in range(MAX_ATTEMPTS):
        position, sideways = _sample_route_side(route, rng)
        nearby = plan.select_near(position, 5.0)
        distance, wall = nearby.cast_rays(position, sideways)
        if distance < 5.0:
            yield position + distance * sideways, nearby.normals[wall]


def _sample_route_side(route: Route, rng: np.random.Generator) -> tuple[Array, Array]:
    distance = rng.uniform(0.15, 1) * route.length
    angle = route.get_heading(distance) + rng.choice([-1, 1]) * np.pi / 2
    return route.interpolate_points(distance), np.array([np.cos(angle), np.sin(angle)])


def _open_doors(
    floor: BaseGeometry, wall_points: Iterator[tuple[Array, Array]], count: int
) -> tuple[BaseGeometry, list[BaseGeometry]]:
    """Cut doorways into unexplored space, each with a room behind it. Also returns their keepout areas."""
    doorways: list[BaseGeometry] = []
    while len(doorways) < count:
        if not (wall_point := next(wall_points, None)):
            raise NlosError(f"only {len(doorways)} of {count} doors fit into the walls beside the route")
        room = _build_rectangle(*wall_point, -WALL_THICKNESS_M - ROOM_SIZE_M, -WALL_THICKNESS_M, ROOM_SIZE_M)
        if floor.distance(room) > WALL_THICKNESS_M / 2:
            doorway = _build_rectangle(*wall_point, -2 * WALL_THICKNESS_M, WALL_THICKNESS_M, DOOR_WIDTH_M)
            floor = shapely.union_all([floor, room, doorway])
            doorways.append(doorway.buffer(0.5))
    return floor, doorways


def _move_obstacles(
    floor: BaseGeometry, route: Route, keepout: BaseGeometry, count: int, rng: np.random.Generator
) -> BaseGeometry:
    """Move the map's small free-standing obstacles next to the route; if there are too few, add pallets."""
    holes = (shapely.Polygon(ring) for part in shapely.get_parts(floor) for ring in part.interiors)
    movable = sorted((hole for hole in holes if hole.area <= MAX_MOVABLE_AREA_M2), key=keepout.distance)
    for index in range(count):
        obstacle = movable[index] if index < len(movable) else PALLET
        if obstacle is not PALLET:
            floor = floor.union(obstacle)
        centred = affinity.translate(obstacle, -obstacle.centroid.x, -obstacle.centroid.y)
        for _ in range(MAX_ATTEMPTS):
            position, (x, y) = _sample_route_side(route, rng)
            centre = position + rng.uniform(0.8, 2.0) * np.array([x, y])
            moved = affinity.affine_transform(centred, [y, x, -x, y, *centre])
            # An obstacle may stand partly in a wall, as a smaller one against that wall would.
            if floor.intersection(moved).area > 0.4 * moved.area and not moved.intersects(keepout):
                floor = floor.difference(moved)
                break
        else:
            raise NlosError(f"only {index} of {count} obstacles fit beside the route")
    return floor


def _build_rectangle(point: Array, normal: Array, near: float, far: float, width: float) -> shapely.Polygon:
    """Extends from `near` to `far` metres along `normal`, and is centred on `point` along the wall."""
    corners = np.array([(near, -width / 2), (far, -width / 2), (far, width / 2), (near, width / 2)])
    return shapely.Polygon(point + corners @ np.array([normal, rotate_left(normal)]))
