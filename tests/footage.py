"""Small videos and bags of any message, as other programs write them."""

from types import SimpleNamespace

import av
import numpy as np
from rosbags import rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.messages import VIDEO_DEFINITIONS, build_camera_info_fields, build_image_fields

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
for message_type, definition in VIDEO_DEFINITIONS.items():
    TYPESTORE.register(get_types_from_msg(definition, message_type))

INTRINSICS = CameraIntrinsics(width=64, height=48, fx=60, fy=60, cx=31.5, cy=23.5)
SCENE = np.add.outer(np.arange(48), np.arange(64) // 2)
# Each is 5 counts brighter than the last, so that its index survives lossy compression.
CLIP = [(20 + SCENE + 5 * index).astype(np.uint8) for index in range(24)]


def get_clip_indices(frames):
    """Return the index in CLIP of each frame."""
    return [round((frame.image.pixels.mean() - CLIP[0].mean()) / 5) for frame in frames]


def get_stamp(index):
    return 1_700_000_000 * 10**9 + index * 40_000_000


def create_message(message_type, *values, **fields):
    return TYPESTORE.types[message_type.replace("/", "/msg/")](*values, **fields)


def create_header(stamp, frame_id="camera"):
    return create_message(
        "std_msgs/Header", create_message("builtin_interfaces/Time", *divmod(stamp, 10**9)), frame_id
    )


def create_image(stamp, pixels, encoding=""):
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return create_message(
        "sensor_msgs/Image", create_header(stamp), data=data, **build_image_fields(pixels, encoding)
    )


def create_camera_info(stamp, roi=(0, 0, 0, 0), binning=(0, 0)):
    """`roi` is x, y, height and width."""
    fields = build_camera_info_fields(INTRINSICS) | {
        "d": np.zeros(5),
        "binning_x": binning[0],
        "binning_y": binning[1],
    }
    region = create_message("sensor_msgs/RegionOfInterest", *roi, False)
    return create_message("sensor_msgs/CameraInfo", create_header(stamp), roi=region, **fields)


def write_bag(path, messages, storage="MCAP", store=TYPESTORE):
    """`messages` are (topic, receive time, message)."""
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        connections = {}
        for topic, receive_time, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], receive_time, store.serialize_cdr(message, message.__msgtype__))
    return path


def write_video(path, frames=CLIP, codec="libx264", pixel_format="yuv420p", configure_stream=None, **options):
    """At 25 frames/s, from grey arrays or FFmpeg's frames."""
    with av.open(str(path), "w") as file:
        frames = [av.VideoFrame.from_ndarray(f, "gray") if isinstance(f, np.ndarray) else f for f in frames]
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = file.add_stream(codec, options.pop("rate", 25), options, pix_fmt=pixel_format, **size)
        if configure_stream:
            configure_stream(stream)
        for frame in [*frames, None]:
            file.mux(stream.encode(frame))
    return path


def read_packets(path):
    with av.open(str(path)) as file:
        packets = (packet for packet in file.demux(video=0) if packet.size)
        return [SimpleNamespace(data=bytes(p), offset=p.pos, size=p.size) for p in packets]
