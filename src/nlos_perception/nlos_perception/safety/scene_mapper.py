"""Turns the robot's odometry, scans, plan and map into the hidden grid, its hazards and its regions."""

import math

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Fault, Reason
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import OccludedRegion, SceneGeometry
from nlos_perception.geometry.planar import transform_points
from nlos_perception.inputs.maps import OCCUPIED, UNKNOWN, OccupancyMap
from nlos_perception.inputs.robot_inputs import RangeScan, RobotInputs, RobotPose
from nlos_perception.registration.localization import check_pose_quality
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.grid_window import RESOLUTION_M, GridWindow, dilate_mask
from nlos_perception.safety.hidden_grid import HiddenGrid, find_unoccluded_flanks
from nlos_perception.safety.map_layer import cast_virtual_scan, sample_map_mask, select_trusted_obstacles
from nlos_perception.safety.occupancy import (
    LocalOccupancy,
    encode_occupancy,
    find_view_sectors,
    get_return_points,
)
from nlos_perception.safety.path_prediction import PATH_STEP_M, PathPredictor
from nlos_perception.safety.regions import REGION_DEPTH_M, RegionTracker
from nlos_perception.safety.scan_checks import MAX_CLOCK_SKEW_S, MAX_SCAN_AGE_S, ScanValidator
from nlos_perception.safety.speed_limit import HazardField, compute_search_distance
from nlos_perception.trained.building import Building

# The camera gathers evidence on regions from at least this far.
MIN_VIEW_RANGE_M = 5.5
# Scans that come sooner after the last update wait for the next one. This bounds the CPU load.
MIN_UPDATE_INTERVAL_S = 0.06
# Regions only tell the camera where to look, so they may lag behind the hazards.
REGION_INTERVAL_S = 0.19
# After a jump of odometry, the direction of travel is unknown and evidence is misplaced for this long.
JUMP_HOLD_S = 0.6
TRAVEL_LOOKAHEAD_M = 0.3


