"""The rays from one receiver to all the surfels of a body.

Most of these functions fill an array with one entry per surfel, in a loop that the compiler can vectorize.
"""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_training.render.jit import jit_inline
from nlos_training.render.patches import PatchLookup, find_horizontal_patch, find_wall_patch
from nlos_training.render.surfels import get_direction_bin
from nlos_training.render.transfer import Receiver
from nlos_training.render.visibility import (
    EPSILON_M,
    compute_blocked_fraction,
    compute_depth_behind,
    get_relative_wall,
)

# Returned by `find_candidate_walls` for a body that is fully occluded.
FULLY_OCCLUDED = -1


class Body(NamedTuple):
    """An object's surfels in the scene's frame. In plan view, they lie within `radius` of (x, y)."""

    points: Array  # 3 × surfels
    normals: Array  # 3 × surfels
    areas: Array
    sizes: Array  # the roots of the areas
    reflectance: Array
    visibility: Array  # surfels × directions, as in `Surfels`; a convex body has no directions
    exposure: Array
    to_unit: Array  # transforms a direction into the frame of `visibility`
    x: float
    y: float
    radius: float


@jit_inline
def get_surfel_offset(receiver: Receiver, body: Body, s: int) -> tuple[float, float, float]:
    """Return the vector from the receiver to a surfel."""
    return body.points[0, s] - receiver.x, body.points[1, s] - receiver.y, body.points[2, s] - receiver.z


@jit_inline
def find_candidate_walls(walls: Array, receiver: Receiver, body: Body, wall_indices: Array) -> int:
    """Fill `wall_indices` with the walls that rays through the body may hit, and return their number."""
    x, y = body.x - receiver.x, body.y - receiver.y
    distance = np.sqrt(x * x + y * y) + 1e-12
    axis_x, axis_y = x / distance, y / distance
    # The rays lie in a wedge around that axis, unless the body encloses the receiver.
    is_enclosed = distance < 1.1 * body.radius
    slope, width = body.radius / np.sqrt(max(distance**2 - body.radius**2, 1e-12)), receiver.size / 2
    count = 0
    for wall_index in range(len(walls)):
        wall = get_relative_wall(walls, wall_index, receiver.x, receiver.y)
        if wall.gap <= EPSILON_M:
            continue
        start_left = axis_x * wall.start_y - axis_y * wall.start_x
        end_left = axis_x * wall.end_y - axis_y * wall.end_x
        start_limit = width + slope * (axis_x * wall.start_x + axis_y * wall.start_y)
        end_limit = width + slope * (axis_x * wall.end_x + axis_y * wall.end_y)
        is_left = start_left > start_limit and end_left > end_limit
        is_right = -start_left > start_limit and -end_left > end_limit
        if is_enclosed or not (is_left or is_right):
            if (
                compute_depth_behind(wall, x, y) > body.radius
                and min(-start_left, end_left) > body.radius + width
            ):
                return FULLY_OCCLUDED
            wall_indices[count] = wall_index
            count += 1
    return count


@jit_inline
def fill_visible_cosines(
    walls: Array, wall_indices: Array, receiver: Receiver, body: Body, cosines: Array
) -> None:
    """Fill `cosines` with cos θ_receiver cos θ_surfel, times the visibility past the walls."""
    normals = body.normals
    cosines[:] = 1
    for wall_index in wall_indices:
        wall = get_relative_wall(walls, wall_index, receiver.x, receiver.y)
        if compute_depth_behind(wall, body.x - receiver.x, body.y - receiver.y) > -body.radius:
            for s in range(len(cosines)):
                x, y, _ = get_surfel_offset(receiver, body, s)
                cosines[s] -= compute_blocked_fraction(wall, receiver.size, x, y, body.sizes[s])
    for s in range(len(cosines)):
        x, y, z = get_surfel_offset(receiver, body, s)
        receiver_cosine = max(x * receiver.normal_x + y * receiver.normal_y + z * receiver.normal_z, 0.0)
        surfel_cosine = max(-(x * normals[0, s] + y * normals[1, s] + z * normals[2, s]), 0.0)
        cosines[s] = max(cosines[s], 0.0) * receiver_cosine * surfel_cosine / (x * x + y * y + z * z + 1e-18)


