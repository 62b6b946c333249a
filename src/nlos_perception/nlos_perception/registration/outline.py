"""Verifies that an image shows the corner of the site file.

Five edges should be visible. Measurement errors displace them slightly and in correlated ways; each kind of
mistake displaces them further. The hypothesis with the lowest cost, −2 log(probability), is selected.
"""

from functools import lru_cache
from itertools import compress, product
from typing import NamedTuple

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.registration.lines import SearchStrip
from nlos_perception.registration.working_image import READ_NOISE_LEVEL, WorkingImage

# Standard deviations of measurement errors. The first two are fractions of the measured value.
WIDTH_STD, FLOOR_POINT_STD = 0.02, 0.01
CLICK_STD_RAD, AIM_STD_RAD = 0.0015, 0.003
LINE_STD_PX = (0.5, 0.8)  # of a line's offset and tilt
# A rotation since calibration that registration still corrects.
TOLERATED_ROTATION_STD_RAD = 0.008
# The top of a skirting board may be all that shows of an edge. Its height, as a fraction of the ceiling's.
SKIRTING_HEIGHT, SKIRTING_HEIGHT_STD = 0.035, 0.012
MIN_DOOR_HEIGHT_M = 1.95
# Prior costs. Furniture and tiles can pass for a wall, so a wrong width needs more evidence.
MISSING_EDGE_COST, MISTAKE_COST, WRONG_WIDTH_COST = 5.0, 4.0, 6.0
# Per edge: the margin over the hypothesis of no corner, and the cost of a perfect fit.
RECOGNITION_MARGIN, PERFECT_FIT_COST = 5.0, 2 * np.log(2 * np.pi * np.prod(LINE_STD_PX))

UNRECOGNIZED_MESSAGE = "the corner's edges are not where the site file says"
MOVED_MESSAGE = "the floor points are off, or the camera has moved since they were taken"
WIDTHS = ("hidden_width", "approach_width")
HORIZONTAL_FLIP = 1
# Codes of `cv2.flip`.
FLIP_CODES = {
    "the picture is upside down": -1,
    "the picture is mirrored left to right": HORIZONTAL_FLIP,
    "the picture is mirrored top to bottom": 0,
}


class Edges(NamedTuple):
    """Visible intersections of two surfaces."""

    ends: Array  # edges × 2 × 3
    max_displacements: Array  # edges × 3: each is searched this far in both directions


class OutlineFit(NamedTuple):
    cost: float
    error_message: str  # empty if the image matches the site
    has_all_edges: bool
    # If it matches: for each of `WIDTHS`, the correction in metres and its standard deviation.
    widths: tuple[tuple[float, float], ...] = ()


def diagnose_site_mismatch(image: WorkingImage, corner: Corner, camera: Camera) -> str:
    """Return the likeliest reason why `image` does not show `corner`, or "". `camera` is at working size."""
    if not (np.isfinite(camera.pose).all() and camera.position[2] > 0):
        return UNRECOGNIZED_MESSAGE
    outline = _get_outline(corner, camera.intrinsics, camera.pose.astype(float).tobytes())
    log_image = np.log(image.fine + np.float32(READ_NOISE_LEVEL))
    best = outline.fit_image(log_image)
    for message, flip_code in FLIP_CODES.items():
        # A corridor is nearly its own mirror image, so that flip is tried even after a complete match.
        if best.has_all_edges and not best.error_message and flip_code != HORIZONTAL_FLIP:
            continue
        flipped = outline.fit_image(cv2.flip(log_image, flip_code))
        if not flipped.error_message:
            best = min(best, OutlineFit(flipped.cost + MISTAKE_COST, message, flipped.has_all_edges))
    return best.error_message


@lru_cache(maxsize=1)
def _get_outline(corner: Corner, intrinsics: CameraIntrinsics, pose_bytes: bytes) -> "Outline":
    return Outline(corner, Camera(intrinsics, np.frombuffer(pose_bytes).reshape(4, 4)))


