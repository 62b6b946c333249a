"""A map model in place of a range sensor, through the command and the Python interface."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from floors import APPROACH, LEFT, MOUNT, OPTICAL, build_planar_pose, draw_map, write_map
from nlos_perception import Detector, Recording, load_model
from nlos_perception.inputs.messages import to_quaternion


@pytest.fixture(scope="module")
def frames(drive):
    return list(Recording(drive.bag))


def process_frames(drive, frames):
    detector = Detector(load_model(drive.model))
    return [detector.process_frame(frame) for frame in frames]


@pytest.mark.parametrize("use_pose_topic", [False, True])
def test_robot_is_warned_on_its_first_visit(drive, run, tmp_path, use_pose_topic):
    options = ["--pose-topic", "/base", "--camera-mount", *MOUNT[:3, 3], *to_quaternion(MOUNT)]
    run("detect", drive.bag, "--model", drive.model, "--csv", tmp_path / "out.csv", *options * use_pose_topic)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    statuses = [row["status"] for row in rows]
    assert statuses[7] == "inactive" and set(statuses[18:25]) == {"clear"}
    assert "object" not in statuses[:25] and set(statuses[28:]) == {"object"}
    last, person = rows[-1], drive.people[-1]
    assert last["blind_spot"] == "1-right" and np.hypot(*(person - [float(last[c]) for c in "xy"])) < 0.6
    assert float(last["due"]) == pytest.approx((-2 - person[1]) / 1.2, abs=0.5)


def test_each_leg_has_its_own_status(drive, frames):
    legs = process_frames(drive, frames[:23])[-1].legs
    assert {(leg.hidden.spot.name, leg.status) for leg in legs} == {("2-left", "clear"), ("1-right", "clear")}


def change_robot_pose(frame, **changes):
    return replace(frame, robot=replace(frame.robot, robot_pose=replace(frame.robot.robot_pose, **changes)))


def fill_image(frame, value):
    return replace(frame, image=frame.image.with_pixels(np.full_like(frame.image.pixels, value)))


def reverse_drive(frames):
    return [
        change_robot_pose(replace(source, stamp=frame.stamp), stamp=frame.stamp)
        for frame, source in zip(frames, reversed(frames), strict=True)
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("inject_fault", "cause"),
    [
        (lambda frames: [change_robot_pose(frame, covariance=np.eye(6)) for frame in frames], "covariance"),
        (lambda frames: [change_robot_pose(frame, map_from_odometry=None) for frame in frames], "map frame"),
        (lambda frames: [change_robot_pose(frame, stamp=frames[0].stamp) for frame in frames], "too old"),
        (lambda frames: [replace(frame, intrinsics=None) for frame in frames], "uncalibrated"),
        (lambda frames: [fill_image(frame, 0) for frame in frames], "dark"),
        (lambda frames: [fill_image(frame, 65535) for frame in frames], "glare"),
        (lambda frames: [replace(frame, image=frames[0].image) for frame in frames], "frozen"),
        (lambda frames: [replace(frame, stamp=frame.stamp - 2 * 10**9) for frame in frames], "stale"),
        (
            lambda frames: [replace(frame, stamp=frame.stamp - 45 * 10**7) for frame in frames],
            "0.45 s before",
        ),
        (reverse_drive, "direction of travel"),
    ],
)
def test_map_counts_only_while_the_image_and_the_pose_confirm_it(drive, frames, inject_fault, cause):
    assert process_frames(drive, frames[:12])[-1].speed_limit == 1
    for detection in process_frames(drive, inject_fault(frames[:12]))[8:]:
        assert (detection.status, detection.speed_limit) == ("blind", 0.3)
        assert cause in detection.evidence.explanation


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"lens": None}, "uncalibrated"),
        ({"camera": "laser"}, "TF has no frame optical"),
        ({"mount": MOUNT @ OPTICAL.T}, "must be the optical frame"),
        ({"correction": build_planar_pose(50, 50)}, "outside the free space"),
        ({"sigma": 2}, "covariance is too large"),
    ],
)
def test_bag_with_no_usable_pose_gives_one_line(drive, run, tmp_path, fault, cause):
    bag = drive.record(tmp_path / "bag", count=2, **fault)
    output = run("detect", bag, "--model", drive.model, "--csv", tmp_path / "o", error=cause)
    assert len(output.splitlines()) == 1 and not (tmp_path / "o").exists()


def test_report_scores_a_map_model(drive, run, tmp_path):
    rows = [f"{i},clear,," if xy is None else f"{i},,{xy[0]},{xy[1]}" for i, xy in enumerate(drive.people)]
    (truth := tmp_path / "truth.csv").write_text("\n".join(["frame,status,x,y", *rows]))
    run("evaluate", drive.bag, "--model", drive.model, "--truth", truth, "--report", tmp_path / "r.html")
    report = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    (event,) = report["events"]
    assert 2.5 <= event["start_s"] <= 2.8 and report["scores"]["error_cm"] < 60


def test_site_commands_refuse_a_map_model(drive, run, tmp_path):
    run("reconstruct", drive.bag, "--model", drive.model, "--out", tmp_path / "o", error="a map's model")


def test_leg_that_the_map_has_not_explored_is_never_clear(drive, frames, run, tmp_path):
    image = draw_map([APPROACH, LEFT, (0, 2, -7, -1)])
    image[245:] = 205  # everything below y = -2.25
    run("train", write_map(tmp_path, image), "--out", tmp_path / "model")
    detector = Detector(load_model(tmp_path / "model"))
    detections = [detector.process_frame(frame) for frame in frames[:25]]
    assert {detection.evidence.reason.keyword for detection in detections[18:]} == {"unwatched"}
