"""Scans, depth images, clouds, plans and maps, read from bags in the odometry frame."""

import struct

import cv2
import numpy as np
import pytest

from floors import MOUNT, build_planar_pose
from footage import CLIP, create_header, create_message, get_stamp
from nlos_perception.errors import NlosError
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN, OccupancyMap
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter

STAMP, DEGREE, INF, NAN = get_stamp(0), np.radians(1), np.inf, np.nan
ROBOT_POSE, WALL_X = build_planar_pose(1, 2, 0.3), 4.0
LASER_MOUNT = build_pose([0, 0, 0], [0.2, 0, 0.3])
DEPTH_INTRINSICS = CameraIntrinsics(width=160, height=120, fx=140, fy=140, cx=79.5, cy=59.5)


def write_robot_bag(directory, write_messages, laser_mount=LASER_MOUNT):
    with BagWriter(directory / "bag") as bag:
        mounts = {("base_link", "laser"): laser_mount, ("base_link", "camera"): MOUNT}
        bag.write_transforms("/tf_static", STAMP, mounts | {("base_link", "rear"): np.eye(4)})
        for stamp in STAMP, get_stamp(9):
            links = {("odom", "base_link"): ROBOT_POSE, ("map", "odom"): build_planar_pose(10, 0, np.pi / 2)}
            bag.write_transforms("/tf", stamp, links, STAMP)
        write_messages(bag)
    return directory / "bag"


def read_scan(directory, write_messages, **options):
    (frame,) = Recording(write_robot_bag(directory, write_messages, **options), use_camera=False)
    (scan,) = frame.robot.scans
    assert np.diff(scan.angles) == pytest.approx(DEGREE)
    return scan


def get_return_x(scan):
    return (scan.sensor_pose[0] + scan.ranges_m * np.cos(scan.sensor_pose[2] + scan.angles))[scan.has_return]


def render_depth(wall_x=WALL_X):
    """Return the depth image and the optical-frame points of the floor and a wall at x = `wall_x`."""
    pose, rays = ROBOT_POSE @ MOUNT, DEPTH_INTRINSICS.unproject(np.indices((160, 120)).T)
    directions = rays @ pose[:3, :3].T
    floor_depth = np.where(directions[..., 2] < 0, -pose[2, 3] / directions[..., 2], INF)
    depth = np.minimum((wall_x - pose[0, 3]) / directions[..., 0], floor_depth)
    return depth, (rays * depth[..., None]).reshape(-1, 3)


@pytest.mark.parametrize("rotation", [[0, 0, 0], [np.pi, 0, 0], [0, 0, 0.5], [0, -0.2, 0]])
@pytest.mark.parametrize("step", [DEGREE, -DEGREE])
def test_scan_returns_lie_on_the_wall_for_any_mount_and_direction(tmp_path, rotation, step):
    mount = build_pose(rotation, [0.2, 0, 0.3])
    pose, angles = ROBOT_POSE @ mount, step * np.arange(-20, 16)
    ranges = (WALL_X - pose[0, 3]) / (np.c_[np.cos(angles), np.sin(angles)] @ pose[0, :2])
    scan = read_scan(
        tmp_path, lambda bag: bag.write_scan("/scan", STAMP, ranges, angles[0], step), laser_mount=mount
    )
    assert scan.has_return.sum() >= 35
    assert get_return_x(scan) == pytest.approx(WALL_X, abs=0.03 if rotation[1] else 1e-4)


@pytest.mark.parametrize(
    ("ray_count", "gap", "value", "expected"),
    [
        *((360, slice(10, 12), value, NAN) for value in (0, NAN, -INF, 0.05)),
        *((360, slice(10, 20), value, 2) for value in (INF, 12, 13)),  # possibly a black object
        (360, slice(0, 5), INF, 2),
        (360, slice(10, 100), INF, 6),  # open space, as far as a dark target would return
        (60, slice(5, 55), INF, 2),  # possibly a hole in a depth image
        (60, slice(30, 60), INF, 2),
        (360, slice(0, 360), INF, NAN),
    ],
)
def test_rays_without_a_return_prove_limited_free_space(tmp_path, ray_count, gap, value, expected):
    ranges = np.full(ray_count, 2.0)
    ranges[gap] = value
    scan = read_scan(tmp_path, lambda bag: bag.write_scan("/scan", STAMP, ranges, 0, DEGREE))
    assert np.array_equal(scan.has_return, ranges == 2)
    assert scan.ranges_m[gap] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("encoding", ["32FC1", "16UC1", "compressed 32FC1", "compressed 16UC1", "cloud"])
