"""Camera intrinsics, and the calibration files of ROS, OpenCV and Kalibr."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.polynomial.polynomial import polyval
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.inputs.limits import MAX_SIDE, MAX_YAML_BYTES
from nlos_perception.inputs.text import normalize_keyword, parse_yaml, read_text
from nlos_perception.storage import validate_schema

COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
MODEL_ALIASES = {"radtan": "plumb_bob", "none": "plumb_bob", "fisheye": "equidistant", "equi": "equidistant"}


class CameraIntrinsics(BaseModel):
    """OpenCV's conventions: x right, y down, z ahead, and (0, 0) at the centre of the first pixel."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width: int
    height: int
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    coefficients: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if not (0 < self.width <= MAX_SIDE and 0 < self.height <= MAX_SIDE):
            raise ValueError(f"the image size {self.width}×{self.height} is not within 1 to {MAX_SIDE}")
        if any(self.coefficients[COEFFICIENT_COUNTS[self.model] :]):
            raise ValueError(f"{self.model} takes {COEFFICIENT_COUNTS[self.model]} distortion coefficients")
        return self

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def project(self, points: Array) -> Array:
        """Return the pixels of optical-frame points; NaN behind the camera or where distortion folds back.

        OpenCV's `projectPoints` marks neither, and takes fifteen times as long.
        """
        points = np.asarray(points)
        return np.stack(self.project_to_pixels(points[..., 0], points[..., 1], points[..., 2]), -1)

    def project_to_pixels(self, right: Array, down: Array, depth: Array) -> tuple[Array, Array]:
        """A faster `project`, with a separate array for each coordinate."""
        with np.errstate(all="ignore"):
            x, y = right / depth, down / depth
            squared_radius = x * x + y * y
            is_valid = (depth > 0) & (squared_radius <= float(_tabulate_radii(self)[0][-1]) ** 2)
            scale = np.where(is_valid, self._compute_radial_scale(squared_radius), np.nan)
            dx, dy = self._compute_tangential_shift(x, y)
            return (x * scale + dx) * self.fx + self.cx, (y * scale + dy) * self.fy + self.cy

    def unproject(self, pixels: Array) -> Array:
        """Return ray directions with z = 1; NaN outside the valid range of the distortion model."""
        pixels = np.asarray(pixels, float)
        u, v = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
        undistorted, distorted = _tabulate_radii(self)
        x, y = np.zeros_like(u), np.zeros_like(v)
        # The radial part is inverted by table. The tangential part is small, so iterating on it converges.
        for _ in range(8 if self._has_tangential_distortion else 1):
            dx, dy = self._compute_tangential_shift(x, y)
            radius = np.interp(np.hypot(u - dx, v - dy), distorted, undistorted, right=np.nan)
            scale = self._compute_radial_scale(radius**2)
            x, y = (u - dx) / scale, (v - dy) / scale
        return np.stack([x, y, np.ones_like(x)], -1)

    def check_image_size(self, width: int, height: int) -> None:
        """Raise `NlosError` unless this size is the calibrated one, binned or scaled."""
        # Binning may drop an odd row or column.
        if abs(width / self.width - height / self.height) > 1 / min(self.width, self.height):
            is_rotated = abs(width / self.height - height / self.width) < 1 / min(self.width, self.height)
            raise NlosError(
                f"the images are {width}×{height} but the calibration is for {self.width}×{self.height}, "
                + (
                    "turned on its side: calibrate the camera held as it is mounted"
                    if is_rotated
                    else "another aspect ratio: calibrate the camera at the size it runs at"
                )
            )

    def resize_to(self, width: int, height: int) -> "CameraIntrinsics":
        """Return the intrinsics of the same field of view, binned or scaled to another size."""
        self.check_image_size(width, height)
        sx, sy = width / self.width, height / self.height
        scaled = {"fx": self.fx * sx, "cx": (self.cx + 0.5) * sx - 0.5, "width": width}
        scaled |= {"fy": self.fy * sy, "cy": (self.cy + 0.5) * sy - 0.5, "height": height}
        return self.model_copy(update=scaled)

    @property
    def _has_tangential_distortion(self) -> bool:
        return self.model != "equidistant" and any(self.coefficients[2:4])

    def _compute_radial_scale(self, squared_radius: Array) -> Array:
        """Return the ratio of the distorted to the undistorted radius."""
        k = (*self.coefficients, *[0.0] * 8)
        if self.model == "equidistant":
            radius = np.sqrt(np.maximum(squared_radius, 1e-18))
            angle = np.arctan(radius)
            return np.asarray(angle * polyval(angle**2, [1, *k[:4]]) / radius)
        scale = 1 + squared_radius * (k[0] + squared_radius * (k[1] + squared_radius * k[4]))
        if self.model == "rational_polynomial":
            scale = scale / (1 + squared_radius * (k[5] + squared_radius * (k[6] + squared_radius * k[7])))
        return np.asarray(scale)

    def _compute_tangential_shift(self, x: Array, y: Array) -> tuple[Array | float, Array | float]:
        if not self._has_tangential_distortion:
            return 0.0, 0.0
        p1, p2 = (*self.coefficients, 0.0)[2:4]
        return 2 * p1 * x * y + p2 * (3 * x * x + y * y), 2 * p2 * x * y + p1 * (x * x + 3 * y * y)


