"""Tracks and position measurements as messages."""

from collections.abc import Sequence

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nlos_msgs import msg
from rclpy.node import Node
from std_msgs.msg import Header

from nlos_perception.arrays import Array
from nlos_perception.nodes.observation_messages import to_float32_sequence
from nlos_perception.nodes.topics import publish_on_demand
from nlos_perception.tracking.locator import PositionMeasurement
from nlos_perception.tracking.tracker import Track

TRACKS_TOPIC, MEASUREMENT_TOPIC, CLASS_TOPIC = "nlos/tracks", "nlos/measurement", "nlos/class"
# Of z, roll, pitch and yaw: the object stands upright on the floor, and may face any direction.
UNMEASURED_VARIANCES = [1e-6, 1e-6, 1e-6, np.pi**2 / 3]


def build_track_message(
    header: Header, track: Track, blind_spot: str = "", due_s: float | None = None
) -> msg.Track:
    message = msg.Track(
        header=header, id=track.id, blind_spot=blind_spot, due=-1.0 if due_s is None else float(due_s)
    )
    message.state, message.covariance = track.state.astype(float), track.covariance.astype(float).ravel()
    return message


def parse_track_message(message: msg.Track) -> Track:
    return Track(message.state, message.covariance.reshape(4, 4), message.id)


def build_measurement_message(
    header: Header, corner_index: int, features: Array, measurement: PositionMeasurement
) -> msg.PositionMeasurement:
    return msg.PositionMeasurement(
        header=header,
        corner=corner_index,
        interval_s=measurement.interval_s or 0.0,
        features=to_float32_sequence(features),
        positions=to_float32_sequence(measurement.positions),
        covariances=to_float32_sequence(measurement.covariances),
        log_probabilities=to_float32_sequence(measurement.log_probabilities),
    )


def parse_measurement_message(message: msg.PositionMeasurement) -> PositionMeasurement:
    positions, covariances = (
        np.reshape(message.positions, (-1, 2)),
        np.reshape(message.covariances, (-1, 2, 2)),
    )
    return PositionMeasurement(
        message.interval_s or None, positions, covariances, np.array(message.log_probabilities)
    )


class TrackPublisher:
    def __init__(self, node: Node) -> None:
        self._pose_publisher = node.create_publisher(PoseWithCovarianceStamped, "nlos/pose", 10)
        self._track_publisher = node.create_publisher(msg.Track, "nlos/track", 10)
        self._tracks_publisher = node.create_publisher(msg.Tracks, TRACKS_TOPIC, 10)

    def publish_tracks(self, tracks: Sequence[msg.Track]) -> None:
        """The most urgent first."""
        if tracks:
            publish_on_demand(self._pose_publisher, lambda: _build_pose_message(tracks[0]))
            publish_on_demand(self._track_publisher, lambda: tracks[0])
            publish_on_demand(
                self._tracks_publisher, lambda: msg.Tracks(header=tracks[0].header, tracks=tracks)
            )


def _build_pose_message(track: msg.Track) -> PoseWithCovarianceStamped:
    message, covariance = (
        PoseWithCovarianceStamped(header=track.header),
        np.diag([0, 0, *UNMEASURED_VARIANCES]),
    )
    covariance[:2, :2] = track.covariance.reshape(4, 4)[:2, :2]
    message.pose.pose.position.x, message.pose.pose.position.y = track.state[:2].tolist()
    message.pose.covariance = covariance.ravel()
    return message
