"""The array type of all annotations, and a fast median for small arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def compute_upper_median(values: Array) -> Array:
    """Return the upper median along the last axis, without the call overhead of `np.median`."""
    return np.sort(values)[..., values.shape[-1] // 2]
