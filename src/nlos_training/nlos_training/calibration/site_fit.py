"""Fits a site to an image of its empty corner: the widths to the edges, and the lights to the shading."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import build_cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.floor_plan.surfaces import FLOOR
from nlos_perception.geometry.camera import Camera
from nlos_perception.inputs.recording import Frame
from nlos_perception.registration.cells import Footprint, rectify_cells
from nlos_perception.registration.outline import WIDTHS, Outline
from nlos_perception.registration.working_image import (
    READ_NOISE_LEVEL,
    WorkingImage,
    compute_working_intrinsics,
)
from nlos_training.calibration.findings import Finding
from nlos_training.render.fast import Renderer
from nlos_training.render.interior import FLASHLIGHT
from nlos_training.render.scene import build_nominal_scene, fit_lamps
from nlos_training.render.view import sample_cell_surfaces

FRAME_COUNT = 12
# Prior standard deviations, in corridor widths. That of the beam angle is relative.
WIDTH_PRIOR, AIM_PRIOR, LAMP_PRIOR, BEAM_PRIOR = 0.08, 0.15, 0.3, 0.3
# The renderer's systematic errors, in the same units.
AIM_BIAS, LAMP_BIAS, BEAM_BIAS = 0.035, 0.07, 0.08
# Only lamps this near to the corner, in corridor widths, affect the image enough to be located.
LAMP_RANGE, MAX_LAMPS = 2.0, 3
# The standard deviation of the log albedo within a surface.
WALL_SIGMA, FLOOR_SIGMA = 0.03, 0.08
# The errors of adjacent cells are correlated, so the fit's standard deviations are scaled by this.
STD_INFLATION = 2.0
# The step is in standard deviations of the prior.
MAX_EVALUATIONS, FINITE_DIFFERENCE_STEP = 12, 0.05


class Estimate(NamedTuple):
    """One entry of the site file, and its estimate from the image."""

    key: str
    stated: Array
    fitted: Array
    sigma: Array

    @property
    def is_inconsistent(self) -> bool:
        return bool((np.abs(self.fitted - self.stated) > 3 * self.sigma).any())

    def __str__(self) -> str:
        stated, fitted, sigma = (
            ", ".join(f"{value:.2f}" for value in np.ravel(values))
            for values in (self.stated, self.fitted, self.sigma)
        )
        return f"{self.key} is {stated} in the site file, and {fitted} in the image (± {sigma})"


def fit_site(frames: Iterable[Frame], site: Site, camera: Camera) -> list[Estimate]:
    """Return the observable estimates; none if the corner's edges are not found."""
    images = [WorkingImage(frame.image, camera.intrinsics) for frame in islice(frames, FRAME_COUNT)]
    # Under a strobe, the brightest frame is one with the flashlight on.
    image, working_camera = (
        max(images, key=lambda item: item.median),
        Camera(compute_working_intrinsics(camera.intrinsics), camera.pose),
    )
    corner = site.corner
    outline_fit = Outline(corner, working_camera, WIDTH_PRIOR).fit_image(
        np.log(image.fine + np.float32(READ_NOISE_LEVEL))
    )
    if not outline_fit.widths:
        return []
    stated = np.array([getattr(corner, key) for key in WIDTHS])
    shift, sigma = np.transpose(outline_fit.widths)
    widths = list(map(Estimate, [f"corner.{key}" for key in WIDTHS], stated, stated + shift, sigma))
    # Wrong widths would bias the estimates of the lights.
    if any(width.is_inconsistent for width in widths):
        return widths
    return widths + list(LightingFit(site, camera, image).compute_estimates())


def grade_estimates(estimates: list[Estimate]) -> list[Finding]:
    if not estimates:
        remedy = "Draw the site over the image with `nlos calibrate`, and correct it."
        return [Finding("site", "improve", "not measured: the corner's edges were not found", remedy)]
    remedy = "Measure it again, correct the site file and train again."
    return [
        Finding("site", "improve" if item.is_inconsistent else "ok", str(item), remedy) for item in estimates
    ]


