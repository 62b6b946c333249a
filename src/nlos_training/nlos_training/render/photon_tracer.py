"""A Monte Carlo light tracer for matte scenes under a flashlight: test data for models trained on radiosity.

It shares only the scene description with the fast renderer, and therefore intersects its own rays.
With T the transport operator of the scene with an object, and T₀ that of the empty scene, the change is

    L − L₀ = (I − T)⁻¹ (T − T₀) L₀.

Rays sampled from L₀ toward the object estimate (T − T₀) L₀: each hit starts a positive path that the object
reflects, and a negative path from the point behind it. The noise is thus relative to the change, not to L.
"""

# ruff: noqa: NPY002 (in compiled code, np.random is numba's own generator)

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.surfaces import count_surfaces, get_surface_normals, get_wall_points
from nlos_training.render.interior import Spot
from nlos_training.render.jit import jit_compile, jit_inline
from nlos_training.render.placement import Placement
from nlos_training.render.scene import Scene
from nlos_training.render.shapes import load_unit_mesh

TEXELS_PER_WIDTH = 28
# Reflections in the empty scene that are stored as the samples of L₀.
SOURCE_COUNT = 1_000_000
EPSILON_M, FAR_M = 1e-6, 1e9

type Vector = tuple[float, float, float]


class TracedRoom(NamedTuple):
    walls: Array  # a row for each: start x, start y, direction x, direction y, length
    normals: Array  # of each surface
    height: float
    origin: Array  # x and y of the first texel of floor and ceiling
    texel_size: float
    albedo: Array  # surfaces × texels × texels


class TracedObject(NamedTuple):
    triangles: Array  # a row for each: a vertex, two edges and the normal
    centre: Array  # of the bounding sphere
    radius: float
    albedo: float


NO_OBJECT = TracedObject(np.zeros((0, 4, 3)), np.zeros(3), 0.0, 0.0)


class PhotonTracer:
    """Radiance is in arbitrary units, on the texels of `room.albedo`."""

    def __init__(self, scene: Scene, spot: Spot, photon_count: int, rng: np.random.Generator) -> None:
        self.room = room = _build_room(scene)
        self._sources, irradiance = np.zeros((SOURCE_COUNT, 4)), np.zeros_like(room.albedo)
        directions = _sample_spot_directions(spot, SOURCE_COUNT, rng)
        seed = int(rng.integers(2**31))
        reflection_count = _emit_photons(
            room, NO_OBJECT, spot.position, directions, photon_count, seed, irradiance, self._sources
        )
        self._sources = self._sources[:reflection_count]
        self._source_power = reflection_count / len(self._sources)
        self.empty_radiance: Array = irradiance * room.albedo

    def render_change(self, placement: Placement, rays_per_steradian: float, seed: int) -> Array:
        """Return the radiance that `placement` adds. It must be outside the flashlight's direct beam."""
        mesh = load_unit_mesh(placement.shape, placement.file, placement.pose)
        first, second, third = placement.transform_points(np.array(mesh.triangles)).swapaxes(0, 1)
        normals = np.cross(second - first, third - first)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        traced_object = TracedObject(
            np.stack([first, second - first, third - first, normals], 1),
            np.append(placement.xy, placement.size[2] / 2),
            float(np.linalg.norm(placement.size)) / 2,
            float(placement.reflectance.mean()),
        )
        irradiance = _trace_change(self.room, traced_object, self._sources, float(rays_per_steradian), seed)
        return np.asarray(irradiance * self.room.albedo * self._source_power, np.float32)

    def find_texels(self, points: Array, surfaces: Array) -> Array:
        """Return the flat texel index of each point on its surface."""
        return np.ravel_multi_index(
            (surfaces, *_locate_texels(self.room, points, surfaces)), self.room.albedo.shape
        )


