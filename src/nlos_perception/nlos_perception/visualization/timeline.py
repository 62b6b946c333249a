"""For a fixed camera: the frame, its amplified change, the status and its history."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Status
from nlos_perception.visualization.palette import (
    BACKGROUND,
    STATUS_COLORS,
    WALL,
    create_canvas,
    draw_change_image,
    draw_text,
    to_display_image,
)

PANEL_AREA_PX, BAR_HEIGHT, STRIP_HEIGHT = 480 * 360, 30, 22
# The change of log intensity that is drawn at full color.
FULL_SCALE = 0.04
HISTORY_S = 20
WATCHED_COLOR, IGNORED_COLOR = (90, 160, 255), (150, 150, 150)

type Rectangles = Sequence[float] | Sequence[Sequence[float]]


class TimelineView:
    """`watch` and `ignore` hold left, top, right and bottom of each rectangle, as fractions of the image."""

    def __init__(self, watch: Rectangles = (), ignore: Rectangles = ()) -> None:
        self._rectangles = [(corners, WATCHED_COLOR) for corners in np.reshape(watch, (-1, 2, 2))]
        self._rectangles += [(corners, IGNORED_COLOR) for corners in np.reshape(ignore, (-1, 2, 2))]
        self._transitions: deque[tuple[float, Status]] = deque()
        self._time_s = 0.0

    def add_status(self, time_s: float, status: Status) -> None:
        """Call it for every frame, drawn or not."""
        if time_s < self._time_s:
            self._transitions.clear()
        self._time_s = time_s
        if not self._transitions or self._transitions[-1][1] != status:
            self._transitions.append((time_s, status))
        while len(self._transitions) > 1 and self._transitions[1][0] < time_s - HISTORY_S:
            self._transitions.popleft()

    def draw_frame(
        self, image: Array | None, change: Array | None, position: Sequence[float] | None, reason: str
    ) -> Array:
        """8-bit RGB. `image` is linear, and `position` is the change's peak, as fractions of the image."""
        size = (
            compute_panel_size(4, 3) if image is None else compute_panel_size(image.shape[1], image.shape[0])
        )
        status = self._transitions[-1][1]
        panels = to_display_image(image, size), draw_change_image(change, FULL_SCALE, size)
        for panel in panels:
            for corners, color in self._rectangles:
                top_left, bottom_right = np.rint(corners * size).astype(int).tolist()
                cv2.rectangle(panel, top_left, bottom_right, color, 2)
            if position:
                center = np.multiply(position, size).astype(int).tolist()
                cv2.circle(panel, center, 24, STATUS_COLORS[status], 2, cv2.LINE_AA)
        width = 2 * size[0]
        top, bottom = (
            create_canvas(width, BAR_HEIGHT, STATUS_COLORS[status]),
            create_canvas(width, BAR_HEIGHT),
        )
        draw_text(top, f"{status}  {reason}", 8, BACKGROUND)
        draw_text(bottom, f"{HISTORY_S} s ago", 8, WALL)
        draw_text(
            bottom, f"change: blue darker, orange brighter, up to {FULL_SCALE:.0%}", size[0] - 120, WALL, 0.45
        )
        draw_text(bottom, "now", width - 44, WALL)
        return np.vstack([top, np.hstack(panels), self._draw_history(width), bottom])

    def _draw_history(self, width: int) -> Array:
        strip = create_canvas(width, STRIP_HEIGHT)
        for start_s, status in self._transitions:
            column = round(width * (1 + (start_s - self._time_s) / HISTORY_S))
            strip[4:, min(max(column, 0), width - 1) :] = STATUS_COLORS[status]
        return strip


def compute_panel_size(width: int, height: int) -> tuple[int, int]:
    """Even in both dimensions, as video encoders require."""
    scale = np.sqrt(PANEL_AREA_PX / (width * height)) / 2
    return 2 * round(width * scale), 2 * round(height * scale)
