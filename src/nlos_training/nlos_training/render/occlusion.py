"""The change that an object (the body) causes in a room whose radiosity is already solved.

From a receiver r, each surfel s of the body replaces the patch h(r, s) behind it, and may occlude a lamp.
So the change of irradiance is rendered directly, not as the difference of two large numbers:

    ΔE[r] = Σ_s F[r, s] (B[s] − B[h(r, s)]) − shadow[r]       what the body adds, less what it occludes
    B[s]  = albedo[s] (Σ_p G[p, s] B[p] + lamps[s])            the body's own radiosity
    B[p]  = empty[p] + Σ_q response[p, q] ΔE[q]                the patches' radiosity, after all bounces

F and G are form factors, from a receiver to a surfel and from a surfel to a patch. The three equations are
iterated, for each kind of light.
"""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_training.render.jit import jit_compile
from nlos_training.render.patches import PatchLookup
from nlos_training.render.sightlines import (
    FULLY_OCCLUDED,
    Body,
    compute_lamp_shadow,
    fill_visible_cosines,
    find_candidate_walls,
    find_patch_behind,
    get_self_visibility,
    get_surfel_offset,
    intersect_walls_behind,
)
from nlos_training.render.transfer import (
    SIZE,
    compute_specular_ratio,
    compute_subdivision_offsets,
    get_receiver,
)
from nlos_training.render.visibility import fill_visibility, select_occluders

# Bounces between the body and the room; each carries about a tenth of the previous one.
ITERATION_COUNT = 3
# A patch within this many side lengths of the body is sampled at several points (probes).
NEAR_DISTANCE = 0.7
_PROBE_OFFSETS, _LAMP_OFFSETS = compute_subdivision_offsets(3), compute_subdivision_offsets(3)


class Room(NamedTuple):
    walls: Array  # from `build_wall_table`
    lookup: PatchLookup
    patches: Array  # as a table of receivers
    sides: Array  # patches × 2 × 3
    lamps: Array  # as in `Interior`
    radiosity: Array  # (flashlight, lamps) × patches, of the empty room
    response: Array  # patches × patches


class Links(NamedTuple):
    """F and h of the mutually visible pairs, in compressed sparse rows: one row per receiver."""

    starts: Array
    surfel: Array
    occluded_patch: Array
    factor: Array
    shadow: Array  # for each receiver


@jit_compile
def solve_perturbation(room: Room, body: Body, view_receivers: Array) -> tuple[Array, Array]:
    """Return, per kind of light, the change of the patches' radiosity, and ΔE at `view_receivers`."""
    lamps, lamp_visibility, lamp_irradiance = _compute_lamp_irradiance(room, body)
    probes, patch_of_probe = _build_probes(room, body)
    probe_links = _build_links(room, body, probes, lamps, lamp_visibility)
    gather = _build_gather_matrix(body, probes, probe_links, patch_of_probe, len(room.patches))
    patch_links = _merge_probe_links(probe_links, patch_of_probe, len(room.patches))
    # Interreflection within the body is modelled as a higher albedo.
    albedo = body.reflectance / np.maximum(1 - body.reflectance * (1 - body.exposure), 1e-9)

    change, surfel_radiosity = np.zeros_like(room.radiosity), np.empty((2, len(albedo)), np.float32)
    for iteration in range(ITERATION_COUNT + 1):
        radiosity = room.radiosity + change
        for light in range(2):
            surfel_radiosity[light] = albedo * (radiosity[light] @ gather + light * lamp_irradiance)
        if iteration < ITERATION_COUNT:
            irradiance = _compute_irradiance(patch_links, surfel_radiosity, radiosity)
            for light in range(2):
                change[light] = room.response @ irradiance[light]
    return change, _compute_irradiance(
        _build_links(room, body, view_receivers, lamps, lamp_visibility), surfel_radiosity, radiosity
    )


@jit_compile
def _compute_irradiance(links: Links, surfel_radiosity: Array, radiosity: Array) -> Array:
    """Return ΔE: (flashlight, lamps) × receivers."""
    irradiance = np.empty((2, len(links.shadow)), np.float32)
    for r in range(len(links.shadow)):
        flashlight, lamps = np.float32(0), np.float32(0)
        for link in range(links.starts[r], links.starts[r + 1]):
            surfel, occluded_patch = links.surfel[link], links.occluded_patch[link]
            flashlight += links.factor[link] * (surfel_radiosity[0, surfel] - radiosity[0, occluded_patch])
            lamps += links.factor[link] * (surfel_radiosity[1, surfel] - radiosity[1, occluded_patch])
        irradiance[0, r], irradiance[1, r] = flashlight, lamps - links.shadow[r]
    return irradiance


