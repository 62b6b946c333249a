"""Decodes coefficients to a hidden image with a linear estimator and kernel ridge regression."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.mirror.projection import read_float_arrays

DECODER_FILE = "decoder.npz"


class KernelDecoder(NamedTuple):
    """The first axis of every array is the channel. The field names are the keys of `DECODER_FILE`."""

    mean_coefficients: Array  # 1 × rank
    weights: Array  # rank × pixels: the linear estimator
    to_features: Array  # rank × features
    centres: Array  # samples × features
    dual_weights: Array  # samples × outputs
    output_axes: Array  # outputs × pixels
    mean_image: Array  # height × width
    min_image: Array  # height × width

    @classmethod
    def load(cls, directory: Path, coefficient_shape: tuple[int, ...]) -> "KernelDecoder":
        decoder = cls(*read_float_arrays(directory / DECODER_FILE, **dict.fromkeys(cls._fields, 3)))
        try:
            decoder.solve_image(np.zeros(coefficient_shape, np.float32))
        except ValueError:
            raise NlosError(
                f"{directory / DECODER_FILE} is damaged: its array shapes are inconsistent"
            ) from None
        return decoder

    def save(self, directory: Path) -> None:
        np.savez(directory / DECODER_FILE, allow_pickle=False, **self._asdict())

    def solve_image(self, coefficients: Array) -> Array:
        """Return the image (channels × height × width) for one frame's coefficients (channels × rank)."""
        centred = coefficients[:, None] - self.mean_coefficients
        kernel = np.exp(-np.square(centred @ self.to_features - self.centres).sum(2))[:, None]
        change = centred @ self.weights + kernel @ self.dual_weights @ self.output_axes
        return np.asarray(np.maximum(self.mean_image + change.reshape(self.mean_image.shape), self.min_image))
