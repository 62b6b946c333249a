"""Renders the missing shards of a dataset, locally or on a Dask cluster."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.outputs import stage_update
from nlos_training.machine import count_cores
from nlos_training.render.batches import Batch, render_batch, sample_batch_scene
from nlos_training.render.blend_scene import BlendScene
from nlos_training.render.cycles import render_with_cycles
from nlos_training.render.dataset import (
    SCENES_PER_SHARD,
    DatasetManifest,
    build_shard,
    compute_file_digest,
    get_shard_path,
    strip_paths,
)

type Shard = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RenderJob:
    """Everything that a worker needs. A shard depends only on this and on its index."""

    site: Site
    camera: Camera
    cells: Cells
    manifest: DatasetManifest
    blend_scene: BlendScene | None = None


def render_shard(job: RenderJob, index: int) -> Shard:
    site, camera, cells, manifest = job.site, job.camera, job.cells, job.manifest
    scene_digest = compute_file_digest(job.blend_scene.path) if job.blend_scene else None
    if (strip_paths(site), scene_digest) != (manifest.site, manifest.scene):
        raise NlosError("a mesh or .blend file has changed, or differs between machines")
    if manifest.samples:
        seed = hash((manifest.seed, index))
        if job.blend_scene:
            placements, rendering = job.blend_scene.render_batch(
                cells, manifest.samples, manifest.seed, index
            )
        else:
            scene, placements = sample_batch_scene(site, camera, manifest.seed, index)
            rendering = render_with_cycles(scene, placements, cells, camera, manifest.samples, seed)
        return build_shard([Batch(placements, rendering.empty, rendering.change)], rendering.report)
    size = SCENES_PER_SHARD[manifest.engine]
    with threadpool_limits(1), ThreadPoolExecutor(count_cores()) as pool:
        scenes = range(index * size, (index + 1) * size)
        batches = pool.map(lambda scene: render_batch(site, camera, cells, manifest.seed, scene), scenes)
        return build_shard(list(batches), {})


def render_missing_shards(
    job: RenderJob, directory: Path, scene_count: int, scheduler: str | None
) -> tuple[int, int]:
    """Return the number of shards that hold `scene_count` scenes, and how many of them were missing."""
    count = math.ceil(scene_count / SCENES_PER_SHARD[job.manifest.engine])
    missing = [index for index in range(count) if not get_shard_path(directory, index).exists()]
    local_shards = ((index, render_shard(job, index)) for index in missing)
    shards = _render_on_cluster(job, missing, scheduler) if scheduler else local_shards
    for index, shard in tqdm(
        shards, "rendering", count, initial=count - len(missing), unit="shard", mininterval=1
    ):
        # A concurrent run may have written this shard already, with identical contents.
        with stage_update(get_shard_path(directory, index)) as draft:
            np.savez(draft, **shard)
    return count, len(missing)


def _render_on_cluster(job: RenderJob, indices: Sequence[int], scheduler: str) -> Iterator[tuple[int, Shard]]:
    """Yield shards as they return to this machine. Dask reschedules those of a worker that dies."""
    from distributed import Client, KilledWorker, as_completed

    try:
        with Client(scheduler) as client:
            if not client.nthreads():
                logger.warning("%s has no workers yet; waiting for one", scheduler)
            pending = {client.submit(render_shard, job, i, pure=False, priority=-i): i for i in indices}
            for future in as_completed(list(pending)):
                yield pending.pop(future), future.result()
                future.release()
    except (KilledWorker, CancelledError, ValueError) as error:
        raise NlosError(f"--scheduler {scheduler}: {error}") from None
