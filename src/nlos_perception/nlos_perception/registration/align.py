"""Tracks the camera's pose at a site, so that each cell stays on its own patch of floor or wall."""

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Corner
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import compute_pose_difference, invert_pose
from nlos_perception.registration.cells import Footprint, RectifiedCells, rectify_cells
from nlos_perception.registration.landmarks import (
    COARSE,
    FINE,
    MIN_TRIMMED_CORRELATION,
    Landmarks,
    Registration,
    find_landmarks,
    register_image,
)
from nlos_perception.registration.working_image import WorkingImage

# The coarse search never runs above the first correlation, and always below the second.
GOOD_CORRELATION, FAIR_CORRELATION = 0.97, 0.9
# Edges with less contrast, relative to the landmarks, indicate a covered lens.
MIN_CONTRAST = 0.35
# Factor on `min_edge_correlation` for a camera with a pose, which views the edges from elsewhere.
MOVING_CORRELATION_FACTOR = 0.875
# New illumination changes edges without moving them. A mounted camera has therefore not moved if its
# rotation is below the first value and its trimmed correlation above the second.
MAX_RELIT_ROTATION_RAD, MIN_RELIT_CORRELATION = np.radians(0.15), 0.75
MIN_RENEWAL_INTERVAL_S = 4.0
# Pose priors, in radians and corridor widths: for a search, and between frames of a mounted camera.
SEARCH_STD = np.repeat([np.radians(1), 0.01], 3)
MOUNTED_STD = np.repeat([np.radians(1), 0.0002], 3)

# After STATIC_FRAME_COUNT registrations without motion, up to MAX_SKIPPED_FRAMES frames skip registration
# while their distance from the last registered frame is below MAX_NOISE_RATIO times that of noise.
STATIC_FRAME_COUNT, MAX_SKIPPED_FRAMES, MAX_NOISE_RATIO = 10, 9, 1.5


class StaticCameraGate:
    """Skips the registration of frames from a rigidly mounted camera."""

    def __init__(self) -> None:
        self._registered_grey: Array | None = None
        self._static_count = self._skipped_count = 0
        self._distance = self._noise_distance = 0.0

    def can_skip(self, grey: Array) -> bool:
        """If the result is False, register the frame and call `add_registration`."""
        if self._registered_grey is not None:
            self._distance = cv2.norm(grey, self._registered_grey, cv2.NORM_L2)
        is_static = self._static_count >= STATIC_FRAME_COUNT and self._skipped_count < MAX_SKIPPED_FRAMES
        self._skipped_count += 1
        return is_static and self._distance < MAX_NOISE_RATIO * self._noise_distance

    def add_registration(self, grey: Array, is_static: bool) -> None:
        self._static_count = self._static_count + 1 if is_static else 0
        max_distance = 1.05 * self._noise_distance if self._static_count > 2 else np.inf
        self._noise_distance = min(self._distance, max_distance)
        self._registered_grey = grey
        self._skipped_count = 0


