"""Trains and scores the VAE that shows the hidden leg. Its targets are drawings of the rendered objects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Site
from nlos_perception.network import Network
from nlos_perception.visualization.viewer import (
    MESHES_FILE,
    VIEW_NETWORK,
    build_view_inputs,
    compute_pixel_std,
)
from nlos_perception.visualization.virtual_camera import VIEW_SIZE, VirtualCamera, downsample_drawing
from nlos_training.render.batches import Batch
from nlos_training.render.placement import Placement
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.training.examples import Examples
from nlos_training.training.optimise import get_device, iterate_minibatches
from nlos_training.training.run import TrainingRun
from nlos_training.training.scoring import locate_examples
from nlos_training.training.vae import Vae

MINIBATCH_SIZE = 256
KL_WEIGHT = 0.1
DECODER_WIDTHS = (256, 128)
MAX_TARGETS, MAX_SCORED_EXAMPLES = 80_000, 4000
# Meshes with more faces are decimated by snapping their vertices to a grid of this resolution.
MAX_FACES, DECIMATION_RESOLUTION = 600, 12


class ViewTargets(NamedTuple):
    images: Array  # 8 bits
    example_rows: Array  # the examples that have a target
    image_rows: Array  # the image of each of them


def draw_targets(site: Site, batches: Sequence[Batch], examples: Examples, steps: int) -> ViewTargets:
    """Draw as many targets as `steps` optimizer steps can use."""
    labels = np.array([batch.labels for batch in batches])
    scene_count = max(min(steps * MINIBATCH_SIZE, MAX_TARGETS) // labels.shape[1], 1)
    # Examples of two objects have no target. Their label differs from that of their placement.
    is_single = examples.label == labels[tuple(examples.source.T)]
    example_rows = np.flatnonzero(is_single & (examples.source[:, 0] < scene_count))
    sources, image_rows = np.unique(examples.source[example_rows], axis=0, return_inverse=True)
    return ViewTargets(draw_sources(site, batches, sources), example_rows, image_rows.ravel())


def draw_sources(site: Site, batches: Sequence[Batch], sources: Array) -> Array:
    """Return the target of each (batch index, placement index)."""
    camera = VirtualCamera(site)
    return np.array([draw_target(camera, batches[batch].placements[index]) for batch, index in sources])


def draw_target(camera: VirtualCamera, placement: Placement) -> Array:
    """Return the 8-bit image that the VAE should give for `placement`."""
    triangles = _load_triangles(placement.shape, placement.file, placement.pose)
    return downsample_drawing(camera.draw_mesh(placement.transform_points(triangles)))


def append_measurements(examples: Examples, locator: Network) -> Examples:
    """Return the inputs of the default recipe's VAE: the features, then the locator's output."""
    return replace(
        examples, features=build_view_inputs(examples.features, *locate_examples(examples, locator))
    )


def train_view(
    run: TrainingRun, examples: Examples, targets: ViewTargets, encoder: nn.Module, steps: int, **options: Any
) -> Network:
    """Write the VAE and the objects' meshes into the model. `options` are those of `train_network`."""
    features, images = torch.from_numpy(examples.features), torch.from_numpy(targets.images)

    def iterate_pairs(features: Tensor, images: Tensor) -> Iterator[list[Tensor]]:
        rows = [torch.from_numpy(targets.example_rows), torch.from_numpy(targets.image_rows)]
        for example_row, image_row in iterate_minibatches(rows, MINIBATCH_SIZE):
            yield [features[example_row], images[image_row]]

    def compute_loss(inputs: Tensor, images: Tensor) -> Tensor:
        return vae.compute_loss(inputs.float(), images[:, None] / 255, KL_WEIGHT)

    vae = Vae(encoder, encoder(features[:1].float()).numel(), (1, VIEW_SIZE, VIEW_SIZE), DECODER_WIDTHS)
    vae.initialize_output(images[:MAX_SCORED_EXAMPLES].float().mean(0) / 255)
    minibatches = iterate_pairs(features.to(get_device()), images.to(get_device()))
    run.train_network(VIEW_NETWORK, vae, compute_loss, minibatches, steps, half=True, **options)

    objects = run.site.objects.values()
    meshes = [_load_triangles(each.shape, each.file, 0) * each.size for each in objects]
    unknown_mesh = _load_triangles("cylinder", None, 0) * np.median([each.size for each in objects], 0)
    np.savez_compressed(run.output_directory / MESHES_FILE, *meshes, unknown_mesh)
    return run.export_network(VIEW_NETWORK, vae, [features], ["image", "std"])


def score_view(
    site: Site, batches: Sequence[Batch], examples: Examples, network: Network
) -> dict[str, float]:
    """Return the per-frame `score_images`, and `view_variance_ratio`: predicted over actual variance."""
    if len(examples) < 2:
        return {}
    examples = examples.select_rows(slice(None, None, len(examples) // MAX_SCORED_EXAMPLES + 1))
    camera = VirtualCamera(site)
    targets = draw_sources(site, batches, examples.source) / np.float32(255)
    chunks = np.array_split(examples.features, len(targets) // MINIBATCH_SIZE + 1)
    images, latent_std = map(np.concatenate, zip(*map(network.run_inference, chunks), strict=True))
    pixel_std = compute_pixel_std(
        images[:, 0], latent_std, downsample_drawing(camera.background) / np.float32(255)
    )
    variance_ratio = np.square(pixel_std).mean() / np.square(images[:, 0] - targets).mean()
    return score_images(camera, images[:, 0], targets) | {"view_variance_ratio": float(variance_ratio)}


def score_images(camera: VirtualCamera, images: Array, targets: Array) -> dict[str, float]:
    """Return the silhouettes' mean intersection over union, and the squared error over the mean image's."""
    masks, target_masks = camera.segment_object(images), camera.segment_object(targets)
    iou = (masks & target_masks).sum((1, 2)) / np.maximum((masks | target_masks).sum((1, 2)), 1)
    error_ratio = np.square(images - targets).mean() / (targets.var(0).mean() + 1e-12)
    return {"view_iou": float(iou.mean()), "view_error_ratio": float(error_ratio)}


@cache
def _load_triangles(shape: str, file: str | None, pose: int) -> Array:
    mesh = load_unit_mesh(shape, file, pose)
    if len(mesh.faces) > MAX_FACES:
        mesh = mesh.copy()
        mesh.vertices = np.rint(mesh.vertices * DECIMATION_RESOLUTION) / DECIMATION_RESOLUTION
        mesh.update_faces(mesh.nondegenerate_faces())
    return np.array(mesh.triangles)
