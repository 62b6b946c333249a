"""The plots of a report, as data URLs. They contain no user-defined names: the page renders those as text."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import Camera
from nlos_perception.trained.building import Building
from nlos_training.evaluation.figures import Figures
from nlos_training.evaluation.run import EvaluationRun
from nlos_training.evaluation.scores import DetectionTable
from nlos_training.evaluation.truth import Truth
from nlos_training.evaluation.verdict import RECORDER_PAUSE_S

ESTIMATE_COLOR, TRUTH_COLOR = "#1f6fb2", "#444444"
STATUS_COLORS = {"object": "#d1495b", "clear": "#4c9f70", "blind": "#e0b030", "inactive": "#cccccc"}
ROUTE_MARGIN_M = 4.0


def plot_error_by_distance(bins: list[Figures]) -> str:
    figure, axes = _create_figure()
    centres = [(row["from_m"] + row["to_m"]) / 2 for row in bins]
    axes.plot(centres, [row["error_cm"] for row in bins], "o-", color=ESTIMATE_COLOR, label="mean")
    axes.plot(
        centres, [row["error_p95_cm"] for row in bins], "o--", color=TRUTH_COLOR, label="95th percentile"
    )
    axes.set(xlabel="distance from the corner (m)", ylabel="error (cm)", ylim=(0, None))
    axes.legend()
    return _to_data_url(figure)


def plot_floor_map(site: Site, grid: Figures, label: str, **color_limits: Any) -> str:
    figure, axes = _create_figure()
    mesh = axes.pcolormesh(grid["x_edges"], grid["y_edges"], grid["values"], **color_limits)
    figure.colorbar(mesh, label=label)
    _draw_site(axes, site)
    return _to_data_url(figure)


def plot_calibration(fractions: Figures) -> str:
    figure, axes = _create_figure()
    axes.plot([0, 1], [0, 1], "--", color=TRUTH_COLOR, label="calibrated")
    axes.plot(fractions["claimed"], fractions["observed"], "o-", color=ESTIMATE_COLOR, label="this recording")
    axes.set(xlabel="confidence level of the ellipse", ylabel="fraction of true positions inside")
    axes.legend()
    return _to_data_url(figure)


def plot_timeline(run: EvaluationRun) -> str:
    """The speed limit, if there is one, and the status. Pauses of the recorder are cut out."""
    table, gaps_s = run.table, np.diff(run.table.times_s, prepend=0)
    is_pause = (gaps_s < 0) | (gaps_s >= RECORDER_PAUSE_S)
    times_s, has_limit = np.cumsum(np.where(is_pause, 0, gaps_s)), np.isfinite(table.speed_limit).any()
    figure = Figure((10, 2.8 if has_limit else 1.3), layout="constrained")
    if has_limit:
        axes, strip = figure.subplots(2, sharex=True, height_ratios=[2, 1])
        axes.fill_between(times_s, table.geometry_speed_limit, color="#d5dde5", label="limit from geometry")
        axes.plot(times_s, table.speed_limit, color=ESTIMATE_COLOR, linewidth=1, label="limit")
        axes.set(ylabel="speed limit (m/s)", ylim=(0, 1.1 * run.replay.dynamics.max_speed))
    else:
        strip = figure.subplots()
    rows = {"status": table.status} | ({"truth": run.truth.status} if run.truth else {})
    for row, statuses in enumerate(rows.values()):
        starts = np.flatnonzero(np.r_[True, statuses[1:] != statuses[:-1]])
        spans = np.c_[times_s[starts], np.diff(times_s[starts], append=times_s[-1])]
        colors = [STATUS_COLORS.get(status, "white") for status in statuses[starts]]
        strip.broken_barh(spans.tolist(), (row - 0.4, 0.8), facecolors=colors)
    strip.vlines(times_s[is_pause], 0, 1, "black", ":", transform=strip.get_xaxis_transform())
    label = "time (s), without the pauses at the dotted lines" if is_pause.any() else "time (s)"
    strip.set(xlabel=label, yticks=range(len(rows)), yticklabels=list(rows))
    handles = figure.axes[0].get_legend_handles_labels()[0]
    handles += [Patch(color=color, label=status) for status, color in STATUS_COLORS.items()]
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    return _to_data_url(figure)


def plot_route(run: EvaluationRun, hotspots: list[Figures]) -> str:
    """The robot's route, colored by the speed limit, with obstacles, people and numbered `hotspots`."""
    table, dynamics, model = run.table, run.replay.dynamics, run.replay.loaded_model
    lower = np.nanmin(table.robot_xy, 0) - ROUTE_MARGIN_M
    upper = np.nanmax(table.robot_xy, 0) + ROUTE_MARGIN_M
    width, height = upper - lower
    figure = Figure((10, np.clip(8 * height / width + 1, 3, 8)), layout="constrained")
    axes = figure.subplots()
    axes.plot(*run.obstacle_points.T, "s", color="#999999", markersize=2.5, markeredgewidth=0, zorder=0)
    if isinstance(model, Building):
        axes.add_collection(LineCollection(list(model.plan.walls), colors="black", linewidths=0.8))
    order = np.argsort(table.speed_limit)[::-1]  # The lowest limits are drawn on top.
    x, y = table.robot_xy[order].T
    points = axes.scatter(x, y, c=table.speed_limit[order], s=12, cmap="RdYlBu")
    points.set_clim(dynamics.min_speed, dynamics.max_speed)
    figure.colorbar(points, label="speed limit (m/s)", shrink=0.8)
    axes.plot(*table.xy.T, "x", color="#8e24aa", markersize=3, label="person, estimate")
    if run.truth:
        axes.plot(*run.truth.xy.T, ".", color="#2e7d32", markersize=2, label="person, truth")
    for number, hotspot in enumerate(hotspots, 1):
        position, circle = (hotspot["x"], hotspot["y"]), {"boxstyle": "circle", "facecolor": "white"}
        axes.annotate(str(number), position, (9, 9), textcoords="offset points", bbox=circle)
    axes.set(
        xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), xlabel="x (m)", ylabel="y (m)", aspect="equal"
    )
    figure.legend(markerscale=3, loc="outside upper right", ncols=2, frameon=False)
    return _to_data_url(figure)


