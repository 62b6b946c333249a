"""The calibration sequence that the hidden screen shows for `nlos mirror learn`."""

from pathlib import Path

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.mirror.inverse import build_dct_matrix
from nlos_perception.mirror.transport import encode_srgb8
from nlos_perception.outputs import stage_output
from nlos_training.video import open_video_writer

# Only the black frame measures the response to the screen's mean level, so it is repeated.
BLACK_FRAME_COUNT = 5


def build_patterns(size: int) -> Array:
    """Return black, grey, the DCT basis images by increasing frequency, and black again, as 8-bit sRGB."""
    basis = build_dct_matrix(size)
    basis /= np.abs(basis).max(1, keepdims=True)
    frequencies = sorted(np.ndindex(size, size), key=lambda pair: pair[0] ** 2 + pair[1] ** 2)
    cosines = [0.5 + 0.5 * np.outer(basis[row], basis[column]) for row, column in frequencies]
    black = [np.zeros((size, size))] * BLACK_FRAME_COUNT
    return encode_srgb8(np.array([*black, np.full((size, size), 0.5), *cosines, *black]))


def write_patterns(out: Path, size: int, hold_s: float, overwrite: bool = False) -> float:
    """Write the patterns as a video, and return its duration in seconds."""
    patterns = build_patterns(size)
    with (
        stage_output(out, overwrite) as path,
        open_video_writer(path, 1 / hold_s, max(256, 8 * size)) as write_frame,
    ):
        for pattern in patterns:
            write_frame(pattern)
    return len(patterns) * hold_s
