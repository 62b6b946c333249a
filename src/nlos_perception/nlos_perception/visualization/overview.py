"""One image of a site: the camera's frame, the rectified change, and a top view."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.tracking.tracker import Track
from nlos_perception.trained.model import Model
from nlos_perception.visualization.atlas import CellAtlas, fit_top_view
from nlos_perception.visualization.palette import (
    BACKGROUND,
    STATUS_COLORS,
    SUBPIXEL_BITS,
    UNIT_SQUARE,
    WALL,
    colorize_change,
    create_canvas,
    draw_text,
    to_display_image,
    to_fixed_point,
)

PANEL_SIZE, BAR_HEIGHT = (320, 240), 26
TRAIL_LENGTH = 60
COVERED_COLOR = (38, 62, 52)


@dataclass(frozen=True)
class SiteState:
    status: Status
    reason: str
    covered_mask: Array
    tracks: Sequence[Track]
    class_label: str
    trail: Sequence[Array]

    @property
    def caption(self) -> str:
        detail = self.class_label if self.tracks else self.reason.partition(":")[0]
        return f"{self.status}: {detail}" if detail else str(self.status)


def get_wall_segments(model: Model) -> Array:
    """n × 2 × 2 end points of the walls, cut off at the camera."""
    junction = model.site.corner.junction
    walls = junction.plan.walls[[not name.endswith(" end") for name in junction.wall_names]]
    min_x = min(model.camera.position[0], junction.intersection[:, 0].min() - model.site.corner.width)
    for name in ("near wall", "side wall"):
        end_points = walls[junction.wall_names.index(name)]
        end_points[:, 0] = np.maximum(end_points[:, 0], min_x)
    return np.asarray(walls)


class SiteOverview:
    """The model fixes all scales, so that the image does not flicker."""

    def __init__(self, model: Model) -> None:
        self._model, self._atlas = model, CellAtlas(model, PANEL_SIZE)
        self._top_view = fit_top_view(get_wall_segments(model), PANEL_SIZE, 12)
        self._full_scale = 3 * float(model.subspace.median_template_rms.max())

    def draw_frame(self, state: SiteState, thumbnail: Array | None, change: Array | None) -> Array:
        """8-bit RGB. `thumbnail` is the linear working image, and `change` has one value per cell."""
        panels = [
            to_display_image(thumbnail, PANEL_SIZE),
            self._draw_change(change),
            self._draw_top_view(state),
        ]
        bar = create_canvas(3 * PANEL_SIZE[0], BAR_HEIGHT)
        draw_text(bar, "camera", 8, WALL)
        draw_text(bar, f"change, up to {self._full_scale:.1%}", PANEL_SIZE[0] + 8, WALL)
        draw_text(bar, state.caption, 2 * PANEL_SIZE[0] + 8, STATUS_COLORS[state.status])
        return np.vstack([bar, np.hstack(panels)])

    def _draw_change(self, change: Array | None) -> Array:
        values = np.zeros(len(self._model.cells)) if change is None else change / self._full_scale
        return np.asarray(
            np.vstack([colorize_change(values), BACKGROUND])[self._atlas.cell_indices], np.uint8
        )

    def _draw_top_view(self, state: SiteState) -> Array:
        image, color, coverage = create_canvas(*PANEL_SIZE), STATUS_COLORS[state.status], self._model.coverage
        for corners in self._to_pixels(
            coverage.centres[state.covered_mask][:, None] + coverage.origin[2] * UNIT_SQUARE
        ):
            cv2.fillConvexPoly(image, corners, COVERED_COLOR, shift=SUBPIXEL_BITS)
        walls = list(self._to_pixels(get_wall_segments(self._model)))
        cv2.polylines(image, walls, False, WALL, 2, cv2.LINE_AA, SUBPIXEL_BITS)
        camera_position = self._to_pixels(self._model.camera.position[:2]).tolist()
        cv2.circle(image, camera_position, 64, WALL, -1, cv2.LINE_AA, SUBPIXEL_BITS)
        for track in state.tracks:
            lines = [
                self._to_pixels(np.reshape(state.trail, (-1, 2))),
                self._to_pixels(track.compute_ellipse()),
            ]
            cv2.polylines(image, lines, False, color, 1, cv2.LINE_AA, SUBPIXEL_BITS)
            cv2.circle(
                image, self._to_pixels(track.state[:2]).tolist(), 48, color, -1, cv2.LINE_AA, SUBPIXEL_BITS
            )
        return image

    def _to_pixels(self, points: Array) -> Array:
        return to_fixed_point(points @ self._top_view[:, :2].T + self._top_view[:, 2])
