"""Estimates, from renders, the modes in which lamps, windows and bystanders change the cells."""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_training.machine import map_in_parallel
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import FLASHLIGHT, LAMPS
from nlos_training.render.scene import sample_scene
from nlos_training.render.surroundings import sample_bystander, sample_window
from nlos_training.render.view import sample_cell_surfaces
from nlos_training.training.subspace import SATURATION_RATIO, compute_light_gains, remove_gain

MODE_COUNT = 28
WINDOWS_PER_SCENE, BYSTANDERS_PER_SCENE = 4, 8


def estimate_nuisance_modes(
    site: Site, camera: Camera, cells: Cells, flashlight_fractions: Array, seed: int, scene_count: int
) -> Array:
    """Return lightings × sources (lights, bystanders) × cells × modes."""

    def render_nuisances(index: int) -> list[list[Array]]:
        rng = np.random.default_rng([seed, index, 2])
        scene = sample_scene(site, camera, rng)
        renderer = Renderer(scene, sample_cell_surfaces(scene, cells, camera))
        empty = renderer.empty_radiance
        windows = [sample_window(scene, rng, is_hidden=i > 0) for i in range(WINDOWS_PER_SCENE)]
        daylight = np.array([renderer.render_window(window) for window in windows])
        daylight /= np.median(daylight, 1, keepdims=True) + 1e-30
        bystanders = [sample_bystander(site, scene, rng) for _ in range(BYSTANDERS_PER_SCENE)]
        bystander_changes = renderer.render_changes(bystanders)
        # Lamps on the same side of the corner often share a circuit.
        is_hidden = scene.corner.compute_hidden_depth(scene.lamps) > 0
        changes = []
        for fraction in flashlight_fractions:
            gains = compute_light_gains(empty, float(np.clip(fraction + rng.normal(0, 0.05), 0, 1)))
            lamps = renderer.lamp_radiance * gains[LAMPS] * rng.lognormal(0, 0.3, 2)[is_hidden.astype(int)]
            flashlight = empty[:, FLASHLIGHT] * gains[FLASHLIGHT]
            intensity = np.maximum(flashlight + lamps.sum(1) + max(rng.normal(0, 0.2), 0) * daylight[1], 1e-4)
            lights = np.vstack([flashlight, lamps @ is_hidden, lamps @ ~is_hidden, *lamps.T, daylight])
            sources = lights, bystander_changes @ gains
            changes.append([remove_gain(each / intensity, intensity < SATURATION_RATIO) for each in sources])
        return changes

    scenes = map_in_parallel(render_nuisances, range(scene_count), "nuisances")
    modes = [
        [_compute_modes(np.vstack(source)) for source in zip(*lighting, strict=True)]
        for lighting in zip(*scenes, strict=True)
    ]
    return np.array(modes, np.float32)


def _compute_modes(changes: Array) -> Array:
    """Return cells × modes, scaled so that standard normal coefficients give changes with unit RMS."""
    rms = np.sqrt((changes**2).mean(1))
    normalized = changes[rms > 1e-9] / rms[rms > 1e-9, None]
    _, singular_values, vectors = np.linalg.svd(normalized, full_matrices=False)
    modes: Array = (vectors.T * singular_values)[:, :MODE_COUNT] / np.sqrt(len(normalized))
    return modes
