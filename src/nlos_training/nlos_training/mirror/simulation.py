"""Simulates a camera that views clutter lit by a hidden screen, for recordings with ground truth."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import BaseModel
from scipy.spatial.distance import cdist

from nlos_perception.arrays import Array
from nlos_perception.inputs.images import srgb_to_linear
from nlos_perception.inputs.writer import BagWriter
from nlos_perception.mirror.transport import encode_srgb8
from nlos_perception.outputs import stage_output
from nlos_perception.storage import write_manifest
from nlos_training.mirror.patterns import build_patterns
from nlos_training.render.jit import jit_compile

# Metres; x to the right, y away from the screen, z up.
WALL_Y = 1.6
CAMERA_POSITION, CAMERA_TARGET = np.array([0.1, 0.0, 0.7]), np.array([0.0, 1.3, 0.2])
# Interreflection is approximated by a uniform term: this fraction of the mean direct light.
INDIRECT_FRACTION = 0.15
CANVAS_SIZE, FRAME_RATE = 128, 30


class SimulationManifest(BaseModel):
    kind: Literal["simulated clutter"] = "simulated clutter"
    format: Literal[1] = 1
    video: str
    seed: int


@jit_compile
def _intersect_primitive(origins: Array, targets: Array, is_box: bool) -> Array:
    """Intersect the ray from each origin through each target with the unit sphere or the cube [-1, 1]³.

    Return origins × targets ray parameters: 1 at the target, and 1e30 for a miss.
    """
    distances = np.full((len(origins), len(targets)), 1e30, np.float32)
    for i in range(len(origins)):
        for j in range(len(targets)):
            near, far, a, b, c = -1e30, 1e30, 0.0, 0.0, -1.0
            for axis in range(3):
                start, step = origins[i, axis], targets[j, axis] - origins[i, axis] + 1e-12
                near = max(near, -start / step - abs(1 / step))
                far = min(far, -start / step + abs(1 / step))
                a, b, c = a + step * step, b + start * step, c + start * start
            if is_box and 0 < near <= far:
                distances[i, j] = near
            elif not is_box and c > 0 and b < 0 and b * b >= a * c:
                distances[i, j] = (-b - math.sqrt(b * b - a * c)) / a
    return distances


class Clutter:
    """Random boxes and ellipsoids on a floor in front of a wall, with hard shadows."""

    def __init__(
        self,
        seed: int,
        camera_size: tuple[int, int] = (64, 48),
        screen_size: int = 16,
        object_count: int = 18,
    ) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._camera_size = camera_size
        half_extents = rng.uniform((0.02, 0.02, 0.04), (0.07, 0.07, 0.22), (object_count, 3))
        self._centres = rng.uniform((-0.6, 0.85, 0.0), (0.6, 1.5, 0.12), (object_count, 3))
        self._centres[:, 2] += half_extents[:, 2]
        self._to_unit = [cv2.Rodrigues(rng.normal(0, (0.3, 0.3, 2)))[0] / extents for extents in half_extents]
        points, normals, surface_indices = self._cast_camera_rays()
        half_width = rng.uniform(0.45, 0.7)
        up, across = (
            np.mgrid[1 : -1 : screen_size * 1j, -1 : 1 : screen_size * 1j].reshape(2, -1) * half_width
        )
        screen = np.stack([across, np.zeros_like(up), up + half_width + 0.1], 1)
        origins = points + 1e-4 * normals
        cosines = (normals @ screen.T - (normals * origins).sum(1)[:, None]).clip(0) * origins[:, 1:2]
        transport = cosines / cdist(origins, screen, "sqeuclidean") ** 2
        for index in range(object_count):
            transport[self._intersect_object(index, origins, screen) < 1] = 0
        transport += INDIRECT_FRACTION * transport.mean(0)
        self._transport = (transport / transport.sum(1).max()).astype(np.float32)
        self._albedo = rng.uniform(0.3, 0.85, (object_count + 2, 3))[surface_indices].astype(np.float32)

    def render_frame(self, hidden: Array, ambient: float = 0.02, full_well: float = 1e6) -> Array:
        """Return the 16-bit RGB frame for the screen content `hidden` (size × size × 3, linear, 0 to 1)."""
        light = self._albedo * (self._transport @ (hidden.reshape(-1, 3).astype(np.float32) + ambient))
        light += np.sqrt(light / full_well) * self._rng.standard_normal(light.shape, np.float32)
        return np.asarray(np.rint(65535 * light.clip(0, 1)), np.uint16).reshape(*self._camera_size[::-1], 3)

    def _cast_camera_rays(self) -> tuple[Array, Array, Array]:
        """Return each pixel's hit point, unit normal and surface index: the objects, the wall, the floor."""
        width, height = self._camera_size
        forward = (CAMERA_TARGET - CAMERA_POSITION) / np.linalg.norm(CAMERA_TARGET - CAMERA_POSITION)
        right = np.cross(forward, (0, 0, 1))
        v, u = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1, 1)
        rays = forward + 0.5 * (u * right + v * height / width * np.cross(forward, right))
        object_indices, targets = range(len(self._centres)), CAMERA_POSITION + rays
        to_objects = [
            self._intersect_object(index, CAMERA_POSITION[None], targets)[0] for index in object_indices
        ]
        to_planes = ((WALL_Y, 0) - CAMERA_POSITION[1:]) / rays[:, 1:]
        distances = np.vstack([to_objects, np.where(to_planes > 0, to_planes, np.inf).T])
        surface_indices = distances.argmin(0)
        points = CAMERA_POSITION + distances.min(0)[:, None] * rays
        normals = np.where(surface_indices[:, None] == len(self._centres), (0.0, -1, 0), (0.0, 0, 1))
        for index in object_indices:
            local = (points[surface_indices == index] - self._centres[index]) @ self._to_unit[index]
            if index % 3:
                local *= abs(local) == abs(local).max(1, keepdims=True)
            normals[surface_indices == index] = local @ self._to_unit[index].T
        return points, normals / np.linalg.norm(normals, axis=1, keepdims=True), surface_indices

    def _intersect_object(self, index: int, origins: Array, targets: Array) -> Array:
        """Every third object is an ellipsoid; the others are boxes."""
        local = ((points - self._centres[index]) @ self._to_unit[index] for points in (origins, targets))
        return _intersect_primitive(next(local), next(local), index % 3 > 0)


