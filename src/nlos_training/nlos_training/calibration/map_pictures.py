"""Images of a map model, on which the user checks its walls and blind spots."""

from collections.abc import Iterator
from itertools import batched

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.blind_spots import CELL_SIZE_M, MAX_WALK_M, BlindSpot
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.inputs.maps import FREE, OCCUPIED, OccupancyMap
from nlos_perception.trained.building import Building

type Colour = tuple[int, int, int]

# BGR, from a palette for colour-blind readers.
WALL, FRONTIER, APPROACH = (40, 40, 40), (167, 121, 204), (178, 114, 0)
HIDDEN, EXCLUDED, UNEXPLORED, WHITE = (90, 190, 250), (190, 225, 160), (225, 225, 225), (255, 255, 255)
LEGEND = {"wall": WALL, "end of the map": FRONTIER, "edge": APPROACH, "hidden": HIDDEN, "excluded": EXCLUDED}
PIXELS_PER_METRE, MAX_OVERVIEW_SIZE, MIN_OVERVIEW_WIDTH = 40, 4000, 640
# The overview shows this depth of each blind spot, since whole ones overlap.
OVERVIEW_DEPTH_M = 1.0
PANEL_SIZE, COLUMN_COUNT, ROW_COUNT = 300, 6, 6


class MapCanvas:
    """The part of a map from `lower` to `upper`, with y up and `scale` pixels per metre."""

    def __init__(
        self, grid: OccupancyMap, background: Array, lower: Array, upper: Array, scale: float
    ) -> None:
        self._top_left, self._scale = np.array([lower[0], upper[1]]), scale
        step, (x, y) = 1 / (scale * grid.resolution), grid.to_pixels(self._top_left)
        size = np.ceil((upper - lower) * scale - 1e-6).astype(int).tolist()
        warp, flags = np.array([[step, 0, x], [0, -step, y]]), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        self.pixels: Array = cv2.warpAffine(background, warp, size, flags=flags, borderValue=UNEXPLORED)

    def to_pixels(self, points: Array) -> Array:
        pixels: Array = np.rint((points - self._top_left) * [self._scale, -self._scale])
        return pixels.astype(np.int32)

    def draw_cells(self, centres: Array) -> None:
        corners = self.to_pixels(centres[:, None] + np.array([[-0.5], [0.5]]) * CELL_SIZE_M)
        for lower, upper in corners.tolist():
            cv2.rectangle(self.pixels, lower, upper, HIDDEN, -1)

    def draw_lines(self, segments: Array, colour: Colour, width: int = 1) -> None:
        cv2.polylines(self.pixels, list(self.to_pixels(segments)), False, colour, width, cv2.LINE_AA)

    def draw_walls(self, plan: FloorPlan) -> None:
        self.draw_lines(plan.walls[~plan.solid], FRONTIER)
        self.draw_lines(plan.walls[plan.solid], WALL, 2)

    def draw_edge(self, spot: BlindSpot) -> None:
        tip = spot.edge - 0.25 * spot.inward
        start, end, edge = self.to_pixels(np.array([tip - spot.heading, tip, spot.edge])).tolist()
        if not _is_pillar(spot):
            cv2.arrowedLine(self.pixels, start, end, APPROACH, 2, cv2.LINE_AA, tipLength=0.25)
        cv2.circle(self.pixels, edge, 3, APPROACH, -1, cv2.LINE_AA)


def draw_overview(building: Building) -> Array:
    """Draw the whole map with a coordinate grid. A pillar gets its number only, without arrows or cells."""
    lower, upper = building.plan.walls.min((0, 1)) - 1.5, building.plan.walls.max((0, 1)) + 1.5
    size = upper - lower
    scale = min(max(PIXELS_PER_METRE, MIN_OVERVIEW_WIDTH / size[0]), MAX_OVERVIEW_SIZE / size.max())
    canvas = MapCanvas(building.occupancy_map, _draw_background(building), lower, upper, scale)
    spots = building.blind_spots.spots
    for spot in spots:
        if not _is_pillar(spot):
            canvas.draw_cells(spot.points[(spot.points - spot.edge) @ spot.inward < OVERVIEW_DEPTH_M])
    spacing_m = 5 * max(round(PIXELS_PER_METRE / scale), 1)
    for axis, axis_name in enumerate("xy"):
        for value in range(int(np.ceil(lower[axis] / spacing_m)) * spacing_m, int(upper[axis]), spacing_m):
            line = np.array([lower, upper])
            line[:, axis] = value
            canvas.draw_lines(line[None], (200, 200, 200))
            _draw_text(canvas.pixels, f"{axis_name} {value}", *canvas.to_pixels(line[0]))
    canvas.draw_walls(building.plan)
    for spot in spots:
        canvas.draw_edge(spot)
    labels = {s.name.removesuffix("-left").removesuffix("-right").removesuffix("-pillar"): s for s in spots}
    for label, spot in labels.items():
        _draw_text(canvas.pixels, label, *canvas.to_pixels(spot.edge))
    return _add_legend(canvas.pixels)


def draw_pages(building: Building) -> Iterator[Array]:
    """Yield pages with a panel for each blind spot, except those of pillars."""
    background = _draw_background(building)
    spots = [spot for spot in building.blind_spots.spots if not _is_pillar(spot)]
    for page_spots in batched(spots, COLUMN_COUNT * ROW_COUNT):
        panels = [_draw_panel(building, background, spot) for spot in page_spots]
        panels += [np.full_like(panels[0], 255)] * (-len(panels) % COLUMN_COUNT)
        yield _add_legend(np.vstack([np.hstack(row) for row in batched(panels, COLUMN_COUNT)]))


def _is_pillar(spot: BlindSpot) -> bool:
    return spot.name.endswith("-pillar")


def _draw_panel(building: Building, background: Array, spot: BlindSpot) -> Array:
    radius = MAX_WALK_M + 1
    bounds = spot.edge - radius, spot.edge + radius
    canvas = MapCanvas(building.occupancy_map, background, *bounds, PANEL_SIZE / (2 * radius))
    canvas.draw_cells(spot.points)
    canvas.draw_walls(building.plan.select_near(spot.edge, 1.5 * radius))
    canvas.draw_edge(spot)
    _draw_text(canvas.pixels, f"{spot.name}  [{spot.edge[0]:.2f}, {spot.edge[1]:.2f}]", 2, 22)
    return cv2.rectangle(canvas.pixels, (0, 0), (PANEL_SIZE - 1, PANEL_SIZE - 1), WALL)


def _draw_background(building: Building) -> Array:
    cells = building.occupancy_map.cells
    classes = np.select([cells == OCCUPIED, building.excluded, cells == FREE], [1, 2, 3])
    return np.array([UNEXPLORED, (150, 150, 150), EXCLUDED, WHITE], np.uint8).take(classes, 0)


def _draw_text(pixels: Array, text: str, x: int, y: int) -> int:
    """Draw `text` on white, above and to the right of (`x`, `y`). Return its width."""
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    x, y = int(x) + 5, int(y) - 5
    cv2.rectangle(pixels, (x - 1, y - height), (x + width, y + 2), WHITE, -1)
    cv2.putText(pixels, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, WALL, 1, cv2.LINE_AA)
    return int(width)


def _add_legend(pixels: Array) -> Array:
    legend, x = np.full((30, pixels.shape[1], 3), 255, np.uint8), 8
    for text, colour in LEGEND.items():
        legend[8:22, x : x + 14] = colour
        x += 40 + _draw_text(legend, text, x + 15, 25)
    return np.vstack([legend, pixels])
