"""The sensors of a simulated robot: camera, laser scanner, odometry and localization."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import cross
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_training.render.moving_camera import EFFECTS, MovingCamera
from nlos_training.render.world import Person, World
from nlos_training.simulate.bag import START_STAMP
from nlos_training.simulate.layout import Layout
from nlos_training.simulate.routes import RouteFollower

FRAME_RATE_HZ = 15
DEFAULT_INTRINSICS = CameraIntrinsics(width=320, height=240, fx=250, fy=250, cx=159.5, cy=119.5)
BASE_FRAME, CAMERA_FRAME, SCAN_FRAME = "base_link", "camera_optical", "laser"
CAMERA_HEIGHT_M, CAMERA_PITCH_RAD = 1.0, 0.25
SCAN_MOUNT = build_pose(np.zeros(3), np.array([0, 0, 0.25]))
SCAN_ANGLES = np.linspace(-np.pi, np.pi, 720, endpoint=False)
SCAN_RANGE_M, SCAN_NOISE_M = 12.0, 0.01
LEG_RADIUS_M, LEG_OFFSET_M = 0.07, 0.11
PLAN_LENGTH_M = 15.0
# Standard deviations of the localization error in x, y and yaw, and its correlation time.
LOCALIZATION_STD, LOCALIZATION_TIME_S = np.array([0.03, 0.03, 0.008]), 4.0


def build_base_pose(xy: Array, heading: float) -> Array:
    """The 4×4 pose of a robot on the floor."""
    return build_pose(np.array([0, 0, heading]), np.append(xy, 0))


def build_camera_mount(height_m: float = CAMERA_HEIGHT_M) -> Array:
    """The 4×4 pose of the optical frame in the base frame."""
    optical = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
    return np.asarray(build_pose(np.array([0, CAMERA_PITCH_RAD, 0]), np.array([0, 0, height_m])) @ optical)


@dataclass(frozen=True)
class SensorData:
    """Odometry is exact, so the odometry frame is the true map frame. `map_from_odometry` is the error."""

    stamp: int
    image: Array | None  # mono16
    ranges_m: Array  # at SCAN_ANGLES; inf without a return
    base_pose: Array  # 4×4, in the odometry frame
    map_from_odometry: Array  # 4×4
    plan: Array  # n × 2, the remaining route


class SimulatedRobot:
    """`shake_deg` is the standard deviation of a camera vibration that TF does not report."""

    def __init__(
        self,
        layout: Layout,
        seed: int = 0,
        effects: Collection[str] = EFFECTS,
        intrinsics: CameraIntrinsics = DEFAULT_INTRINSICS,
        camera_height_m: float = CAMERA_HEIGHT_M,
        shake_deg: float = 0.0,
    ) -> None:
        if camera_height_m >= layout.walls.height:
            raise NlosError(f"the camera must be below the ceiling, which is {layout.walls.height:g} m high")
        self.layout, self.intrinsics = layout, intrinsics
        self.camera_mount = build_camera_mount(camera_height_m)
        self._camera = MovingCamera(World(layout.walls, seed), intrinsics, seed, effects, layout.boxes)
        self._rng, self._shake_rad = np.random.default_rng([seed, 5]), np.radians(shake_deg)
        self._error_rates = self._rng.normal(0, 1 / LOCALIZATION_TIME_S, (3, 8))
        self._error_phases = self._rng.uniform(0, 2 * np.pi, (3, 8))

    def read_sensors(
        self, time_s: float, follower: RouteFollower, people: Sequence[Person], use_camera: bool = True
    ) -> SensorData:
        xy, base_pose = follower.xy, build_base_pose(follower.xy, follower.heading)
        error = LOCALIZATION_STD * np.sin(self._error_rates * time_s + self._error_phases).sum(1) / 2
        vibration = build_pose(self._rng.normal(0, self._shake_rad, 3), np.zeros(3))
        camera_pose = base_pose @ self.camera_mount @ vibration
        return SensorData(
            stamp=START_STAMP + round(time_s * 1e9),
            image=self._camera.frame(camera_pose, people, time_s) if use_camera else None,
            ranges_m=self._measure_ranges(xy, follower.heading, people),
            base_pose=base_pose,
            map_from_odometry=build_base_pose(xy + error[:2], error[2]) @ build_base_pose(-xy, 0),
            plan=follower.get_remaining_path(PLAN_LENGTH_M),
        )

    def _measure_ranges(self, xy: Array, heading: float, people: Sequence[Person]) -> Array:
        directions = np.c_[np.cos(SCAN_ANGLES + heading), np.sin(SCAN_ANGLES + heading)]
        ranges = self.layout.obstacles.select_near(xy, SCAN_RANGE_M).cast_rays(xy, directions)[0]
        for person in people:
            sideways = LEG_OFFSET_M * np.array([-np.sin(person.heading), np.cos(person.heading)])
            for leg in (person.xy - xy - sideways, person.xy - xy + sideways):
                along, half_chord_squared = directions @ leg, LEG_RADIUS_M**2 - cross(directions, leg) ** 2
                is_hit = (along > LEG_RADIUS_M) & (half_chord_squared > 0)
                ranges[is_hit] = np.minimum(ranges[is_hit], along[is_hit] - half_chord_squared[is_hit] ** 0.5)
        ranges += self._rng.normal(0, SCAN_NOISE_M, len(ranges))
        return np.where(ranges <= SCAN_RANGE_M, ranges, np.inf)
