"""`nlos check --fit` on frames of a corner that differs from its site file."""

import re
import shutil

import numpy as np
import pytest

from nlos_perception.geometry.camera import load_site
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame
from nlos_training.calibration.site_fit import fit_site
from nlos_training.render.fixed_camera import FixedCamera
from nlos_training.render.scene import sample_scene


@pytest.fixture(scope="module")
def office(site_file):
    """The site, its camera, and a frame of each of five corners that training would draw for it."""
    site, camera = load_site(site_file.with_stem("office"))
    cameras = [
        FixedCamera(sample_scene(site, camera, rng), rng) for rng in map(np.random.default_rng, range(1, 6))
    ]
    frames = [
        Frame(0, Decoder().from_array(item.capture_frame(item.empty, [0.15, 0.15]))) for item in cameras
    ]
    return site, camera, frames


def find_inconsistent_entries(site, camera, frame):
    return {item.key: item.fitted for item in fit_site([frame], site, camera) if item.is_inconsistent}


def test_typical_measurement_errors_pass(office):
    site, camera, frames = office
    for frame in frames[1:3]:
        estimates = fit_site([frame], site, camera)
        assert estimates and not any(item.is_inconsistent for item in estimates)


@pytest.mark.parametrize(("key", "error"), [("hidden_width", 0.3), ("approach_width", -0.2)])
def test_a_wrong_width_is_mostly_named_and_measured(office, key, error):
    site, camera, frames = office
    true = getattr(site.corner, key)
    site = site.model_copy(update={"corner": site.corner.model_copy(update={key: true + error})})
    expected = {f"corner.{key}": pytest.approx(true, abs=0.12)}
    assert sum(find_inconsistent_entries(site, camera, frame) == expected for frame in frames) >= 4


def test_a_covered_lens_gives_no_estimates(office):
    site, camera, _ = office
    assert (
        fit_site([Frame(0, Decoder().from_array(np.full((480, 640), 900, np.uint16)), None)], site, camera)
        == []
    )


def test_the_command_names_a_flashlight_that_points_elsewhere(run, site_file, bag, tmp_path):
    shutil.copy(site_file.with_name("camera.yaml"), tmp_path)
    (tmp_path / "site.yaml").write_text(site_file.read_text().replace("aim: [0.7, -0.35", "aim: [0.7, -0.22"))
    lines = run("check", bag, "--site", tmp_path / "site.yaml", "--frames", 30, "--fit").splitlines()
    (flagged,) = [line for line in lines if line.startswith("improve site")]
    assert re.search(r"flashlight.aim is 0.70, -0.22, 0.42 in the site file, and [\d.]+, -0.3\d", flagged)
