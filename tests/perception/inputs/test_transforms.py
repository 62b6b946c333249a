"""Poses from TF, and the selection of a robot's topics and frames."""

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from floors import MOUNT, build_planar_pose
from footage import CLIP, INTRINSICS, create_header, create_image, create_message
from nlos_perception.errors import NlosError
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.inputs.robot_buffer import RobotInputBuffer
from nlos_perception.inputs.transforms import TF_TYPES, TransformBuffer
from nlos_perception.inputs.writer import BagWriter

MS, START = 10**6, 1_700_000_000 * 10**9
CORRECTION = build_planar_pose(10, 5, 1)
ODOMETRY_MS = range(-1200, 500, 40)


def get_odometry(time_ms):
    return build_planar_pose(time_ms / 1000, 0, 3 + time_ms / 1000)  # the yaw passes π


def read_frames(
    directory,
    stamps_ms,
    odometry_ms=ODOMETRY_MS,
    corrections_ms=None,
    delay_ms=0,
    mount=("base_link", "camera"),
    namespace="",
):
    """By default the corrections are dated a second ahead, as AMCL's are."""
    with BagWriter(directory / "bag") as bag:
        if mount:
            bag.write_transforms(f"{namespace}/tf_static", 0, {mount: MOUNT}, START + 300 * MS)
        for time_ms in odometry_ms:
            now, links = START + time_ms * MS, {("odom", "/base_link"): get_odometry(time_ms)}
            bag.write_transforms(f"{namespace}/tf", now, links, now + delay_ms * MS)
            bag.write_transforms("/other/tf", now, {("odom", "base_link"): np.eye(4)})
            if corrections_ms is None:
                bag.write_transforms(f"{namespace}/tf", now + 1000 * MS, {("map", "odom"): CORRECTION}, now)
        for time_ms in corrections_ms or ():
            bag.write_transforms(f"{namespace}/tf", START + time_ms * MS, {("map", "odom"): CORRECTION})
        for time_ms in stamps_ms:
            bag.write_image(f"{namespace}/camera/image_raw", START + time_ms * MS, CLIP[0])
    return list(Recording(directory / "bag"))


def create_tf(stamp, parent, child, x=0.0, z=0.0, w=1.0):
    translation = create_message("geometry_msgs/Vector3", x, 0.0, z)
    rotation = create_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, w)
    transform = create_message("geometry_msgs/Transform", translation, rotation)
    stamped = create_message("geometry_msgs/TransformStamped", create_header(stamp, parent), child, transform)
    return create_message("tf2_msgs/TFMessage", [stamped])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delay_ms": 55, "namespace": "/robot"},
        {"corrections_ms": [-2000, 200]},
        {"odometry_ms": range(-40, 500, 40)},  # all corrections are dated after the images
    ],
)
def test_poses_are_interpolated_at_each_image_stamp(tmp_path, options):
    stamps_ms = [0, 10, 130, 150, 333]
    for time_ms, frame in zip(stamps_ms, read_frames(tmp_path, stamps_ms, **options), strict=True):
        assert frame.camera_pose.odometry == pytest.approx(get_odometry(time_ms) @ MOUNT)
        assert frame.camera_pose.pose == pytest.approx(CORRECTION @ get_odometry(time_ms) @ MOUNT)
        assert frame.robot.robot_pose.pose[0] == pytest.approx(time_ms / 1000)
        assert frame.robot.robot_pose.map_from_odometry == pytest.approx([10, 5, 1])
        assert frame.receive_time == frame.stamp


@pytest.mark.parametrize(
    ("corrections_ms", "cause"), [([], "localisation"), ([-11_000], "map to odom is stale")]
)
def test_odometry_suffices_without_a_fresh_correction(tmp_path, corrections_ms, cause):
    (frame,) = read_frames(tmp_path, [10], corrections_ms=corrections_ms)
    assert frame.camera_pose.pose == pytest.approx(get_odometry(10) @ MOUNT)
    assert not frame.camera_pose.is_in_map
    assert frame.robot.robot_pose.map_from_odometry is None and cause in frame.robot.map_error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delay_ms": 150}, "odom to base_link is stale"),  # a live node would time out
        ({"odometry_ms": range(-1200, 0, 40)}, "odom to base_link is stale"),
        ({"mount": ("base_link", "laser")}, "no frame camera"),
        ({"mount": ("mast", "camera")}, "its root is mast"),
        ({"mount": None}, "/tf_static"),
    ],
)
def test_missing_camera_pose_names_its_cause(tmp_path, options, cause):
    (frame,) = read_frames(tmp_path, [10], **options)
    assert frame.camera_pose is None and cause in frame.camera_pose_error
    assert frame.robot.robot_pose.stamp <= frame.stamp
    assert (frame.robot.robot_pose.stamp < frame.stamp) == ("stale" in cause)


