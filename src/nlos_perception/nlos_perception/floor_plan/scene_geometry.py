"""The robot's surroundings as the camera pipeline needs them. All positions are in the odometry frame."""

from dataclasses import dataclass

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.inputs.robot_inputs import RangeScan

# Spacing of `OccludedRegion.points`. They lie at (index + 0.5) * REGION_CELL_SIZE_M.
REGION_CELL_SIZE_M = 0.3


@dataclass(frozen=True, eq=False)
class OccludedRegion:
    """The hidden floor from which a person could reach the robot's path past one occluding edge."""

    region_id: int  # constant while the edge is tracked
    name: str
    edge: Array  # (x, y)
    side: int  # 1 if the region is left of the robot's path, -1 if right
    points: Array  # n × 2, including unexplored space
    directions: Array  # n × 2 unit vectors along the shortest walk to the robot's path
    exit_distances_m: Array  # length of that walk until the person becomes visible


@dataclass(frozen=True, eq=False)
class SceneGeometry:
    stamp: int
    robot_pose: Array  # (x, y, yaw)
    # The newest scan of each range sensor. Empty if the geometry comes from the map alone.
    scans: tuple[RangeScan, ...]
    # Accumulated local grid of FREE, OCCUPIED and UNKNOWN (see `inputs.maps`), indexed [y, x].
    occupancy: Array
    origin: Array  # (x, y) of the lower corner of cell [0, 0]
    resolution_m: float
    regions: tuple[OccludedRegion, ...]  # nearest first
    map_from_odometry: Array | None = None  # (x, y, yaw)
    map_plan: FloorPlan | None = None  # walls of the map model, in the map frame
