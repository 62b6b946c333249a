"""An empty corner under mixed simulated disturbances: false warnings, blind time and memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.material import NLOS, SITE, Row, row, timed
from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.geometry.camera import Camera
from nlos_perception.trained.model import Model
from nlos_training.render.disturbances import Disturbances, apply_disturbances
from nlos_training.render.fixed_camera import FixedCamera
from nlos_training.render.scene import sample_scene

FRAME_RATE, IMAGE_SIZE = 15, (320, 240)
# The mean time between the events of each lamp, the door and the bin.
EVENT_INTERVAL_S = 400
# `object` frames that are at most this far apart belong to one warning.
WARNING_GAP_S = 1.0
DISTURBANCES = [
    "circuits",
    "switched",
    "banding",
    "daylight",
    "door",
    "bystanders",
    "furniture",
    "warm-up",
    "webcam",
]


def run(work_directory: Path) -> Iterator[Row]:
    timed(NLOS, "train", SITE.with_stem("office"), "--out", work_directory / "office", "--effort", 0.3)
    yield from measure_empty_corner(Model.load(work_directory / "office"), 3600)


def render_empty_corner(
    model: Model, duration_s: int, seed: int = 0, event_interval_s: float = EVENT_INTERVAL_S
) -> Iterator[Array]:
    rng, strengths = np.random.default_rng([seed, 0, 0, 2]), np.array([0, 0.3])
    scene = sample_scene(model.site, model.camera, rng)
    resized = Camera(scene.camera.intrinsics.resize_to(*IMAGE_SIZE), scene.camera.pose)
    camera = FixedCamera(replace(scene, camera=resized), rng)
    disturbances = Disturbances(model.site, camera, strengths, rng, event_interval_s).build_all(DISTURBANCES)
    image = camera.render_image(camera.empty, strengths)
    for index in range(duration_s * FRAME_RATE):
        yield apply_disturbances(camera, image, disturbances, index / FRAME_RATE)


def measure_empty_corner(model: Model, duration_s: int) -> Iterator[Row]:
    detector, status_counts, memory_mb = Detector(model), Counter[str](), []
    warning_count, last_object_time_s = 0, -np.inf
    with threadpool_limits(1):
        for index, pixels in enumerate(render_empty_corner(model, duration_s)):
            time_s = index / FRAME_RATE
            status = detector.process_image(pixels, time_s).status
            status_counts[status] += 1
            if status == "object":
                warning_count += time_s - last_object_time_s > WARNING_GAP_S
                last_object_time_s = time_s
            if index % (60 * FRAME_RATE) == 0:
                memory_mb.append(psutil.Process().memory_info().rss / 2**20)
    yield row(f"{duration_s} s of an empty corner", warning_count, "false warnings")
    for status in ("object", "blind"):
        yield row(f"… `{status}`", status_counts[status] / status_counts.total(), "fraction of frames")
    yield row("… memory at the end, beside that after a minute", memory_mb[-1], "MB", memory_mb[1])
