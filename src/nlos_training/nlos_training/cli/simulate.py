"""The `nlos simulate` command."""

import math
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nlos_training.cli import options

# Copies of the names in `render.disturbances` and `render.moving_camera`, which are slow to import.
DISTURBANCES = [
    *("circuits", "switched", "banding", "pwm", "daylight", "sun", "door", "screen"),
    *("bystanders", "furniture", "webcam", "denoising", "warm-up"),
]
FEATURES = ["furniture", "textures", "gloss", "shadow", "auto-exposure", "rolling-shutter", "blur"]
DEFAULT_SITE_DURATION_S = 5
COUNT = click.IntRange(0, 1000)


@click.command()
@click.argument("file", metavar="MAP.yaml or SITE.yaml", type=options.EXISTING)
@click.option(
    "--out",
    default="simulated",
    type=options.OutputDirectory("simulated bag"),
    help="Bag directory to write; it also contains truth.csv.",
)
@click.option(
    "--seconds",
    "duration_s",
    type=click.FloatRange(0.1, 600),
    help="Duration of the drive (40, or the whole --route), or of each walk at a site (5).",
)
@click.option("--shake", "shake_deg", default=0.0, type=click.FloatRange(0, 2), help="Vibration, in degrees.")
@click.option(
    "--route",
    "waypoints",
    type=(float, float),
    multiple=True,
    metavar="X Y",
    help="Map: a waypoint in the map frame; repeat it for each one. Default: a random route.",
)
@click.option("--people", "person_count", type=COUNT, help="Map: number of people. Default: one per 12 s.")
@click.option("--open-doors", "door_count", default=0, type=COUNT, help="Map: doors opened after mapping.")
@click.option(
    "--move-obstacles", "obstacle_count", default=0, type=COUNT, help="Map: obstacles moved after mapping."
)
@click.option(
    "--disable",
    "disabled",
    type=click.Choice(FEATURES),
    multiple=True,
    help="Map: omit a feature; repeatable.",
)
@click.option("--calibration", type=options.EXISTING, help="Map: camera calibration. Default: 320×240, 65°.")
@click.option(
    "--camera-height", "camera_height_m", default=1.0, type=click.FloatRange(0.1), help="Map: in metres."
)
@click.option("--speed", default=0.9, type=click.FloatRange(0.1, 2), help="Map: robot speed in m/s.")
@click.option(
    "--flashlight",
    "flashlight_fraction",
    default=0.45,
    type=click.FloatRange(0, 1),
    help="Site: fraction of the light that comes from the flashlight.",
)
@click.option(
    "--disturb",
    "disturbances",
    type=click.Choice(DISTURBANCES),
    multiple=True,
    help="Site: add a disturbance; repeatable.",
)
@click.option(
    "--together", "object_count", default=1, type=click.IntRange(1, 3), help="Site: simultaneous objects."
)
@click.option("--strangers", "use_unknown", is_flag=True, help="Site: objects of no class in the site file.")
@options.seed
@options.overwrite
def simulate(file: Path, out: Path, overwrite: bool, **settings: Any) -> None:
    """Write a simulated bag and its truth, to try a building or a corner without a camera."""
    from nlos_perception.inputs.maps import is_map
    from nlos_perception.outputs import stage_output
    from nlos_training.simulate.bag import TRUTH_FILE

    numbers = [*settings.values(), *sum(settings["waypoints"], ())]
    if any(isinstance(value, float) and not math.isfinite(value) for value in numbers):
        raise click.UsageError("expected a number, not nan or inf")
    context, is_map_file = click.get_current_context(), is_map(file)
    other_mode = "Site" if is_map_file else "Map"
    for option in context.command.params:
        if isinstance(option, click.Option) and str(option.help).startswith(f"{other_mode}:"):
            if context.get_parameter_source(str(option.name)) != ParameterSource.DEFAULT:
                raise click.UsageError(f"{option.opts[0]} requires a {other_mode.upper()}.yaml")
            del settings[str(option.name)]
    with stage_output(out, overwrite) as directory:
        (_simulate_map if is_map_file else _simulate_site)(file, directory, **settings)
    click.echo(f"wrote {out} and {out / TRUTH_FILE}")


def _simulate_map(file: Path, directory: Path, calibration: Path | None, **settings: Any) -> None:
    from nlos_perception.errors import NlosError
    from nlos_perception.floor_plan.tracing import trace
    from nlos_perception.inputs.intrinsics import read_calibration
    from nlos_perception.inputs.maps import read_map

    occupancy_map = read_map(file)
    if calibration:
        settings["intrinsics"] = read_calibration(calibration)
    from nlos_training.simulate.building import DriveConfig, simulate_building

    config = DriveConfig(**settings)
    try:
        count = len(simulate_building(trace(occupancy_map), directory, config))
    except NlosError as error:
        raise NlosError(f"{file}: {error}") from None
    click.echo(f"people: {count}")
    if count < (1 if config.person_count is None else config.person_count):
        click.echo("no more people can approach this route unseen; try --seconds, --route or --open-doors")


def _simulate_site(file: Path, directory: Path, duration_s: float | None, **settings: Any) -> None:
    from nlos_perception.geometry.camera import load_site

    site, camera = load_site(file)
    from nlos_training.simulate.site import simulate_site

    simulate_site(site, camera, directory, duration_s or DEFAULT_SITE_DURATION_S, **settings)
