"""Driving mode: the cells lie on the walls and the floor ahead, and are compared with half a second ago.

`CellObservation.covariates` holds the arrays that `measure_cells` documents, and:
- `earlier_position`: the camera's (x, y, z) in the earlier view.
- `sightlines`: see `measure_sightlines`.
- `moving_objects`: n × 2 positions of the people whom a scan sees.
- `is_rear_scanned`: whether a person behind the robot would be among them.
- `obstacles`: the mask of the occupied cells of the local grid; `grid`: its origin x, y and resolution.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.scene_geometry import SceneGeometry
from nlos_perception.geometry.planar import invert_planar_pose, transform_points
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.maps import OCCUPIED
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.registration.clock import FrameClock
from nlos_perception.registration.driving.alignment import Alignment
from nlos_perception.registration.driving.calibration import CalibrationEstimate, MotionCalibrator
from nlos_perception.registration.driving.cell_changes import (
    View,
    find_usable_pixels,
    measure_cells,
    measure_sightlines,
)
from nlos_perception.registration.driving.map_matching import measure_outline_agreement, refine_pose
from nlos_perception.registration.driving.pinhole import PinholeCamera, PinholeImage
from nlos_perception.registration.driving.scan_walls import find_moving_objects, fit_scan_walls
from nlos_perception.registration.driving.surfaces import MAX_RANGE_M, Surfaces
from nlos_perception.registration.faults import RepeatDetector, RepeatedFrame, check_exposure
from nlos_perception.registration.working_image import WorkingImage, compute_working_intrinsics

# A frame that follows a measured one sooner than this repeats its answer, unless the pose jumps.
MIN_PERIOD_S, MAX_POSE_STEP = 0.09, 0.2
BASELINE_S, MAX_VIEW_INTERVAL_S = 0.49, 0.7
# In a fast turn an older view has too little overlap, so a newer one is used, down to this baseline.
MAX_ROTATION_RAD, MIN_BASELINE_S = 0.25, 0.25
# An optical frame that is lower, or whose axis has a larger upward component, cannot be the camera's.
MIN_CAMERA_HEIGHT_M, MAX_AXIS_ELEVATION = 0.05, 0.7
MIN_TEXTURED_PIXELS, MIN_TEXTURE_GRADIENT = 100, 0.01
MIN_INLIER_FRACTION = 0.35
# The translation in the images may differ from odometry's by this much, plus this fraction.
MAX_TRANSLATION_ERROR_M, MAX_TRANSLATION_ERROR_FRACTION = 0.08, 0.3
# Without a scan, the image must also confirm the map.
MIN_MAP_INLIER_FRACTION, MIN_OUTLINE_AGREEMENT = 0.6, 0.6
# The fraction of the walls beyond this depth whose parallax may contradict the map.
MIN_CHECKED_DEPTH_M, MAX_DEPTH_MISMATCH = 2.5, 0.35
# Not every frame reveals an error of the pose or the map, so one that does stands for this long.
MAP_DISTRUST_S = 0.8


class DrivingRectifier:
    def __init__(self, setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("map", setup.thresholds)
        self._clock, self._repeat_detector = FrameClock(), RepeatDetector()
        self._views: deque[View] = deque()
        self._intrinsics: CameraIntrinsics | None = None
        self._calibrator: MotionCalibrator | None = None
        self._last_measurement: tuple[int, Array] | None = None  # stamp and pose
        self._map_mismatch_time_s = -np.inf

    @property
    def calibration(self) -> CalibrationEstimate:
        """What the images have shown so far of the errors in their stamps and in the camera's mount."""
        return self._calibrator.estimate if self._calibrator else CalibrationEstimate()

    def observe_cells(self, frame: Frame, geometry: SceneGeometry | None) -> list[CellObservation]:
        regions = geometry.regions if geometry else ()
        observation = CellObservation(frame.stamp, "driving", regions=regions)
        try:
            intrinsics, pose = _get_camera(frame)
            if geometry is None:
                raise Fault(Reason.NO_RANGE_DATA)
            if self._is_too_soon(frame.stamp, pose):
                raise RepeatedFrame
            image = frame.image.get_cached(WorkingImage, intrinsics)
            observation = replace(observation, thumbnail=image.grey, exposure=image.median)
            self._advance_clock(frame.stamp, intrinsics)
            check_exposure(image.median, image.saturated_fraction, self.thresholds)
            self._repeat_detector.check_frame(self._clock, image.grey, frame.image, self.thresholds)
            return [self._measure_change(observation, image, pose, geometry)]
        except RepeatedFrame:
            return [replace(observation, is_repeat=True)]
        except Fault as fault:
            return [replace(observation, fault=fault.reason, fault_detail=fault.detail)]

    def observe_fault(self, stamp: int, reason: Reason, detail: str = "") -> list[CellObservation]:
        self._last_measurement = None
        return [CellObservation(stamp, "driving", fault=reason, fault_detail=detail)]

    def apply_evidence(self, evidence: Sequence[Evidence]) -> None:
        """Driving mode has no background model to update."""

    def _is_too_soon(self, stamp: int, pose: Array) -> bool:
        if self._last_measurement:
            last_stamp, last_pose = self._last_measurement
            if 0 < stamp - last_stamp < MIN_PERIOD_S * 1e9 and np.abs(pose - last_pose).max() < MAX_POSE_STEP:
                return True
        self._last_measurement = stamp, pose
        return False

    def _advance_clock(self, stamp: int, intrinsics: CameraIntrinsics) -> None:
        self._clock.advance(stamp)
        if intrinsics != self._intrinsics:
            self._intrinsics, self._camera = intrinsics, PinholeCamera(compute_working_intrinsics(intrinsics))
            self._calibrator = MotionCalibrator(self._camera)
            self._views.clear()
        if (
            self._views
            and max(self._clock.interval_s, self._clock.time_s - self._views[-1].time_s) > MAX_VIEW_INTERVAL_S
        ):
            self._views.clear()

    def _measure_change(
        self, observation: CellObservation, working_image: WorkingImage, pose: Array, geometry: SceneGeometry
    ) -> CellObservation:
        camera, moving_objects = self._camera, find_moving_objects(geometry)
        image = PinholeImage(camera, working_image.fine, working_image.clipped)
        if geometry.scans:
            surfaces = Surfaces(fit_scan_walls(geometry.scans, moving_objects), camera, pose)
        else:
            plan = _get_mapped_walls(geometry)
            surfaces = Surfaces(plan, camera, refine_pose(plan, camera, image, pose))
        view = View(self._clock.time_s, pose, image, surfaces)
        earlier = self._add_view(view)
        if geometry.scans and not geometry.regions:
            return replace(observation, camera_pose=pose)
        motion = np.linalg.inv(earlier.odometry_pose) @ pose
        is_usable = find_usable_pixels(camera, earlier, view, motion)
        alignment = Alignment(camera, earlier.image, image, surfaces, motion, is_usable)
        _check_alignment(alignment, motion, image)
        if not geometry.scans:
            self._check_map(alignment, view)
        cells = measure_cells(camera, earlier, view, alignment, is_usable)
        scene = {
            "earlier_position": (surfaces.pose @ np.linalg.inv(motion))[:3, 3],
            "sightlines": measure_sightlines(view),
            "moving_objects": moving_objects,
            "is_rear_scanned": np.array([any(np.ptp(scan.angles) > 5.5 for scan in geometry.scans)]),
            "obstacles": geometry.occupancy == OCCUPIED,
            "grid": np.r_[geometry.origin, geometry.resolution_m],
        }
        change = cells.pop("change")
        return replace(
            observation,
            change=change,
            variance=cells.pop("variance"),
            log_intensity=cells.pop("log_intensity"),
            positions=cells.pop("positions"),
            normals=cells.pop("normals"),
            is_valid=np.ones(len(change), bool),
            baseline_s=view.time_s - earlier.time_s,
            camera_pose=surfaces.pose,
            covariates=cells | scene,
        )

    def _check_map(self, alignment: Alignment, view: View) -> None:
        """Raise `Fault` unless the walls are where the map and the pose put them."""
        surfaces = view.surfaces
        is_far_wall = (
            surfaces.is_known & ~surfaces.is_floor & (surfaces.inverse_depth < 1 / MIN_CHECKED_DEPTH_M)
        )
        if (
            alignment.inlier_fraction < MIN_MAP_INLIER_FRACTION
            or alignment.measure_depth_mismatch(is_far_wall & ~surfaces.find_silhouettes(3))
            > MAX_DEPTH_MISMATCH
            or measure_outline_agreement(surfaces, view.image) < MIN_OUTLINE_AGREEMENT
        ):
            self._map_mismatch_time_s = view.time_s
        if view.time_s - self._map_mismatch_time_s < MAP_DISTRUST_S:
            raise Fault(Reason.MISREGISTERED, "the walls are not where the map and the pose put them")

    def _add_view(self, view: View) -> View:
        """Return the earlier view that `view` is compared with."""
        assert self._calibrator
        if not self._views:
            self._calibrator.interrupt()
        self._calibrator.add_view(view)
        self._views.append(view)
        while len(self._views) > 2 and view.time_s - self._views[1].time_s > BASELINE_S:
            self._views.popleft()
        if fault := self.calibration.find_fault():
            raise fault
        if view.time_s - self._views[0].time_s < BASELINE_S:
            raise Fault(Reason.TAKING_REFERENCE)
        candidates = [earlier for earlier in self._views if view.time_s - earlier.time_s >= MIN_BASELINE_S]
        axis = view.odometry_pose[:3, 2]
        overlapping = (
            earlier
            for earlier in candidates
            if earlier.odometry_pose[:3, 2] @ axis > np.cos(MAX_ROTATION_RAD)
        )
        return next(overlapping, candidates[-1])


