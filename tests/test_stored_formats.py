"""Files written by releases 0.1.0 and 0.2.0 open and work.

Each archive in stored_formats/ was written by that release's own commands, from simulated data. To keep it
small, network widths, cell and template counts, the shard size and the transport's rank were reduced.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from filming import DetectorHarness, get_position_error
from nlos_perception.corner.detector import Detector
from nlos_perception.geometry.camera import load_site
from nlos_perception.inputs.writer import BagWriter
from nlos_perception.trained.building import load_model
from nlos_perception.visualization.viewer import Viewer
from nlos_training.render.batches import render_batch
from nlos_training.render.dataset import read_dataset


def unpack_release(release, directory):
    shutil.unpack_archive(
        Path(__file__).with_name("stored_formats") / f"{release}.tar.xz", directory, filter="data"
    )
    return directory


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0"])
def stored(request, tmp_path_factory):
    return unpack_release(request.param, tmp_path_factory.mktemp("stored"))


def test_a_site_model_locates_and_shows_an_object(stored, hallway):
    model, tower = load_model(stored / "model"), hallway.place_object("tower", (0.3, 0.3))
    detection = DetectorHarness(hallway, Detector(model)).acquire_background().process_frames(6, tower)[-1]
    # The reduced networks have a mean error of about 5 cm.
    assert len(detection.tracks) == 1 and get_position_error(detection, tower) < 0.08
    image, _ = Viewer(model).predict_view(detection.evidence.signal.features, detection.measurement)
    assert image.shape == (64, 64) and 0 <= image.min() < image.max() <= 1


def test_a_reference_reveals_an_object_that_is_there_from_the_first_frame(run, stored, hallway, tmp_path):
    tower = hallway.place_object("tower", (0.3, 0.3))
    with BagWriter(tmp_path / "bag") as writer:
        for index in range(12):
            writer.write_image("/camera/image_raw", 10**9 + index * 10**9 // 30, hallway.capture_image(tower))
    options = "--model", stored / "model", "--reference", stored / "reference.npz"
    run("detect", tmp_path / "bag", *options, "--csv", tmp_path / "out.csv")
    assert list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))[-1]["status"] == "object"


def test_a_dataset_holds_renders_like_todays(stored):
    site, camera = load_site(stored / "hallway.yaml")
    renders = read_dataset(stored / "dataset", site, camera)
    (batch,), expected = renders.batches, render_batch(site, camera, renders.cells, 0, 0)
    assert batch.change.shape == expected.change.shape and {0, 1} <= set(batch.labels) <= {0, 1, 2, 3}
    assert np.corrcoef(np.log([batch.empty[:, 0], expected.empty[:, 0]]))[0, 1] > 0.8


def test_a_transport_recovers_the_video_as_well_as_its_release_did(run, stored, tmp_path):
    run("mirror", "view", stored / "shapes", "--transport", stored / "transport", "--out", tmp_path / "view")
    truth = np.random.default_rng(0).random((6, 4, 4, 3))  # what the screen showed
    current, released = (
        np.corrcoef(truth.ravel(), np.load(path).ravel())[0, 1]
        for path in (tmp_path / "view/hidden.npy", stored / "hidden.npy")
    )
    assert current > max(released - 0.01, 0.9)


def test_a_map_model_keeps_its_blind_spots_and_free_space(tmp_path):
    building = load_model(unpack_release("0.2.0", tmp_path) / "map_model")
    spots = building.blind_spots.spots
    assert len(spots) > 5 and all(building.plan.contains_points(spot.points).mean() > 0.5 for spot in spots)
