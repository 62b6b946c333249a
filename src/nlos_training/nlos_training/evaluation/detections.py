"""Runs the detector over a recording, and writes its results as a CSV table."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nlos_perception.corner.detection import Detection
from nlos_perception.corner.detector import Detector
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason, Status
from nlos_perception.detection.thresholds import read_thresholds_file
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import UNKNOWN
from nlos_perception.inputs.recording import Frame, Recording
from nlos_perception.modes.setup import Background, Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.storage import validate_schema
from nlos_perception.trained.building import Building, load_model
from nlos_perception.trained.model import Model

COLUMNS = ["stamp", "status", "x", "y", "class", "var_x", "cov_xy", "var_y"]
COLUMNS += ["count", "reason", "basis", "picture_x", "picture_y", "blind_spot", "due", "speed_limit"]

type Rectangle = tuple[float, float, float, float]


@dataclass(frozen=True)
class Replay:
    """The options that all commands share when they run the detector over a recording."""

    bag: Path | str
    model: Path | None = None
    topic: str | None = None
    pose_topic: str | None = None
    background: Background = "reference"
    reference: Path | None = None
    corner_pose: tuple[float, ...] | None = None
    camera_mount: tuple[float, ...] | None = None
    map_frame: str = "map"
    watch: tuple[Rectangle, ...] = ()
    ignore: tuple[Rectangle, ...] = ()
    thresholds: Path | None = None
    use_camera: bool = True
    range_topics: tuple[str, ...] = ()
    namespace: str | None = None
    base_frame: str = ""
    odometry_frame: str = ""
    speed: tuple[tuple[str, float], ...] = ()  # fields of `Dynamics` with their values

    @cached_property
    def setup(self) -> Setup:
        return Setup(
            self.background,
            self.corner_pose or (),
            self.camera_mount or (),
            self.map_frame,
            needs_pose=bool(self.corner_pose or self.pose_topic),
            watch=sum(self.watch, ()),
            ignore=sum(self.ignore, ()),
            thresholds=read_thresholds_file(self.thresholds) if self.thresholds else {},
            use_camera=self.use_camera,
        )

    @cached_property
    def dynamics(self) -> Dynamics:
        return validate_schema(Dynamics, dict(self.speed), "--speed")

    @cached_property
    def loaded_model(self) -> Model | Building | None:
        return load_model(self.model) if self.model else None

    def open_site(self) -> tuple[Model, Detector, Recording]:
        """For commands that need a site's model."""
        if not isinstance(model := self.loaded_model, Model):
            raise NlosError(
                f"{self.model} is a map's model, and this command needs a site's; use `nlos detect`"
            )
        return model, *self.open()

    def open(self) -> tuple[Detector, Recording]:
        recording = self._open_recording()
        detector = Detector(self.loaded_model, self.setup, self.dynamics, recording.has_range_sensor)
        if self.reference and self.use_camera:
            detector.rectifier.load_references(self.reference)
        return detector, recording

    def _open_recording(self) -> Recording:
        model = self.loaded_model
        camera = model.site.camera if isinstance(model, Model) else None

        def open_recording(pose_topic: str | None, uncrop: bool) -> Recording:
            return Recording(
                self.bag,
                self.topic,
                camera.transfer if camera else "auto",
                pose_topic,
                camera.levels if camera else None,
                uncrop,
                self.map_frame,
                use_camera=self.use_camera,
                range_topics=self.range_topics,
                namespace=self.namespace,
                base_frame=self.base_frame,
                odometry_frame=self.odometry_frame,
            )

        recording = open_recording(self.pose_topic if model else self.pose_topic or "", uncrop=bool(model))
        if not model and recording.has_range_sensor:
            recording = open_recording(self.pose_topic or "", uncrop=True)
        if not (self.use_camera or recording.has_range_sensor):
            raise NlosError(
                f"{recording.name}: --no-camera needs a bag with TF, and a scan, depth or a cloud"
            )
        if isinstance(model, Building) and not (recording.has_tf or recording.pose_topic):
            raise NlosError(f"{recording.name} has no /tf; a map's model needs it, or else --pose-topic")
        if isinstance(model, Building) and not (recording.intrinsics or recording.has_range_sensor):
            raise NlosError(f"{recording.name}: {Reason.UNCALIBRATED}")
        return recording


