"""The test hallway: its site file, and photon-traced frames of a scene that deviates from that file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import load_site
from nlos_perception.outputs import stage_update
from nlos_perception.storage import read_arrays
from nlos_training.machine import map_in_parallel
from nlos_training.render.photon_tracer import PhotonTracer
from nlos_training.render.placement import Placement, build_nominal_placement, clamp_to_walls
from nlos_training.render.scene import sample_scene
from nlos_training.render.sensor import compute_vignetting, digitize_image

SITE_FILE = Path(__file__).with_name("site.yaml")
GRID_SIZE, TRACK_LENGTH = 5, 72
MEDIAN_INTENSITY, FLICKER_STD = 0.3, 0.004


class Hallway:
    """`grid` holds each object at 5 × 5 positions, and `track` the first object along a figure of eight."""

    def __init__(self, directory: Path, photon_count: int, rays_per_steradian: float, seed: int) -> None:
        """The traced radiance is cached in `directory`."""
        self.site, camera = load_site(SITE_FILE)
        # No training scene has a seed sequence of this length.
        rng = np.random.default_rng([seed, 0, 0, 2])
        self.scene = scene = sample_scene(self.site, camera, rng)
        fractions = np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T / (GRID_SIZE - 1)
        self.grid = [
            p for label in range(len(self.site.objects)) for p in self._place_object(label, fractions)
        ]
        phases = np.linspace(0, 2 * np.pi, TRACK_LENGTH, endpoint=False)
        self.track = self._place_object(0, 0.5 + 0.4 * np.sin(np.outer(phases, [2, 1])))

        intrinsics = scene.camera.intrinsics
        rays = np.nan_to_num(intrinsics.unproject(np.indices((intrinsics.width, intrinsics.height)).T))
        self._vignetting = compute_vignetting(rays)
        if not (path := directory / "radiance.npz").exists():
            assert scene.spot
            tracer = PhotonTracer(scene, scene.spot, photon_count, rng)
            directions = rays.reshape(-1, 3) @ scene.camera.pose[:3, :3].T
            pixel_texels = tracer.find_texels(
                *cast_surface_rays(scene.plan, scene.camera.position, directions)
            )
            texels, pixel_index = np.unique(pixel_texels, return_inverse=True)
            placements = [*self.grid, *self.track]
            changes = map_in_parallel(
                lambda index: tracer.render_change(placements[index], rays_per_steradian, index).take(texels),
                range(len(placements)),
                "tracing photons",
            )
            with stage_update(path) as draft:
                np.savez_compressed(
                    draft,
                    empty=tracer.empty_radiance.take(texels),
                    changes=changes,
                    pixel_index=pixel_index.reshape(rays.shape[:2]),
                )
        self._radiance = read_arrays(path)

    def render_image(self, index: int | None) -> Array:
        """Return the noise-free image of an entry of `[*grid, *track]`, or of the empty scene for None."""
        empty, pixel_index = self._radiance["empty"], self._radiance["pixel_index"]
        radiance = empty if index is None else empty + self._radiance["changes"][index]
        image = (radiance * MEDIAN_INTENSITY / np.median(empty[pixel_index[::8, ::8]])).astype(np.float32)
        return np.asarray(cv2.GaussianBlur(image[pixel_index], (0, 0), 1.0) * self._vignetting)

    def capture_frame(self, index: int | None, rng: np.random.Generator) -> Array:
        """Return `render_image` as mono16, with flicker and sensor noise."""
        return digitize_image(self.render_image(index) * rng.normal(1, FLICKER_STD), rng)

    def _place_object(self, label: int, fractions: Array) -> Sequence[Placement]:
        placement = build_nominal_placement(self.site, label, np.zeros(2))
        positions = self.site.search_areas[0].interpolate_points(fractions)
        return [clamp_to_walls(replace(placement, xy=xy), self.scene.corner) for xy in positions]
