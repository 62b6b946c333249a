"""`nlos watch`."""

from pathlib import Path
from typing import Any

import click

from nlos_training.cli import options
from nlos_training.cli.corner import region_options, speed_up_imports


@click.command()
@click.argument("source", default="/dev/video0", type=options.SOURCE, metavar="[DEVICE, URL or FILE]")
@region_options
@options.topic
@click.option("--video", "video_path", type=options.OUTPUT, help="Save the view as an MP4.")
@click.option(
    "--json", "use_json", is_flag=True, help="Print a JSON line when each event starts and when it ends."
)
@click.option(
    "--clips",
    "clip_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save a short MP4 of each `object` event in this directory.",
)
@options.overwrite
def watch(**arguments: Any) -> None:
    """Show a camera, a stream or a recording with its amplified change and its status. It needs no model.

    In the window, drag with the left button to watch a region, and with the right one to ignore it.
    With --video, --json or --clips, a file is processed at full speed, with no window.
    """
    with speed_up_imports():
        from nlos_training.watch.run import WatchOptions, watch_source

    watch_source(WatchOptions(**arguments))
