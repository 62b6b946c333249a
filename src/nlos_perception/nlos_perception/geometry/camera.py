"""The camera model, and its pose from the floor points of a site file."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import WALL_TOLERANCE, Site, read_site
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.intrinsics import CameraIntrinsics, read_calibration

# Most common first; tried when the site gives neither a calibration nor a size.
COMMON_SIZES = [
    (640, 480), (1280, 720), (1920, 1080), (320, 240), (1280, 1024), (1280, 960), (800, 600), (1024, 768),
    (752, 480), (1440, 1080), (1600, 1200), (1920, 1200), (2048, 1536), (2592, 1944), (3840, 2160),
]  # fmt: skip
# Fraction of the image width. Careful clicks have a tenth of this error.
MAX_REPROJECTION_ERROR = 0.025
# Fraction of the image width. Two calibrations of one camera differ by less.
INTRINSICS_TOLERANCE = 0.05
# Larger values suggest that the site's lengths are in feet.
MAX_PERSON_HEIGHT_M, MAX_CEILING_HEIGHT_M = 2.5, 6.5


@dataclass(frozen=True)
class Camera:
    """Intrinsics, and the 4×4 pose of its optical frame (x right, y down, z ahead) in the site."""

    intrinsics: CameraIntrinsics
    pose: Array

    @property
    def position(self) -> Array:
        return self.pose[:3, 3]

    def to_optical(self, points: Array) -> Array:
        # One row per coordinate makes this product and the projection several times faster.
        rotation = self.pose[:3, :3].T
        optical: Array = rotation @ np.reshape(points, (-1, 3)).T - rotation @ self.pose[:3, 3:]
        return optical.T.reshape(np.shape(points))

    def project(self, points: Array) -> Array:
        return self.intrinsics.project(self.to_optical(points))

    def compute_rays(self, pixels: Array) -> Array:
        directions: Array = self.intrinsics.unproject(pixels) @ self.pose[:3, :3].T
        return directions

    def compute_reprojection_error(self, pixels: Array, floor_points: Array) -> float:
        """Return the RMS distance, in pixels, between `pixels` and the projected `floor_points`."""
        residuals = self.project(np.c_[floor_points, np.zeros(len(floor_points))]) - pixels
        return float(np.sqrt(np.nan_to_num(residuals**2, nan=1e12).sum(1).mean()))


def are_intrinsics_equal(first: CameraIntrinsics, second: CameraIntrinsics) -> bool:
    first_values, second_values = (np.array([x.fx, x.fy, x.cx, x.cy]) / x.width for x in (first, second))
    return bool(np.abs(first_values - second_values).max() <= INTRINSICS_TOLERANCE)


def solve_camera_pose(intrinsics: CameraIntrinsics, pixels: Array, floor_points: Array) -> Camera:
    """Solve the perspective-n-point problem for `floor_points` (n × 2) and their `pixels`."""
    points = np.c_[floor_points, np.zeros(len(floor_points))]
    rays = np.ascontiguousarray(intrinsics.unproject(pixels)[:, :2], float)
    _, rotation, translation = cv2.solvePnP(points, rays, np.eye(3), np.zeros(5), flags=cv2.SOLVEPNP_SQPNP)
    rotation, translation = cv2.solvePnPRefineLM(points, rays, np.eye(3), np.zeros(5), rotation, translation)
    return Camera(intrinsics, np.linalg.inv(build_pose(rotation, translation)))


def estimate_camera(size: tuple[int, int], pixels: Array, floor_points: Array) -> Camera:
    """Like `solve_camera_pose`, for a centred pinhole camera whose focal length is also fitted."""
    width, height = size

    def build_camera(focal_length: float) -> Camera:
        intrinsics = CameraIntrinsics(
            width=width,
            height=height,
            fx=focal_length,
            fy=focal_length,
            cx=(width - 1) / 2,
            cy=(height - 1) / 2,
        )
        return solve_camera_pose(intrinsics, pixels, floor_points)

    cameras = map(build_camera, width * np.geomspace(0.3, 4, 200))
    return min(cameras, key=lambda candidate: candidate.compute_reprojection_error(pixels, floor_points))


def build_site_camera(site: Site) -> Camera:
    """Solve the camera of `site`. Raise `NlosError` if its floor points are inconsistent."""
    camera_setup, corner = site.camera, site.corner
    pixels, floor_points = camera_setup.pixels, camera_setup.floor
    if camera_setup.calibration:
        intrinsics = read_calibration(Path(camera_setup.calibration))
        intrinsics = intrinsics.resize_to(*camera_setup.size) if camera_setup.size else intrinsics
        _check_pixels_in_image(pixels, (intrinsics.width, intrinsics.height))
        camera = solve_camera_pose(intrinsics, pixels, floor_points)
    else:
        sizes = (
            [camera_setup.size] if camera_setup.size else [s for s in COMMON_SIZES[:-1] if (pixels < s).all()]
        )
        sizes = sizes or COMMON_SIZES[-1:]
        _check_pixels_in_image(pixels, sizes[0])
        cameras = [estimate_camera(size, pixels, floor_points) for size in sizes]
        errors = np.array([camera.compute_reprojection_error(pixels, floor_points) for camera in cameras])
        # Clicks are accurate to 1-2 pixels, so choose the most common size that fits within that tolerance.
        camera = cameras[int(np.argmax(errors <= errors.min() + 0.003 * pixels.max()))]

    error = camera.compute_reprojection_error(pixels, floor_points)
    if error > MAX_REPROJECTION_ERROR * camera.intrinsics.width:
        raise NlosError(
            f"camera.floor_points: no view fits them (off by {error:.0f} pixels); are two swapped?"
        )
    if camera.position[2] <= 0:
        raise NlosError("camera.floor_points: they put the camera below the floor; y must grow to the left")
    tolerance = WALL_TOLERANCE * corner.width
    if (
        not corner.contains_points(camera.position, tolerance)
        or camera.position[2] > corner.ceiling_height + tolerance
    ):
        position = camera.position.round(2).tolist()
        raise NlosError(f"camera.floor_points: they put the camera at {position}, outside the corridor")
    if error_message := diagnose_imperial_units(site, camera):
        raise NlosError(error_message)
    return camera


def diagnose_imperial_units(site: Site, camera: Camera) -> str:
    """Return an error message if the lengths seem to be in feet, else "". Scale is unobservable in images."""
    hint = "are the site's lengths in feet? They must be metres"
    heights = {name: hidden_object.size[2] for name, hidden_object in site.objects.items()}
    people = [name for name, hidden_object in site.objects.items() if hidden_object.shape == "person"]
    if too_tall := [name for name in people if heights[name] > MAX_PERSON_HEIGHT_M]:
        return f"objects.{too_tall[0]} is {heights[too_tall[0]]:g} m tall: {hint}"
    ceiling, height = site.corner.ceiling_height, camera.position[2]
    # These heights are valid for a hall with vehicles; a person in `objects` then confirms the scale.
    if not people and ceiling > MAX_CEILING_HEIGHT_M and min(height, max(heights.values())) > 2:
        description = f"the ceiling is {ceiling:g} m high and the camera {height:.1f} m"
        return f"{description}: {hint}; if they are, list a person among the objects"
    return ""


def load_site(path: Path) -> tuple[Site, Camera]:
    """Read and validate a site file, and solve its camera."""
    site = read_site(path)
    try:
        return site, build_site_camera(site)
    except NlosError as error:
        raise NlosError(f"{path}: {error}") from None


def _check_pixels_in_image(pixels: Array, size: tuple[int, int]) -> None:
    if (pixels < -0.5).any() or (pixels > size).any():
        raise NlosError(f"camera.floor_points: a pixel lies outside the {size[0]}×{size[1]} image")
