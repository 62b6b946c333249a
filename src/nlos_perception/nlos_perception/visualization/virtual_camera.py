"""Draws the hidden leg as a camera in the junction would see it, with light objects on dark grey."""

from functools import cached_property

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Site
from nlos_perception.visualization.palette import SUBPIXEL_BITS, to_fixed_point

DRAWING_SIZE, VIEW_SIZE = 256, 64
# Grey levels, as fractions of white.
FLOOR_GREY, WALL_GREY, CEILING_GREY, END_GREY = 0.26, 0.17, 0.12, 0.06
MIN_OBJECT_GREY, MAX_OBJECT_GREY = 0.65, 0.95
MEAN_OBJECT_GREY = (MIN_OBJECT_GREY + MAX_OBJECT_GREY) / 2
# Toward the light, in the optical frame: up, left and behind.
LIGHT_DIRECTION = np.array([-0.36, -0.8, -0.48])


class VirtualCamera:
    """A level pinhole camera on the wall that faces the hidden leg, looking along its centre line.

    The leg's cross-section at the start of the search area just fills its square image.
    """

    def __init__(self, site: Site) -> None:
        self._corner = corner = site.corner
        left, right = corner.legs[0].low[0], corner.legs[0].high[0]
        self._width = right - left
        # In the leg's own frame, so that each leg of a junction is seen in the same way.
        self._position = np.array(
            [(left + right) / 2, -corner.side * corner.approach_width, corner.ceiling_height / 2]
        )
        # Rows: right, down, ahead.
        self._axes = np.array([[corner.side, 0, 0], [0, 0, -1], [0, corner.side, 0]], float)
        nearest = max(min(y * corner.side for y in site.search_area.y), 0) + corner.approach_width
        self._focal_length_px = DRAWING_SIZE * nearest / max(self._width, corner.ceiling_height)

    @cached_property
    def background(self) -> Array:
        """The empty leg: `DRAWING_SIZE` square, 8-bit."""
        corner = self._corner
        down, right = (
            np.abs(np.mgrid[:DRAWING_SIZE, :DRAWING_SIZE] - (DRAWING_SIZE - 1) / 2) / self._focal_length_px
        )
        length = corner.hidden_length + corner.approach_width
        distances = [self._width / 2 / right, self._position[2] / down, np.full_like(down, length)]
        is_below = np.arange(DRAWING_SIZE)[:, None] >= DRAWING_SIZE / 2
        grey = np.choose(
            np.argmin(distances, 0), [WALL_GREY, np.where(is_below, FLOOR_GREY, CEILING_GREY), END_GREY]
        )
        image: Array = np.rint(255 * grey * (1.15 - 0.4 * np.min(distances, 0) / length)).astype(np.uint8)
        return image

    def draw_mesh(self, triangles: Array) -> Array:
        """`background` with `triangles` (n × 3 × 3, in the site's frame), by the painter's algorithm."""
        leg = self._corner.find_leg(triangles[0, 0]) if len(triangles) else self._corner.legs[0]
        # The frame of an opposite leg is a mirror image, which reverses each triangle's winding.
        triangles = triangles[:, :: round(np.linalg.det(leg.axes))]
        points = (np.dstack([leg.to_leg(triangles), triangles[..., 2]]) - self._position) @ self._axes.T
        first, second = points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]
        normals = first[:, [1, 2, 0]] * second[:, [2, 0, 1]] - first[:, [2, 0, 1]] * second[:, [1, 2, 0]]
        is_front_face = ((normals * points[:, 0]).sum(1) < 0) & (points[..., 2].min(1) > 1e-3)
        order = np.flatnonzero(is_front_face)[np.argsort(-points[is_front_face, :, 2].sum(1))]
        points, normals = points[order], normals[order]
        shading = np.maximum(normals @ LIGHT_DIRECTION, 0) / np.linalg.norm(normals, axis=1)
        pixels = points[..., :2] / points[..., 2:] * self._focal_length_px + (DRAWING_SIZE - 1) / 2
        canvas = self.background.copy()
        greys = np.rint(255 * (MIN_OBJECT_GREY + (MAX_OBJECT_GREY - MIN_OBJECT_GREY) * shading)).tolist()
        for corners, grey in zip(to_fixed_point(pixels), greys, strict=True):
            cv2.fillConvexPoly(canvas, corners, grey, cv2.LINE_8, SUBPIXEL_BITS)
        return canvas

    def segment_object(self, images: Array) -> Array:
        """Which pixels of `VIEW_SIZE` images, from 0 to 1, are nearer to an object than to the background."""
        mask: Array = images > (downsample_drawing(self.background) / 255 + MEAN_OBJECT_GREY) / 2
        return mask


def downsample_drawing(drawing: Array) -> Array:
    """A drawing at the size of the VAE's images."""
    return cv2.resize(drawing, (VIEW_SIZE, VIEW_SIZE), interpolation=cv2.INTER_AREA)