@lru_cache(maxsize=16)
def _tabulate_radii(intrinsics: CameraIntrinsics) -> tuple[Array, Array]:
    """Return undistorted and distorted radii, as far as the distortion is monotonic."""
    undistorted = np.tan(np.linspace(0, np.radians(89), 8192))
    with np.errstate(all="ignore"):
        distorted = undistorted * intrinsics._compute_radial_scale(undistorted**2)
    end = 1 + int(np.argmin(np.append(np.diff(distorted) > 0, False)))
    return undistorted[:end], distorted[:end]


def build_intrinsics(
    size: Any, matrix: Any, model: str, coefficients: Any, source: Path | str
) -> CameraIntrinsics:
    """Validate the fields of a `CameraInfo`. An empty `model` is inferred from the coefficient count."""
    fx, _, cx, _, fy, cy, *_ = np.asarray(matrix, float).reshape(9).tolist()
    if not fx and not fy:
        raise NlosError(f"{source}: the camera matrix is all zeros, so the camera is not calibrated")
    values = np.asarray(coefficients, float).ravel().tolist()
    model = str(normalize_keyword(model))
    model = MODEL_ALIASES.get(model, model) or ("rational_polynomial" if any(values[5:]) else "plumb_bob")
    width, height = size
    fields = {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    return validate_schema(CameraIntrinsics, fields | {"model": model, "coefficients": values}, source)


def read_calibration(path: Path) -> CameraIntrinsics:
    """Read YAML from ROS (`camera_calibration`, or an echoed `CameraInfo`), OpenCV or Kalibr."""
    # OpenCV's first line and its matrix tags are not standard YAML, and an echoed message ends in dashes.
    text = re.sub(r"^%YAML.*|!!opencv-matrix|^---\s*\Z", "", read_text(path, MAX_YAML_BYTES), flags=re.M)
    data = parse_yaml(text, path)
    if not isinstance(data, dict):
        raise NlosError(f"{path} is not a camera calibration in the YAML of ROS, OpenCV or Kalibr")
    cameras = {
        name: entry for name, entry in data.items() if isinstance(entry, dict) and "intrinsics" in entry
    }
    if len(cameras) > 1:
        raise NlosError(f"{path} holds several cameras ({', '.join(map(str, cameras))}): keep only one")
    try:
        if cameras or "intrinsics" in data:
            return _parse_kalibr(next(iter(cameras.values()), data), path)
        return _parse_matrices(data, path)
    except (ValueError, TypeError) as error:
        raise NlosError(f"{path}: a matrix or size is malformed ({error})") from None


def _get_field(data: dict[Any, Any], path: Path, *names: str) -> Any:
    for name in names:
        if data.get(name) is not None:
            return data[name].get("data") if isinstance(data[name], dict) else data[name]
    raise NlosError(f"{path} has no `{names[0]}`: expected a calibration from ROS, OpenCV or Kalibr")


def _parse_matrices(data: dict[Any, Any], path: Path) -> CameraIntrinsics:
    matrix = _get_field(data, path, "camera_matrix", "cameraMatrix", "K", "k")
    size = _get_field(data, path, "image_width", "width"), _get_field(data, path, "image_height", "height")
    coefficients = _get_field(data, path, "distortion_coefficients", "dist_coeffs", "distCoeffs", "D", "d")
    model = "equidistant" if data.get("fisheye_model") else str(data.get("distortion_model") or "")
    return build_intrinsics(size, matrix, model, coefficients, path)


def _parse_kalibr(camera: dict[Any, Any], path: Path) -> CameraIntrinsics:
    if normalize_keyword(camera.get("camera_model", "pinhole")) != "pinhole":
        raise NlosError(f"{path}: the camera model `{camera['camera_model']}` is not supported; use pinhole")
    fx, fy, cx, cy = camera["intrinsics"]
    model, size = str(_get_field(camera, path, "distortion_model")), _get_field(camera, path, "resolution")
    return build_intrinsics(
        size, [fx, 0, cx, 0, fy, cy, 0, 0, 1], model, camera.get("distortion_coeffs", []), path
    )