@jit_compile
def _compute_lamp_irradiance(room: Room, body: Body) -> tuple[Array, Array, Array]:
    """Return the lamps that light the body, their visibility from each surfel, and its irradiance."""
    points, normals, piece_count = body.points, body.normals, _LAMP_OFFSETS.shape[1]
    walls = select_occluders(room.walls, points[0], points[1])
    lamp_visibility, visibility = np.zeros((len(room.lamps), len(body.areas))), np.empty(len(body.areas))
    irradiance, is_visible = np.zeros(len(body.areas)), np.zeros(len(room.lamps), np.bool_)
    for k, (lamp_x, lamp_y, size_x, size_y, radiance) in enumerate(room.lamps):
        fill_visibility(
            walls, lamp_x, lamp_y, max(size_x, size_y), points[0], points[1], body.sizes, lamp_visibility[k]
        )
        is_visible[k], area = lamp_visibility[k].max() > 0, size_x * size_y / piece_count
        for piece in range(piece_count if is_visible[k] else 0):
            piece_x = lamp_x + size_x * _LAMP_OFFSETS[0, piece]
            piece_y = lamp_y + size_y * _LAMP_OFFSETS[1, piece]
            fill_visibility(
                walls, piece_x, piece_y, np.sqrt(area), points[0], points[1], body.sizes, visibility
            )
            for s in range(len(irradiance)):
                x, y, z = piece_x - points[0, s], piece_y - points[1, s], room.lookup.height - points[2, s]
                normal_offset = visibility[s] * max(
                    x * normals[0, s] + y * normals[1, s] + z * normals[2, s], 0.0
                )
                if body.visibility.shape[1]:
                    normal_offset *= get_self_visibility(body, s, x, y, z)
                distance2 = x * x + y * y + z * z
                irradiance[s] += (
                    radiance * normal_offset * z * area / (distance2 * (distance2 + area / np.pi))
                )
    return room.lamps[is_visible], lamp_visibility[is_visible], irradiance


@jit_compile
def _build_probes(room: Room, body: Body) -> tuple[Array, Array]:
    """Return the patches as receivers, subdivided near the body, and the patch index of each."""
    counts, piece_count = np.ones(len(room.patches), np.int64), _PROBE_OFFSETS.shape[1]
    for p in range(len(counts)):
        receiver = get_receiver(room.patches, p)
        if (receiver.x - body.x) ** 2 + (receiver.y - body.y) ** 2 < (
            body.radius + NEAR_DISTANCE * receiver.size
        ) ** 2:
            for s in range(len(body.areas)):
                x, y, z = get_surfel_offset(receiver, body, s)
                if x * x + y * y + z * z < (NEAR_DISTANCE * receiver.size) ** 2:
                    counts[p] = piece_count
    patch_of_probe = np.repeat(np.arange(len(counts)), counts)
    probes, piece = room.patches[patch_of_probe], 0
    for probe in range(len(probes)):
        p = patch_of_probe[probe]
        if counts[p] > 1:
            probes[probe, SIZE] /= np.sqrt(piece_count)
            for axis in range(3):
                probes[probe, axis] += _PROBE_OFFSETS[0, piece] * room.sides[p, 0, axis]
                probes[probe, axis] += _PROBE_OFFSETS[1, piece] * room.sides[p, 1, axis]
            piece = (piece + 1) % piece_count
    return probes, patch_of_probe


