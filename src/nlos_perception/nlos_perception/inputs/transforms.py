"""The TF tree over time, with the semantics of tf2, for bags and live messages alike."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.messages import build_transform, to_nanoseconds

TF_TYPE = "tf2_msgs/msg/TFMessage"
TF_TYPES = (TF_TYPE, "tf/msg/tfMessage")
# As in tf2: the history that is kept, and the tolerance on a quaternion's squared norm.
CACHE_TIME_NS, QUATERNION_TOLERANCE = 10 * 10**9, 0.01
# How long an image waits for the transforms of its stamp.
TF_TIMEOUT_NS = 100_000_000
# This many consecutive outdated transforms with increasing stamps mean that the clock was reset.
CLOCK_RESET_COUNT = 5

type Sample = tuple[float, ...]  # x, y, z, qx, qy, qz, qw


@dataclass(frozen=True)
class CameraPose:
    """The camera's optical frame, as 4×4 matrices."""

    pose: Array  # in the map frame if `is_in_map`, where it jumps with each correction; else `odometry`
    odometry: Array  # in the odometry frame, with z measured from the base frame
    is_in_map: bool = True


class TransformPendingError(NlosError):
    """The transform may still arrive."""


class _Link:
    """The history of one child frame's pose in its parent frame."""

    def __init__(self, parent: str, child: str, is_static: bool) -> None:
        self.parent, self.child, self.is_static = parent, child, is_static
        self.stamps: list[int] = []
        self._samples: list[Sample] = []
        self._outdated: dict[int, Sample] = {}
        self._cached: tuple[int, Array] | None = None

    def insert_sample(self, stamp: int, sample: Sample) -> bool:
        """Return False if `stamp` is older than the history. A repeated stamp replaces its sample."""
        self._cached = None
        if self.is_static:
            self.stamps, self._samples = [0], [sample]
            return True
        if self.stamps and stamp < self.stamps[-1] - CACHE_TIME_NS:
            if stamp < max(self._outdated, default=stamp):
                self._outdated.clear()
            self._outdated[stamp] = sample
            if len(self._outdated) < CLOCK_RESET_COUNT:
                return False
            self.stamps, self._samples = list(self._outdated), list(self._outdated.values())
        self._outdated.clear()
        index = bisect_left(self.stamps, stamp)
        end = index + (self.stamps[index : index + 1] == [stamp])
        self.stamps[index:end], self._samples[index:end] = [stamp], [sample]
        expired_count = bisect_left(self.stamps, self.stamps[-1] - CACHE_TIME_NS)
        del self.stamps[:expired_count], self._samples[:expired_count]
        return True

    def get_matrix(self, stamp: int) -> Array:
        stamp = 0 if self.is_static else stamp
        if self._cached is None or self._cached[0] != stamp:
            sample = self._interpolate_sample(stamp)
            self._cached = stamp, build_transform(sample[:3], sample[3:])
        return self._cached[1]

    def _interpolate_sample(self, stamp: int) -> Sample:
        index = bisect_left(self.stamps, stamp)
        if index == len(self.stamps):
            age_s = (stamp - self.stamps[-1]) / 1e9
            raise TransformPendingError(
                f"TF from {self.parent} to {self.child} is stale: {age_s:.2f} s older than the message"
            )
        if self.stamps[index] == stamp:
            return self._samples[index]
        if index == 0:
            lead_s = (self.stamps[0] - stamp) / 1e9
            raise NlosError(f"TF from {self.parent} to {self.child} starts {lead_s:.2f} s after the message")
        fraction = (stamp - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
        return _interpolate_poses(self._samples[index - 1], self._samples[index], fraction)


class TransformBuffer:
    """Interpolates between the transforms around a stamp, and never extrapolates."""

    def __init__(self) -> None:
        self.links: dict[str, _Link] = {}  # by child frame
        self.topology_version = 0  # incremented when a link is added or changes its parent
        self.drop_counts: Counter[str] = Counter()  # by cause

    def add_message(self, message: Any, is_static: bool) -> None:
        """Insert a `TFMessage`. Like tf2, this drops invalid and outdated transforms."""
        for stamped in message.transforms:
            parent, child = stamped.header.frame_id.lstrip("/"), stamped.child_frame_id.lstrip("/")
            position, rotation = stamped.transform.translation, stamped.transform.rotation
            sample = position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w
            if cause := _validate_transform(parent, child, sample):
                self.drop_counts[f"TF from {parent or '?'} to {child or '?'} {cause}"] += 1
                continue
            link = self.links.get(child)
            if link is None or (link.parent, link.is_static) != (parent, is_static):
                link = self.links[child] = _Link(parent, child, is_static)
                self.topology_version += 1
            if not link.insert_sample(to_nanoseconds(stamped.header.stamp), sample):
                self.drop_counts[f"TF from {parent} to {child} is over 10 s older than the newest"] += 1

    def lookup_transform(self, target: str, source: str, stamp: int) -> Array:
        """Return the 4×4 pose of the frame `source` in the frame `target`."""
        source_links, target_links = self._find_path(target, source)
        pose = _compose_links(source_links, stamp)
        return np.linalg.inv(_compose_links(target_links, stamp)) @ pose if target_links else pose

    def get_time_range(self, target: str, source: str) -> tuple[int, int] | None:
        """Return the first and last stamps that all links between two frames cover; None if static."""
        links = [link for part in self._find_path(target, source) for link in part if not link.is_static]
        if not links:
            return None
        return max(link.stamps[0] for link in links), min(link.stamps[-1] for link in links)

    def get_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent and so on, up to the root."""
        frames = [frame.lstrip("/")]
        while link := self.links.get(frames[-1]):
            if link.parent in frames:
                raise NlosError(f"TF has a loop through {link.parent}")
            frames.append(link.parent)
        return frames

    def list_frames(self) -> list[str]:
        return sorted({*self.links, *(link.parent for link in self.links.values())})

    def _find_path(self, target: str, source: str) -> tuple[list[_Link], list[_Link]]:
        """Return the links from `source`, and from `target`, up to their common ancestor."""
        source_chain, target_chain = self.get_ancestors(source), self.get_ancestors(target)
        for index, frame in enumerate(source_chain):
            if frame in target_chain:
                children = source_chain[:index], target_chain[: target_chain.index(frame)]
                return [self.links[name] for name in children[0]], [self.links[name] for name in children[1]]
        if not self.links:
            raise TransformPendingError("there are no transforms on /tf or /tf_static")
        if source_chain[0] in self.list_frames():
            error_message = f"TF does not connect {source} to {target}: its root is {source_chain[-1]}"
        else:
            error_message = f"TF has no frame {source}"
        if not any(link.is_static for link in self.links.values()):
            error_message += "; nothing came on /tf_static, which a split bag has in its first file only"
        raise TransformPendingError(error_message)


def _validate_transform(parent: str, child: str, sample: Sample) -> str:
    """Return why tf2 would reject the transform, or an empty string."""
    if not parent or not child or parent == child:
        return "needs two different frame ids"
    if not math.isfinite(sum(sample)):
        return "is not finite"
    if abs(math.sumprod(sample[3:], sample[3:]) - 1) >= QUATERNION_TOLERANCE:
        return "has a quaternion that is not normalized"
    return ""


def _compose_links(links: list[_Link], stamp: int) -> Array:
    pose = np.eye(4)
    for link in links:
        pose = link.get_matrix(stamp) @ pose
    return pose


def _interpolate_poses(start: Sample, end: Sample, fraction: float) -> Sample:
    """Linear interpolation of the position and slerp of the quaternion, which is left unnormalized."""
    cosine = math.sumprod(start[3:], end[3:]) / (math.hypot(*start[3:]) * math.hypot(*end[3:]))
    angle = max(math.acos(min(abs(cosine), 1)), 1e-9)
    start_weight = math.sin((1 - fraction) * angle)
    end_weight = math.copysign(math.sin(fraction * angle), cosine)
    position = (a + fraction * (b - a) for a, b in zip(start[:3], end[:3], strict=True))
    quaternion = (start_weight * a + end_weight * b for a, b in zip(start[3:], end[3:], strict=True))
    return *position, *quaternion
