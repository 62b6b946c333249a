"""Groups the hidden cells near the robot's path into occluded regions, one for each occluding edge."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M, OccludedRegion
from nlos_perception.safety.grid_window import (
    RESOLUTION_M,
    GridWindow,
    compute_walking_distances,
    dilate_mask,
    get_step_kernel,
)

# Someone who steps out further than this from the path is seen in time at any usual speed.
MAX_LATERAL_DISTANCE_M = 2.5
# A region extends this far behind the cells where a person comes into sight.
REGION_DEPTH_M = 2.4
# The occluding edge is the obstacle that is nearest to the region's nearest cell, within this distance.
MAX_EDGE_DISTANCE_M = 0.6
# An edge keeps its id while it moves less than this between two scans.
SAME_EDGE_DISTANCE_M = 0.6
MAX_REMEMBERED_EDGES, MAX_REGIONS = 64, 12
POINT_STRIDE = round(REGION_CELL_SIZE_M / RESOLUTION_M)
NEIGHBOUR_OFFSETS = np.argwhere(np.ones((5, 5))) - 2

type EdgeNamer = Callable[[Array, int], str | None]


class RegionTracker:
    def __init__(self) -> None:
        self._last_region_id = 0
        self._edges: dict[int, tuple[Array, int]] = {}  # position and side by id, the most recent last

    def find_regions(
        self,
        window: GridWindow,
        is_occluded: Array,
        is_passable: Array,
        is_occupied: Array,
        path: Array,
        name_edge: EdgeNamer,
    ) -> tuple[OccludedRegion, ...]:
        """The regions that open onto `path`, nearest first. It runs from the robot to the view range."""
        max_range_m = float(np.hypot(*np.diff(path, axis=0).T).sum())
        path = _truncate_path(window, path, is_occluded | is_occupied)
        max_distance_m = MAX_LATERAL_DISTANCE_M + REGION_DEPTH_M
        path_distances_m = compute_walking_distances(window.draw_polyline(path), is_passable, max_distance_m)
        is_near_path = path_distances_m <= MAX_LATERAL_DISTANCE_M
        is_exit = is_occluded & is_near_path & dilate_mask(is_near_path & ~is_occluded, 0.15)
        edges, labels = self._label_exits(window, is_exit, is_occupied, path, max_range_m)
        if not edges:
            return ()
        exit_distances_m = _grow_labels(labels, is_occluded)
        pixels, point_labels = _sample_lattice(window, labels)
        directions = _compute_descent_directions(path_distances_m, pixels)
        points = window.origin + (pixels + 0.5) * RESOLUTION_M
        point_distances_m = cv2.erode(exit_distances_m, np.ones((3, 3)))[pixels[:, 1], pixels[:, 0]]
        regions: list[OccludedRegion] = []
        for label, (edge, side) in enumerate(edges, 1):
            if (is_member := point_labels == label).any():
                region_id = self._assign_id(edge, side, {region.region_id for region in regions})
                name = name_edge(edge, side) or f"{region_id}-{'left' if side > 0 else 'right'}"
                members = points[is_member], directions[is_member], point_distances_m[is_member]
                regions.append(OccludedRegion(region_id, name, edge, side, *members))
        return tuple(regions)

    def _label_exits(
        self, window: GridWindow, is_exit: Array, is_occupied: Array, path: Array, max_range_m: float
    ) -> tuple[list[tuple[Array, int]], Array]:
        """The edge and side of each connected stretch of exit cells ahead, and a layer of their numbers."""
        component_count, components = cv2.connectedComponents(dilate_mask(is_exit, 0.15).view(np.uint8))
        points, point_components = window.to_points(is_exit), components[is_exit]
        obstacles = window.to_points(is_occupied)
        distances_m = np.hypot(*(points - path[0]).T)
        order = np.argsort(distances_m)
        order = order[distances_m[order] <= max_range_m]
        order = order[(points[order] - path[0]) @ (path[1] - path[0]) > 0]
        first_indices = np.sort(np.unique(point_components[order], return_index=True)[1])
        edges: list[tuple[Array, int]] = []
        label_by_component = np.zeros(component_count, np.uint8)
        for index in order[first_indices][:MAX_REGIONS]:
            obstacle_distances_m = np.hypot(*(obstacles - points[index]).T)
            if obstacle_distances_m.min(initial=np.inf) <= MAX_EDGE_DISTANCE_M:
                edge = obstacles[obstacle_distances_m.argmin()]
                path_index = int(np.hypot(*(path[:-1] - edge).T).argmin())
                tangent, offset = path[path_index + 1] - path[path_index], edge - path[path_index]
                edges.append((edge, 1 if tangent[0] * offset[1] > tangent[1] * offset[0] else -1))
                label_by_component[point_components[index]] = len(edges)
        return edges, label_by_component[components.astype(np.intp)] * is_exit

    def _assign_id(self, edge: Array, side: int, taken_ids: set[int]) -> int:
        distances_m = {
            region_id: math.dist(edge, known_edge)
            for region_id, (known_edge, known_side) in self._edges.items()
            if known_side == side and region_id not in taken_ids
        }
        region_id = min(distances_m, key=distances_m.__getitem__, default=0)
        if distances_m.get(region_id, math.inf) > SAME_EDGE_DISTANCE_M:
            region_id = self._last_region_id = self._last_region_id + 1
        self._edges.pop(region_id, None)
        self._edges[region_id] = edge, side
        if len(self._edges) > MAX_REMEMBERED_EDGES:
            del self._edges[next(iter(self._edges))]
        return region_id


def _truncate_path(window: GridWindow, path: Array, is_blocked: Array) -> Array:
    columns, rows = np.rint(window.to_pixels(path)).astype(int).clip(0, window.size - 1).T
    return path[: max(int(np.append(is_blocked[rows, columns], True).argmax()), 2)]


def _grow_labels(labels: Array, is_occluded: Array) -> Array:
    """Spread `labels` in place to `REGION_DEPTH_M`. Returns each cell's walking distance from its exit."""
    is_unlabelled = (is_occluded & (labels == 0)).view(np.uint8)
    step_counts = np.zeros_like(labels)
    for step_index in range(round(REGION_DEPTH_M / RESOLUTION_M)):
        step_counts += is_unlabelled
        cv2.copyTo(cv2.dilate(labels, get_step_kernel(step_index)), is_unlabelled, labels)
        is_unlabelled &= labels == 0
    return np.where(labels > 0, step_counts * np.float32(RESOLUTION_M), np.float32(np.inf))


def _sample_lattice(window: GridWindow, labels: Array) -> tuple[Array, Array]:
    """The pixels of the lattice points whose block holds a labelled cell, and their labels."""
    first = (POINT_STRIDE // 2 - np.array([window.first_column, window.first_row])) % POINT_STRIDE
    block_labels = np.where(labels > 0, labels, cv2.dilate(labels, np.ones((POINT_STRIDE,) * 2)))
    lattice = block_labels[first[1] :: POINT_STRIDE, first[0] :: POINT_STRIDE]
    return first + POINT_STRIDE * np.argwhere(lattice)[:, ::-1], lattice[lattice > 0]


def _compute_descent_directions(distances_m: Array, pixels: Array) -> Array:
    """The direction in which `distances_m` falls at each pixel, from its finite neighbours."""
    size = len(distances_m)
    indices = pixels.clip(2, size - 3) @ [1, size]
    values = distances_m.take(indices[:, None] + NEIGHBOUR_OFFSETS @ [1, size])
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0)
    means = values.sum(1, keepdims=True) / np.maximum(is_finite.sum(1, keepdims=True), 1)
    directions = ((means - values) * is_finite) @ NEIGHBOUR_OFFSETS + [1e-9, 0]
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))
