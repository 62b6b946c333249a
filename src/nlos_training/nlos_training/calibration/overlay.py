"""Draws the site over a frame, and collects clicks on a frame."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import Site
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.images import linear_to_srgb


def write_overlay(path: Path, image: Array, calibrated_site: tuple[Site, Camera] | None) -> None:
    """Save the frame with pixel axes and, given a `calibrated_site`, the corner and the floor points."""
    figure = Figure(figsize=(11, 11 * image.shape[0] / image.shape[1] + 0.5), layout="constrained")
    axes = figure.subplots()
    _show_image(axes, image)
    if calibrated_site:
        site, camera = calibrated_site
        _draw_site(axes, site, camera, image.shape[1], image.shape[0])
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, facecolor="0.6")
    figure.savefig(path, format="png")


def collect_clicks(image: Array, floor: Sequence[tuple[float, float]]) -> Array:
    """Open a window, and return the pixel clicked for each floor point."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(12, 9), layout="constrained")
    if figure.canvas.required_interactive_framework is None:
        raise NlosError("no window can be opened here: read the pixels off the image and use --point")
    _show_image(axes, image)
    pixels = []
    for x, y in floor:
        axes.set_title(f"Click the floor at x = {x:g} m, y = {y:g} m")
        figure.canvas.draw()
        if not (click := figure.ginput(1, timeout=0)):
            raise NlosError("a point was left without a click, so nothing was written")
        axes.plot(*click[0], "r+")
        pixels.append(click[0])
    pyplot.close(figure)
    return np.array(pixels)


def _show_image(axes: Axes, image: Array) -> None:
    srgb = linear_to_srgb((image / max(np.quantile(image, 0.95), 1e-9)).clip(0, 1))
    axes.imshow(srgb, "gray", vmin=0, vmax=1)
    axes.set(xlabel="u (pixels)", ylabel="v (pixels)", autoscale_on=False)
    axes.minorticks_on()


def _draw_site(axes: Axes, site: Site, camera: Camera, width: int, height: int) -> None:
    corner = site.corner
    plan, step = corner.plan, 0.5 if corner.width > 1 else 0.1
    low, high = np.array([camera.position[0], plan.walls[..., 1].min()]), plan.walls.max((0, 1))
    walls = np.maximum(plan.walls, [low[0], -np.inf])[
        [" end" not in name for name in corner.junction.wall_names]
    ]
    base_edges = np.insert(walls, 2, 0, 2)
    vertical_edges = [
        [(x, y, 0), (x, y, plan.height)] for x, y in np.unique(walls[walls[..., 0] > low[0]], axis=0)
    ]
    xs, ys = (step * np.arange(np.ceil(a / step), b / step) for a, b in zip(low, high, strict=True))
    grid = [[(x, low[1], 0), (x, high[1], 0)] for x in xs] + [[(low[0], y, 0), (high[0], y, 0)] for y in ys]

    # The site's pixels may be those of another binning of the same view.
    scale = width / camera.intrinsics.width
    camera = Camera(camera.intrinsics.resize_to(width, height), camera.pose)

    def project_visible(lines: Sequence[Any]) -> Array:
        pieces = [np.linspace(a, b, 400) for line in lines for a, b in pairwise(line)]
        points = np.concatenate([np.vstack([piece, np.full(3, np.nan)]) for piece in pieces])
        hits, index = cast_surface_rays(plan, camera.position, points - camera.position)
        hidden = (index >= 0) & (np.linalg.norm(hits - points, axis=1) > 1e-3)
        return np.where(hidden[:, None], np.nan, camera.project(points)).T

    axes.plot(*project_visible(grid), color="cyan", linewidth=0.5, label=f"floor grid, {step:g} m")
    axes.plot(
        *project_visible([*base_edges, *vertical_edges]), color="yellow", linewidth=1.2, label="wall edges"
    )
    pixels, floor = (site.camera.pixels + 0.5) * scale - 0.5, site.camera.floor
    axes.plot(*pixels.T, "o", color="lime", fillstyle="none", label="points as given")
    axes.plot(*camera.project(np.c_[floor, np.zeros(len(floor))]).T, "r+", label="points as fitted")
