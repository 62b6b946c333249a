"""Turns renders into a site's light model, and into the data sets that its networks are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.cells import Footprint
from nlos_perception.registration.working_image import compute_working_intrinsics
from nlos_perception.trained.fit import DETECTION_THRESHOLD
from nlos_training.machine import map_in_parallel
from nlos_training.render.batches import Batch, has_daylight
from nlos_training.render.dataset import Renders
from nlos_training.training.examples import (
    Crowds,
    Episodes,
    Examples,
    sample_crowds,
    sample_episodes,
    sample_examples,
)
from nlos_training.training.nuisances import estimate_nuisance_modes
from nlos_training.training.scoring import select_search_area
from nlos_training.training.sensor_model import SensorModel
from nlos_training.training.subspace import estimate_subspace

# The networks only run on detections, so they are trained on examples near or above the threshold.
MIN_SIGNIFICANCE = 0.8 * DETECTION_THRESHOLD
HELD_OUT_FRACTION = 0.08
EPISODES_PER_EXPOSURE, CROWDS_PER_EXPOSURE = 12, 40
# The recovery network and the counter gain nothing from more exposures than this.
MAX_AUXILIARY_EXPOSURES = 8500


@dataclass(frozen=True)
class TrainingData:
    train: Examples  # whole exposures, including undetected objects
    detected: Examples  # the rows of `train` above MIN_SIGNIFICANCE
    validation: Examples  # of held-out scenes; calibrates the covariance
    test: Examples  # of other held-out scenes; gives the expected scores
    episodes: Episodes
    crowds: Crowds | None  # None for a model without a counter


def count_training_scenes(batches: Sequence[Batch]) -> int:
    """Return the index of the first held-out batch."""
    if len(batches) < 2:
        raise NlosError(f"training needs renders of at least 2 scenes, and has {len(batches)}")
    return len(batches) - max(round(HELD_OUT_FRACTION * len(batches)), 1)


def build_sensor_model(
    site: Site, camera: Camera, renders: Renders, nuisance_scene_count: int, seed: int
) -> SensorModel:
    cells, batches = renders.cells, renders.batches
    working_camera = Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
    cell_areas_px = Footprint(cells, site.corner, working_camera).area_px
    subspace = estimate_subspace(site, batches[: count_training_scenes(batches)], cell_areas_px)
    fractions = subspace.flashlight_fractions
    nuisance_modes = estimate_nuisance_modes(site, camera, cells, fractions, seed, nuisance_scene_count)
    return SensorModel(site, camera, cells, subspace, nuisance_modes)


def sample_training_data(
    site: Site,
    batches: Sequence[Batch],
    sensor: SensorModel,
    exposure_count: int,
    seed: int,
    has_counter: bool,
) -> TrainingData:
    """Cycle through `batches` for `exposure_count` exposures, each with another random camera."""
    split = count_training_scenes(batches)

    def sample_tables(number: int) -> tuple[Examples, Episodes | None, Crowds | None]:
        rng, index = np.random.default_rng([seed, number, 1]), number % len(batches)
        batch, is_auxiliary = batches[index], number < MAX_AUXILIARY_EXPOSURES
        exposure = sensor.sample_exposure(batch, rng, has_daylight(index))
        return (
            sample_examples(batch, index, exposure, rng, len(site.objects) if index < split else None),
            sample_episodes(exposure, rng, EPISODES_PER_EXPOSURE) if is_auxiliary else None,
            sample_crowds(batch, exposure, rng, CROWDS_PER_EXPOSURE)
            if is_auxiliary and has_counter
            else None,
        )

    tables = map_in_parallel(sample_tables, range(max(exposure_count, len(batches))), "exposures")
    examples, episodes, crowds = (list(filter(None, column)) for column in zip(*tables, strict=True))
    all_examples = Examples.concatenate(examples)
    is_training = all_examples.source[:, 0] < split
    train = all_examples.select_rows(is_training)
    detected = train.select_detected(MIN_SIGNIFICANCE)
    if len(detected) < 10:
        raise NlosError("no object changes the light in view enough to be seen; is the hidden leg lit?")
    held_out = select_search_area(site, batches, all_examples.select_rows(~is_training))
    is_test = (held_out.source[:, 0] - split) % 2 == 0
    return TrainingData(
        train,
        detected,
        held_out.select_rows(~is_test),
        held_out.select_rows(is_test),
        Episodes.concatenate(episodes),
        Crowds.concatenate(crowds) if crowds else None,
    )
