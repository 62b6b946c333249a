"""The default recipe: small networks on the coefficients of the subspace fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from nlos_perception.network import Network
from nlos_perception.trained.coverage import Coverage
from nlos_perception.trained.model import Model
from nlos_training.render.batches import PLACEMENTS_PER_SCENE, POSITIONS_PER_OBJECT
from nlos_training.training.adapt import LabelledRecording, adapt_locator
from nlos_training.training.data import (
    MIN_SIGNIFICANCE,
    TrainingData,
    count_training_scenes,
    sample_training_data,
)
from nlos_training.training.examples import Crowds, Episodes, Examples, sample_examples
from nlos_training.training.networks import (
    MEMORY_SIZE,
    CorrectorNetwork,
    CounterNetwork,
    EncoderFactory,
    LocatorNetwork,
    RecoveryNetwork,
    Standardize,
    build_mlp,
)
from nlos_training.training.optimise import iterate_minibatches, run_concurrently
from nlos_training.training.run import TrainingRun
from nlos_training.training.scoring import (
    compute_coverage,
    locate_examples,
    score_locator,
    select_search_area,
)
from nlos_training.training.sensor_model import SensorModel
from nlos_training.training.view import ViewTargets, append_measurements, draw_targets, score_view, train_view

EXPOSURES_PER_STEP = 32
CORRECTOR_RATE, VIEW_RATE = 0.035, 0.03
VIEW_ENCODER_WIDTH = 128
# The VAE gains nothing from more examples, each of which needs an inference of the locator.
MAX_VIEW_EXAMPLES = 150_000
LOCATOR_OUTPUTS = ["position", "covariance", "log_probabilities"]


def train_default_recipe(
    run: TrainingRun, build_encoder: EncoderFactory, labelled: LabelledRecording | None
) -> Model:
    site, batches, budget = run.site, run.renders.batches, run.budget
    # Labelled frames give the locator what the corrector would infer, and more accurately.
    has_corrector = labelled is None
    # In a small hallway, a counter often takes one box for two, which doubles the position error.
    has_counter = any(each.shape == "person" for each in site.objects.values())
    locator_name = "corrector" if has_corrector else "locator"
    sensor = run.build_sensor_model()
    data = sample_training_data(site, batches, sensor, budget.exposures, run.seed, has_counter)
    view_examples = data.detected.select_rows(slice(MAX_VIEW_EXAMPLES))

    def train_auxiliary_networks() -> ViewTargets:
        train_recovery(run, data.episodes)
        if data.crowds:
            _train_counter(run, data.crowds)
        return draw_targets(site, batches, view_examples, budget.view_steps)

    def train_and_score_view() -> dict[str, float]:
        locator = run.load_network(locator_name)
        examples = append_measurements(view_examples, locator)
        features = torch.from_numpy(examples.features)
        run.seed_torch()
        encoder = nn.Sequential(Standardize(features), build_mlp(features.shape[1], VIEW_ENCODER_WIDTH, 2))
        view = train_view(run, examples, targets, encoder, budget.view_steps, rate=VIEW_RATE)
        scores = score_view(site, batches, append_measurements(data.test.select_detected(), locator), view)
        return scores | _score_nominal_view(run, sensor, locator, view)

    def evaluate_locator() -> tuple[dict[str, float], Coverage]:
        scores = score_locator(site, data.test, run.load_network(locator_name))
        return scores, compute_coverage(site, batches, sensor, run.load_network("locator"))

    locator, targets = run_concurrently(
        lambda: _train_locator(run, data, build_encoder, has_corrector), train_auxiliary_networks
    )
    view_scores, evaluation = run_concurrently(train_and_score_view, evaluate_locator)
    locator_scores, coverage = evaluation
    manifest = run.build_manifest(
        expected_scores=locator_scores | view_scores,
        has_corrector=has_corrector,
        has_counter=has_counter,
        view_uses_measurement=True,
    )
    cells = run.renders.cells
    model = Model(run.output_directory, manifest, cells, sensor.subspace, coverage, sensor.nuisance_modes)
    if labelled:
        model.save()
        real_examples = labelled.extract_examples(Model.load(model.directory))
        locator, scores = adapt_locator(locator, data.detected, real_examples)
        run.export_network("locator", locator, data.detected.to_tensors()[:1], LOCATOR_OUTPUTS)
        model = replace(model, manifest=manifest.model_copy(update={"adaptation_scores": scores}))
    return model


def train_recovery(run: TrainingRun, episodes: Episodes) -> None:
    tensors = features, mean_change, _ = episodes.to_tensors()
    run.seed_torch()
    network = RecoveryNetwork(features, mean_change.shape[1])
    minibatches = iterate_minibatches(tensors, 512)
    run.train_network(
        "recovery", network, network.compute_loss, minibatches, run.budget.recovery_steps, half=True
    )
    run.export_network("recovery", network, [features], ["mean_change", "empty_logits"])


def _train_counter(run: TrainingRun, crowds: Crowds) -> None:
    tensors = features, xy, _ = crowds.to_tensors()
    run.seed_torch()
    network = CounterNetwork(features, xy)
    minibatches = iterate_minibatches(tensors, 512)
    run.train_network(
        "counter", network, network.compute_loss, minibatches, run.budget.counter_steps, half=True
    )
    run.export_network("counter", network, [features], ["log_probabilities", "positions", "std"])


def _train_locator(
    run: TrainingRun, data: TrainingData, build_encoder: EncoderFactory, has_corrector: bool
) -> LocatorNetwork:
    """Train the locator, jointly with the corrector that contains it if `has_corrector`."""
    tensors = features, xy, _ = data.detected.to_tensors()
    run.seed_torch()
    locator = LocatorNetwork(features, xy, len(run.site.objects) + 1, build_encoder)
    corrector, steps = CorrectorNetwork(locator), run.budget.locator_steps
    if has_corrector:
        minibatches = _iterate_exposures(data.train)
        run.train_network(
            "corrector", corrector, corrector.compute_loss, minibatches, steps, rate=CORRECTOR_RATE, half=True
        )
    else:
        run.train_network(
            "locator", locator, locator.compute_loss, iterate_minibatches(tensors, 1024), steps, half=True
        )

    def export_networks() -> Network:
        network = run.export_network("locator", locator, [features], LOCATOR_OUTPUTS)
        if has_corrector:
            inputs = [features, torch.zeros(1, MEMORY_SIZE)]
            network = run.export_network("corrector", corrector, inputs, [*LOCATOR_OUTPUTS, "embedding"])
        return network

    if validation := data.validation.select_detected():
        position, covariance, _ = locate_examples(validation, export_networks())
        locator.calibrate_covariance(position - validation.xy, covariance)
    export_networks()
    return locator


def _iterate_exposures(examples: Examples) -> Iterator[list[torch.Tensor]]:
    """Yield the arguments of the corrector's loss, for exposures with at least one detection."""
    is_detected = torch.from_numpy(examples.significance > MIN_SIGNIFICANCE)
    object_index = torch.from_numpy(examples.source[:, 1] // POSITIONS_PER_OBJECT)
    columns = [*examples.to_tensors(), is_detected, object_index]
    columns = [column.unflatten(0, (-1, PLACEMENTS_PER_SCENE)) for column in columns]
    return iterate_minibatches([column[columns[3].any(1)] for column in columns], EXPOSURES_PER_STEP)


def _score_nominal_view(
    run: TrainingRun, sensor: SensorModel, locator: Network, view: Network
) -> dict[str, float]:
    """Score the VAE with the nominal sensor instead of the random sensors of training."""
    batches = run.renders.batches[count_training_scenes(run.renders.batches) :]
    rng, lighting_count = np.random.default_rng(0), len(sensor.subspace.flashlight_fractions)
    tables = [
        sample_examples(batch, index, sensor.build_nominal_exposure(batch, index % lighting_count), rng)
        for index, batch in enumerate(batches)
    ]
    examples = select_search_area(run.site, batches, Examples.concatenate(tables)).select_detected()
    scores = score_view(run.site, batches, append_measurements(examples, locator), view)
    return {f"nominal_{name}": value for name, value in scores.items() if name != "view_variance_ratio"}
