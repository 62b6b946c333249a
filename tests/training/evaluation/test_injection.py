"""`nlos inject`, and the multiplication of light into recorded frames."""

import copy
import json

import numpy as np
import pytest

from floors import JUNCTIONS, draw_map, write_map
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.writer import BagWriter
from nlos_training.evaluation.detections import Replay
from nlos_training.simulate.injection import apply_gain


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 120), (np.uint16, 9000), (np.float32, 0.3)])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_gain_below_one_count_scales_the_linear_light(dtype, value, channels):
    image, rng = Decoder().from_array(np.full((240, 320, *channels), value, dtype)), np.random.default_rng(0)
    unchanged, darker = (apply_gain(image, np.full((6, 8), gain), rng) for gain in (1.0, 0.997))
    assert (unchanged.pixels == image.pixels).all() and darker.pixels.dtype == image.pixels.dtype
    ratio = darker.to_linear().mean(dtype=float) / image.to_linear().mean(dtype=float)
    assert ratio == pytest.approx(0.997, abs=2e-4)


@pytest.fixture(scope="module")
def empty_drive(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("drive")
    map_file, bag = write_map(directory, draw_map(JUNCTIONS["bend"])), directory / "bag"
    options = ("--route", -6, -1, "--route", 1.3, -1, "--people", 0, "--disable", "furniture")
    run("simulate", map_file, "--out", bag, *options)
    return bag


def test_a_copy_of_the_detector_shares_no_state_with_the_original(empty_drive):
    detector, recording = Replay(empty_drive).open()
    frames = list(recording)[:80]
    for frame in frames[:50]:
        detector.process_frame(frame)
    expected, actual = (
        [(detection.status, detection.speed_limit) for detection in map(instance.process_frame, frames[50:])]
        for instance in (copy.deepcopy(detector), detector)
    )
    assert actual == expected and len(set(expected)) > 1


def test_walkers_injected_into_an_empty_drive_are_found(run, empty_drive, tmp_path):
    output = run("inject", empty_drive, "--walkers", 2, "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert "All walkers: 2 of 2 found" in output and results["baseline_warning_frames"] == 0
    for walker in results["walkers"]:
        assert np.hypot(walker["x"], walker["y"]) < 0.5
        assert 0 < walker["lead_s"] < walker["hidden_s"] and 0.005 < walker["peak_change"] < 0.5


def test_a_bag_without_a_range_sensor_is_rejected(run, tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write_image("/camera/image_raw", 10**9, np.zeros((48, 64), np.uint8))
    run("inject", tmp_path / "bag", "--json", tmp_path / "results.json", error="a scan or depth")
    assert not (tmp_path / "results.json").exists()
