"""Hand-eye calibration while driving: the time offset and the rotation between the images and odometry.

Features that are tracked between consecutive frames give the camera's motion without odometry. The time
offset is the shift that best matches the two motions, and the mount error is the rotation that does.
"""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.registration.driving.cell_changes import View
from nlos_perception.registration.driving.pinhole import PinholeCamera, apply_high_pass

# Alignment absorbs smaller errors.
MAX_TIME_OFFSET_S, MAX_MOUNT_ERROR_RAD = 0.15, np.radians(8)
CANDIDATE_OFFSETS_S = np.linspace(-1, 1, 81)
# One feature is tracked in each block of the image.
BLOCK_SIZE_PX, MIN_FEATURE_COUNT, FLOW_STD_PX = 18, 12, 0.4
# The scale of the robust cost on the yaw rate, and the fall in cost that makes an offset significant.
YAW_RATE_STD, MIN_COST_REDUCTION = 0.04, 8.0
COST_MEMORY_S = 60.0
# After the first views, only one in `MONITORING_STRIDE` is measured, unless a turn can complete the estimate.
INITIAL_VIEW_COUNT, MONITORING_STRIDE = 60, 3
# Scales high-passed log intensity to the 8 bits that the feature tracker takes.
DETAIL_GAIN = 12
# The direction of travel is measured in straight driving, over this many frames.
MIN_STEP_M, MAX_YAW_RATE, DIRECTION_SAMPLE_RANGE = 0.02, 0.15, (12, 100)


class CalibrationEstimate(NamedTuple):
    """A value is None until the motion has made it observable."""

    time_offset_s: float | None = None  # add this to the images' stamps to get odometry's time
    # Right and down in the image: the measured direction of travel, less the one that TF predicts.
    mount_error_rad: Array | None = None

    def find_fault(self) -> Fault | None:
        if self.time_offset_s and abs(self.time_offset_s) > MAX_TIME_OFFSET_S:
            direction = "early" if self.time_offset_s > 0 else "late"
            return Fault(
                Reason.TIME_OFFSET, f"images are stamped {abs(self.time_offset_s):.2f} s {direction}"
            )
        if self.mount_error_rad is not None and np.hypot(*self.mount_error_rad) > MAX_MOUNT_ERROR_RAD:
            yaw, pitch = np.degrees(self.mount_error_rad)
            return Fault(
                Reason.WRONG_MOUNT,
                f"the camera points {yaw:+.0f}° left and {pitch:+.0f}° up from its TF frame",
            )
        return None