def _sample_trajectories(rng: np.random.Generator, frame_count: int, shape: tuple[int, int]) -> Array:
    """Return smooth signals in [-1, 1], frames × `shape`: each is the mean of two sinusoids."""
    phases = np.arange(frame_count)[:, None, None, None] * rng.uniform(0.02, 0.1, (*shape, 2))
    return np.asarray(np.sin(phases + rng.uniform(0, 2 * np.pi, (*shape, 2))).mean(3))


def draw_drifting_shapes(seed: int, frame_count: int, size: int = 16, count: int = 3) -> Array:
    """Return a video (frames × size × size × 3, 0 to 1) of coloured ellipses that move and rotate."""
    rng = np.random.default_rng(seed)
    trajectories = _sample_trajectories(rng, frame_count, (count, 3))
    radii = rng.integers((12, 10), (26, 16), (count, 2)).tolist()
    colours = [np.roll(rng.uniform((200, 30, 30), (255, 120, 120)), i).tolist() for i in range(count)]
    video = np.empty((frame_count, size, size, 3), np.float32)
    for frame, poses in zip(video, trajectories, strict=True):
        canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE, 3), np.uint8)
        for (x, y, angle), radius, colour in zip(poses, radii, colours, strict=True):
            cv2.ellipse(
                canvas, (round(64 + 52 * x), round(64 + 52 * y)), radius, 120 * angle, 0, 360, colour, -1
            )
        frame[:] = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / 255
    return video


