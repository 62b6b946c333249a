"""`--recipe paper`: the flash paper's networks on its floor patch."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.floor import PATCH_SIZE, FloorPatch, normalize_patch
from nlos_perception.registration.working_image import NOMINAL_WELL, compute_working_intrinsics
from nlos_perception.trained.model import Model
from nlos_training.render.batches import Batch
from nlos_training.render.dataset import FLOOR_GRID_SIZE
from nlos_training.training.budget import Budget
from nlos_training.training.data import count_training_scenes, sample_training_data
from nlos_training.training.default_recipe import LOCATOR_OUTPUTS, train_recovery
from nlos_training.training.examples import Examples
from nlos_training.training.optimise import iterate_minibatches
from nlos_training.training.paper_networks import PaperLocatorNetwork, build_vae_encoder
from nlos_training.training.run import TrainingRun
from nlos_training.training.scoring import compute_coverage, score_predictions
from nlos_training.training.subspace import compute_light_gains, get_search_mask
from nlos_training.training.view import MINIBATCH_SIZE, draw_sources, draw_targets, score_view, train_view

# These scenes give about as many images as the paper's 75,000.
BUDGET = Budget(scenes=2300, exposures=6000)
LOCALIZATION_EPOCHS, IDENTIFICATION_EPOCHS, MAX_VAE_EPOCHS = 7, 20, 100
PATCHES_PER_STEP = 64
# `train_network` gives Adam a fifth of these.
RATE, VAE_RATE = 0.005, 0.01
MAX_VALIDATION_EXAMPLES = 2048
# Standard deviation of the lights' gain between the background and a frame.
FLICKER_STD = 0.005


def train_paper_recipe(run: TrainingRun, vae_epochs: int | None) -> Model:
    """With `vae_epochs=None`, the VAE trains until its validation loss stops improving."""
    site, batches, floor_batches = run.site, run.renders.batches, run.renders.floor_batches
    # The paper has no detector, so the status comes from the default recipe's light model.
    sensor = run.build_sensor_model()
    data = sample_training_data(site, batches, sensor, run.budget.exposures, run.seed, has_counter=False)
    coverage = compute_coverage(site, batches, sensor, None)
    train_recovery(run, data.episodes)
    patches = _sample_patches(site, run.camera, floor_batches, np.random.default_rng([run.seed, 2]))
    is_training = patches.source[:, 0] < count_training_scenes(floor_batches)
    train, held_out = patches.select_rows(is_training), patches.select_rows(~is_training)
    if min(len(held_out), len(train)) < 3:
        raise NlosError("too few renders show an object inside search_area; render more scenes")
    scores = {"found": len(data.test.select_detected()) / max(len(data.test), 1)}
    scores |= _train_locator(run, train, held_out)

    middle = len(held_out) // 2
    validation = held_out.select_rows(slice(min(middle, MAX_VALIDATION_EXAMPLES)))
    validation_arrays = validation.features, draw_sources(site, floor_batches, validation.source)
    steps_per_epoch = max(len(train) // MINIBATCH_SIZE, 1)
    steps = (vae_epochs or MAX_VAE_EPOCHS) * steps_per_epoch
    run.seed_torch()
    view = train_view(
        run,
        train,
        draw_targets(site, floor_batches, train, steps),
        build_vae_encoder(),
        steps,
        rate=VAE_RATE,
        validation=list(map(torch.from_numpy, validation_arrays)),
        log_interval=steps_per_epoch,
        stop_on_plateau=vae_epochs is None,
    )
    scores |= score_view(site, floor_batches, held_out.select_rows(slice(middle, None)), view)
    manifest = run.build_manifest(recipe="paper", expected_scores=scores)
    return Model(
        run.output_directory, manifest, run.renders.cells, sensor.subspace, coverage, sensor.nuisance_modes
    )


def _train_locator(run: TrainingRun, train: Examples, held_out: Examples) -> dict[str, float]:
    """Train and export both networks, and return their scores on `held_out`."""
    patches, xy, label = train.to_tensors()
    run.seed_torch()
    locator = PaperLocatorNetwork(xy, len(run.site.objects))
    for name, network, compute_loss, target, epochs in [
        ("localization", locator.localization, locator.compute_position_loss, xy, LOCALIZATION_EPOCHS),
        ("identification", locator.identification, locator.compute_class_loss, label, IDENTIFICATION_EPOCHS),
    ]:
        network.to(memory_format=torch.channels_last)
        minibatches = iterate_minibatches([patches, target], PATCHES_PER_STEP)
        steps = max(epochs * len(train) // PATCHES_PER_STEP, 1)
        run.train_network(name, network, compute_loss, minibatches, steps, rate=RATE)
    with torch.no_grad():
        outputs = [locator(chunk.float()) for chunk in held_out.to_tensors()[0].split(MINIBATCH_SIZE)]
    position, _, log_probabilities = (torch.cat(chunks).numpy() for chunks in zip(*outputs, strict=True))
    residual = position - held_out.xy
    covariance = residual.T @ residual / len(residual) + 1e-8 * np.eye(2)
    locator.covariance = torch.from_numpy(covariance).float()
    run.export_network("locator", locator, [patches], LOCATOR_OUTPUTS)
    covariances = np.tile(covariance, (len(residual), 1, 1))
    return score_predictions(run.site, held_out, position, covariances, log_probabilities)


def _sample_patches(
    site: Site, camera: Camera, batches: Sequence[Batch], rng: np.random.Generator
) -> Examples:
    """Return each known object in the search area once, with random lighting, shot noise and flicker."""
    intrinsics = compute_working_intrinsics(camera.intrinsics)
    white_image = np.ones((intrinsics.height, intrinsics.width), np.float32)
    visibility = FloorPatch(site.corner, camera.intrinsics).sample_patch(white_image, camera.pose)

    def upsample_grid(values: Array, size: int) -> Array:
        return cv2.resize(values.reshape(size, size), (PATCH_SIZE, PATCH_SIZE), interpolation=cv2.INTER_CUBIC)

    def sample_patch(batch: Batch, index: int) -> Array:
        gains = compute_light_gains(batch.empty, rng.uniform()) * np.float32(rng.uniform(0.1, 0.5))
        change = batch.change[index] @ gains + batch.empty @ (gains * rng.normal(0, FLICKER_STD, 2))
        # The working image has about one independent pixel per 2 × 2 pixels of the patch.
        noise = upsample_grid(rng.standard_normal(PATCH_SIZE**2 // 4), PATCH_SIZE // 2) * rng.uniform(0.3, 1)
        noise *= np.sqrt(np.abs(upsample_grid(batch.empty @ gains, FLOOR_GRID_SIZE)) / NOMINAL_WELL)
        return normalize_patch((upsample_grid(change, FLOOR_GRID_SIZE) + noise) * visibility).astype(
            np.float16
        )

    def sample_batch(batch_index: int, batch: Batch) -> Examples:
        rows = np.flatnonzero(get_search_mask(site, batch))
        return Examples(
            np.array([sample_patch(batch, int(row)) for row in rows], np.float16).reshape(-1, PATCH_SIZE**2),
            batch.positions.astype(np.float32)[rows],
            batch.labels[rows],
            np.full(len(rows), np.inf),
            np.c_[np.full(len(rows), batch_index), rows],
        )

    return Examples.concatenate([sample_batch(index, batch) for index, batch in enumerate(batches)])
