"""What a robot reports besides its images. Planar poses are (x, y, yaw); stamps are in nanoseconds."""

from dataclasses import dataclass

from nlos_perception.arrays import Array
from nlos_perception.inputs.maps import OccupancyMap


@dataclass(frozen=True)
class RangeScan:
    """A `LaserScan`, or a depth image or point cloud reduced to the nearest obstacle on each bearing."""

    stamp: int
    source: str  # topic name
    sensor_pose: Array  # planar, in the odometry frame, at `stamp`
    angles: Array  # radians from the sensor's yaw: ascending, uniform, counter-clockwise seen from above
    ranges_m: Array  # horizontal distance up to which each ray is measured to be free; NaN if not measured
    has_return: Array  # whether each ray ends on an obstacle
    points: Array | None = None  # depth and clouds only: subsampled n × 3 points in the odometry frame
    is_masked: Array | None = None  # rays that have never measured anything but the robot's own body


@dataclass(frozen=True)
class RobotPose:
    stamp: int  # of the odometry that `pose` was computed from
    pose: Array  # planar: the base frame in the odometry frame
    odometry_frame: str = "odom"
    map_from_odometry: Array | None = None  # planar: the newest localization correction, if TF has one
    covariance: Array | None = None  # 6×6, of the pose in the map: from AMCL or the pose topic
    base_frame: str = "base_link"


@dataclass(frozen=True)
class PlannedPath:
    stamp: int
    points: Array  # n × 2, in the odometry frame


@dataclass(frozen=True)
class RobotInputs:
    """`scans`, `plan` and `occupancy_map` hold only what has arrived since the previous `RobotInputs`."""

    robot_pose: RobotPose | None = None
    scans: tuple[RangeScan, ...] = ()
    plan: PlannedPath | None = None
    occupancy_map: OccupancyMap | None = None  # from the `map` topic
    has_range_sensor: bool = False  # a range topic exists, whether or not it currently delivers
    pose_error: str = ""  # why `robot_pose` is None
    scan_error: str = ""  # why the newest range message was dropped
    map_error: str = ""  # why `robot_pose.map_from_odometry` is None
