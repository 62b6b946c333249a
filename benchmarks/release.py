"""CPU time of `nlos detect` beside release 0.2.0, whose code is taken from the git history."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.material import NLOS, ROOT, SITE, Cost, Row, row, timed, write_bag

RELEASE = "300015a"
MAP = ROOT / "config/maps/floor.yaml"
SITE_FRAME_COUNT, VIBRATION_DEG, DRIVE_DURATION_S = 1400, 0.15, 60
ROUND_COUNT = 2


def run(work: Path) -> Iterator[Row]:
    (work / "release").mkdir(exist_ok=True)
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "src"], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", work / "release"], input=archive.stdout, check=True)

    def run_release(*arguments: object) -> Cost:
        python_path = os.pathsep.join(map(str, sorted((work / "release/src").iterdir())))
        return timed("/usr/bin/env", f"PYTHONPATH={python_path}", NLOS, *arguments)

    def compare_detect(case: str, bag: Path, model: Path | None, release_model: Path) -> Row:
        command = "detect", bag, "--csv", work / "out.csv", "--overwrite"
        pairs = [
            (
                timed(NLOS, *command, *["--model", model] * bool(model)),
                run_release(*command, "--model", release_model),
            )
            for _ in range(ROUND_COUNT)
        ]
        ours, released = (min(cost.cpu_seconds for cost in costs) for costs in zip(*pairs, strict=True))
        return row(f"`nlos detect`, {case}", ours, "CPU s", released)

    site_model, map_model, drive = work / "release-site", work / "release-map", work / "furnished-drive"
    for source, model in (SITE, site_model), (MAP, map_model):
        if not model.exists():
            run_release("train", source, "--out", model)
    if not drive.exists():
        timed(NLOS, "simulate", MAP, "--out", drive, "--seconds", DRIVE_DURATION_S, "--seed", 7)
    yield compare_detect("a furnished drive with no model; the release with its map", drive, None, map_model)
    for case, vibration_deg in ("parked", 0.0), ("vibrating", VIBRATION_DEG):
        bag = write_bag(work, (640, 480), SITE_FRAME_COUNT, vibration_deg)
        yield compare_detect(f"a site, {case}", bag, site_model, site_model)
