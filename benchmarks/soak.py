"""100,000 frames through the nodes as fast as they process them, with injected faults."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from benchmarks.material import Row, frames, model_for, row
from benchmarks.rig import NodeHarness
from nlos_perception.arrays import Array
from nlos_perception.nodes.messages import build_image_message
from nlos_training.simulate.bag import SITE_FRAME_RATE_HZ, START_STAMP

FRAME_COUNT, WARM_UP_COUNT, SIZE = 100_000, 5000, (320, 240)
BLINDING_FAULTS = ["dark", "glare", "shifted", "cropped"]
UNREADABLE_FAULTS = ["truncated", "encoding"]
FAULTS = [*BLINDING_FAULTS, *UNREADABLE_FAULTS, "nan", "doubled", "zero stamp", "back", "dropped", "repeated"]


def inject_fault(pixels: Array, fault: str) -> Image:
    pixel_faults = {
        "dark": lambda: pixels // 1000,
        "glare": lambda: pixels | 0xFFF0,
        "shifted": lambda: np.roll(pixels, (30, 60), (0, 1)),
        "cropped": lambda: pixels[:-60],
        "nan": lambda: np.where(pixels % 4096 == 0, np.nan, pixels / 65535).astype(np.float32),
        "doubled": lambda: pixels.repeat(2, 0).repeat(2, 1),
    }
    image = build_image_message(pixel_faults.get(fault, lambda: pixels)(), Header())
    if fault == "truncated":
        image.data = image.data[:100]
    if fault == "encoding":
        image.encoding = "nonsense"
    return image


def run(work: Path) -> Iterator[Row]:
    stream, rng, stamp = frames(work, SIZE), np.random.default_rng(0), START_STAMP
    pixels, missed_fault_count, lost_count = next(stream), 0, 0
    with NodeHarness(model=model_for(work, SIZE)) as harness:
        start_s = time.perf_counter()
        for index in range(FRAME_COUNT):
            fault = (
                FAULTS[rng.integers(len(FAULTS))]
                if index > 2 * SITE_FRAME_RATE_HZ and rng.random() < 0.01
                else ""
            )
            pixels = pixels if fault == "repeated" else next(stream)
            stamp += {"back": -(10**10), "dropped": 10**9}.get(fault, 10**9 // SITE_FRAME_RATE_HZ)
            previous_count = harness.status_count
            harness.send_image(inject_fault(pixels, fault), 0 if fault == "zero stamp" else stamp)
            harness.spin_until(
                0.02 if fault in UNREADABLE_FAULTS else 2,
                lambda previous_count=previous_count: harness.status_count > previous_count,
            )
            lost_count += fault not in UNREADABLE_FAULTS and harness.status_count == previous_count
            missed_fault_count += fault in BLINDING_FAULTS and harness.status.status != "blind"
            if index == WARM_UP_COUNT:
                baseline_mb = harness.get_memory_mb()
        yield row(
            f"soak, {FRAME_COUNT} frames of {SIZE[0]}×{SIZE[1]}",
            FRAME_COUNT / (time.perf_counter() - start_s),
            "frames/s",
        )
        yield row(
            f"soak: memory at the end, beside that at frame {WARM_UP_COUNT}",
            harness.get_memory_mb(),
            "MB",
            baseline_mb,
        )
        yield row("soak: blinding faults whose status is not `blind`", missed_fault_count, "frames")
        yield row("soak: readable frames with no status", lost_count, "frames")
        yield row("soak: poses", len(harness.latencies_ms), "frames")
