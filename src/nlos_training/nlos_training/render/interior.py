"""The input of a renderer: a floor plan with its materials and lights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.surfaces import get_wall_coordinates
from nlos_training.render.patches import Grid

# Indices into the last axis of every rendered array.
FLASHLIGHT, LAMPS = 0, 1


@dataclass(frozen=True)
class Spot:
    """A point light of unit intensity. It falls to zero over the outer fraction `blend` of its cone."""

    position: Array
    direction: Array
    half_angle: float
    blend: float

    def compute_intensity(self, directions: Array) -> Array:
        edge = np.cos(self.half_angle)
        inside = np.clip((directions @ self.direction - edge) / ((1 - edge) * self.blend), 0, 1)
        return np.asarray(inside * inside * (3 - 2 * inside))


@dataclass(frozen=True)
class Panel:
    """A door, poster or skirting board. `low` and `high` are metres along its wall and above the floor."""

    surface: int
    low: Array
    high: Array
    reflectance: float


@dataclass(frozen=True)
class Window:
    """A uniformly emitting part of a wall, with the bounds of a `Panel`. It adds to the LAMPS channel."""

    surface: int
    low: Array
    high: Array
    radiance: float


@dataclass(frozen=True, kw_only=True)
class Interior(ABC):
    """`reflectance`, `gloss` and `roughness` have a value for each surface; open ends are black.

    Gloss scales a GGX lobe: 1 is ordinary paint (4% at normal incidence). Roughness is GGX's alpha.
    `lamps` has a row for each diffuse rectangle on the ceiling: x, y, size in x, size in y, radiance.
    """

    reflectance: Array
    gloss: Array
    roughness: Array
    lamps: Array
    spot: Spot | None = None
    panels: tuple[Panel, ...] = ()
    windows: tuple[Window, ...] = ()

    @property
    @abstractmethod
    def plan(self) -> FloorPlan:
        """Its walls must enclose the floor."""

    @property
    @abstractmethod
    def eye(self) -> Array:
        """The viewpoint for specular reflection."""

    @abstractmethod
    def grid(self, detail: float) -> Grid:
        """The lines that divide the surfaces into patches."""

    def get_reflectance(self, points: Array, surface: Array) -> Array:
        values: Array = self.reflectance[surface]
        for panel in self.panels:
            on_wall = np.flatnonzero(surface == panel.surface)
            coordinates = get_wall_coordinates(self.plan, panel.surface, points[on_wall])
            is_inside = ((coordinates >= panel.low) & (coordinates <= panel.high)).all(1)
            values[on_wall[is_inside]] = panel.reflectance
        return values
