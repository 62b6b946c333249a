"""Samples nuisance sources: windows, doorways, and bystanders on the camera's side of the corner."""

from dataclasses import replace

import numpy as np

from nlos_perception.floor_plan.site import Site
from nlos_training.render.interior import Window
from nlos_training.render.placement import Placement, clamp_to_leg, sample_object
from nlos_training.render.scene import Scene

# A window lies beyond this fraction of a hidden leg's length, outside the camera's view.
MIN_WINDOW_DEPTH_FRACTION = 0.4


def sample_window(scene: Scene, rng: np.random.Generator, is_hidden: bool = True) -> Window:
    """Return a window or an open door: in a hidden leg if `is_hidden`, else behind the camera."""
    corner, plan = scene.corner, scene.plan
    direction_index, (across, depth, height) = (
        rng.integers(3),
        rng.uniform((0.2, MIN_WINDOW_DEPTH_FRACTION, 0.3), (0.8, 1, 0.7)),
    )
    if is_hidden:
        leg = corner.legs[rng.integers(len(corner.legs))]
        position = leg.interpolate_points(np.array([across, depth if corner.side > 0 else 1 - depth]))
        directions = np.array([leg.axes[0], -leg.axes[0], corner.side * leg.axes[1]])
    else:
        position = np.array(
            [_sample_x_behind_camera(scene, rng), -corner.side * across * corner.approach_width]
        )
        directions = np.array([(0, -corner.side), (0, corner.side), (-1, 0)])
    # Put the window in a side wall or the end wall, as seen from `position`.
    distance, wall = plan.cast_rays(position, directions[direction_index])
    along = (position + distance * directions[direction_index] - plan.walls[wall, 0]) @ plan.directions[wall]
    centre = np.array([along, height * plan.height])
    extent = rng.uniform(0.15, 0.35, 3) * [corner.width, corner.width, plan.height]
    half_size = np.array([np.linalg.norm(extent[:2] * plan.directions[wall]), extent[2]])
    low, high = np.clip(
        [centre - half_size, centre + half_size], 0, np.append(plan.lengths[wall], plan.height)
    )
    # Its median flux equals that of a lamp.
    flux = scene.lamps[:, 2:].prod(1).mean() if len(scene.lamps) else 1.0
    return Window(int(wall) + 1, low, high, flux * rng.lognormal(0, 0.7) / (high - low).prod())


def sample_bystander(site: Site, scene: Scene, rng: np.random.Generator) -> Placement:
    """Return one of the site's objects, beside or behind the camera."""
    corner, x = scene.corner, _sample_x_behind_camera(scene, rng)
    bystander = sample_object(site, int(rng.integers(len(site.objects))), rng)
    xy = np.array([x, -corner.side * rng.uniform(0, corner.approach_width)])
    # Objects are sized for the hidden leg, which is perpendicular to the approach.
    return clamp_to_leg(
        replace(bystander, xy=xy, yaw=np.pi / 2), corner.junction.approach, corner.ceiling_height
    )


def _sample_x_behind_camera(scene: Scene, rng: np.random.Generator) -> float:
    min_x = scene.corner.junction.approach.low[0]
    return float(rng.uniform(min_x, max(scene.camera.position[0], 0.99 * min_x)))