def draw_walking_people(seed: int, frame_count: int, size: int = 32, count: int = 2) -> Array:
    """Return a video (frames × size × size × 3, 0 to 1) of coloured stick figures that walk and wave."""
    rng = np.random.default_rng(seed)
    trajectories = _sample_trajectories(rng, frame_count, (count, 6))
    colours = [np.roll(rng.uniform((200, 30, 30), (255, 120, 120)), 2 * i).tolist() for i in range(count)]
    video = np.empty((frame_count, size, size, 3), np.float32)
    for frame, poses in zip(video, trajectories, strict=True):
        canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE, 3), np.uint8)
        for (x, y, *swings), colour in zip(poses, colours, strict=True):
            # Pixel coordinates as complex numbers x + iy, with y down.
            hip = complex(64 + 46 * x, 72 + 12 * y)
            neck, head = hip - 28j, hip - 44j
            angles = np.array([-1.3, 1.3, -0.35, 0.35]) + np.array([1, 1, 0.35, 0.35]) * swings
            arms = [(neck, neck + 32j * np.exp(1j * angle), 9) for angle in angles[:2]]
            legs = [(hip, hip + 40j * np.exp(1j * angle), 11) for angle in angles[2:]]
            for *endpoints, thickness in [(head, head, 20), (neck, hip, 16), *arms, *legs]:
                start, end = ((round(point.real), round(point.imag)) for point in endpoints)
                cv2.line(canvas, start, end, colour, thickness)
        frame[:] = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) / 255
    return video


def draw_light_field(seed: int, size: int = 128) -> Array:
    """Return a 1-D transport (camera pixels × hidden pixels): occluding strips at several depths."""
    rng = np.random.default_rng(seed)
    camera, hidden = np.mgrid[0 : 1 : 4j * size, 0 : 1 : 4j * size]
    light_field = np.full_like(camera, 0.5)
    for slope in np.sort(rng.uniform(0.03, 0.5, 30)):
        centre, half_width, intensity = rng.uniform((0, 0.005, 0.05), (1.3, 0.04, 1))
        light_field[abs(camera + slope * hidden - centre) < half_width] = intensity
    light_field /= (1 + np.square(camera - hidden)) ** 2  # irradiance between parallel planes
    return np.asarray(cv2.resize(light_field, (size, size), interpolation=cv2.INTER_AREA))


def draw_tracks(seed: int, size: int = 128) -> Array:
    """Return a 1-D video (hidden pixels × frames) of a wide dim, a medium and a narrow bright object."""
    positions = 0.5 + 0.42 * _sample_trajectories(np.random.default_rng(seed), size, (3, 1))[..., 0]
    tracks = np.zeros((4 * size, size))
    for position, half_width, intensity in zip(
        positions.T, (0.05, 0.035, 0.012), (0.3, 0.65, 1), strict=True
    ):
        tracks[abs(np.linspace(0, 1, 4 * size)[:, None] - position) < half_width] = intensity
    return np.asarray(tracks.reshape(size, 4, size).mean(1))


def delay_video(video: Array, delay_frames: float) -> Array:
    """Delay `video` by a fractional number of frames, with linear interpolation. It starts black."""
    fraction = delay_frames % 1
    padded = np.concatenate([np.zeros((int(delay_frames) + 1, *video.shape[1:])), video])
    return np.asarray(fraction * padded[: len(video)] + (1 - fraction) * padded[1 : len(video) + 1])


def write_bag(path: Path, frames: Iterable[Array], shown: Array | None = None) -> None:
    """Write the camera's frames and, if given, the screen's sRGB content."""
    with BagWriter(path) as bag:
        for index, frame in enumerate(frames):
            stamp = 10**9 + index * 10**9 // FRAME_RATE
            bag.write_image("/camera/image_raw", stamp, frame)
            if shown is not None:
                bag.write_image("/hidden/image_raw", stamp, shown[index])


VIDEOS = {"shapes": draw_drifting_shapes, "people": draw_walking_people}


def simulate_recording(
    out: Path, video: str, frame_count: int, size: int, seed: int, overwrite: bool
) -> None:
    """Write a bag and its `truth.npy`. `video` is a key of `VIDEOS`, or "patterns"."""
    with stage_output(out, overwrite) as directory:
        if video == "patterns":
            hidden = srgb_to_linear(build_patterns(size)[..., None].repeat(3, 3) / np.float32(255))
        else:
            hidden = VIDEOS[video](seed, frame_count, size)
        write_bag(directory, map(Clutter(seed, (128, 96), size).render_frame, hidden), encode_srgb8(hidden))
        np.save(directory / "truth.npy", hidden.astype(np.float32))
        write_manifest(directory, SimulationManifest(video=video, seed=seed))
