"""The `nlos mirror` commands."""

from pathlib import Path
from typing import Any

import click

from nlos_training.cli import options, reproduce

grey = click.option("--grey", is_flag=True, help="Ignore colour.")
transfer = click.option(
    "--transfer",
    type=click.Choice(["auto", "linear", "srgb"]),
    default="auto",
    help="How the camera encodes light; auto takes 8 bits as sRGB and more as linear.",
)


def format_score(score: float, min_score: float) -> str:
    return f"Score on held-out frames: {score:.3f} (1 is perfect; below {min_score} is a failure)"


@click.group()
def mirror() -> None:
    """Recover a hidden video from the shadows that it casts on clutter."""


@mirror.command()
@options.output_directory("simulated clutter")
@click.option(
    "--video",
    default="shapes",
    type=click.Choice(["shapes", "people", "patterns"]),
    help="What the hidden screen shows.",
)
@click.option(
    "--frames", default=600, type=click.IntRange(32, 20_000), help="Length of `shapes` and `people`."
)
@click.option("--size", default=32, type=click.IntRange(4, 64), help="Size of the hidden video, in pixels.")
@options.seed
@options.overwrite
def simulate(out: Path, video: str, frames: int, size: int, seed: int, overwrite: bool) -> None:
    """Write a bag of simulated clutter, with its hidden video on /hidden/image_raw and in truth.npy.

    Bags with the same --seed have the same clutter, so one transport fits them all.
    """
    from nlos_training.mirror.simulation import simulate_recording

    simulate_recording(out, video, frames, size, seed, overwrite)
    click.echo(f"wrote {out}")


@mirror.command()
@options.bag
@options.output_directory("transport")
@click.option("--size", default=16, type=click.IntRange(8, 64), help="Size of the hidden video, in pixels.")
@click.option(
    "--recipe",
    default="fast",
    type=click.Choice(["fast", "paper", "published"]),
    help="A linear generator; the deep image prior for CPUs; or as published, for GPUs.",
)
@click.option("--steps", type=click.IntRange(min=1), help="Training steps.  [default: the recipe's]")
@click.option("--black", type=options.EXISTING, help="Image or recording with the hidden scene dark.")
@grey
@transfer
@options.topic
@options.seed
@options.overwrite
def factor(bag: Path, out: Path, **settings: Any) -> None:
    """Recover the hidden video and the transport from BAG alone.

    BAG may also be a video or a directory of images. Progress is kept in OUT.unfinished, with a preview.
    After an interruption, repeat the command.
    """
    from nlos_training.mirror.factor import factor_recording
    from nlos_training.mirror.validation import MIN_SCORE

    score = factor_recording(bag, out, **settings)
    click.echo(f"wrote {out}; the image may be flipped or rotated\n{format_score(score, MIN_SCORE)}")


@mirror.command()
@click.option("--out", required=True, type=options.OUTPUT, help="Video file (.mp4) to write.")
@click.option("--size", default=32, type=click.IntRange(4, 64), help="Size of the patterns, in pixels.")
@click.option(
    "--hold", default=0.2, type=click.FloatRange(0.02, 1), help="Duration of each pattern, in seconds."
)
@options.overwrite
def patterns(out: Path, size: int, hold: float, overwrite: bool) -> None:
    """Write the cosine patterns to show on the hidden screen."""
    from nlos_training.mirror.patterns import write_patterns

    if out.suffix.lower() != ".mp4":
        raise click.BadParameter("the name must end in .mp4", param_hint="--out")
    click.echo(f"wrote {out} ({write_patterns(out, size, hold, overwrite):.0f} s)")


@mirror.command()
@options.bag
@click.option("--shown", required=True, help="What the screen showed: a topic of BAG, or a recording.")
@options.output_directory("transport")
@click.option("--size", default=32, type=click.IntRange(4, 64), help="Size of the hidden video, at most.")
@grey
@transfer
@options.topic
@options.overwrite
def learn(bag: Path, shown: str, out: Path, **settings: Any) -> None:
    """Measure the transport from a recording in which the hidden video is known."""
    from nlos_training.mirror.learn import learn_transport
    from nlos_training.mirror.validation import MIN_SCORE

    delay, score = learn_transport(bag, shown, out, **settings)
    click.echo(f"wrote {out}; the camera lags the screen by {delay:.3f} s\n{format_score(score, MIN_SCORE)}")


@mirror.command()
@options.bag
@click.option("--transport", required=True, type=options.EXISTING, help="Directory from `learn` or `factor`.")
@options.output_directory("views")
@click.option("--flip", is_flag=True, help="Flip the view horizontally, before rotating it.")
@click.option("--rotation", default=0, help="Anticlockwise rotation in degrees: 0, 90, 180 or 270.")
@options.topic
@options.overwrite
def view(bag: Path, transport: Path, out: Path, **settings: Any) -> None:
    """Recover the hidden video of BAG with a stored transport."""
    from nlos_training.mirror.view import recover_video

    recover_video(bag, transport, out, **settings)
    click.echo(f"wrote {out}")


@mirror.command()
@click.argument("first", type=options.EXISTING)
@click.argument("second", type=options.EXISTING, required=False)
@options.output_directory("factors")
@click.option("--size", default=128, type=click.IntRange(2, 1024), help="Longer sides are shrunk to this.")
@click.option("--inner", type=click.IntRange(2, 1024), help="Inner side.  [default: the shorter side]")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["marginal", "prior", "nmf", "direct"],
    type=click.Choice(["marginal", "prior", "nmf", "direct"]),
    help="Marginal likelihood, two networks, scikit-learn's NMF, or free entries; may be repeated.",
)
@click.option("--steps", default=1500, type=click.IntRange(min=1), help="Training steps.")
@options.seed
@options.overwrite
def matrix(first: Path, second: Path | None, out: Path, **settings: Any) -> None:
    """Factor the matrix FIRST (an image or .npy), or the product of FIRST and SECOND, into two."""
    from nlos_training.mirror.matrix_files import factor_files

    errors = factor_files([first, second] if second else [first], out, **settings)
    click.echo(f"wrote {out}; relative error: " + ", ".join(f"{m} {e:.3f}" for m, e in errors.items()))


@reproduce.reproduce.command("mirrors")
@reproduce.out
@reproduce.quick
def reproduce_mirrors(out: Path, quick: bool) -> None:
    """Aittala et al. (2019): known transport, blind factorization, and matrix factorization."""
    from nlos_training.mirror.experiments import reproduce_paper

    click.echo(f"wrote {reproduce_paper(out, quick)}")
