"""The simulated clutter that the mirror tests share."""

from types import SimpleNamespace

import numpy as np

from nlos_perception.inputs.images import srgb_to_linear
from nlos_training.mirror.patterns import build_patterns
from nlos_training.mirror.simulation import Clutter, draw_drifting_shapes, write_bag

SHOWN = ("--shown", "/hidden/image_raw")


def make_clutter_scene(directory, run):
    """Return a bag of drifting shapes, and the transport learned from patterns with a delay of 3 frames."""
    clutter, hidden = Clutter(seed=7), draw_drifting_shapes(7, 300)
    frames = np.array(list(map(clutter.render_frame, hidden)))
    scene = SimpleNamespace(clutter=clutter, hidden=hidden, frames=frames)
    scene.bag, scene.calibration, scene.transport = (
        directory / name for name in ("bag", "patterns", "transport")
    )
    write_bag(scene.bag, frames)
    shown = build_patterns(16).repeat(2, 0)[..., None].repeat(3, 3)
    write_bag(scene.calibration, map(clutter.render_frame, np.roll(srgb_to_linear(shown / 255), 3, 0)), shown)
    scene.learn_output = run("mirror", "learn", scene.calibration, *SHOWN, "--out", scene.transport)
    return scene
