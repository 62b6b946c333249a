"""Scenes that are consistent with a site file. Every renderer takes this description."""

from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.site import Corner, Flashlight, Site
from nlos_perception.floor_plan.surfaces import CEILING, FLOOR, WALLS, count_surfaces
from nlos_perception.geometry.camera import Camera, solve_camera_pose
from nlos_training.render.interior import Interior, Panel, Spot
from nlos_training.render.patches import Grid, build_corner_grid

DEFAULT_WALL_REFLECTANCE, DEFAULT_FLOOR_REFLECTANCE = 0.65, 0.45
PATCHES_ACROSS = 6
# Relative standard deviations of tape measurements.
RELATIVE_STDS = {
    "approach_width": 0.012,
    "hidden_width": 0.012,
    "ceiling_height": 0.02,
    "hidden_length": 0.03,
}
LENGTH_RELATIVE_STD, ANGLE_STD_DEGREES = 0.03, 1.0


@dataclass(frozen=True, kw_only=True)
class Scene(Interior):
    corner: Corner
    camera: Camera

    @property
    def plan(self) -> FloorPlan:
        return self.corner.plan

    @property
    def eye(self) -> Array:
        return self.camera.position

    def grid(self, detail: float) -> Grid:
        return build_corner_grid(self.corner, round(PATCHES_ACROSS * detail))


def build_nominal_scene(site: Site, camera: Camera) -> Scene:
    """Return the matte scene that the site file would describe if it were exact and complete."""
    corner, width = site.corner, site.corner.width
    flashlight = _get_flashlight(site, camera)
    camera_distance = -min(
        camera.position[0], flashlight.position[0] if flashlight else 0, *corner.junction.intersection[:, 0]
    )
    corner = corner.model_copy(update={"approach_length": corner.approach_length or camera_distance + width})
    reflectance = np.full(count_surfaces(corner.plan), site.reflectance.walls or DEFAULT_WALL_REFLECTANCE)
    reflectance[FLOOR] = site.reflectance.floor or DEFAULT_FLOOR_REFLECTANCE
    reflectance[WALLS] *= corner.plan.solid
    # If the file lists no light, assume a lamp in each hidden leg.
    default_positions = [] if site.flashlight else [tuple(leg.outline.mean(0)) for leg in corner.legs]
    positions = default_positions if site.lamps is None else site.lamps
    lamps = np.array([(x, y, width / 4, width / 4, 1) for x, y in positions]).reshape(-1, 5)
    spot = (
        None
        if flashlight is None
        else _build_spot(
            np.array(flashlight.position), np.array(flashlight.aim), flashlight.beam_degrees, 0.3
        )
    )
    return Scene(
        corner=corner,
        camera=camera,
        reflectance=reflectance,
        gloss=0 * reflectance,
        roughness=np.full_like(reflectance, 0.25),
        spot=spot,
        lamps=fit_lamps(lamps, corner.plan),
    )


def sample_scene(site: Site, camera: Camera, rng: np.random.Generator) -> Scene:
    """Sample the errors of measuring and clicking, and the properties that the site file omits."""
    nominal = build_nominal_scene(site, camera)
    corner = _sample_corner(site.corner, nominal.corner.approach_length or 0, rng)
    count = len(nominal.reflectance)
    reflectance = nominal.reflectance * rng.lognormal(0, 0.03, count)
    reflectance[WALLS] *= rng.lognormal(0, 0.08 if site.reflectance.walls else 0.25)
    reflectance[FLOOR] *= rng.lognormal(0, 0.12 if site.reflectance.floor else 0.4)
    # A ceiling has the reflectance of the walls, or is white.
    reflectance[CEILING] = reflectance[WALLS][0] if rng.random() < 0.5 else rng.uniform(0.6, 0.88)
    gloss, roughness = np.full(count, rng.uniform(0, 1.7)), np.full(count, rng.uniform(0.09, 0.5))
    if rng.random() < 0.6:
        gloss[FLOOR], roughness[FLOOR] = rng.uniform(0, 2), rng.uniform(0.08, 0.45)
    if rng.random() < 0.25:
        gloss[1:] = 0
    return Scene(
        corner=corner,
        camera=sample_camera(site, camera, rng),
        reflectance=reflectance.clip(0, 0.92),
        gloss=gloss,
        roughness=roughness,
        spot=_sample_spot(site, camera, rng),
        lamps=fit_lamps(_sample_lamps(site, rng), corner.plan),
        panels=_sample_panels(corner, rng),
    )


def _sample_corner(corner: Corner, approach_length: float, rng: np.random.Generator) -> Corner:
    updates = {key: getattr(corner, key) * rng.lognormal(0, std) for key, std in RELATIVE_STDS.items()}
    updates["approach_length"] = approach_length * (
        rng.uniform(0.97, 1.03) if corner.approach_length else rng.uniform(0.8, 1.7)
    )
    for key in ("opposite_length", "onward_length"):
        if length := getattr(corner, key):
            updates[key] = length * rng.lognormal(0, LENGTH_RELATIVE_STD)
    if room := corner.room:
        updates["room"] = room.model_copy(
            update={key: length * rng.lognormal(0, LENGTH_RELATIVE_STD) for key, length in room}
        )
    # Treat 90° as exact, and any other angle as an estimate.
    if corner.angle != 90:
        updates["angle"] = corner.angle + rng.normal(0, ANGLE_STD_DEGREES)
    return corner.model_copy(update=updates)