def plot_tracks(table: DetectionTable, site: Site, truth: Truth) -> str:
    figure, times_s = Figure((10, 3.8), layout="constrained"), table.times_s
    panels = figure.subplot_mosaic("px;py", width_ratios=[2, 3])
    panels["p"].plot(*truth.xy.T, "+-", color=TRUTH_COLOR, linewidth=0.6, markersize=3, zorder=3)
    points = panels["p"].scatter(table.xy[:, 0], table.xy[:, 1], c=times_s, s=8)
    figure.colorbar(points, ax=panels["p"], label="time (s)")
    _draw_site(panels["p"], site)
    for axis, name in enumerate("xy"):
        panels[name].plot(
            times_s, table.xy[:, axis], ".", color=ESTIMATE_COLOR, markersize=3, label="estimate"
        )
        panels[name].plot(times_s, truth.xy[:, axis], color=TRUTH_COLOR, linewidth=1, label="truth")
        panels[name].set_ylabel(f"{name} (m)")
    panels["x"].sharex(panels["y"])
    panels["x"].legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    panels["y"].set_xlabel("time (s)")
    return _to_data_url(figure)


def plot_occlusion(camera: Camera, corners: Array, loss: Array, label: str) -> str:
    """The cells in image coordinates, colored by the loss from masking them."""
    figure, axes = _create_figure()
    pixels = camera.project(corners)
    is_visible = np.isfinite(pixels).all((1, 2))
    cells = PolyCollection(
        list(pixels[is_visible]), array=loss[is_visible], cmap="magma", edgecolors="face", linewidths=0.3
    )
    figure.colorbar(axes.add_collection(cells), label=label, shrink=0.8)
    axes.plot(*camera.project(np.zeros((1, 3))).T, "o", color="#00b4d8", label="foot of the corner")
    axes.set(
        xlim=(0, camera.intrinsics.width),
        ylim=(camera.intrinsics.height, 0),
        aspect="equal",
        facecolor="#dddddd",
    )
    axes.set(xlabel="column (pixels)", ylabel="row (pixels)")
    axes.legend(loc="lower left")
    return _to_data_url(figure)


def plot_coverage(site: Site, grid: Figures, maps: Figures) -> str:
    figure = Figure((5, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    edges = grid["x_edges"], grid["y_edges"]
    margin = left.pcolormesh(*edges, np.maximum(maps["margin"], 0.01), norm=LogNorm(0.1, 10), cmap="RdBu")
    figure.colorbar(margin, label="signal over threshold", extend="both", shrink=0.6)
    if np.isfinite(maps["error_cm"]).any():
        figure.colorbar(right.pcolormesh(*edges, maps["error_cm"], vmin=0), label="error (cm)", shrink=0.6)
        _draw_site(right, site)
        right.set_ylabel("")
    else:
        right.remove()
    _draw_site(left, site)
    return _to_data_url(figure)


def _create_figure() -> tuple[Figure, Axes]:
    figure = Figure((5, 3.8), layout="constrained")
    return figure, figure.subplots()


def _draw_site(axes: Axes, site: Site) -> None:
    """Add the walls, the corner and the search area to a top view."""
    for area in site.search_areas:
        axes.add_patch(Polygon(area.outline, fill=False, linestyle=":", color=TRUTH_COLOR))
        axes.plot(*area.edge, "k^", clip_on=False)
    axes.update_datalim(site.corner.junction.intersection[[0, 3]])
    axes.add_collection(LineCollection(list(site.corner.plan.walls), colors="black"), autolim=False)
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")


def _to_data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