class SceneMapper:
    """While `find_fault` returns None, `hazards`, `robot` and `build_geometry` are valid."""

    hazards: HazardField
    robot: RobotPose

    def __init__(self, dynamics: Dynamics, thresholds: Thresholds, building: Building | None = None) -> None:
        self.dynamics, self.thresholds, self._building = dynamics, thresholds, building
        self._region_tracker, self._jump_stamp = RegionTracker(), -math.inf
        self._reset_odometry_frame()
        self._map: OccupancyMap | None = None
        self._geometry: SceneGeometry | None = None
        self._regions_stamp = -math.inf
        self._pose_stamp: int | None = None
        self._pose_error = self._scan_error = self._map_error = ""
        self.has_range_sensor = self.is_path_observed = False
        if building:
            self._set_map(building.occupancy_map)

    def update_scene(self, inputs: RobotInputs, now: int) -> None:
        self.has_range_sensor |= inputs.has_range_sensor or bool(inputs.scans)
        self._pose_error, self._scan_error = inputs.pose_error, inputs.scan_error or self._scan_error
        self._map_error = inputs.map_error
        if inputs.occupancy_map and not self._building:
            self._set_map(inputs.occupancy_map)
        if inputs.robot_pose:
            self._accept_pose(inputs.robot_pose, now)
        if inputs.plan:
            self._predictor.set_plan(inputs.plan)
        for scan in inputs.scans:
            self._accept_scan(scan, now)
        if self._find_pose_fault(now) is None and (scans := self._select_scans()):
            self._integrate_scans(scans)

    def find_fault(self, now: int) -> Fault | None:
        """Why the geometry cannot be used at the time `now`."""
        if not (self.has_range_sensor or self._building):
            return Fault(Reason.NO_RANGE_DATA, self._scan_error)
        if fault := self._find_pose_fault(now):
            return fault
        if now - self._jump_stamp < JUMP_HOLD_S * 1e9:
            return Fault(Reason.STUCK_POSE, "it has jumped")
        if self.scan_stamp is None or now - self.scan_stamp > MAX_SCAN_AGE_S * 1e9:
            return Fault(Reason.NO_RANGE_DATA, self._scan_error)
        for source, validator in self._validators.items():
            if validator.contradicts_odometry and any(scan.source == source for scan in self._scans):
                return Fault(Reason.STUCK_POSE, f"the ranges of {source} change")
        return None

    def build_geometry(self) -> SceneGeometry:
        """The same object until the next scan."""
        if self._geometry is None:
            occupancy, window, robot = self._occupancy, self._occupancy.window, self.robot
            stamp = self.scan_stamp or 0
            if stamp - self._regions_stamp >= REGION_INTERVAL_S * 1e9:
                masks = self._is_occluded, self._hidden_grid.is_passable, occupancy.is_occupied
                self._regions = self._region_tracker.find_regions(window, *masks, self._path, self._name_edge)
                self._regions_stamp = stamp
            self._geometry = SceneGeometry(
                stamp,
                robot.pose,
                tuple(self._scans) if self.has_range_sensor else (),
                encode_occupancy(occupancy.is_free, occupancy.is_occupied | self._is_mapped_obstacle),
                window.origin,
                RESOLUTION_M,
                self._regions,
                robot.map_from_odometry,
                self._building.plan if self._building else None,
            )
        return self._geometry

    def is_unexplored(self, region: OccludedRegion) -> bool:
        """Whether a map that stands in for a scan lacks most of the region's floor."""
        if self.has_range_sensor or self._map is None or self._pose_stamp is None:
            return False
        if (map_from_odometry := self.robot.map_from_odometry) is None:
            return True
        pixels = np.rint(self._map.to_pixels(transform_points(map_from_odometry, region.points))).astype(int)
        columns, rows = pixels.clip(0, np.array(self._map.cells.shape[::-1]) - 1).T
        return bool(np.mean(self._map.cells[rows, columns] == UNKNOWN) > 0.5)

    @property
    def view_range_m(self) -> float:
        return max(MIN_VIEW_RANGE_M, self.dynamics.required_distance_m)

    @property
    def travel_heading(self) -> float:
        x, y = self._path[round(TRAVEL_LOOKAHEAD_M / PATH_STEP_M)] - self._path[0]
        return math.atan2(y, x)

    def _reset_odometry_frame(self) -> None:
        """Forget everything that is stored in odometry coordinates."""
        self._validators: dict[str, ScanValidator] = {}
        self._predictor, self._occupancy = PathPredictor(), LocalOccupancy(GridWindow(0, 0, 3))
        self._hidden_grid = HiddenGrid(self._occupancy.window)
        self.scan_stamp: int | None = None

    def _accept_scan(self, scan: RangeScan, now: int) -> None:
        is_own_body = np.zeros_like(scan.has_return)
        if self._pose_stamp is not None:
            distances_m = np.hypot(*(get_return_points(scan) - self.robot.pose[:2]).T)
            is_own_body[scan.has_return] = distances_m < self.dynamics.robot_radius
        validator = self._validators.setdefault(scan.source, ScanValidator())
        self._scan_error = validator.accept_scan(scan, now, is_own_body)

    def _set_map(self, grid: OccupancyMap) -> None:
        # Thickened, so that sampling at the grid's resolution leaves no hole in a wall.
        block = np.ones((math.ceil(1.4 * RESOLUTION_M / grid.resolution),) * 2, np.uint8)
        self._map, self._map_obstacles = grid, cv2.dilate((grid.cells == OCCUPIED).view(np.uint8), block) > 0

    def _accept_pose(self, robot: RobotPose, now: int) -> None:
        if robot.stamp - now > MAX_CLOCK_SKEW_S * 1e9:
            self._pose_error = f"odometry is stamped {(robot.stamp - now) / 1e9:.2f} s in the future"
        elif self._pose_stamp is None or robot.stamp > self._pose_stamp:
            if self._predictor.is_jump(robot):
                self._reset_odometry_frame()
                self._jump_stamp = robot.stamp
            self.robot, self._pose_stamp = robot, robot.stamp
            self._predictor.add_pose(robot)

    def _find_pose_fault(self, now: int) -> Fault | None:
        if self._pose_stamp is None:
            return Fault(Reason.NO_ODOMETRY, self._pose_error)
        if (age_s := (now - self._pose_stamp) / 1e9) > self.thresholds.max_pose_age_s:
            return Fault(Reason.STALE_POSE, self._pose_error or f"odometry is {age_s:.1f} s old")
        if self.has_range_sensor or not self._building:
            return None
        robot = self.robot
        if robot.map_from_odometry is None:
            return Fault(Reason.WRONG_POSE_FRAME, self._map_error)
        if not self._building.occupancy_map.is_free(
            transform_points(robot.map_from_odometry, robot.pose[:2])
        ):
            return Fault(Reason.OFF_MAP)
        reason = check_pose_quality(age_s, robot.covariance, self.thresholds)
        return Fault(reason) if reason else None

    def _select_scans(self) -> list[RangeScan]:
        """The newest scan of each sensor, if it is time for an update."""
        scans = [validator.latest for validator in self._validators.values() if validator.latest]
        stamp = max((scan.stamp for scan in scans), default=self.robot.stamp)
        if self.scan_stamp is not None and stamp - self.scan_stamp < MIN_UPDATE_INTERVAL_S * 1e9:
            return []
        if self._building and not self.has_range_sensor:
            return [cast_virtual_scan(self._building.plan, self.robot, self._get_half_size())]
        return [scan for scan in scans if stamp - scan.stamp <= MAX_SCAN_AGE_S * 1e9]

    def _get_half_size(self) -> float:
        return (
            max(compute_search_distance(self.dynamics), self.view_range_m + REGION_DEPTH_M / 2) + RESOLUTION_M
        )

    def _integrate_scans(self, scans: list[RangeScan]) -> None:
        stamp, position, occupancy = max(scan.stamp for scan in scans), self.robot.pose[:2], self._occupancy
        interval_s = math.inf if self.scan_stamp is None else (stamp - self.scan_stamp) / 1e9
        window = GridWindow.centred_on(position, self._get_half_size())
        footprint = dilate_mask(window.draw_points(position[None]), self.dynamics.robot_radius)
        occupancy.move_window(window)
        occupancy.integrate_scans(scans, interval_s, footprint)
        walked_m = self.dynamics.walking_speed * min(interval_s, 1e3)
        self._hidden_grid.update_cells(occupancy, self._sample_map(window), walked_m)
        self._path = self._predictor.predict_path(self.view_range_m)
        self._is_occluded = self._hidden_grid.is_hidden
        self.is_path_observed = any(_covers_bearing(scan, self.travel_heading) for scan in scans)
        if self.is_path_observed:
            self._is_occluded = self._is_occluded & ~find_unoccluded_flanks(
                occupancy, position, self.view_range_m
            )
        is_passable = self._hidden_grid.is_passable
        self.hazards = HazardField(window, self._is_occluded, is_passable, self._path, self.dynamics)
        self.scan_stamp, self._scans, self._geometry = stamp, scans, None
        self.oldest_scan_stamp = min(scan.stamp for scan in scans)

    def _sample_map(self, window: GridWindow) -> Array:
        """The mask of the cells where the map says that nobody can be."""
        self._is_mapped_obstacle, map_from_odometry = window.create_mask(), self.robot.map_from_odometry
        if self._map is None or map_from_odometry is None:
            return self._is_mapped_obstacle
        is_obstacle = sample_map_mask(self._map, self._map_obstacles, window, map_from_odometry)
        if self.has_range_sensor:
            is_obstacle = select_trusted_obstacles(is_obstacle, self._occupancy)
        self._is_mapped_obstacle = is_obstacle
        is_excluded = dilate_mask(is_obstacle, RESOLUTION_M)
        if self._building:
            is_excluded |= sample_map_mask(self._map, self._building.excluded, window, map_from_odometry)
        return is_excluded

    def _name_edge(self, edge: Array, side: int) -> str | None:
        if not self._building or self.robot.map_from_odometry is None:
            return None
        return self._building.find_spot_name(transform_points(self.robot.map_from_odometry, edge), side)


def _covers_bearing(scan: RangeScan, bearing: float) -> bool:
    return any((bearing - first) % math.tau <= last - first for first, last in find_view_sectors(scan))
