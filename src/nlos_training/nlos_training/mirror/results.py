"""Writes the outputs of the mirror commands: the hidden video, the transport and their previews."""

from pathlib import Path

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.mirror.projection import Projection
from nlos_perception.mirror.transport import TRANSPORT_FILE, TransportManifest, encode_srgb8
from nlos_perception.storage import write_manifest
from nlos_training.mirror.frame_store import FrameStore
from nlos_training.video import open_video_writer

TILES_PER_SIDE = 8


def save_transport(
    directory: Path,
    manifest: TransportManifest,
    projection: Projection,
    basis: Array,
    transport: Array,
    mean_image: Array,
) -> None:
    """In each channel, frame = projection.origin + basis · transport · (hidden − mean_image)."""
    projection.save(directory)
    basis, transport, mean_image = (array.astype(np.float32) for array in (basis, transport, mean_image))
    np.savez(directory / TRANSPORT_FILE, basis=basis, mix=transport, typical=mean_image)
    centres = (np.arange(TILES_PER_SIDE) + 0.5) / TILES_PER_SIDE
    rows, columns = ((centres * size).astype(int) for size in transport.shape[2:])
    tiles = np.einsum("ckij,ckhw->ihjwc", transport[:, :, rows][..., columns], basis, optimize=True)
    mosaic = tiles.reshape(TILES_PER_SIDE * basis.shape[2], TILES_PER_SIDE * basis.shape[3], -1)
    save_png(directory / "transport.png", encode_srgb8(mosaic / compute_white_level(mosaic)))
    write_manifest(directory, manifest)


def save_png(path: Path, pixels: Array) -> None:
    """Write an 8-bit grey or RGB image."""
    path.write_bytes(cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes())


def save_hidden_video(directory: Path, hidden: Array, store: FrameStore) -> None:
    """`hidden` is frames × height × width × channels. An unreadable frame repeats the previous view."""
    rows = np.searchsorted(store.frame_indices, np.arange(store.recorded_count), "right") - 1
    np.save(directory / "hidden.npy", hidden[rows.clip(0)].astype(np.float32, copy=False))
    white_level = compute_white_level(store.sample_frames(16))
    with open_video_writer(directory / "hidden.mp4", store.fps) as write_frame:
        for frame, view in zip(store, hidden, strict=True):
            write_frame(encode_srgb8(frame.transpose(1, 2, 0) / white_level), encode_srgb8(view))


def compute_white_level(intensity: Array) -> float:
    return max(float(np.percentile(intensity, 99.5)), 1e-12)
