"""Runs the experiments of a paper, resumes them after an interruption, and writes the results to a page."""

import base64
import io
import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from pydantic import BaseModel

from nlos_perception.errors import NlosError
from nlos_perception.outputs import MANIFEST, stage_output, stage_update
from nlos_perception.storage import read_manifest, validate_schema, write_manifest

PAGE_FILE = "index.html"

log = logging.getLogger(__name__)


class Table(BaseModel):
    caption: str
    columns: list[str]
    rows: list[list[str | int | float | None]]  # floats are shown with 3 significant digits


class Plot(BaseModel):
    caption: str
    png_base64: str

    @classmethod
    def from_figure(cls, figure: Figure, caption: str) -> "Plot":
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        return cls(caption=caption, png_base64=base64.b64encode(buffer.getvalue()).decode())


class Section(BaseModel):
    """The result of one experiment. `run_experiments` fills in `duration_s` and `device`."""

    title: str
    text: str
    tables: list[Table] = []
    plots: list[Plot] = []
    duration_s: float = 0.0
    device: str = ""


class Paper(BaseModel):
    title: str
    citation: str
    url: str
    bibtex: str


class ExperimentsManifest(BaseModel):
    kind: Literal["experiments"] = "experiments"
    format: Literal[1] = 1
    title: str
    settings: dict[str, str | int | float | bool]


type Experiment = Callable[[Path], Section]


def run_experiments(
    paper: Paper,
    experiments: Mapping[str, Experiment],
    settings: dict[str, str | int | float | bool],
    output_directory: Path,
) -> Path:
    """Run each experiment that has no `NAME.json` in `output_directory` yet. Return the path of the page.

    Every experiment receives `output_directory / "work"`, which persists, for its inputs and checkpoints.
    """
    _prepare_directory(output_directory, ExperimentsManifest(title=paper.title, settings=settings))
    work_directory = output_directory / "work"
    work_directory.mkdir(exist_ok=True)
    sections = []
    for number, (name, experiment) in enumerate(experiments.items(), 1):
        result_file = output_directory / f"{name}.json"
        if not result_file.exists():
            log.warning("experiment %d of %d: %s", number, len(experiments), name)
            _write_text(result_file, _time_experiment(experiment, work_directory).model_dump_json(indent=1))
        sections.append(validate_schema(Section, result_file.read_bytes(), result_file))
        pending = list(experiments)[number:]
        _write_text(output_directory / PAGE_FILE, _render_page(paper, settings, sections, pending))
    return output_directory / PAGE_FILE


def _prepare_directory(directory: Path, manifest: ExperimentsManifest) -> None:
    if not (directory / MANIFEST).exists():
        if directory.exists() and any(directory.iterdir()):
            raise NlosError(f"{directory} is not empty and holds no experiments; choose another --out")
        with stage_output(directory) as draft:
            draft.mkdir()
            write_manifest(draft, manifest)
    elif (stored := read_manifest(directory, ExperimentsManifest)) != manifest:
        raise NlosError(
            f"{directory} holds the experiments of '{stored.title}' with {stored.settings}: "
            "repeat that command to resume them, or choose another --out"
        )


def _time_experiment(experiment: Experiment, work_directory: Path) -> Section:
    start_time = time.monotonic()
    section = experiment(work_directory)
    section.duration_s = time.monotonic() - start_time
    section.device = (
        torch.cuda.get_device_name() if torch.cuda.is_available() else f"{os.cpu_count()} CPU cores"
    )
    return section


def _write_text(path: Path, text: str) -> None:
    with stage_update(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _render_page(
    paper: Paper, settings: Mapping[str, object], sections: list[Section], pending: list[str]
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template("experiments.html.j2")
    return template.render(paper=paper, settings=settings, sections=sections, pending=pending)
