"""One pass over a recording that collects all the data of a report."""

import math
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.detection.evidence import Signal
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.floor_plan.site import MAX_LENGTH
from nlos_perception.geometry.planar import transform_points
from nlos_perception.inputs.bag import Bag, find_storage_files
from nlos_perception.inputs.maps import OCCUPIED
from nlos_perception.modes.setup import Background
from nlos_perception.trained.model import Model
from nlos_training.evaluation.detections import Replay, detect_frames
from nlos_training.evaluation.events import Event, EventLog
from nlos_training.evaluation.scores import DetectionTable, build_detection_row
from nlos_training.evaluation.snapshots import EventRecorder
from nlos_training.evaluation.truth import Truth, read_truth
from nlos_training.evaluation.truth_table import read_rows

SIGNAL_SAMPLE_COUNT = 300
# The obstacles for the route plot are sampled at every OBSTACLE_FRAME_STRIDE-th frame, on this grid.
OBSTACLE_FRAME_STRIDE, OBSTACLE_RESOLUTION_M = 15, 0.1


@dataclass(frozen=True)
class EvaluationRun:
    """Only a site's model with a truth has several `tables`, and `signal_samples`."""

    replay: Replay
    truth: Truth | None
    tables: dict[str, DetectionTable]  # by background method
    events: list[Event]
    signal_samples: dict[int, Signal]  # by frame index: a uniform sample of the frames with a track
    obstacle_points: Array  # n × 2, in the frame of the detections

    @property
    def table(self) -> DetectionTable:
        return self.tables[self.replay.background]


def evaluate_recording(replay: Replay, truth_path: Path | None, truth_topic: str | None) -> EvaluationRun:
    if truth_topic:
        replay = _exclude_pose_topic(replay, truth_topic)
    model = replay.loaded_model
    max_coordinate_m = MAX_LENGTH if isinstance(model, Model) else math.inf
    if truth_path and not find_storage_files(truth_path):
        read_rows(truth_path, max_coordinate_m)  # Reject an invalid table before the slow part.
    detector, recording = replay.open()
    backgrounds = get_args(Background) if truth_path and isinstance(model, Model) else [replay.background]
    other_detectors = {
        name: Detector(model, replace(replay.setup, background=name))
        for name in backgrounds
        if name != replay.background
    }
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in backgrounds}
    event_log, recorder = EventLog(), EventRecorder(model, replay.setup)
    frame_indices, obstacle_cells = [], set[tuple[int, ...]]()
    samples, track_count, rng = list[tuple[int, Signal]](), 0, random.Random(0)
    for index, (frame, detection) in enumerate(detect_frames(detector, recording)):
        frame_indices.append(frame.index)
        event_log.add_detection(detection)
        recorder.add_frame(frame, detection, event_log.current_event)
        rows[replay.background].append(build_detection_row(detection))
        for name, other in other_detectors.items():
            rows[name].append(build_detection_row(other.process_frame(frame)))
        if detection.geometry and index % OBSTACLE_FRAME_STRIDE == 0:
            obstacle_cells.update(map(tuple, _find_obstacle_cells(detection.geometry).tolist()))
        if other_detectors and detection.track:
            # Reservoir sampling.
            slot = track_count if track_count < SIGNAL_SAMPLE_COUNT else rng.randrange(track_count + 1)
            if slot < SIGNAL_SAMPLE_COUNT:
                samples[slot : slot + 1] = [(index, detection.evidence.signal)]
            track_count += 1
    tables = {name: DetectionTable.from_rows(table_rows) for name, table_rows in rows.items()}
    stamps = tables[replay.background].stamp
    truth = (
        read_truth(truth_path, stamps, truth_topic, frame_indices, max_coordinate_m) if truth_path else None
    )
    obstacle_points = np.reshape(list(obstacle_cells), (-1, 2)) * OBSTACLE_RESOLUTION_M
    return EvaluationRun(replay, truth, tables, recorder.events, dict(samples), obstacle_points)


def _find_obstacle_cells(geometry: SceneGeometry) -> Array:
    cells = np.argwhere(geometry.occupancy == OCCUPIED)[:, ::-1]
    points = geometry.origin + (cells + 0.5) * geometry.resolution_m
    if geometry.map_from_odometry is not None:
        points = transform_points(geometry.map_from_odometry, points)
    return np.asarray(np.rint(points / OBSTACLE_RESOLUTION_M), int)


def _exclude_pose_topic(replay: Replay, truth_topic: str) -> Replay:
    """A bag's only pose topic is taken for the robot's by default, which is wrong if it is the truth."""
    if replay.pose_topic is None and isinstance(replay.bag, Path) and find_storage_files(replay.bag):
        default_topic = Bag(replay.bag).find_pose_topic(None) or ""
        if default_topic.lstrip("/") == truth_topic.lstrip("/"):
            return replace(replay, pose_topic="")
    return replay
