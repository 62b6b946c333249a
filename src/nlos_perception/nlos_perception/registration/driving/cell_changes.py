"""Averages the change of log intensity between two aligned frames over each cell."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import csc_array

from nlos_perception.arrays import Array, compute_upper_median
from nlos_perception.registration.driving.alignment import Alignment
from nlos_perception.registration.driving.pinhole import (
    PinholeCamera,
    PinholeImage,
    apply_high_pass,
    compute_gradients,
    sample_image,
)
from nlos_perception.registration.driving.surfaces import FLOOR_LABEL_COUNT, Surfaces

# A pixel's weight halves at this gradient of log intensity per pixel, and at this local residual.
HALF_WEIGHT_GRADIENT, HALF_WEIGHT_RESIDUAL, MIN_WEIGHT = 0.06, 0.012, 0.03
INVALID_STEEPNESS = 10.0
# Variances in square pixels: a working image's blur, and what interpolation adds.
BLUR_VARIANCE, INTERPOLATION_VARIANCE = 0.34, 0.04
# A surface is occluded in the earlier frame if something there is nearer by this factor.
OCCLUSION_RATIO = 1.15
SILHOUETTE_MARGIN_PX = 2
MIN_CELL_PIXELS, MAX_CELL_COUNT = 3.0, 200
MAX_SQUARED_RADIUS = 10.0  # bounds the unused pixels that warp far outside the image
MIN_WALL_HEIGHT_M = 0.2
ROW_BIN_COUNT = 120


@dataclass(frozen=True, eq=False)
class View:
    time_s: float
    odometry_pose: Array  # 4 × 4 optical frame
    image: PinholeImage
    surfaces: Surfaces


def find_usable_pixels(camera: PinholeCamera, earlier: View, view: View, motion: Array) -> Array:
    """Mask the pixels whose surface is known and, by the plan, visible in both views."""
    surfaces = view.surfaces
    points = np.tensordot(motion[:3, :3].astype(np.float32), camera.rays[0], 1)
    points += motion[:3, 3, None, None].astype(np.float32) * surfaces.inverse_depth
    nearest = cv2.dilate(earlier.surfaces.inverse_depth, np.ones((1, 2 * SILHOUETTE_MARGIN_PX + 1), np.uint8))
    occluder_inverse_depth = sample_image(nearest, camera.project_points(points))
    is_visible = occluder_inverse_depth * points[2] < OCCLUSION_RATIO * surfaces.inverse_depth
    is_visible &= ~surfaces.find_silhouettes(SILHOUETTE_MARGIN_PX)
    return np.asarray(is_visible & surfaces.is_known & view.image.is_valid)


def measure_cells(
    camera: PinholeCamera, earlier: View, view: View, alignment: Alignment, is_usable: Array
) -> dict[str, Array]:
    """Return the fields of a `CellObservation` for n cells, and these covariates:

    - `pixel_count`: the sum of the pixels' weights; `coverage`: that over the cell's area.
    - `rays`, `earlier_rays`: n × 2 normalized image coordinates; `pixels`: fractions of the image size.
    - `radial_changes`: 3 × n, the change of the 2nd, 4th and 6th power of the distance from the optical axis.
    - `gradients`: n × 2, of log intensity by `rays`; `steepness`: their mean magnitude per pixel.
    - `residual_energy`: the mean square of the high-passed change.
    - `error_patterns`: k × n changes that the remaining error of the camera's motion may cause.
    - `row_fractions`: (present, earlier) × n × `ROW_BIN_COUNT`, each cell's histogram over the sensor's rows.
    """
    image, surfaces, source_pixels = view.image, view.surfaces, alignment.source_pixels
    difference = image.pyramid[0] - sample_image(earlier.image.fine, 2 * source_pixels)
    difference += _compute_blur_difference(image, source_pixels)
    earlier_steepness = np.where(
        earlier.image.is_valid, earlier.image.steepness, np.float32(INVALID_STEEPNESS)
    )
    steepness = np.maximum(image.steepness, sample_image(earlier_steepness, source_pixels, INVALID_STEEPNESS))
    residual_energy = cv2.blur(np.square(apply_high_pass(difference)), (3, 3))
    noise_energy = max(
        4 * float(compute_upper_median(residual_energy[::4, ::4].ravel())), HALF_WEIGHT_RESIDUAL**2
    )
    weights = is_usable / (
        1 + np.square(np.square(steepness / HALF_WEIGHT_GRADIENT)) + np.square(residual_energy / noise_energy)
    )
    weights = (weights * (weights > MIN_WEIGHT)).ravel()

    labels = surfaces.label_cells().ravel()
    totals = np.bincount(labels, weights)
    cells = np.sort(np.argsort(-totals)[: min(np.count_nonzero(totals > MIN_CELL_PIXELS), MAX_CELL_COUNT)])
    summation = csc_array((weights, labels, np.arange(len(labels) + 1)), (len(totals), len(labels)))

    def average_pixels(*layers: Array) -> Array:
        return np.asarray([(summation @ layer.ravel())[cells] / totals[cells] for layer in layers])

    def count_rows(sensor_rows: Array) -> Array:
        bins = (
            (sensor_rows.ravel() * (ROW_BIN_COUNT / camera.shape[0]))
            .astype(np.intp)
            .clip(0, ROW_BIN_COUNT - 1)
        )
        histograms = np.bincount(labels * ROW_BIN_COUNT + bins, weights, len(totals) * ROW_BIN_COUNT)
        return np.asarray(histograms.reshape(-1, ROW_BIN_COUNT)[cells] / totals[cells, None], np.float32)

    change, squared_change, inverse_depth = average_pixels(
        difference, np.square(difference), surfaces.inverse_depth
    )
    rays, is_floor = (
        np.vstack([average_pixels(*camera.rays[0][:2]), np.ones(len(cells))]),
        cells < FLOOR_LABEL_COUNT,
    )
    gradients = average_pixels(*image.gradients[0]) * camera.focal_length
    wall_normals = average_pixels(*surfaces.wall_normals.T.astype(np.float32).take(surfaces.ray_index, 1))
    sensor_rows = camera.source_pixels[1]
    earlier_rays = (
        source_pixels - np.array(camera.principal_point, np.float32)[:, None, None]
    ) / camera.focal_length
    radii, earlier_radii = (
        np.minimum(x * x + y * y, MAX_SQUARED_RADIUS) for x, y in (camera.rays[0][:2], earlier_rays)
    )
    radial_changes = (
        radii - earlier_radii,
        radii**2 - earlier_radii**2,
        radii**2 * radii - earlier_radii**2 * earlier_radii,
    )
    return {
        "log_intensity": average_pixels(image.pyramid[0])[0],
        "change": change,
        "variance": np.maximum(squared_change - change**2, 0) / totals[cells],
        "positions": (surfaces.pose[:3, :3] @ rays / inverse_depth).T + surfaces.pose[:3, 3],
        "normals": np.vstack([wall_normals * ~is_floor, is_floor]).T,
        "pixel_count": totals[cells],
        "coverage": totals[cells] / np.bincount(labels)[cells],
        "rays": rays[:2].T,
        "earlier_rays": average_pixels(*earlier_rays).T,
        "radial_changes": average_pixels(*radial_changes),
        "pixels": (rays[:2].T * camera.focal_length + camera.principal_point) / camera.shape[::-1],
        "gradients": gradients.T,
        "steepness": average_pixels(steepness)[0],
        "residual_energy": average_pixels(residual_energy)[0].clip(0),
        "error_patterns": alignment.compute_error_patterns(rays, inverse_depth, gradients),
        "row_fractions": np.array(
            [count_rows(sensor_rows), count_rows(sample_image(sensor_rows, source_pixels))]
        ),
    }


def measure_sightlines(view: View) -> Array:
    """Return x, y and the mean log intensity of the wall at the end of each ray of the fan that shows one."""
    surfaces = view.surfaces
    is_wall = (surfaces.is_known & (surfaces.heights_m > MIN_WALL_HEIGHT_M) & view.image.is_valid)[::3]
    rays = surfaces.ray_index[::3][is_wall]
    counts = np.bincount(rays, minlength=len(surfaces.ranges_m))
    sums = np.bincount(rays, view.image.pyramid[0][::3][is_wall], len(counts))
    ends = surfaces.pose[:2, 3] + surfaces.directions * surfaces.ranges_m[:, None]
    return np.asarray(np.column_stack([ends, sums / np.maximum(counts, 1)])[counts > 0])


def _compute_blur_difference(image: PinholeImage, source_pixels: Array) -> Array:
    """What the log intensity of `image` gains when it is blurred like the magnified earlier image.

    Blur of covariance C adds trace(C H) / 2, where H is the curvature. Without this every edge has a halo.
    """
    (a, b), (c, d) = map(compute_gradients, source_pixels)  # the warp's Jacobian J
    # In the present image, the earlier image's blur has the covariance inverse(JᵀJ).
    scale = (BLUR_VARIANCE + INTERPOLATION_VARIANCE) / np.square((a * d - b * c).clip(0.4, 2))
    xx, yy, xy = ((scale * term).clip(-1, 1) for term in (b * b + d * d, a * a + c * c, -a * b - c * d))
    curvature_xx, curvature_yy, curvature_xy = image.compute_curvatures()
    return np.asarray(
        ((xx - BLUR_VARIANCE) * curvature_xx + (yy - BLUR_VARIANCE) * curvature_yy) / 2 + xy * curvature_xy
    )
