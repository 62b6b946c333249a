"""Writes floor points to a site file, and reports their fit."""

from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.site import FORMAT, FloorPoint, Site
from nlos_perception.geometry.camera import Camera, build_site_camera
from nlos_perception.inputs.intrinsics import CameraIntrinsics, read_calibration
from nlos_perception.inputs.limits import MAX_YAML_BYTES
from nlos_perception.inputs.recording import Recording
from nlos_perception.inputs.text import parse_yaml, read_text
from nlos_perception.outputs import stage_update
from nlos_perception.storage import check_format, validate_schema
from nlos_training.calibration.board import BOARD_OUTLINE
from nlos_training.calibration.board_fit import find_outline
from nlos_training.calibration.site_text import with_camera_key

AVERAGED_FRAME_COUNT = 15


@dataclass(frozen=True)
class SiteDraft:
    """The text of a site file that may still lack its floor points."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "SiteDraft":
        return cls(path, read_text(path, MAX_YAML_BYTES))

    @property
    def data(self) -> dict[str, Any]:
        data = parse_yaml(self.text, self.path)
        if not isinstance(data, dict) or not isinstance(data.get("camera") or {}, dict):
            raise NlosError(f"{self.path}: expected a site file, with a `camera` section")
        check_format(data.get("format"), FORMAT, self.path)
        return data

    @property
    def camera(self) -> dict[str, Any]:
        return self.data.get("camera") or {}

    @property
    def calibration(self) -> Path | None:
        name = self.camera.get("calibration")
        return self.path.parent / Path(str(name)).expanduser() if name else None

    def build_site(self) -> tuple[Site, Camera]:
        """Validate the site and solve its camera, as `load_site` does."""
        site = validate_schema(Site, self.data, self.path)
        setup = site.camera.model_copy(update={"calibration": self.calibration and str(self.calibration)})
        return site, build_site_camera(site.model_copy(update={"camera": setup}))

    def with_points(self, points: Array, size: tuple[int, int], keep: bool) -> "SiteDraft":
        """Return a draft with the rows (u, v, x, y) from an image of `size`, appended if `keep`."""
        intrinsics = read_calibration(self.calibration) if self.calibration else None
        stated_size = self.camera.get("size") or (intrinsics and [intrinsics.width, intrinsics.height])
        kept_points = [
            validate_schema(FloorPoint, point, self.path)
            for point in self.camera.get("floor_points") or []
            if keep
        ]
        if kept_points and stated_size and stated_size != list(size):
            raise NlosError(
                f"the site's points are for the size {stated_size}, and this recording is {list(size)}"
            )
        rows = [(*point.pixel, *point.floor) for point in kept_points] + points.tolist()
        items = [
            f"{{pixel: [{round(u, 3)}, {round(v, 3)}], floor: [{round(x, 4)}, {round(y, 4)}]}}"
            for u, v, x, y in rows
        ]
        text = with_camera_key(self.text, "floor_points", items)
        return SiteDraft(
            self.path, text if stated_size == list(size) else with_camera_key(text, "size", [*map(str, size)])
        )

    def save(self) -> None:
        with stage_update(self.path) as draft:
            draft.write_text(self.text, encoding="utf-8")


def read_mean_frame(draft: SiteDraft, path: Path, topic: str | None) -> Array:
    """Return the mean of a recording's first frames, in linear intensity."""
    transfer: Any = str(draft.camera.get("transfer", "auto")).lower()
    frames = iter(Recording(path, topic, transfer, pose_topic=""))
    first = next(frames).image
    total, frame_count = first.to_linear(), 1
    for frame in islice(frames, AVERAGED_FRAME_COUNT - 1):
        total, frame_count = total + frame.image.to_linear(first.size), frame_count + 1
    return total / frame_count


def find_board_points(draft: SiteDraft, image: Array, origin: tuple[float, float], square: float) -> Array:
    """Return rows (u, v, x, y) for the corners of a board whose marked corner lies at `origin`."""
    height, width = image.shape
    if draft.calibration:
        intrinsics = read_calibration(draft.calibration).resize_to(width, height)
    else:
        # Without distortion, any focal length gives the same outline.
        intrinsics = CameraIntrinsics(
            width=width, height=height, fx=width, fy=width, cx=width / 2, cy=height / 2
        )
    return np.hstack([find_outline(image, intrinsics), BOARD_OUTLINE * square + origin])


def find_unused_image_path(site_file: Path) -> Path:
    paths = (site_file.with_name(f"{site_file.stem}-corner-{index}.png") for index in count(1))
    return next(path for path in paths if not path.exists())


def describe_fit(site: Site, camera: Camera) -> str:
    pixels, floor = site.camera.pixels, site.camera.floor
    rays = camera.compute_rays(pixels)
    intersections = camera.position[:2] - rays[:, :2] / rays[:, 2:] * camera.position[2]
    max_error = np.linalg.norm(intersections - floor, axis=1).max()
    error_px = camera.compute_reprojection_error(pixels, floor)
    x, y, z = camera.position
    return (
        f"Reprojection error: {error_px:.2f} pixels at {len(floor)} points; "
        f"the worst is {1000 * max_error:.1f} mm off on the floor.\n"
        f"The camera is at x = {x:.3f}, y = {y:.3f}, z = {z:.3f} m. Check its height with a tape."
    )