class MotionCalibrator:
    def __init__(self, camera: PinholeCamera) -> None:
        self.estimate = CalibrationEstimate()
        self._camera, self._view_count = camera, 0
        self._previous: View | None = None
        self._odometry: deque[tuple[float, float]] = deque(maxlen=64)  # time and unwrapped yaw
        self._pending: deque[tuple[float, float, float]] = deque()  # start, end and yaw by the images
        self._costs = np.zeros(len(CANDIDATE_OFFSETS_S))
        self._direction_errors: deque[Array] = deque(maxlen=DIRECTION_SAMPLE_RANGE[1])

    def interrupt(self) -> None:
        """The next view does not follow the previous one."""
        self._previous = None
        self._odometry.clear()
        self._pending.clear()

    def add_view(self, view: View) -> None:
        earlier, self._previous = self._previous, view
        if earlier is None:
            self._odometry.append((view.time_s, 0.0))
            return
        motion = np.linalg.inv(earlier.odometry_pose) @ view.odometry_pose
        up = view.odometry_pose[2, :3]
        rotation = cv2.Rodrigues(motion[:3, :3])[0][:, 0]
        odometry_yaw = float(rotation @ up)
        self._odometry.append((view.time_s, self._odometry[-1][1] + odometry_yaw))
        self._view_count += 1
        is_known = self.estimate.mount_error_rad is not None and self.estimate.time_offset_s is not None
        is_steady = abs(odometry_yaw) < MAX_YAW_RATE * (view.time_s - earlier.time_s)
        if (
            (is_known or is_steady)
            and self._view_count > INITIAL_VIEW_COUNT
            and self._view_count % MONITORING_STRIDE
        ):
            return
        if (twist := self._measure_twist(earlier, view, rotation)) is None:
            return
        self._pending.append((earlier.time_s, view.time_s, float(twist[:3] @ up)))
        max_yaw = MAX_YAW_RATE * (view.time_s - earlier.time_s)
        if (
            max(abs(float(odometry_yaw)), abs(float(twist[:3] @ up))) < max_yaw
            and np.linalg.norm([twist[3:], motion[:3, 3]], axis=1).min() > MIN_STEP_M
        ):
            error = _compute_direction_angles(twist[3:]) - _compute_direction_angles(motion[:3, 3])
            self._direction_errors.append((error + np.pi) % (2 * np.pi) - np.pi)
        self.estimate = CalibrationEstimate(self._estimate_time_offset(), self._estimate_mount_error())

    def _measure_twist(self, earlier: View, view: View, rotation: Array) -> Array | None:
        """Return the rotation vector and the translation since the previous view, in the optical frame.

        `rotation` is the rotation vector by odometry.
        """
        earlier_detail, detail = (
            cv2.convertScaleAbs(np.tanh(DETAIL_GAIN * apply_high_pass(each.image.pyramid[0])), None, 127, 128)
            for each in (earlier, view)
        )
        pixels = _select_features(cv2.cornerMinEigenVal(detail, 5) * view.surfaces.is_known)
        if len(pixels) < MIN_FEATURE_COUNT:
            return None
        starts = pixels.astype(np.float32)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05
        ends, status, _ = cv2.calcOpticalFlowPyrLK(
            detail, earlier_detail, starts, starts.copy(), winSize=(9, 9), maxLevel=3, criteria=criteria
        )
        x, y = ((starts + ends) / 2 - self._camera.principal_point).T / self._camera.focal_length
        inverse_depth = view.surfaces.inverse_depth[pixels[:, 1], pixels[:, 0]]
        # The interaction matrix of a point feature.
        horizontal = [-x * y, 1 + x * x, -y, inverse_depth, 0 * x, -x * inverse_depth]
        vertical = [-1 - y * y, x * y, x, 0 * x, inverse_depth, -y * inverse_depth]
        jacobian = np.hstack([horizontal, vertical]) * self._camera.focal_length
        flow, weights = (ends - starts).T.ravel(), status[:, 0].astype(float)
        for scale_px in FLOW_STD_PX * np.array([8, 4, 2, 1, 1]):
            weighted = jacobian * np.tile(weights, 2)
            twist = np.linalg.solve(weighted @ jacobian.T + np.eye(6), weighted @ flow)
            squared_errors = np.square(flow - twist @ jacobian).reshape(2, -1).sum(0)
            weights = status[:, 0] / np.square(1 + squared_errors / scale_px**2)
        if np.count_nonzero(weights > 0.1) < max(MIN_FEATURE_COUNT, len(weights) / 2):
            return None
        # The depths depend on the mount, so the direction of travel is taken from the epipolar planes alone.
        rays = np.array([x, y, np.ones_like(x)]).T
        steps = np.column_stack([(ends - starts) / self._camera.focal_length, np.zeros_like(x)])
        normals = np.cross(rays, steps - np.cross(rotation, rays)) * self._camera.focal_length
        direction = twist[3:] / (np.linalg.norm(twist[3:]) + 1e-9)
        for _ in range(3):
            weights = status[:, 0] / (1 + np.square(normals @ direction / FLOW_STD_PX))
            direction = np.linalg.eigh(normals.T * weights @ normals)[1][:, 0]
        return np.concatenate([twist[:3], direction * (direction @ twist[3:])])

    def _estimate_time_offset(self) -> float | None:
        times_s, yaws = np.array(self._odometry).T
        # A sample waits until odometry covers all candidate offsets.
        while self._pending and self._pending[0][1] + CANDIDATE_OFFSETS_S[-1] <= times_s[-1]:
            start_s, end_s, image_yaw = self._pending.popleft()
            if start_s + CANDIDATE_OFFSETS_S[0] >= times_s[0]:
                starts, ends = (
                    np.interp(time_s + CANDIDATE_OFFSETS_S, times_s, yaws) for time_s in (start_s, end_s)
                )
                errors = (ends - starts - image_yaw) / (end_s - start_s) / YAW_RATE_STD
                self._costs = self._costs * np.exp((start_s - end_s) / COST_MEMORY_S) + np.log1p(
                    np.square(errors)
                )
        best_s, excess = float(CANDIDATE_OFFSETS_S[self._costs.argmin()]), self._costs - self._costs.min()
        plausible_s = CANDIDATE_OFFSETS_S[excess < MIN_COST_REDUCTION]
        return (
            best_s if np.abs(plausible_s - best_s).max() < max(MAX_TIME_OFFSET_S, 0.7 * abs(best_s)) else None
        )

    def _estimate_mount_error(self) -> Array | None:
        if len(self._direction_errors) < DIRECTION_SAMPLE_RANGE[0]:
            return None
        errors = np.array(self._direction_errors)
        median = np.median(errors, 0)
        standard_error = 2 * np.median(np.hypot(*(errors - median).T)) / np.sqrt(len(errors))
        return median if standard_error < max(MAX_MOUNT_ERROR_RAD, np.hypot(*median)) / 6 else None


def _select_features(strength: Array) -> Array:
    """Return the column and row of the strongest pixel in each block, unless that block has no texture."""
    size = BLOCK_SIZE_PX
    counts = (np.array(strength.shape) - 8) // size
    top, left = (strength.shape - counts * size) // 2
    blocks = strength[top : top + counts[0] * size, left : left + counts[1] * size].reshape(
        counts[0], size, counts[1], size
    )
    blocks = blocks.swapaxes(1, 2).reshape(*counts, -1)
    pixels = np.indices(counts) * size + np.divmod(blocks.argmax(2), size)
    return np.asarray(pixels[::-1, blocks.max(2) > 1e-3].T + np.array([left, top]))


def _compute_direction_angles(translation: Array) -> Array:
    x, y, z = translation
    return np.array([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))])
