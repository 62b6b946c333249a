"""The occluding edges of a floor plan. They name the occluded regions and carry the user's edits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan, cross, rotate_left
from nlos_perception.floor_plan.tiles import Tiles

CELL_SIZE_M = 0.25
# Half the width of a person, and of the narrowest robot.
BODY_RADIUS_M = 0.2
# A blind spot's cells lie within this depth behind the near wall's line, and this walk from its edge.
MAX_DEPTH_M, MAX_WALK_M = 3.0, 3.5
# Edges within this distance that have similar approaches are one blind spot.
MERGE_DISTANCE_M = 0.8
# The edges of a free-standing obstacle up to this size, such as a pillar, share one name.
MAX_PILLAR_SIZE_M = 1.5
MIN_HIDDEN_CELL_COUNT = 4
NO_CELLS = np.empty((0, 2), int)


@dataclass(frozen=True, eq=False)
class BlindSpot:
    """A vertical edge, as approached along `heading` with the near wall on the robot's `side`."""

    name: str
    edge: Array
    heading: Array
    side: int  # 1 for left, -1 for right
    cells: Array  # n × 2 indices, counted from the origin of the map frame

    @cached_property
    def inward(self) -> Array:
        """The direction from the robot's path into the hidden side."""
        return self.side * rotate_left(self.heading)

    @cached_property
    def points(self) -> Array:
        """The centres of `cells`."""
        points: Array = (self.cells + 0.5) * CELL_SIZE_M
        return points

    @cached_property
    def mouth(self) -> Array:
        """A point in free space, just off the edge."""
        mouth: Array = self.edge + BODY_RADIUS_M / 2 * (self.heading - 2 * self.inward)
        return mouth

    def select_hidden_points(self, plan: FloorPlan, position: Array) -> Array:
        """Return the `points` behind the edge that are occluded from `position`."""
        points = self.points[(self.points - position) @ rotate_left(self.side * (self.edge - position)) > 0]
        hidden_points: Array = points[~plan.has_line_of_sight(position, points)]
        return hidden_points


@dataclass(frozen=True, eq=False)
class BlindSpots:
    plan: FloorPlan
    spots: Sequence[BlindSpot]
    dropped: Sequence[tuple[int, int]] = ()  # the cells of the blind spots that the user dropped

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(spot.name for spot in self.spots))


def find_blind_spots(plan: FloorPlan) -> list[BlindSpot]:
    """Return every edge that can hide a person from a robot that drives along one of its two walls."""
    candidates = sorted(_iterate_convex_corners(plan), key=lambda candidate: -candidate[0])
    edges = np.array([spot.edge for *_, spot in candidates]).reshape(-1, 2)
    tiles, accepted = Tiles(edges, edges), dict[int, BlindSpot]()
    for index, (*_, spot) in enumerate(candidates):
        neighbours = [accepted[i] for i in tiles.select_near(spot.edge, MERGE_DISTANCE_M) if i in accepted]
        if any(other.side == spot.side and other.heading @ spot.heading > 0.6 for other in neighbours):
            continue
        local_plan = plan.select_near(spot.edge, MAX_WALK_M + 1)
        if len(positions := sample_approach_positions(local_plan, spot)):
            spot = replace(spot, cells=find_reachable_cells(local_plan, spot))
            clearances = (
                local_plan.compute_clearance(spot.select_hidden_points(local_plan, p))
                for p in positions[[0, -1]]
            )
            if any((clearance >= BODY_RADIUS_M).sum() >= MIN_HIDDEN_CELL_COUNT for clearance in clearances):
                accepted[index] = spot
    return _assign_names([(candidates[index][1], spot) for index, spot in accepted.items()])


def sample_approach_positions(plan: FloorPlan, spot: BlindSpot) -> Array:
    """Return positions where a robot can stand on its way to the edge, farthest first."""
    distances, offsets = np.meshgrid([3.0, 2.5, 2.0, 1.5, 1.0, 0.6], [0.4, 0.7, 0.25], indexing="ij")
    positions = spot.edge - distances.reshape(-1, 1) * spot.heading - offsets.reshape(-1, 1) * spot.inward
    is_valid = plan.has_line_of_sight(spot.mouth, positions) & (
        plan.compute_clearance(positions) >= BODY_RADIUS_M
    )
    valid_positions: Array = positions[is_valid]
    return valid_positions