def _get_flashlight(site: Site, camera: Camera) -> Flashlight | None:
    if site.flashlight or site.lamps:
        return site.flashlight
    corner = site.corner
    aim = (*corner.junction.intersection[2:].mean(0), corner.ceiling_height / 2)
    return Flashlight(position=tuple(camera.position), aim=aim, beam_degrees=20)


def _build_spot(position: Array, aim: Array, beam_degrees: float, blend: float) -> Spot:
    direction = aim - position
    return Spot(
        position, direction / np.linalg.norm(direction), np.radians(min(beam_degrees, 170)) / 2, blend
    )


def _sample_spot(site: Site, camera: Camera, rng: np.random.Generator) -> Spot | None:
    flashlight = _get_flashlight(site, camera)
    if flashlight is None:
        return None
    std_factor = 1 if site.flashlight else 3
    position, aim = np.array([flashlight.position, flashlight.aim]) + rng.normal(
        0, 0.02 * std_factor * site.corner.width, (2, 3)
    )
    return _build_spot(
        position, aim, flashlight.beam_degrees * rng.lognormal(0, 0.1 * std_factor), rng.uniform(0.1, 0.75)
    )


def _sample_lamp_positions(corner: Corner, rng: np.random.Generator) -> Array:
    """Return one or two per hidden leg, one in the approach, and one in any onward corridor."""
    positions = []
    for leg in corner.legs:
        depth = rng.uniform(-corner.approach_width, corner.compute_hidden_depth(leg.outline).max(), 2)
        across = np.interp(rng.uniform(0.3, 0.7, 2), [0, 1], [leg.low[0], leg.high[0]])
        positions.append(leg.to_site(np.c_[across, corner.side * depth]))
    xs = [-rng.uniform(0, 2) * corner.width]
    if "onward end" in corner.junction.wall_names:
        xs.append(rng.uniform(corner.hidden_width, corner.junction.get_wall("onward end")[0, 0]))
    corridor = [(x, -corner.side * corner.approach_width / 2) for x in xs]
    return np.vstack([*(each[: rng.integers(1, 3)] for each in positions), corridor])


def _sample_lamps(site: Site, rng: np.random.Generator) -> Array:
    corner = site.corner
    if site.lamps is None:
        positions = _sample_lamp_positions(corner, rng)
    else:
        positions = np.reshape(site.lamps, (-1, 2)) + rng.normal(
            0, 0.035 * corner.width, (len(site.lamps), 2)
        )
    # From a downlight to a long panel.
    size = corner.width * np.minimum(rng.uniform(0.1, 0.55) * rng.lognormal(0, 0.3, 2), 0.7)
    return np.column_stack(
        [positions, np.tile(size, (len(positions), 1)), rng.lognormal(0, 0.25, len(positions))]
    )


def fit_lamps(lamps: Array, plan: FloorPlan) -> Array:
    """Move each lamp by the least distance that puts all of it on the ceiling."""
    clamped = lamps.copy()
    for lamp in clamped:
        # Move the centre inside through the nearest wall, then away from the walls that the lamp overlaps.
        for _ in range(4):
            along = ((lamp[:2] - plan.walls[:, 0]) * plan.directions).sum(1).clip(0, plan.lengths)
            offsets = lamp[:2] - plan.walls[:, 0] - along[:, None] * plan.directions
            distances, gaps = np.linalg.norm(offsets, axis=1), (offsets * plan.normals).sum(1)
            overlap = np.abs(plan.normals) @ lamp[2:4] / 2 - gaps
            if plan.contains_points(lamp[:2]):
                is_facing = (gaps > 0) & (distances < gaps + 1e-9)
                lamp[:2] += (overlap.clip(0) * is_facing) @ plan.normals
                break
            lamp[:2] -= offsets[distances.argmin()] - 1e-3 * plan.normals[distances.argmin()]
    return clamped


def sample_camera(site: Site, camera: Camera, rng: np.random.Generator) -> Camera:
    calibration, intrinsics = site.camera, camera.intrinsics
    click_std_px = intrinsics.width / 640
    if not calibration.calibration:
        # The focal length is an estimate, and distortion is not corrected.
        scale, click_std_px = rng.lognormal(0, 0.04), 2.5 * click_std_px
        intrinsics = intrinsics.model_copy(update={"fx": intrinsics.fx * scale, "fy": intrinsics.fy * scale})
    pixels = calibration.pixels + rng.normal(0, click_std_px, calibration.pixels.shape)
    return solve_camera_pose(
        intrinsics,
        pixels,
        calibration.floor + rng.normal(0, 0.0025 * site.corner.width, calibration.floor.shape),
    )


def _sample_panels(corner: Corner, rng: np.random.Generator) -> tuple[Panel, ...]:
    plan, panels = corner.plan, []
    walls = [wall for wall, name in enumerate(corner.junction.wall_names) if not name.endswith(" end")]
    if rng.random() < 0.4:
        low, high, reflectance = (
            np.full(2, -np.inf),
            np.array([np.inf, 0.045 * plan.height]),
            rng.uniform(0.05, 0.6),
        )
        panels += [Panel(wall + 1, low, high, reflectance) for wall in walls]
    for wall in rng.choice(walls, rng.poisson(0.175 * len(walls))):
        centre = np.array([rng.random() * plan.lengths[wall], 0])
        half_size = np.array([0.22 * corner.width, 0.8 * plan.height])
        panels.append(Panel(int(wall) + 1, centre - half_size, centre + half_size, rng.uniform(0.15, 0.8)))
    return tuple(panels)
