"""`nlos evaluate`: its figures and its page."""

import csv
import json
import os
import re
import shutil
import subprocess
from itertools import islice

import numpy as np
import pytest

from command import nlos
from floors import JUNCTIONS, draw_map, write_map
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter

UNSAFE_NAME = "<b id=x>$\\frac{ & 箱"


def run_evaluate(bag, model, truth, directory, *options, ok=True):
    return nlos(
        "evaluate", bag, "--model", model, "--truth", truth, "--report", directory / "r.html", *options, ok=ok
    )


def read_figures(directory):
    return json.loads((directory / "r.json").read_text(), parse_constant=pytest.fail)


def write_excerpt(bag, path, count):
    """The first frames, with the object's pose as the bag's only pose topic."""
    truth = csv.DictReader((bag / "truth.csv").open())
    with BagWriter(path) as writer:
        for frame, row in islice(zip(Recording(bag), truth, strict=True), count):
            writer.write_image("/camera/image_raw", frame.stamp, frame.image.pixels)
            if row["status"] == "object":
                pose = np.eye(4)
                pose[:2, 3] = row["x"], row["y"]
                writer.write_pose("/object", frame.stamp, pose, "corner")
    return path


@pytest.fixture(scope="module")
def report(bag, model, tmp_path_factory):
    """The report of a model with markup and non-ASCII characters in a class name."""
    directory = tmp_path_factory.mktemp("report")
    manifest = shutil.copytree(model, directory / "model") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"cube"', json.dumps(UNSAFE_NAME)))
    (directory / "truth.csv").write_text((bag / "truth.csv").read_text().replace("cube", UNSAFE_NAME))
    run_evaluate(bag, directory / "model", directory / "truth.csv", directory)
    return directory


def test_the_figures_agree_with_the_table_of_detections(bag, model, report):
    nlos("detect", bag, "--model", model, "--csv", report / "found.csv")
    rows = zip(
        *(csv.DictReader(path.open()) for path in (bag / "truth.csv", report / "found.csv")), strict=True
    )
    pairs = [(t, f) for t, f in rows if t["scored"] == "1" and t["status"] == f["status"] == "object"]
    error = np.mean([100 * np.hypot(*(float(t[k]) - float(f[k]) for k in "xy")) for t, f in pairs])
    figures = read_figures(report)
    bins, counts = figures["error_by_distance"], np.array(figures["confusion"]["counts"])
    assert figures["scores"]["error_cm"] == pytest.approx(error, abs=0.01)
    assert sum(row["error_cm"] * row["frames"] for row in bins) / len(pairs) == pytest.approx(error, abs=0.01)
    assert (counts.sum(), counts.trace()) == (len(pairs), sum(t["class"] == f["class"] for t, f in pairs))
    calibration = dict(zip(*figures["calibration"].values(), strict=True))
    assert calibration[0.95] == pytest.approx(figures["scores"]["in_95_ellipse"], abs=0.01)


def test_masking_the_signal_or_omitting_the_reference_reduces_accuracy(report):
    figures = read_figures(report)
    backgrounds, areas, occlusion = figures["backgrounds"], figures["ablation"], figures["occlusion"]
    assert backgrounds["reference"]["error_cm"] < min(
        backgrounds[name]["error_cm"] for name in ("mean", "minimum")
    )
    assert areas["floor and walls"]["error_cm"] == pytest.approx(figures["scores"]["error_cm"], rel=0.35)
    errors = [
        areas[name]["error_cm"]
        for name in ("floor and walls", "floor past the corner", "floor before the corner")
    ]
    assert errors == sorted(errors)
    assert np.mean(occlusion["corners"][np.argmax(occlusion["error_cm"])], 0)[0] > 0


