"""`CellObservation` as a message."""

import array
from collections.abc import Mapping, Sequence

import numpy as np
from nlos_msgs import msg
from std_msgs.msg import Header

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.status import Reason
from nlos_perception.floor_plan.scene_geometry import OccludedRegion
from nlos_perception.inputs.messages import to_nanoseconds

OBSERVATION_TOPIC = "nlos/observation"
SCALAR_FIELDS = (
    "mode",
    "corner_index",
    "fault_detail",
    "is_repeat",
    "is_reference_requested",
    "baseline_s",
    "exposure",
)
ARRAY_FIELDS = (
    "log_intensity", "change", "variance", "is_valid", "background_change", "positions", "normals",
    "camera_pose", "thumbnail",
)  # fmt: skip


def to_float32_sequence(values: Array) -> "array.array[float]":
    return array.array("f", np.asarray(values, np.float32).tobytes())


def build_array_message(values: Array | None, name: str = "") -> msg.Array:
    if values is None:
        return msg.Array()
    values = np.asarray(values)
    message = msg.Array(name=name, dtype=values.dtype.str, shape=values.shape)
    message.data = array.array("B", values.tobytes())
    return message


def parse_array_message(message: msg.Array) -> Array | None:
    if not message.dtype:
        return None
    try:
        return np.frombuffer(message.data, message.dtype).reshape(tuple(message.shape))
    except TypeError:
        raise ValueError(f"dtype={message.dtype!r} is not a NumPy type") from None


def build_named_arrays(arrays: Mapping[str, Array]) -> list[msg.Array]:
    return [build_array_message(values, name) for name, values in arrays.items()]


def parse_named_arrays(messages: Sequence[msg.Array]) -> dict[str, Array]:
    return {
        message.name: values for message in messages if (values := parse_array_message(message)) is not None
    }


def build_region_message(region: OccludedRegion) -> msg.OccludedRegion:
    message = msg.OccludedRegion(id=int(region.region_id), name=region.name, side=int(region.side))
    message.edge = np.asarray(region.edge, float)
    for name in ("points", "directions", "exit_distances_m"):
        setattr(message, name, array.array("d", np.asarray(getattr(region, name), float).tobytes()))
    return message


def parse_region_message(message: msg.OccludedRegion) -> OccludedRegion:
    points, directions = np.reshape(message.points, (-1, 2)), np.reshape(message.directions, (-1, 2))
    exit_distances_m = np.array(message.exit_distances_m)
    return OccludedRegion(
        message.id, message.name, message.edge, message.side, points, directions, exit_distances_m
    )


def build_observations_message(
    header: Header, observations: Sequence[CellObservation]
) -> msg.CellObservations:
    entries = []
    for observation in observations:
        entry = msg.CellObservation(fault=str(observation.fault))
        for name in SCALAR_FIELDS:
            # rclpy takes no NumPy scalars.
            setattr(entry, name, type(getattr(entry, name))(getattr(observation, name)))
        for name in ARRAY_FIELDS:
            setattr(entry, name, build_array_message(getattr(observation, name)))
        entry.regions = [build_region_message(region) for region in observation.regions]
        entry.covariates = build_named_arrays(observation.covariates)
        entries.append(entry)
    return msg.CellObservations(header=header, observations=entries)


def parse_observations_message(message: msg.CellObservations) -> list[CellObservation]:
    observations = []
    for entry in message.observations:
        fields = {name: getattr(entry, name) for name in SCALAR_FIELDS}
        fields |= {
            name: parse_array_message(values)
            for name in ARRAY_FIELDS
            if (values := getattr(entry, name)).dtype
        }
        fields["regions"] = tuple(map(parse_region_message, entry.regions))
        fields["covariates"] = parse_named_arrays(entry.covariates)
        observations.append(
            CellObservation(to_nanoseconds(message.header.stamp), fault=Reason(entry.fault), **fields)
        )
    return observations
