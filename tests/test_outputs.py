"""No command destroys an earlier output or an input."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import cv2
import numpy as np
import pytest

from nlos_perception.errors import NlosError
from nlos_perception.inputs.writer import BagWriter
from nlos_perception.outputs import delete_output, stage_output

# Each ends with the option that names its output. `DIRECTORY_COMMANDS` write directories of the given type.
COMMANDS = [
    "detect {bag} --model {model} --csv",
    "evaluate {bag} --model {model} --truth {bag}/truth.csv --report",
    "calibrate {bag} --site {site} --picture",
    "calibrate --pdf",
    "mirror patterns --out",
]
DIRECTORY_COMMANDS = {
    "simulate {site} --seconds 0.1 --out": "simulated bag",
    "reconstruct {bag} --model {model} --out": "views",
    "mirror view {scene.bag} --transport {scene.transport} --out": "views",
    "mirror learn {scene.calibration} --shown /hidden/image_raw --out": "transport",
    "mirror factor {scene.bag} --steps 2 --out": "transport",
    "mirror simulate --size 4 --frames 32 --out": "simulated clutter",
    "mirror matrix {matrix} --steps 2 --out": "factors",
    "train --paired {scene.calibration} --shown /hidden/image_raw --out": "paired model",
}


@contextmanager
def limit_file_size():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_output(directory, output_type, *names):
    """Write a directory as 0.1.0 did, with no files in its manifest. Simulated bags came later."""
    directory.mkdir()
    listing = {"files": {}} if output_type.startswith("simulated") else {}
    (directory / "manifest.json").write_text(json.dumps({"kind": output_type, "format": 1, **listing}))
    for name in names:
        (directory / name).write_text(f"{name} in {directory}")
    return directory


@pytest.mark.parametrize("command", [*COMMANDS, *DIRECTORY_COMMANDS])
def test_an_output_survives_a_second_run_and_a_full_disk(
    run, bag, model, site_file, scene, tmp_path, command
):
    np.save(matrix := tmp_path / "matrix.npy", np.random.default_rng(0).random((32, 32)))
    values = {"bag": bag, "model": model, "site": site_file, "scene": scene, "matrix": matrix}
    arguments = [*(word.format(**values) for word in command.split()), out := tmp_path / "out.mp4"]
    write_output(out, DIRECTORY_COMMANDS[command]) if command in DIRECTORY_COMMANDS else out.write_text(
        "earlier"
    )
    other = shutil.copytree(model, tmp_path / "other")
    os.mkfifo(pipe := tmp_path / "pipe.mp4")
    before = read_files(tmp_path)
    for invalid_path, message in [
        (other, "did not write" if command in DIRECTORY_COMMANDS else "is a directory"),
        (other / "manifest.json", "is a file" if command in DIRECTORY_COMMANDS else "part of a corner model"),
        (pipe, "is a pipe"),
    ]:
        run(*arguments[:-1], invalid_path, "--overwrite", error=message)
    assert pipe.is_fifo()
    run(*arguments, error="--overwrite")
    with limit_file_size():
        run(*arguments, "--overwrite", error="too large")
    assert read_files(tmp_path) == before


def test_overwriting_spares_inputs_and_what_nlos_did_not_write(run, bag, model, site_file, tmp_path):
    model = shutil.copytree(model, tmp_path / "model")
    with BagWriter(recorded := tmp_path / "recorded") as writer:
        writer.write_image("/camera/image_raw", 1, np.zeros((4, 4), np.uint8))
    shutil.copy(bag / "truth.csv", recorded)
    (tmp_path / "manifest.json").write_text('{"name": "a web page", "kind": "site", "files": {}}')
    before = read_files(tmp_path)
    run("reconstruct", bag, "--model", model, "--out", model, "--overwrite", error="destroy the input")
    run("simulate", site_file, "--out", recorded, "--overwrite", error="did not write")
    run("simulate", site_file, "--out", tmp_path, "--overwrite", error="did not write")
    assert read_files(tmp_path) == before


def test_a_file_replaces_only_an_earlier_one_from_the_same_command(run, model, site_file, hallway, tmp_path):
    (frames := tmp_path / "frames").mkdir()
    for index in range(2):
        cv2.imwrite(str(frames / f"{index}.png"), hallway.capture_image())
    detect = ("detect", frames, "--model", model, "--overwrite", "--csv")
    for _ in range(2):
        run(*detect, frames / "table.txt")
    user_files = {
        "site.yaml": site_file.read_bytes(),
        "notes.txt": b"buy tape",
        "truth.csv": b"stamp,status,x,y,class\n",
        "excel.csv": b"frame;x;y\n",
        "scores.json": b'{"mine": 1}',
        "photo.png": (frames / "0.png").read_bytes(),
    }
    for name, content in user_files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link.csv").symlink_to(frames / "0.png")
    before = read_files(tmp_path)
    for name in user_files:
        run(*detect, tmp_path / name, error="did not write")
    run(*detect, frames / "0.png", error="destroy the input")
    run(*detect, tmp_path / "link.csv", error="destroy the input")
    calibrate = ("calibrate", frames, "--site", site_file, "--overwrite", "--picture")
    run(*calibrate, frames / "1.png", error="destroy the input")
    run(*detect, tmp_path / "new", "--save-reference", frames / "../new", error="two outputs")
    assert read_files(tmp_path) == before


def test_a_replaced_directory_keeps_what_the_user_added_and_nothing_stale(tmp_path):
    model = write_output(
        tmp_path / "model", "corner model", "locator.onnx", "corrector.onnx", "reference.npz"
    )
    write_output(model / "pictures", "views", "hidden.npy")
    added = {path: data for path, data in read_files(model).items() if path.suffix in (".npz", ".npy")}
    with stage_output(model, True) as staged_path:
        write_output(staged_path, "corner model", "locator.onnx")
    assert added.items() <= read_files(model).items() and not (model / "corrector.onnx").exists()
    assert ".partial" in (model / "locator.onnx").read_text() and list(tmp_path.iterdir()) == [model]

    before = read_files(tmp_path)
    with pytest.raises(NlosError, match="did not write"), stage_output(model, True) as staged_path:
        write_output(staged_path, "corner model", "reference.npz")
    with pytest.raises(NlosError, match="did not write"), stage_output(model, True) as staged_path:
        write_output(staged_path, "views")
    with pytest.raises(NlosError, match="not replaced"), stage_output(model, True) as staged_path:
        staged_path.write_text("a table")
    with (
        pytest.raises(NlosError, match="is a file"),
        stage_output(model / "reference.npz", True) as staged_path,
    ):
        write_output(staged_path, "views")
    assert read_files(tmp_path) == before
    delete_output(model)
    assert sorted(entry.name for entry in model.iterdir()) == ["pictures", "reference.npz"]


def test_a_simulated_bag_is_replaced_until_its_truth_is_edited(run, site_file, tmp_path):
    simulate = ("simulate", site_file, "--seconds", 0.1, "--overwrite", "--out")
    run(*simulate, tmp_path / "first")
    bag = (tmp_path / "first").rename(tmp_path / "bag")
    (bag / "notes.txt").write_text("mine")
    run(*simulate, bag)
    assert sorted(file.suffix for file in bag.iterdir()) == [".csv", ".json", ".mcap", ".txt", ".yaml"]
    (bag / "truth.csv").write_text("frame,x,y\n")
    with (
        pytest.raises(NlosError, match=r"truth\.csv holds something"),
        stage_output(bag, True) as staged_path,
    ):
        write_output(staged_path, "simulated bag", "truth.csv")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_writer_leaves_nothing(tmp_path, signal_number):
    script = f"""
import pathlib, signal
from nlos_perception.outputs import stage_output
signal.signal({signal_number:d}, signal.SIG_DFL)
with stage_output(pathlib.Path("out.csv")) as draft:
    draft.write_text("half")
    signal.raise_signal({signal_number:d})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 128 + signal_number
    assert not list(tmp_path.iterdir())
