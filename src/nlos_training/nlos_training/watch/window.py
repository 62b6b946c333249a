"""The window of `nlos watch`, in which regions are marked with the mouse."""

import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.registration.blocks import Region
from nlos_perception.visualization.timeline import BAR_HEIGHT, STRIP_HEIGHT

# Drawing at this interval leaves time to process every frame.
REDRAW_INTERVAL_S = 1 / 15
# A drag below this fraction of the image's width or height is a click.
MIN_DRAG_FRACTION = 0.02


class Window:
    def __init__(self, figure: Any) -> None:
        self.marked_regions: list[tuple[str, Region]] = []  # "watch" or "ignore", and the region
        self._figure = figure
        self._image_artist: Any = None
        self._drag_start = np.zeros(2)
        self._start_time_s: float | None = None
        self._draw_time_s = -np.inf
        self._is_open = True
        figure.canvas.mpl_connect("close_event", lambda _: setattr(self, "_is_open", False))
        figure.canvas.mpl_connect("button_press_event", self._start_drag)
        figure.canvas.mpl_connect("button_release_event", self._end_drag)

    @classmethod
    def open(cls) -> Self | None:
        """Return None if there is no display."""
        from matplotlib import pyplot

        with pyplot.rc_context({"toolbar": "none"}):
            figure = pyplot.figure("nlos watch: drag left to watch a region, right to ignore one")
        return cls(figure) if figure.canvas.required_interactive_framework else None

    def wait_until(self, playback_time_s: float) -> None:
        self._start_time_s = self._start_time_s or time.monotonic() - playback_time_s
        time.sleep(max(self._start_time_s + playback_time_s - time.monotonic(), 0))

    def show_view(self, draw_view: Callable[[], Array]) -> bool:
        """Redraw if REDRAW_INTERVAL_S has elapsed. Returns whether the window is still open."""
        if time.monotonic() - self._draw_time_s < REDRAW_INTERVAL_S:
            return self._is_open
        view = draw_view()
        if self._image_artist is None or self._image_artist.get_size() != view.shape[:2]:
            self._figure.clear()
            self._figure.set_size_inches(np.divide(view.shape[1::-1], self._figure.dpi))
            axes = self._figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._image_artist = axes.imshow(view, interpolation="nearest")
            self._figure.show()
        self._image_artist.set_data(view)
        self._figure.canvas.draw_idle()
        self._figure.canvas.flush_events()
        self._draw_time_s = time.monotonic()
        return self._is_open

    def _get_pointer_position(self, event: Any) -> Array:
        """In panel widths and heights, from the top left corner of the left panel."""
        height, width = self._image_artist.get_size()
        x, y = self._image_artist.axes.transData.inverted().transform((event.x, event.y))
        return np.array([2 * x / width, (y - BAR_HEIGHT) / (height - 2 * BAR_HEIGHT - STRIP_HEIGHT)])

    def _start_drag(self, event: Any) -> None:
        self._drag_start = self._get_pointer_position(event)

    def _end_drag(self, event: Any) -> None:
        panel_offset = int(self._drag_start[0] >= 1), 0
        corners = (np.array([self._drag_start, self._get_pointer_position(event)]) - panel_offset).clip(0, 1)
        (left, top), (right, bottom) = np.sort(corners, 0).round(2).tolist()
        if min(right - left, bottom - top) >= MIN_DRAG_FRACTION:
            self.marked_regions.append(
                ("watch" if event.button == 1 else "ignore", (left, top, right, bottom))
            )
