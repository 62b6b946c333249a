"""The hidden grid of a measured site, and the walking distance from it to the camera."""

import math
from collections.abc import Sequence

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_perception.floor_plan.plan import cross
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN
from nlos_perception.tracking.tracker import ELLIPSE_95, Track
from nlos_perception.trained.model import Model

WALL_DEPTH_M = 3.0


def build_site_grid(model: Model, evidence: Evidence, tracks: Sequence[Track] = ()) -> Array:
    """Shaped like the coverage map. One person can hide another, so `object` frees no cell."""
    coverage = model.coverage
    is_covered = coverage.get_covered_mask(evidence.signal.lighting, evidence.signal.sensitivity)
    grid = np.where(is_covered & (evidence.status == Status.CLEAR), FREE, UNKNOWN).astype(np.int8)
    cell_covariance = np.eye(2) * coverage.origin[2] ** 2 / ELLIPSE_95
    for track in tracks:
        grid[track.compute_squared_mahalanobis(coverage.centres, cell_covariance) < ELLIPSE_95] = OCCUPIED
    return grid


def find_unsafe_points(model: Model, grid: Array) -> Array:
    """The centres of the occupied cells, and of those in the search area that are not known to be free."""
    return np.asarray(
        model.coverage.centres[(grid == OCCUPIED) | (_find_search_cells(model) & (grid != FREE))]
    )


def _find_search_cells(model: Model) -> Array:
    search_area = model.site.search_areas[0]
    # A search area that is narrower than a cell must still contain the centre of one.
    margin_m = (model.coverage.origin[2] - search_area.high + search_area.low).clip(0) / 2
    return model.site.is_in_search_area(model.coverage.centres, margin_m)


class SiteHazards:
    """The cells of a site's hidden legs, and their walking distances to the camera."""

    def __init__(self, model: Model) -> None:
        self._model, corner, coverage = model, model.site.corner, model.coverage
        centres = coverage.centres.reshape(-1, 2)
        members = [
            np.flatnonzero(leg.contains_points(centres, coverage.origin[2] / 2)) for leg in corner.legs
        ]
        leg_indices = np.repeat(np.arange(len(members)), [len(cells) for cells in members])
        self._cells = np.concatenate(members)
        self._points, self._is_searched = centres[self._cells], _find_search_cells(model).ravel()[self._cells]
        self._edges = np.array([leg.edge for leg in corner.legs])[leg_indices]
        self._sides = corner.side * np.where(leg_indices, -1, 1)
        self._edge_distances_m = np.hypot(*(self._points - self._edges).T)
        self._lane_offsets_m = np.abs(model.camera.position[1] - self._edges[:, 1])
        # Points inside the site's walls, which a scan cannot tell from floor.
        around = np.mgrid[-WALL_DEPTH_M:WALL_DEPTH_M:0.25, -WALL_DEPTH_M:WALL_DEPTH_M:0.25].reshape(2, -1).T
        around = np.vstack([leg.edge + around for leg in corner.legs])
        self.solid_points = around[~corner.contains_points(around, 0)]

    def compute_distances(self, evidence: Evidence, tracks: Sequence[Track]) -> tuple[float, float]:
        """The shortest walk from a cell where someone may be: given the evidence, and without it.

        `clear` speaks for the search area, and any other status leaves whole legs in doubt. With no pose, the
        camera is taken to be at the worst position of its lane, abreast of the edge.
        """
        states = build_site_grid(self._model, evidence, tracks).ravel()[self._cells]
        if evidence.camera_pose is None:
            is_occluded = np.ones(len(states), bool)
            distances_m = self._edge_distances_m + self._lane_offsets_m * (evidence.status != Status.BLIND)
        else:
            to_edges, to_points = (
                self._edges - evidence.camera_pose[:2],
                self._points - evidence.camera_pose[:2],
            )
            is_occluded = self._sides * cross(to_edges, to_points) > 0
            around_m = self._edge_distances_m + np.hypot(*to_edges.T)
            distances_m = np.where(is_occluded, around_m, np.hypot(*to_points.T))
        # The robot's own sensors cover the unknown cells that are in plain view.
        is_doubtful = (
            is_occluded & (states == UNKNOWN) & (self._is_searched | (evidence.status != Status.CLEAR))
        )
        is_hazard = is_doubtful | (states == OCCUPIED)
        return distances_m[is_hazard].min(initial=math.inf), distances_m[is_occluded].min(initial=math.inf)