class LightingFit:
    """Robust least squares of the fast renderer against the log brightness of the cells.

        log level = log(Σ strength × render) + albedo of the surface + vignetting

    Every parameter is in standard deviations of its prior. Those that need a new render come first.
    """

    def __init__(self, site: Site, camera: Camera, image: WorkingImage) -> None:
        self._site, self._camera, self._nominal = site, camera, build_nominal_scene(site, camera)
        self._cells, width = build_cells(site.corner, camera), site.corner.width
        footprint = Footprint(
            self._cells, site.corner, Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
        )
        rectified, surface = rectify_cells(image, footprint), self._cells.surface
        self._valid, self._measured = rectified.valid, np.log(rectified.intensity)
        self._white = float(np.log(image.fine.max())) if image.clipped.any() else np.inf
        # The renderer samples cell centres, so down-weight cells with a steep gradient.
        variation = np.linalg.norm(rectified.gradient, axis=1) * np.sqrt(footprint.area_px)
        self._sigma = np.hypot(np.where(surface == FLOOR, FLOOR_SIGMA, WALL_SIGMA), variation / 4)
        self._weights = footprint.visible_mask / self._sigma
        albedos = 0.3 * (surface[:, None] == np.unique(surface))
        self._nuisances = np.c_[albedos, footprint.radius2, footprint.radius2**2]

        distances = np.linalg.norm(np.reshape(site.lamps or [], (-1, 2)), axis=1) / width
        self._lamp_indices = sorted(i for i in np.argsort(distances)[:MAX_LAMPS] if distances[i] < LAMP_RANGE)
        sizes = {
            "finish": 4,
            "spot": 4 * bool(site.flashlight),
            "lamps": 2 * len(self._lamp_indices),
            "strengths": 1 + len(self._nominal.lamps),
            "nuisances": self._nuisances.shape[1],
        }
        ends = np.cumsum(list(sizes.values()))
        self._slices = {
            name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
        }
        self._render = lru_cache(maxsize=None)(self._render_uncached)
        start = self._render((0.0,) * self._slices["lamps"].stop)
        # The flashlight and the lamps start equally bright.
        medians = np.median(start[:, 0]), np.median(start[:, 1:].sum(1))
        self._start = 1 / (np.repeat(medians, [1, start.shape[1] - 1]) + 1e-12)

    def compute_estimates(self) -> Iterator[Estimate]:
        site, width = self._site, self._site.corner.width
        if not (self._valid.any() and (site.flashlight or self._lamp_indices)):
            return
        start = np.zeros(self._slices["nuisances"].stop)
        solution = least_squares(
            self._compute_residuals, start, self._compute_jacobian, max_nfev=MAX_EVALUATIONS, ftol=1e-3
        )
        sigma = STD_INFLATION * np.sqrt(np.diag(np.linalg.inv(solution.jac.T @ solution.jac)))
        if flashlight := site.flashlight:
            values, errors = solution.x[self._slices["spot"]], sigma[self._slices["spot"]]
            aim, axes = np.array(flashlight.aim), self._compute_aim_axes()
            aim_sigma = np.hypot(np.linalg.norm(errors[:2, None] * axes, axis=0), AIM_BIAS * width)
            yield Estimate("flashlight.aim", aim, aim + values[:2] @ axes, aim_sigma)
            beam = np.array(flashlight.beam_degrees)
            fitted, relative_sigma = (
                beam * np.exp(BEAM_PRIOR * values[2]),
                np.hypot(BEAM_PRIOR * errors[2], BEAM_BIAS),
            )
            yield Estimate("flashlight.beam_degrees", beam, fitted, relative_sigma * fitted)
        shifts, errors = (
            LAMP_PRIOR * item[self._slices["lamps"]].reshape(-1, 2) for item in (solution.x, sigma)
        )
        for index, shift, error in zip(self._lamp_indices, shifts, np.hypot(errors, LAMP_BIAS), strict=True):
            position = np.array(site.lamps)[index]
            yield Estimate(f"lamp {index + 1}", position, position + width * shift, width * error)

    def _compute_aim_axes(self) -> Array:
        """2 × 3: a standard deviation of the aim sideways, across the level beam, and one upward."""
        spot = self._nominal.spot
        heading = np.arctan2(spot.direction[1], spot.direction[0]) if spot else 0.0
        axes: Array = np.array([[-np.sin(heading), np.cos(heading), 0], [0, 0, 1]])
        return AIM_PRIOR * self._site.corner.width * axes

    def _render_uncached(self, parameters: tuple[float, ...]) -> Array:
        """Cells × lights: the flashlight, then each lamp."""
        scene, values = self._nominal, np.array(parameters)
        reflectance, gloss, floor_gloss, roughness = np.exp(
            values[self._slices["finish"]] * [0.1, 0.7, 0.7, 0.4]
        )
        glosses, lamps, spot = np.full_like(scene.gloss, 0.7 * gloss), scene.lamps.copy(), scene.spot
        glosses[FLOOR] = floor_gloss
        lamps[self._lamp_indices, :2] += (
            LAMP_PRIOR * scene.corner.width * values[self._slices["lamps"]].reshape(-1, 2)
        )
        if spot and (flashlight := self._site.flashlight):
            *aim, beam, blend = values[self._slices["spot"]]
            ray = flashlight.aim + aim @ self._compute_aim_axes() - spot.position
            spot = replace(
                spot,
                direction=ray / np.linalg.norm(ray),
                half_angle=min(spot.half_angle * np.exp(BEAM_PRIOR * beam), 1.5),
                blend=1 / (1 + np.exp(-blend)),
            )
        scene = replace(
            scene,
            reflectance=(scene.reflectance * reflectance).clip(0, 0.95),
            gloss=glosses,
            roughness=scene.roughness * roughness,
            spot=spot,
            lamps=fit_lamps(lamps, scene.plan),
        )
        renderer = Renderer(scene, sample_cell_surfaces(scene, self._cells, self._camera))
        return np.column_stack([renderer.empty_radiance[:, FLASHLIGHT], renderer.lamp_radiance]).astype(float)

    def _compute_residuals(self, values: Array) -> Array:
        renders = self._render(tuple(values[: self._slices["lamps"].stop]))
        # The flashlight may be far brighter or dimmer than the lamps, which are similar.
        logs = values[self._slices["strengths"]] * np.repeat([2.0, 0.5], [1, renders.shape[1] - 1])
        level = (
            np.log(renders @ (self._start * np.exp(logs)) + 1e-9)
            + self._nuisances @ values[self._slices["nuisances"]]
        )
        exposure = np.average((self._measured - level)[self._valid], weights=self._weights[self._valid] ** 2)
        residuals = (np.minimum(level + exposure, self._white) - self._measured) * self._weights
        # A robust loss down-weights posters, doors and skirting boards.
        return np.append(residuals / (1 + residuals**2 / 4) ** 0.375, values)

    def _compute_jacobian(self, values: Array) -> Array:
        residuals, steps = self._compute_residuals(values), FINITE_DIFFERENCE_STEP * np.eye(len(values))
        return np.column_stack(
            [(self._compute_residuals(values + step) - residuals) / FINITE_DIFFERENCE_STEP for step in steps]
        )