def detect_frames(detector: Detector, recording: Recording) -> Iterator[tuple[Frame, Detection]]:
    """Each readable frame with its detection.

    It is an error if the first frame does not fit the model, or if no frame has a pose that is needed.
    """
    frames = tqdm(recording, "detecting", recording.frame_count, unit="frame", disable=None, leave=False)
    # The images and matrices are small, so more threads would only add contention.
    cv2.setNumThreads(1)
    has_pose = False
    with threadpool_limits(1):
        for count, frame in enumerate(frames):
            detection = detector.process_frame(frame)
            evidence = detection.evidence
            if not count and evidence.reason == Reason.BAD_FRAME:
                raise NlosError(f"{recording.name}: {evidence.detail}")
            has_pose |= evidence.reason.keyword not in (Reason.NO_POSE.keyword, Reason.NO_ODOMETRY.keyword)
            yield frame, detection
    if detector.safety.has_geometry_source and not has_pose:
        raise NlosError(f"{recording.name}: every frame has {evidence.explanation}")


def detect_all_frames(detector: Detector, recording: Recording) -> Iterator[Detection]:
    """As `detect_frames`, with `blind` for each unreadable frame, at a stamp between its neighbours'."""

    def describe_unreadable_frame(stamp: int, neighbour: Detection) -> Detection:
        limit = None if neighbour.speed_limit is None else detector.safety.dynamics.min_speed
        evidence = Evidence(stamp, Status.BLIND, Reason.BAD_FRAME)
        return Detection(stamp, evidence, speed_limit=limit, geometry_speed_limit=limit)

    index, stamp = -1, None
    for frame, detection in detect_frames(detector, recording):
        step_count, start = frame.index - index, frame.stamp if stamp is None else stamp
        for step in range(1, step_count):
            yield describe_unreadable_frame(start + (frame.stamp - start) * step // step_count, detection)
        yield detection
        index, stamp = frame.index, frame.stamp
    for _ in range(recording.read_count - index - 1):
        yield describe_unreadable_frame(stamp or 0, detection)


def write_csv(detections: Iterable[Detection], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(_build_row, detections))


def get_offline_status(detection: Detection) -> str:
    """A site's model knows nothing of the route away from its corner, so its `inactive` counts as `blind`."""
    return str(Status.BLIND if detection.evidence.reason == Reason.NO_CORNER else detection.status)


def escape_formula(name: str) -> str:
    """A name that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name


def _build_row(detection: Detection) -> dict[str, object]:
    evidence = detection.evidence
    row: dict[str, object] = {
        "stamp": "{}.{:09d}".format(*divmod(detection.stamp, 10**9)),
        "status": get_offline_status(detection),
        "count": {Status.OBJECT: len(detection.tracks) or "", Status.CLEAR: 0}.get(evidence.status, ""),
        "reason": evidence.reason.keyword,
        "basis": evidence.basis,
        "speed_limit": "" if detection.speed_limit is None else f"{detection.speed_limit:.3f}",
    }
    if peak := evidence.signal.where:
        row |= {"picture_x": f"{peak[0]:.3f}", "picture_y": f"{peak[1]:.3f}"}
    if hidden := evidence.hidden:
        row["blind_spot"] = escape_formula(hidden.spot.name)
        row["due"] = "" if hidden.due is None else f"{hidden.due:.2f}"
    if track := detection.track:
        row |= {"x": f"{track.state[0]:.4f}", "y": f"{track.state[1]:.4f}"}
        row["class"] = escape_formula(detection.classification.label) if detection.classification else UNKNOWN
        for name, indices in {"var_x": (0, 0), "cov_xy": (0, 1), "var_y": (1, 1)}.items():
            row[name] = f"{track.covariance[indices]:.6g}"
    return row