def test_late_image_has_its_own_camera_pose_and_the_current_robot_pose(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for time_ms in range(0, 3000, 100):
            bag.write_transforms("/tf", START + time_ms * MS, {("odom", "camera"): get_odometry(time_ms)})
        bag.write_message("/camera/image_raw", START + 2000 * MS, create_image(START, CLIP[0]))
    (frame,) = Recording(tmp_path / "bag")
    assert frame.receive_time == frame.robot.robot_pose.stamp == frame.stamp + 2000 * MS
    assert (frame.camera_pose.pose[0, 3], frame.robot.robot_pose.pose[0]) == (0, 2)


def test_poses_are_not_interpolated_across_a_gap_longer_than_the_cache(tmp_path):
    early, late = read_frames(tmp_path, [19_990, 21_200], [*range(-1200, 0, 40), *range(20_000, 21_500, 40)])
    assert early.camera_pose is None and "starts" in early.robot.pose_error
    assert late.camera_pose.pose == pytest.approx(CORRECTION @ get_odometry(21_200) @ MOUNT)


def test_outdated_repeated_and_unnormalized_transforms_are_handled_as_in_tf2():
    buffer = TransformBuffer()
    samples = [(0, 0, 1), (100, 5, 1), (100, 1, 1.004), (-20_000, 9, 1), (50, 9, 1.006), (50, np.nan, 1)]
    for time_ms, x, w in samples:
        buffer.add_message(create_tf(START + time_ms * MS, "odom", "base_link", x, w=w), is_static=False)
    assert buffer.lookup_transform("odom", "base_link", START + 50 * MS)[0, 3] == pytest.approx(0.5)
    assert list(buffer.drop_counts.values()) == [1, 1, 1]


@pytest.mark.parametrize("earlier_stamps", [[START + 60_000 * MS], [START, START + 10**15]])
def test_buffer_recovers_from_a_clock_reset_or_a_future_stamp(earlier_stamps):
    buffer = TransformBuffer()
    for stamp in *earlier_stamps, *range(START + 20 * MS, START + 200 * MS, 20 * MS):
        buffer.add_message(create_tf(stamp, "odom", "base_link", (stamp - START) / 1e9), is_static=False)
    assert buffer.lookup_transform("odom", "base_link", START + 30 * MS)[0, 3] == pytest.approx(0.03)


def test_dropped_transforms_are_counted_and_named_as_the_cause():
    buffer = RobotInputBuffer()
    for stamp in START, START + MS:
        buffer.add_transforms(create_tf(stamp, "odom", "base_link", w=0.0), is_static=False)
    assert "2 dropped: TF from odom to base_link has a quaternion" in buffer.pop_inputs(START).pose_error


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("odom ~ base_footprint - base_link - camera", ("odom", "base_footprint")),
        ("map - odom ~ base_link ~ head - camera", ("odom", "base_link")),
        ("earth - map ~ r1/odom ~ r1/base_link - camera", ("r1/odom", "r1/base_link")),
        ("map ~ local ~ body - camera", ("local", "body")),
        ("world ~ body ~ gimbal - camera", ("world", "body")),
        ("map ~ base_link - camera", ("map", "base_link")),
        ("map ~ base_link ~ head - camera", ("map", "base_link")),
        ("map - base_link - camera", ("map", "base_link")),
    ],
)
def test_odometry_and_base_frames_are_found(tree, expected):
    """`tree` lists frames from the root, joined by - for a static and ~ for a dynamic link."""
    buffer, words = RobotInputBuffer(), tree.split()
    for parent, link, child in zip(words[::2], words[1::2], words[2::2], strict=False):
        buffer.add_transforms(create_tf(START, parent, child), is_static=link == "-")
    buffer.get_camera_pose(START, "camera")
    robot_pose = buffer.pop_inputs(START).robot_pose
    assert (robot_pose.odometry_frame, robot_pose.base_frame) == expected


def test_camera_height_is_measured_from_base_footprint():
    buffer = RobotInputBuffer()
    buffer.add_transforms(create_tf(START, "odom", "base_link", z=3.0), is_static=False)
    for child, z in ("base_footprint", -0.1), ("camera", 0.5):
        buffer.add_transforms(create_tf(0, "base_link", child, z=z), is_static=True)
    assert buffer.get_camera_pose(START, "camera").odometry[2, 3] == pytest.approx(0.6)


