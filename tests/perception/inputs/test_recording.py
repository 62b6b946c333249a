import sqlite3
from contextlib import closing

import av
import cv2
import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import build_image_fields, build_transform
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter

IMAGE, TOPIC, FRAME_COUNT = "sensor_msgs/msg/Image", "/camera/image_raw", 30
FRAMES = np.random.default_rng(0).integers(0, 65535, (FRAME_COUNT, 60, 80), np.uint16)
STAMPS = [10**18 + index * 10**8 for index in range(FRAME_COUNT)]
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)


def serialize_image(index, store=ROS2, stamp=None, **fields):
    time = store.types["builtin_interfaces/msg/Time"](
        *divmod(STAMPS[index] if stamp is None else stamp, 10**9)
    )
    header = store.types["std_msgs/msg/Header"](*[0][: store is ROS1], time, "camera")
    fields = build_image_fields(FRAMES[index]) | {"data": FRAMES[index].view(np.uint8).ravel()} | fields
    serialize = store.serialize_ros1 if store is ROS1 else store.serialize_cdr
    return bytes(serialize(store.types[IMAGE](header, **fields), IMAGE))


def write_ros2(
    directory, storage="SQLITE3", compression=None, indices=range(FRAME_COUNT), message=serialize_image
):
    writer = rosbag2.Writer(directory / "bag", version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection(TOPIC, IMAGE, typestore=ROS2)
        for index in indices:
            writer.write(connection, STAMPS[index], message(index))
    return next(file for file in (directory / "bag").iterdir() if file.suffix != ".yaml")


def write_ros1(directory, compression=None, indices=range(FRAME_COUNT)):
    writer = rosbag1.Writer(directory / "one.bag")
    writer.chunk_threshold = 30_000
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    with writer:
        connection = writer.add_connection(TOPIC, IMAGE, typestore=ROS1)
        for index in indices:
            writer.write(connection, STAMPS[index], serialize_image(index, ROS1))
    return directory / "one.bag"


def write_mcap(directory, store=ROS2, indices=range(FRAME_COUNT), **options):
    """A bare file with no message definitions."""
    with (directory / "bare.mcap").open("wb") as file:
        writer = McapWriter(file, **options)
        writer.start("ros1" if store is ROS1 else "ros2")
        schema = writer.register_schema("sensor_msgs/Image" if store is ROS1 else IMAGE, "", b"")
        channel = writer.register_channel(TOPIC, "ros1" if store is ROS1 else "cdr", schema)
        for index in indices:
            writer.add_message(channel, STAMPS[index], serialize_image(index, store), STAMPS[index])
        writer.finish()
    return directory / "bare.mcap"


BAG_FORMATS = {
    "sqlite3": write_ros2,
    "sqlite3, zstd file": lambda directory: write_ros2(directory, compression="FILE"),
    "sqlite3, zstd messages": lambda directory: write_ros2(directory, compression="MESSAGE"),
    "mcap": lambda directory: write_ros2(directory, "MCAP"),
    "mcap, zstd file": lambda directory: write_ros2(directory, "MCAP", "FILE"),
    "mcap, zstd chunks": write_mcap,
    "mcap, lz4 chunks": lambda directory: write_mcap(directory, compression=CompressionType.LZ4),
    "mcap, no chunks": lambda directory: write_mcap(directory, use_chunking=False),
    "mcap, ROS 1": lambda directory: write_mcap(directory, ROS1),
    "ROS 1": write_ros1,
    "ROS 1, bz2": lambda directory: write_ros1(directory, "BZ2"),
    "ROS 1, lz4": lambda directory: write_ros1(directory, "LZ4"),
}


def count_intact_frames(path):
    """Return the frame count, after asserting that they are the first frames, unchanged."""
    frames = list(Recording(path))
    assert [frame.stamp for frame in frames] == STAMPS[: len(frames)]
    assert np.array_equal([frame.image.pixels for frame in frames], FRAMES[: len(frames)])
    return len(frames)


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_all_bag_formats_give_the_same_frames(tmp_path, bag_format, caplog):
    file = BAG_FORMATS[bag_format](tmp_path)
    before = sorted(file.parent.iterdir())
    assert (
        count_intact_frames(file)
        == count_intact_frames(file.parent)
        == Recording(file).frame_count
        == FRAME_COUNT
    )
    assert sorted(file.parent.iterdir()) == before
    (file.parent / "metadata.yaml").unlink(missing_ok=True)
    assert count_intact_frames(file.parent) == FRAME_COUNT
    assert not caplog.text


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_truncated_bag_gives_the_frames_before_the_truncation(tmp_path, bag_format, caplog):
    file = BAG_FORMATS[bag_format](tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    frames = count_intact_frames(file.parent)
    assert FRAME_COUNT // 4 < frames < FRAME_COUNT
    assert f"recovered the {frames} frames" in caplog.text


@pytest.mark.parametrize("bag_format", BAG_FORMATS)
def test_damage_anywhere_gives_frames_or_a_clear_error(tmp_path, bag_format):
    file, rng = BAG_FORMATS[bag_format](tmp_path), np.random.default_rng(0)
    content = np.frombuffer(file.read_bytes(), np.uint8)
    for trial in range(12):
        damaged = content[: rng.integers(300)].copy() if trial < 3 else content.copy()
        if trial >= 3:
            damaged[rng.integers(-600, 600 if trial % 2 else 6000, 6)] = rng.integers(256)
        file.write_bytes(damaged)
        try:
            assert len(list(Recording(file))) <= FRAME_COUNT
        except NlosError as error:
            assert file.stem in str(error)


SHUFFLED = {"indices": np.random.default_rng(0).permutation(FRAME_COUNT).tolist()}


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (write_ros2, {}),
        (write_ros1, {}),
        (write_mcap, {"chunk_size": 30_000}),
        (write_mcap, {"chunk_size": 30_000, "use_statistics": False}),
        (write_mcap, {"use_chunking": False}),
    ],
)
def test_frames_are_sorted_by_time_for_any_storage_order(tmp_path, write, options):
    assert count_intact_frames(write(tmp_path, **SHUFFLED, **options)) == FRAME_COUNT