def _get_camera(frame: Frame) -> tuple[CameraIntrinsics, Array]:
    """Return the intrinsics and the optical frame's pose in the odometry frame."""
    if frame.camera_pose is None:
        raise Fault(Reason.NO_POSE, frame.camera_pose_error)
    pose = frame.camera_pose.odometry
    if pose[2, 2] > MAX_AXIS_ELEVATION or pose[2, 3] < MIN_CAMERA_HEIGHT_M:
        remedy = (
            "the images' frame_id must be the optical frame" if frame.pose is None else "set camera_mount"
        )
        raise Fault(Reason.NO_MOUNT, remedy)
    if frame.intrinsics is None:
        raise Fault(Reason.UNCALIBRATED)
    return frame.intrinsics, pose


def _get_mapped_walls(geometry: SceneGeometry) -> FloorPlan:
    """Return the map's walls around the robot, in the odometry frame."""
    if geometry.map_plan is None or geometry.map_from_odometry is None:
        raise Fault(Reason.NO_RANGE_DATA)
    plan = geometry.map_plan.select_near(
        transform_points(geometry.map_from_odometry, geometry.robot_pose[:2]), MAX_RANGE_M
    )
    return FloorPlan(transform_points(invert_planar_pose(geometry.map_from_odometry), plan.walls), plan.solid)


def _check_alignment(alignment: Alignment, motion: Array, image: PinholeImage) -> None:
    """Raise `Fault` unless the images show the motion that odometry states."""
    if np.count_nonzero(image.steepness > MIN_TEXTURE_GRADIENT) < MIN_TEXTURED_PIXELS:
        raise Fault(Reason.COVERED)
    if alignment.inlier_fraction < MIN_INLIER_FRACTION:
        raise Fault(Reason.MISREGISTERED, f"{alignment.inlier_fraction:.0%} of the texture aligns")
    error_m = np.linalg.norm(alignment.translation - motion[:3, 3])
    if error_m > MAX_TRANSLATION_ERROR_M + MAX_TRANSLATION_ERROR_FRACTION * np.linalg.norm(motion[:3, 3]):
        raise Fault(Reason.MISREGISTERED, f"the translation differs from odometry by {error_m:.2f} m")
