"""Locates the board in an image with subpixel accuracy."""

from itertools import product

import cv2
import numpy as np
from scipy.optimize import least_squares

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_training.calibration.board import (
    BITS_PER_SQUARE,
    BOARD_OUTLINE,
    MARKED_SQUARES,
    ROW_COUNT,
    build_board_pattern,
    detect_markers,
)

# The resolution of the rendered board that is compared with the image.
TEXELS_PER_BIT, SUPERSAMPLING = 8, 3
# The maximum image width for the search, and the maximum board width for the fit, in pixels.
SEARCH_WIDTH, FIT_WIDTH = 640, 160
# Relative to the standard deviation of the board's pixels.
MAX_RESIDUAL = 0.2
NOT_FOUND_MESSAGE = "no board found: lay all of it flat and in view, nearer the camera, or print it larger"


def find_outline(image: Array, intrinsics: CameraIntrinsics) -> Array:
    """Return the pixels of `BOARD_OUTLINE` in an image of linear intensity."""
    initial_outline = _locate_by_markers(image)
    initial_outline = _locate_by_template(image) if initial_outline is None else initial_outline
    scale = min(FIT_WIDTH / np.ptp(initial_outline, axis=0).max(), 1)
    small = intrinsics.resize_to(
        *(max(round(side * scale), 1) for side in (intrinsics.width, intrinsics.height))
    )
    image = cv2.resize(image, (small.width, small.height), interpolation=cv2.INTER_AREA)
    outline = small.project(intrinsics.unproject(initial_outline))
    # The pixels that are compared depend on the outline, so they are chosen again after each fit.
    for blur in (1.5, 0.7, 0.7):
        outline, residual_std = _refine_outline(image, small, outline, blur)
    if residual_std > MAX_RESIDUAL:
        raise NlosError(NOT_FOUND_MESSAGE)
    return intrinsics.project(small.unproject(outline))


def _apply_homography(points: Array, homography: Array) -> Array:
    return cv2.perspectiveTransform(points.reshape(1, -1, 2).astype(float), homography).reshape(points.shape)


def _locate_by_markers(image: Array) -> Array | None:
    grey = (255 * image / (cv2.dilate(image, np.ones((31, 31))) + 1e-9)).clip(0, 255).astype(np.uint8)
    markers: dict[int, Array] = {}
    # Stretching upward undoes the floor's foreshortening.
    for scale in [(1, 1), (1, 2), (2, 2), (2, 4)]:
        if len(markers) < len(MARKED_SQUARES):
            stretched = cv2.resize(grey, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_CUBIC)
            markers |= {
                marker: (quad + 0.5) / scale - 0.5 for marker, quad in detect_markers(stretched).items()
            }
    if len(markers) < 3:
        return None
    clockwise = 0.5 + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (0.5 - 1 / BITS_PER_SQUARE)
    printed = np.concatenate([clockwise + MARKED_SQUARES[marker][::-1] for marker in markers])
    homography = cv2.findHomography(
        printed * (1, -1) + (0, ROW_COUNT), np.concatenate(list(markers.values()))
    )[0]
    return _apply_homography(BOARD_OUTLINE, homography)


def _locate_by_template(image: Array) -> Array:
    """Locate a board whose markers are unreadable, by matching its projections in an upright camera."""
    scale = min(SEARCH_WIDTH / image.shape[1], 1) / 2
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    best, outline = -np.inf, BOARD_OUTLINE
    for width, aspect, shear in product(
        np.geomspace(14, 64, 11), np.geomspace(0.35, 1.1, 7), np.arange(-3, 4) / 6
    ):
        height = width * aspect
        shape = np.array([(width, height), (width + shear * height, 0), (shear * height, 0), (0, height)])
        shape += 1 - shape.min(0)
        size = np.ceil(shape.max(0)).astype(int) + 2
        if height < 7 or (size > small.shape[::-1]).any():
            continue
        template = _render_board(
            _apply_homography(_build_sample_grid(np.zeros(2, int), size), _fit_board_homography(shape)), 0.3
        )
        _, match, _, location = cv2.minMaxLoc(cv2.matchTemplate(small, template, cv2.TM_CCOEFF_NORMED))
        if match > best:
            best, outline = match, shape + location
    return np.asarray((outline + 0.5) / scale - 0.5)


