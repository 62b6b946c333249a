"""Blind recovery of the hidden video and the transport, from a recording or an array."""

import hashlib
from contextlib import nullcontext
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import CameraImage, Transfer
from nlos_perception.inputs.recording import Frame
from nlos_perception.mirror.kernel_decoder import KernelDecoder
from nlos_perception.mirror.projection import Projection
from nlos_perception.mirror.transport import GENERATOR_FILE, TransportManifest, encode_srgb8
from nlos_perception.outputs import check_output_path, delete_output, stage_output
from nlos_training.mirror.checks import check_recording
from nlos_training.mirror.decoder_fit import fit_decoder
from nlos_training.mirror.decomposition import decompose_frames
from nlos_training.mirror.deep_prior import DeepPriorRecipe
from nlos_training.mirror.fast import FastRecipe
from nlos_training.mirror.frame_generator import FrameGenerator
from nlos_training.mirror.frame_store import FrameStore, open_recording
from nlos_training.mirror.loop import Checkpointer, train_recipe
from nlos_training.mirror.published import PublishedRecipe
from nlos_training.mirror.regression import fit_shared_transport
from nlos_training.mirror.results import compute_white_level, save_hidden_video, save_png, save_transport
from nlos_training.mirror.svd import fit_basis
from nlos_training.mirror.validation import MIN_SCORE, BayesianRidge, DctFeatures, compute_patch_means
from nlos_training.training.export import export_onnx
from nlos_training.training.optimise import limit_threads
from nlos_training.video import stack_images

MAX_FITTED_FRAMES = 2000

type RecipeName = Literal["fast", "paper", "published"]


class Factorization(NamedTuple):
    """In each channel, frame ≈ projection.origin + basis · transport · (hidden − its temporal mean)."""

    hidden: Array  # frames × height × width × channels
    transport: Array  # channels × rank × hidden height × hidden width
    basis: Array  # channels × rank × camera height × camera width
    projection: Projection
    decoder: FrameGenerator | KernelDecoder  # from coefficients to hidden images
    score: float  # the fraction of the held-out frames' variance that `hidden` explains


def factor_array(
    video: Array, size: int = 16, recipe: RecipeName = "fast", steps: int | None = None, seed: int = 0
) -> Factorization:
    """Factor `video`: frames × height × width (× 3) of linear intensity, as uint16 or floats."""
    if (
        video.shape[3:] not in ((), (3,))
        or video.ndim < 3
        or not (video.dtype.kind == "f" or video.dtype == np.uint16)
    ):
        raise NlosError(
            f"video is {video.dtype} of shape {video.shape}; expected frames × height × width (× 3) of "
            "linear intensity, as uint16 or floats"
        )
    images = (
        CameraImage(v, 65535) if v.dtype == np.uint16 else CameraImage(v.astype(np.float32)) for v in video
    )
    store = FrameStore(Frame(index, image, index=index) for index, image in enumerate(images))
    check_recording(store)
    return _factor_frames(store, size, recipe, steps, seed)


