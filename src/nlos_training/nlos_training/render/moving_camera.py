"""Images of a `World` from any pose."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FLOOR
from nlos_perception.geometry.camera import Camera
from nlos_perception.geometry.poses import invert_pose, to_planar_pose
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_training.render.placement import Placement
from nlos_training.render.raycast import (
    MAX_RANGE_M,
    Hits,
    RayScene,
    find_nearest_walls,
    sample_materials,
    trace_rays,
)
from nlos_training.render.sensor import (
    FULL_WELL_ELECTRONS,
    READOUT_TIME_S,
    AutoExposure,
    compute_vignetting,
    digitize_image,
)
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.render.texels import find_required_texels, interpolate_light
from nlos_training.render.world import Person, World

EFFECTS = ("textures", "gloss", "shadow", "auto-exposure", "rolling-shutter", "blur")
NO_BOXES = np.empty((0, 8))
# Intensity per unit of radiance, without auto exposure.
EXPOSURE_GAIN = 1.6
EXPOSURE_TIME_S = 0.015
# Two frames further apart than this are unrelated: no motion is inferred from their poses.
MAX_FRAME_INTERVAL_S = 0.25
# Surfaces fade to this radiance between half of MAX_RANGE_M and MAX_RANGE_M.
HAZE_RADIANCE = 0.2
LAMP_FLICKER_STD, LAMP_DRIFT, LAMP_DRIFT_TIME_S = 0.001, 0.01, 20.0
# The floor's reflection is traced at one pixel in REFLECTION_STRIDE, and blurred by ROUGHNESS_RAD.
REFLECTION_STRIDE, ROUGHNESS_RAD = 4, 0.04
ROBOT_SIZE_M = np.array([0.6, 0.5, 0.6])
# Supersampling offsets (N-rooks pattern) for the pixels in which two faces meet.
SUBPIXEL_OFFSETS = (np.c_[np.arange(8), np.arange(8) * 3 % 8] + 0.5) / 8 - 0.5
# Visible people are shaded by one directional light.
PERSON_IRRADIANCE, PERSON_LIGHT_DIRECTION = 0.33, np.array([0.3, 0.2, 0.93])


class MovingCamera:
    """`seed` selects the noise and the materials. `effects` is a subset of EFFECTS.

    `boxes` is low furniture, with rows as in `RayScene.boxes`. It is visible but blocks no light.
    """

    def __init__(
        self,
        world: World,
        lens: CameraIntrinsics,
        seed: int = 0,
        effects: Collection[str] = (),
        boxes: Array = NO_BOXES,
    ) -> None:
        if unknown := set(effects) - set(EFFECTS):
            raise NlosError(f"unknown effects {sorted(unknown)}; expected any of {', '.join(EFFECTS)}")
        self._world, self._intrinsics, self._effects, self._boxes = world, lens, effects, boxes
        self._rng = np.random.default_rng([seed, 3])
        reflectances = world.floor_reflectance, world.wall_reflectance
        self._materials = sample_materials(*reflectances, "textures" in effects, self._rng)
        self._gloss = self._rng.uniform(0.15, 0.5)
        self._pixels = np.indices((lens.width, lens.height), np.float32).T
        rays = lens.unproject(self._pixels.astype(float))
        self._gain = np.float32(EXPOSURE_GAIN) * np.nan_to_num(compute_vignetting(rays))
        self._rays = np.ascontiguousarray(np.nan_to_num(rays[..., :2]))
        # Pixels × (along a row, along a column) × (x, y).
        self._ray_gradients = np.stack(list(np.gradient(self._rays, axis=(1, 0))), 2).reshape(-1, 2, 2)
        # An image below 640×480 is binned from a sensor of that size.
        self._full_well = FULL_WELL_ELECTRONS * max(640 * 480 / self._gain.size, 1)
        self._visited_texels = np.zeros(world.texels.texel_count, bool)
        self._auto_exposure = AutoExposure()
        self._previous_pose, self._previous_time_s = np.eye(4), -np.inf

    def frame(self, pose: Array, people: Sequence[Person] = (), seconds: float = 0.0) -> Array:
        """A linear mono16 frame. `pose` is the 4×4 pose of the optical frame at the middle row's time."""
        image, depths = self.render_image(pose, people)
        interval_s = seconds - self._previous_time_s
        if 0 < interval_s <= MAX_FRAME_INTERVAL_S and {"blur", "rolling-shutter"} & set(self._effects):
            image = self._apply_motion(image, depths, invert_pose(self._previous_pose) @ pose, interval_s)
        self._previous_pose, self._previous_time_s = pose, seconds
        lamp_gain = self._rng.normal(1, LAMP_FLICKER_STD) + LAMP_DRIFT * np.sin(seconds / LAMP_DRIFT_TIME_S)
        image *= self._gain * np.float32(lamp_gain)
        if "auto-exposure" in self._effects:
            image = self._auto_exposure.apply_gain(image)
        return digitize_image(image, self._rng, self._full_well)

    def render_image(
        self, pose: Array, people: Sequence[Person] = (), draw_people: bool = True
    ) -> tuple[Array, Array]:
        """The noise-free radiance of each pixel, and its depth along the optical axis."""
        shape, rays = self._gain.shape, self._rays.reshape(-1, 2)
        pose = np.ascontiguousarray(pose, float)
        # The compiled loops do not check their indices.
        if not all(np.isfinite(values).all() for values in (pose, *(person.xy for person in people))):
            raise NlosError("the camera pose and the positions of people must be finite")
        scene, pixel_angle = self._select_scene(pose), 1 / self._intrinsics.fx
        hits = trace_rays(scene, self._materials, pose, rays, pixel_angle)
        face_ids = hits.face_ids.reshape(shape).astype(np.float32)
        edges = np.flatnonzero(cv2.morphologyEx(face_ids, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
        subrays = (rays[edges, None] + SUBPIXEL_OFFSETS @ self._ray_gradients[edges]).reshape(-1, 2)
        passes = [hits, trace_rays(scene, self._materials, pose, subrays, pixel_angle)]
        if "gloss" in self._effects:
            # A planar reflection is the view of a camera mirrored in the floor.
            mirrored_pose = np.diag([1.0, 1, -1, 1]) @ pose
            coarse_rays = self._downsample(self._rays).reshape(-1, 2)
            passes.append(trace_rays(scene, self._materials, mirrored_pose, coarse_rays, ROUGHNESS_RAD))

        bodies = [person.placement for person in people]
        if "shadow" in self._effects:
            bodies.append(_place_robot_body(pose))
        image, edge_samples, *reflection = self._shade_hits(passes, bodies)
        image[edges] = edge_samples.reshape(-1, len(SUBPIXEL_OFFSETS)).mean(1)
        image = image.reshape(shape)
        if reflection:
            image += self._blend_reflection(reflection[0], face_ids == FLOOR, pose)
        camera = Camera(self._intrinsics, pose)
        for person in sorted(
            people if draw_people else (), key=lambda person: -np.linalg.norm(person.xy - pose[:2, 3])
        ):
            _draw_person(person.placement, camera, image, hits.distances.reshape(shape))
        return cv2.GaussianBlur(image, (3, 3), 0.6), hits.depths.reshape(shape)

    def _select_scene(self, pose: Array) -> RayScene:
        world, plan, position = self._world, self._world.plan, pose[:3, 3].copy()
        nearest_walls = find_nearest_walls(plan.walls, world.find_walls(position, MAX_RANGE_M), position)
        offsets = self._boxes[:, :2] - position[:2]
        boxes = self._boxes[(np.linalg.norm(offsets, axis=1) < MAX_RANGE_M) & (offsets @ pose[:2, 2] > -1)]
        lamps = world.find_lamps(position, MAX_RANGE_M) if "gloss" in self._effects else np.empty((0, 5))
        return RayScene(plan.walls, plan.directions, float(plan.height), nearest_walls, boxes, lamps)

    def _shade_hits(self, passes: Sequence[Hits], bodies: Sequence[Placement]) -> list[Array]:
        texels, visited = self._world.texels, self._visited_texels
        required = [find_required_texels(texels, hits.surfaces, hits.coordinates, visited) for hits in passes]
        light = self._world.compute_light(np.unique(np.concatenate(required)), bodies)
        radiances = []
        for hits in passes:
            irradiance = interpolate_light(texels, light, hits.surfaces, hits.coordinates)
            radiance = irradiance * hits.reflectances + hits.emissions
            haze = np.maximum(hits.distances * np.float32(2 / MAX_RANGE_M) - 1, 0) ** 2
            radiances.append(radiance + haze * (np.float32(HAZE_RADIANCE) - radiance))
        return radiances

    def _downsample(self, values: Array) -> Array:
        size = [max(side // REFLECTION_STRIDE, 1) for side in self._gain.shape[::-1]]
        return cv2.resize(values, size, interpolation=cv2.INTER_AREA)

    def _blend_reflection(self, radiance: Array, is_floor: Array, pose: Array) -> Array:
        """Blur the mirrored view within the floor, and weight it by Schlick's Fresnel term."""
        rays, coverage = self._downsample(self._rays), self._downsample(is_floor.astype(np.float32))
        cosines = np.abs(rays @ pose[2, :2] + pose[2, 2]) / np.sqrt(1 + (rays**2).sum(2))
        sigma = ROUGHNESS_RAD * self._intrinsics.fx / REFLECTION_STRIDE
        blurred = cv2.GaussianBlur(radiance.reshape(coverage.shape) * coverage, (0, 0), sigma)
        blurred = blurred / (cv2.GaussianBlur(coverage, (0, 0), sigma) + 1e-6)
        reflection = (self._gloss * (0.04 + 0.96 * (1 - cosines) ** 5) * blurred).astype(np.float32)
        return np.asarray(cv2.resize(reflection, is_floor.shape[::-1]) * is_floor)

    def _apply_motion(self, image: Array, depths: Array, motion: Array, interval_s: float) -> Array:
        """Warp each row to its readout time along the optical flow, and average over the exposure time."""
        points = cv2.merge([self._rays[..., 0] * depths, self._rays[..., 1] * depths, depths.astype(float)])
        previous_rays = cv2.perspectiveTransform(points, np.vstack([motion[:3], motion[2]]))[..., :2]
        flow = ((self._rays - previous_rays) * (self._intrinsics.fx / interval_s)).astype(np.float32)
        readout_s = READOUT_TIME_S * ("rolling-shutter" in self._effects)
        row_times_s = readout_s * np.linspace(-0.5, 0.5, len(image), dtype=np.float32)[:, None, None]
        offsets_s = (-EXPOSURE_TIME_S / 3, 0, EXPOSURE_TIME_S / 3) if "blur" in self._effects else (0,)
        lookups = (self._pixels - flow * (row_times_s + offset_s) for offset_s in offsets_s)
        samples = [
            cv2.remap(image, lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for lookup in lookups
        ]
        return np.asarray(np.mean(samples, 0))


def _place_robot_body(camera_pose: Array) -> Placement:
    """A dark box centred below the camera. It changes the lighting and is not drawn."""
    planar_pose = to_planar_pose(camera_pose)
    return Placement(0, "box", None, 0, ROBOT_SIZE_M, np.full(3, 0.15), planar_pose[:2], planar_pose[2])


def _draw_person(body: Placement, camera: Camera, image: Array, distances: Array) -> None:
    """Painter's algorithm, restricted to the pixels whose `distances` lie behind the body."""
    mesh = load_unit_mesh("person", None, body.pose)
    points = body.transform_points(np.asarray(mesh.vertices))
    pixels = camera.project(points)
    if not np.isfinite(pixels).all():
        return
    bounds = np.clip([pixels.min(0), pixels.max(0) + 2], 0, image.shape[::-1])
    (left, top), (right, bottom) = bounds.astype(int)
    body_distance = np.linalg.norm(body.xy - camera.position[:2]) - body.size[1] / 2
    visible_mask = distances[top:bottom, left:right] > body_distance
    if not visible_mask.any():
        return
    faces = np.asarray(mesh.faces)
    centres = points[faces].mean(1) - camera.position
    normals = np.cross(*(points[faces[:, 1:]] - points[faces[:, :1]]).transpose(1, 0, 2))
    shading = 1 + 0.5 * normals @ PERSON_LIGHT_DIRECTION / np.linalg.norm(normals, axis=1)
    radiances = PERSON_IRRADIANCE * shading * body.get_reflectance(mesh.triangles_center)
    front_faces = np.flatnonzero((normals * centres).sum(1) < 0)
    canvas = image[top:bottom, left:right].copy()
    corners = np.rint(16 * (pixels - (left, top))).astype(np.int32)
    for face in front_faces[np.argsort(-(centres[front_faces] ** 2).sum(1))]:
        cv2.fillConvexPoly(canvas, corners[faces[face]], (radiances[face],), shift=4)
    np.copyto(image[top:bottom, left:right], canvas, where=visible_mask)
