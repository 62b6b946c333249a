"""`nlos train`, `detect` and `simulate`, as users run them."""

import csv
import json
import re
import shutil
import signal
import subprocess
import time
from functools import partial

import numpy as np
import PIL.Image
import pytest

from command import NLOS, nlos
from filming import START_STAMP
from nlos_perception.inputs.writer import BagWriter


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_detect_matches_the_simulated_truth(model, bag, tmp_path):
    nlos("detect", bag, "--model", model, "--csv", tmp_path / "out.csv")
    rows, truth = read_rows(tmp_path / "out.csv"), read_rows(bag / "truth.csv")
    assert ",".join(rows[0]) == (
        "stamp,status,x,y,class,var_x,cov_xy,var_y,count,reason,basis,picture_x,picture_y,blind_spot,due,"
        "speed_limit"
    )
    pairs = [(s, t) for s, t in zip(rows, truth, strict=True) if t["scored"] == "1"]
    assert all(s["status"] == t["status"] for s, t in pairs)
    found = [(s, t) for s, t in pairs if t["x"]]
    assert np.mean([np.hypot(*(float(s[k]) - float(t[k]) for k in "xy")) for s, t in found]) < 0.05
    assert np.mean([s["class"] == t["class"] for s, t in found]) > 0.8


def test_printed_thresholds_can_be_edited_and_loaded(model, bag, tmp_path):
    printed, file, out = nlos("thresholds").stdout, tmp_path / "mine.yaml", tmp_path / "out.csv"
    settings = re.split(r"(?m)^(?=\w)", printed)[2:-1]
    assert len(settings) > 15 and all("\n#" in block for block in settings)  # each one is described
    file.write_text(printed.replace("min_exposure: 0.003", "min_exposure: 0.99"), "utf-8-sig")
    nlos("detect", bag, "--model", model, "--csv", out, "--thresholds", file)
    assert {row["reason"] for row in read_rows(out)} == {"dark"}
    for text, cause in (
        ("detekt: 4", "thresholds.detekt"),
        ("detect: .nan", "thresholds.detect"),
        ("5", "lines"),
    ):
        file.write_text(text)
        assert cause in nlos("detect", bag, "--csv", tmp_path / "no.csv", "--thresholds", file, ok=False)


def test_low_effort_model_has_a_calibrated_covariance(model):
    assert json.loads((model / "manifest.json").read_text())["expected"]["in_95_ellipse"] > 0.94


def test_a_frame_that_cannot_be_decoded_keeps_its_row(model, hallway, tmp_path):
    for index in range(40):
        PIL.Image.fromarray(hallway.capture_image()).save(tmp_path / f"{index}.tif")
    for index in (36, 39):
        (tmp_path / f"{index}.tif").write_bytes(b"cut off")
    nlos("detect", tmp_path, "--model", model, "--csv", tmp_path / "out.csv")
    rows = read_rows(tmp_path / "out.csv")
    assert [row["status"] for row in rows[35:]] == ["clear", "blind", "clear", "clear", "blind"]
    assert float(rows[36]["stamp"]) == pytest.approx(36 / 30)


def test_saved_reference_applies_from_the_first_frame(model, bag, tmp_path):
    nlos(
        "detect",
        bag,
        "--model",
        model,
        "--csv",
        tmp_path / "a.csv",
        "--save-reference",
        tmp_path / "empty.npz",
    )
    nlos("detect", bag, "--model", model, "--csv", tmp_path / "b.csv", "--reference", tmp_path / "empty.npz")
    assert [read_rows(tmp_path / name)[2]["status"] for name in ("a.csv", "b.csv")] == ["blind", "clear"]


def test_bad_input_gets_one_line_and_writes_nothing(model, bag, site_file, tmp_path):
    out = tmp_path / "out" / "result"
    with BagWriter(tmp_path / "wide") as writer:
        writer.write_image("/camera/image_raw", START_STAMP, np.zeros((360, 640), np.uint16))
    (tmp_path / "site.yaml").write_text(site_file.read_text().replace("turn:", "trun:"))
    for cause, *arguments in [
        ("does not exist", "detect", bag, "--model", tmp_path / "absent", "--csv", out),
        ("not a corner model", "detect", bag, "--model", bag, "--csv", out),
        ("/nope", "detect", bag, "--model", model, "--topic", "/nope", "--csv", out),
        ("640×360", "detect", tmp_path / "wide", "--model", model, "--csv", out),
        ("cannot read", "detect", bag, "--model", model, "--reference", site_file, "--csv", out),
        ("corner.trun", "train", tmp_path / "site.yaml", "--out", out),
        ("corner.trun", "simulate", tmp_path / "site.yaml", "--out", out),
        ("--truth", "train", site_file, "--adapt", bag, "--out", out),
    ]:
        assert cause in nlos(*arguments, ok=False)
        assert not list(tmp_path.glob("out/*"))


def copy_edited_model(model, directory, edit):
    manifest = shutil.copytree(model, directory) / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    return directory


def test_untrusted_model_is_treated_as_data(model, bag, tmp_path):
    detect = ("detect", bag, "--csv", tmp_path / "out.csv", "--model")
    newer = copy_edited_model(
        model, tmp_path / "newer", lambda text: json.dumps(json.loads(text) | {"format": 9})
    )
    assert "format 9" in nlos(*detect, newer, ok=False)
    pickled = shutil.copytree(model, tmp_path / "pickled")
    np.savez(pickled / "cells.npz", corners=np.array([print], object), surface=[0])
    assert "cells.npz" in nlos(*detect, pickled, ok=False)
    np.savez(pickled / "cells.npz", corners=np.zeros((3, 4, 3)), surface=[0, 0, 0])
    assert "do not belong together" in nlos(*detect, pickled, ok=False)
    nlos(
        *detect,
        copy_edited_model(model, tmp_path / "formula", lambda text: text.replace('"tower"', '"=1+1,\\"x"')),
    )
    assert "'=1+1,\"x" in {row["class"] for row in read_rows(tmp_path / "out.csv")}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_training_leaves_the_earlier_model(model, site_file, tmp_path, signal_number):
    out = shutil.copytree(model, tmp_path / "model")
    command = [NLOS, "train", site_file, "--out", out, "--overwrite"]
    # Background jobs of a shell inherit an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_sigint) as training:
        assert b"rendering" in training.stderr.read(11)
        time.sleep(0.2)
        training.send_signal(signal_number)
        assert b"Traceback" not in training.communicate(timeout=60)[1] and training.returncode != 0
    assert {f.name: f.read_bytes() for f in out.iterdir()} == {
        f.name: f.read_bytes() for f in model.iterdir()
    }


def test_adapting_learns_a_corner_that_differs_from_its_site_file(site_file, bag, tmp_path):
    shutil.copy(site_file.with_name("camera.yaml"), tmp_path)
    wrong_site = (
        site_file.read_text()
        .replace("hidden_length: 1.2", "hidden_length: 2")
        .replace("reflectance: 0.75", "reflectance: 0.4")
    )
    (tmp_path / "site.yaml").write_text(wrong_site)
    options = ("--adapt", bag, "--truth", bag / "truth.csv", "--effort", 0.04)
    process = nlos("train", tmp_path / "site.yaml", "--out", tmp_path / "model", *options)
    adapted = json.loads((tmp_path / "model/manifest.json").read_text())["adapted"]
    assert adapted["after_cm"] < 0.7 * adapted["before_cm"] and "not trained on" in process.stdout