def factor_recording(
    bag: Path,
    out: Path,
    *,
    size: int = 16,
    recipe: RecipeName = "fast",
    steps: int | None = None,
    black: Path | None = None,
    grey: bool = False,
    transfer: Transfer = "auto",
    topic: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> float:
    """Write the hidden video and the transport to `out`, and return the held-out score."""
    check_output_path(out, overwrite)
    store = FrameStore(open_recording(bag, topic, transfer), grey=grey)
    check_recording(store)
    if black:
        store.black_frame = _read_black_frame(black, transfer, store)
    checkpoint_directory = Path(f"{out.resolve()}.unfinished")
    result = _factor_frames(store, size, recipe, steps, seed, checkpoint_directory)
    # A deep-prior run that `steps` shortens is a trial, and is written whatever its score.
    if result.score < MIN_SCORE and (recipe == "fast" or steps is None):
        raise NlosError(
            f"the recovered video scores {result.score:.2f} on held-out frames, and {MIN_SCORE} is needed: "
            "make the hidden scene the main light, and keep the visible scene still. "
            f"{checkpoint_directory} has a preview"
        )
    with stage_output(out, overwrite) as directory:
        directory.mkdir()
        manifest = TransportManifest(camera_size=store.camera_size, solver="generator", transfer=transfer)
        if isinstance(result.decoder, KernelDecoder):
            manifest.solver = "kernel"
            result.decoder.save(directory)
        else:
            example = torch.zeros(1, *result.transport.shape[:2])
            export_onnx(result.decoder, [example], directory / GENERATOR_FILE, ["view"])
        save_hidden_video(directory, result.hidden, store)
        result.projection.origin = result.projection.origin + store.black_frame
        mean_image = result.hidden.mean(0).transpose(2, 0, 1)
        save_transport(directory, manifest, result.projection, result.basis, result.transport, mean_image)
    delete_output(checkpoint_directory)
    return result.score


def _factor_frames(
    store: FrameStore,
    size: int,
    recipe: RecipeName,
    steps: int | None,
    seed: int,
    checkpoint_directory: Path | None = None,
) -> Factorization:
    def write_preview(path: Path) -> None:
        images = model.generate_video(store.sample_indices(8)).transpose(0, 2, 3, 1)
        save_png(path, stack_images(list(encode_srgb8(images / images.max())), 128))

    digest = hashlib.sha256(store.sample_frames(32).tobytes())
    digest.update(repr((len(store), size, recipe, steps, seed)).encode())
    checkpointer = None
    if checkpoint_directory:
        checkpointer = Checkpointer(checkpoint_directory, digest.hexdigest(), write_preview)
    torch.manual_seed(seed)
    with limit_threads():
        decomposition = decompose_frames(store)
    # The fast recipe amplifies rounding errors, so a resumed run must use the same number of threads.
    with limit_threads() if recipe == "fast" else nullcontext():
        model: FastRecipe | DeepPriorRecipe | PublishedRecipe
        if recipe == "published":
            model = PublishedRecipe(store, size, steps)
        else:
            model = (FastRecipe if recipe == "fast" else DeepPriorRecipe)(decomposition, size, steps)
        train_recipe(model, seed, "factoring", checkpointer)
    hidden, indices = model.generate_video(np.arange(len(store))), store.sample_indices(MAX_FITTED_FRAMES)
    coefficients = decomposition.coefficients[indices]
    if isinstance(model, FastRecipe):
        decoder: FrameGenerator | KernelDecoder = model.build_generator()
    else:
        hidden /= compute_white_level(hidden[indices])
        decoder = fit_decoder(coefficients, hidden[indices])
    channel = int(hidden.var(0).sum((1, 2)).argmax())
    features = DctFeatures(size, size).transform_images(hidden[indices, channel])
    return Factorization(
        hidden.transpose(0, 2, 3, 1),
        fit_shared_transport(hidden[indices], coefficients),
        fit_basis(store, indices, decomposition.projection),
        decomposition.projection,
        decoder,
        BayesianRidge(features, compute_patch_means(store, channel, indices)).cross_validate(),
    )


def _read_black_frame(path: Path, transfer: Transfer, store: FrameStore) -> Array:
    dark = FrameStore(open_recording(path, None, transfer), grey=store.shape[0] == 1, min_frame_count=1)
    if dark.camera_size != store.camera_size:
        sizes = ["×".join(map(str, frames.camera_size)) for frames in (dark, store)]
        raise NlosError(f"the black frame is {sizes[0]}, and the recording {sizes[1]}")
    black_frame = dark.sample_frames(200).mean(0)
    if black_frame.mean() >= store.sample_frames(32).mean():
        raise NlosError(f"{dark.name} is brighter than the recording, so it is not its black frame")
    return np.asarray(black_frame)
