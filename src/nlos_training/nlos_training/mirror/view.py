"""Recovers the hidden video of a recording with a stored transport."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.mirror.transport import Mirror
from nlos_perception.outputs import stage_output
from nlos_perception.storage import write_manifest
from nlos_training.mirror.frame_store import FrameStore, open_recording
from nlos_training.mirror.results import save_hidden_video
from nlos_training.video import ViewsManifest

log = logging.getLogger(__name__)


def recover_video(
    bag: Path,
    transport: Path,
    out: Path,
    *,
    topic: str | None = None,
    flip: bool = False,
    rotation: int = 0,
    overwrite: bool = False,
) -> None:
    mirror = Mirror(transport, flip, rotation)
    recording = open_recording(bag, topic, mirror.transfer)
    mirror.projection.downsample_image(next(iter(recording)).image)  # rejects a different camera early
    with stage_output(out, overwrite) as directory:
        store = FrameStore(recording, min_frame_count=1, shape=mirror.projection.origin.shape)
        coefficients = store.compute_coefficients(mirror.projection)
        invalid_indices = _find_invalid_frames(mirror, store, coefficients)
        hidden = np.array(list(map(mirror.solve_view, tqdm(coefficients, "solving", delay=2, mininterval=1))))
        hidden[invalid_indices] = 0
        directory.mkdir()
        save_hidden_video(directory, hidden, store)
        write_manifest(directory, ViewsManifest(stamps=store.stamps.tolist()))


def _find_invalid_frames(mirror: Mirror, store: FrameStore, coefficients: Array) -> list[int]:
    """Return the indices of the frames with a scene change. Raise `NlosError` if they exceed 1%."""
    results = map(mirror.change_detector.detect_change, store, coefficients)
    changes = {index: change for index, change in enumerate(results) if change}
    if changes:
        description = f"{len(changes)} of {len(store)} frames, from frame {store.frame_indices[min(changes)]}"
        message = Counter(changes.values()).most_common(1)[0][0].message
        if len(changes) > len(store) // 100:
            raise NlosError(f"{store.name}: in {description}, {message}")
        log.warning("%s, are left black: %s", description, message)
    return list(changes)
