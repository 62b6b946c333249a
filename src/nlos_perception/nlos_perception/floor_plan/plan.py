"""A floor plan: vertical walls of one height, with ray and distance queries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.tiles import Tiles

# The hit index of a ray that hits no wall.
FLOOR, CEILING, NOTHING = -1, -2, -3
# The default ceiling height in metres. A map has none, and few ceilings are lower.
HEIGHT = 2.5
# Keeps a ray from passing between two adjacent walls, and a wall from occluding a point on itself.
EPSILON = 1e-6

_QUARTER_TURN = np.array([-1, 1], np.int8)


def rotate_left(directions: Array) -> Array:
    """Rotate `directions` by 90° counter-clockwise."""
    return np.asarray(directions[..., ::-1] * _QUARTER_TURN)


def cross(first: Array, second: Array) -> Array:
    """Positive where `second` points to the left of `first`."""
    area: Array = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return area


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """`walls` is n × (start, end) × (x, y), with free space on the left. Rays hit only that side.

    Queries compare every ray with every wall, so on a large plan call `select_near` first.
    """

    walls: Array
    solid: Array  # False for a boundary with unexplored space
    height: float = HEIGHT

    @cached_property
    def lengths(self) -> Array:
        lengths: Array = np.linalg.norm(self.walls[:, 1] - self.walls[:, 0], axis=1)
        return lengths

    @cached_property
    def directions(self) -> Array:
        directions: Array = (self.walls[:, 1] - self.walls[:, 0]) / self.lengths[:, None]
        return directions

    @cached_property
    def normals(self) -> Array:
        return rotate_left(self.directions)

    @cached_property
    def offsets(self) -> Array:
        """2 × n: the coordinates of each wall's start along its direction and along its normal."""
        return np.array([(self.walls[:, 0] * axes).sum(1) for axes in (self.directions, self.normals)])

    def select_walls(self, indices: Array) -> "FloorPlan":
        return FloorPlan(self.walls.take(indices, 0), self.solid.take(indices), self.height)

    def select_near(self, point: Array, radius: float) -> "FloorPlan":
        """A plan with every wall that comes within `radius` of the point, and few others."""
        return self.select_walls(self._tiles.select_near(point[:2], radius))

    def cast_rays(self, origins: Array, directions: Array) -> tuple[Array, Array]:
        """Return each ray's horizontal hit distance, in multiples of its direction, and the wall's index."""
        steps, hit = self._intersect_walls(origins, directions)
        steps = np.where(hit, steps, np.inf)
        nearest = steps.min(-1, initial=np.inf)
        return nearest, np.where(np.isfinite(nearest), steps.argmin(-1) if len(self.walls) else 0, NOTHING)

    def has_line_of_sight(self, origins: Array, points: Array) -> Array:
        """Whether no wall stands between each origin and point. The two broadcast against each other."""
        steps, hit = self._intersect_walls(origins, points[..., :2] - origins[..., :2])
        return np.asarray(~(hit & (steps < 1 - EPSILON)).any(-1))

    def cast_spatial_rays(self, origin: Array, directions: Array) -> tuple[Array, Array]:
        """Return the 3-D hit points, and what is hit: a wall's index, FLOOR, CEILING or NOTHING."""
        steps, index = self.cast_rays(origin, directions)
        rise = directions[..., 2]
        with np.errstate(divide="ignore", invalid="ignore"):
            plane_steps = np.abs(np.where(rise < 0, origin[2], self.height - origin[2]) / rise)
        index = np.where(plane_steps < steps, np.where(rise < 0, FLOOR, CEILING), index)
        return origin + np.where(index == NOTHING, 0, np.fmin(plane_steps, steps))[
            ..., None
        ] * directions, index

    def compute_clearance(self, points: Array) -> Array:
        """The distance from each point to the nearest wall."""
        along, gap = self._to_wall_coordinates(points)
        distances: Array = np.hypot(along - along.clip(0, self.lengths), gap).min(-1, initial=np.inf)
        return distances

    def contains_points(self, points: Array) -> Array:
        """Whether each point lies in free space. Not valid for a result of `select_near`."""
        starts, ends = (self.walls[:, end] - points[..., None, :2] for end in (0, 1))
        # A ray from inside, here along x, crosses an odd number of walls.
        rising = ends[..., 1] > 0
        crossed = (rising != (starts[..., 1] > 0)) & (rising == (cross(starts, ends) > 0))
        inside: Array = crossed.sum(-1) % 2 == 1
        return inside

    def _intersect_walls(self, origins: Array, directions: Array) -> tuple[Array, Array]:
        """Rays × walls: the steps to each wall's line, and whether the ray meets the wall's front there."""
        along, gap = self._to_wall_coordinates(origins)
        tangential = directions[..., :2] @ self.directions.T
        approaching = -directions[..., :2] @ self.normals.T
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = gap / approaching
            along = along + steps * tangential
        within = (along >= -EPSILON) & (along <= self.lengths + EPSILON)
        return steps, (approaching > 0) & (gap >= -EPSILON) & within

    def _to_wall_coordinates(self, points: Array) -> tuple[Array, Array]:
        """How far each point lies along each wall, and in front of it."""
        points = points[..., :2]
        return points @ self.directions.T - self.offsets[0], points @ self.normals.T - self.offsets[1]

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles(self.walls.min(1), self.walls.max(1))
