"""Moves tracks between coordinate frames."""

from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.geometry.planar import build_rotation
from nlos_perception.tracking.tracker import Track


def transform_track(pose: Array, track: Track) -> Track:
    """From the frame of the planar `pose` to its parent."""
    rotation = np.kron(np.eye(2), build_rotation(pose[2]))
    state = rotation @ track.state + [pose[0], pose[1], 0, 0]
    return replace(track, state=state, covariance=rotation @ track.covariance @ rotation.T)
