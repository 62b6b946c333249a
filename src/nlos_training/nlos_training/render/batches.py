"""Training renders: one batch for each randomized scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_training.machine import map_in_parallel
from nlos_training.render.fast import Renderer
from nlos_training.render.placement import Placement, sample_object, sample_placement
from nlos_training.render.scene import Scene, sample_scene
from nlos_training.render.surroundings import sample_window
from nlos_training.render.view import sample_cell_surfaces

# Each object is rendered at several positions, so that training can simulate its motion.
OBJECTS_PER_SCENE, POSITIONS_PER_OBJECT = 4, 12
PLACEMENTS_PER_SCENE = OBJECTS_PER_SCENE * POSITIONS_PER_OBJECT
UNKNOWN_OBJECT_PROBABILITY = 0.08


@dataclass(frozen=True)
class Batch:
    """The radiance of the cells under the flashlight and under the lamps."""

    placements: Sequence[Placement]  # each object's positions are consecutive
    empty: Array  # cells × 2
    change: Array  # placements × cells × 2

    @cached_property
    def labels(self) -> Array:
        return np.array([placement.label for placement in self.placements])

    @cached_property
    def positions(self) -> Array:
        return np.array([placement.xy for placement in self.placements])


def has_daylight(index: int) -> bool:
    """Return whether scene `index` has a window in a hidden leg, provided that it has lamps."""
    return index % 5 == 3


def sample_batch_scene(site: Site, camera: Camera, seed: int, index: int) -> tuple[Scene, list[Placement]]:
    """Return the scene and placements of batch `index`, which are the same for every engine."""
    rng = np.random.default_rng([seed, index])
    scene, class_count = sample_scene(site, camera, rng), len(site.objects)
    labels = [
        class_count
        if rng.random() < UNKNOWN_OBJECT_PROBABILITY
        else (index * OBJECTS_PER_SCENE + i) % class_count
        for i in range(OBJECTS_PER_SCENE)
    ]
    if has_daylight(index) and len(scene.lamps):
        scene = replace(scene, windows=(sample_window(scene, rng),))
    objects = [sample_object(site, label, rng) for label in labels]
    return scene, [
        sample_placement(each, site, scene.corner, rng)
        for each in objects
        for _ in range(POSITIONS_PER_OBJECT)
    ]


def render_batch(site: Site, camera: Camera, cells: Cells, seed: int, index: int) -> Batch:
    scene, placements = sample_batch_scene(site, camera, seed, index)
    renderer = Renderer(scene, sample_cell_surfaces(scene, cells, camera))
    return Batch(placements, renderer.empty_radiance, renderer.render_changes(placements))


def render_batches(site: Site, camera: Camera, cells: Cells, seed: int, count: int) -> list[Batch]:
    return map_in_parallel(
        lambda index: render_batch(site, camera, cells, seed, index), range(count), "rendering"
    )
