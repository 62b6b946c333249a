"""The change of the cells' log intensity that each walker causes."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.driving.walkers import BEARING_COUNT, Walkers

BODY_WIDTH_M, BODY_HEIGHT_M = 0.35, 1.7
# No map shows lamps, so each walker is tested with a lamp at each of these distances and angles behind it.
LAMP_DISTANCES_M, LAMP_ANGLES_RAD = (1.3, 2.8), (-0.25, 0.0, 0.25)
LAMP_HEIGHT_M, LAMP_WIDTH_M = 2.7, 0.6
LAMP_COUNT = len(LAMP_DISTANCES_M) * len(LAMP_ANGLES_RAD)
# The Gaussian prior on the amplitude of each template, as a fraction of a cell's light: the body's contrast
# against what it covers, half the difference between its upper and lower half, and each lamp's light.
AMPLITUDE_MEANS = np.array([-0.25, 0.05, *[0.08] * LAMP_COUNT])
AMPLITUDE_STDS = np.array([0.3, 0.1, *[0.2] * LAMP_COUNT])
BODY_TEMPLATE_COUNT = 2
# A cell is visible if a point this far in front of it is, because the grid thickens walls.
STANDOFF_M = 0.25
# A walker whose earlier position is inside an obstacle is taken to have had this fraction of its effect.
BLOCKED_EFFECT_FRACTION = 0.6


class WalkerTemplates(NamedTuple):
    changes: Array  # walkers × templates × cells
    form_factors: Array  # walkers × cells: the fraction of the cell's view that the walker fills now


def build_templates(
    walkers: Walkers, sight_ranges_m: Array, positions: Array, normals: Array
) -> WalkerTemplates:
    """`sight_ranges_m` has a row for each present position of `walkers`, then one for each earlier one."""
    # Single precision is faster, and is enough once positions are relative to a nearby point.
    origin, walker_count = np.append(walkers.positions[0], 0), len(walkers.positions)
    points, normals = (positions - origin).T.astype(np.float32), normals.T.astype(np.float32)
    bodies = (np.r_[walkers.positions, walkers.earlier_positions] - origin[:2]).T.astype(np.float32)
    visibility = _compute_visibility(bodies, sight_ranges_m, points[:2] + STANDOFF_M * normals[:2]).reshape(
        2, walker_count, -1
    )
    is_blocked = sight_ranges_m[walker_count:].max(1) < BODY_WIDTH_M
    visibility[1, is_blocked] = BLOCKED_EFFECT_FRACTION * visibility[0, is_blocked]
    # Most walkers see few cells, so the rest is computed only for the pairs that see each other.
    walker, cell = np.nonzero(visibility.max(0))
    points, normals, visibility = points.take(cell, 1), normals.take(cell, 1), visibility[:, walker, cell]
    bodies = bodies.reshape(2, 2, -1).take(walker, 2)  # (x, y) × (now, earlier) × pairs
    lower, upper = visibility * compute_form_factors(
        points[:2, None] - bodies, points[2], normals, BODY_WIDTH_M, [0, BODY_HEIGHT_M / 2, BODY_HEIGHT_M]
    )
    (present, earlier), halves = lower + upper, upper - lower

    angles, distances_m = np.reshape(np.meshgrid(LAMP_ANGLES_RAD, LAMP_DISTANCES_M), (2, -1, 1))
    lamp_bearings = np.arctan2(*-walkers.directions.T[::-1]) + angles
    lamps = (walkers.positions - origin[:2]).T[:, None] + distances_m * [
        np.cos(lamp_bearings),
        np.sin(lamp_bearings),
    ]
    changes = np.zeros((walker_count, BODY_TEMPLATE_COUNT + LAMP_COUNT, len(positions)), np.float32)
    changes[walker, 0, cell], changes[walker, 1, cell] = present - earlier, halves[0] - halves[1]
    low = np.flatnonzero(points[2] < BODY_HEIGHT_M)
    pairs = (array.take(low, -1) for array in (bodies, points, normals, visibility))
    shadows = _compute_shadow_changes(lamps.astype(np.float32).take(walker[low], 2), *pairs)
    changes[walker[low], BODY_TEMPLATE_COUNT:, cell[low]] = -shadows.T
    form_factors = np.zeros((walker_count, len(positions)), np.float32)
    form_factors[walker, cell] = present
    return WalkerTemplates(changes, form_factors)


def compute_form_factors(
    offsets: Array, heights_m: Array, normals: Array, width_m: float, levels_m: list[float]
) -> Array:
    """The fraction of each cell's view that an upright body fills. `offsets` lead from it to the cells."""
    (x, y), (normal_x, normal_y, normal_z) = offsets, normals
    distances_m = np.maximum(np.sqrt(x * x + y * y), width_m)
    cosines = np.maximum(-(x * normal_x + y * normal_y) / distances_m, 0)
    slopes = np.array([(level_m - heights_m) / distances_m for level_m in levels_m])
    integrals = cosines * np.arctan(slopes) + slopes * (cosines + normal_z * slopes) / (1 + slopes * slopes)
    return np.asarray(np.diff(integrals, axis=0) * (width_m / (2 * np.pi) / distances_m))


def _compute_visibility(bodies: Array, sight_ranges_m: Array, points: Array) -> Array:
    """Bodies × points: the fraction of the body's width that the point sees."""
    x, y = points[:, None] - bodies[..., None]
    distances_m, bins_per_rad = np.sqrt(x * x + y * y), BEARING_COUNT / 2 / np.pi
    bins = np.arctan2(y, x) * bins_per_rad + 1.5 * BEARING_COUNT
    spread = BODY_WIDTH_M / 3 * bins_per_rad / np.maximum(distances_m, BODY_WIDTH_M)
    indices = np.array([bins - spread, bins + spread], np.int32) & (BEARING_COUNT - 1)
    ranges_m = sight_ranges_m.take(indices + np.arange(len(x))[:, None] * BEARING_COUNT)
    return np.asarray((ranges_m > distances_m).mean(0, dtype=np.float32))


def _compute_shadow_changes(
    lamps: Array, bodies: Array, points: Array, normals: Array, visibility: Array
) -> Array:
    """Lamps × pairs: how much more of the lamp's light the walker blocks now than earlier."""
    (x, y), drop_m = points[:2, None] - lamps, LAMP_HEIGHT_M - points[2]
    squared = x * x + y * y + 1e-6
    facing = np.maximum(normals[2] * drop_m - x * normals[0] - y * normals[1], 0)
    irradiance = LAMP_HEIGHT_M**2 * drop_m * facing / np.square(squared + drop_m**2)
    body_x, body_y = bodies[:, :, None] - lamps[:, None]
    # The body's position as a fraction of the way from the lamp to the cell, and its squared lateral offset.
    fraction, lateral = (x * body_x + y * body_y) / squared, np.square(x * body_y - y * body_x) / squared
    penumbra = (0.45 * BODY_WIDTH_M) ** 2 + np.square(0.3 * LAMP_WIDTH_M * (1 - fraction))
    below_head = (0.5 + 2 * (BODY_HEIGHT_M - LAMP_HEIGHT_M) + fraction * (2 * drop_m)).clip(0, 1) * (
        fraction < 1
    )
    blocked = below_head * np.exp(np.maximum(-0.5 * lateral / penumbra, -15)) / np.sqrt(penumbra)
    return np.asarray(
        0.4 * BODY_WIDTH_M * irradiance * (blocked[0] * visibility[0] - blocked[1] * visibility[1])
    )
