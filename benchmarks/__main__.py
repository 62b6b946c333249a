"""python -m benchmarks [--work DIRECTORY] [PART ...]: prints a Markdown table."""

import importlib
import os
import tempfile
from pathlib import Path

import click

PARTS = ["release", "footage", "commands", "live", "paper", "mirrors"]


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "soak", "building", "closed_loop"]))
@click.option(
    "--work", type=click.Path(file_okay=False, path_type=Path), help="Keep models here, and reuse them."
)
def main(parts: tuple[str, ...], work: Path | None) -> None:
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID="88")
    print("| Case | Ours | Alternative | Unit |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        (work := work or Path(directory)).mkdir(exist_ok=True)
        for part in parts or PARTS:
            for row in importlib.import_module(f"benchmarks.{part}").run(work.resolve()):
                ours, other = (
                    f"{v:.4g}" if isinstance(v, float) else v or ""
                    for v in (row["ours"], row.get("alternative"))
                )
                print(f"| {row['case']} | {ours or 0} | {other} | {row['unit']} |", flush=True)


main()
