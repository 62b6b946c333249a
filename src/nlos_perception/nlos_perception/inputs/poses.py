"""The poses on one topic, and their selection for a frame: the same live and from a bag."""

import logging
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.bag import Bag, deserialize
from nlos_perception.inputs.messages import parse_covariance, parse_pose, to_nanoseconds

# How much later than a frame the recorder may receive a pose with the same stamp.
MAX_RECEIVE_SKEW_NS = 500_000_000
# The history is bounded because stamps repeat when a replay loops.
HISTORY_SIZE = 256
# Poses may arrive out of order by this many messages.
REORDER_COUNT = 8

log = logging.getLogger(__name__)


class StampedPose(NamedTuple):
    stamp: int  # nanoseconds
    matrix: Array  # 4×4
    frame_id: str = ""
    covariance: Array | None = None  # 6×6; None for a `PoseStamped`

    @classmethod
    def from_message(cls, message: Any, receive_time: int) -> Self:
        """`receive_time` replaces a stamp of zero."""
        stamp = to_nanoseconds(message.header.stamp) or receive_time
        return cls(stamp, parse_pose(message), message.header.frame_id, parse_covariance(message))

    @classmethod
    def from_amcl(cls, message: Any, receive_time: int) -> Self:
        """AMCL's covariance must replace the previous one even if its pose is not finite."""
        try:
            return cls.from_message(message, receive_time)
        except NlosError:
            stamp = to_nanoseconds(message.header.stamp) or receive_time
            return cls(stamp, np.full((4, 4), np.nan), message.header.frame_id, parse_covariance(message))


class PoseHistory:
    def __init__(self) -> None:
        self.poses: deque[StampedPose] = deque(maxlen=HISTORY_SIZE)

    def get_pose_at(self, stamp: int) -> StampedPose | None:
        """Return the newest pose at or before `stamp`."""
        earlier = (pose for pose in reversed(self.poses) if pose.stamp <= stamp)
        return max(islice(earlier, REORDER_COUNT), key=lambda pose: pose.stamp, default=None)


class BagPoseReader:
    """Reads a bag's poses in step with its frames."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self._history, self._unread = PoseHistory(), read_poses(bag, topic)
        self._next = next(self._unread, None)

    def get_pose_at(self, stamp: int, receive_time: int) -> StampedPose | None:
        while self._next:
            pose_receive_time, pose = self._next
            if pose_receive_time > receive_time + MAX_RECEIVE_SKEW_NS * (pose.stamp <= stamp):
                break
            self._history.poses.append(pose)
            self._next = next(self._unread, None)
        return self._history.get_pose_at(stamp)


def read_poses(bag: Bag, topic: str) -> Iterator[tuple[int, StampedPose]]:
    """Yield each valid pose with its receive time. Raise `NlosError` if there is none."""
    has_valid_pose = has_warned = False
    for record in bag.read_records([topic]):
        try:
            pose = StampedPose.from_message(deserialize(record), record.receive_time)
        except NlosError:
            if not has_warned:
                log.warning("skipping poses on %s that are damaged or not finite", topic)
            has_warned = True
            continue
        has_valid_pose = True
        yield record.receive_time, pose
    if not has_valid_pose:
        raise NlosError(f"{bag.path}: every pose on {topic} is damaged, not finite or without a rotation")
