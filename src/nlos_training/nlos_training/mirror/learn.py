"""Measures a light transport from a recording of the clutter and of the hidden screen's content."""

import math
from pathlib import Path

from nlos_perception.inputs.images import Transfer
from nlos_perception.mirror.transport import TransportManifest
from nlos_perception.outputs import stage_output
from nlos_training.mirror.decoder_fit import fit_decoder
from nlos_training.mirror.pairs import FramePairs
from nlos_training.mirror.regression import fit_transport
from nlos_training.mirror.results import save_transport
from nlos_training.mirror.svd import fit_basis, fit_projection

# The live node's time per frame grows with the rank.
MAX_RANK = 128
MAX_BASIS_FRAMES = 3000


def learn_transport(
    bag: Path,
    shown: str,
    out: Path,
    *,
    topic: str | None = None,
    size: int = 32,
    transfer: Transfer = "auto",
    grey: bool = False,
    overwrite: bool = False,
) -> tuple[float, float]:
    """Write the transport to `out`. Return the camera's delay in seconds and the held-out score."""
    with stage_output(out, overwrite) as directory:
        directory.mkdir()
        pairs = FramePairs(bag, shown, topic, size**2, transfer, grey)
        camera, indices = pairs.camera, pairs.indices
        images = pairs.read_shown_images(indices)
        if images.shape[1] != camera.shape[0]:
            images = images.mean(1, keepdims=True).repeat(camera.shape[0], 1)
        is_determined = len(indices) >= images[0, 0].size
        stride = math.ceil(len(indices) / MAX_BASIS_FRAMES)
        projection = fit_projection(
            camera, indices[::stride], min(MAX_RANK, len(indices) - 1), not is_determined
        )
        coefficients = camera.compute_coefficients(projection)[indices]
        transport, noise_std = fit_transport(images, coefficients)
        if is_determined:
            projection.filters /= noise_std[:, None]
            transport /= noise_std[..., None, None]
        else:
            fit_decoder(coefficients, images).save(directory)
        manifest = TransportManifest(
            camera_size=camera.camera_size,
            solver="inverse" if is_determined else "kernel",
            transfer=transfer,
            delay_s=pairs.delay_s,
        )
        basis = fit_basis(camera, indices[::stride], projection)
        save_transport(directory, manifest, projection, basis, transport, images[::stride].mean(0))
    return pairs.delay_s, pairs.score
