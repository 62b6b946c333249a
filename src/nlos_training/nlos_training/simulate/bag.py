"""The clock, topics and truth table that all simulated bags share."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from nlos_perception.inputs.writer import BagWriter
from nlos_perception.storage import write_manifest

SITE_FRAME_RATE_HZ = 30
START_STAMP = 1_700_000_000 * 10**9
TRUTH_FILE = "truth.csv"
TRUTH_COLUMNS = ("frame", "scored", "status", "x", "y", "class", "count", "distance")
IMAGE_TOPIC, INFO_TOPIC = "/camera/image_raw", "/camera/camera_info"


class SimulationManifest(BaseModel):
    """Distinguishes a simulated bag, which --overwrite may replace, from a recorded one."""

    kind: Literal["simulated bag"] = "simulated bag"
    format: Literal[1] = 1


@contextmanager
def open_simulated_bag(directory: Path) -> Iterator[tuple[BagWriter, "csv.DictWriter[str]"]]:
    """Yields the writers of the bag and of its truth table."""
    with (
        BagWriter(directory) as bag_writer,
        (directory / TRUTH_FILE).open("w", newline="", encoding="utf-8") as file,
    ):
        truth_writer = csv.DictWriter(file, TRUTH_COLUMNS, lineterminator="\n")
        truth_writer.writeheader()
        yield bag_writer, truth_writer
    write_manifest(directory, SimulationManifest())
