"""Poses and appearances of hidden objects."""

from dataclasses import dataclass, replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.junction import JunctionLeg
from nlos_perception.floor_plan.site import Corner, HiddenObject, Site
from nlos_training.render.shapes import POSE_COUNT, SHAPES

# Fractions of an object's height that separate its three reflectance bands: trousers, shirt and head.
BAND_HEIGHTS = (0.48, 0.84)
DEFAULT_REFLECTANCE = 0.4
# Some placements cover the whole leg, so that estimates are not biased toward the search area.
OUTSIDE_SEARCH_PROBABILITY = 0.1
# Some people differ in build from the site file.
OTHER_BUILD_PROBABILITY = 0.45


@dataclass(frozen=True)
class Placement:
    """`label` indexes the site's classes; the index after the last is `unknown`."""

    label: int
    shape: str
    file: str | None
    pose: int
    size: Array
    reflectance: Array  # of the three bands, from the floor up
    xy: Array
    yaw: float = 0.0

    @property
    def linear_transform(self) -> Array:
        """The matrix that rotates and scales the unit mesh."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        matrix: Array = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * self.size
        return matrix

    def transform_points(self, unit_points: Array) -> Array:
        points: Array = unit_points @ self.linear_transform.T + np.append(self.xy, 0)
        return points

    def get_reflectance(self, unit_points: Array) -> Array:
        values: Array = self.reflectance[np.digitize(unit_points[..., 2], BAND_HEIGHTS)]
        return values


def build_nominal_placement(site: Site, label: int, xy: Array) -> Placement:
    spec = site.objects[site.classes[label]]
    reflectance = np.full(3, spec.reflectance or DEFAULT_REFLECTANCE)
    return Placement(label, spec.shape, spec.file, 0, np.array(spec.size), reflectance, np.asarray(xy, float))


def sample_object(site: Site, label: int, rng: np.random.Generator) -> Placement:
    """Return an instance of class `label` at the origin, with random reflectance and size error."""
    known_objects = list(site.objects.values())
    spec = known_objects[label] if label < len(known_objects) else _sample_unknown_object(known_objects, rng)
    is_person = spec.shape == "person"
    size = np.array(spec.size) * rng.lognormal(0, 0.035 if is_person else 0.01) * rng.lognormal(0, 0.01, 3)
    if is_person and rng.random() < OTHER_BUILD_PROBABILITY:
        # From a child to a tall adult, and from slim to broad.
        size *= rng.uniform(0.6, 1.1) ** np.array([0.5, 0.7, 1]) * np.append(rng.uniform((0.8, 0.55), 1.3), 1)
    if spec.reflectance:
        reflectance = np.full(3, min(spec.reflectance * rng.lognormal(0, 0.1), 0.95))
    elif is_person:
        reflectance = np.array([rng.uniform(0.03, 0.6), rng.uniform(0.04, 0.85), rng.uniform(0.1, 0.5)])
    else:
        reflectance = np.full(3, 0.05 + 0.88 * rng.beta(1.6, 1.3))
    pose = int(rng.integers(POSE_COUNT)) if is_person else 0
    return Placement(label, spec.shape, spec.file, pose, size, reflectance, np.zeros(2))


def sample_placement(placement: Placement, site: Site, corner: Corner, rng: np.random.Generator) -> Placement:
    """Move `placement` to a random pose: usually in the search area, and usually parallel to the walls."""
    index = rng.integers(len(corner.legs))
    leg = corner.legs[index]
    aligned_yaw = leg.yaw + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.15)
    yaw = aligned_yaw if rng.random() < 0.75 else rng.uniform(0, 2 * np.pi)
    if rng.random() < OUTSIDE_SEARCH_PROBABILITY:
        xy = leg.interpolate_points(rng.uniform(0, 1, 2))
    else:
        xy = site.search_areas[index].interpolate_points(rng.uniform(-0.04, 1.04, 2))
    return clamp_to_leg(replace(placement, xy=xy, yaw=float(yaw)), leg, corner.ceiling_height)


def clamp_to_walls(placement: Placement, corner: Corner) -> Placement:
    """Move `placement` by the least distance that puts it inside the nearest hidden leg."""
    return clamp_to_leg(placement, corner.find_leg(placement.xy), corner.ceiling_height)


def clamp_to_leg(placement: Placement, leg: JunctionLeg, height: float) -> Placement:
    """Move `placement` into `leg`; if it does not fit, also rotate and shrink it."""
    leg_size, half_extent = (
        leg.high - leg.low,
        np.abs(leg.axes @ placement.linear_transform[:2, :2]).sum(1) / 2,
    )
    size = np.minimum(placement.size, [np.inf, np.inf, 0.99 * height])
    if (2 * half_extent > leg_size).any():
        size[:2] = np.minimum(size[:2], 0.99 * leg_size)
        placement, half_extent = replace(placement, yaw=leg.yaw), size[:2] / 2
    xy = leg.to_site(np.clip(leg.to_leg(placement.xy), leg.low + half_extent, leg.high - half_extent))
    return replace(placement, xy=xy, size=size)


def _sample_unknown_object(known_objects: list[HiddenObject], rng: np.random.Generator) -> HiddenObject:
    """Return an object of about the size of `known_objects`, with clearly different proportions."""
    sizes = np.array([spec.size for spec in known_objects])
    log_sizes = np.log(np.c_[np.sqrt(sizes[:, 0] * sizes[:, 1]), sizes[:, 2]])
    while True:
        log_size = log_sizes[rng.integers(len(known_objects))] + rng.uniform(-0.9, 0.7, 2)
        if np.abs(log_size - log_sizes).max(1).min() > 0.45:
            width, height = np.exp(log_size)
            shape = list(SHAPES)[rng.integers(len(SHAPES))]
            return known_objects[0].model_copy(
                update={"shape": shape, "file": None, "size": (width, width, height), "reflectance": None}
            )
