import av
import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from footage import (
    CLIP,
    create_header,
    create_image,
    create_message,
    get_clip_indices,
    get_stamp,
    read_packets,
    write_bag,
    write_video,
)
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import linear_to_srgb
from nlos_perception.inputs.recording import Recording

INDICES = list(range(len(CLIP)))
LIGHT = np.tile(np.geomspace(0.02, 0.9, 64), (48, 1))
HLG = np.where(
    LIGHT <= 1 / 12, np.sqrt(3 * LIGHT), 0.17883277 * np.log(np.abs(12 * LIGHT - 0.28466892)) + 0.55991073
)
NITS = (LIGHT / 10) ** 0.1593017578125
PQ = ((0.8359375 + 18.8515625 * NITS) / (1 + 18.6875 * NITS)) ** 78.84375


@pytest.mark.parametrize("pixel_format", ["yuv420p10le", "gray10le"])
@pytest.mark.parametrize("limited", [True, False])
@pytest.mark.parametrize(("code", "signal"), [(18, HLG), (16, PQ), (8, LIGHT), (13, linear_to_srgb(LIGHT))])
def test_tagged_curve_and_range_give_linear_light(tmp_path, pixel_format, limited, code, signal):
    def set_tags(target):
        target.color_range, target.color_trc = 1 if limited else 2, code

    set_tags(frame := av.VideoFrame(64, 48, pixel_format))
    frame.planes[0].update(np.rint(64 + 876 * signal if limited else 1023 * signal).astype("<u2").tobytes())
    for plane in frame.planes[1:]:
        plane.update(np.full(plane.buffer_size // 2, 512, "<u2").tobytes())
    path = write_video(
        tmp_path / "a.mkv", [frame], "ffv1", pixel_format, lambda stream: set_tags(stream.codec_context)
    )
    decoded = next(iter(Recording(path))).image
    assert decoded.to_linear() == pytest.approx(LIGHT, rel=0.03)
    assert not decoded.is_lossy


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_honoured(tmp_path, quarter_turns, mirrored):
    stored = np.ascontiguousarray(np.rot90(CLIP[0][:, ::-1] if mirrored else CLIP[0], -quarter_turns))
    path = write_video(
        tmp_path / "a.mp4",
        [stored],
        configure_stream=lambda s: s.set_display_rotation(90 * quarter_turns, hflip=mirrored),
        crf="5",
    )
    assert next(iter(Recording(path))).image.pixels[..., 1].astype(int) == pytest.approx(CLIP[0], abs=4)


def test_raw_stream_is_stamped_by_its_frame_rate_and_marks_its_key_frames(tmp_path, caplog):
    path = write_video(tmp_path / "a.h264", rate=50, g="12", sc_threshold="0")
    frames = list(Recording(path))
    assert get_clip_indices(frames) == INDICES
    assert [frame.stamp for frame in frames] == [index * 20_000_000 for index in INDICES]
    assert [frame.index for frame in frames if frame.image.is_key_frame] == [0, 12]
    assert all(frame.image.is_lossy for frame in frames) and caplog.text.count("lossy") == 1


def test_concatenated_videos_have_increasing_stamps(tmp_path):
    path = write_video(tmp_path / "a.ts", bf="0")
    path.write_bytes(path.read_bytes() * 2)
    assert np.diff([frame.stamp for frame in Recording(path)]).tolist() == [40_000_000] * 47


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.avi", "mjpeg", "yuvj420p"), ("a.mp4", "libx264", "yuv420p"), ("a.mov", "png", "gray")],
)
def test_damaged_packet_loses_only_its_own_frame(tmp_path, caplog, name, codec, pixel_format):
    path = write_video(tmp_path / name, CLIP, codec, pixel_format, g="8")
    damaged, content = read_packets(path)[5], bytearray(path.read_bytes())
    content[damaged.offset : damaged.offset + damaged.size] = bytes(damaged.size)
    path.write_bytes(content)
    frames = list(recording := Recording(path))
    assert (len(frames), recording.read_count) == (23, 24)
    assert [frame.stamp for frame in frames] == [frame.index * 40_000_000 for frame in frames]
    assert get_clip_indices(frames[-16:]) == INDICES[8:]
    assert "dropped 1 of 24" in caplog.text


def create_ffmpeg_packet(stamp, data, codec):
    encoding = {"h264": "libx264", "hevc": "hevc;yuv420p;bgr8;bgr8"}[codec]
    return create_message(
        "ffmpeg_image_transport_msgs/FFMPEGPacket", create_header(stamp), 64, 48, encoding, 0, 0, False, data
    )


def create_foxglove_packet(stamp, data, codec):
    return create_message(
        "foxglove_msgs/CompressedVideo",
        create_header(stamp).stamp,
        "camera",
        data,
        codec.replace("hevc", "h265"),
    )


def create_compressed_packet(stamp, data, codec):
    return create_message("sensor_msgs/CompressedImage", create_header(stamp), codec, data)


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    directory, options = tmp_path_factory.mktemp("streams"), "keyint=8:scenecut=0:open-gop=0:repeat-headers=1"
    paths = {
        "h264": write_video(directory / "a.h264", **{"x264-params": options}),
        "hevc": write_video(
            directory / "a.hevc", codec="libx265", **{"x265-params": options + ":log-level=none"}
        ),
    }
    return {
        codec: [np.frombuffer(p.data, np.uint8) for p in read_packets(path)] for codec, path in paths.items()
    }


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("message", [create_ffmpeg_packet, create_foxglove_packet, create_compressed_packet])
@pytest.mark.parametrize("first", [0, 3])
def test_video_in_a_bag_is_the_camera_from_its_first_key_frame_on(tmp_path, streams, codec, message, first):
    messages = [
        ("/cam/image/ffmpeg", get_stamp(i), message(get_stamp(i), streams[codec][i], codec))
        for i in INDICES[first:]
    ]
    depth = (
        "/cam/depth/image_rect_raw",
        get_stamp(0),
        create_image(get_stamp(0), CLIP[0].astype(np.uint16), "16UC1"),
    )
    frames = list(recording := Recording(write_bag(tmp_path / "bag", [depth, *messages])))
    expected = INDICES[8 if first else 0 :]
    assert get_clip_indices(frames) == expected == [first + frame.index for frame in frames]
    assert [frame.stamp for frame in frames] == [get_stamp(index) for index in expected]
    assert recording.read_count == len(messages) and frames[0].image.is_key_frame


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_older_packet_type_is_read_by_the_bags_own_definition(tmp_path, streams, storage):
    message_type, store = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", get_typestore(Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("std_msgs/Header header\nstring encoding\nuint8[] data", message_type))
    packets = [
        store.types[message_type](create_header(get_stamp(i)), "h264_nvenc", streams["h264"][i])
        for i in INDICES
    ]
    path = write_bag(tmp_path / "bag", [("/cam", get_stamp(i), packets[i]) for i in INDICES], storage, store)
    assert get_clip_indices(Recording(path)) == INDICES


def test_unknown_codec_is_named(tmp_path):
    path = write_bag(
        tmp_path / "bag", [("/cam", 1, create_foxglove_packet(1, np.zeros(9, np.uint8), "wavelets"))]
    )
    with pytest.raises(NlosError, match="`wavelets` is not supported"):
        list(Recording(path))


def test_non_utf8_metadata_is_accepted(tmp_path):
    with av.open(str(path := tmp_path / "clip.mkv"), "w") as video:
        video.metadata["title"] = "corridor"
        stream = video.add_stream("ffv1", 30, width=64, height=48, pix_fmt="gray")
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64), 99, np.uint8), "gray")))
        video.mux(stream.encode())
    path.write_bytes(path.read_bytes().replace(b"corridor", "Büroflur".encode("latin-1")))
    assert [frame.image.size for frame in Recording(path)] == [(64, 48)]
