"""Builds the floor plan and the hidden legs from the `corner` section of a site file."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan

if TYPE_CHECKING:
    from nlos_perception.floor_plan.site import Corner

# Used when the site omits `approach_length`; longer than any camera's distance from the corner.
DEFAULT_APPROACH_LENGTH_M = 200.0
# The walls that a camera in the approach can face. They come first in a plan, because stored models
# depend on the surface indices of the first three.
CAMERA_FACING_WALLS = (
    "far wall",
    "side wall",
    "near wall",
    "opposite far wall",
    "onward side wall",
    "onward wall",
)


@dataclass(frozen=True, eq=False)
class JunctionLeg:
    """A rectangle of floor behind a vertical edge, from `low` to `high` in the leg's frame.

    Its origin is the edge, with x across the leg and y along it. At a 90° turn it equals the site frame.
    """

    edge: Array
    axes: Array  # rows: the leg's x and y, in the site
    low: Array
    high: Array

    def to_leg(self, points: Array) -> Array:
        local: Array = (points[..., :2] - self.edge) @ self.axes.T
        return local

    def to_site(self, local: Array) -> Array:
        points: Array = self.edge + local @ self.axes
        return points

    def contains_points(self, points: Array, tolerance: Array | float = 0.0) -> Array:
        local = self.to_leg(points)
        return np.asarray(((local >= self.low - tolerance) & (local <= self.high + tolerance)).all(-1))

    def interpolate_points(self, fractions: Array) -> Array:
        """Return the site coordinates of the points at `fractions` between `low` and `high`."""
        return self.to_site(self.low + fractions * (self.high - self.low))

    @property
    def yaw(self) -> float:
        """The angle of the leg's x axis in the site frame."""
        return float(np.arctan2(self.axes[0, 1], self.axes[0, 0]))

    @property
    def outline(self) -> Array:
        return self.interpolate_points(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]))


@dataclass(frozen=True, eq=False)
class Junction:
    plan: FloorPlan
    wall_names: tuple[str, ...]
    legs: tuple[JunctionLeg, ...]  # the one on the side of the turn comes first
    approach: JunctionLeg
    intersection: (
        Array  # the corners of the floor that approach and legs share: two near ones, then two far ones
    )

    @property
    def surface_names(self) -> tuple[str, ...]:
        return "floor", *self.wall_names, "ceiling"

    def get_wall(self, name: str) -> Array:
        """Return the wall's two endpoints."""
        ends: Array = self.plan.walls[self.wall_names.index(name)]
        return ends


@lru_cache(maxsize=64)
def build_junction(corner: "Corner") -> Junction:
    """Build the junction as a left turn, and reflect it for a right turn."""
    width, approach_width = corner.hidden_width, corner.approach_width
    cos, sin = np.round([np.cos(np.radians(corner.angle)), np.sin(np.radians(corner.angle))], 12)
    along, across = np.array([cos, sin]), np.array([sin, -cos])
    edge, far_edge = np.zeros(2), np.array([width / sin, 0])
    opposite_edge, opposite_far_edge = (point - along * approach_width / sin for point in (edge, far_edge))
    approach_start_x = -(corner.approach_length or DEFAULT_APPROACH_LENGTH_M)

    # The name and start point of each wall, anticlockwise.
    vertices = [("side wall", np.array([approach_start_x, -approach_width]))]
    legs, far_start = [(edge, along, corner.hidden_length)], opposite_far_edge
    if corner.shape in ("tee", "crossing"):
        length = corner.opposite_length or corner.hidden_length
        legs.append((opposite_edge, -along, length))
        vertices += [("opposite wall", opposite_edge), ("opposite end", opposite_edge - length * along)]
        far_start = opposite_edge - length * along + width * across
    if corner.shape == "crossing":
        vertices += [("opposite far wall", far_start), ("onward side wall", opposite_far_edge)]
    if corner.shape in ("branch", "crossing", "doorway"):
        x = max(far_edge[0], opposite_far_edge[0]) + (corner.onward_length or corner.hidden_length)
        vertices += [("onward end", np.array([x, -approach_width])), ("onward wall", np.array([x, 0]))]
        far_start = far_edge
    vertices.append(("far wall", far_start))
    if room := corner.room:
        near, far, front, rear = -room.before, width + room.after, room.wall_thickness, corner.hidden_length
        outline = [(width, front), (far, front), (far, rear), (near, rear), (near, front)]
        vertices += [("room wall", np.array(point)) for point in outline]
        vertices.append(("hidden wall", np.array([0, front])))
        boxes = [np.array([(near, front), (far, rear)])]
    else:
        end = corner.hidden_length * along
        vertices += [("hidden end", end + width * across), ("hidden wall", end)]
        boxes = [
            np.array([(0, _compute_leg_start(direction, corner)), (width, length)])
            for _, direction, length in legs
        ]
    vertices += [("near wall", edge), ("approach end", np.array([approach_start_x, 0]))]

    reflection = np.array([1, corner.side])
    hidden_legs = tuple(
        _build_leg(
            start * reflection, np.array([across, corner.side * direction]) * reflection, box * reflection
        )
        for (start, direction, _), box in zip(legs, boxes, strict=True)
    )
    approach = _build_leg(
        edge, np.eye(2), np.array([(approach_start_x, -approach_width), (0, 0)]) * reflection
    )
    intersection = np.array([edge, opposite_edge, opposite_far_edge, far_edge]) * reflection
    return Junction(*_build_plan(vertices, corner), hidden_legs, approach, intersection)


def _compute_leg_start(along: Array, corner: "Corner") -> float:
    """Return the leg's y at which its first wall starts, clamped to the approach's opposite wall."""
    sin, skew = abs(along[1]), corner.hidden_width * along[0]
    return float(max(min(0, skew), max(0, skew) - corner.approach_width) / sin)


def _build_leg(edge: Array, axes: Array, corners: Array) -> JunctionLeg:
    return JunctionLeg(edge, axes, corners.min(0), corners.max(0))


def _build_plan(vertices: list[tuple[str, Array]], corner: "Corner") -> tuple[FloorPlan, tuple[str, ...]]:
    starts = np.array([start for _, start in vertices]) * [1, corner.side]
    # Reflection reverses the winding order, so each wall's endpoints are swapped.
    walls = np.stack([starts, np.roll(starts, -1, 0)], 1)[:, :: corner.side]
    order = [*CAMERA_FACING_WALLS, "hidden wall"]
    wall_indices = sorted(
        np.flatnonzero(np.ptp(walls, axis=1).any(1)),
        key=lambda i: order.index(vertices[i][0]) if vertices[i][0] in order else len(order),
    )
    names = tuple(vertices[i][0] for i in wall_indices)
    is_solid = np.array([corner.ends == "walls" or not name.endswith(" end") for name in names])
    return FloorPlan(walls[wall_indices], is_solid, corner.ceiling_height), names
