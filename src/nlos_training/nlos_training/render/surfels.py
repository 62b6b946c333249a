"""Approximates a mesh by a few hundred surfels, with a table of self-occlusion by direction."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.cluster.vq import vq
from trimesh.sample import sample_surface

from nlos_perception.arrays import Array
from nlos_training.render.jit import jit_compile, jit_inline
from nlos_training.render.shapes import load_unit_mesh

# Directions are binned on the six faces of a cube, this many along each edge.
BINS_PER_EDGE = 6
SAMPLES_PER_SURFEL, RAYS_PER_SURFEL = 100, 6


@dataclass(frozen=True)
class Surfels:
    """In the unit mesh's frame. `areas` are normals times area; `exposure` is the mean of `visibility`."""

    points: Array
    areas: Array
    visibility: Array
    exposure: Array


@jit_inline
def get_direction_bin(x: float, y: float, z: float) -> int:
    if abs(x) >= abs(y) and abs(x) >= abs(z):
        face, major, u, v = 0, x, y, z
    elif abs(y) >= abs(z):
        face, major, u, v = 2, y, x, z
    else:
        face, major, u, v = 4, z, x, y
    scale = 0.4999 * BINS_PER_EDGE / abs(major)
    return ((face + (major < 0)) * BINS_PER_EDGE + int(u * scale + BINS_PER_EDGE / 2)) * BINS_PER_EDGE + int(
        v * scale + BINS_PER_EDGE / 2
    )


@cache
def build_surfels(shape: str, file: str | None, pose: int, size: tuple[float, ...], count: int) -> Surfels:
    """Return about `count` surfels, of equal area when the mesh is scaled to `size`."""
    mesh = load_unit_mesh(shape, file, pose)
    scaled = mesh.copy().apply_scale(size)
    weights = scaled.area_faces * (mesh.triangles_center[:, 2] > 1e-6)  # the underside is never lit
    points, faces = sample_surface(scaled, count * SAMPLES_PER_SURFEL, face_weight=weights, seed=0)[:2]
    areas = scaled.face_normals[faces] * weights.sum() / len(points)

    # Lloyd's clustering by position and normal, so that no surfel straddles an edge.
    descriptors = np.c_[points, 1.5 * np.sqrt(weights.sum() / count) * scaled.face_normals[faces]]
    centres = descriptors[:count]
    for _ in range(12):
        cluster = np.unique(vq(descriptors, centres)[0], return_inverse=True)[1]
        centres = _sum_clusters(descriptors, cluster) / np.bincount(cluster)[:, None]
    unit_points, unit_areas = centres[:, :3] / size, _sum_clusters(areas, cluster) * size / np.prod(size)
    if mesh.is_convex:
        return Surfels(unit_points, unit_areas, np.ones((len(centres), 0), np.float32), np.ones(len(centres)))

    origins = np.array(
        [np.resize(np.flatnonzero(cluster == i), RAYS_PER_SURFEL) for i in range(len(centres))]
    )
    normals = mesh.face_normals[faces][origins]
    directions = _compute_bin_directions()
    visibility = _compute_self_visibility(
        points[origins] / size + 1e-4 * normals, normals, directions, np.array(mesh.triangles)
    )
    weight = np.maximum(unit_areas @ directions.T, 0) / np.linalg.norm(directions, axis=1) ** 4
    return Surfels(unit_points, unit_areas, visibility, (visibility * weight).sum(1) / weight.sum(1))


def _sum_clusters(values: Array, cluster: Array) -> Array:
    return np.stack([np.bincount(cluster, column) for column in values.T], 1)


def _compute_bin_directions() -> Array:
    """Return the centre of each bin of `get_direction_bin`, on the cube's surface."""
    u, v = ((np.mgrid[:BINS_PER_EDGE, :BINS_PER_EDGE] + 0.5) * 2 / BINS_PER_EDGE - 1).reshape(2, -1)
    return np.concatenate([np.insert(np.c_[u, v], axis, sign, 1) for axis in range(3) for sign in (1, -1)])


@jit_compile
def _compute_self_visibility(origins: Array, normals: Array, directions: Array, triangles: Array) -> Array:
    """Return surfels × directions: the fraction of rays that do not hit the mesh."""
    visibility = np.empty((len(origins), len(directions)), np.float32)
    for d, direction in enumerate(directions):
        # Barycentric coordinates and distance of a ray's hit are affine in the ray's origin.
        affine_maps = np.zeros((len(triangles), 3, 3))
        for t, (a, b, c) in enumerate(triangles):
            normal = np.cross(b - a, c - a)
            volume = (normal * direction).sum() + 1e-20
            affine_maps[t, 0], affine_maps[t, 1] = (
                np.cross(c - a, direction) / volume,
                np.cross(direction, b - a) / volume,
            )
            affine_maps[t, 2] = -normal / volume
        for s in range(len(origins)):
            facing_count, free_count = 0, 0
            for origin, normal in zip(origins[s], normals[s]):  # noqa: B905 (numba's zip has no `strict`)
                if (normal * direction).sum() > 0:
                    facing_count += 1
                    free_count += not _intersects_mesh(origin, triangles, affine_maps)
            visibility[s, d] = free_count / facing_count if facing_count else -1
    # Bins at a surfel's horizon have no rays, and take its mean.
    for s in range(len(origins)):
        is_sampled = visibility[s] >= 0
        visibility[s] = np.where(is_sampled, visibility[s], visibility[s][is_sampled].mean())
    return visibility


@jit_inline
def _intersects_mesh(origin: Array, triangles: Array, affine_maps: Array) -> bool:
    for t in range(len(triangles)):
        x, y, z = (
            origin[0] - triangles[t, 0, 0],
            origin[1] - triangles[t, 0, 1],
            origin[2] - triangles[t, 0, 2],
        )
        u = affine_maps[t, 0, 0] * x + affine_maps[t, 0, 1] * y + affine_maps[t, 0, 2] * z
        v = affine_maps[t, 1, 0] * x + affine_maps[t, 1, 1] * y + affine_maps[t, 1, 2] * z
        if (
            u >= 0
            and v >= 0
            and u + v <= 1
            and affine_maps[t, 2, 0] * x + affine_maps[t, 2, 1] * y + affine_maps[t, 2, 2] * z > 0
        ):
            return True
    return False