def _build_room(scene: Scene) -> TracedRoom:
    plan, texel_size = scene.plan, scene.corner.width / TEXELS_PER_WIDTH
    vertices = plan.walls.reshape(-1, 2)
    origin = np.floor(vertices.min(0) / texel_size) * texel_size
    size = int(max(*(vertices.max(0) - origin), *plan.lengths, plan.height) / texel_size) + 2
    albedo = np.repeat(scene.reflectance, size**2).reshape(-1, size, size)
    distance, height = (np.indices((size, size)).reshape(2, -1) + 0.5) * texel_size
    for surface in range(1, count_surfaces(plan) - 1):
        points = get_wall_points(plan, surface, distance, height)
        albedo[surface].flat = scene.get_reflectance(points, np.full(size**2, surface))
    walls = np.column_stack([plan.walls[:, 0], plan.directions, plan.lengths])
    return TracedRoom(walls, get_surface_normals(plan), float(plan.height), origin, texel_size, albedo)


def _sample_spot_directions(spot: Spot, count: int, rng: np.random.Generator) -> Array:
    """Return up to `count` unit vectors, distributed as the spot's intensity, by rejection sampling."""
    cosine = rng.uniform(np.cos(spot.half_angle), 1, (count, 1))
    tangent = np.cross(spot.direction, rng.standard_normal((count, 3)))
    tangent *= np.sqrt(1 - cosine**2) / np.linalg.norm(tangent, axis=1, keepdims=True)
    directions: Array = cosine * spot.direction + tangent
    return np.asarray(directions[rng.random(count) < spot.compute_intensity(directions)])


@jit_inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit_inline
def _add_scaled(a: Vector, scale: float, b: Vector) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@jit_inline
def _to_vector(row: Array) -> Vector:
    return row[0], row[1], row[2]


@jit_compile
def _sample_direction(axis: Vector, cosine: float) -> Vector:
    """Return a unit vector with this `cosine` to `axis`, at a uniformly random azimuth."""
    tangent = _cross(axis, (1.0, 0.0, 0.0) if abs(axis[0]) < 0.7 else (0.0, 1.0, 0.0))
    scale = np.sqrt(max(1 - cosine**2, 0.0) / _dot(tangent, tangent))
    azimuth = 2 * np.pi * np.random.random()
    direction = _add_scaled(
        (cosine * axis[0], cosine * axis[1], cosine * axis[2]), scale * np.cos(azimuth), tangent
    )
    return _add_scaled(direction, scale * np.sin(azimuth), _cross(axis, tangent))


@jit_inline
def _intersect_room(room: TracedRoom, origin: Vector, direction: Vector) -> tuple[float, int]:
    """Return the distance to the first surface, and its index."""
    is_upward = direction[2] > 0
    distance = (room.height - origin[2] if is_upward else origin[2]) / (abs(direction[2]) + 1e-12)
    surface = len(room.normals) - 1 if is_upward else 0
    for index in range(len(room.walls)):
        wall = room.walls[index]
        x, y, approach = (
            origin[0] - wall[0],
            origin[1] - wall[1],
            direction[0] * wall[3] - direction[1] * wall[2],
        )
        if approach > 1e-12:
            step = (y * wall[2] - x * wall[3]) / approach
            along = (x + step * direction[0]) * wall[2] + (y + step * direction[1]) * wall[3]
            if -EPSILON_M < step < distance and -EPSILON_M < along < wall[4] + EPSILON_M:
                distance, surface = step, index + 1
    return distance, surface


@jit_inline
def _intersect_object(traced_object: TracedObject, origin: Vector, direction: Vector) -> tuple[float, int]:
    """Return the distance to the first front face, or FAR_M, and its index (Möller and Trumbore)."""
    distance, face = FAR_M, 0
    moment = _cross(_add_scaled(origin, -1.0, _to_vector(traced_object.centre)), direction)
    if _dot(moment, moment) >= traced_object.radius**2:
        return distance, face
    for index in range(len(traced_object.triangles)):
        triangle = traced_object.triangles[index]
        edge_u, edge_v = _to_vector(triangle[1]), _to_vector(triangle[2])
        offset = _add_scaled(origin, -1.0, _to_vector(triangle[0]))
        p, q = _cross(direction, edge_v), _cross(offset, edge_u)
        determinant, u, v = _dot(edge_u, p), _dot(offset, p), _dot(direction, q)
        if determinant > 1e-15 and u >= 0 and v >= 0 and u + v <= determinant:
            step = _dot(edge_v, q) / determinant
            if EPSILON_M < step < distance:
                distance, face = step, index
    return distance, face


