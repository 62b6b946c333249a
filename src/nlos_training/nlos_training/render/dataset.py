"""Stored renders: a manifest, the cells, and shards that are written atomically."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import Cells, build_cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera, solve_camera_pose
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.outputs import compute_checksum, stage_output
from nlos_perception.registration.floor import build_floor_grid
from nlos_perception.storage import read_arrays, read_manifest, write_manifest
from nlos_training.render.batches import PLACEMENTS_PER_SCENE, Batch
from nlos_training.render.placement import Placement

type Engine = Literal["fast", "cycles"]

CELLS_FILE = "cells.npz"
# The paper's floor patch is rendered on a grid of this size, stored after the model's cells.
FLOOR_GRID_SIZE = 24
SCENES_PER_SHARD = {"fast": 10, "cycles": 1}
# The keys of a shard that hold the fields of `Placement` with the same names. `file` comes from the site.
PLACEMENT_KEYS = ("label", "shape", "pose", "size", "reflectance", "xy", "yaw")


class DatasetManifest(BaseModel):
    """The field names are the stored keys. Files are identified by digests, so a dataset can be moved."""

    kind: Literal["dataset"] = "dataset"
    format: Literal[1] = 1
    site: Site
    lens: CameraIntrinsics
    engine: Engine
    samples: int | None
    seed: int
    scene: str | None = None  # digest of the user's .blend file
    scene_camera: str | None = None


@dataclass(frozen=True)
class Renders:
    cells: Cells
    batches: list[Batch]
    floor_batches: list[Batch]  # the same placements, at the cells of the paper's floor patch

    @classmethod
    def from_dataset_cells(cls, cells: Cells, batches: Sequence[Batch]) -> Self:
        """Split renders of the cells that `build_dataset_cells` returns."""
        model_rows, floor_rows = slice(-(FLOOR_GRID_SIZE**2)), slice(-(FLOOR_GRID_SIZE**2), None)
        parts = (
            [Batch(batch.placements, batch.empty[rows], batch.change[:, rows]) for batch in batches]
            for rows in (model_rows, floor_rows)
        )
        return cls(Cells(cells.corners[model_rows], cells.surface[model_rows]), *parts)


def build_dataset_cells(site: Site, camera: Camera) -> Cells:
    """Return the cells of a model, followed by those of the floor patch."""
    return Cells.concatenate(
        [build_cells(site.corner, camera), build_floor_grid(site.corner, FLOOR_GRID_SIZE)]
    )


def compute_file_digest(file: Path | str | None) -> str | None:
    return f"sha256:{compute_checksum(Path(file))}" if file else None


def strip_paths(site: Site) -> Site:
    """Replace each mesh path by its digest, and the calibration path by the manifest key that holds it."""
    objects = {
        name: each.model_copy(update={"file": compute_file_digest(each.file)})
        for name, each in site.objects.items()
    }
    camera = site.camera.model_copy(update={"calibration": site.camera.calibration and "lens"})
    return site.model_copy(update={"objects": objects, "camera": camera})


def prepare_dataset(directory: Path, manifest: DatasetManifest, cells: Cells, overwrite: bool) -> Cells:
    """Create a dataset, or check that the one in `directory` can be continued. Return its cells."""
    if overwrite or not (directory / CELLS_FILE).exists():
        with stage_output(directory, overwrite) as draft:
            draft.mkdir()
            write_manifest(draft, manifest)
            np.savez_compressed(draft / CELLS_FILE, corners=cells.corners, surface=cells.surface)
    if differences := _list_differences(read_manifest(directory, DatasetManifest), manifest):
        raise NlosError(
            f"{directory} was rendered with another {differences}; choose a new --out, or pass --overwrite"
        )
    return _read_cells(directory)


def get_shard_path(directory: Path, index: int) -> Path:
    return directory / f"shard-{index:06d}.npz"


def build_shard(batches: Sequence[Batch], report: dict[str, Any]) -> dict[str, Any]:
    arrays = {
        key: np.array([[getattr(p, key) for p in b.placements] for b in batches]) for key in PLACEMENT_KEYS
    }
    radiance = {key: np.array([getattr(b, key) for b in batches], np.float32) for key in ("empty", "change")}
    return arrays | radiance | {"report": np.array(json.dumps(report))}


def read_dataset_site(directory: Path) -> tuple[Site, Camera]:
    """Return the site and camera that a dataset was rendered from."""
    manifest = read_manifest(directory, DatasetManifest)
    site = manifest.site
    if any(each.file for each in site.objects.values()):
        raise NlosError(
            f"the objects of {directory} have mesh files, which it does not store; give SITE.yaml too"
        )
    return site, solve_camera_pose(manifest.lens, site.camera.pixels, site.camera.floor)


def read_dataset(directory: Path, site: Site, camera: Camera) -> Renders:
    """Read all shards, which must have been rendered from `site`."""
    stored = read_manifest(directory, DatasetManifest)
    expected = stored.model_copy(update={"site": strip_paths(site), "lens": camera.intrinsics})
    if differences := _list_differences(stored, expected):
        raise NlosError(f"{directory} was rendered with another {differences} than the site file gives")
    cells, paths = _read_cells(directory), sorted(directory.glob("shard-*.npz"))
    if not paths:
        raise NlosError(f"{directory} has no shards yet; run `nlos render` again")
    batches = [batch for path in paths for batch in _read_shard(path, site, len(cells))]
    return Renders.from_dataset_cells(cells, batches)


def _list_differences(stored: DatasetManifest, expected: DatasetManifest) -> str:
    keys = [key for key, value in expected if value != getattr(stored, key) and key != "site"]
    keys += [f"`{key}`" for key, value in expected.site if value != getattr(stored.site, key)]
    if stored.site.objects == expected.site.objects and stored.site.classes != expected.site.classes:
        keys.append("order of `objects`")
    return ", ".join(keys)


def _read_cells(directory: Path) -> Cells:
    arrays = read_arrays(directory / CELLS_FILE)
    if set(arrays) != {"corners", "surface"} or arrays["corners"].shape != (arrays["surface"].size, 4, 3):
        raise NlosError(f"{directory / CELLS_FILE} is damaged")
    return Cells(arrays["corners"], arrays["surface"])


def _read_shard(path: Path, site: Site, cell_count: int) -> list[Batch]:
    advice = "delete it, and run `nlos render` again"
    try:
        arrays = read_arrays(path)
    except NlosError as error:
        raise NlosError(f"{error}; {advice}") from None
    if (
        not {"empty", "change", *PLACEMENT_KEYS} <= set(arrays)
        or arrays["change"].shape[1:] != (PLACEMENTS_PER_SCENE, cell_count, 2)
        or not (np.isfinite(arrays["change"]).all() and np.isfinite(arrays["empty"]).all())
    ):
        raise NlosError(f"{path} is damaged; {advice}")
    files = [each.file for each in site.objects.values()] + [None]

    def read_placement(scene: int, index: int) -> Placement:
        label, shape, pose, size, reflectance, xy, yaw = (arrays[key][scene, index] for key in PLACEMENT_KEYS)
        return Placement(int(label), str(shape), files[label], int(pose), size, reflectance, xy, float(yaw))

    return [
        Batch([read_placement(scene, index) for index in range(len(change))], empty, change)
        for scene, (empty, change) in enumerate(zip(arrays["empty"], arrays["change"], strict=True))
    ]
