"""Registers the subcommands, and reports bad input as one line with a non-zero exit code."""

from typing import Any, override

import click

from nlos_perception.errors import NlosError
from nlos_perception.outputs import exit_on_signals
from nlos_perception.version import __version__
from nlos_training.cli import camera, corner, mirror, render, reproduce, results, simulate, train, watch

# What the `train` extra brings. Commands import their work only when called, so the others run without it.
TRAINING_LIBRARIES = ("distributed", "onnx", "onnxscript", "safetensors", "torch")


class Commands(click.Group):
    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with exit_on_signals():
                return super().invoke(ctx)
        except (NlosError, OSError) as error:
            raise click.ClickException(" ".join(str(error).split())) from None
        except ModuleNotFoundError as error:
            if error.name not in TRAINING_LIBRARIES:
                raise
            raise click.ClickException(
                f'this command needs {error.name}: in the clone, run pip install "./src/nlos_training[train]"'
                " (under colcon, pip install -r requirements/training.txt)"
            ) from None


@click.group(cls=Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def nlos() -> None:
    """See around corners with an ordinary camera."""


nlos.add_command(camera.calibrate)
nlos.add_command(camera.check)
nlos.add_command(render.render)
nlos.add_command(train.train)
nlos.add_command(corner.detect)
nlos.add_command(watch.watch)
nlos.add_command(corner.thresholds)
nlos.add_command(simulate.simulate)
nlos.add_command(results.evaluate)
nlos.add_command(results.inject)
nlos.add_command(results.reconstruct)
nlos.add_command(mirror.mirror)
nlos.add_command(reproduce.reproduce)


def _set_short_help(group: click.Group) -> None:
    """Use each command's whole first line, which click would otherwise truncate to the terminal's width."""
    for command in group.commands.values():
        command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
        if isinstance(command, click.Group):
            _set_short_help(command)


_set_short_help(nlos)
