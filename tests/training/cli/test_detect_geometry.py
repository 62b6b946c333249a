"""`nlos detect` on bags with scans and TF, with no model."""

import csv

import numpy as np
import pytest

from nlos_perception import Detector, Dynamics, Recording, Setup
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.writer import BagWriter
from planar_world import build_corridor, get_positions, measure_scan, plan_drive, to_stamp

DRIVE = plan_drive(-7, 0)
X = get_positions(DRIVE)


def write_drive(path, images_per_scan=0, has_odometry=True):
    with BagWriter(path) as bag:
        bag.write_transforms("/tf_static", to_stamp(0), {("base_link", "laser"): np.eye(4)})
        for time_s, pose in DRIVE:
            stamp, scan = to_stamp(time_s), measure_scan(build_corridor(1.2), pose, time_s)
            base_pose = build_pose(np.zeros(3), np.array([*pose[:2], 0]))
            bag.write_transforms("/tf", stamp, {("odom", "base_link" if has_odometry else "cart"): base_pose})
            ranges_m = np.where(scan.has_return, scan.ranges_m, np.inf)
            bag.write_scan("/scan", stamp, ranges_m, scan.angles[0], scan.angles[1] - scan.angles[0])
            for index in range(images_per_scan):
                bag.write_image("/camera/image_raw", stamp + index * 10**7, np.zeros((48, 64), np.uint8))
    return path


@pytest.fixture
def detect(run, tmp_path):
    def detect(bag, *options):
        run("detect", bag, "--csv", tmp_path / "out.csv", "--overwrite", *options)
        rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
        return rows, np.array([float(row["speed_limit"]) for row in rows])

    return detect


def test_bag_without_images_gives_a_row_for_each_scan_as_python_does(detect, tmp_path):
    bag = write_drive(tmp_path / "bag")
    rows, limits = detect(bag, "--no-camera")
    assert (
        len(rows) == len(DRIVE) and (limits[(X > -6) & (X < -3.5)] == 1).all() and limits[X > -2].min() < 0.5
    )
    assert (rows[5]["status"], rows[50]["status"], rows[50]["reason"]) == ("inactive", "blind", "no camera")
    detector = Detector(setup=Setup(use_camera=False))
    python_limits = [detector.process_frame(frame).speed_limit for frame in Recording(bag, use_camera=False)]
    np.testing.assert_allclose(python_limits, limits, atol=1e-3)


def test_useless_camera_gives_the_limit_of_geometry_alone(detect, tmp_path):
    bag = write_drive(tmp_path / "bag", images_per_scan=2)
    rows, limits = detect(bag)
    assert len(rows) == 2 * len(DRIVE) and "clear" not in {row["status"] for row in rows}
    np.testing.assert_array_equal(limits, detect(bag, "--no-camera")[1])


def test_speed_option_sets_the_dynamics(detect, run, tmp_path):
    bag = write_drive(tmp_path / "bag")
    _, limits = detect(bag, "--no-camera", "--speed", "max_speed", 0.6)
    assert (limits.min(), limits.max()) == (Dynamics().min_speed, 0.6)
    run("detect", bag, "--no-camera", "--csv", tmp_path / "o", "--speed", "brakes", 1, error="brakes")


def test_missing_geometry_is_named(run, tmp_path):
    bag = write_drive(tmp_path / "bag", has_odometry=False)
    run("detect", bag, "--no-camera", "--csv", tmp_path / "o", error="TF does not connect")
    with BagWriter(tmp_path / "images") as writer:
        writer.write_image("/camera/image_raw", to_stamp(0), np.zeros((48, 64), np.uint8))
    run("detect", tmp_path / "images", "--no-camera", "--csv", tmp_path / "o", error="needs a bag with TF")
    assert not (tmp_path / "o").exists()
