"""The travel time that the speed limit costs, split between geometry and the camera."""

from collections import Counter
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from nlos_perception.arrays import Array
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.evaluation.scores import DetectionTable

# A camera that moves less than this is fixed. Its figures are for one robot that drives PASS_LENGTH_M.
MIN_TRAVEL_M, PASS_LENGTH_M = 1.0, 2.0
# A longer step between two frames is a localization jump.
MAX_STEP_M = 1.0
HOTSPOT_COUNT, HOTSPOT_RADIUS_M, HOTSPOT_CELL_M, MIN_HOTSPOT_LOSS_S = 5, 2.0, 0.5, 0.1


def compute_time_loss(
    table: DetectionTable, dynamics: Dynamics, durations_s: Array, is_continuous: Array
) -> dict[str, Any] | None:
    """Losses relative to `max_speed`, assuming instant speed changes. None if there is no speed limit.

    Geometry's saving is relative to `min_speed`, and the camera's is relative to geometry's limit.
    """
    if np.isnan(table.speed_limit).all():
        return None
    positions = table.robot_xy[np.isfinite(table.robot_xy).all(1)]
    has_driven = bool(len(positions) and np.ptp(positions, axis=0).max() >= MIN_TRAVEL_M)
    if has_driven:
        steps_m = np.append(np.nan_to_num(np.linalg.norm(np.diff(table.robot_xy, axis=0), axis=1)), 0)
        steps_m *= is_continuous & (steps_m <= MAX_STEP_M)
    else:
        weights = durations_s + 1e-9
        steps_m = PASS_LENGTH_M * weights / weights.sum()
    losses_s, geometry_losses_s, min_speed_losses_s = (
        steps_m * (1 / np.nan_to_num(limits, nan=dynamics.min_speed) - 1 / dynamics.max_speed)
        for limits in (table.speed_limit, table.geometry_speed_limit, dynamics.min_speed)
    )
    savings_s = geometry_losses_s - losses_s
    return dynamics.model_dump() | {
        "metres": float(steps_m.sum()) * has_driven,
        "lost_s": float(losses_s.sum()),
        "geometry_lost_s": float(geometry_losses_s.sum()),
        "geometry_saved_s": float((min_speed_losses_s - geometry_losses_s).sum()),
        "camera_saved_s": float(savings_s.sum()),
        "hotspots": _find_hotspots(table, losses_s, savings_s) if has_driven else [],
    }


def _find_hotspots(table: DetectionTable, losses_s: Array, savings_s: Array) -> list[dict[str, Any]]:
    """Greedily select the discs with the largest loss. Each frame counts for at most one."""
    frames = np.flatnonzero(losses_s > 0)
    cells, cell_indices = np.unique(
        np.rint(table.robot_xy[frames] / HOTSPOT_CELL_M), axis=0, return_inverse=True
    )
    cell_indices, hotspots = cell_indices.ravel(), list[dict[str, Any]]()
    cell_losses_s = np.bincount(cell_indices, losses_s[frames])
    discs = KDTree(cells).query_ball_point(cells, HOTSPOT_RADIUS_M / HOTSPOT_CELL_M)
    while len(discs) and len(hotspots) < HOTSPOT_COUNT:
        disc = [
            cell for cell in max(discs, key=lambda disc: cell_losses_s[disc].sum()) if cell_losses_s[cell]
        ]
        members = frames[np.isin(cell_indices, disc)]
        if losses_s[members].sum() < MIN_HOTSPOT_LOSS_S:
            break
        cell_losses_s[disc] = 0
        x, y = np.average(table.robot_xy[members], 0, losses_s[members])
        causes = Counter[str]()
        for frame in members:
            causes[f"{table.status[frame]}: {table.reason[frame]}".removesuffix(": ")] += losses_s[frame]
        hotspot = {
            "x": x,
            "y": y,
            "lost_s": losses_s[members].sum(),
            "camera_saved_s": savings_s[members].sum(),
        }
        hotspots.append(hotspot | {"status": causes.most_common(1)[0][0]})
    return hotspots
