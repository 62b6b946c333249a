"""Casts fans of evenly spaced rays, at a cost of O(walls + rays) per origin.

Each wall is tested only against the rays between the bearings of its two ends, as a depth buffer does.
"""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import NOTHING, FloorPlan, cross


def cast_ray_fan(
    plan: FloorPlan, origins: Array, first: float, step: float, count: int
) -> tuple[Array, Array]:
    """Like `plan.cast_rays`, for the bearings first + step · (0 … count - 1), which span at most one turn.

    `origins` is n × 2, and both results are n × count.
    """
    gaps = origins @ plan.normals.T - plan.offsets[1]
    origin, wall = np.nonzero(gaps > 0)
    gap = gaps[origin, wall]
    start, end = plan.walls.take(wall, 0).swapaxes(0, 1) - origins.take(origin, 0)
    # From its front, a wall runs counter-clockwise. One that crosses the first bearing is entered twice.
    low = (np.arctan2(start[:, 1], start[:, 0]) - first) % (2 * np.pi)
    high = low + np.arctan2(cross(start, end), (start * end).sum(1))
    crossing = np.flatnonzero(high >= 2 * np.pi)
    entry = np.concatenate([np.arange(len(low)), crossing])
    lows = np.concatenate([np.ceil(low / step - 1e-9), np.zeros(len(crossing))]).astype(np.intp)
    highs = (np.concatenate([high, high[crossing] - 2 * np.pi]) / step + 1e-9).astype(np.intp)
    counts = np.maximum(np.minimum(highs + 1, count) - lows, 0)

    # One element for each pair of a wall and a ray that hits it.
    entry = np.repeat(entry, counts)
    ray = np.arange(len(entry)) + np.repeat(lows + counts - np.cumsum(counts), counts)
    angles, wall, slot = first + step * np.arange(count), wall[entry], origin[entry] * count + ray
    approaching = (
        -np.cos(angles)[ray] * plan.normals[:, 0][wall] - np.sin(angles)[ray] * plan.normals[:, 1][wall]
    )
    distance = gap[entry] / np.maximum(approaching, 1e-12)
    ranges, walls = np.full(len(origins) * count, np.inf), np.full(len(origins) * count, NOTHING)
    np.minimum.at(ranges, slot, distance)
    nearest = distance == ranges[slot]
    walls[slot[nearest]] = wall[nearest]
    return ranges.reshape(-1, count), walls.reshape(-1, count)
