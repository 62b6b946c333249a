"""A simulated room with a doorway at its left, seen by a fixed 8-bit colour camera."""

import cv2
import numpy as np

from nlos_perception.corner.detector import Detector
from nlos_perception.inputs.images import linear_to_srgb
from nlos_perception.modes.setup import Setup

FPS, HEIGHT, WIDTH = 15, 120, 160
# In image widths, with a last axis for the colour.
Y, X = np.mgrid[:HEIGHT, :WIDTH][..., None].astype(np.float32) / WIDTH


def get_statuses(detections):
    return {str(detection.status) for detection in detections}


def build_blob(x, y, width):
    return np.exp(-((X - x) ** 2 + (Y - y) ** 2) / width**2)


def draw_box(pixels, left, top, width, height):
    """A dark, striped object. `left` may be fractional."""
    x, y = X * WIDTH - left, Y * WIDTH - top
    coverage = np.minimum(x, width - x).clip(0, 1) * ((y >= 0) & (y < height))
    return np.rint(pixels + coverage * (45 + 15 * np.sin(x / 1.5) - pixels)).astype(np.uint8)


class SimulatedRoom:
    def __init__(self, seed=0, **setup):
        self.rng = np.random.default_rng(seed)
        self.detector = Detector(None, Setup(**setup))
        self.time_s = 0.0
        albedo = cv2.resize(self.rng.uniform(0.1, 0.4, (6, 8, 3)), (WIDTH, HEIGHT), interpolation=0)
        self._light = cv2.GaussianBlur(albedo.astype(np.float32), (0, 0), 0.8) * (1 + X / 2)

    def render_image(self, proximity=0.0, gain=1.0, shift=0.0, doorway_x=0.25):
        """A hidden person's shadow grows steeply as `proximity` goes from 0 to 1."""
        shadow = np.float32(0.1 * proximity**3) * build_blob(doorway_x, 0.55, 0.1)
        light = self._light * ((1 - shadow) * np.float32(gain))
        if shift:
            warp = np.array([[1, 0, shift], [0, 1, 0.0]])
            light = cv2.warpAffine(light, warp, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
        noise = self.rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
        return cv2.convertScaleAbs(linear_to_srgb(light) + 0.004 * noise, alpha=255)

    def process_images(self, duration_s, render):
        """`render` maps the seconds since this call to pixels."""
        detections = []
        for index in range(round(duration_s * FPS)):
            self.time_s += 1 / FPS
            detections.append(self.detector.process_image(render(index / FPS), self.time_s))
        return detections

    def process_still(self, duration_s, **scene):
        return self.process_images(duration_s, lambda _: self.render_image(**scene))

    def process_walk(self, start, end, **scene):
        return self.process_images(
            2, lambda t: self.render_image(np.interp(t, [0, 1.9], [start, end]), **scene)
        )

    def warm_up(self):
        assert get_statuses(self.process_still(3)[2 * FPS :]) == {"clear"}
        return self
