"""The player, as a real process."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nlos_msgs.msg import SpeedLimit
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image

from footage import CLIP, create_camera_info, create_header, create_message, get_stamp, write_bag
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import build_transform, parse_intrinsics, parse_pose, to_nanoseconds
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter
from planar_world import START_STAMP, build_corridor, cast_rays

FRAMES = np.random.default_rng(0).integers(0, 65535, (6, 48, 64), np.uint16)
INTRINSICS = CameraIntrinsics(
    width=64, height=48, fx=60, fy=60, cx=31.5, cy=23.5, coefficients=(0.1, 0, 0, 0, 0)
)
STAMPS = [10**9 + index * 10**8 for index in range(6)]
POSE = build_transform((1, 2, 3), (1, 0, 2, 2))


@pytest.fixture
def bag(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        for stamp, pixels in zip(STAMPS, FRAMES, strict=True):
            writer.write_pose("/camera/pose", stamp, POSE, "map")
            writer.write_camera_info("/left/camera_info", stamp, INTRINSICS)
            writer.write_image("/left/image", stamp, pixels)
    return tmp_path / "bag"


def test_the_player_waits_plays_everything_and_exits(ros, bag):
    player = ros.start_node("player", namespace="robot", bag=bag, rate=2)
    infos, poses = (
        ros.subscribe(CameraInfo, "/robot/camera/camera_info"),
        ros.subscribe(PoseStamped, "/robot/camera/pose"),
    )
    clock = ros.subscribe(Clock, "/clock")
    ros.wait_until(lambda: "waiting for a subscriber" in player.output)
    images = ros.subscribe(Image, "/robot/camera/image_raw")
    ros.wait_until(lambda: player.poll() is not None and len(images) == len(poses) == len(FRAMES))
    assert player.returncode == 0
    assert [to_nanoseconds(image.header.stamp) for image in images] == STAMPS
    assert np.array_equal([Decoder().decode_message(image).pixels for image in images], FRAMES)
    assert parse_intrinsics(infos[0]) == INTRINSICS
    assert parse_pose(poses[0]) == pytest.approx(POSE)
    assert poses[0].header.frame_id == "map"
    times = [to_nanoseconds(tick.clock) for tick in clock]
    assert times == sorted(times)
    assert times[0] == STAMPS[0]


def test_a_looped_replay_sends_time_back(ros, bag):
    images = ros.subscribe(Image, "camera/image_raw")
    player = ros.start_node("player", bag=bag, rate=5.0, loop=True, delay=0.3, use_sim_time=True)
    ros.wait_until(lambda: [to_nanoseconds(image.header.stamp) for image in images].count(STAMPS[1]) > 1)
    assert player.stop() == 0


def test_the_player_forwards_a_poses_covariance(ros, tmp_path):
    covariance = np.diag(np.arange(1.0, 7))
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_pose("/camera/pose", 10**9, np.eye(4), "map", covariance)
        bag.write_image("/camera/image_raw", 10**9, np.zeros((4, 4), np.uint8))
    poses = ros.subscribe(PoseWithCovarianceStamped, "/camera/pose")
    ros.subscribe(Image, "/camera/image_raw")
    ros.start_node("player", bag=tmp_path / "bag", delay=0.5)
    ros.wait_until(lambda: poses)
    assert np.array_equal(poses[0].pose.covariance, covariance.ravel())


def test_a_cropped_lossy_mosaic_reaches_a_node_as_it_reads_offline(ros, tmp_path):
    content = cv2.imencode(".jpg", CLIP[9][12:, 16:])[1].ravel()
    messages = []
    for stamp in map(get_stamp, range(4)):
        frame = create_message(
            "sensor_msgs/CompressedImage", create_header(stamp), "bayer_rggb8; jpeg compressed ", content
        )
        messages += [("/camera/camera_info", stamp, create_camera_info(stamp, (16, 12, 36, 48)))]
        messages += [("/camera/image_raw/compressed", stamp, frame)]
    path = write_bag(tmp_path / "bag", messages)
    echoes, node = ros.subscribe(Image, "echo"), ros.start_node(Path(__file__).with_name("echo_node.py"))
    ros.start_node("player", bag=path, delay=0.3, loop=True)
    ros.wait_until(lambda: len(echoes) > 4 and "lossy" in node.output)
    offline = next(iter(Recording(path))).image
    assert offline.size == (64, 48)
    assert np.frombuffer(echoes[-1].data, np.float32) == pytest.approx(
        offline.to_linear((4, 3)).ravel(), rel=0.01
    )


def test_a_bag_of_scans_tf_and_a_plan_drives_the_monitor_on_simulated_time(ros, tmp_path):
    angles, boxes = np.radians(np.arange(-180, 180)), build_corridor(door_width_m=1.5)
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_transforms("/tf_static", START_STAMP, {("base_link", "laser"): np.eye(4)})
        bag.write_path("/plan", START_STAMP, np.array([(-6.0, 0), (3, 0)]), "odom")
        for index, x in enumerate(np.arange(-6, 0, 0.1)):
            stamp, pose = START_STAMP + index * 10**8, build_pose(np.zeros(3), np.array([x, 0, 0]))
            bag.write_transforms("/tf", stamp, {("odom", "base_link"): pose})
            bag.write_scan(
                "/front/laser", stamp, cast_rays(boxes, np.array([x, 0]), angles), -np.pi, np.pi / 180
            )
    limits = ros.subscribe(SpeedLimit, "nlos/speed_limit")
    ros.start_node("monitor", use_camera=False, use_sim_time=True)
    ros.start_node("player", bag=tmp_path / "bag", use_camera=False, loop=True, rate=2)

    def has_limit(expected, first_s, last_s):
        times_s = (
            (to_nanoseconds(each.header.stamp) - START_STAMP) / 1e9
            for each in limits
            if each.limit == expected
        )
        return any(first_s < time_s < last_s for time_s in times_s)

    ros.wait_until(lambda: has_limit(1, 0, 3) and has_limit(0.3, 5.5, 6))
    assert not has_limit(1, 5, 6)