def test_the_page_is_self_contained_and_escapes_names(report):
    page = (report / "r.html").read_text()
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {
        "data:image/png;base64",
        "data:image/jpeg;base64",
    }
    assert page.count("data:image/png") == 11 and page.index("Verdict") < page.index("Scores")
    assert "<script" not in page and "<b id" not in page and "&lt;b id=x&gt;$\\frac{ &amp; 箱" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page(report):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={report}/profile",
    ]
    flags += ["--enable-logging=stderr", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    result = subprocess.run(
        ["chromium", *flags, (report / "r.html").as_uri()], capture_output=True, text=True
    )
    assert "<th>&lt;b id=x&gt;$\\frac{ &amp; 箱</th>" in result.stdout
    assert "CONSOLE" not in result.stderr


def test_truth_from_the_bags_only_pose_topic_is_not_taken_for_the_robots(bag, model, tmp_path):
    excerpt = write_excerpt(bag, tmp_path / "bag", 60)
    run_evaluate(excerpt, model, excerpt, tmp_path, "--truth-topic", "object")
    figures = read_figures(tmp_path)
    assert figures["scores"]["found"] > 0.9 and figures["scores"]["error_cm"] < 8
    assert "confusion" not in figures


def test_a_recording_with_no_object_gets_a_page_that_is_not_overwritten(bag, model, tmp_path):
    (truth := tmp_path / "truth.csv").write_text("frame,status,x,y\n33,clear,,\n34,clear,,\n")
    excerpt = write_excerpt(bag, tmp_path / "bag", 35)
    run_evaluate(excerpt, model, truth, tmp_path)
    assert read_figures(tmp_path)["scores"] == {"clear": 1, "false_alarm": 0}
    assert "No scored frame" in (tmp_path / "r.html").read_text()
    (tmp_path / "r.html").unlink()
    assert "r.json exists" in run_evaluate(excerpt, model, truth, tmp_path, ok=False)
    assert "different files" in run_evaluate(excerpt, model, truth, tmp_path, "--json", truth, ok=False)


def test_with_no_model_the_verdict_counts_people_false_slowdowns_and_blind_time(hallway, run, tmp_path):
    empty, rng = hallway.capture_image()[::2, ::2].astype(float), np.random.default_rng(0)
    shadow = np.exp(-(np.subtract(np.mgrid[:240, :320].T, (150, 200)) ** 2).sum(2).T / 2500)
    visit = [empty] * 60 + [empty * (1 - depth * shadow) for depth in np.linspace(0.005, 0.08, 24)]
    visit += visit[:59:-1]
    with BagWriter(tmp_path / "bag") as writer:
        for index, light in enumerate([*visit, *visit, *[empty] * 30, *[0 * empty] * 60]):
            pixels = np.uint16(light * rng.normal(1, 0.005, light.shape))
            writer.write_image("/camera/image_raw", 10**9 + index * 10**9 // 30, pixels)
    # The truth has only the first visit, and another one that does not change the image.
    statuses = np.repeat(["clear", "object", "clear", "object", "blind", "clear"], [35, 3, 22, 24, 76, 86])
    rows = (f"{index},{status}" for index, status in enumerate(statuses))
    (truth := tmp_path / "truth.csv").write_text("\n".join(["frame,status", *rows]))
    output = run("evaluate", tmp_path / "bag", "--truth", truth, "--report", tmp_path / "r.html")
    verdict = read_figures(tmp_path)["verdict"]
    assert output.startswith("People warned of: 0 of 2") and verdict["people"]["before_arrival"] == 1
    assert verdict["false_slowdowns"]["count"] == 1 and verdict["time"] is None
    assert verdict["blind_seconds"]["dark"] == pytest.approx(2, abs=0.01)
    events = [(event["status"], event["false"]) for event in read_figures(tmp_path)["events"]]
    assert list(dict.fromkeys(events)) == [("object", False), ("object", True), ("blind", False)]
    options = ["--report", tmp_path / "other.html", "--speed", "min_speed", 2]
    run("evaluate", tmp_path / "bag", *options, error="must not be above max_speed")


def test_a_drive_without_a_model_has_a_route_and_a_dark_camera_saves_nothing(run, tmp_path):
    map_file, bag = write_map(tmp_path, draw_map(JUNCTIONS["bend"])), tmp_path / "bag"
    run(
        "simulate",
        map_file,
        "--out",
        bag,
        "--route",
        -5,
        -0.5,
        "--route",
        1,
        -0.5,
        "--people",
        0,
        "--speed",
        1.5,
    )
    (thresholds := tmp_path / "thresholds.yaml").write_text("format: 2\nmode: map\nmin_exposure: 0.9\n")
    output = run("evaluate", bag, "--thresholds", thresholds, "--report", tmp_path / "r.html")
    time = read_figures(tmp_path)["verdict"]["time"]
    assert "Saved by the camera: 0.0 s" in output and "an hour" not in output
    assert time["camera_saved_s"] == 0 and time["geometry_saved_s"] > 1 and time["lost_s"] > 0.5
    assert abs(time["hotspots"][0]["x"]) < 2 and 'id="hotspots"' in (tmp_path / "r.html").read_text()
