"""The detector with no model, beside OpenCV's MOG2: speed on generated frames, and scores on labelled clips.

NLOS_CLIPS names a directory of videos or image directories. Beside each is a YAML file of the same stem, with
frame indices from 0: `sight` lists those at which a person appears, and `quiet`, `nobody`, `occupied` and
`dark` list inclusive ranges.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.material import Row, row
from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.text import read_yaml
from nlos_training.evaluation.scores import compute_lead_time

# MOG2 runs with OpenCV's defaults. A frame is `object` if this fraction of it is foreground or shadow.
MOG2_FOREGROUND_FRACTION = 0.001


def run(_: Path) -> Iterator[Row]:
    frames = render_frames()
    for name, images in ("grey", frames[..., 1].copy()), ("colour", frames):
        frame_rate = measure_frame_rate(detect_images, images, 1)
        for thread_count in sorted({1, os.cpu_count() or 1}):
            case = f"no model, 640×480 {name}, one thread, beside MOG2 with {thread_count}"
            yield row(case, frame_rate, "frames/s", measure_frame_rate(subtract_images, images, thread_count))
    if clip_directory := os.environ.get("NLOS_CLIPS"):
        for labels_path in sorted(Path(clip_directory).glob("*.yaml")):
            yield from score_clip(labels_path)


def render_frames(frame_count: int = 300) -> Array:
    """A noisy room, with a shadow that crosses it in the last third."""
    rng = np.random.default_rng(0)
    room = cv2.resize(rng.uniform(60, 200, (6, 8, 3)), (640, 480), interpolation=cv2.INTER_NEAREST)
    noise = rng.normal(0, 2, (480 + frame_count, 640, 3)).astype(np.float32)
    distances = np.arange(640) - 6 * (np.arange(frame_count)[:, None] - 220)
    shadows = 1 - 0.05 * np.exp(-((distances[..., None] / 60) ** 2))
    return np.array([(room * shadows[i] + noise[i : i + 480]).astype(np.uint8) for i in range(frame_count)])


def detect_images(images: Array) -> None:
    detector = Detector()
    for index, pixels in enumerate(images):
        detector.process_image(pixels, index / 30)


def subtract_images(images: Array) -> None:
    subtractor = cv2.createBackgroundSubtractorMOG2()
    for pixels in images:
        cv2.countNonZero(subtractor.apply(pixels))


def measure_frame_rate(process_images: Callable[[Array], None], images: Array, thread_count: int) -> float:
    """The best of three runs."""
    cv2.setNumThreads(thread_count)
    durations_s = []
    with threadpool_limits(1):
        for _ in range(3):
            start_time = time.perf_counter()
            process_images(images)
            durations_s.append(time.perf_counter() - start_time)
    return len(images) / min(durations_s)


def score_clip(labels_path: Path) -> Iterator[Row]:
    paths = labels_path.parent.iterdir()
    clip_path = next(path for path in paths if path.stem == labels_path.stem and path != labels_path)
    detector, subtractor = Detector(), cv2.createBackgroundSubtractorMOG2()
    times_s, statuses, mog2_statuses = [], [], []
    for frame in Recording(clip_path):
        times_s.append(frame.stamp / 1e9)
        statuses.append(detector.process_frame(frame).status)
        foreground_fraction = np.mean(subtractor.apply(frame.image.pixels) > 0)
        mog2_statuses.append("object" if foreground_fraction > MOG2_FOREGROUND_FRACTION else "clear")
    labels = read_yaml(labels_path)
    mog2_scores = score_statuses(labels, np.array(times_s), np.array(mog2_statuses))
    for name, value in score_statuses(labels, np.array(times_s), np.array(statuses)).items():
        yield row(f"`{labels_path.stem}`, beside MOG2", value, name, mog2_scores[name])


def score_statuses(labels: Any, times_s: Array, statuses: Array) -> dict[str, float]:
    scores = {}
    empty_key = "nobody" if "nobody" in labels else "quiet"
    for key, status in ("quiet", "clear"), (empty_key, "object"), ("occupied", "clear"), ("dark", "clear"):
        if key in labels:
            selected = np.concatenate([statuses[first : last + 1] for first, last in labels[key]])
            scores[f"fraction of `{key}` frames that are `{status}`"] = float(np.mean(selected == status))
    if "sight" in labels:
        lead_times_s = [compute_lead_time(times_s, statuses == "object", index) for index in labels["sight"]]
        scores["median warning, s"] = float(np.median(lead_times_s))
    return scores
