"""Renders a `Scene` with Blender's Cycles, in a worker process that has its own Python environment."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.surfaces import CEILING, FLOOR, get_surface_normals, get_wall_points
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_training.machine import count_cores
from nlos_training.render.outlines import build_floor_polygon
from nlos_training.render.placement import BAND_HEIGHTS, Placement
from nlos_training.render.scene import Scene
from nlos_training.render.shapes import load_unit_mesh

PYTHON_VARIABLE = "NLOS_BLENDER_PYTHON"
# The rendered image just covers the cells, with about this many pixels.
PIXEL_COUNT = 96 * 96
SAMPLES_PER_CELL_SIDE = 8
# Cells further from the optical axis than this, in focal lengths, are outside any camera's view.
MAX_NORMALIZED_COORDINATE = 2.0
# Offset of panels, lamps and objects from their surface, against z-fighting.
SURFACE_OFFSET_M = 2e-4
# All surfaces are grey, so the flashlight and the lamps can use two colour channels of one image.
RED, GREEN, WHITE = (1, 0, 0), (0, 1, 0), (1, 1, 1)

type Json = dict[str, Any]


@dataclass(frozen=True)
class Rendering:
    """Radiance as in a `Batch`. `report` holds the timing, and settings read back from Blender."""

    empty: Array
    change: Array
    report: Json


def find_blender_python() -> Path:
    default = Path(sys.prefix).with_name(".venv-blender") / "bin/python"
    python = Path(os.environ.get(PYTHON_VARIABLE) or default).expanduser()
    if not python.is_file():
        raise NlosError(
            f"no Blender at {python}: run `make blender`, or set {PYTHON_VARIABLE} to a Python with bpy"
        )
    return python


def run_worker(job: Json) -> tuple[Array, Json]:
    """Run cycles_worker.py on `job`, and return its RGB images and its report."""
    # The ROS wheels' bootstrap variables apply to this Python only.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("_ROS_WHEELS")}
    with tempfile.TemporaryDirectory() as directory:
        job_text = json.dumps(job | {"threads": count_cores()}, default=lambda array: array.tolist())
        Path(directory, "job.json").write_text(job_text)
        command = [
            str(find_blender_python()),
            "-I",
            str(Path(__file__).with_name("cycles_worker.py")),
            directory,
        ]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if process.returncode:
            last_line = (process.stderr.strip().splitlines() or [f"exit status {process.returncode}"])[-1]
            raise NlosError(f"Blender failed: {last_line}")
        return np.load(Path(directory, "images.npy")), json.loads(Path(directory, "report.json").read_bytes())


def render_cells(job: Json, cells: Cells, nominal_camera: Camera) -> Rendering:
    """Render `job`, and average the pixels that the runtime would sample with `nominal_camera`, as RGB."""
    u, v = ((np.indices((SAMPLES_PER_CELL_SIDE,) * 2) + 0.5) / SAMPLES_PER_CELL_SIDE).reshape(2, -1)
    bilinear_weights = np.c_[(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v]
    optical = nominal_camera.to_optical(bilinear_weights @ cells.corners)
    normalized = optical[..., :2] / np.maximum(optical[..., 2:], 1e-6)
    normalized = normalized.clip(-MAX_NORMALIZED_COORDINATE, MAX_NORMALIZED_COORDINATE)
    low, high = normalized.min((0, 1)), normalized.max((0, 1))
    focal_length = np.sqrt(PIXEL_COUNT / np.prod(high - low))
    (width, height), (cx, cy) = np.ceil((high - low) * focal_length).astype(int) + 1, -low * focal_length
    intrinsics = CameraIntrinsics(width=width, height=height, fx=focal_length, fy=focal_length, cx=cx, cy=cy)

    images, report = run_worker(job | {"intrinsics": intrinsics.model_dump()})
    # Subtract before interpolating, so that rounding does not swamp the small change.
    images[1:] -= images[0]
    pixels = ((normalized - low) * focal_length).astype(np.float32)
    radiance = np.array([cv2.remap(image, pixels, None, cv2.INTER_LINEAR).mean(1) for image in images])
    return Rendering(radiance[0], radiance[1:], report)


def render_with_cycles(
    scene: Scene,
    placements: Sequence[Placement],
    cells: Cells,
    nominal_camera: Camera,
    samples: int,
    seed: int = 0,
) -> Rendering:
    """Return the radiance in the units of the fast renderer."""
    job = _build_job(scene, placements, (RED, GREEN)) | {"samples": samples, "seed": seed % 2**31}
    rgb, gains = render_cells(job, cells, nominal_camera), _compute_light_gains(scene).astype(np.float32)
    return Rendering(rgb.empty[..., :2] / gains, rgb.change[..., :2] / gains, rgb.report)


def save_blend(
    scene: Scene, placements: Sequence[Placement], names: Sequence[str], path: Path, samples: int
) -> None:
    """Save the scene with white lights, all objects at once, and the site's camera without distortion."""
    job = _build_job(scene, placements, (WHITE, WHITE))
    for entry, name in zip(job["objects"], names, strict=True):
        entry["name"] = name
    intrinsics = scene.camera.intrinsics.model_dump()
    run_worker(
        job | {"samples": samples, "seed": 0, "intrinsics": intrinsics, "save_path": str(path.absolute())}
    )


