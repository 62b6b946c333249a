"""`Evidence` as a message."""

from collections.abc import Sequence

import numpy as np
from nlos_msgs import msg
from std_msgs.msg import Header

from nlos_perception.detection.driving.occupancy import RegionOccupancy
from nlos_perception.detection.evidence import BackgroundUpdate, Evidence, Signal
from nlos_perception.detection.status import Basis, Origin, Reason, Status
from nlos_perception.inputs.messages import to_nanoseconds
from nlos_perception.nodes.observation_messages import (
    build_array_message,
    build_named_arrays,
    build_region_message,
    parse_array_message,
    parse_named_arrays,
    parse_region_message,
    to_float32_sequence,
)
from nlos_perception.nodes.track_messages import build_track_message, parse_track_message

EVIDENCE_TOPIC = "nlos/evidence"


def build_status_message(header: Header, evidence: Evidence) -> msg.Status:
    return msg.Status(
        header=header,
        status=evidence.status,
        reason=evidence.explanation.strip(),
        reference=evidence.origin,
        basis=evidence.basis,
        where=[float(value) for value in evidence.signal.where or ()],
        blind_spot=evidence.hidden.spot.name if evidence.hidden else "",
    )


def build_evidence_message(header: Header, evidence: Sequence[Evidence]) -> msg.Evidence:
    signal = evidence[0].signal
    message = msg.Evidence(
        status=build_status_message(header, evidence[0]),
        legs=[_build_leg_message(header, entry) for entry in evidence],
        exposure=float(signal.exposure),
        thumbnail=build_array_message(signal.grey),
        change=build_array_message(signal.change),
    )
    if signal.features is not None:
        message.features = to_float32_sequence(signal.features)
    return message


def parse_evidence_message(message: msg.Evidence) -> list[Evidence]:
    """A message with no `legs` stands for one entry with its `status`."""
    status = message.status
    stamp = to_nanoseconds(status.header.stamp)
    signal = Signal(
        grey=parse_array_message(message.thumbnail),
        exposure=message.exposure,
        change=parse_array_message(message.change),
        where=(status.where[0], status.where[1]) if status.where else None,
        features=np.array(message.features) if message.features else None,
    )
    legs = message.legs or [msg.Leg(status=status.status, reason=status.reason, basis=status.basis)]
    return [_parse_leg_message(stamp, leg, Signal() if index else signal) for index, leg in enumerate(legs)]


def _build_leg_message(header: Header, evidence: Evidence) -> msg.Leg:
    leg = msg.Leg(
        corner=evidence.corner_index,
        status=evidence.status,
        reason=evidence.explanation,
        reference=evidence.origin,
        basis=evidence.basis,
        lighting=int(evidence.signal.lighting),
        sensitivity=float(evidence.signal.sensitivity),
        viewpoint=[] if evidence.camera_pose is None else evidence.camera_pose.tolist(),
        update=evidence.update,
        update_arrays=build_named_arrays(evidence.update_arrays),
    )
    if hidden := evidence.hidden:
        leg.blind_spot, leg.region = hidden.spot.name, [build_region_message(hidden.spot)]
        leg.log_likelihood_ratio = to_float32_sequence(hidden.log_likelihood_ratio)
        leg.detection_probability = to_float32_sequence(hidden.detection_probability)
        leg.is_motionless = hidden.is_motionless.tolist()
        leg.track = (
            [build_track_message(header, hidden.track, leg.blind_spot, hidden.due)] if hidden.track else []
        )
    return leg


def _parse_leg_message(stamp: int, leg: msg.Leg, signal: Signal) -> Evidence:
    reason = max((reason for reason in Reason if leg.reason.startswith(reason)), key=len)
    return Evidence(
        stamp,
        Status(leg.status),
        reason,
        leg.reason.removeprefix(reason).removeprefix(" (").removesuffix(")"),
        Origin(leg.reference),
        Basis(leg.basis),
        signal._replace(lighting=leg.lighting, sensitivity=leg.sensitivity),
        corner_index=leg.corner,
        camera_pose=np.reshape(leg.viewpoint, 3) if leg.viewpoint else None,
        hidden=_parse_occupancy(leg) if leg.region else None,
        update=BackgroundUpdate(leg.update),
        update_arrays=parse_named_arrays(leg.update_arrays),
    )


def _parse_occupancy(leg: msg.Leg) -> RegionOccupancy:
    region = parse_region_message(leg.region[0])
    point_count, track = len(region.points), next(iter(leg.track), None)
    return RegionOccupancy(
        region,
        np.reshape(leg.log_likelihood_ratio, point_count),
        np.reshape(leg.detection_probability, point_count),
        np.array(leg.is_motionless, bool).reshape(point_count),
        parse_track_message(track) if track else None,
        track.due if track and track.due >= 0 else None,
    )
