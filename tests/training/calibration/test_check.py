"""`nlos check` on simulated recordings of a 2 m corridor."""

import re

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from corridor import CALIBRATION, FLOOR_POINTS, INTRINSICS, SITE, build_true_camera, render_corridor
from footage import write_video
from nlos_perception.inputs.images import linear_to_srgb
from nlos_perception.inputs.writer import BagWriter
from nlos_training.calibration.site_text import with_camera_key
from nlos_training.cli.main import nlos

RATE = 15


def render_frames(level=0.5, full_well=3e4, flicker=0, bands=0, shake=0, strobe=0, count=RATE + 3):
    rng = np.random.default_rng(1)
    for index in range(count):
        move = np.c_[np.eye(2), rng.normal(0, shake, 2)]
        light = cv2.warpAffine(render_corridor(), move, (320, 240), borderMode=cv2.BORDER_REPLICATE)
        light *= level * rng.normal(1, flicker) * (1 - strobe * (index % 2))
        light *= 1 + bands * np.sin(np.arange(240)[:, None] / 20 + index)
        light = (light + np.sqrt(light / full_well) * rng.standard_normal(light.shape)).clip(0, 1)
        light[0, 0] = 1
        yield light


def add_frame_counter(frames):
    for index, frame in enumerate(frames):
        yield cv2.rectangle(frame.copy(), (10, 10), (40, 20), index / 50, -1)


@pytest.fixture
def check(tmp_path):
    """Checks a video, or frames of light. Returns the grade of each subject that is not ok, and the text."""
    points = np.c_[build_true_camera().project(np.c_[FLOOR_POINTS, np.zeros(4)]), FLOOR_POINTS]
    items = [f"{{pixel: [{u}, {v}], floor: [{x}, {y}]}}" for u, v, x, y in points]
    (tmp_path / "camera.yaml").write_text(CALIBRATION)

    def check(frames=(), video=None, rate=RATE, intrinsics=None, dtype=np.uint16, setting=""):
        site = with_camera_key(SITE, "floor_points", items).replace("camera:\n", f"camera:\n  {setting}\n")
        (tmp_path / "site.yaml").write_text(site)
        path = video or tmp_path / f"bag{len(list(tmp_path.iterdir()))}"
        with BagWriter(tmp_path / "unused" if video else path) as bag:
            for index, light in enumerate(frames):
                stamp = 10**9 + index * 10**9 // rate
                bag.write_camera_info(
                    "/camera/camera_info", stamp, intrinsics or INTRINSICS.resize_to(320, 240)
                )
                bag.write_image(
                    "/camera/image_raw", stamp, np.rint(np.iinfo(dtype).max * light).astype(dtype)
                )
        result = CliRunner().invoke(nlos, ["check", str(path), "--site", str(tmp_path / "site.yaml")])
        flagged = {row[8:20].strip(): row[:8].strip() for row in result.output.splitlines()}
        flagged = {subject: grade for subject, grade in flagged.items() if grade in ("improve", "fails")}
        assert result.exit_code == ("fails" in flagged.values() or "Error" in result.output), result.output
        return flagged, result.output

    return check


@pytest.mark.parametrize(
    ("settings", "subject", "grade"),
    [
        ({}, None, None),
        ({"strobe": 0.5}, None, None),
        ({"level": 0.001}, "exposure", "fails"),
        ({"level": 8}, "saturation", "fails"),
        ({"full_well": 60}, "noise", "fails"),
        ({"flicker": 0.05}, "flicker", "improve"),
        ({"bands": 0.03}, "bands", "improve"),
        ({"shake": 2}, "shake", "improve"),
    ],
)
def test_check_names_the_fault(check, settings, subject, grade):
    flagged, output = check(render_frames(**settings))
    assert flagged.get(subject) == grade if subject else not flagged, output
    assert grade == "fails" or not {"gamma", "black level"} & set(flagged), output
    assert ("cannot work" in output) == (grade == "fails"), output


def test_a_recording_that_detection_would_be_blind_on_fails(check):
    frames = list(render_frames())
    for subject, recording in [
        ("view", {"frames": [frame[::-1, ::-1] for frame in frames]}),
        ("noise", {"frames": add_frame_counter(frames[:2] * 9)}),
        ("noise", {"frames": frames[:8] + frames[8:9] * 10}),
        ("frame rate", {"frames": frames, "rate": 2}),
        (
            "lens",
            {"frames": frames, "intrinsics": INTRINSICS.model_copy(update={"fx": 600}).resize_to(320, 240)},
        ),
    ]:
        assert check(**recording)[0][subject] == "fails"
    assert "too few" in check(frames, rate=3000)[1]


def test_gamma_and_black_level_are_distinguished_and_the_remedies_work(check):
    curved = [linear_to_srgb(frame) for frame in render_frames()]
    assert "`transfer: srgb`" in check(curved)[1] and not check(curved, setting="transfer: srgb")[0]
    linear = list(render_frames(level=0.9, full_well=3000))
    assert "`transfer: linear`" in check(linear, dtype=np.uint8)[1]
    raised = [0.0625 + frame / 4 for frame in render_frames()]
    flagged, output = check(raised)
    assert flagged == {"black level": "improve"}
    assert int(re.search(r"about (\d+) counts", output)[1]) == pytest.approx(4096, rel=0.05)
    assert not check(raised, setting="black_level: 4096")[0]


@pytest.mark.parametrize(("quality", "grade"), [("18", "improve"), ("40", "fails")])
def test_lossy_video_is_graded_by_its_noise_over_a_second(check, tmp_path, quality, grade):
    frames = [
        np.uint8(255 * linear_to_srgb(frame)) for frame in render_frames(full_well=3000, count=2 * RATE)
    ]
    flagged, output = check(video=write_video(tmp_path / "clip.mp4", frames, rate=RATE, crf=quality))
    assert (flagged["encoding"], flagged["noise"]) == ("improve", grade), output
    assert "compression" in output and "transfer" not in output
