"""Commands that run the detector."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from nlos_training.cli import options


def replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the fields of `evaluation.detections.Replay`."""
    for decorator in reversed(
        [
            options.source,
            options.topic,
            click.option("--pose-topic", help="The robot's pose. By default camera/pose, or TF with a map."),
            click.option(
                "--background",
                default="reference",
                type=click.Choice(["reference", "minimum", "mean"]),
                help="What frames are compared with. Only `reference` can say `clear`.",
            ),
            click.option(
                "--reference", type=options.EXISTING, help="A saved reference, in place of the first second."
            ),
            click.option(
                "--corner-pose",
                type=float,
                nargs=3,
                metavar="X Y YAW",
                help="The corner in the poses' frame.",
            ),
            click.option("--map-frame", default="map", help="The frame that poses must be in."),
            click.option(
                "--camera-mount",
                type=float,
                nargs=7,
                metavar="X Y Z QX QY QZ QW",
                help="The optical frame on the robot.",
            ),
            click.option(
                "--camera/--no-camera",
                "use_camera",
                default=True,
                help="Without the camera, the speed limit comes from geometry alone.",
            ),
            click.option(
                "--range-topic",
                "range_topics",
                multiple=True,
                help="A scan, depth or cloud topic; may be repeated. By default they are found in the bag.",
            ),
            click.option("--namespace", help="The robot's namespace, if the bag holds several robots."),
            click.option("--base-frame", default="", help="The robot's base frame. By default found in TF."),
            click.option("--odometry-frame", default="", help="The odometry frame. By default found in TF."),
            click.option(
                "--speed",
                type=(str, float),
                multiple=True,
                metavar="NAME VALUE",
                help="A node's parameter speed.NAME, such as `max_speed 1.5`; may be repeated.",
            ),
            click.option("--thresholds", type=options.EXISTING, help="A file like `nlos thresholds` prints."),
        ]
    ):
        command = decorator(command)
    return command


def region_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, text in (
        ("ignore", "Exclude this part of the image"),
        ("watch", "Use only this part of the image"),
    ):
        text += ", in fractions of its width and height; may be repeated."
        sides = "LEFT TOP RIGHT BOTTOM"
        command = click.option(f"--{name}", type=float, nargs=4, multiple=True, metavar=sides, help=text)(
            command
        )
    return command


@click.command()
@replay_options
@click.option("--model", type=options.EXISTING, help="Directory written by `nlos train`. Optional.")
@region_options
@click.option(
    "--csv", "csv_path", required=True, type=options.OUTPUT, help="Table to write: a row for each frame."
)
@click.option(
    "--save-reference", type=options.OUTPUT, help="Also save the reference, as it stands at the end."
)
@options.overwrite
def detect(csv_path: Path, save_reference: Path | None, overwrite: bool, **replay: Any) -> None:
    """Write the status, position and speed limit for each frame of a recording or stream."""
    if save_reference and not (replay["model"] and replay["use_camera"]):
        raise click.UsageError("--save-reference needs --model and the camera")
    with speed_up_imports():
        from nlos_perception.outputs import check_output_path, stage_output
        from nlos_training.evaluation.detections import Replay, detect_all_frames, write_csv
        from nlos_training.evaluation.events import EventLog

        detector, recording = Replay(**replay).open()
    if save_reference:
        check_output_path(save_reference, overwrite)
    event_log = EventLog(click.echo)
    # A signal is the only way to end a live stream, so it must not discard the rows.
    end_of_stream = suppress(KeyboardInterrupt, SystemExit) if recording.is_live else nullcontext()
    with stage_output(csv_path, overwrite) as staged_path, end_of_stream:
        write_csv(map(event_log.add_detection, detect_all_frames(detector, recording)), staged_path)
    event_log.close(str(csv_path))
    if save_reference:
        detector.rectifier.save_references(save_reference, overwrite)


@click.command()
@click.argument("mode", default="site", type=click.Choice(["picture", "site", "map"]))
def thresholds(mode: Any) -> None:
    """Print the thresholds that decide a status, with their units.

    `picture` is a fixed camera with no model, and `map` a driving robot with or without one.
    """
    from nlos_perception.detection.thresholds import Thresholds

    click.echo(Thresholds.from_mode(mode).to_yaml(mode), nl=False)


@contextmanager
def speed_up_imports() -> Iterator[None]:
    """Imports allocate many objects and no garbage, so garbage collection would be a fifth of their time."""
    # NumPy's threads take longer to start than they could ever save here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
