"""A simulated robot whose speed follows a speed limit, and whose collision monitor brakes for people."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.detector import Detector
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.range_sensors import convert_laser_scan
from nlos_perception.inputs.recording import Frame
from nlos_perception.inputs.robot_inputs import PlannedPath, RobotInputs, RobotPose
from nlos_perception.inputs.transforms import CameraPose
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.render.world import Person
from nlos_training.simulate.robot import FRAME_RATE_HZ, SCAN_ANGLES, SCAN_MOUNT, SCAN_RANGE_M, SimulatedRobot
from nlos_training.simulate.routes import Route, RouteFollower
from nlos_training.simulate.walkers import Trajectory, Walker, check_visibility

# The collision monitor stops STANDOFF_M before a visible person who is within LANE_HALF_WIDTH_M of its axis.
STANDOFF_M, LANE_HALF_WIDTH_M = 1.0, 1.5
# A near miss: a person ahead is this close (0.25 m between the bodies) while the robot exceeds this speed.
NEAR_MISS_DISTANCE_M, NEAR_MISS_SPEED = 0.75, 0.1


@dataclass(frozen=True)
class Step:
    """The true state at one frame. `follower` is updated in place; `xy` is its position at this step."""

    time_s: float
    follower: RouteFollower
    xy: Array
    speed: float
    people: list[Person]
    is_person_visible: bool
    is_near_miss: bool


def drive_route(
    robot: SimulatedRobot,
    route: Route,
    walkers: Sequence[Walker],
    dynamics: Dynamics,
    get_speed_limit: Callable[[Step], float],
) -> Iterator[Step]:
    """Yields each step after `get_speed_limit` has processed it, until the end of `route`."""
    follower, speed, index = RouteFollower(route), dynamics.min_speed, 0
    delayed_limits = deque([math.inf] * round(dynamics.reaction_time * FRAME_RATE_HZ))
    max_change = dynamics.braking / FRAME_RATE_HZ
    while not follower.is_finished:
        time_s, xy = index / FRAME_RATE_HZ, follower.xy
        people = [person for walker in walkers if (person := walker.get_person(time_s))]
        visible = [person for person in people if check_visibility(robot.layout.walls, xy, person.xy)]
        offsets = [complex(*(person.xy - xy)) * np.exp(-1j * follower.heading) for person in visible]
        ahead = [offset for offset in offsets if offset.real > 0 and abs(offset.imag) < LANE_HALF_WIDTH_M]
        is_near_miss = speed > NEAR_MISS_SPEED and any(abs(offset) < NEAR_MISS_DISTANCE_M for offset in ahead)
        step = Step(time_s, follower, xy, speed, people, bool(visible), is_near_miss)
        free_distance_m = min((offset.real - STANDOFF_M for offset in ahead), default=math.inf)
        free_distance_m -= speed * dynamics.reaction_time
        stopping_speed = math.sqrt(2 * dynamics.braking * max(free_distance_m, 0))
        delayed_limits.append(min(get_speed_limit(step), stopping_speed))
        yield step
        target = min(delayed_limits.popleft(), dynamics.max_speed)
        speed = float(np.clip(target, speed - max_change, speed + max_change))
        follower.advance_pose(speed, 1 / FRAME_RATE_HZ)
        index += 1


def compute_detector_limit(detector: Detector, robot: SimulatedRobot, step: Step) -> float:
    """Pass the robot's sensor data at `step` to `detector`, and return its speed limit."""
    data = robot.read_sensors(step.time_s, step.follower, step.people, detector.setup.use_camera)
    seconds, nanoseconds = divmod(data.stamp, 10**9)
    scan_message = SimpleNamespace(
        header=SimpleNamespace(stamp=SimpleNamespace(sec=seconds, nanosec=nanoseconds)),
        ranges=data.ranges_m,
        angle_min=SCAN_ANGLES[0],
        angle_increment=SCAN_ANGLES[1] - SCAN_ANGLES[0],
        range_min=0.1,
        range_max=SCAN_RANGE_M,
    )
    inputs = RobotInputs(
        RobotPose(data.stamp, np.append(step.xy, step.follower.heading)),
        (convert_laser_scan("/scan", scan_message, data.base_pose @ SCAN_MOUNT),),
        PlannedPath(data.stamp, data.plan),
        has_range_sensor=True,
    )
    pose = data.base_pose @ robot.camera_mount
    frame = Frame(
        data.stamp, intrinsics=robot.intrinsics, camera_pose=CameraPose(pose, pose, False), robot=inputs
    )
    if data.image is not None:
        frame.image = Decoder().from_array(data.image)
    return detector.process_frame(frame).speed_limit or detector.safety.dynamics.min_speed


def build_trajectory(steps: Sequence[Step]) -> Trajectory:
    return Trajectory(np.array([step.time_s for step in steps]), np.array([step.xy for step in steps]))


def count_near_misses(steps: Sequence[Step]) -> int:
    """The number of different people with a near miss."""
    return len({person.outfit for step in steps if step.is_near_miss for person in step.people})