@jit_inline
def get_self_visibility(body: Body, s: int, x: float, y: float, z: float) -> float:
    """Return the fraction of a surfel that the body itself does not occlude in direction (x, y, z)."""
    to_unit = body.to_unit
    bin_index = get_direction_bin(
        to_unit[0, 0] * x + to_unit[0, 1] * y, to_unit[1, 0] * x + to_unit[1, 1] * y, to_unit[2, 2] * z
    )
    fraction: float = body.visibility[s, bin_index]
    return fraction


@jit_inline
def intersect_walls_behind(
    walls: Array, wall_indices: Array, receiver: Receiver, body: Body, steps: Array, perimeter: Array
) -> None:
    """Fill in where each ray hits a wall behind its surfel: in ray lengths, and along the perimeter."""
    steps[:] = 1e9
    for wall_index in wall_indices:
        wall = get_relative_wall(walls, wall_index, receiver.x, receiver.y)
        start = wall.start_x * wall.direction_x + wall.start_y * wall.direction_y
        end = wall.end_x * wall.direction_x + wall.end_y * wall.direction_y
        for s in range(len(steps)):
            x, y, _ = get_surfel_offset(receiver, body, s)
            step = wall.gap / max(x * wall.direction_y - y * wall.direction_x, 1e-18)
            along = step * (x * wall.direction_x + y * wall.direction_y)
            if (
                (step > 1 - EPSILON_M)
                & (step < steps[s])
                & (along > start - EPSILON_M)
                & (along < end + EPSILON_M)
            ):
                steps[s], perimeter[s] = step, wall.perimeter + along - start


@jit_inline
def find_patch_behind(
    lookup: PatchLookup, receiver: Receiver, x: float, y: float, z: float, steps: float, perimeter: float
) -> int:
    """Return the patch that the ray along (x, y, z) hits, given the results of `intersect_walls_behind`."""
    height = receiver.z + steps * z
    if 0 <= height <= lookup.height:
        return find_wall_patch(lookup, perimeter, height)
    horizontal_step = ((lookup.height if z > 0 else 0.0) - receiver.z) / z
    return find_horizontal_patch(
        lookup, receiver.x + horizontal_step * x, receiver.y + horizontal_step * y, z > 0
    )


@jit_inline
def compute_lamp_shadow(
    lamps: Array, lamp_visibility: Array, height: float, receiver: Receiver, body: Body, factors: Array
) -> float:
    """Return the lamp irradiance that the body blocks. `lamp_visibility` is lamps × surfels.

    Each surfel is projected from the receiver onto the ceiling, where it covers a fraction of a lamp.
    """
    body_x, body_y, shadow = body.x - receiver.x, body.y - receiver.y, 0.0
    distance = np.sqrt(body_x**2 + body_y**2)
    for k in range(len(lamps) if receiver.z < height - EPSILON_M else 0):
        lamp_x, lamp_y, size_x, size_y = (
            lamps[k, 0] - receiver.x,
            lamps[k, 1] - receiver.y,
            lamps[k, 2],
            lamps[k, 3],
        )
        if distance > 2 * body.radius and lamp_x * body_x + lamp_y * body_y < 0:
            continue
        covered = 0.0
        for s in range(len(factors)):
            x, y, z = get_surfel_offset(receiver, body, s)
            inverse_z = 1 / max(z, 1e-9)
            scale = (height - receiver.z) * inverse_z
            blur2 = (body.areas[s] * scale**2 + (receiver.size * (scale - 1)) ** 2) * inverse_z**2
            width_x, width_y = np.sqrt(blur2 * (x * x + z * z)), np.sqrt(blur2 * (y * y + z * z))
            overlap = _compute_overlap(scale * x - lamp_x, width_x, size_x)
            overlap *= _compute_overlap(scale * y - lamp_y, width_y, size_y)
            covered += factors[s] * lamp_visibility[k, s] * overlap / (width_x * width_y + 1e-30)
        shadow += np.pi * lamps[k, 4] * covered
    return shadow


@jit_inline
def _compute_overlap(offset: float, width: float, other_width: float) -> float:
    """Return the length of the intersection of two intervals whose centres are `offset` apart."""
    return max(min((width + other_width) / 2 - abs(offset), width, other_width), 0.0)
