"""Selection of the camera, pose, TF and range topics of a bag."""

import logging
import re
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from nlos_perception.errors import NlosError
from nlos_perception.inputs.bag import Bag, deserialize
from nlos_perception.inputs.messages import (
    CAMERA_INFO_TYPE,
    CAMERA_TYPES,
    IMAGE_TYPES,
    POSE_TYPES,
    TRANSPORTS,
    get_base_topic,
    get_sibling_topic,
    parse_header,
)
from nlos_perception.inputs.range_sensors import CLOUD_TYPE, SCAN_TYPE
from nlos_perception.inputs.transforms import TF_TYPES

# A depth image, unless a later part of the name says that it is a depth camera's colour or infrared image.
DEPTH_PATTERN = re.compile(
    r"(depth(?!_?cam|ai)|disparity)(?!.*/(colou?r|rgb|infra\d?|ir|left|right|mono)(/|$))", re.I
)
# This project's outputs, which `ros2 bag record -a` records too.
OUTPUT_PATTERN = re.compile(r"/nlos/[^/]+$")
# Clouds and scans that navigation and mapping nodes publish, as opposed to sensors.
DERIVED_PATTERN = re.compile(r"/nlos/|costmap|cost_cloud|voxel|_map|/map|landmark|matched|registered", re.I)
AMCL_TOPIC = "amcl_pose"
TF_SAMPLE_COUNT = 200

log = logging.getLogger(__name__)


def find_camera_topic(bag: Bag, requested: str | None) -> str:
    """Return `requested`, the only camera, or the one named `camera/image_raw`, in its best transport."""
    names = bag.list_topics(CAMERA_TYPES)
    if not names:
        others = _format_names(sorted({topic.name for topic in bag.counts})) or "no messages"
        raise NlosError(f"{bag.path} has no image topic; it holds {others}")
    target = "/" + (requested or "camera/image_raw").lstrip("/")
    cameras = list_cameras(bag)
    suffix_matches = {name for name in cameras if name.endswith(target)}
    for candidates in [{target}] if requested else [{target}, cameras, suffix_matches]:
        for suffix in TRANSPORTS if len(candidates) == 1 else ():
            if (name := min(candidates) + suffix) in names:
                return name
    cause = "several image topics" if cameras else "only depth maps or nlos's own images, and no camera"
    cause = f"no images on {requested}" if requested else cause
    raise NlosError(f"{bag.path} has {cause}; choose the topic from {_format_names(names)}")


def list_cameras(bag: Bag) -> set[str]:
    """Return the image topics, without their transports, that are neither depth nor this project's output."""
    names = bag.list_topics(CAMERA_TYPES)
    return {get_base_topic(n) for n in names if not DEPTH_PATTERN.search(n) and not OUTPUT_PATTERN.search(n)}


def find_info_topic(bag: Bag, image_topic: str) -> str | None:
    """Return the `camera_info` beside `image_topic`, or else the only unpaired one with its frame_id."""
    names = bag.list_topics([CAMERA_INFO_TYPE])
    siblings = {
        topic: get_sibling_topic(topic.removesuffix("/compressedDepth"), "camera_info")
        for topic in bag.list_topics(CAMERA_TYPES)
    }
    if siblings[image_topic] in names:
        return siblings[image_topic]
    unpaired = [name for name in names if name not in siblings.values() and not DEPTH_PATTERN.search(name)]
    matches = [name for name in unpaired if read_frame_id(bag, name) == read_frame_id(bag, image_topic)]
    return matches[0] if len(matches) == 1 else None


def find_camera_pose_topic(bag: Bag, requested: str | None, has_tf: bool) -> str | None:
    """Return `requested`, or else `camera/pose`: any other may be odometry, a goal or an object's pose."""
    if requested is not None:
        return bag.find_pose_topic(requested)
    names = [name for name in bag.list_topics(POSE_TYPES) if not OUTPUT_PATTERN.search(name)]
    matches = [name for name in names if name.endswith("/camera/pose")]
    if len(matches) == 1:
        return matches[0]
    if names and not has_tf:
        message = "%s: the poses on %s are not used; if the camera moves, name its pose topic"
        log.warning(message, bag.path, _format_names(names))
    return None


