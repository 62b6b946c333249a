"""A two-dimensional world of boxes with a simulated lidar. It shares no geometry code with the product."""

import math

import numpy as np

from nlos_perception.detection.driving.occupancy import RegionOccupancy
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_perception.inputs.robot_inputs import RangeScan, RobotInputs, RobotPose

START_STAMP = 1_700_000_000 * 10**9
SCAN_PERIOD_S = 0.1
MAX_RANGE_M = 12.0


def build_corridor(door_width_m=0.0, door_x=0.0, half_width_m=1.0, niche_depth_m=None):
    """Boxes as (x0, y0, x1, y1): a corridor along x, with an opening in its left wall from `door_x` on."""
    low, high = half_width_m, half_width_m + 0.2
    boxes = [(-30, -high, 30, -low), (-30, low, door_x, high), (door_x + door_width_m, low, 30, high)]
    if niche_depth_m:
        boxes.append((door_x - 0.2, low + niche_depth_m, door_x + door_width_m + 0.2, high + niche_depth_m))
    return np.array(boxes, float)


def cast_rays(boxes, origin, bearings):
    directions = np.column_stack([np.cos(bearings), np.sin(bearings)])[:, None] + 1e-12
    first, second = (boxes[:, :2] - origin) / directions, (boxes[:, 2:] - origin) / directions
    entry, leave = np.minimum(first, second).max(2), np.maximum(first, second).min(2)
    return np.where((entry < leave) & (entry > 0), entry, np.inf).min(1, initial=np.inf)


def to_stamp(time_s):
    return START_STAMP + round(time_s * 1e9)


def measure_scan(boxes, pose, time_s, field_of_view_deg=360, yaw=0.0, source="/scan", reported_pose=None):
    angles = np.radians(
        np.arange(-field_of_view_deg / 2, field_of_view_deg / 2, 0.5 + field_of_view_deg / 720)
    )
    ranges_m = cast_rays(boxes, np.array(pose[:2]), pose[2] + yaw + angles)
    ranges_m += np.random.default_rng(to_stamp(time_s)).normal(0, 0.01, len(angles))
    sensor_pose = np.add(pose if reported_pose is None else reported_pose, [0, 0, yaw])
    has_return = ranges_m < MAX_RANGE_M
    return RangeScan(
        to_stamp(time_s), source, sensor_pose, angles, ranges_m.clip(max=MAX_RANGE_M), has_return
    )


def create_inputs(pose, time_s, scans=(), **fields):
    robot_pose = RobotPose(to_stamp(time_s), np.array(pose, float), map_from_odometry=np.zeros(3))
    return RobotInputs(robot_pose, tuple(scans), has_range_sensor=True, **fields)


def plan_drive(start_x=-7.0, end_x=3.0, speed=1.0, yaw=0.0, y=0.0):
    """(time, pose) at each scan of a straight drive along x."""
    times_s = np.arange(0, abs(end_x - start_x) / speed, SCAN_PERIOD_S)
    return [
        (time_s, (start_x + math.copysign(speed * time_s, end_x - start_x), y, yaw)) for time_s in times_s
    ]


def create_evidence(geometry, stamp, select_points=lambda region: region.exit_distances_m >= 0):
    """What a camera reports that proves nobody walks at the selected points of each region."""
    evidence = []
    for region in geometry.regions:
        is_motionless = select_points(region)
        hidden = RegionOccupancy(region, -5.0 * is_motionless, 1.0 * is_motionless, is_motionless)
        evidence.append(Evidence(stamp, Status.CLEAR if is_motionless.any() else Status.BLIND, hidden=hidden))
    return evidence or [Evidence(stamp, Status.INACTIVE)]


def run_drive(monitor, boxes, drive, field_of_view_deg=360, observe=None, **fields):
    """The limit and the most urgent evidence at each step. `observe(geometry, stamp)` plays a camera."""
    limits, evidence = [], []
    for index, (time_s, pose) in enumerate(drive):
        scans, now = [measure_scan(boxes, pose, time_s, field_of_view_deg)], to_stamp(time_s)
        geometry = monitor.update_geometry(
            create_inputs(pose, time_s, scans, **({} if index else fields)), now
        )
        if observe and geometry and (report := observe(geometry, now)):
            monitor.add_evidence(report)
        limits.append(monitor.compute_limit(now).limit)
        evidence.append(monitor.summarize_evidence(now)[0])
    return np.array(limits), evidence


def get_positions(drive):
    return np.array([pose[0] for _, pose in drive])