@jit_compile
def _build_links(room: Room, body: Body, receivers: Array, lamps: Array, lamp_visibility: Array) -> Links:
    count, areas = len(body.areas), body.areas
    capacity = len(receivers) * count + 1
    surfel, occluded_patch, factor = (
        np.empty(capacity, np.uint16),
        np.empty(capacity, np.uint16),
        np.empty(capacity, np.float32),
    )
    starts, shadow = np.zeros(len(receivers) + 1, np.uint32), np.zeros(len(receivers), np.float32)
    factors, steps, perimeter = np.empty(count), np.empty(count), np.zeros(count)
    wall_indices = np.empty(len(room.walls), np.int64)
    for r in range(len(receivers)):
        # Find the surfels that are visible from the receiver.
        receiver, first = get_receiver(receivers, r), np.uint64(starts[r])
        starts[r + 1] = last = first
        wall_count = find_candidate_walls(room.walls, receiver, body, wall_indices)
        if wall_count == FULLY_OCCLUDED:
            continue
        fill_visible_cosines(room.walls, wall_indices[:wall_count], receiver, body, factors)
        for s in range(count):
            surfel[last] = s
            last += np.uint64(factors[s] > 0)
        if last == first:
            continue

        # F. A surfel is modelled as a disc, whose form factor stays finite at any distance.
        for s in range(count):
            x, y, z = get_surfel_offset(receiver, body, s)
            factors[s] *= areas[s] / (np.pi * (x * x + y * y + z * z) + areas[s])
        for s in range(count if receiver.gloss > 0 else 0):
            x, y, z = get_surfel_offset(receiver, body, s)
            factors[s] *= 1 + compute_specular_ratio(receiver, x, y, z, 0.0)

        # Find what each surfel occludes: h, and the lamps.
        intersect_walls_behind(room.walls, wall_indices[:wall_count], receiver, body, steps, perimeter)
        for link in range(first, last):
            s = surfel[link]
            x, y, z = get_surfel_offset(receiver, body, s)
            if body.visibility.shape[1]:
                factors[s] *= get_self_visibility(body, s, -x, -y, -z)
            factor[link] = factors[s]
            occluded_patch[link] = find_patch_behind(room.lookup, receiver, x, y, z, steps[s], perimeter[s])
        starts[r + 1], shadow[r] = (
            last,
            compute_lamp_shadow(lamps, lamp_visibility, room.lookup.height, receiver, body, factors),
        )
    return Links(starts, surfel, occluded_patch, factor, shadow)


@jit_compile
def _build_gather_matrix(
    body: Body, probes: Array, links: Links, patch_of_probe: Array, patches: int
) -> Array:
    """Return G: patches × surfels. It is the reciprocal of F, with the probe as the disc."""
    count, areas = len(body.areas), body.areas
    gather, near = np.zeros((patches, count), np.float32), np.zeros((patches, count), np.float32)
    for probe, p in enumerate(patch_of_probe):
        receiver = get_receiver(probes, probe)
        for link in range(links.starts[probe], links.starts[probe + 1]):
            s = links.surfel[link]
            x, y, z = get_surfel_offset(receiver, body, s)
            pi_distance2 = np.pi * (x * x + y * y + z * z)
            proximity = receiver.size**2 / (pi_distance2 + receiver.size**2)
            factor = links.factor[link] * (pi_distance2 + areas[s]) / areas[s] * proximity
            gather[p, s] += factor
            near[p, s] += factor * proximity
    # A surfel's factors sum to too little because nearby patches are coarse, so those receive the deficit.
    # Scaling all of them would overstate the flashlight's spot.
    ones = np.ones(patches, np.float32)
    deficit = ((body.exposure - ones @ gather) / (ones @ near + 1e-12)).astype(np.float32)
    for p in range(patches):
        for s in range(count):
            # Clamp at zero where the deficit is negative.
            gather[p, s] = max(gather[p, s] + near[p, s] * deficit[s], np.float32(0))
    scale = (body.exposure / (ones @ gather + 1e-12)).astype(np.float32)
    for p in range(patches):
        for s in range(count):
            gather[p, s] *= scale[s]
    return gather


@jit_compile
def _merge_probe_links(links: Links, patch_of_probe: Array, patches: int) -> Links:
    """Return each patch's links: the mean over its probes. The factors are scaled in place."""
    starts, shadow = np.zeros(patches + 1, np.uint32), np.zeros(patches, np.float32)
    uncovered_count = np.zeros(patches, np.float32)
    for probe, p in enumerate(patch_of_probe):
        # A probe without a visible surfel is assumed to be under the body, and is excluded from the mean.
        uncovered_count[p] += links.starts[probe + 1] > links.starts[probe]
        starts[p + 1] = links.starts[probe + 1]
        shadow[p] += links.shadow[probe]
    for p in range(patches):
        if uncovered_count[p] > 1:
            shadow[p] /= uncovered_count[p]
            for link in range(starts[p], starts[p + 1]):
                links.factor[link] /= uncovered_count[p]
    return Links(starts, links.surfel, links.occluded_patch, links.factor, shadow)