def test_namespace_is_found_if_unambiguous_and_listed_otherwise(tmp_path):
    for robot_count in 1, 2:
        with BagWriter(tmp_path / str(robot_count)) as bag:
            bag.write_transforms("/tf_static", START, {("camera_link", "camera"): MOUNT})
            for x in range(1, robot_count + 1):
                bag.write_transforms(f"/robot{x}/tf_static", START, {("base_link", "camera_link"): np.eye(4)})
                bag.write_transforms(f"/robot{x}/tf", START, {("odom", "base_link"): build_planar_pose(x, 0)})
                bag.write_scan(f"/robot{x}/scan", START, np.ones(9), 0, 0.1, "base_link")
            bag.write_image("/camera/image_raw", START, CLIP[0])
    with pytest.raises(NlosError, match=r"/robot1/tf.*/robot2/tf.*--namespace"):
        Recording(tmp_path / "2")
    for x, (frame,) in (1, Recording(tmp_path / "1")), (2, Recording(tmp_path / "2", namespace="robot2")):
        assert frame.camera_pose.pose[0, 3] == x
        assert [scan.source for scan in frame.robot.scans] == [f"/robot{x}/scan"]


def test_later_split_takes_static_transforms_from_the_first(tmp_path):
    with BagWriter(tmp_path / "first") as bag:
        bag.write_transforms("/tf_static", START, {("base_link", "camera"): MOUNT})
    with BagWriter(tmp_path / "later") as bag:
        bag.write_transforms("/tf", START, {("odom", "base_link"): np.eye(4)})
        bag.write_image("/camera/image_raw", START, CLIP[0])
    for name, index in ("first", 0), ("later", 3):
        next((tmp_path / name).glob("*.mcap")).rename(tmp_path / f"run_{index}.mcap")
    (frame,) = Recording(tmp_path / "run_3.mcap")
    assert frame.camera_pose.pose == pytest.approx(MOUNT)


@pytest.mark.parametrize(
    ("info_topic", "info_frame", "image_frame", "is_used"),
    [
        ("/calibration", "camera", "camera", True),
        ("/calibration", "other", "camera", False),
        ("/camera/camera_info", "camera", "", True),
    ],
)
def test_camera_info_is_found_or_named(tmp_path, caplog, info_topic, info_frame, image_frame, is_used):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_transforms("/tf", START, {("odom", "camera"): MOUNT})
        bag.write_camera_info(info_topic, START, INTRINSICS, info_frame)
        bag.write_image("/camera/image_raw", START, CLIP[0], image_frame)
    (frame,) = Recording(tmp_path / "bag")
    assert frame.camera_pose and (frame.intrinsics is not None) == is_used
    assert (info_topic in caplog.text) != is_used


@pytest.mark.parametrize("tf_type", TF_TYPES)
def test_ros1_transforms_and_scans_are_read(tmp_path, tf_type):
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", tf_type))
    (stamped,) = create_tf(START, "/odom", "/base_link", 2.0).transforms
    stamped.header = store.types["std_msgs/msg/Header"](0, stamped.header.stamp, "/odom")
    header = store.types["std_msgs/msg/Header"](0, stamped.header.stamp, "/base_link")
    ranges = np.ones(3, np.float32)
    scan = store.types["sensor_msgs/msg/LaserScan"](header, 0, 0.2, 0.1, 0, 0, 0.1, 9, ranges, ranges)
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        for topic, message in ("/tf", store.types[tf_type]([stamped])), ("/scan", scan):
            connection = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connection, START, store.serialize_ros1(message, message.__msgtype__))
    (frame,) = Recording(tmp_path / "a.bag", use_camera=False)
    assert frame.robot.scans[0].sensor_pose == pytest.approx([2, 0, 0])


def test_amcl_covariance_is_replaced_even_if_its_pose_is_not_finite(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for stamp, x, variance in (START, 0, 0.01), (START + 100 * MS, np.nan, 9):
            bag.write_pose("/amcl_pose", stamp, build_planar_pose(x, 0), "map", variance * np.eye(6))
            bag.write_transforms("/tf", stamp, {("map", "camera"): MOUNT})
            bag.write_image("/camera/image_raw", stamp, CLIP[0])
    assert [frame.robot.robot_pose.covariance[0, 0] for frame in Recording(tmp_path / "bag")] == [0.01, 9]


@pytest.mark.parametrize(("pose", "mount"), [(CORRECTION, MOUNT), (CORRECTION @ MOUNT, np.eye(4))])
def test_pose_topic_and_mount_replace_tf(pose, mount):
    frame = Frame(START, pose=pose, pose_stamp=START - MS, pose_frame="map")
    frame.use_pose_topic(mount)
    assert frame.camera_pose.is_in_map and frame.camera_pose.pose == pytest.approx(CORRECTION @ MOUNT)
    assert frame.robot.robot_pose.pose == pytest.approx([10, 5, 1])
    assert frame.robot.robot_pose.stamp == START - MS
