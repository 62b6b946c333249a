"""The `nlos train` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nlos_perception.outputs import check_output_path, stage_output
from nlos_training.cli import options, reproduce

if TYPE_CHECKING:
    from nlos_training.training.train import Recipe


@click.command()
@click.argument("site_file", metavar="[MAP.yaml or SITE.yaml]", required=False, type=options.EXISTING)
@click.option("--out", required=True, type=options.OutputDirectory(), help="Model directory to write.")
@click.option("--edits", type=options.EXISTING, help="With a map: a file of blind spots to drop or add.")
@click.option(
    "--keepout", type=options.EXISTING, help="With a map: a Nav2 keepout mask of where nobody can be."
)
@click.option(
    "--effort",
    default=1.0,
    type=click.FloatRange(0.001, 10),
    help="Scales the number of renders and training steps.",
)
@click.option("--data", type=options.EXISTING, help="Train on this dataset from `nlos render`.")
@click.option(
    "--recipe",
    default="default",
    type=click.Choice(["default", "paper"]),
    help="`paper` trains the flash paper's networks on its floor patch, as a baseline.",
)
@click.option(
    "--vae-epochs",
    type=click.IntRange(1),
    show_default="until the validation loss stops improving",
    help="With --recipe paper: a fixed number of epochs for the VAE.",
)
@click.option("--initial-model", type=options.EXISTING, help="Continue from this model's weights.")
@click.option("--adapt", type=options.EXISTING, help="Also fine-tune on this bag of the real corner.")
@click.option("--truth", type=options.EXISTING, help="With --adapt: a table of positions, or a bag of poses.")
@click.option("--truth-topic", help="The object's pose topic, when --truth is a bag.")
@click.option("--paired", type=options.EXISTING, help="Instead of a site: a bag of two synchronised cameras.")
@click.option("--shown", help="With --paired: the topic of the camera that sees the hidden scene.")
@options.topic
@options.seed
@options.overwrite
def train(
    site_file: Path | None,
    out: Path,
    edits: Path | None,
    keepout: Path | None,
    effort: float,
    data: Path | None,
    recipe: "Recipe",
    vae_epochs: int | None,
    initial_model: Path | None,
    adapt: Path | None,
    truth: Path | None,
    truth_topic: str | None,
    paired: Path | None,
    shown: str | None,
    topic: str | None,
    seed: int,
    overwrite: bool,
) -> None:
    """Train a model for every blind spot of a Nav2 map, or for the corner in a site file.

    An interrupted training of a site resumes from OUT.checkpoint when the command is repeated.
    """
    from nlos_perception.inputs.maps import is_map

    has_map = site_file is not None and is_map(site_file)
    if bool(site_file or (data and not paired)) == bool(paired) or bool(paired) != bool(shown):
        raise click.UsageError("give either MAP.yaml or SITE.yaml, or --paired BAG with --shown TOPIC")
    if (paired or has_map) and (data or adapt or initial_model or recipe != "default"):
        raise click.UsageError(
            "--data, --recipe, --initial-model and --adapt go with SITE.yaml, "
            f"not with {'--paired' if paired else 'a map'}"
        )
    if bool(adapt) != bool(truth) or (adapt and (initial_model or recipe != "default")):
        raise click.UsageError(
            "--adapt and --truth go together, with the default recipe and no --initial-model"
        )
    if vae_epochs and recipe != "paper":
        raise click.UsageError("--vae-epochs goes with --recipe paper")
    if (edits or keepout) and not has_map:
        raise click.UsageError(f"{'--edits' if edits else '--keepout'} goes with MAP.yaml")

    if site_file and has_map:
        _train_map(site_file, edits, keepout, out, overwrite)
    elif paired and shown:
        check_output_path(out, overwrite, "paired model")
        from nlos_training.mirror.paired import MIN_CORRELATION, train_paired

        score = train_paired(paired, shown, out, topic=topic, seed=seed, overwrite=overwrite)
        click.echo(f"wrote {out}\n{_format_score(score, MIN_CORRELATION)}")
    else:
        from nlos_perception.geometry.camera import load_site

        # Report a bad output path or site file before the slow import of torch.
        check_output_path(out, overwrite, "corner model")
        if site_file:
            load_site(site_file)
        from nlos_training.evaluation.scores import format_scores
        from nlos_training.training.train import MIN_SKILL, train_site

        manifest = train_site(
            site_file,
            out,
            effort=effort,
            dataset=data,
            recipe=recipe,
            seed=seed,
            initial_model=initial_model,
            vae_epochs=vae_epochs,
            labels=(adapt, topic, truth, truth_topic) if adapt and truth else None,
            overwrite=overwrite,
        ).manifest
        skill = manifest.expected_scores.pop("skill")
        click.echo(
            f"On simulated frames not trained on, one at a time: {format_scores(manifest.expected_scores)}"
        )
        click.echo(f"wrote {out}\n{_format_score(skill, MIN_SKILL)}")
        if scores := manifest.adaptation_scores:
            click.echo(f"Error on held-out frames of the bag (the better is kept): {format_scores(scores)}")


def _train_map(map_file: Path, edits: Path | None, keepout: Path | None, out: Path, overwrite: bool) -> None:
    from nlos_training.calibration.building import OVERVIEW_FILE, build_map_model

    check_output_path(out, overwrite, "map model")
    with stage_output(out, overwrite) as draft:
        count = len(build_map_model(map_file, edits, draft, keepout).blind_spots.names)
    click.echo(f"wrote {out}, with {count} blind spots; check them on {out / OVERVIEW_FILE}")


def _format_score(score: float, min_score: float) -> str:
    return f"Score on held-out frames: {score:.3f} (1 is perfect; below {min_score} is a failure)"


@reproduce.reproduce.command("flash")
@reproduce.out
@reproduce.quick
def reproduce_flash(out: Path, quick: bool) -> None:
    """Flash Photography for Data-Driven Hidden Scene Recovery (Tancik, Satat and Raskar, 2018)."""
    from nlos_training.flash.experiments import QUICK_SETTINGS, Settings, reproduce_flash_paper

    click.echo(f"wrote {reproduce_flash_paper(out, QUICK_SETTINGS if quick else Settings())}")
