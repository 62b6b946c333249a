"""A simulated lens and image sensor."""

import numpy as np

from nlos_perception.arrays import Array

FULL_WELL_ELECTRONS, READ_NOISE_ELECTRONS, BIT_DEPTH = 10_000, 6, 12
# Time from the first row of a rolling shutter to the last.
READOUT_TIME_S = 0.025


class AutoExposure:
    """A proportional controller that keeps the mean intensity at `TARGET`."""

    TARGET, RATE = 0.22, 0.1

    def __init__(self) -> None:
        self.gain = 1.0

    def apply_gain(self, image: Array) -> Array:
        target_gain = self.TARGET / max(float(image[::8, ::8].clip(0, 1).mean()), 1e-3)
        self.gain *= (target_gain / self.gain) ** self.RATE
        return image * np.float32(self.gain)


def digitize_image(image: Array, rng: np.random.Generator, full_well: float = FULL_WELL_ELECTRONS) -> Array:
    """Convert intensities (1 = saturation) to mono16, with shot noise and read noise."""
    electrons = np.maximum(image, 0).astype(np.float32, copy=False) * np.float32(full_well)
    electrons += np.sqrt(electrons + READ_NOISE_ELECTRONS**2) * rng.standard_normal(image.shape, np.float32)
    counts = np.rint(np.clip(electrons / np.float32(full_well), 0, 1) * (2**BIT_DEPTH - 1))
    return np.asarray(counts.astype(np.uint16) << (16 - BIT_DEPTH))


def compute_vignetting(rays: Array) -> Array:
    """The lens transmission along rays with z = 1."""
    return np.asarray(1 / np.maximum((rays**2).sum(-1), 1), np.float32)