class Outline:
    """The expected edges in a camera's image, and a Gaussian over their offsets for each hypothesis."""

    def __init__(self, corner: Corner, camera: Camera, width_std: float = WIDTH_STD) -> None:
        intrinsics, width = camera.intrinsics, corner.width
        doubled = {key: 2 * getattr(intrinsics, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
        fine_camera = Camera(intrinsics.model_copy(update=doubled), camera.pose)
        strips = [
            SearchStrip.from_edge(*edge, fine_camera) for edge in zip(*_select_edges(corner), strict=True)
        ]
        self._strips = [strip for strip in strips if strip]
        line_jacobians = [
            _compute_line_jacobian(strip, edge_jacobian, camera.position)
            for strip, edge_jacobian in zip(strips, _compute_edge_jacobians(corner), strict=True)
            if strip
        ]
        # Columns of derivatives of the lines' offsets and tilts.
        jacobian = np.reshape(line_jacobians, (-1, 9))
        by_pose, by_rotation = jacobian[:, :6], jacobian[:, 3:6]
        by_far_wall, by_side_wall, by_skirting = jacobian[:, 6:].T[..., None]

        calibration_errors = by_pose @ _compute_pose_errors(corner, camera.position)
        line_errors = np.diag(np.tile(LINE_STD_PX, len(line_jacobians)))
        self._width_std_m = width_std * width
        self._width_errors = self._width_std_m * np.hstack([by_far_wall, by_side_wall])
        base_covariance = _to_covariance(
            calibration_errors, AIM_STD_RAD * by_rotation, self._width_errors, line_errors
        )

        # Each hypothesis is an error message, a prior cost, and the mean and extra covariance of the lines.
        zero = 0 * by_far_wall
        hypotheses = [
            ("", 0.0, zero, 0 * base_covariance),
            ("", MISTAKE_COST / 2, zero, _to_covariance(TOLERATED_ROTATION_STD_RAD * by_rotation)),
            (MOVED_MESSAGE, MISTAKE_COST, zero, _to_covariance(5 * calibration_errors)),
            (
                MOVED_MESSAGE,
                WRONG_WIDTH_COST,
                zero,
                _to_covariance(5 * TOLERATED_ROTATION_STD_RAD * by_rotation),
            ),
        ]
        # A wrong hidden_width does not move the far wall's end exactly in proportion.
        far_end_error = 0.08 * width * by_far_wall * (by_side_wall != 0)
        for message, cost, mean, extra_error in [
            (
                "hidden_width does not fit the picture",
                WRONG_WIDTH_COST,
                0.5 * width * by_far_wall,
                far_end_error,
            ),
            ("approach_width does not fit the picture", WRONG_WIDTH_COST, 0.5 * width * by_side_wall, zero),
            (MOVED_MESSAGE, MISTAKE_COST, 0.12 * width * by_pose[:, :1], zero),
            (MOVED_MESSAGE, MISTAKE_COST, 0.12 * width * by_pose[:, 1:2], 0.08 * width * by_pose[:, :1]),
        ]:
            covariance = _to_covariance(0.35 * mean, extra_error)
            hypotheses += [(message, cost, sign * mean, covariance) for sign in (1, -1)]
        # Skirting boards on no wall, on all walls, or on the far wall only.
        boards = corner.ceiling_height * np.array([zero, by_skirting, by_skirting * (by_far_wall != 0)])
        combined = [
            (
                message,
                cost,
                (mean + SKIRTING_HEIGHT * board).T,
                base_covariance + covariance + _to_covariance(SKIRTING_HEIGHT_STD * board),
            )
            for (message, cost, mean, covariance), board in product(hypotheses, boards)
        ]
        self._messages, self._prior_costs, self._means, self._covariances = map(
            np.array, zip(*combined, strict=True)
        )

    def fit_image(self, log_image: Array) -> OutlineFit:
        """Return the best hypothesis, over all assignments of candidate lines to edges."""
        candidates = [strip.find_lines(log_image) for strip in self._strips]
        min_costs = np.array([2 * np.log(density).min(initial=np.inf) for _, density in candidates])
        best = OutlineFit(
            (MISSING_EDGE_COST - RECOGNITION_MARGIN) * len(candidates), UNRECOGNIZED_MESSAGE, False
        )
        for is_matched in product(*([True, False] if len(lines) else [False] for lines, _ in candidates)):
            missing_cost = MISSING_EDGE_COST * is_matched.count(False)
            lower_bound = missing_cost + (min_costs[list(is_matched)] + PERFECT_FIT_COST).sum()
            if 2 * sum(is_matched) <= len(is_matched) or lower_bound > best.cost:
                continue
            matched = list(compress(candidates, is_matched))
            choices = np.indices([len(lines) for lines, _ in matched]).reshape(len(matched), -1)
            measured = np.hstack([lines[choice] for (lines, _), choice in zip(matched, choices, strict=True)])
            clutter = sum(
                np.log(density)[choice] for (_, density), choice in zip(matched, choices, strict=True)
            )

            rows = np.repeat(is_matched, 2)
            covariances = self._covariances[:, rows][..., rows]
            precisions = np.linalg.inv(covariances)
            residuals = measured - self._means[..., rows]  # hypotheses × assignments × rows
            weighted_residuals = residuals @ precisions
            misfits = np.einsum("hai,hai->ha", weighted_residuals, residuals) + 2 * clutter
            log_determinants = np.linalg.slogdet(2 * np.pi * covariances)[1]
            costs = misfits.min(1) + log_determinants + self._prior_costs + missing_cost

            index = int(costs.argmin())
            message = str(self._messages[index])
            weighted_residual = weighted_residuals[index, misfits[index].argmin()]
            widths = () if message else self._estimate_widths(rows, precisions[index], weighted_residual)
            best = min(best, OutlineFit(float(costs[index]), message, all(is_matched), widths))
        return best

    def _estimate_widths(
        self, rows: Array, precision: Array, weighted_residual: Array
    ) -> tuple[tuple[float, float], ...]:
        """Return the Gaussian posterior of the widths' errors."""
        jacobian = self._width_errors[rows]
        means = self._width_std_m * weighted_residual @ jacobian
        stds = self._width_std_m * np.sqrt(1 - np.diag(jacobian.T @ precision @ jacobian))
        return tuple(zip(means, stds, strict=True))


def _select_edges(corner: Corner) -> Edges:
    """Return the five edges that best constrain the junction's position and its two widths."""
    edge, opposite_edge, opposite_far_edge, far_edge = corner.junction.intersection
    lateral, across, backward = np.array([0, 1]), corner.legs[0].axes[0], np.array([0.6 * corner.width, 0])
    height = min(corner.ceiling_height, MIN_DOOR_HEIGHT_M if corner.room else np.inf)

    def build_vertical(point: Array, displacement: float) -> tuple[Array, Array]:
        return np.array([(*point, 0), (*point, height)]), displacement * lateral

    def build_base(start: Array, end: Array, displacement: Array) -> tuple[Array, Array]:
        return np.array([(*start, 0), (*end, 0)]), displacement

    side_end = opposite_edge if len(corner.legs) > 1 else opposite_far_edge
    if corner.shape in ("bend", "tee"):
        middle = build_vertical(side_end, 0.9), build_base(opposite_far_edge, far_edge, 0.9 * across)
    elif corner.shape == "crossing":
        middle = build_vertical(side_end, 0.9), build_vertical(far_edge, 0.4)
    else:
        middle = build_vertical(far_edge, 0.4), build_base(far_edge, far_edge + 2 * backward, 0.4 * lateral)
    side_start = np.array([min(side_end[0], 0), side_end[1]]) - backward
    sides = build_base(side_end, side_start, 0.9 * lateral), build_base(edge, -backward, 0.4 * lateral)
    ends, displacements = map(np.array, zip(build_vertical(edge, 0.4), *middle, *sides, strict=True))
    return Edges(ends, corner.width * np.insert(displacements, 2, 0, 1))


def _to_covariance(*errors: Array) -> Array:
    """Each column of `errors` is the effect of one independent standard normal variable."""
    columns = np.hstack(errors)
    return np.asarray(columns @ columns.T)


def _compute_edge_jacobians(corner: Corner) -> Array:
    """Return edges × 3 × (x, y, z): derivatives by each of `WIDTHS` and by the skirting board's height."""
    ends = _select_edges(corner).ends
    widened = (corner.model_copy(update={key: getattr(corner, key) + 1e-3}) for key in WIDTHS)
    is_on_floor = ~ends[..., 2].any(1)
    by_skirting = np.broadcast_to(np.outer(is_on_floor, [0, 0, 1])[:, None], ends.shape)
    return np.stack([*((_select_edges(other).ends - ends) / 1e-3 for other in widened), by_skirting], 2)[:, 0]


def _compute_twist_jacobians(points: Array, camera_position: Array) -> Array:
    """Return points × 3 × 6: apparent motion by a translation along, then a rotation about, each axis."""
    by_rotation = np.cross(np.eye(3), (points - camera_position)[:, None]).transpose(0, 2, 1)
    return np.concatenate([np.broadcast_to(np.eye(3), by_rotation.shape), by_rotation], 2)


def _compute_line_jacobian(strip: SearchStrip, edge_jacobian: Array, camera_position: Array) -> Array:
    """Return 2 × 9: derivatives of offset and tilt by the six twists, both widths and the skirting board."""
    normal = np.cross(*(strip.ends - camera_position))
    by_site = (edge_jacobian @ normal).round(9)
    by_twist = normal @ _compute_twist_jacobians(strip.ends, camera_position)
    start, end = np.c_[by_twist, [by_site, by_site]] / (normal @ strip.step)
    return np.array([(start + end) / 2, (end - start) / 2])


def _compute_pose_errors(corner: Corner, camera_position: Array) -> Array:
    """Return 6 × errors: the twists caused by measurement errors of floor points around the junction."""
    points = np.insert(corner.junction.intersection, 2, 0, 1)
    distances = np.linalg.norm(points - camera_position, axis=1)[:, None, None]
    rays = (points - camera_position)[..., None] / distances
    projectors = np.eye(3) - rays * rays.transpose(0, 2, 1)
    jacobian = projectors @ _compute_twist_jacobians(points, camera_position) / distances
    pseudoinverse = np.linalg.pinv(jacobian.reshape(-1, 6)).reshape(6, -1, 3)
    point_std_m = FLOOR_POINT_STD * (abs(points[:, None, :2]) + corner.width / 4)
    errors = np.concatenate([point_std_m * projectors[..., :2] / distances, CLICK_STD_RAD * projectors], 2)
    return np.asarray(np.einsum("tpi,pie->tpe", pseudoinverse, errors).reshape(6, -1))
