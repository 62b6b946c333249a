"""Latency, load and memory of the nodes, fed from another process."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from benchmarks.material import ROOT, Row, frames, model_for, row, write_bag
from benchmarks.rig import NodeHarness, RobotHarness
from nlos_perception.arrays import Array
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.maps import read_map
from nlos_perception.nodes.messages import build_image_message
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.simulate.bag import SITE_FRAME_RATE_HZ, START_STAMP
from nlos_training.simulate.building import DriveConfig, build_drive
from nlos_training.simulate.closed_loop import Step, drive_route

FRAME_COUNT = 600
CASES = [
    *((size, ["pipeline"]) for size in [(320, 240), (640, 480), (1280, 1024), (1920, 1200)]),
    ((640, 480), ["rectify", "detector", "localizer", "classifier", "view", "monitor"]),
]


@contextmanager
def measure_load(harness: NodeHarness, case: str) -> Iterator[list[Row]]:
    """Yields a list that receives each node's load during the block."""
    rows: list[Row] = []
    start_s, initial_cpu_s = time.perf_counter(), harness.get_cpu_seconds()
    yield rows
    for name, cpu_s in harness.get_cpu_seconds().items():
        core_count = (cpu_s - initial_cpu_s[name]) / (time.perf_counter() - start_s)
        rows.append(row(f"{case}: `{name}` ({harness.get_memory_mb(name):.0f} MB)", core_count, "cores"))


def measure_stream(harness: NodeHarness, stream: Iterable[Array], case: str) -> list[Row]:
    with measure_load(harness, case) as rows:
        start_s = time.perf_counter()
        for index, pixels in enumerate(islice(stream, FRAME_COUNT)):
            image = build_image_message(pixels, Header())
            harness.spin_until(start_s + index / SITE_FRAME_RATE_HZ - time.perf_counter())
            harness.send_image(image, START_STAMP + index * 10**9 // SITE_FRAME_RATE_HZ)
            harness.spin_until(0.02)
    latency_ms = float(np.percentile(harness.latencies_ms, 95))
    return [row(f"{case}: image to result, 95th percentile", latency_ms, "ms"), *rows]


def measure_drive(use_camera: bool) -> Iterator[Row]:
    plan = trace(read_map(ROOT / "config/maps/floor.yaml"))
    robot, route = build_drive(plan, DriveConfig(duration_s=20, seed=1))
    with RobotHarness(robot, use_camera=use_camera) as harness:

        def get_speed_limit(step: Step) -> float:
            return harness.send_sensor_data(robot.read_sensors(step.time_s, step.follower, [], use_camera))

        initial_cpu_s = harness.get_cpu_seconds()["pipeline"]
        step_count = sum(1 for _ in drive_route(robot, route, [], Dynamics(), get_speed_limit))
        cpu_ms = 1e3 * (harness.get_cpu_seconds()["pipeline"] - initial_cpu_s) / step_count
        case = f"live, furnished drive, {'320×240' if use_camera else 'no camera'}"
        yield row(
            f"{case}: scan to limit, 95th percentile",
            float(np.percentile(harness.scan_latencies_ms, 95)),
            "ms",
        )
        yield row(f"{case}: CPU for each step ({harness.get_memory_mb():.0f} MB)", cpu_ms, "ms")


def run(work: Path) -> Iterator[Row]:
    yield from measure_drive(use_camera=False)
    yield from measure_drive(use_camera=True)
    startup_times_s = []
    for size, node_names in CASES:
        case = f"live, {size[0]}×{size[1]}{', separate' if len(node_names) > 1 else ''}"
        with NodeHarness(node_names, model=model_for(work, size)) as harness:
            harness.node.create_subscription(Image, "nlos/view", lambda _: None, 1)
            yield from measure_stream(harness, frames(work, size), case)
            last_frame_s = time.perf_counter() - 0.02
            harness.spin_until(2, lambda: harness.status.status == "blind")
            silence_s = time.perf_counter() - last_frame_s
            yield row(f"{case}: lost of {FRAME_COUNT}", FRAME_COUNT - harness.status_count, "frames")
            startup_times_s += [harness.startup_s] if len(node_names) == 1 else []
    yield row("the pipeline's start, until it is discovered (the slowest)", max(startup_times_s), "s")
    yield row("last frame to `blind`", 1e3 * silence_s, "ms")

    bag = write_bag(work, (640, 480), FRAME_COUNT)
    for name, parameter in [("player", "bag"), ("camera", "source")]:
        with NodeHarness([name], **{parameter: bag}) as harness:
            harness.node.create_subscription(Image, "camera/image_raw", lambda _: None, 1)
            harness.spin_until(2)
            with measure_load(harness, "playing 640×480") as rows:
                harness.spin_until(5)
        yield from rows
