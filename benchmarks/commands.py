"""Time and memory of the site commands, and how `nlos detect` scales with a recording's length."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.material import (
    NLOS,
    Row,
    command,
    model_for,
    row,
    simulate,
    simulated,
    timed,
    train,
    write_bag,
)

STREAMS = [((320, 240), 1000), ((320, 240), 10_000), ((1920, 1200), 500)]


def run(work: Path) -> Iterator[Row]:
    if cost := train(work):
        yield row(f"`nlos train` ({cost.megabytes:.0f} MB)", cost.seconds, "s")
    cost, bag, model = simulate(work), simulated(work), work / "model"
    yield row(f"`nlos simulate`, 261 frames ({cost.megabytes:.0f} MB)", cost.seconds, "s")
    for name, *options in [
        ("evaluate", "--model", model, "--truth", bag / "truth.csv", "--report", work / "report.html"),
        ("reconstruct", "--model", model, "--out", work / "views"),
    ]:
        yield command(name, "261 frames", bag, *options, "--overwrite")
    for size, frame_count in STREAMS:
        bag, model = write_bag(work, size, frame_count), model_for(work, size)
        cost = timed(NLOS, "detect", bag, "--model", model, "--csv", work / "out.csv", "--overwrite")
        case = f"`nlos detect`, {size[0]}×{size[1]}, {frame_count} frames ({cost.megabytes:.0f} MB)"
        yield row(case, cost.cpu_seconds, "CPU s")
