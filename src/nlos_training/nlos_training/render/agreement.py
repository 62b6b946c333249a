"""Compares the fast renderer with Cycles on the same scene and cells."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.geometry.camera import Camera
from nlos_training.render.batches import PLACEMENTS_PER_SCENE
from nlos_training.render.cycles import render_with_cycles
from nlos_training.render.fast import Renderer
from nlos_training.render.placement import Placement
from nlos_training.render.scene import Scene
from nlos_training.render.view import sample_cell_surfaces

# Side lengths of the averaging blocks, in corridor widths. The first keeps each cell separate.
BLOCK_SIZES = (1e-3, 1 / 7, 1 / 5, 1 / 4, 1 / 3, 1 / 2, 1)
# Half of the 10% within which the renderers must agree.
MAX_NOISE = 0.05


@dataclass(frozen=True)
class Discrepancy:
    """RMS over blocks, as fractions of Cycles' change image. `error` includes Cycles' `noise`."""

    error: float
    noise: float
    block_count: int


@dataclass(frozen=True)
class RendererComparison:
    """Changes are placements × cells × lights. Times are CPU seconds per placement."""

    corridor_width: float
    cells: Cells
    fast_empty: Array
    cycles_empty: Array
    fast_change: Array
    cycles_changes: Array  # of two runs with different seeds
    fast_time_s: float  # including a training batch's fraction of solving the empty scene
    cycles_time_s: float

    def measure_discrepancy(
        self, index: int, gains: Array, block_sizes: Sequence[float] = BLOCK_SIZES
    ) -> Discrepancy:
        """Compare placement `index` in the smallest blocks with noise below MAX_NOISE, else the largest."""
        changes = np.array([self.fast_change[index], *self.cycles_changes[:, index]], float) @ gains
        for size in block_sizes:
            keys = np.c_[self.cells.surface, self.cells.centres // (size * self.corridor_width)]
            block = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
            # Dividing sums by the root of the count weights each block's mean by its number of cells.
            fast, first, second = (np.bincount(block, c) / np.sqrt(np.bincount(block)) for c in changes)
            norm = np.linalg.norm(first + second)
            error, noise = np.linalg.norm([2 * fast - first - second, first - second], axis=1) / norm
            if noise < MAX_NOISE:
                break
        return Discrepancy(float(error), float(noise), len(fast))

    def estimate_cycles_time(self, index: int, gains: Array) -> float:
        """Return the CPU seconds for a noise of MAX_NOISE per cell; variance is inverse to time."""
        return (
            self.cycles_time_s
            * (self.measure_discrepancy(index, gains, BLOCK_SIZES[:1]).noise / MAX_NOISE) ** 2
        )


def compare_renderers(
    scene: Scene, placements: Sequence[Placement], cells: Cells, camera: Camera, samples: int
) -> RendererComparison:
    """Render the cells past the corner, which hold most of the change. Two Cycles runs share `samples`."""
    cells = cells.select(cells.centres[:, 0] > 0)
    view = sample_cell_surfaces(scene, cells, camera)
    with threadpool_limits(1):
        Renderer(scene, view).render_changes(placements)  # compiles, and caches the surfels
        start_time = time.process_time()
        renderer = Renderer(scene, view)
        solved_time = time.process_time()
        change = renderer.render_changes(placements)
        time_s = (time.process_time() - solved_time) / len(placements)
        time_s += (solved_time - start_time) / PLACEMENTS_PER_SCENE
    runs = [render_with_cycles(scene, placements, cells, camera, samples // 2, seed) for seed in (1, 2)]
    return RendererComparison(
        scene.corner.width,
        cells,
        renderer.empty_radiance,
        (runs[0].empty + runs[1].empty) / 2,
        change,
        np.array([run.change for run in runs]),
        time_s,
        sum(run.report["cpu_seconds_per_image"] for run in runs),
    )
