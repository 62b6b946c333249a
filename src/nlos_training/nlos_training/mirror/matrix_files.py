"""The files that `nlos mirror matrix` reads and writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import Decoder
from nlos_perception.outputs import stage_output
from nlos_perception.storage import write_manifest
from nlos_training.mirror.matrices import METHOD_TITLES, Method, factorise


class FactorsManifest(BaseModel):
    kind: Literal["factors"] = "factors"
    format: Literal[1] = 1
    errors: dict[str, float]  # of each method's product, as RMS relative to the matrix's standard deviation


def read_matrix(path: Path) -> Array:
    """Read an .npy file, or an image's grey levels without gamma decoding."""
    try:
        if path.suffix.lower() != ".npy":
            return Decoder("linear").from_file(path.read_bytes(), path.name).to_linear()
        matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise NlosError(f"cannot read {path}: {error}") from None
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise NlosError(f"{path} is not a matrix of numbers")
    return np.asarray(matrix, np.float32)


def factor_files(
    paths: Sequence[Path],
    out: Path,
    *,
    size: int,
    inner: int | None,
    methods: Sequence[Method],
    steps: int,
    seed: int,
    overwrite: bool,
) -> dict[str, float]:
    """Factor one matrix, or the product of two, which are then shown as the truth."""
    inputs = [read_matrix(path) for path in paths]
    matrix: Array
    if len(inputs) == 2:
        inner = inner or min(size, inputs[0].shape[1], len(inputs[1]))
        shapes = (inner, min(size, len(inputs[0]))), (min(size, inputs[1].shape[1]), inner)
        left, right = (
            cv2.resize(item, shape, interpolation=cv2.INTER_AREA)
            for item, shape in zip(inputs, shapes, strict=True)
        )
        matrix, rows = left @ right, {"truth": (left, right)}
    else:
        shape = [min(size, side) for side in inputs[0].shape[::-1]]
        matrix, rows = cv2.resize(inputs[0], shape, interpolation=cv2.INTER_AREA), {}
    with stage_output(out, overwrite) as directory:
        factors = {method: factorise(matrix, inner, method, steps, seed) for method in methods}
        errors = {
            str(item): float(np.sqrt(np.square(a @ b - matrix).mean()) / matrix.std())
            for item, (a, b) in factors.items()
        }
        directory.mkdir()
        for method, (left, right) in factors.items():
            np.savez(directory / f"{method}.npz", left=left, right=right)
        rows |= {METHOD_TITLES[method]: pair for method, pair in factors.items()}
        plot_factors(rows).savefig(directory / "factors.png")
        write_manifest(directory, FactorsManifest(errors=errors))
    return errors


def plot_factors(rows: dict[str, tuple[Array, Array]]) -> Figure:
    figure = Figure((8, 2.7 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 3, squeeze=False)
    for panels, (title, (left, right)) in zip(grid, rows.items(), strict=True):
        for panel, name, matrix in zip(
            panels, ("left", "right", "product"), (left, right, left @ right), strict=True
        ):
            panel.imshow(matrix, cmap="gray", vmax=np.percentile(matrix, 99.5))
            panel.set(title=f"{title}: {name}", xticks=[], yticks=[])
    return figure