def _fit_board_homography(outline: Array) -> Array:
    return np.asarray(cv2.findHomography(outline, BOARD_OUTLINE)[0])


def _build_sample_grid(low: Array, high: Array) -> Array:
    """Return `SUPERSAMPLING`² sample positions for each pixel of a box."""
    axes = [
        (np.arange(a * SUPERSAMPLING, b * SUPERSAMPLING) + 0.5) / SUPERSAMPLING - 0.5
        for a, b in zip(low, high, strict=True)
    ]
    return np.stack(np.meshgrid(*axes), -1)


TEXTURE = cv2.GaussianBlur(
    np.pad(build_board_pattern(), 1, constant_values=1).repeat(TEXELS_PER_BIT, 0).repeat(TEXELS_PER_BIT, 1),
    (0, 0),
    TEXELS_PER_BIT / 6,
)


def _render_board(board_points: Array, blur: float) -> Array:
    """Render the board on white paper, given each sample's board coordinates."""
    location = (
        (board_points * (1, -1) + (0, ROW_COUNT)) * BITS_PER_SQUARE * TEXELS_PER_BIT + TEXELS_PER_BIT - 0.5
    ).astype(np.float32)
    fine = cv2.remap(
        TEXTURE, location[..., 0], location[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    fine = cv2.GaussianBlur(fine, (8 * SUPERSAMPLING + 1,) * 2, blur * SUPERSAMPLING)
    return cv2.resize(fine, None, fx=1 / SUPERSAMPLING, fy=1 / SUPERSAMPLING, interpolation=cv2.INTER_AREA)


def _refine_outline(
    image: Array, intrinsics: CameraIntrinsics, outline: Array, blur: float
) -> tuple[Array, float]:
    """Fit the outline, blur and shading of the rendered board to `image`."""
    if not ((outline >= 0) & (outline < (intrinsics.width, intrinsics.height))).all():
        raise NlosError(NOT_FOUND_MESSAGE)
    low = np.maximum(outline.min(0).astype(int) - 4, 0)
    high = np.minimum(outline.max(0).astype(int) + 5, (intrinsics.width, intrinsics.height))
    rays = intrinsics.unproject(_build_sample_grid(low, high))[..., :2]

    def map_to_board(corners: Array) -> Array:
        return _apply_homography(
            rays, _fit_board_homography(intrinsics.unproject(corners.reshape(4, 2))[:, :2])
        )

    # The floor beyond the paper is unknown, so only the board itself is compared.
    centres = map_to_board(outline)[SUPERSAMPLING // 2 :: SUPERSAMPLING, SUPERSAMPLING // 2 :: SUPERSAMPLING]
    inside = ((centres > 0) & (centres < BOARD_OUTLINE[2])).all(-1)
    measured = image[low[1] : high[1], low[0] : high[0]][inside].astype(float)
    if measured.size < 100 or not measured.std():
        raise NlosError(NOT_FOUND_MESSAGE)
    measured /= measured.std()
    x, y = centres[inside].T
    shading = np.c_[np.ones_like(x), x, y, x * x, x * y, y * y]

    def compute_residuals(values: Array) -> Array:
        rendered = _render_board(map_to_board(values[:8]), abs(values[8]) + 0.05)[inside]
        basis = np.c_[shading * rendered[:, None], shading[:, :3]]
        return np.asarray(basis @ np.linalg.lstsq(basis, measured, rcond=None)[0] - measured)

    def compute_jacobian(values: Array) -> Array:
        # Steps well above the rounding of OpenCV's interpolation.
        return np.column_stack(
            [
                (compute_residuals(values + step) - compute_residuals(values - step)) / 0.1
                for step in 0.05 * np.eye(9)
            ]
        )

    result = least_squares(
        compute_residuals, np.append(outline, blur), compute_jacobian, ftol=1e-3, max_nfev=12
    )
    return result.x[:8].reshape(4, 2), float(result.fun.std())
