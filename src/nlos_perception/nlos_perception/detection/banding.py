"""Mains banding: a rolling shutter turns the ripple of lamps into smooth horizontal bands."""

import numpy as np

from nlos_perception.arrays import Array

# A ripple of 100 or 120 Hz and a readout of up to 40 ms give at most 10 half periods per image.
HALF_PERIOD_COUNT = 12


def build_banding_basis(row_fractions: Array, half_period_count: int = HALF_PERIOD_COUNT) -> Array:
    """Return a cosine basis, cells × `half_period_count`, that spans bands of any frequency and phase.

    `row_fractions` is each cell's image row divided by the image height. The mean square row norm is 1.
    """
    phases = np.pi * np.outer(row_fractions, np.arange(1, half_period_count + 1))
    basis: Array = (np.cos(phases) / np.sqrt(half_period_count / 2)).astype(np.float32)
    return basis
