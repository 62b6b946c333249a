"""Images of a site's scene from its own camera."""

from collections.abc import Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.surfaces import FLOOR, cast_surface_rays
from nlos_training.render.fast import Renderer
from nlos_training.render.placement import Placement
from nlos_training.render.scene import Scene
from nlos_training.render.sensor import compute_vignetting, digitize_image
from nlos_training.render.view import sample_pixel_surfaces

# Light is interpolated from a grid with this many columns. Edges and textures have full resolution.
GRID_COLUMNS = 96
FLOOR_TILES_PER_WIDTH = 5


class FixedCamera:
    """`empty` is height × width × 2 (flashlight, lamps), each normalized to a median of 1.

    Light is rendered at the image coordinates `pixels`, which see the surface samples `view`.
    """

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self.scene, self._rng = scene, rng
        intrinsics = scene.camera.intrinsics
        self._size = width, height = intrinsics.width, intrinsics.height
        self._grid_shape = rows, columns = round(GRID_COLUMNS * height / width), GRID_COLUMNS
        grid = np.mgrid[:columns, :rows].T.reshape(-1, 2)
        self.pixels: Array = (grid + 0.5) * (width / columns, height / rows) - 0.5
        self.view = view = sample_pixel_surfaces(scene, self.pixels, width / columns)
        self.renderer = Renderer(scene, view)

        self._rays = np.nan_to_num(intrinsics.unproject(np.mgrid[:width, :height].T.reshape(-1, 2)))
        points, surfaces = self._cast_rays(scene.camera.pose)
        reflectances = np.maximum(scene.get_reflectance(view.points, view.surface), 0.01)
        shading = self.renderer.empty_radiance / reflectances[:, None]
        empty = np.zeros((height * width, 2), np.float32)
        for surface in np.unique(surfaces):
            # Interpolating within each surface keeps the edges between surfaces sharp.
            weights = (view.surface == surface)[:, None] + 1e-6
            interpolated = self.upsample_values(shading * weights) / self.upsample_values(weights)
            empty[surfaces == surface] = interpolated.reshape(-1, 2)[surfaces == surface]
        tiles = np.floor(points[:, :2] * FLOOR_TILES_PER_WIDTH / scene.corner.width).astype(int) % 32
        factors = np.where(surfaces == FLOOR, rng.lognormal(0, 0.08, (32, 32))[tiles[:, 0], tiles[:, 1]], 1)
        empty *= (scene.get_reflectance(points, surfaces) * factors)[:, None]
        empty /= np.median(empty, 0) + 1e-30
        self.empty: Array = cv2.blur(empty.reshape(height, width, 2), (3, 3))
        self._vignetting = compute_vignetting(self._rays).reshape(height, width)

    def render_light(self, placements: Sequence[Placement]) -> Array:
        """As `empty`, with these hidden objects. Their changes are summed."""
        if not placements:
            return self.empty
        change = self.renderer.render_changes(placements).sum(0) / (self.renderer.empty_radiance + 1e-30)
        return np.asarray(self.empty * (1 + self.upsample_values(change)))

    def render_image(self, light: Array, strengths: Array, pose: Array | None = None) -> Array:
        """The intensity at the sensor. For another `pose` the image is warped, with a replicated border."""
        image = cv2.transform(light, np.array([strengths], np.float32))
        if pose is not None:
            pixels = self.scene.camera.project(self._cast_rays(pose)[0])
            lookup = np.nan_to_num(pixels).astype(np.float32).reshape(*image.shape, 2)
            image = cv2.remap(image, lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(image * self._vignetting)

    def digitize_image(self, image: Array) -> Array:
        return digitize_image(image, self._rng)

    def capture_frame(self, light: Array, strengths: Array, pose: Array | None = None) -> Array:
        """`render_image` as a noisy mono16 frame."""
        return self.digitize_image(self.render_image(light, strengths, pose))

    def upsample_values(self, values: Array) -> Array:
        """Interpolate values at `pixels` to height × width × channels."""
        image = cv2.resize(values.astype(np.float32).reshape(*self._grid_shape, -1), self._size)
        return image.reshape(*self._size[::-1], -1)

    def _cast_rays(self, pose: Array) -> tuple[Array, Array]:
        return cast_surface_rays(self.scene.plan, pose[:3, 3], self._rays @ pose[:3, :3].T)