class Aligner:
    """`prior_pose` is the optical frame in the site according to the robot, or None for a mounted camera."""

    def __init__(
        self, cells: Cells, corner: Corner, camera: Camera, landmarks: Landmarks, thresholds: Thresholds
    ) -> None:
        """`camera` has the working intrinsics, and the pose from which `landmarks` were found."""
        self.anchor_pose = camera.pose
        self.landmarks = landmarks
        self._cells, self._corner, self._thresholds = cells, corner, thresholds
        self._intrinsics = camera.intrinsics
        self._footprint = Footprint(cells, corner, camera)
        self._gate = StaticCameraGate()
        self._last_pose = self._mount_pose = camera.pose
        self._prior_correction = np.eye(4)
        self._search_correlation = GOOD_CORRELATION
        self._correlation = 1.0
        self._renewal_time_s = -np.inf

    def align_cells(self, image: WorkingImage, prior_pose: Array | None) -> RectifiedCells:
        """Register `image` and sample its cells. Raise `Fault` if the camera is covered or has moved."""
        is_mounted = prior_pose is None
        if is_mounted and self._gate.can_skip(image.grey):
            return self._sample_cells(image, self._last_pose)
        prior_pose = self.anchor_pose if prior_pose is None else prior_pose
        registration = self._search_pose(image, prior_pose, is_mounted)
        fault = self._check_registration(registration, prior_pose, is_mounted)
        is_static = is_mounted and not fault and registration.pose is self._last_pose
        self._gate.add_registration(image.grey, is_static)
        if fault == Reason.MOVED:
            self._mount_pose = self._last_pose = self.anchor_pose
        if fault:
            raise Fault(fault)
        self._last_pose = registration.pose
        self._prior_correction = registration.pose @ invert_pose(prior_pose)
        return self._sample_cells(image, registration.pose)

    def sample_unregistered(self, image: WorkingImage, prior_pose: Array | None) -> RectifiedCells:
        """Sample the cells at the predicted pose, which suffices to identify the lighting."""
        pose = self._last_pose if prior_pose is None else self._prior_correction @ prior_pose
        return self._sample_cells(image, pose)

    def needs_renewal(self, time_s: float) -> bool:
        """Return whether the illumination has drifted so far that the landmarks match poorly."""
        return self._correlation < FAIR_CORRELATION and time_s - self._renewal_time_s > MIN_RENEWAL_INTERVAL_S

    def renew_landmarks(self, image: WorkingImage, time_s: float) -> None:
        """Replace the landmarks with those of `image`, the last one passed to `align_cells`."""
        self.landmarks = find_landmarks(image, self._corner, Camera(self._intrinsics, self._last_pose))
        self._renewal_time_s = time_s

    def _sample_cells(self, image: WorkingImage, pose: Array) -> RectifiedCells:
        if pose is not self._footprint.camera.pose:
            self._footprint = Footprint(self._cells, self._corner, Camera(self._intrinsics, pose))
        return rectify_cells(image, self._footprint)

    def _search_pose(self, image: WorkingImage, prior_pose: Array, is_mounted: bool) -> Registration:
        """Start from the previous pose, and search coarse-to-fine only if that matches poorly."""
        if is_mounted:
            best = self._register(image, self._last_pose, self._mount_pose, MOUNTED_STD, FINE)
        else:
            best = self._register(image, self._prior_correction @ prior_pose, prior_pose, SEARCH_STD, FINE)
        if best.correlation < self._search_correlation and best.contrast > MIN_CONTRAST:
            coarse = self._register(image, prior_pose, prior_pose, SEARCH_STD, COARSE)
            refined = self._register(image, coarse.pose, prior_pose, SEARCH_STD, FINE)
            # A new mount pose must halve the mismatch, so that a shadow on the landmarks cannot move it.
            if 1 - refined.correlation < (1 - best.correlation) / (2 if is_mounted else 1):
                best, self._mount_pose = refined, refined.pose
            # The correlation is lower from another viewpoint; do not repeat the search on every frame.
            self._search_correlation = max(1 - 1.25 * (1 - best.correlation), FAIR_CORRELATION)
        self._search_correlation = min(self._search_correlation + 0.0005, GOOD_CORRELATION)
        return best

    def _check_registration(self, registration: Registration, prior_pose: Array, is_mounted: bool) -> Reason:
        thresholds = self._thresholds
        pose, correlation, contrast, trimmed_correlation = registration
        if contrast < MIN_CONTRAST:
            return Reason.COVERED
        self._correlation = correlation if is_mounted else 1.0
        min_correlation = thresholds.min_edge_correlation * (1 if is_mounted else MOVING_CORRELATION_FACTOR)
        is_lost = correlation < min_correlation and trimmed_correlation < MIN_TRIMMED_CORRELATION
        if is_lost and is_mounted:
            has_rotated = compute_pose_difference(pose, self._last_pose)[0] >= MAX_RELIT_ROTATION_RAD
            is_lost = has_rotated or trimmed_correlation <= MIN_RELIT_CORRELATION
        rotation_rad, translation_m = compute_pose_difference(pose, prior_pose)
        max_translation_m = thresholds.max_translation_ratio * self._corner.width
        is_displaced = rotation_rad > thresholds.max_rotation_rad or translation_m > max_translation_m
        return Reason.MOVED if is_lost or is_displaced else Reason.NONE

    def _register(
        self, image: WorkingImage, start_pose: Array, prior_pose: Array, relative_std: Array, scale: int
    ) -> Registration:
        prior_std = relative_std.copy()
        prior_std[3:] *= self._corner.width
        start = Camera(self._intrinsics, start_pose)
        return register_image(image, self.landmarks, start, prior_pose, prior_std, scale)