def find_reachable_cells(plan: FloorPlan, spot: BlindSpot) -> Array:
    """Return the cells behind the near wall's line that a flood fill from the edge reaches."""
    subdivision = 5  # odd, so that one pixel lies at each cell's centre
    pixel_size, cell_count = CELL_SIZE_M / subdivision, 2 * round(MAX_WALK_M / CELL_SIZE_M) + 3
    first_cell = np.floor(spot.edge / CELL_SIZE_M).astype(int) - cell_count // 2
    x, y = first_cell[:, None] * CELL_SIZE_M + (np.arange(cell_count * subdivision) + 0.5) * pixel_size
    depths = (x - spot.edge[0]) * spot.inward[0] + (y[:, None] - spot.edge[1]) * spot.inward[1]
    is_seed = (x - spot.mouth[0]) ** 2 + (y[:, None] - spot.mouth[1]) ** 2 <= (2 * BODY_RADIUS_M) ** 2
    rows, columns = np.nonzero(is_seed)
    is_seed[rows, columns] = plan.has_line_of_sight(spot.mouth, np.c_[x[columns], y[rows]])
    walkable = (is_seed | ((depths > 0) & (depths <= MAX_DEPTH_M))).astype(np.uint8)
    walls = np.rint(((plan.walls - first_cell * CELL_SIZE_M) / pixel_size - 0.5) * 16).astype(np.int32)
    cv2.polylines(walkable, list(walls), False, 0, thickness=3, shift=4)
    reached = is_seed.astype(np.uint8) & walkable
    # Alternating 4- and 8-connected dilations grow an octagon, which approximates a circle.
    kernels = [cv2.getStructuringElement(shape, (3, 3)) for shape in (cv2.MORPH_CROSS, cv2.MORPH_RECT)]
    for step in range(round((MAX_WALK_M - 2 * BODY_RADIUS_M) / pixel_size / 1.1)):
        reached = cv2.dilate(reached, kernels[step % 2]) & walkable
    centres = slice(subdivision // 2, None, subdivision)
    cells: Array = first_cell + np.argwhere(((reached > 0) & (depths > 0))[centres, centres])[:, ::-1]
    return cells


def split_outlines(plan: FloorPlan) -> list[Array]:
    """Return the wall indices of each closed outline."""
    gaps = np.linalg.norm(plan.walls[1:, 0] - plan.walls[:-1, 1], axis=1)
    return np.split(np.arange(len(plan.walls)), np.flatnonzero(gaps > 0.01) + 1) if len(plan.walls) else []


def _iterate_convex_corners(plan: FloorPlan) -> Iterator[tuple[float, Array | None, BlindSpot]]:
    """Yield the near wall's length, the pillar's centre if it is one, and the spot of each approach."""
    for outline in split_outlines(plan):
        vertices = plan.walls[outline, 0]
        if (size := np.ptp(vertices, axis=0).max()) < 2 * BODY_RADIUS_M:
            continue
        pillar_centre = vertices.mean(0) if size <= MAX_PILLAR_SIZE_M else None
        for before, after in zip(np.roll(outline, 1), outline, strict=True):
            incoming, outgoing = plan.directions[[before, after]]
            is_convex = cross(incoming, outgoing) < -0.15 or incoming @ outgoing < -0.95
            # Between two stray laser beams lies a sliver of unexplored space, and no wall.
            is_sliver = incoming @ outgoing < -0.3 and not plan.solid[[before, after]].any()
            if is_convex and not is_sliver:
                for wall, heading, side in (before, incoming, -1), (after, -outgoing, 1):
                    spot = BlindSpot("", plan.walls[after, 0], heading, side, NO_CELLS)
                    yield plan.lengths[wall], pillar_centre, spot


def _assign_names(spots: list[tuple[Array | None, BlindSpot]]) -> list[BlindSpot]:
    """Number the edges and pillars in reading order, in 5 m bands from the map's top left."""
    numbers: dict[bytes, int] = {}
    named_spots = []
    for pillar_centre, spot in sorted(spots, key=lambda p: (-(p[1].edge[1] // 5), p[1].edge[0], -p[1].side)):
        key = (spot.edge if pillar_centre is None else pillar_centre).tobytes()
        suffix = "pillar" if pillar_centre is not None else "left" if spot.side > 0 else "right"
        named_spots.append(replace(spot, name=f"{numbers.setdefault(key, len(numbers) + 1)}-{suffix}"))
    return named_spots
