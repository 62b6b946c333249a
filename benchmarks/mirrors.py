"""Times the mirror commands and the node on simulated clutter. `nlos reproduce mirrors` measures accuracy."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import cv2

from benchmarks.live import measure_stream
from benchmarks.material import Row, command
from benchmarks.rig import NodeHarness
from nlos_perception.arrays import Array
from nlos_perception.inputs.recording import Recording

LONG_FRAME_COUNT, LARGE_SIZE = 10_000, (1280, 1024)


def run(work: Path) -> Iterator[Row]:
    bag, patterns = work / "shapes", work / "patterns"
    yield command("mirror simulate", "600 frames", "--out", bag)
    yield command("mirror simulate", "patterns", "--video", "patterns", "--out", patterns)
    paired = (patterns, "--shown", "/hidden/image_raw")
    yield command("mirror factor", "600 frames", bag, "--out", work / "blind")
    yield command("mirror learn", "patterns", *paired, "--out", work / "learned")
    yield command("mirror view", "600 frames", bag, "--transport", work / "learned", "--out", work / "view")
    yield command("train --paired", "patterns", *paired, "--out", work / "vae")

    frames = [frame.image.pixels for frame in Recording(bag)][:100]
    resized = [cv2.resize(frame, (640, 480)) for frame in frames]
    for transport in ("learned", "blind"):
        with NodeHarness(["mirror"], transport=work / transport) as harness:
            yield from measure_stream(harness, cycle(resized), f"live, 640×480 colour, {transport} transport")

    description = f"{LONG_FRAME_COUNT} grey frames of {LARGE_SIZE[0]}×{LARGE_SIZE[1]}, 100 steps"
    directory = _write_long_recording(work, frames)
    yield command("mirror factor", description, directory, "--steps", 100, "--out", work / "long")


def _write_long_recording(work: Path, frames: list[Array]) -> Path:
    """Write a directory of symbolic links that repeat `frames` forward and backward."""
    (directory := work / "images").mkdir()
    paths = [work / f"{index}.pgm" for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        cv2.imwrite(str(path), cv2.resize(frame[..., 1], LARGE_SIZE))
    for index, path in zip(range(LONG_FRAME_COUNT), cycle(paths + paths[::-1])):
        (directory / f"{index}.pgm").symlink_to(path)
    return directory
