"""Simulates how a random camera, under a random mixture of lights, measures the rendered cells.

With r the rendered change of log intensity (placements × cells), the camera measures

    y = g · exp(m) · blur(r) + f · flicker_pattern + e,    Var(e) = noise_std² + (relative_std · |r|)².

The gain g and the smooth field m model the renderer's error, and are constant within one exposure.
The flicker f of the flashlight relative to the lamps, and the noise e, are sampled for each frame.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.floor_plan.surfaces import cast_surface_rays
from nlos_perception.geometry.camera import Camera
from nlos_perception.registration.cells import Footprint, RectifiedCells
from nlos_perception.registration.working_image import compute_working_intrinsics
from nlos_perception.trained.coverage import NOMINAL_NOISE
from nlos_perception.trained.fit import SubspaceFit
from nlos_perception.trained.nuisances import FLICKER, Disturbance
from nlos_perception.trained.subspace import SignalSubspace
from nlos_training.render.batches import Batch
from nlos_training.training.subspace import apply_lighting

# Noise after temporal averaging, relative to one frame of the nominal sensor.
NOISE_RANGE = (0.25, 2.0)
# The renderer's error as fractions of the change: overall gain, spatially smooth, and independent per cell.
GAIN_STD, SMOOTH_ERROR_STD, CELL_ERROR_RANGE = 0.08, 0.015, (0.02, 0.3)
# The probability that a camera drives, that a stationary one shakes, and the rotation of either.
DRIVING_PROBABILITY, SHAKE_PROBABILITY, ROTATION_RAD = 0.2, 0.1, 0.01
FOURIER_FEATURE_COUNT, BLUR_MATRIX_COUNT, GRADIENT_NEIGHBOUR_COUNT = 48, 12, 7
# The probability that the runtime has learned nuisance patterns, without and with daylight.
NUISANCE_PROBABILITY, DAYLIGHT_NUISANCE_PROBABILITY = 0.25, 0.85
# For lights and for bystanders: the maximum number of patterns, and the range of their RMS in log intensity.
NUISANCE_PATTERNS = ((3, (2e-4, 5e-3)), (8, (2e-4, 3e-3)))


@dataclass(frozen=True)
class Exposure:
    """One batch, as one camera measures it."""

    fit: SubspaceFit
    changes: Array  # placements × cells, without noise
    noise_std: Array  # cells: the sensor's noise
    flicker_pattern: Array  # cells: the flashlight's fraction of the intensity
    relative_std: Array  # cells: the renderer's independent error, as a fraction of the change

    def add_noise(self, changes: Array, rng: np.random.Generator) -> Array:
        """Return one noisy frame for each row of `changes`."""
        squares = changes**2
        squares += squares.mean(-1, keepdims=True) / 2
        std = np.sqrt(self.noise_std**2 + self.relative_std**2 * squares)
        noisy: Array = changes + std * rng.standard_normal(changes.shape, np.float32)
        noisy += rng.normal(0, FLICKER, (len(changes), 1)).astype(np.float32) * self.flicker_pattern
        return noisy


class SensorModel:
    def __init__(
        self, site: Site, camera: Camera, cells: Cells, subspace: SignalSubspace, nuisance_modes: Array
    ) -> None:
        self.subspace, self.nuisance_modes = subspace, nuisance_modes
        self._corner, self._cells = site.corner, cells
        self._camera = Camera(compute_working_intrinsics(camera.intrinsics), camera.pose)
        self._footprint = Footprint(cells, site.corner, self._camera)
        rng = np.random.default_rng(0)
        frequencies = rng.normal(0, 2.5 / site.corner.width, (3, FOURIER_FEATURE_COUNT))
        phases = cells.centres @ frequencies + rng.uniform(0, 7, FOURIER_FEATURE_COUNT)
        self._fourier_features = (np.sin(phases) * np.sqrt(2 / FOURIER_FEATURE_COUNT)).astype(np.float32).T
        self._gradient_matrix = _build_gradient_matrix(self._footprint.corners.mean(1).T)
        self._blur_matrices = [self._sample_blur_matrix(rng) for _ in range(BLUR_MATRIX_COUNT)]

    def build_nominal_exposure(self, batch: Batch, lighting: int) -> Exposure:
        """Return the exposure of a stationary, well-exposed camera with the nominal sensor."""
        intensity, flicker_pattern, changes = apply_lighting(
            batch, self.subspace.flashlight_fractions[lighting]
        )
        valid = self._footprint.visible_mask & (intensity < 4)
        cells = RectifiedCells(self._footprint, 0.25 * intensity, valid)
        fit = SubspaceFit.from_static_camera(self.subspace, lighting, cells)
        noise_std = NOMINAL_NOISE * np.sqrt(cells.variance, dtype=np.float32)
        return Exposure(fit, changes, noise_std, flicker_pattern, np.zeros_like(intensity))

    def sample_exposure(self, batch: Batch, rng: np.random.Generator, has_daylight: bool = False) -> Exposure:
        flashlight_fraction = float(np.clip(rng.uniform(-0.35, 1.3), 0, 1))
        intensity, flicker_pattern, changes = apply_lighting(batch, flashlight_fraction)
        changes = self._blur_changes(changes, intensity, rng)
        footprint, disturbance = self._sample_viewpoint(rng)
        cells = self._sample_empty_frame(intensity, footprint, rng)
        lighting = self.subspace.select_lighting(cells.intensity, footprint.visible_mask, self._cells.surface)
        patterns = self._sample_learned_patterns(lighting, rng, has_daylight)
        disturbance = replace(disturbance, learned_patterns=patterns)
        fit = SubspaceFit(self.subspace, lighting, cells, cells.valid, disturbance)

        noise_std = _sample_log_uniform(rng, *NOISE_RANGE) / np.sqrt(np.where(cells.valid, fit.weights, 1e6))
        relative_std = _sample_log_uniform(rng, *CELL_ERROR_RANGE) / np.sqrt(np.maximum(footprint.area_px, 2))
        changes *= self._sample_render_error(rng)
        return Exposure(
            fit, changes, noise_std.astype(np.float32), flicker_pattern, relative_std.astype(np.float32)
        )

    def _sample_blur_matrix(self, rng: np.random.Generator) -> Any:
        """Return the sparse cells × cells mixing matrix of a slightly defocused and shifted image."""
        samples = self._footprint.fine_samples.repeat(3, 1) / 2  # in working pixels
        cell_count, samples_per_cell = samples.shape[:2]
        pixels = samples + rng.normal(0, rng.uniform(0.6, 1.4), samples.shape) + rng.normal(0, 0.3, 2)
        rays = np.nan_to_num(self._camera.compute_rays(pixels.reshape(-1, 2)))
        points, _ = cast_surface_rays(self._corner.plan, self._camera.position, rays)
        columns = KDTree(self._cells.centres).query(points)[1]
        rows = np.arange(cell_count).repeat(samples_per_cell)
        weights = np.full(len(rows), 1 / samples_per_cell, np.float32)
        return csr_array((weights, (rows, columns)), (cell_count, cell_count))

    def _blur_changes(self, changes: Array, intensity: Array, rng: np.random.Generator) -> Array:
        """Blur acts on intensity, not on its logarithm, so changes are weighted by intensity."""
        blur = self._blur_matrices[rng.integers(BLUR_MATRIX_COUNT)]
        # Clip the flashlight's spot: the cells that it would bleed into are masked anyway.
        weights = np.minimum(intensity, 1.5)
        return np.ascontiguousarray((blur @ (changes * weights).T).T / (blur @ weights))

    def _sample_viewpoint(self, rng: np.random.Generator) -> tuple[Footprint, Disturbance]:
        """Return the site file's camera: stationary, shaking, or driven nearer or further."""
        radius2 = self._footprint.radius2
        if rng.random() > DRIVING_PROBABILITY:
            rotation = ROTATION_RAD * (rng.random() < SHAKE_PROBABILITY)
            return self._footprint, Disturbance(radius2, rotation, rotation_margin=rotation / 2)
        pose = self._camera.pose.copy()
        pose[:2, 3] *= rng.uniform(0.55, 1.3)
        translation = float(np.linalg.norm(pose[:3, 3] - self._camera.position)) / self._corner.width
        footprint = Footprint(self._cells, self._corner, Camera(self._camera.intrinsics, pose))
        return footprint, Disturbance(radius2, ROTATION_RAD, translation)

    def _sample_empty_frame(
        self, intensity: Array, footprint: Footprint, rng: np.random.Generator
    ) -> RectifiedCells:
        """Return the empty scene with random albedo, exposure, vignetting and texture."""
        cell_count = len(intensity)
        log_albedo = 0.15 * self._sample_per_surface(rng) + rng.normal(0, rng.uniform(0, 0.12), cell_count)
        intensity = intensity * rng.uniform(0.1, 0.5) * np.exp(log_albedo)
        intensity = intensity / (1 + footprint.radius2) ** rng.uniform(0, 2)
        valid = footprint.visible_mask & (intensity < 1)
        if intensity.max() > 1:
            # Real cells that overlap the rim of a saturated spot are masked with it.
            valid &= np.exp(self.subspace.empty_log_intensity[-1]) <= rng.uniform(1.5, 6)
        valid &= rng.random(cell_count) > 0.02
        if valid.sum() < 1.5 * self.subspace.basis.shape[1]:
            valid = self._footprint.visible_mask
        gradient = (self._gradient_matrix @ np.log(intensity.clip(1e-3, 1))).reshape(-1, 2)
        texture = rng.uniform(0, 0.01) * rng.standard_t(3, gradient.shape)
        intensity = np.minimum(intensity, 1)
        differences = intensity * footprint.to_side_differences(gradient + texture)
        return RectifiedCells(footprint, intensity, valid, differences)

    def _sample_render_error(self, rng: np.random.Generator) -> Array:
        """Return g · exp(m) for each cell. m is a Gaussian random field plus an offset per surface."""
        field = rng.standard_normal(FOURIER_FEATURE_COUNT, np.float32) @ self._fourier_features
        field += 0.7 * self._sample_per_surface(rng)
        return np.asarray(np.exp(rng.uniform(0, 2 * SMOOTH_ERROR_STD) * field + rng.normal(0, GAIN_STD)))

    def _sample_per_surface(self, rng: np.random.Generator) -> Array:
        """Return a standard normal value for each cell, equal for all cells of one surface."""
        return np.take(rng.standard_normal(self._cells.surface.max() + 1, np.float32), self._cells.surface)

    def _sample_learned_patterns(
        self, lighting: int, rng: np.random.Generator, has_daylight: bool
    ) -> Array | None:
        """Return nuisance patterns of varying lights or of bystanders, as the runtime would learn them."""
        if rng.random() > (DAYLIGHT_NUISANCE_PROBABILITY if has_daylight else NUISANCE_PROBABILITY):
            return None
        source = int(not has_daylight and rng.random() < 0.4)
        modes = self.nuisance_modes[lighting, source]
        max_count, rms_range = NUISANCE_PATTERNS[source]
        patterns = modes @ rng.standard_normal((modes.shape[1], rng.integers(max_count) + 1))
        return np.asarray(patterns * _sample_log_uniform(rng, *rms_range) * (10 if has_daylight else 1))


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _build_gradient_matrix(pixels: Array) -> Any:
    """Return the sparse matrix from cell values to image gradients, by ridge regression over neighbours."""
    neighbours = KDTree(pixels).query(pixels, GRADIENT_NEIGHBOUR_COUNT)[1]
    offsets = pixels[neighbours] - pixels[neighbours].mean(1, keepdims=True)
    transposed = offsets.transpose(0, 2, 1)
    weights = np.linalg.solve(transposed @ offsets + 4 * np.eye(2), transposed)
    row_starts = np.arange(0, weights.size + 1, GRADIENT_NEIGHBOUR_COUNT)
    shape = 2 * len(pixels), len(pixels)
    return csr_array((weights.ravel(), neighbours.repeat(2, 0).ravel(), row_starts), shape)
