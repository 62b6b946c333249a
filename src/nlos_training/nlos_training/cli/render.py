"""The `nlos render` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nlos_training.cli import options

if TYPE_CHECKING:
    from nlos_perception.floor_plan.site import Site
    from nlos_perception.geometry.camera import Camera
    from nlos_training.render.dataset import Engine


@click.command()
@options.site
@click.option(
    "--out", type=options.OutputDirectory("dataset"), help="Dataset directory to write, or to continue."
)
@click.option(
    "--engine",
    type=click.Choice(["fast", "cycles"]),
    show_default="fast; with --scene, cycles",
    help="The renderer.",
)
@click.option(
    "--scenes",
    default=1600,
    type=click.IntRange(1, 100_000),
    help="Randomized scenes, of 48 placements each.",
)
@click.option("--samples", default=4096, type=click.IntRange(1, 2**24), help="Cycles' samples per pixel.")
@click.option(
    "--scene",
    "scene_file",
    metavar="FILE.blend",
    type=options.EXISTING,
    help="Render this model of the site. It needs an object named after each of the site's `objects`.",
)
@click.option("--camera", "camera_name", default="camera", help="With --scene: the name of its camera.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, whose workers render the shards.")
@click.option(
    "--blend", type=options.OUTPUT, help="Save the site, with one of each object, as a .blend file."
)
@options.seed
@options.overwrite
def render(
    site_file: Path,
    out: Path | None,
    engine: "Engine | None",
    scenes: int,
    samples: int,
    scene_file: Path | None,
    camera_name: str,
    scheduler: str | None,
    blend: Path | None,
    seed: int,
    overwrite: bool,
) -> None:
    """Render a dataset for `nlos train --data`. Repeat the command to resume an interrupted run."""
    if not (out or blend):
        raise click.UsageError("give --out DATASET, --blend FILE.blend or both")
    if scene_file and (engine == "fast" or blend):
        raise click.UsageError("--scene renders with Cycles, and does not go with --engine fast or --blend")
    engine = engine or ("cycles" if scene_file else "fast")
    from nlos_perception.geometry.camera import load_site

    site, camera = load_site(site_file)
    from nlos_training.render import cycles, dataset, farm
    from nlos_training.render.blend_scene import BlendScene
    from nlos_training.render.shapes import load_unit_mesh

    # Validate the inputs first, so that an error neither leaves an empty dataset nor replaces an old one.
    for hidden_object in site.objects.values():
        load_unit_mesh(hidden_object.shape, hidden_object.file)
    if engine == "cycles" and not scheduler:
        cycles.find_blender_python()
    if blend_scene := BlendScene(scene_file.resolve(), camera_name, site, camera) if scene_file else None:
        blend_scene.validate_contents()
    if blend:
        _save_blend(site, camera, blend, samples, overwrite)
    if out:
        manifest = dataset.DatasetManifest(
            site=dataset.strip_paths(site),
            lens=camera.intrinsics,
            engine=engine,
            samples=samples if engine == "cycles" else None,
            seed=seed,
            scene=dataset.compute_file_digest(scene_file),
            scene_camera=camera_name if scene_file else None,
        )
        cells = dataset.prepare_dataset(out, manifest, dataset.build_dataset_cells(site, camera), overwrite)
        job = farm.RenderJob(site, camera, cells, manifest, blend_scene)
        shard_count, new_count = farm.render_missing_shards(job, out, scenes, scheduler)
        click.echo(f"{out}: {shard_count} shards, {new_count} of them new")


def _save_blend(site: "Site", camera: "Camera", path: Path, samples: int, overwrite: bool) -> None:
    import numpy as np

    from nlos_perception.outputs import stage_output
    from nlos_training.render.cycles import save_blend
    from nlos_training.render.placement import build_nominal_placement, clamp_to_walls
    from nlos_training.render.scene import build_nominal_scene

    if path.suffix != ".blend":
        raise click.BadParameter("the name must end in .blend", param_hint="--blend")
    positions = site.search_areas[0].interpolate_points(np.linspace((0, 0), (1, 1), len(site.objects)))
    placements = [
        clamp_to_walls(build_nominal_placement(site, i, xy), site.corner) for i, xy in enumerate(positions)
    ]
    with stage_output(path, overwrite) as draft:
        save_blend(build_nominal_scene(site, camera), placements, site.classes, draft, samples)
    click.echo(f"wrote {path}")
