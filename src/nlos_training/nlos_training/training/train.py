"""Trains the model of a site, from Python or for `nlos train`."""

import hashlib
import shutil
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera, load_site
from nlos_perception.outputs import check_output_path, stage_output
from nlos_perception.storage import has_manifest_type, read_manifest, write_manifest
from nlos_perception.trained.model import Model
from nlos_training.render.batches import render_batches
from nlos_training.render.dataset import (
    Renders,
    build_dataset_cells,
    read_dataset,
    read_dataset_site,
    strip_paths,
)
from nlos_training.training import paper_recipe
from nlos_training.training.adapt import LabelledRecording
from nlos_training.training.budget import Budget
from nlos_training.training.default_recipe import train_default_recipe
from nlos_training.training.networks import EncoderFactory, build_mlp
from nlos_training.training.run import TrainingRun

type Recipe = Literal["default", "paper"]

# From MIN_CHECKED_EFFORT on, a model is refused if its `skill` is below MIN_SKILL.
MIN_SKILL, MIN_CHECKED_EFFORT = 0.2, 0.1


class CheckpointManifest(BaseModel):
    kind: Literal["training checkpoint"] = "training checkpoint"
    format: Literal[1] = 1
    settings: dict[str, str]


def train_site(
    site_file: Path | str | None,
    output_directory: Path | str,
    *,
    effort: float = 1.0,
    dataset: Path | str | None = None,
    recipe: Recipe = "default",
    seed: int = 0,
    build_encoder: EncoderFactory = build_mlp,
    initial_model: Path | str | None = None,
    vae_epochs: int | None = None,
    labels: tuple[Path, str | None, Path, str | None] | None = None,
    overwrite: bool = False,
) -> Model:
    """Train, export and score a model. The scores are in its `manifest.expected_scores`.

    An interrupted run resumes from `OUTPUT_DIRECTORY.checkpoint` when called with the same arguments.

    site_file: may be None with `dataset`, which stores its site.
    build_encoder: takes the number of features, and returns the default recipe's locator backbone.
    initial_model: a model of the same site and recipe, whose weights are trained further.
    vae_epochs: for the paper's recipe; by default, its VAE trains until the validation loss stops improving.
    labels: (bag, camera topic, truth file, truth topic) of a recording to fine-tune on.
    """
    output_directory = Path(output_directory).expanduser().resolve()
    check_output_path(output_directory, overwrite, "corner model")
    if site_file:
        site, camera = load_site(Path(site_file))
    elif dataset:
        site, camera = read_dataset_site(Path(dataset))
    else:
        raise NlosError("training needs a site_file or a dataset")
    budget = (paper_recipe.BUDGET if recipe == "paper" else Budget()).scale_by_effort(effort)
    labelled = LabelledRecording.read(site, *labels) if labels else None
    initial = Model.load(initial_model) if initial_model else None
    if initial:
        _validate_initial_model(initial, site, recipe)
    renders = read_dataset(Path(dataset), site, camera) if dataset else None

    settings = {
        "site": _compute_digest(strip_paths(site).model_dump_json() + camera.intrinsics.model_dump_json()),
        "dataset": _compute_digest(renders and [batch.empty.tobytes() for batch in renders.batches]),
        "initial_model": _compute_digest(initial and initial.manifest.files),
        "effort": str(float(effort)),
        "recipe": recipe,
        "seed": str(seed),
        "vae_epochs": str(vae_epochs),
    }
    checkpoint_directory = output_directory.with_name(f"{output_directory.name}.checkpoint")
    _prepare_checkpoint_directory(checkpoint_directory, CheckpointManifest(settings=settings))
    try:
        with stage_output(output_directory, overwrite) as draft:
            draft.mkdir()
            renders = renders or _render_site(site, camera, recipe, budget.scenes, seed)
            if initial and not np.array_equal(initial.cells.surface, renders.cells.surface):
                raise NlosError(f"the initial model {initial.directory} has other cells than the renders")
            run = TrainingRun(site, camera, renders, budget, seed, draft, checkpoint_directory, initial)
            if recipe == "paper":
                model = paper_recipe.train_paper_recipe(run, vae_epochs)
            else:
                model = train_default_recipe(run, build_encoder, labelled)
            if (
                effort >= MIN_CHECKED_EFFORT
                and (skill := model.manifest.expected_scores["skill"]) < MIN_SKILL
            ):
                shutil.rmtree(checkpoint_directory)
                raise NlosError(
                    f"the model scores {skill:.2f} on held-out frames, and {MIN_SKILL} is needed: it places "
                    "objects little better than a guess. Light the hidden leg, bring search_area nearer to "
                    "the corner, or train with more --effort or --data"
                )
            model.save()
    except BaseException:
        if not any(checkpoint_directory.glob("*.safetensors")):
            shutil.rmtree(checkpoint_directory, ignore_errors=True)
        raise
    shutil.rmtree(checkpoint_directory)
    return Model.load(output_directory)


def _render_site(site: Site, camera: Camera, recipe: Recipe, scene_count: int, seed: int) -> Renders:
    if recipe == "paper":
        cells = build_dataset_cells(site, camera)
        return Renders.from_dataset_cells(cells, render_batches(site, camera, cells, seed, scene_count))
    cells = build_cells(site.corner, camera)
    return Renders(cells, render_batches(site, camera, cells, seed, scene_count), [])


def _validate_initial_model(model: Model, site: Site, recipe: Recipe) -> None:
    if not any(model.directory.glob("*.safetensors")):
        raise NlosError(f"the initial model {model.directory} has no .safetensors weights to continue from")
    if (model.manifest.recipe, model.site.corner, model.site.classes) != (recipe, site.corner, site.classes):
        raise NlosError(f"the initial model {model.directory} has another recipe, `corner` or `objects`")


def _prepare_checkpoint_directory(directory: Path, manifest: CheckpointManifest) -> None:
    if not directory.exists():
        directory.mkdir(parents=True)
        write_manifest(directory, manifest)
    elif not has_manifest_type(directory, CheckpointManifest):
        raise NlosError(
            f"{directory} exists and is not a training checkpoint; move it, or choose another --out"
        )
    stored = read_manifest(directory, CheckpointManifest).settings
    if changed := [key for key, value in manifest.settings.items() if stored.get(key) != value]:
        raise NlosError(
            f"{directory} holds an interrupted training with another {', '.join(changed)}: "
            "repeat that command to resume it, or delete the directory"
        )


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