def _compute_light_gains(scene: Scene) -> Array:
    """Return the gains that give the flashlight and the lamps a flux that exposes the image well."""
    spot_flux = np.pi * (2 - scene.spot.blend) * (1 - np.cos(scene.spot.half_angle)) if scene.spot else 1
    lamp_flux = np.pi * scene.lamps[:, 2:].prod(1).sum() or 1
    return np.asarray(4 * scene.corner.width**2 / np.array([spot_flux, lamp_flux]))


def _build_job(scene: Scene, placements: Sequence[Placement], colours: Sequence[Any]) -> Json:
    spot, (spot_gain, lamp_gain), (spot_colour, lamp_colour) = (
        scene.spot,
        _compute_light_gains(scene),
        colours,
    )
    mesh_keys = list(dict.fromkeys((p.shape, p.file, p.pose) for p in placements))
    meshes = [load_unit_mesh(*key) for key in mesh_keys]
    window_offset = SURFACE_OFFSET_M * (len(scene.panels) + 1)
    return {
        "camera_pose": scene.camera.pose,
        "walls": _build_surfaces(scene),
        "spots": [vars(spot) | {"intensity": spot_gain, "colour": spot_colour}] if spot else [],
        "windows": [
            {
                "corners": _compute_wall_rectangle(
                    scene.plan, window.surface, window.low, window.high, window_offset
                ),
                "colour": np.multiply(lamp_colour, window.radiance * lamp_gain),
                "reflectance": scene.reflectance[window.surface],
            }
            for window in scene.windows
        ],
        "lamps": [
            {
                "position": (x, y, scene.corner.ceiling_height - SURFACE_OFFSET_M),
                "size": size,
                "radiance": radiance * lamp_gain,
                "colour": lamp_colour,
            }
            for x, y, *size, radiance in scene.lamps
        ],
        "meshes": [{"vertices": mesh.vertices, "faces": mesh.faces} for mesh in meshes],
        "objects": [
            {
                "name": p.shape,
                "mesh": mesh_keys.index((p.shape, p.file, p.pose)),
                "matrix": np.r_[np.c_[p.linear_transform, np.append(p.xy, SURFACE_OFFSET_M)], [[0, 0, 0, 1]]],
                "bands": list(zip((0, *BAND_HEIGHTS), p.reflectance, strict=True)),
            }
            for p in placements
        ],
    }


def _build_surfaces(scene: Scene) -> list[Json]:
    """Return every surface but the open ends, then the panels, each slightly in front of the previous one."""
    plan, names = scene.plan, scene.corner.junction.surface_names
    outline = shapely.get_coordinates(build_floor_polygon(plan))[:-1]
    polygons = [
        (names[surface], surface, np.insert(outline, 2, z, 1), scene.reflectance[surface])
        for surface, z in ((FLOOR, 0), (CEILING, plan.height))
    ]
    for surface in range(1, len(plan.walls) + 1):
        corners = _compute_wall_rectangle(plan, surface, np.zeros(2), np.full(2, np.inf), 0)
        polygons.append((names[surface], surface, corners, scene.reflectance[surface]))
    for index, panel in enumerate(scene.panels, 1):
        corners = _compute_wall_rectangle(
            plan, panel.surface, panel.low, panel.high, SURFACE_OFFSET_M * index
        )
        polygons.append((f"panel on {names[panel.surface]}", panel.surface, corners, panel.reflectance))
    return [
        {
            "name": name,
            "corners": corners,
            "reflectance": reflectance,
            "gloss": scene.gloss[surface],
            "roughness": scene.roughness[surface],
        }
        for name, surface, corners, reflectance in polygons
        if reflectance
    ]


def _compute_wall_rectangle(plan: FloorPlan, surface: int, low: Array, high: Array, offset_m: float) -> Array:
    """Return the corners of the part of a wall from `low` to `high`, `offset_m` in front of it."""
    distance, height = np.clip([low, high], 0, [plan.lengths[surface - 1], plan.height]).T
    corners = get_wall_points(plan, surface, distance[[0, 1, 1, 0]], height[[0, 0, 1, 1]])
    return np.asarray(corners + offset_m * get_surface_normals(plan)[surface])
