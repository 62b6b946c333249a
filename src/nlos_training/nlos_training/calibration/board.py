"""The ChArUco board: its pattern, its markers and its PDF.

Board coordinates count squares from the marked corner, along the printed x and y arrows.
"""

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure

from nlos_perception.arrays import Array

# The squares are few and large, because the floor is viewed from a distance and at a grazing angle.
COLUMN_COUNT, ROW_COUNT = 4, 3
BOARD_OUTLINE = np.array([(0, 0), (COLUMN_COUNT, 0), (COLUMN_COUNT, ROW_COUNT), (0, ROW_COUNT)], float)
# A marker is 6×6 bits including its border, with a white margin of one bit.
BITS_PER_SQUARE = 8
MARKED_SQUARES = [
    (row, column) for row in range(ROW_COUNT) for column in range(COLUMN_COUNT) if (row + column) % 2
]
PAPERS_MM = {"a4": (297, 210), "a3": (420, 297), "a2": (594, 420), "a1": (841, 594), "a0": (1189, 841)}
PAPERS_MM |= {"letter": (279, 216), "tabloid": (432, 279)}

# Ubuntu 24.04 has OpenCV 4.6, where these functions have their older names.
aruco: Any = cv2.aruco
DICTIONARY = aruco.getPredefinedDictionary(aruco.DICT_4X4_50)
_draw_marker = getattr(aruco, "generateImageMarker", None) or aruco.drawMarker


def detect_markers(grey: Array) -> dict[int, Array]:
    """Return each marker's corner pixels, clockwise from its printed top left."""
    if hasattr(aruco, "ArucoDetector"):
        corners, ids, _ = aruco.ArucoDetector(DICTIONARY).detectMarkers(grey)
    else:
        corners, ids, _ = aruco.detectMarkers(grey, DICTIONARY)
    markers = zip([] if ids is None else ids.ravel(), corners, strict=True)
    return {int(marker): quad.reshape(4, 2) for marker, quad in markers if marker < len(MARKED_SQUARES)}


def build_board_pattern() -> Array:
    """Return the board's bits as printed, 0 for black and 1 for white; x runs right and y up."""
    cells = np.zeros((ROW_COUNT * BITS_PER_SQUARE, COLUMN_COUNT * BITS_PER_SQUARE), np.float32)
    for marker, (row, column) in enumerate(MARKED_SQUARES):
        square = np.pad(_draw_marker(DICTIONARY, marker, BITS_PER_SQUARE - 2) > 0, 1, constant_values=True)
        cells[
            row * BITS_PER_SQUARE : (row + 1) * BITS_PER_SQUARE,
            column * BITS_PER_SQUARE : (column + 1) * BITS_PER_SQUARE,
        ] = square
    return cells


def write_pdf(path: Path, paper: str) -> float:
    """Write the board for a paper size. Returns the side of a square in metres, when printed at 100%."""
    width, height = PAPERS_MM[paper]
    square = int(min(width / COLUMN_COUNT, height / ROW_COUNT) * 0.8)
    left, bottom = (width - COLUMN_COUNT * square) / 2, (height - ROW_COUNT * square) / 2
    figure = Figure(figsize=(width / 25.4, height / 25.4))
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
    page.set_axis_off()
    extent = (left, left + COLUMN_COUNT * square, bottom, bottom + ROW_COUNT * square)
    page.imshow(
        build_board_pattern().repeat(32, 0).repeat(32, 1), "gray", extent=extent, interpolation="none"
    )
    page.set(xlim=(0, width), ylim=(0, height))
    margin = square / 4
    style: dict[str, Any] = {"fontsize": height / 26, "color": "0.35", "va": "center"}
    page.text(left, bottom - margin, "↑ measure to this corner        x, toward the far wall →", **style)
    page.text(left - margin, bottom, "y, to the left →", rotation=90, rotation_mode="anchor", **style)
    note = f"Squares are {square} mm at 100%. Measure one, and give it in metres as --square."
    page.text(left, height - bottom + margin, note, **style)
    # Render in memory, because matplotlib masks the `OSError` of a full disk with another exception.
    figure.savefig(content := io.BytesIO(), format="pdf")
    path.write_bytes(content.getvalue())
    return square / 1000
