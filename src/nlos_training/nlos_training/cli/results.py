"""Commands that score a model on a recording, or save its views."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from nlos_training.cli import options
from nlos_training.cli.corner import region_options, replay_options

optional_model = click.option("--model", type=options.EXISTING, help="Directory written by `nlos train`.")


@click.command()
@replay_options
@options.model
@click.option(
    "--out",
    required=True,
    type=options.OutputDirectory("views"),
    help="Directory to write: arrays and a video.",
)
@options.overwrite
def reconstruct(out: Path, overwrite: bool, **replay: Any) -> None:
    """Save what a camera around the corner would have seen."""
    from nlos_perception.outputs import stage_output
    from nlos_training.evaluation.detections import Replay
    from nlos_training.reconstruct import write_reconstruction

    with stage_output(out, overwrite) as directory:
        count = write_reconstruction(Replay(**replay), directory)
    click.echo(f"wrote {count} frames to {out}: hidden.npy, uncertainty.npy and hidden.mp4")


@click.command()
@replay_options
@optional_model
@region_options
@click.option("--truth", type=options.EXISTING, help="A CSV table, or a bag with --truth-topic.")
@click.option("--truth-topic", help="The topic that holds the object's pose, in the model's frame.")
@click.option("--report", required=True, type=options.OUTPUT, help="HTML page to write.")
@click.option("--json", "json_path", type=options.OUTPUT, help="The figures. Default: beside the page.")
@options.overwrite
def evaluate(
    truth: Path | None,
    truth_topic: str | None,
    report: Path,
    json_path: Path | None,
    overwrite: bool,
    **replay: Any,
) -> None:
    """Report on a recording: a verdict, the events with images and, given the truth, scores."""
    from nlos_perception.outputs import stage_output

    json_path = json_path or report.resolve().with_suffix(".json")
    paths = [path.resolve() for path in (truth, report, json_path) if path]
    if len(set(paths)) < len(paths):
        raise click.UsageError("--truth, --report and --json must name different files")
    if truth_topic and not truth:
        raise click.UsageError("--truth-topic requires --truth")
    _require_finite_source(replay["bag"])
    with stage_output(report, overwrite) as staged_report, stage_output(json_path, overwrite) as staged_json:
        from nlos_training.evaluation.detections import Replay
        from nlos_training.evaluation.figures import compute_figures, to_json_types
        from nlos_training.evaluation.report import render_report
        from nlos_training.evaluation.run import evaluate_recording
        from nlos_training.evaluation.scores import format_scores
        from nlos_training.evaluation.verdict import describe_verdict

        run = evaluate_recording(Replay(**replay), truth, truth_topic)
        figures = compute_figures(run)
        staged_report.write_text(render_report(run, figures), encoding="utf-8", errors="replace")
        staged_json.write_text(json.dumps(to_json_types(figures)) + "\n", encoding="utf-8")
    for title, (figure, explanation) in describe_verdict(figures["verdict"], bool(truth)).items():
        click.echo(f"{title}: {figure}. {explanation}")
    for hotspot in (figures["verdict"]["time"] or {}).get("hotspots", ()):
        click.echo("  {lost_s:.1f} s lost near x = {x:.1f} m, y = {y:.1f} m ({status})".format(**hotspot))
    if truth:
        click.echo(format_scores(figures["scores"]))
    click.echo(f"wrote {report} and {json_path}")


@click.command()
@replay_options
@optional_model
@click.option("--walkers", "walker_count", default=1, type=click.IntRange(1, 20), help="Walkers per opening.")
@click.option(
    "--json", "json_path", type=options.OUTPUT, help="File for the summary and each walker's result."
)
@options.seed
@options.overwrite
def inject(walker_count: int, json_path: Path | None, seed: int, overwrite: bool, **replay: Any) -> None:
    """Add the light of rendered hidden walkers to a robot's empty recording, and count how many are found."""
    from nlos_perception.outputs import stage_output

    _require_finite_source(replay["bag"])
    with stage_output(json_path, overwrite) if json_path else nullcontext() as staged_json:
        from nlos_training.evaluation.detections import Replay
        from nlos_training.evaluation.figures import to_json_types
        from nlos_training.evaluation.injection import describe_injection, run_injection_test

        results = run_injection_test(Replay(**replay), walker_count, seed)
        if staged_json:
            staged_json.write_text(json.dumps(to_json_types(results)) + "\n", encoding="utf-8")
    click.echo(describe_injection(results))


def _require_finite_source(source: Path | str) -> None:
    if not isinstance(source, Path):
        raise click.UsageError("this command needs a recording, not a network stream")
