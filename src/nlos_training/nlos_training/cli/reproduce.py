"""The `nlos reproduce` commands."""

from pathlib import Path

import click

out = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Output directory. Repeat the command to resume an interrupted run.",
)
quick = click.option(
    "--quick", is_flag=True, help="Use fewer scenes and steps: under 10 minutes on two cores."
)


@click.group()
def reproduce() -> None:
    """Repeat a paper's experiments on simulated data, and write the tables and figures to OUT/index.html."""
