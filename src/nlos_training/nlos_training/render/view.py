"""The surface points of a scene that its camera sees at given cells or pixels."""

from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_training.render.scene import Scene


@dataclass(frozen=True)
class SurfaceSamples:
    """Small areas of the scene: their centres, surface indices and side lengths in metres."""

    points: Array
    surface: Array
    size: Array


def sample_cell_surfaces(scene: Scene, cells: Cells, nominal_camera: Camera) -> SurfaceSamples:
    """Return what `scene` shows at the pixels that the runtime, with `nominal_camera`, uses for `cells`."""
    rays = nominal_camera.to_optical(cells.centres) @ scene.camera.pose[:3, :3].T
    return SurfaceSamples(*_intersect_surfaces(scene, rays), np.sqrt(cells.areas))


def sample_pixel_surfaces(scene: Scene, pixels: Array, pitch_px: float) -> SurfaceSamples:
    """Return what `scene` shows at `pixels`, which are `pitch_px` apart."""
    points, surface = _intersect_surfaces(scene, scene.camera.compute_rays(pixels))
    distance = np.linalg.norm(points - scene.camera.position, axis=1)
    return SurfaceSamples(points, surface, distance * pitch_px / scene.camera.intrinsics.fx)


def _intersect_surfaces(scene: Scene, rays: Array) -> tuple[Array, Array]:
    points, surface = cast_surface_rays(scene.plan, scene.camera.position, rays)
    return points, np.maximum(surface, 0)
