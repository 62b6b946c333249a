"""`nlos check` on simulated drives whose odometry or TF disagrees with the images."""

import re

import numpy as np
import pytest

from floors import MOUNT, build_planar_pose
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.writer import BagWriter
from tee import INTRINSICS, SCAN_ANGLES, START_STAMP, quantize_image, render_image, simulate_scan


def write_drive(path, duration_s, get_pose, image_delay_s=0.0, mount=MOUNT):
    rng = np.random.default_rng(0)
    with BagWriter(path) as bag:
        bag.write_transforms("/tf_static", START_STAMP, {("base_link", "camera"): mount})
        for tick in range(-5, round(50 * duration_s) + 5):
            stamp, pose = START_STAMP + tick * 20_000_000, get_pose(tick / 50)
            bag.write_transforms("/tf", stamp, {("odom", "base_link"): build_planar_pose(*pose)})
            if tick % 5 == 0 and 0 <= tick < 50 * duration_s:
                ranges = simulate_scan(stamp, pose, pose, None, rng).ranges_m
                bag.write_scan("/scan", stamp, ranges, SCAN_ANGLES[0], np.diff(SCAN_ANGLES)[0], "base_link")
                bag.write_camera_info("/camera/camera_info", stamp, INTRINSICS)
                image = render_image(get_pose(tick / 50 - image_delay_s), None, rng)
                bag.write_image("/camera/image_raw", stamp, quantize_image(image))
    return path


def test_late_image_stamps_are_measured(run, tmp_path):
    def get_pose(time_s):
        return -5 + 0.6 * time_s, -1 - 0.075 * np.cos(2 * time_s), 0.25 * np.sin(2 * time_s)

    output = run("check", write_drive(tmp_path / "bag", 4, get_pose, image_delay_s=0.3), error="cannot work")
    assert float(re.search(r"fails +stamps +time offset (\S+) s", output)[1]) == pytest.approx(-0.3, abs=0.04)


def test_a_wrong_mount_is_measured_and_an_unobservable_offset_is_not(run, tmp_path):
    mount = build_pose(np.radians([0, 0, -15]), np.zeros(3)) @ MOUNT
    bag = write_drive(tmp_path / "bag", 2.5, lambda time_s: (time_s - 5, -1.0, 0.0), mount=mount)
    output = run("check", bag, error="cannot work")
    assert float(re.search(r"fails +mount +the camera points (\S+)° left", output)[1]) == pytest.approx(
        15, abs=3
    )
    assert "time offset not measured" in output


def test_a_bag_without_tf_needs_a_site(run, tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_image("/camera/image_raw", START_STAMP, np.zeros((32, 32), np.uint8))
    run("check", tmp_path / "bag", error="give --site")
