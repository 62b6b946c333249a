"""Disturbances of a simulated site: changes in the building, and artifacts of a low-cost camera.

A hidden object's effect stays proportional to the light, whichever lamp has changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.site import Corner, Site
from nlos_perception.inputs.images import linear_to_srgb
from nlos_training.render.fixed_camera import FixedCamera
from nlos_training.render.interior import LAMPS
from nlos_training.render.placement import Placement
from nlos_training.render.sensor import READOUT_TIME_S, AutoExposure
from nlos_training.render.shapes import load_unit_mesh
from nlos_training.render.surroundings import sample_bystander, sample_window

BYSTANDER_POSITION_COUNT = 12


@dataclass(frozen=True)
class Disturbance:
    """Three stages of image formation, each a function of the time in seconds."""

    get_light_change: Callable[[float], Array | float] = lambda _: 0.0  # relative, at `FixedCamera.pixels`
    transform_image: Callable[[float, Array], Array] = lambda _, image: image  # before the sensor
    transform_counts: Callable[[float, Array], Array] = lambda _, counts: counts  # after the sensor


class Disturbances:
    """A factory of disturbances. `event_interval_s` is the mean time between the events of one of them."""

    def __init__(
        self,
        site: Site,
        camera: FixedCamera,
        strengths: Array,
        rng: np.random.Generator,
        event_interval_s: float,
    ) -> None:
        self._site, self._camera, self._rng, self._event_interval_s = site, camera, rng, event_interval_s
        self._scene, renderer = camera.scene, camera.renderer
        self._powers = strengths / (np.median(renderer.empty_radiance, 0) + 1e-30)
        self._radiance = renderer.empty_radiance @ self._powers + 1e-9
        self._lamp_fractions = renderer.lamp_radiance * self._powers[LAMPS] / self._radiance[:, None]
        self._lamp_count = self._lamp_fractions.shape[1]

    def build_all(self, names: Sequence[str]) -> list[Disturbance]:
        """Calls `_build_NAME` for each name. `webcam` comes last, because it outputs 8 bits."""
        ordered = sorted(dict.fromkeys(names), key=lambda name: name == "webcam")
        return [getattr(self, f"_build_{name.replace('-', '_')}")() for name in ordered]

    def _build_circuits(self) -> Disturbance:
        """Each lamp flickers and drifts independently."""
        count, drift = self._lamp_count, self._sample_smooth_noise(300, self._lamp_count)
        return Disturbance(
            lambda t: self._lamp_fractions @ (self._rng.normal(0, 1e-3, count) + 0.02 * drift(t))
        )

    def _build_switched(self) -> Disturbance:
        """Lamps are dimmed and restored."""
        switches = [(self._sample_switching(0), self._rng.uniform(0.3, 0.7)) for _ in range(self._lamp_count)]
        return Disturbance(lambda t: self._lamp_fractions @ [-depth * state(t) for state, depth in switches])

    def _build_banding(self) -> Disturbance:
        """The lamps ripple at twice the mains frequency."""
        return self._build_ripple(self._rng.choice([100, 120]) + self._rng.normal(0, 0.05), 0.05, np.sin)

    def _build_pwm(self) -> Disturbance:
        """Pulse-width dimming, which the exposure time integrates to a triangle wave."""
        return self._build_ripple(self._rng.uniform(150, 400), 0.04, lambda phase: np.arcsin(np.sin(phase)))

    def _build_daylight(self) -> Disturbance:
        """Clouds modulate a window in the hidden leg."""
        window, clouds = self._render_window(0.25), self._sample_smooth_noise(4)
        return Disturbance(lambda t: window * np.exp(0.5 * clouds(t)))

    def _build_door(self) -> Disturbance:
        """A door to a lit room opens and closes in the hidden leg."""
        doorway, opening = self._render_window(0.2), self._sample_switching(1.0)
        return Disturbance(lambda t: doorway * opening(t))

    def _build_bystanders(self) -> Disturbance:
        """Two of the site's objects move back and forth behind the camera."""
        count, paths = BYSTANDER_POSITION_COUNT, []
        for _ in range(2):
            start, end = (sample_bystander(self._site, self._scene, self._rng) for _ in range(2))
            placements = [replace(start, xy=xy) for xy in np.linspace(start.xy, end.xy, count)]
            paths.append((self._render_relative_changes(placements), self._rng.uniform(0.6, 1.2)))

        def get_light_change(time_s: float) -> Array:
            total = np.zeros(len(self._radiance))
            for changes, angular_rate in paths:
                position = (count - 1) / 2 * (1 + np.sin(angular_rate * time_s))
                total += (1 - np.abs(np.arange(count) - position)).clip(0) @ changes
            return total

        return Disturbance(get_light_change)

    def _build_furniture(self) -> Disturbance:
        """A bin is placed at the side wall, and removed."""
        corner, presence = self._scene.corner, self._sample_switching(0)
        x = corner.junction.intersection[:, 0].min() - 0.1 * corner.width
        placement = replace(
            sample_bystander(self._site, self._scene, self._rng),
            shape="cylinder",
            file=None,
            pose=0,
            size=corner.width * np.array([0.18, 0.18, 0.3]),
            xy=np.array([x, -0.88 * corner.side * corner.approach_width]),
        )
        shadow = self._render_relative_changes([placement])[0]
        mask = self._render_convex_mask(placement.transform_points(load_unit_mesh("cylinder").vertices))
        return Disturbance(
            lambda t: shadow * presence(t), lambda t, image: image * (1 - 0.6 * presence(t) * mask)
        )

    def _build_screen(self) -> Disturbance:
        """A screen on the far side of the junction plays a video."""
        noise = self._sample_smooth_noise(0.7)
        mask = self._render_convex_mask(
            _build_junction_box(self._scene.corner, [1], [0.6, 0.8], [0.25, 0.35])
        )
        return Disturbance(
            transform_image=lambda t, image: image * (1 + mask * np.float32(np.exp(0.6 * noise(t)[0])))
        )

    def _build_sun(self) -> Disturbance:
        """Clouds modulate a patch of sunlight on the floor."""
        noise = self._sample_smooth_noise(5)
        mask = self._render_convex_mask(
            _build_junction_box(self._scene.corner, [0.2, 0.5], [0.45, 0.75], [0])
        )
        return Disturbance(
            transform_image=lambda t, image: image * (1 + mask * np.float32(0.5 * np.exp(0.5 * noise(t)[0])))
        )

    def _build_warm_up(self) -> Disturbance:
        """The sensor's dark level rises with its temperature, most on the amplifier's side."""
        offsets = np.linspace(0.001, 0.003, self._scene.camera.intrinsics.width, dtype=np.float32)
        return Disturbance(transform_image=lambda t, image: image + offsets * np.float32(-np.expm1(-t / 60)))

    def _build_denoising(self) -> Disturbance:
        """A recursive temporal filter, which is reset where a pixel changes by more than 10%."""
        state: Array | None = None

        def filter_counts(_: float, counts: Array) -> Array:
            nonlocal state
            previous = counts.astype(np.float32) if state is None else state
            is_static = np.abs(counts - previous) < 0.1 * previous
            state = np.where(is_static, 0.7 * previous + np.float32(0.3) * counts, counts)
            return np.asarray(np.rint(state), counts.dtype)

        return Disturbance(transform_counts=filter_counts)

    def _build_webcam(self) -> Disturbance:
        """Noisy auto exposure, a non-standard tone curve and 8-bit JPEG compression."""
        auto_exposure, gamma = AutoExposure(), self._rng.uniform(0.85, 1.2)
        tone_curve = np.rint(255 * linear_to_srgb(np.arange(65536) / 65535) ** gamma).astype(np.uint8)

        def expose_image(_: float, image: Array) -> Array:
            auto_exposure.gain *= self._rng.lognormal(0, 0.005)
            return auto_exposure.apply_gain(image)

        def compress_counts(_: float, counts: Array) -> Array:
            jpeg = cv2.imencode(".jpg", tone_curve[counts], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
            return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED))

        return Disturbance(transform_image=expose_image, transform_counts=compress_counts)

    def _build_ripple(self, frequency_hz: float, depth: float, wave: Callable[[Array], Array]) -> Disturbance:
        """Each lamp is on one of three mains phases. The rolling shutter delays each row."""
        phases = 2.09 * self._rng.integers(3, size=self._lamp_count)
        delays_s = READOUT_TIME_S * self._camera.pixels[:, 1:] / self._scene.camera.intrinsics.height
        angular_rate, amplitudes = 2 * np.pi * frequency_hz, depth * self._lamp_fractions
        return Disturbance(lambda t: (amplitudes * wave(angular_rate * (t + delays_s) + phases)).sum(1))

    def _render_window(self, peak_change: float) -> Array:
        change = self._camera.renderer.render_window(sample_window(self._scene, self._rng)) / self._radiance
        return np.asarray(peak_change * change / np.quantile(change, 0.9))

    def _render_relative_changes(self, placements: Sequence[Placement]) -> Array:
        return np.asarray(self._camera.renderer.render_changes(placements) @ self._powers / self._radiance)

    def _render_convex_mask(self, points: Array) -> Array:
        intrinsics, pixels = self._scene.camera.intrinsics, self._scene.camera.project(points)
        mask = np.zeros((intrinsics.height, intrinsics.width), np.float32)
        if len(pixels := pixels[np.isfinite(pixels).all(1)]):
            cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(pixels).astype(np.int32)), (1,))
        return mask

    def _sample_smooth_noise(self, correlation_time_s: float, count: int = 1) -> Callable[[float], Array]:
        """`count` independent processes of unit variance."""
        rates = self._rng.normal(0, 1 / correlation_time_s, (count, 12))
        phases = self._rng.uniform(0, 7, (count, 12))
        return lambda t: np.sin(rates * t + phases).sum(1) / 6**0.5

    def _sample_switching(self, ramp_s: float) -> Callable[[float], float]:
        """A signal that starts at 0 and alternates between 1 and 0, with edges of `ramp_s`."""
        starts_s = 2 + np.cumsum(self._rng.uniform(0.2, 1.8, 5000)) * self._event_interval_s
        times_s, values = np.c_[starts_s, starts_s + ramp_s + 1e-6].ravel(), (np.arange(10000) + 1) // 2 % 2
        return lambda t: float(np.interp(t, times_s, values))


def apply_disturbances(
    camera: FixedCamera, image: Array, disturbances: Sequence[Disturbance], time_s: float
) -> Array:
    """Digitize `image` with all disturbances applied."""
    change = np.zeros(len(camera.pixels)) + sum(item.get_light_change(time_s) for item in disturbances)
    if change.any():
        image = image * (1 + camera.upsample_values(change)[..., 0])
    for disturbance in disturbances:
        image = disturbance.transform_image(time_s, image)
    counts = camera.digitize_image(image)
    for disturbance in disturbances:
        counts = disturbance.transform_counts(time_s, counts)
    return counts


def _build_junction_box(corner: Corner, *fractions: Sequence[float]) -> Array:
    """The vertices of a box, from fractions of the distances to the far wall, side wall and ceiling."""
    _, opposite_edge, _, far_edge = corner.junction.intersection
    axes = np.array([(*far_edge, 0), (*opposite_edge, 0), (0, 0, corner.ceiling_height)])
    return np.asarray(np.stack(np.meshgrid(*fractions), -1).reshape(-1, 3) @ axes)