def find_robot_namespace(bag: Bag, sensor_topic: str) -> str:
    """Return the namespace, without a trailing slash, of the robot that publishes `sensor_topic`."""
    names = bag.list_topics(TF_TYPES)
    namespaces = sorted({_get_namespace(name) for name in names} - {""})
    if enclosing := [namespace for namespace in namespaces if sensor_topic.startswith(namespace + "/")]:
        return max(enclosing, key=len)
    # A namespace that repeats the global frames belongs to another robot.
    global_frames = _list_child_frames(bag, "") if namespaces else set()
    candidates = [name for name in namespaces if not global_frames & _list_child_frames(bag, name)]
    if len(candidates) > 1 and "/tf" not in names:
        topics = _format_names(name for name in names if _get_namespace(name) in candidates)
        raise NlosError(f"{bag.path} has TF of several robots ({topics}); choose one with --namespace")
    return candidates[0] if len(candidates) == 1 else ""


def find_tf_topics(bag: Bag, namespace: str) -> list[str]:
    """Return the TF topics of `namespace`, and those of enclosing namespaces that have other frames."""
    names = [
        name for name in bag.list_topics(TF_TYPES) if f"{namespace}/".startswith(_get_namespace(name) + "/")
    ]
    own = [name for name in names if _get_namespace(name) == namespace]
    if len(own) == len(names):
        return own
    own_frames = _list_child_frames(bag, namespace)
    return [n for n in names if n in own or not own_frames & _list_child_frames(bag, _get_namespace(n))]


def find_robot_topic(bag: Bag, namespace: str, name: str, message_type: str) -> str | None:
    """Return the topic `name`, such as `plan`, in `namespace` or else in the global namespace."""
    available = bag.list_topics([message_type])
    return next((topic for topic in (f"{namespace}/{name}", f"/{name}") if topic in available), None)


def find_range_topics(bag: Bag, namespace: str, requested: Sequence[str], use_depth: bool) -> list[str]:
    """Return `requested`, or else the scans, or else the depth images, or else the point clouds."""
    scans, clouds = bag.list_topics([SCAN_TYPE]), bag.list_topics([CLOUD_TYPE])
    images = [name for name in bag.list_topics(IMAGE_TYPES) if find_info_topic(bag, name)]
    depths = [name for name in images if DEPTH_PATTERN.search(name) and "disparity" not in name]
    if requested:
        names = ["/" + name.lstrip("/") for name in requested]
        if missing := set(names) - {*scans, *clouds, *images}:
            raise NlosError(
                f"{bag.path} has no scan, cloud or depth image with camera_info on {_format_names(missing)}; "
                f"its range topics: {_format_names(scans + depths + clouds) or 'none'}"
            )
        return names
    other_robots = {_get_namespace(name) + "/" for name in bag.list_topics(TF_TYPES)}
    other_robots = {prefix for prefix in other_robots if not f"{namespace}/".startswith(prefix)}

    def select_sensors(names: list[str]) -> list[str]:
        names = [name for name in names if not name.startswith(tuple(other_robots))]
        names = [name for name in names if not DERIVED_PATTERN.search(name.replace("depth_registered", ""))]
        # One topic per frame_id: a filtered scan is preferred, since it omits the robot's body.
        names.sort(key=lambda name: ("filter" not in name, len(name)), reverse=True)
        return sorted({read_frame_id(bag, name): name for name in names}.values())

    selected = select_sensors(scans)
    if use_depth or not selected:
        selected += select_sensors(depths)[:1] or select_sensors(clouds)
    return selected


def read_messages(bag: Bag, topic: str) -> Iterable[Any]:
    """Yield the messages on `topic` that can be deserialized."""
    for record in bag.read_records([topic]):
        with suppress(NlosError):
            yield deserialize(record)


def read_frame_id(bag: Bag, topic: str) -> str:
    return next((parse_header(message)[1] for message in read_messages(bag, topic)), "")


def _list_child_frames(bag: Bag, namespace: str) -> set[str]:
    """Return the child frames of the first dynamic transforms in `namespace`."""
    topics = [name for name in bag.list_topics(TF_TYPES) if name == f"{namespace}/tf"]
    messages = (message for name in topics for message in islice(read_messages(bag, name), TF_SAMPLE_COUNT))
    return {stamped.child_frame_id.lstrip("/") for message in messages for stamped in message.transforms}


def _get_namespace(topic: str) -> str:
    return topic.rpartition("/")[0]


def _format_names(names: Iterable[str]) -> str:
    return textwrap.shorten(", ".join(names), 200, placeholder=" …")