@jit_inline
def _locate_texel(room: TracedRoom, point: Vector, surface: int) -> tuple[int, int]:
    u, v = point[0] - room.origin[0], point[1] - room.origin[1]
    if 0 < surface <= len(room.walls):
        wall = room.walls[surface - 1]
        u, v = (point[0] - wall[0]) * wall[2] + (point[1] - wall[1]) * wall[3], point[2]
    last = room.albedo.shape[1] - 1.0
    return int(min(max(u / room.texel_size, 0.0), last)), int(min(max(v / room.texel_size, 0.0), last))


@jit_compile
def _locate_texels(room: TracedRoom, points: Array, surfaces: Array) -> Array:
    texels = np.empty((2, len(points)), np.int64)
    for i in range(len(points)):
        texels[0, i], texels[1, i] = _locate_texel(room, _to_vector(points[i]), surfaces[i])
    return texels


@jit_compile
def _trace_path(
    room: TracedRoom,
    traced_object: TracedObject,
    point: Vector,
    direction: Vector,
    power: float,
    irradiance: Array,
    sources: Array,
    reflection_count: int,
) -> int:
    """Add a path to `irradiance`, and its reflections to `sources` while they fit. Return the new count."""
    while True:
        distance, surface = _intersect_room(room, point, direction)
        object_distance, face = _intersect_object(traced_object, point, direction)
        point = _add_scaled(point, min(distance, object_distance), direction)
        if object_distance < distance:
            albedo, normal = traced_object.albedo, _to_vector(traced_object.triangles[face, 3])
        else:
            u, v = _locate_texel(room, point, surface)
            irradiance[surface, u, v] += power
            albedo, normal = room.albedo[surface, u, v], _to_vector(room.normals[surface])
        roulette = np.random.random()
        if roulette >= albedo:
            return reflection_count
        if reflection_count < len(sources):
            row = sources[reflection_count]
            row[0], row[1], row[2], row[3] = point[0], point[1], point[2], surface
        reflection_count += 1
        # Given survival, roulette / albedo is uniform, so its root gives a cosine-weighted direction.
        direction = _sample_direction(normal, np.sqrt(roulette / albedo))


@jit_compile
def _emit_photons(
    room: TracedRoom,
    no_object: TracedObject,
    origin: Array,
    directions: Array,
    count: int,
    seed: int,
    irradiance: Array,
    sources: Array,
) -> int:
    np.random.seed(seed)
    reflection_count = 0
    for photon in range(count):
        direction = _to_vector(directions[photon % len(directions)])
        reflection_count = _trace_path(
            room, no_object, _to_vector(origin), direction, 1.0, irradiance, sources, reflection_count
        )
    return reflection_count


@jit_compile
def _trace_change(
    room: TracedRoom, traced_object: TracedObject, sources: Array, rays_per_steradian: float, seed: int
) -> Array:
    """Return the change of irradiance, for sources of unit power."""
    np.random.seed(seed)
    irradiance, count = np.zeros_like(room.albedo), len(sources)
    for source in sources:
        origin, normal = _to_vector(source), _to_vector(room.normals[int(source[3])])
        offset = _add_scaled(_to_vector(traced_object.centre), -1.0, origin)
        distance2, radius2 = _dot(offset, offset) + 1e-18, traced_object.radius**2
        axis = _add_scaled((0.0, 0.0, 0.0), distance2**-0.5, offset)
        # Sample the cone around the bounding sphere uniformly; from inside the sphere, all directions.
        min_cosine = np.sqrt(1 - radius2 / distance2) if distance2 > radius2 else -1.0
        for _ in range(int(2 * np.pi * (1 - min_cosine) * rays_per_steradian + np.random.random())):
            direction = _sample_direction(axis, np.random.uniform(min_cosine, 1.0))
            power = _dot(direction, normal) / (np.pi * rays_per_steradian)
            if power <= 0:
                continue
            distance = _intersect_room(room, origin, direction)[0]
            if _intersect_object(traced_object, origin, direction)[0] < distance:
                _trace_path(room, traced_object, origin, direction, power, irradiance, sources, count)
                # Start the negative path just before the surface behind the object, which it then hits.
                behind = _add_scaled(origin, distance - EPSILON_M / 2, direction)
                _trace_path(room, traced_object, behind, direction, -power, irradiance, sources, count)
    return irradiance
