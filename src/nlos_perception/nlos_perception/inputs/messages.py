"""Conversions between standard messages, from rclpy or rosbags, and arrays."""

import math
import re
from typing import Any

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.intrinsics import COEFFICIENT_COUNTS, CameraIntrinsics, build_intrinsics

CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
# For bags that do not embed these definitions.
VIDEO_DEFINITIONS = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
    ),
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
}
CAMERA_TYPES = (*IMAGE_TYPES, *VIDEO_DEFINITIONS)
# The suffixes that image_transport adds to a camera's topic, best first.
TRANSPORTS = ("", "/zstd", "/compressed", "/ffmpeg", "/foxglove")
# FFmpeg's decoders, by a pattern of the codec's or encoder's name.
CODECS = {"264|avc": "h264", "265|hevc": "hevc", "av1": "libdav1d", "vp9": "vp9", "vp8|vpx": "vp8"}
RECTIFIED_PATTERN = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", re.I)
POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "nav_msgs/msg/Odometry",
)
ENCODINGS = {
    ("uint8", 1): "mono8",
    ("uint16", 1): "mono16",
    ("float32", 1): "32FC1",
    ("uint8", 3): "rgb8",
    ("uint16", 3): "rgb16",
    ("float32", 3): "32FC3",
}


def to_nanoseconds(stamp: Any) -> int:
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


def parse_header(message: Any) -> tuple[int, str]:
    """Return the stamp and frame_id of a message of any of `CAMERA_TYPES`."""
    if hasattr(message, "header"):
        return to_nanoseconds(message.header.stamp), message.header.frame_id
    return to_nanoseconds(message.timestamp), message.frame_id


def get_codec(message: Any) -> str:
    """Return the decoder's name for a video packet, or an empty string for a still image."""
    if hasattr(message, "step"):
        return ""
    name: str = (message.format if hasattr(message, "format") else message.encoding.partition(";")[0]).lower()
    fallback = "" if hasattr(message, "format") and hasattr(message, "header") else name.partition("_")[0]
    return next((codec for pattern, codec in CODECS.items() if re.search(pattern, name)), fallback)


def get_base_topic(topic: str) -> str:
    """Return a camera's topic without its transport suffix."""
    return next((topic.removesuffix(suffix) for suffix in TRANSPORTS[1:] if topic.endswith(suffix)), topic)


def get_sibling_topic(topic: str, name: str) -> str:
    """Return the topic `name` in the namespace of a camera's topic."""
    namespace, slash, _ = get_base_topic(topic).rpartition("/")
    return namespace + slash + name


def build_image_fields(pixels: Array, encoding: str = "") -> dict[str, Any]:
    """Return the fields of an `Image` except header and data. `encoding` defaults to grey or RGB."""
    height, width = pixels.shape[:2]
    encoding = encoding or ENCODINGS[pixels.dtype.name, pixels.size // (height * width)]
    step = pixels.nbytes // height
    return {"height": height, "width": width, "encoding": encoding, "is_bigendian": 0, "step": step}


def build_camera_info_fields(intrinsics: CameraIntrinsics) -> dict[str, Any]:
    """Return the fields of a `CameraInfo` except its header, binning and region of interest."""
    return {
        "height": intrinsics.height,
        "width": intrinsics.width,
        "distortion_model": intrinsics.model,
        "d": [*intrinsics.coefficients, *[0.0] * 8][: COEFFICIENT_COUNTS[intrinsics.model]],
        "k": intrinsics.matrix.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.c_[intrinsics.matrix, np.zeros(3)].ravel(),
    }


def parse_intrinsics(info: Any, image_topic: str = "") -> CameraIntrinsics:
    """Return the intrinsics of the images on `image_topic`. Raise `NlosError` if `info` is uncalibrated.

    K and D describe raw images, and P describes rectified ones, which image_proc names `image_rect`.
    """
    matrix, coefficients, projection = (
        (info.k, info.d, info.p) if hasattr(info, "k") else (info.K, info.D, info.P)
    )
    if RECTIFIED_PATTERN.search(image_topic) and projection[0]:
        matrix = np.reshape(projection, (3, 4))[:, :3]
        return build_intrinsics((info.width, info.height), matrix, "plumb_bob", (), "camera_info")
    return build_intrinsics(
        (info.width, info.height), matrix, info.distortion_model, coefficients, "camera_info"
    )


def build_transform(position: Any, quaternion: Any) -> Array:
    """Return the 4×4 matrix of a position and an (x, y, z, w) quaternion."""
    x, y, z, w = quaternion
    if not (math.isfinite(sum(position) + x + y + z + w) and (x or y or z or w)):
        raise NlosError("the pose is not finite, or its quaternion is zero")
    # OpenCV rather than SciPy's Rotation, whose import would delay the start of every node.
    sine = math.hypot(x, y, z)
    scale = 2 * math.atan2(sine, w) / sine if sine else 0.0
    return build_pose(np.array([x * scale, y * scale, z * scale]), position)


def to_quaternion(matrix: Array) -> Array:
    """Return the (x, y, z, w) quaternion of a rotation or a rigid transform."""
    rotation = cv2.Rodrigues(np.array(matrix[:3, :3], float))[0].ravel()
    angle = np.linalg.norm(rotation)
    return np.append(rotation / 2 * np.sinc(angle / (2 * np.pi)), np.cos(angle / 2))


def parse_pose(message: Any) -> Array:
    """Return the 4×4 matrix in a message of any of `POSE_TYPES`."""
    pose = getattr(message.pose, "pose", message.pose)
    position, rotation = pose.position, pose.orientation
    return build_transform(
        (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
    )


def parse_covariance(message: Any) -> Array | None:
    """Return the 6×6 covariance (x, y, z, roll, pitch, yaw), or None for a `PoseStamped`."""
    values = getattr(message.pose, "covariance", None)
    return None if values is None else np.array(values, float).reshape(6, 6)