def test_depth_and_clouds_give_the_wall_and_no_free_space_in_holes(tmp_path, encoding):
    depth, points = render_depth()
    depth[:, :40] = points.reshape(120, 160, 3)[:, :40] = NAN
    millimetres = np.nan_to_num(1000 * depth).astype(np.uint16)

    def write_messages(bag):
        topic = "/camera/depth/image_raw"
        bag.write_camera_info("/camera/depth/camera_info", STAMP, DEPTH_INTRINSICS)
        if encoding == "cloud":
            bag.write_point_cloud("/points", STAMP, np.tile(points, (3, 1)), "camera")
        elif encoding.startswith("compressed"):
            pixels = millimetres if "16" in encoding else np.nan_to_num(9000 / depth + 5).astype(np.uint16)
            data = np.frombuffer(
                struct.pack("<iff", 0, 9000, 5) + bytes(cv2.imencode(".png", pixels)[1]), "u1"
            )
            fields = create_header(STAMP), f"{encoding[-5:]}; compressedDepth png", data
            bag.write_message(
                f"{topic}/compressedDepth", STAMP, create_message("sensor_msgs/CompressedImage", *fields)
            )
        else:
            bag.write_image(topic, STAMP, millimetres if "16" in encoding else depth.astype(np.float32))

    scan = read_scan(tmp_path, write_messages)
    assert scan.has_return.sum() > 40 and get_return_x(scan) == pytest.approx(WALL_X, abs=0.04)
    assert scan.points[:, 2].min() == pytest.approx(0, abs=0.01)
    assert (scan.sensor_pose[2] + scan.angles[np.isfinite(scan.ranges_m)]).max() < 0.3 + np.radians(22)


def test_depth_without_an_obstacle_is_free_as_far_as_the_floor_is_measured(tmp_path):
    points = render_depth(wall_x=100)[1]
    scan = read_scan(
        tmp_path, lambda bag: bag.write_point_cloud("/p", STAMP, points[points[:, 2] < 3], "camera")
    )
    assert not scan.has_return.any() and 2.5 < scan.ranges_m[30] < 3


def test_range_topics_are_selected_and_frames_need_no_images(tmp_path):
    def write_messages(bag):
        for topic, frame_id in ("/scan", "laser"), ("/scan_filtered", "laser"), ("/rear/scan", "rear"):
            bag.write_scan(topic, STAMP, np.ones(9), 0, DEGREE, frame_id)
        bag.write_point_cloud("/nlos/obstacles", STAMP, np.ones((9, 3)), "odom")
        bag.write_camera_info("/camera/depth/camera_info", STAMP, DEPTH_INTRINSICS)
        bag.write_depth("/camera/depth/image_raw", STAMP, render_depth()[0])
        for index in range(3):
            bag.write_image("/camera/image_raw", get_stamp(index), CLIP[index])

    def list_sources(**options):
        frames = list(Recording(path, **options))
        assert [frame.has_image for frame in frames] == [options.get("use_camera", True)] * 3
        assert all(frame.robot.has_range_sensor and not frame.robot.scans for frame in frames[1:])
        return sorted(scan.source for scan in frames[0].robot.scans)

    path = write_robot_bag(tmp_path, write_messages)
    assert list_sources() == list_sources(use_camera=False) == ["/rear/scan", "/scan_filtered"]
    assert list_sources(use_depth=True) == ["/camera/depth/image_raw", "/rear/scan", "/scan_filtered"]
    assert list_sources(range_topics=["scan"]) == ["/scan"]
    with pytest.raises(NlosError, match=r"on /lidar; its range topics: /rear/scan"):
        Recording(path, range_topics=["lidar"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame_id": "lidar"}, "no frame lidar"),
        ({"frame_id": "odom"}, "frame_id"),
        ({"range_max": 0}, "range_max=0"),
    ],
)
def test_dropped_scans_are_counted_and_named(tmp_path, caplog, options, cause):
    def write_messages(bag):
        for index in range(10):
            bag.write_scan("/scan", get_stamp(index), np.ones(9), 0, DEGREE, **options)

    frames = list(Recording(write_robot_bag(tmp_path, write_messages), use_camera=False))
    assert len(frames) == 10 and not any(frame.robot.scans for frame in frames)
    assert cause in frames[-1].robot.scan_error and "dropped" in caplog.text and cause in caplog.text


def test_plan_and_map_are_delivered_once(tmp_path):
    def write_messages(bag):
        bag.write_path("/plan", STAMP, np.array([[10, 1], [8, 1]]))
        bag.write_map("/map", STAMP, OccupancyMap(np.array([[0, 20, -1], [50, 70, 100]]), 0.05, (1, 2, 0)))
        for index in range(2):
            bag.write_image("/camera/image_raw", get_stamp(index), CLIP[0])

    first, second = (frame.robot for frame in Recording(write_robot_bag(tmp_path, write_messages)))
    assert first.plan.points == pytest.approx(np.array([[1, 0], [1, 2]]))
    assert first.occupancy_map.cells.tolist() == [[FREE, FREE, UNKNOWN], [UNKNOWN, OCCUPIED, OCCUPIED]]
    assert (first.occupancy_map.resolution, first.occupancy_map.origin) == (0.05, (1, 2, 0))
    assert second.plan is None and second.occupancy_map is None
