"""Primary rays of a camera in a building: the surface that each hits, and its reflectance there."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import CEILING, FLOOR, NOTHING
from nlos_training.render.jit import jit_compile, jit_inline

# The nearest wall is looked up by bearing. The bearings are much finer than a pixel.
BEARING_COUNT = 16384
MAX_RANGE_M = 20.0
FLOOR_TILE_M, WALL_SECTION_M = 0.5, 0.9
SKIRTING_HEIGHT_M, SKIRTING_FACTOR, DOOR_HEIGHT_M = 0.1, 0.5, 2.0
POSTER_BOTTOM_M, POSTER_TOP_M = 0.9, 1.5
TEXTURE_SCALES_M = (0.05, 0.23)
# Side of the periodic lookup tables in `Materials`. A power of two.
TABLE_SIZE = 64


class Materials(NamedTuple):
    """Base reflectances, and periodic tables of factors that multiply them."""

    floor_reflectance: float
    wall_reflectance: float
    tile_factors: Array
    section_factors: Array
    poster_factors: Array
    texture: Array  # zero-mean value noise


class RayScene(NamedTuple):
    """The geometry around one camera position."""

    walls: Array
    directions: Array
    height: float
    nearest_walls: Array  # from `find_nearest_walls`
    boxes: Array  # rows of x, y, cos(yaw), sin(yaw), half length, half width, height, reflectance
    lamps: Array  # rows as in `Interior.lamps`


class Hits(NamedTuple):
    """One entry per ray. A box is lit like the floor below it, so its `surfaces` entry is FLOOR."""

    surfaces: Array  # wall index, FLOOR, CEILING or NOTHING
    face_ids: Array  # as `surfaces`, with one value below NOTHING for each face of a box
    coordinates: Array  # (u, v) as defined by `Texels`
    depths: Array  # along the optical axis
    distances: Array  # horizontal
    reflectances: Array
    emissions: Array


def sample_materials(floor: float, wall: float, has_texture: bool, rng: np.random.Generator) -> Materials:
    shape = TABLE_SIZE, TABLE_SIZE
    tiles, sections = rng.lognormal(0, 0.08, shape), rng.lognormal(0, 0.02, shape)
    sections = np.where(rng.random(shape) < 0.12, rng.uniform(0.5, 0.9, shape), sections)
    posters = np.where(has_texture & (rng.random(shape) < 0.2), rng.uniform(0.25, 1.15, shape), 1)
    return Materials(floor, wall, tiles, sections, posters, has_texture * rng.uniform(-0.15, 0.15, shape))


@jit_inline
def _get_bearing_index(x: float, y: float) -> int:
    """A counter-clockwise pseudo-angle on the unit diamond, which is faster than arctan2."""
    rise = y / (abs(x) + abs(y) + 1e-30)
    return min(int((1 + rise if x >= 0 else 3 - rise) * (BEARING_COUNT / 4)), BEARING_COUNT - 1)


@jit_compile
def find_nearest_walls(walls: Array, candidates: Array, origin: Array) -> Array:
    """For each bearing from `origin`, the index of the first wall among `candidates`, or NOTHING."""
    nearest, inverse_distances = np.full(BEARING_COUNT, NOTHING, np.int32), np.zeros(BEARING_COUNT)
    for wall in candidates:
        start_x, start_y = walls[wall, 0, 0] - origin[0], walls[wall, 0, 1] - origin[1]
        end_x, end_y = walls[wall, 1, 0] - origin[0], walls[wall, 1, 1] - origin[1]
        area = start_x * end_y - start_y * end_x
        if area <= 1e-9:
            continue
        first = _get_bearing_index(start_x, start_y)
        for step in range((_get_bearing_index(end_x, end_y) - first) % BEARING_COUNT + 1):
            bearing = (first + step) & (BEARING_COUNT - 1)
            pseudo_angle = (bearing + 0.5) * (4 / BEARING_COUNT)
            y = pseudo_angle - 1 if pseudo_angle < 2 else 3 - pseudo_angle
            x = 1 - abs(y) if pseudo_angle < 2 else abs(y) - 1
            inverse_distance = (x * (end_y - start_y) - y * (end_x - start_x)) / area
            if inverse_distance > inverse_distances[bearing]:
                nearest[bearing], inverse_distances[bearing] = wall, inverse_distance
    return nearest


@jit_compile
def trace_rays(scene: RayScene, materials: Materials, pose: Array, rays: Array, pixel_angle: float) -> Hits:
    """`rays` are (x, y) at z = 1 in the optical frame. Textures are filtered to `pixel_angle` radians."""
    count = len(rays)
    surfaces, face_ids = np.full(count, NOTHING, np.int32), np.full(count, NOTHING, np.int32)
    depths, distances = np.full(count, MAX_RANGE_M, np.float32), np.full(count, MAX_RANGE_M, np.float32)
    reflectances, emissions = np.zeros(count, np.float32), np.zeros(count, np.float32)
    coordinates = np.zeros((count, 2))
    origin_x, origin_y, origin_z = pose[0, 3], pose[1, 3], pose[2, 3]
    for i in range(count):
        x = pose[0, 0] * rays[i, 0] + pose[0, 1] * rays[i, 1] + pose[0, 2]
        y = pose[1, 0] * rays[i, 0] + pose[1, 1] * rays[i, 1] + pose[1, 2]
        z = pose[2, 0] * rays[i, 0] + pose[2, 1] * rays[i, 1] + pose[2, 2]
        inverse_z = 1 / (abs(z) + 1e-12)
        depth = (origin_z if z < 0 else scene.height - origin_z) * inverse_z
        surface = FLOOR if z < 0 else CEILING
        wall, along, obliquity = scene.nearest_walls[_get_bearing_index(x, y)], 0.0, 0.0
        if wall != NOTHING:
            tangent_x, tangent_y = scene.directions[wall, 0], scene.directions[wall, 1]
            start_x, start_y = scene.walls[wall, 0, 0] - origin_x, scene.walls[wall, 0, 1] - origin_y
            obliquity = 1 / max(x * tangent_y - y * tangent_x, 1e-12)
            wall_depth = (start_x * tangent_y - start_y * tangent_x) * obliquity
            if wall_depth < depth:
                depth, surface = wall_depth, wall
                along = (depth * x - start_x) * tangent_x + (depth * y - start_y) * tangent_y
        depth, box, axis = _intersect_boxes(scene.boxes, origin_x, origin_y, origin_z, x, y, z, depth)
        distance = depth * np.sqrt(x * x + y * y)
        if distance >= MAX_RANGE_M:
            continue
        u, v, hit_z = origin_x + depth * x, origin_y + depth * y, origin_z + depth * z
        face_id, footprint = surface, depth * pixel_angle
        if box >= 0:
            surface, face_id = FLOOR, NOTHING - 1 - 3 * box - axis
            texture = _sample_texture(materials.texture, u + hit_z, v + hit_z, 2 * footprint)
            reflectance = scene.boxes[box, 7] * (0.55, 0.7, 1.1)[axis] * (1 + texture)
        elif surface >= 0:
            u, v = along, hit_z
            reflectance = _get_wall_reflectance(materials, wall, u, v, footprint * obliquity, footprint)
        else:
            width_x, width_y = footprint * (1 + abs(x) * inverse_z), footprint * (1 + abs(y) * inverse_z)
            if surface == FLOOR:
                reflectance = _get_floor_reflectance(materials, u, v, width_x, width_y)
            else:
                reflectance = materials.wall_reflectance
                emissions[i] = _get_lamp_radiance(scene.lamps, u, v, width_x, width_y)
        surfaces[i], face_ids[i], depths[i], distances[i] = surface, face_id, depth, distance
        coordinates[i, 0], coordinates[i, 1], reflectances[i] = u, v, reflectance
    return Hits(surfaces, face_ids, coordinates, depths, distances, reflectances, emissions)


@jit_inline
def _intersect_boxes(
    boxes: Array, start_x: float, start_y: float, start_z: float, x: float, y: float, z: float, depth: float
) -> tuple[float, int, int]:
    """Slab test. Returns the depth, index (-1 if none) and face axis of the first box before `depth`."""
    nearest, axis = -1, 0
    for box in range(len(boxes)):
        offset_x, offset_y = start_x - boxes[box, 0], start_y - boxes[box, 1]
        if (offset_x * y - offset_y * x) ** 2 > (boxes[box, 4] ** 2 + boxes[box, 5] ** 2) * (x * x + y * y):
            continue
        cos, sin, half_height = boxes[box, 2], boxes[box, 3], boxes[box, 6] / 2
        near_x, far_x = _intersect_slab(cos * offset_x + sin * offset_y, cos * x + sin * y, boxes[box, 4])
        near_y, far_y = _intersect_slab(cos * offset_y - sin * offset_x, cos * y - sin * x, boxes[box, 5])
        near_z, far_z = _intersect_slab(start_z - half_height, z, half_height)
        near = max(near_x, near_y, near_z)
        if 0 < near < min(far_x, far_y, far_z, depth):
            depth, nearest, axis = near, box, 0 if near == near_x else 1 if near == near_y else 2
    return depth, nearest, axis


@jit_inline
def _intersect_slab(start: float, direction: float, half_width: float) -> tuple[float, float]:
    inverse = 1 / (direction if abs(direction) > 1e-12 else 1e-12)
    return -start * inverse - half_width * abs(inverse), -start * inverse + half_width * abs(inverse)


@jit_inline
def _get_lamp_radiance(lamps: Array, x: float, y: float, width_x: float, width_y: float) -> float:
    radiance = 0.0
    for lamp in range(len(lamps)):
        coverage_x = _compute_overlap(x - lamps[lamp, 0], lamps[lamp, 2], width_x)
        if coverage_x > 0:
            coverage_y = _compute_overlap(y - lamps[lamp, 1], lamps[lamp, 3], width_y)
            radiance += lamps[lamp, 4] * coverage_x * coverage_y
    return radiance


@jit_inline
def _get_floor_reflectance(materials: Materials, x: float, y: float, width_x: float, width_y: float) -> float:
    i, next_i, u = _find_tile_joint(x, width_x, FLOOR_TILE_M)
    j, next_j, v = _find_tile_joint(y, width_y, FLOOR_TILE_M)
    tiles = materials.tile_factors
    lower = (1 - u) * tiles[i, j] + u * tiles[next_i, j]
    upper = (1 - u) * tiles[i, next_j] + u * tiles[next_i, next_j]
    factor: float = (1 - v) * lower + v * upper
    texture = _sample_texture(materials.texture, x, y, max(width_x, width_y))
    return materials.floor_reflectance * factor * (1 + texture)


@jit_inline
def _get_wall_reflectance(
    materials: Materials, wall: int, along: float, z: float, width_along: float, width_z: float
) -> float:
    row = wall % TABLE_SIZE
    i, next_i, u = _find_tile_joint(along, width_along, WALL_SECTION_M)
    section: float = (1 - u) * materials.section_factors[row, i] + u * materials.section_factors[row, next_i]
    poster: float = (1 - u) * materials.poster_factors[row, i] + u * materials.poster_factors[row, next_i]
    on_poster = _filter_step(z - POSTER_BOTTOM_M, width_z) - _filter_step(z - POSTER_TOP_M, width_z)
    factor = section + _filter_step(z - DOOR_HEIGHT_M, width_z) * (1 - section)
    factor *= 1 + on_poster * (poster - 1)
    factor = SKIRTING_FACTOR + _filter_step(z - SKIRTING_HEIGHT_M, width_z) * (factor - SKIRTING_FACTOR)
    texture = _sample_texture(materials.texture, along + row, z, max(width_along, width_z))
    return materials.wall_reflectance * factor * (1 + 0.3 * texture)


@jit_inline
def _sample_texture(texture: Array, u: float, v: float, footprint: float) -> float:
    """Bilinear value noise. An octave fades out as `footprint` approaches its scale, to prevent aliasing."""
    total = 0.0
    for scale in TEXTURE_SCALES_M:
        if footprint < scale:
            i, next_i, s = _find_tile_joint(u, scale, scale)
            j, next_j, t = _find_tile_joint(v, scale, scale)
            lower = (1 - s) * texture[i, j] + s * texture[next_i, j]
            upper = (1 - s) * texture[i, next_j] + s * texture[next_i, next_j]
            total += (1 - footprint / scale) * ((1 - t) * lower + t * upper)
    return total


@jit_inline
def _find_tile_joint(position: float, footprint: float, tile_size: float) -> tuple[int, int, float]:
    """Table indices of the two tiles at the nearest joint, and the footprint's fraction on the second."""
    joint = int(np.floor(position / tile_size + 0.5))
    fraction = _filter_step(position - joint * tile_size, min(footprint, tile_size))
    return (joint - 1) & (TABLE_SIZE - 1), joint & (TABLE_SIZE - 1), fraction


@jit_inline
def _compute_overlap(offset: float, size: float, footprint: float) -> float:
    return _filter_step(offset + size / 2, footprint) - _filter_step(offset - size / 2, footprint)


@jit_inline
def _filter_step(offset: float, width: float) -> float:
    """The unit step function, box-filtered over `width`."""
    return min(max(0.5 + offset / (width + 1e-9), 0.0), 1.0)
