"""Vectorization of an occupancy grid into straight walls."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FloorPlan, cross, rotate_left
from nlos_perception.inputs.maps import FREE, OCCUPIED, OccupancyMap

# Noise and the legs of furniture are specks, and are removed.
MAX_SPECK_SIZE_M, MIN_PASSAGE_WIDTH_M = 0.3, 0.25
MIN_ROOM_AREA_M2, MIN_DOORWAY_WIDTH_M = 2.0, 0.6
# How far a wall's cells deviate from its line. The larger of the two applies.
LINE_TOLERANCE_M, LINE_TOLERANCE_CELLS = 0.08, 1.6
# In line tolerances. A shorter face may be a rounded corner.
MIN_FACE_LENGTH = 5
MAX_WALLS = 50_000


class Face(NamedTuple):
    """A run of an outline's pixels, and the line through it."""

    run: Array
    point: Array
    direction: Array


def trace(grid: OccupancyMap) -> FloorPlan:
    """Return the walls around a map's free space.

    They run through the centres of the first cells that are not free, which is where the laser's beams ended.
    """
    blocked = np.pad(~compute_floor_mask(grid), 1, constant_values=True).astype(np.uint8)
    if blocked.all():
        raise NlosError("the map has no free space to drive in; check negate, free_thresh and resolution")
    tolerance = max(LINE_TOLERANCE_M / grid.resolution, LINE_TOLERANCE_CELLS)
    near_occupied = cv2.dilate(np.pad(grid.cells == OCCUPIED, 1).astype(np.uint8), np.ones((5, 5)))
    contours = cv2.findContours(blocked, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outlines = [contour for contour in contours if contour[0].any()]  # all but the outside of the padding
    if sum(len(cv2.approxPolyDP(outline, tolerance, True)) for outline in outlines) > MAX_WALLS:
        raise NlosError(f"the map has more than {MAX_WALLS} walls; is its image a map?")
    walls, solid = [], []
    for outline in outlines:
        corners, runs = _fit_polygon(outline[:, 0], tolerance)
        vertices = grid.to_map(corners - 1)
        for start, end, run in zip(vertices, np.roll(vertices, -1, 0), runs, strict=True):
            if np.linalg.norm(end - start) > 1e-3:
                is_occupied = near_occupied[run[:, 1], run[:, 0]] > 0
                for first, last, is_solid in _split_at_gaps(is_occupied, float(np.linalg.norm(end - start))):
                    walls.append((start + first * (end - start), start + last * (end - start)))
                    solid.append(is_solid)
    return FloorPlan(np.array(walls).reshape(-1, 2, 2), np.array(solid, bool))


def _split_at_gaps(is_occupied: Array, length: float) -> list[tuple[float, float, bool]]:
    """Return the parts of a wall as (start fraction, end fraction, is solid). A long gap may be a doorway.

    `is_occupied` says for each pixel of the wall whether an occupied cell is next to it.
    """
    if is_occupied.mean() <= 0.5:
        return [(0.0, 1.0, False)]
    gaps = np.flatnonzero(np.diff(np.r_[True, is_occupied, True])).reshape(-1, 2) / len(is_occupied)
    bounds = [0.0, *gaps[np.diff(gaps)[:, 0] * length >= MIN_DOORWAY_WIDTH_M].ravel(), 1.0]
    return [(first, last, i % 2 == 0) for i, (first, last) in enumerate(pairwise(bounds)) if last > first]


def compute_floor_mask(grid: OccupancyMap) -> Array:
    """Return the free cells, with specks filled in, and without stray beams and very small rooms."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats((grid.cells != FREE).astype(np.uint8))
    is_speck = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) * grid.resolution < MAX_SPECK_SIZE_M
    free: Array = ((grid.cells == FREE) | is_speck[np.asarray(labels, np.int32)]).astype(np.uint8)
    size = max(round(MIN_PASSAGE_WIDTH_M / grid.resolution) | 1, 3)
    free = cv2.morphologyEx(free, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(free, connectivity=4)
    is_large = stats[:, cv2.CC_STAT_AREA] * grid.resolution**2 >= MIN_ROOM_AREA_M2
    floor: Array = (free > 0) & is_large[np.asarray(labels, np.int32)]
    return floor


def _fit_polygon(pixels: Array, tolerance: float) -> tuple[Array, list[Array]]:
    """Return the corners of a closed outline, and the run of its pixels that follows each."""
    pixels = np.roll(pixels, -np.linalg.norm(pixels - pixels.mean(0), axis=1).argmax(), 0)
    runs = _merge_runs(_split_run(np.r_[pixels, pixels[:1]], tolerance), tolerance)
    faces = _sharpen_corners([Face(run, *_fit_line(run, tolerance)) for run in runs], tolerance)
    corners = []
    for before, after in pairwise([faces[-1], *faces]):
        joint, corner = (before.run[-1] + after.run[0]) / 2, _intersect_faces(before, after)
        if corner is None or np.linalg.norm(corner - joint) > 4 * tolerance:
            _, point, direction = max(before, after, key=lambda face: len(face.run))
            corner = point + (joint - point) @ direction * direction
        corners.append(corner)
    return np.array(corners), [face.run for face in faces]


def _sharpen_corners(faces: list[Face], tolerance: float) -> list[Face]:
    """SLAM rounds corners. Replace short faces between two long ones by a corner or a square end."""
    long_indices = [i for i, face in enumerate(faces) if len(face.run) > MIN_FACE_LENGTH * tolerance]
    if len(long_indices) < 2:
        return faces
    result = []
    for i, j in pairwise([*long_indices, long_indices[0] + len(faces)]):
        before, *short_faces, after = (faces[k % len(faces)] for k in range(i, j + 1))
        run = np.concatenate([before.run[-1:], *(face.run[1:] for face in short_faces)])
        corner = _intersect_faces(before, after)
        if len(run) > 2 * MIN_FACE_LENGTH * tolerance:
            result += [before, *short_faces]
        elif before.direction @ after.direction < -0.95:
            tip = run[np.argsort(run @ before.direction)[len(run) // 2 :]].mean(0)
            result += [before, Face(run, tip, rotate_left(before.direction))]
        elif corner is not None and np.linalg.norm(run - corner, axis=1).min() < 2 * tolerance:
            deviations = np.abs([cross(face.direction, run - face.point) for face in (before, after)]).min(0)
            result += [before] if deviations.max() < 1.5 * tolerance else [before, *short_faces]
        else:
            result += [before, *short_faces]
    return result


def _split_run(pixels: Array, tolerance: float) -> list[Array]:
    """Douglas-Peucker simplification. OpenCV's version merges the two faces of a thin wall."""
    runs, pending = [], [pixels]
    while pending:
        run = pending.pop()
        chord, offsets = run[-1] - run[0], run - run[0]
        fraction = (offsets @ chord / max(chord @ chord, 1)).clip(0, 1)
        deviations = np.linalg.norm(offsets - fraction[:, None] * chord, axis=1)
        if deviations[farthest := deviations.argmax()] > tolerance:
            pending += [run[farthest:], run[: farthest + 1]]
        else:
            runs.append(run)
    return runs


def _merge_runs(runs: list[Array], tolerance: float) -> list[Array]:
    """Merge adjacent runs that one line fits, since a chord between two outliers splits a wall."""
    merged = runs[:1]
    for run in runs[1:]:
        joined = np.r_[merged[-1], run[1:]]
        point, direction = _fit_line(joined, tolerance)
        projections = (joined - point) @ direction
        is_reversing = (np.maximum.accumulate(projections) - projections).max() > tolerance
        if is_reversing or np.abs(cross(direction, joined - point)).max() > 1.25 * tolerance:
            merged.append(run)
        else:
            merged[-1] = joined
    return merged


def _fit_line(run: Array, tolerance: float) -> tuple[Array, Array]:
    """Return a point and a direction. The ends of `run` bend into the corners, and are left out."""
    trim = min(round(2 * tolerance), len(run) // 4)
    inner = run[trim : len(run) - trim].astype(np.float32)
    line = cv2.fitLine(inner, cv2.DIST_L2, 0, 0.01, 0.01).ravel().astype(float)
    return line[2:], line[:2] if line[:2] @ (run[-1] - run[0]) >= 0 else -line[:2]


def _intersect_faces(first: Face, second: Face) -> Array | None:
    if abs(sine := cross(first.direction, second.direction)) < 0.1:
        return None
    point: Array = first.point + cross(second.point - first.point, second.direction) / sine * first.direction
    return point
