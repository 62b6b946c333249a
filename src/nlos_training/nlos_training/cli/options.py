"""Arguments and options that several commands share."""

import mimetypes
from collections.abc import Callable
from functools import wraps
from itertools import combinations
from pathlib import Path
from typing import Any

import click

from nlos_perception.outputs import check_output_path

EXISTING = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


class OutputDirectory(click.Path):
    """`output_type` is the `kind` in the directory's manifest."""

    def __init__(self, output_type: str | None = None) -> None:
        super().__init__(file_okay=False, path_type=Path)
        self.output_type = output_type


class Source(click.Path):
    """An existing path, or the URL of a network stream, which stays a string."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


SOURCE = Source(exists=True, path_type=Path)
source = click.argument("bag", type=SOURCE)
bag = click.argument("bag", type=EXISTING)
site = click.argument("site_file", metavar="SITE.yaml", type=EXISTING)
model = click.option("--model", required=True, type=EXISTING, help="Directory written by `nlos train`.")
topic = click.option("--topic", help="Camera topic, when the bag has several.")
seed = click.option("--seed", default=0, type=click.IntRange(min=0), help="Seed of all random choices.")


def output_directory(output_type: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--out", required=True, type=OutputDirectory(output_type), help="Directory to write.")


def _check_outputs(context: click.Context) -> None:
    """Refuse outputs that would overwrite each other, an input or another command's result."""
    paths = [(p.type, path) for p in context.command.params if (path := context.params.get(p.name or ""))]
    sources = [
        path.resolve()
        for path_type, path in paths
        if path_type in (EXISTING, SOURCE) and isinstance(path, Path)
    ]
    targets = [
        (path_type, path.resolve())
        for path_type, path in paths
        if path_type is OUTPUT or isinstance(path_type, OutputDirectory)
    ]
    for (_, first), (_, second) in combinations(targets, 2):
        if first == second:
            raise click.UsageError(f"{first} is given for two outputs; name different files")
    if not context.params["overwrite"]:
        return
    for path_type, target in targets:
        # An image in a directory of frames is indistinguishable from one that nlos wrote.
        is_frame = target.is_file() and str(mimetypes.guess_type(target)[0]).startswith(("image", "video"))
        for source in sources:
            if source.is_relative_to(target) or (is_frame and target.parent == source):
                raise click.UsageError(f"writing {target} would destroy the input {source}")
        check_output_path(
            target, True, path_type.output_type if isinstance(path_type, OutputDirectory) else None
        )


def overwrite(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --overwrite, which applies only to what the command wrote earlier."""

    @click.option("--overwrite", is_flag=True, help="Replace the output of an earlier run.")
    @wraps(command)
    def run_checked(**arguments: Any) -> None:
        _check_outputs(click.get_current_context())
        command(**arguments)

    return run_checked
