"""Object shapes as meshes of unit size: x and y from -0.5 to 0.5, z from 0 to 1.

To add a shape, add a function to `SHAPES` and its name to `Shape` in the site file's schema.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from trimesh import Trimesh, creation

from nlos_perception.errors import NlosError

MAX_FACES = 50_000
MAX_MESH_BYTES = 50 << 20
# The number of body proportions and strides of `person`; other shapes have one pose.
POSE_COUNT = 8


def _build_convex_hull(points: ArrayLike) -> Trimesh:
    hull: Trimesh = Trimesh(np.asarray(points)).convex_hull
    return hull


def _build_pyramid(_: np.random.Generator) -> Trimesh:
    return _build_convex_hull([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0), (0, 0, 1)])


def _build_person(rng: np.random.Generator) -> Trimesh:
    """Return a person who faces +x, in units of their depth, width and height."""

    def build_limb(start: tuple[float, ...], end: tuple[float, ...], depth: float, width: float) -> Trimesh:
        angles = np.linspace(0, 2 * np.pi, 10, endpoint=False)
        section = np.c_[depth * np.cos(angles), width * np.sin(angles), 0 * angles]
        return _build_convex_hull(np.vstack([section + start, section + end]))

    hip_height, shoulder_height, bulk = rng.uniform(0.45, 0.52), rng.uniform(0.8, 0.86), rng.random()
    chest_width, leg_width, stride = (
        0.34 + 0.15 * bulk,
        0.15 + 0.07 * bulk,
        rng.uniform(-0.2, 0.2) * (1 - bulk),
    )
    head = creation.icosphere(1).apply_scale([0.34, 0.19, (1 - shoulder_height) / 2 + 0.005])
    # Above bulk 0.5, a coat extends the torso toward the knee.
    hem_height = hip_height - 0.4 * max(bulk - 0.5, 0)
    parts = [
        build_limb((0, 0, hem_height), (0, 0, shoulder_height), 0.42 + 0.08 * bulk, chest_width),
        head.apply_translation([0, 0, (1 + shoulder_height) / 2 - 0.005]),
    ]
    for side in (-1, 1):
        parts.append(
            build_limb(
                (side * stride, side * 0.22, 0), (0, side * 0.21, hip_height), 1.7 * leg_width, leg_width
            )
        )
        parts.append(
            build_limb(
                (-side * stride, side * 0.42, hip_height - 0.04),
                (0, side * 0.41, shoulder_height - 0.01),
                0.15,
                0.09,
            )
        )
    return Trimesh(
        **trimesh.triangles.to_kwargs(np.concatenate([part.triangles for part in parts])), process=False
    )


SHAPES: dict[str, Callable[[np.random.Generator], Trimesh]] = {
    "box": lambda _: creation.box(),
    "pyramid": _build_pyramid,
    "cylinder": lambda _: creation.cylinder(radius=0.5, height=1, sections=24),
    "person": _build_person,
}


@cache
def load_unit_mesh(shape: str, file: str | None = None, pose: int = 0) -> Trimesh:
    mesh = _read_mesh(Path(file)) if file else SHAPES[shape](np.random.default_rng(pose))
    low, high = mesh.bounds
    return Trimesh((mesh.vertices - low) / (high - low) - [0.5, 0.5, 0], mesh.faces, process=False)


def _read_mesh(path: Path) -> Trimesh:
    if path.suffix.lower() not in (".obj", ".stl"):
        raise NlosError(f"{path}: expected a mesh as .obj or .stl")
    if path.stat().st_size > MAX_MESH_BYTES:
        raise NlosError(f"{path}: larger than {MAX_MESH_BYTES >> 20} MB; simplify the mesh")
    try:
        mesh = trimesh.load_mesh(path, skip_materials=True)
    except (ValueError, IndexError) as error:
        raise NlosError(f"{path}: not a readable mesh ({error})") from None
    if not 0 < len(mesh.faces) <= MAX_FACES or not (mesh.extents > 0).all():
        raise NlosError(f"{path}: expected a solid with 1 to {MAX_FACES} faces; it has {len(mesh.faces)}")
    mesh.merge_vertices(merge_tex=True, merge_norm=True)
    mesh.fix_normals(multibody=True)
    return mesh
