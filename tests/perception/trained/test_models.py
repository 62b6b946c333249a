"""A damaged or inconsistent model is refused with one line."""

import json
import shutil

import numpy as np
import pytest

from nlos_perception.errors import NlosError
from nlos_perception.network import Network
from nlos_perception.storage import read_arrays
from nlos_perception.trained.model import Model


def edit_manifest(directory, edit):
    values = json.loads((directory / "manifest.json").read_text())
    edit(values)
    (directory / "manifest.json").write_text(json.dumps(values))


def edit_array(path, key, edit):
    arrays = read_arrays(path)
    np.savez(path, **arrays | {key: edit(arrays[key])})


@pytest.fixture
def directory(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


def test_every_file_that_training_wrote_is_verified_and_no_other(directory):
    paths = [path for path in directory.iterdir() if path.name != "manifest.json"]
    (directory / "reference.npz").write_bytes(b"the user's")
    for path in paths:
        original = path.read_bytes()
        path.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
        with pytest.raises(NlosError, match=f"{path.name} is damaged"):
            Model.load(directory)
        path.write_bytes(original)
    model = Model.load(directory)
    model.load_network("corrector")
    for name in ("locator", "added"):
        shutil.copy(directory / "view.onnx", directory / f"{name}.onnx")
        with pytest.raises(NlosError, match="do not belong together"):
            model.load_network(name)


FAULTS = {
    "NaN basis": lambda model: edit_array(model / "signatures.npz", "basis", lambda array: array * np.nan),
    "short basis": lambda model: edit_array(model / "signatures.npz", "basis", lambda array: array[1:]),
    "flat coverage": lambda model: edit_array(model / "coverage.npz", "significance", np.ravel),
    "another camera": lambda model: edit_manifest(model, lambda values: values["camera_pose"].reverse()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_inconsistent_arrays_are_refused_without_checksums(directory, fault):
    edit_manifest(directory, lambda values: values.pop("files"))
    Model.load(directory)
    FAULTS[fault](directory)
    with pytest.raises(NlosError, match="do not belong together"):
        Model.load(directory)


def test_damaged_bytes_give_an_error_or_finite_values(model, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "damaged"
    features = np.zeros((1, Network(model / "locator.onnx").input_widths[0]))
    readers = {
        "cells.npz": lambda: read_arrays(path).values(),
        "locator.onnx": lambda: Network(path).run_inference(features),
    }
    for name, read_values in readers.items():
        original, error_count = (model / name).read_bytes(), 0
        for start in [*range(0, 200, 20), *rng.integers(len(original), size=10), *range(-200, -8, 20)]:
            path.write_bytes(original[:start] + b"\xff" * 8 + original[start + 8 :])
            try:
                assert all(np.isfinite(array).all() for array in read_values())
            except NlosError:
                error_count += 1
        assert error_count > 10
