"""The fast renderer: patch radiosity, solved once for the empty room, with objects as perturbations of it."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import inv

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.surfaces import get_surface_normals, get_wall_coordinates
from nlos_training.render.interior import FLASHLIGHT, LAMPS, Interior, Window
from nlos_training.render.occlusion import Room, solve_perturbation
from nlos_training.render.patches import build_patches
from nlos_training.render.placement import Placement
from nlos_training.render.sightlines import Body
from nlos_training.render.surfels import build_surfels
from nlos_training.render.transfer import (
    Rectangles,
    compute_form_factors,
    compute_specular_albedo,
    compute_specular_ratios,
)
from nlos_training.render.view import SurfaceSamples
from nlos_training.render.visibility import build_wall_table

SURFEL_COUNTS = {"box": 110, "pyramid": 80}
DEFAULT_SURFEL_COUNT = 170
# Samples per side: of each patch's albedo and flashlight irradiance, and of each lamp.
PATCH_SPLIT, LAMP_SPLIT = 4, 5


class Renderer:
    """Radiance toward the camera at each point of `view`, for the flashlight and for the lamps.

    `empty_radiance` is points × 2, and `lamp_radiance` is points × lamps. `detail` multiplies the number of
    patches and surfels along each direction.
    """

    def __init__(self, scene: Interior, view: SurfaceSamples, detail: float = 1.0) -> None:
        self._scene, self._detail, self._walls = scene, detail, build_wall_table(scene.plan)
        patches, surface, lookup = build_patches(scene.plan, scene.grid(detail))
        count = len(surface)
        self._view_receivers, view_reflectance = self._build_glossy_receivers(view, scene.eye)
        receivers = np.vstack([patches.to_receivers(), self._view_receivers])

        factors, totals = compute_form_factors(self._walls, receivers, patches)
        # The room is closed (open ends are black patches), so each receiver's factors must add up to one.
        factors /= np.maximum(totals, 1e-6)[:, None]
        lamp_irradiance = self._compute_lamp_irradiance(receivers)

        pieces, piece_surface = patches.split(PATCH_SPLIT), surface.repeat(PATCH_SPLIT**2)
        albedo = scene.get_reflectance(pieces.centre, piece_surface)
        # Between patches, specular reflection is treated as diffuse. Open ends reflect nothing.
        albedo += (
            (albedo > 0) * (1 - albedo) * compute_specular_albedo(scene.gloss, scene.roughness)[piece_surface]
        )
        beam_irradiance = self._compute_beam_irradiance(pieces.centre, piece_surface)
        spot_irradiance, spot = (
            self._compute_spot_irradiance(receivers, pieces, piece_surface, beam_irradiance),
            albedo * beam_irradiance,
        )
        direct = np.array([spot_irradiance, lamp_irradiance.sum(1)], np.float32)
        reflectance, spot = (each.reshape(count, -1).mean(1).astype(np.float32) for each in (albedo, spot))

        # B = emission + reflectance F B, so B = (I − reflectance F)⁻¹ emission.
        self._transport_inverse = inv(
            np.eye(count, dtype=np.float32) - reflectance[:, None] * factors[:count]
        )
        self._patches, self._surface = patches, surface
        response = np.ascontiguousarray(self._transport_inverse * reflectance)
        radiosity = direct[:, :count] @ response.T
        for window in scene.windows:
            radiosity[LAMPS] += self._transport_inverse @ self._compute_window_emission(window)
        self._gather, self._brdf = factors[count:], (view_reflectance / np.pi).astype(np.float32)
        direct[FLASHLIGHT, count:] += self._compute_beam_irradiance(view.points, view.surface)
        self.empty_radiance: Array = (self._gather @ radiosity.T + direct[:, count:].T) * self._brdf[:, None]
        indirect = self._gather @ (response @ lamp_irradiance[:count])
        self.lamp_radiance: Array = (indirect + lamp_irradiance[count:]) * self._brdf[:, None]

        radiosity[FLASHLIGHT] += spot
        lamps = np.ascontiguousarray(scene.lamps, float)
        self._room = Room(self._walls, lookup, receivers[:count], patches.sides, lamps, radiosity, response)

    def render_window(self, window: Window) -> Array:
        """Return the radiance that one more window would add at each point."""
        radiance: Array = (
            self._gather @ (self._transport_inverse @ self._compute_window_emission(window)) * self._brdf
        )
        return radiance

    def render_changes(self, placements: Sequence[Placement], rows: Array | slice = slice(None)) -> Array:
        """Return what each object alone adds to `empty_radiance[rows]`: placements × points × 2."""
        view_receivers = self._view_receivers[rows]
        patches, direct = map(
            np.array,
            zip(
                *[solve_perturbation(self._room, self._build_body(p), view_receivers) for p in placements],
                strict=True,
            ),
        )
        indirect = (patches.reshape(-1, patches.shape[2]) @ self._gather[rows].T).reshape(direct.shape)
        radiance: Array = ((indirect + direct) * self._brdf[rows]).transpose(0, 2, 1)
        return radiance

    def _compute_window_emission(self, window: Window) -> Array:
        """Return the radiosity that `window` emits from each patch."""
        centre = get_wall_coordinates(self._scene.plan, window.surface, self._patches.centre)
        half_size = self._patches.lengths / 2
        overlap = np.minimum(centre + half_size, window.high) - np.maximum(centre - half_size, window.low)
        fractions = (overlap.clip(0) / (2 * half_size)).prod(1)
        return np.asarray(np.pi * window.radiance * fractions * (self._surface == window.surface), np.float32)

    def _build_body(self, placement: Placement) -> Body:
        count = round(SURFEL_COUNTS.get(placement.shape, DEFAULT_SURFEL_COUNT) * self._detail**2)
        # Quantize the proportions, so that similar objects share cached surfels.
        proportions = tuple(2.0 ** np.round(np.log2(placement.size / placement.size[2])))
        unit_surfels = build_surfels(placement.shape, placement.file, placement.pose, proportions, count)
        # Shrink slightly, so that a face that touches a wall stays in front of it.
        linear = placement.linear_transform * 0.9995
        to_unit, offsets = np.linalg.inv(linear), linear @ unit_surfels.points.T
        normals = to_unit.T @ unit_surfels.areas.T * placement.size.prod()
        areas = np.sqrt((normals**2).sum(0))
        sizes, (x, y) = np.sqrt(areas), placement.xy
        return Body(
            offsets + np.array([[x], [y], [1e-4]]),
            normals / areas,
            areas,
            sizes,
            placement.get_reflectance(unit_surfels.points),
            unit_surfels.visibility,
            unit_surfels.exposure,
            to_unit,
            float(x),
            float(y),
            float((np.hypot(offsets[0], offsets[1]) + sizes / 2).max()),
        )

    def _compute_lamp_irradiance(self, receivers: Array) -> Array:
        """Return the direct irradiance, receivers × lamps."""
        lamps, split = self._scene.lamps, round(LAMP_SPLIT * min(self._detail, 1))
        centres = np.column_stack([lamps[:, :2], np.full(len(lamps), self._scene.plan.height)])
        panels = Rectangles(centres, lamps[:, 2:4, None] * np.eye(2, 3), np.tile([0, 0, -1], (len(lamps), 1)))
        factors = compute_form_factors(self._walls, receivers, panels.split(split))[0]
        irradiance = factors.reshape(len(receivers), len(lamps), split**2).sum(2) * np.pi * lamps[:, 4]
        return np.asarray(irradiance, np.float32)

    def _compute_spot_irradiance(
        self, receivers: Array, pieces: Rectangles, surface: Array, beam_irradiance: Array
    ) -> Array:
        """Return the irradiance from the flashlight's spot, whose outline and gloss are significant."""
        if self._scene.spot is None:
            return np.zeros(len(receivers))
        is_lit = (beam_irradiance > 0) & (self._scene.reflectance[surface] > 0)
        emitters = Rectangles(*(part[is_lit] for part in pieces))
        area = SurfaceSamples(emitters.centre, surface[is_lit], emitters.lengths.max(1))
        sources, diffuse = self._build_glossy_receivers(area, self._scene.spot.position)
        specular_gain = 1 + compute_specular_ratios(sources, np.ascontiguousarray(receivers[:, :3].T))
        factors = compute_form_factors(self._walls, receivers, emitters)[0]
        irradiance: Array = (factors * specular_gain.T) @ (diffuse * beam_irradiance[is_lit])
        return irradiance

    def _build_glossy_receivers(self, view: SurfaceSamples, viewpoint: Array) -> tuple[Array, Array]:
        """Return the receiver table, and the diffuse reflectance under the specular layer."""
        scene = self._scene
        normals, view_directions = get_surface_normals(scene.plan)[view.surface], viewpoint - view.points
        view_directions /= np.linalg.norm(view_directions, axis=1, keepdims=True) + 1e-12
        gloss, roughness = scene.gloss[view.surface], scene.roughness[view.surface]
        transmission = 1 - compute_specular_albedo(
            gloss, roughness, np.abs((view_directions * normals).sum(1))
        )
        diffuse = scene.get_reflectance(view.points, view.surface) * transmission
        lobe = gloss / np.maximum(diffuse, 0.02)
        table = np.column_stack(
            [view.points + 1e-7 * normals, normals, view.size, view_directions, lobe, roughness]
        )
        return table, diffuse

    def _compute_beam_irradiance(self, points: Array, surface: Array) -> Array:
        """Return the direct irradiance from the flashlight."""
        spot, plan = self._scene.spot, self._scene.plan
        if spot is None:
            return np.zeros(len(points))
        rays = points - spot.position
        distance = np.linalg.norm(rays, axis=1) + 1e-9
        cosine = np.maximum(-(rays * get_surface_normals(plan)[surface]).sum(1) / distance, 0)
        irradiance: Array = spot.compute_intensity(rays / distance[:, None]) * cosine / distance**2
        irradiance[irradiance > 0] *= plan.has_line_of_sight(spot.position, points[irradiance > 0])
        return irradiance
