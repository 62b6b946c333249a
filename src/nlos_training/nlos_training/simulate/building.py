"""A simulated recording of a robot that drives through a map among walking people."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.writer import BagWriter
from nlos_training.render.moving_camera import EFFECTS
from nlos_training.simulate.bag import IMAGE_TOPIC, INFO_TOPIC, START_STAMP, open_simulated_bag
from nlos_training.simulate.layout import build_layout
from nlos_training.simulate.robot import (
    BASE_FRAME,
    CAMERA_FRAME,
    CAMERA_HEIGHT_M,
    DEFAULT_INTRINSICS,
    FRAME_RATE_HZ,
    SCAN_ANGLES,
    SCAN_FRAME,
    SCAN_MOUNT,
    SCAN_RANGE_M,
    SensorData,
    SimulatedRobot,
    build_base_pose,
    build_camera_mount,
)
from nlos_training.simulate.routes import Route, RouteFollower, plan_route, sample_route
from nlos_training.simulate.walkers import Trajectory, Walker, plan_walkers

# The documented names for rendering single frames.
LENS, MOUNT, planar = DEFAULT_INTRINSICS, build_camera_mount(), build_base_pose

DEFAULT_DURATION_S, SECONDS_PER_PERSON = 40.0, 12.0
# A hidden walker is scored over this last part of the walk before becoming visible.
SCORED_DISTANCE_M = 1.5
# Empty frames are not scored for this long after the start and after each walker.
SETTLING_TIME_S = 1.0


@dataclass(frozen=True)
class DriveConfig:
    duration_s: float | None = None  # default: the whole route through `waypoints`, or DEFAULT_DURATION_S
    waypoints: Sequence[tuple[float, float]] = ()  # default: a random route
    person_count: int | None = None  # default: one per SECONDS_PER_PERSON
    door_count: int = 0
    obstacle_count: int = 0
    disabled: Collection[str] = ()  # "furniture", or any of EFFECTS
    speed: float = 0.9
    intrinsics: CameraIntrinsics = DEFAULT_INTRINSICS
    camera_height_m: float = CAMERA_HEIGHT_M
    shake_deg: float = 0.0
    seed: int = 0


def build_drive(plan: FloorPlan, config: DriveConfig) -> tuple[SimulatedRobot, Route]:
    """The robot in the modified building, and its route."""
    rng = np.random.default_rng([config.seed, 4])
    if config.waypoints:
        route = plan_route(plan, np.array(config.waypoints, float))
    else:
        route = sample_route(plan, config.speed * (config.duration_s or DEFAULT_DURATION_S), rng)
    if config.duration_s or not config.waypoints:
        max_length_m = config.speed * (config.duration_s or DEFAULT_DURATION_S) + 1
        route = Route(route.points[route.distances <= max_length_m])
    has_furniture = "furniture" not in config.disabled
    layout = build_layout(plan, route, rng, has_furniture, config.door_count, config.obstacle_count)
    effects = set(EFFECTS) - set(config.disabled)
    camera = config.intrinsics, config.camera_height_m, config.shake_deg
    return SimulatedRobot(layout, config.seed, effects, *camera), route


def simulate_building(plan: FloorPlan, directory: Path, config: DriveConfig) -> list[Walker]:
    """Write the bag and its truth. Returns the walkers, who are fewer than requested if no more can hide."""
    robot, route = build_drive(plan, config)
    times_s, points = zip(*((time_s, pose.xy) for time_s, pose in _follow_route(route, config)), strict=True)
    trajectory = Trajectory(np.array(times_s), np.array(points))
    count = (
        math.ceil(times_s[-1] / SECONDS_PER_PERSON) if config.person_count is None else config.person_count
    )
    rng = np.random.default_rng([config.seed, 6])
    walkers = plan_walkers(robot.layout.walls, robot.layout.obstacles, trajectory, count, rng)
    with open_simulated_bag(directory) as (writer, truth_writer):
        mounts = {(BASE_FRAME, CAMERA_FRAME): robot.camera_mount, (BASE_FRAME, SCAN_FRAME): SCAN_MOUNT}
        writer.write_transforms("/tf_static", START_STAMP, mounts)
        steps = tqdm(_follow_route(route, config), "simulating", len(times_s), mininterval=1)
        for index, (time_s, follower) in enumerate(steps):
            people = [person for walker in walkers if (person := walker.get_person(time_s))]
            data = robot.read_sensors(time_s, follower, people)
            _write_sensor_data(writer, data, config.intrinsics, has_plan=index % FRAME_RATE_HZ == 0)
            truth_writer.writerow({"frame": index} | _build_truth_row(walkers, time_s, follower.xy))
    return walkers


def _follow_route(route: Route, config: DriveConfig) -> Iterator[tuple[float, RouteFollower]]:
    duration_s = config.duration_s or (math.inf if config.waypoints else DEFAULT_DURATION_S)
    follower, index = RouteFollower(route), 0
    while index / FRAME_RATE_HZ < duration_s and not follower.is_finished:
        yield index / FRAME_RATE_HZ, follower
        follower.advance_pose(config.speed, 1 / FRAME_RATE_HZ)
        index += 1


def _write_sensor_data(
    writer: BagWriter, data: SensorData, intrinsics: CameraIntrinsics, has_plan: bool
) -> None:
    links = {("map", "odom"): data.map_from_odometry, ("odom", BASE_FRAME): data.base_pose}
    writer.write_transforms("/tf", data.stamp, links)
    if has_plan:
        writer.write_path("/plan", data.stamp, data.plan, "map")
    first_angle, increment = SCAN_ANGLES[0], SCAN_ANGLES[1] - SCAN_ANGLES[0]
    writer.write_scan(
        "/scan", data.stamp, data.ranges_m, first_angle, increment, SCAN_FRAME, range_max=SCAN_RANGE_M
    )
    if data.image is not None:
        writer.write_camera_info(INFO_TOPIC, data.stamp, intrinsics, CAMERA_FRAME)
        writer.write_image(IMAGE_TOPIC, data.stamp, data.image, CAMERA_FRAME)


def _build_truth_row(walkers: Sequence[Walker], time_s: float, robot_xy: Array) -> dict[str, object]:
    """The status is `object` while a walker is hidden, and `blind` from when the walker becomes visible."""
    for walker in walkers:
        if person := walker.get_person(time_s):
            remaining_m = (walker.sight_s - time_s) * walker.speed
            return {
                "scored": int(0 < remaining_m <= SCORED_DISTANCE_M),
                "status": "object" if remaining_m > 0 else "blind",
                "x": f"{person.xy[0]:.4f}",
                "y": f"{person.xy[1]:.4f}",
                "count": 1,
                "distance": f"{math.dist(person.xy, robot_xy):.3f}",
            }
    empty_since_s = max((walker.end_s for walker in walkers if walker.end_s < time_s), default=0)
    return {"scored": int(time_s - empty_since_s >= SETTLING_TIME_S), "status": "clear", "count": 0}
