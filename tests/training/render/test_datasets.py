import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import astuple

import numpy as np
import pytest
from distributed import Client, LocalCluster

from command import NLOS, nlos
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.geometry.camera import load_site
from nlos_perception.storage import read_arrays
from nlos_training.render.batches import render_batch
from nlos_training.render.dataset import read_dataset
from nlos_training.render.shapes import load_unit_mesh

SCENE_COUNT = 30


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def assert_same_shards(directory, other_directory):
    shards = sorted(directory.glob("shard-*"))
    assert [path.name for path in shards] == sorted(path.name for path in other_directory.glob("shard-*"))
    for path in shards:
        np.testing.assert_equal(read_arrays(path), read_arrays(other_directory / path.name))


@pytest.fixture(scope="module")
def site(site_file, tmp_path_factory):
    """The hallway, with its cube read from a mesh file."""
    directory = tmp_path_factory.mktemp("site")
    shutil.copy(site_file.with_stem("camera"), directory)
    load_unit_mesh("box").export(directory / "cube.obj")
    text = site_file.read_text().replace("cube: {shape: box,", "cube: {shape: mesh, file: cube.obj,")
    (directory / "site.yaml").write_text(text)
    return directory / "site.yaml"


@pytest.fixture(scope="module")
def dataset(site):
    """Rendered by a run that is killed after its first shard, and by another that finishes."""
    command = ["render", site, "--out", directory := site.with_name("dataset"), "--scenes", SCENE_COUNT]
    with subprocess.Popen([NLOS, *map(str, command)], stderr=subprocess.DEVNULL) as process:
        first = wait_until(lambda: next(directory.glob("shard-*"), None))
        process.kill()
    mtime_ns = first.stat().st_mtime_ns
    assert "3 shards, 2 of them new" in nlos(*command).stdout
    assert first.stat().st_mtime_ns == mtime_ns
    return directory


def test_a_dataset_holds_what_training_would_render_wherever_the_site_is_moved(site, dataset, tmp_path):
    moved = shutil.copytree(site.parent, tmp_path / "moved", ignore=shutil.ignore_patterns("dataset"))
    loaded, camera = load_site(moved / "site.yaml")
    stored = read_dataset(dataset, loaded, camera).batches
    expected = render_batch(loaded, camera, build_cells(loaded.corner, camera), 0, SCENE_COUNT - 1)
    assert len(stored) == SCENE_COUNT
    np.testing.assert_equal(
        [astuple(p) for p in stored[-1].placements], [astuple(p) for p in expected.placements]
    )
    np.testing.assert_allclose(stored[-1].change, expected.change, atol=1e-4 * np.abs(expected.change).max())

    load_unit_mesh("pyramid").export(moved / "cube.obj")
    with pytest.raises(NlosError, match="another `objects`"):
        read_dataset(dataset, loaded, camera)


def test_a_cluster_that_loses_a_worker_renders_the_same_shards(site, dataset, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        pids = client.run(os.getpid)
        command = [
            "render",
            site,
            "--out",
            tmp_path / "out",
            "--scenes",
            SCENE_COUNT,
            "--scheduler",
            cluster.scheduler_address,
        ]
        with subprocess.Popen([NLOS, *map(str, command)]) as rendering:
            busy_workers = wait_until(
                lambda: [worker for worker, tasks in client.processing().items() if tasks]
            )
            os.kill(pids[busy_workers[0]], signal.SIGKILL)
        assert rendering.returncode == 0
    assert_same_shards(dataset, tmp_path / "out")


def test_other_settings_damage_and_foreign_directories_are_refused(site, dataset, tmp_path):
    assert "another seed" in nlos("render", site, "--out", dataset, "--seed", 1, ok=False)
    (tmp_path / "notes.txt").write_text("mine")
    assert "did not write" in nlos("render", site, "--out", tmp_path, "--overwrite", ok=False)
    shard = shutil.copytree(dataset, tmp_path / "copy") / "shard-000001.npz"
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(NlosError, match=r"shard-000001.*delete it"):
        read_dataset(shard.parent, *load_site(site))


def test_the_papers_recipe_trains_on_a_dataset_and_finds_the_object(site, dataset, bag, tmp_path):
    model, report = tmp_path / "model", tmp_path / "report.html"
    nlos(
        "train",
        site,
        "--data",
        dataset,
        "--recipe",
        "paper",
        "--effort",
        0.01,
        "--vae-epochs",
        1,
        "--out",
        model,
    )
    nlos("evaluate", bag, "--model", model, "--truth", bag / "truth.csv", "--report", report)
    report_values = json.loads(report.with_suffix(".json").read_text())
    # Always predicting the centre of the search area would give an error of 15 cm.
    assert report_values["recipe"] == "paper" and report_values["scores"]["error_cm"] < 11
    assert len(report_values["occlusion"]["error_cm"]) == 64 * 64


def test_a_model_that_only_guesses_is_refused(run, site, dataset, tmp_path, monkeypatch):
    # A full-length training that learns nothing would take minutes, so apply the check at a low effort.
    monkeypatch.setattr("nlos_training.training.train.MIN_CHECKED_EFFORT", 0)
    options = (
        "--data",
        dataset,
        "--recipe",
        "paper",
        "--effort",
        0.001,
        "--vae-epochs",
        1,
        "--out",
        tmp_path / "model",
    )
    monkeypatch.setattr("nlos_training.training.paper_recipe.LOCALIZATION_EPOCHS", 0)
    monkeypatch.setattr("nlos_training.training.paper_recipe.IDENTIFICATION_EPOCHS", 0)
    run("train", site, *options, error="little better than a guess")
    assert not list(tmp_path.iterdir())