def test_bag_beside_its_conversion_is_read_once(tmp_path):
    write_ros1(tmp_path), write_mcap(tmp_path)
    assert count_intact_frames(tmp_path) == FRAME_COUNT


@pytest.mark.parametrize(
    "write", [lambda f: write_mcap(f, chunk_size=30_000), lambda f: write_ros1(f, "BZ2")]
)
def test_damaged_chunk_loses_only_its_own_frames(tmp_path, write, caplog):
    content = bytearray((file := write(tmp_path)).read_bytes())
    content[len(content) // 3 : len(content) // 3 + 50] = bytes(50)
    file.write_bytes(content)
    stamps = [frame.stamp for frame in Recording(file)]
    assert len(stamps) == FRAME_COUNT - 4 and stamps[-10:] == STAMPS[-10:]
    assert "damaged: recovered the 26 frames" in caplog.text


def test_sqlite_write_ahead_log_is_read(tmp_path):
    file = write_ros2(tmp_path, indices=range(10))
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        rows = [(STAMPS[index], serialize_image(index)) for index in range(10, FRAME_COUNT)]
        database.executemany("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", rows)
        database.commit()
        assert count_intact_frames(file) == FRAME_COUNT


@pytest.mark.parametrize("names", [["b_2", "b_10", "b_11"], ["z", "y", "x"]])
def test_split_bags_follow_their_metadata_or_else_their_numbers(tmp_path, names):
    (split := tmp_path / "split").mkdir()
    for part, name in enumerate(names):
        (tmp_path / name).mkdir()
        content = write_ros2(tmp_path / name, "MCAP", indices=range(10 * part, 10 * part + 10)).read_bytes()
        (split / f"{name}.mcap.zstd").write_bytes(zstandard.compress(content))
    if names[0] == "z":
        names_in_metadata = [f"{name}.mcap.zstd" for name in names]
        (split / "metadata.yaml").write_text(
            f"rosbag2_bagfile_information: {{relative_file_paths: {names_in_metadata}}}"
        )
    assert count_intact_frames(split) == FRAME_COUNT
    assert [frame.index for frame in Recording(split)] == list(range(FRAME_COUNT))


def test_zero_stamps_are_replaced_by_receive_times(tmp_path, caplog):
    assert (
        count_intact_frames(write_ros2(tmp_path, message=lambda index: serialize_image(index, stamp=0)))
        == FRAME_COUNT
    )
    assert caplog.text.count("stamps are zero") == 1


def test_truncated_frame_is_dropped_and_indices_are_kept(tmp_path, caplog):
    file = write_ros2(tmp_path, message=lambda index: serialize_image(index, height=61 if index == 1 else 60))
    assert [frame.index for frame in Recording(file)] == [0, *range(2, FRAME_COUNT)]
    assert "dropped 1 of 30" in caplog.text


def test_bag_of_unreadable_frames_is_an_error(tmp_path):
    with pytest.raises(NlosError, match="`h265` is not supported"):
        list(Recording(write_ros2(tmp_path, message=lambda index: serialize_image(index, encoding="h265"))))


@pytest.mark.parametrize(
    ("topics", "requested", "expected"),
    [
        (["/left"], None, "/left"),
        (["/hidden/image_raw", TOPIC], None, TOPIC),
        (["/hidden/image_raw", TOPIC], "hidden/image_raw", "/hidden/image_raw"),
        (["/robot/camera/image_raw", "/robot/nlos/view"], None, "/robot/camera/image_raw"),
        (["/left", "/left/compressed"], None, "/left"),
        (["/left/ffmpeg", "/left/zstd", "/nlos/view"], None, "/left/zstd"),
        (["/c/aligned_depth_to_color/image_raw", "/c/color/image_raw"], None, "/c/color/image_raw"),
        (["/depth_camera/depth/image_raw", "/depth_camera/image_raw"], None, "/depth_camera/image_raw"),
        (["/camera/depth/image_raw", "/x/compressedDepth"], None, "only depth maps"),
        (["/camera/depth/image_raw"], "/camera/depth/image_raw", "/camera/depth/image_raw"),
        (["/left", "/right"], None, "several image topics.*/left, /right"),
        (["/left"], "/right", "no images on /right.*/left"),
        ([], None, "no image topic"),
    ],
)
def test_camera_topic_selection(tmp_path, topics, requested, expected):
    with BagWriter(tmp_path / "bag") as bag:
        for topic in topics:
            bag.write_image(topic, 1, FRAMES[0])
    if expected in topics:
        assert Recording(tmp_path / "bag", requested).topic == expected
    else:
        with pytest.raises(NlosError, match=expected):
            Recording(tmp_path / "bag", requested)


def test_each_frame_has_the_newest_pose_not_after_it(tmp_path):
    intrinsics = CameraIntrinsics(
        width=80, height=60, fx=70, fy=70, cx=40, cy=30, coefficients=(0.1, 0, 0, 0, 0)
    )
    with BagWriter(tmp_path / "bag") as bag:
        bag.write_camera_info("/camera/camera_info", STAMPS[0], intrinsics)
        for index in range(5):
            bag.write_image(TOPIC, STAMPS[index], FRAMES[index])
            bag.write_pose("/nlos/pose", STAMPS[index], np.eye(4), "corner")
        for x, stamp in enumerate([STAMPS[1], STAMPS[2] + 1]):
            bag.write_pose("/camera/pose", stamp, build_transform((x, 0, 0), (0, 0, 1, 1)), "map")
    recording = Recording(tmp_path / "bag")
    assert [None if frame.pose is None else frame.pose[0, 3] for frame in recording] == [None, 0, 0, 1, 1]
    assert list(recording)[-1].pose[:2, 0] == pytest.approx([0, 1])
    assert recording.intrinsics == intrinsics
    assert all(frame.pose is None for frame in Recording(tmp_path / "bag", pose_topic=""))


def test_image_directory_is_read_in_natural_order(tmp_path):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"frame{index}.{'tif' if index % 2 else 'PNG'}"), FRAMES[index])
    (tmp_path / "._frame0.png").write_text("resource fork")
    (tmp_path / "notes.txt").write_text("not a frame")
    assert np.array_equal([frame.image.pixels for frame in Recording(tmp_path)], FRAMES[:12])


@pytest.mark.parametrize(
    ("pixel_format", "frames"),
    [
        ("gray16le", FRAMES),
        ("gray", FRAMES.astype(np.uint8)),
        ("gbrp16le", np.stack([FRAMES, ~FRAMES, FRAMES // 2], -1)),
    ],
)
def test_lossless_video_keeps_its_depth_and_times(tmp_path, pixel_format, frames):
    with av.open(tmp_path / "clip.mkv", "w") as video:
        stream = video.add_stream("ffv1", 25, width=80, height=60, pix_fmt=pixel_format)
        for pixels in frames[:5]:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, pixel_format)))
        video.mux(stream.encode())
    read = list(Recording(tmp_path / "clip.mkv"))
    assert [frame.stamp for frame in read] == [index * 40_000_000 for index in range(5)]
    assert np.array_equal([frame.image.pixels for frame in read], frames[:5])


@pytest.mark.parametrize(
    ("name", "cause"), [("a.mcap", "not an MCAP"), ("a.mp4", "not a bag"), ("", "neither")]
)
def test_other_files_are_refused(tmp_path, name, cause):
    (tmp_path / (name or "a.txt")).write_text("some words")
    with pytest.raises(NlosError, match=cause):
        Recording(tmp_path / name)
