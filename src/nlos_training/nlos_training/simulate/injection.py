"""Renders a hidden walker in the geometry that a real robot measured, and multiplies it into real frames."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M, OccludedRegion, SceneGeometry
from nlos_perception.floor_plan.tracing import trace
from nlos_perception.inputs.images import CameraImage
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN, OccupancyMap
from nlos_training.render.moving_camera import MovingCamera
from nlos_training.render.world import World
from nlos_training.simulate.walkers import Trajectory, Walker, plan_walker

RENDER_WIDTH_PX = 96
# The walker heads for the point that the robot reaches this far after its closest approach to the edge.
MEETING_OFFSET_M = 0.5
# The trajectory is searched for that approach within this time of the last sighting of the region.
APPROACH_WINDOW_S = 10.0
MAX_ATTEMPTS = 6


@dataclass(frozen=True)
class Opening:
    """An occluded region, and the most complete geometry around it. All in the odometry frame."""

    region: OccludedRegion
    geometry: SceneGeometry
    time_s: float  # of `geometry`

    def build_plan(self, trajectory: Trajectory) -> FloorPlan:
        """Unknown space is free within the region and along the trajectory, and solid elsewhere."""
        geometry = self.geometry
        is_assumed_free = np.zeros(geometry.occupancy.shape, np.uint8)
        points = np.vstack([self.region.points, trajectory.points[self._select_window(trajectory)]])
        radius_px = round(1.3 * REGION_CELL_SIZE_M / geometry.resolution_m)
        for centre in ((points - geometry.origin) / geometry.resolution_m).astype(int).tolist():
            cv2.circle(is_assumed_free, centre, radius_px, (1,), cv2.FILLED)
        cells = np.where((geometry.occupancy == UNKNOWN) & (is_assumed_free > 0), FREE, geometry.occupancy)
        cells = np.where(cells == FREE, FREE, OCCUPIED).astype(np.int8)
        x, y = geometry.origin
        return trace(OccupancyMap(cells, geometry.resolution_m, (x, y, 0.0)))

    def plan_walker(self, plan: FloorPlan, trajectory: Trajectory, rng: np.random.Generator) -> Walker | None:
        """A walker who starts in the region and reaches the robot's path before the robot does."""
        frames = self._select_window(trajectory)
        nearest = frames[np.linalg.norm(trajectory.points[frames] - self.region.edge, axis=1).argmin()]
        distances_m = np.linalg.norm(trajectory.points[nearest:] - trajectory.points[nearest], axis=1)
        meeting_s = trajectory.times_s[nearest + np.argmax(distances_m >= MEETING_OFFSET_M)]
        for _ in range(MAX_ATTEMPTS):
            lead_s = rng.uniform(1.0, 2.5)
            if walker := plan_walker(plan, plan, trajectory, meeting_s, lead_s, rng, self.region.points):
                return replace(walker, turn_s=np.inf)
        return None

    def _select_window(self, trajectory: Trajectory) -> Array:
        return np.flatnonzero(np.abs(trajectory.times_s - self.time_s) <= APPROACH_WINDOW_S)


class WalkerLight:
    """The factor by which a walker changes each pixel, by radiosity with random lamps and reflectances.

    The reference is the same person standing at the start, so the factor begins at 1 and has no step.
    """

    def __init__(self, plan: FloorPlan, walker: Walker, intrinsics: CameraIntrinsics) -> None:
        height_px = max(round(RENDER_WIDTH_PX * intrinsics.height / intrinsics.width), 2)
        world = World(plan, walker.outfit)
        self._camera = MovingCamera(world, intrinsics.resize_to(RENDER_WIDTH_PX, height_px))
        self._walker = walker

    def render_gain(self, camera_pose: Array, time_s: float) -> Array:
        people = (self._walker.get_person(time) for time in (self._walker.start_s, time_s))
        reference, image = (
            self._camera.render_image(camera_pose, [person] if person else [], draw_people=False)[0]
            for person in people
        )
        return np.asarray((image + 1e-4) / (reference + 1e-4))


def apply_gain(image: CameraImage, gain: Array, rng: np.random.Generator) -> CameraImage:
    """Multiply the linear light by `gain`, which is resized. Saturated pixels keep their value.

    Integers are rounded stochastically, so that a change below one count is preserved on average.
    """
    gain = cv2.resize(gain.clip(0).astype(np.float32), image.size)
    gain = gain[..., None] if image.is_colour else gain
    pixels, offset = image.pixels.astype(np.float32), -image.black
    if image.is_srgb:
        # Above its short linear segment, the sRGB curve is a power law with an offset.
        gain, offset = gain ** (1 / 2.4), offset + 0.055 * (image.white - image.black)
    change = np.where(pixels < image.ceiling, (pixels + offset) * (gain - 1), 0)
    if image.pixels.dtype.kind == "f":
        return image.with_pixels(pixels + change)
    pixels += np.floor(change + rng.random(pixels.shape, np.float32))
    return image.with_pixels(pixels.clip(0, np.iinfo(image.pixels.dtype).max).astype(image.pixels.dtype))
