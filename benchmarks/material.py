"""What the corner benchmarks run on: a model of the hallway site, and streams of any size and length."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2

from nlos_perception.arrays import Array
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.writer import BagWriter
from nlos_training.simulate.bag import SITE_FRAME_RATE_HZ, START_STAMP

ROOT = Path(__file__).parents[1]
SITE = ROOT / "config/sites/hallway.yaml"
NLOS = Path(sys.executable).with_name("nlos")

# A child's peak memory starts from its parent's, so this small process stands in between.
PROBE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(bool(status))
"""

Size = tuple[int, int]
Row = dict[str, Any]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu_seconds: float


def row(case: str, ours: float, unit: str, alternative: float | None = None) -> Row:
    return {"case": case, "ours": ours, "alternative": alternative, "unit": unit}


def timed(*command: object) -> Cost:
    """Wall time, CPU time and peak memory of a whole process, start-up included."""
    start = time.perf_counter()
    process = subprocess.run(
        [os.path.realpath(sys.executable), "-S", "-c", PROBE, *map(str, command)],
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(process.stderr)
    *_, kilobytes, cpu_seconds = process.stdout.split()
    return Cost(time.perf_counter() - start, int(kilobytes) / 1024, float(cpu_seconds))


def command(name: str, about: str, *arguments: object) -> Row:
    cost = timed(NLOS, *name.split(), *arguments)
    return row(f"`nlos {name}`{', ' * bool(about)}{about} ({cost.megabytes:.0f} MB)", cost.seconds, "s")


def train(work: Path) -> Cost | None:
    """Makes `work`/model, unless it is there."""
    return None if (work / "model").exists() else timed(NLOS, "train", SITE, "--out", work / "model")


@cache
def simulate(work: Path, shake: float = 0.0) -> Cost:
    options = "--seconds", 2, "--seed", 7, "--shake", shake, "--overwrite"
    return timed(NLOS, "simulate", SITE, "--out", simulated(work, shake), *options)


def simulated(work: Path, shake: float = 0.0) -> Path:
    return work / f"simulated-{shake:g}"


def model_for(work: Path, size: Size, name: str = "model") -> Path:
    """The same corner through a sensor of another size, which sees a little more around the edges."""
    train(work)
    directory, (scale, left, top) = work / f"{name}-{size[0]}", _fit(size)
    if not directory.exists():
        file = shutil.copytree(work / name, directory) / "manifest.json"
        manifest = json.loads(file.read_text())

        def scale_pixel(u: float, v: float) -> list[float]:
            return [(u + 0.5) * scale - 0.5 + left, (v + 0.5) * scale - 0.5 + top]

        lens = manifest["lens"]
        lens["cx"], lens["cy"] = scale_pixel(lens["cx"], lens["cy"])
        lens.update(width=size[0], height=size[1], fx=scale * lens["fx"], fy=scale * lens["fy"])
        for point in manifest["site"]["camera"]["floor_points"]:
            point["pixel"] = scale_pixel(*point["pixel"])
        file.write_text(json.dumps(manifest))
    return directory


def frames(work: Path, size: Size, shake: float = 0.0) -> Iterator[Array]:
    """An empty second, then objects that come and go for ever."""
    simulate(work, shake)
    scale, left, top = _fit(size)
    scaled = (
        cv2.resize(f.image.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        for f in Recording(simulated(work, shake))
    )
    pool = [cv2.copyMakeBorder(pixels, top, top, left, left, cv2.BORDER_REPLICATE) for pixels in scaled]
    return itertools.chain(pool[:SITE_FRAME_RATE_HZ], itertools.cycle(pool[SITE_FRAME_RATE_HZ:]))


def write_bag(work: Path, size: Size, count: int, shake: float = 0.0) -> Path:
    """Replaces the one written before, so that the disk holds one at a time."""
    shutil.rmtree(work / "bag", ignore_errors=True)
    with BagWriter(work / "bag") as writer:
        for index, pixels in zip(range(count), frames(work, size, shake), strict=False):
            writer.write_image("/camera/image_raw", START_STAMP + index * 10**9 // SITE_FRAME_RATE_HZ, pixels)
    os.sync()
    return work / "bag"


def _fit(size: Size) -> tuple[float, int, int]:
    scale = min(size[0] / 640, size[1] / 480)
    return scale, round(size[0] - 640 * scale) // 2, round(size[1] - 480 * scale) // 2
