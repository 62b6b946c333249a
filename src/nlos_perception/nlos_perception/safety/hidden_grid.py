"""The set of cells where a person could be now: it spreads at walking speed and shrinks where scans look."""

import math

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.safety.dynamics import PERSON_RADIUS_M
from nlos_perception.safety.grid_window import RESOLUTION_M, GridWindow, dilate_mask, spread_mask
from nlos_perception.safety.occupancy import LocalOccupancy

# Part of a person is in sight if their centre is this near to the area that it sweeps.
VISIBILITY_MARGIN_M = 0.2
# A person whose leg gave a return may have stepped out of sight this far from it.
MOVING_OBJECT_RADIUS_M = 0.6
# After a gap in which someone could walk further than this, the set is reset instead of spread.
MAX_SPREAD_M = 3.0
FLANK_MARGIN_M = VISIBILITY_MARGIN_M + RESOLUTION_M
LINE_OF_SIGHT_BEARINGS = np.linspace(-math.pi, math.pi, 241)


class HiddenGrid:
    """`is_hidden` masks the possible positions of the centre of a person whom no scan has hit."""

    def __init__(self, window: GridWindow) -> None:
        self.window = window
        self.is_hidden = self.is_passable = ~window.create_mask()
        self._pending_step_count, self._step_index = 0.0, 0

    def update_cells(self, occupancy: LocalOccupancy, is_excluded: Array, walked_m: float) -> None:
        """People have walked up to `walked_m` since the previous call. Nobody can be in `is_excluded`."""
        is_hidden = occupancy.window.move_layer(self.is_hidden, self.window, True)
        is_hidden[[0, -1]] = is_hidden[:, [0, -1]] = True
        # On this grid, a gap of 0.6 m is passable and one of 0.5 m is not.
        is_passable = ~(dilate_mask(occupancy.is_occupied, PERSON_RADIUS_M) | is_excluded)
        # What an obstacle covered is unknown once that obstacle is gone.
        is_hidden |= ~occupancy.window.move_layer(self.is_passable, self.window, True) & ~occupancy.is_free
        if occupancy.is_moving.any():
            is_hidden |= dilate_mask(occupancy.is_moving, MOVING_OBJECT_RADIUS_M)
        is_hidden = self._spread_cells(is_hidden & is_passable, is_passable, walked_m)
        # Swept cells that touch an obstacle are left out, or the margin would reach through a wall.
        is_open = occupancy.is_swept & ~dilate_mask(occupancy.is_occupied, RESOLUTION_M)
        self.is_hidden = is_hidden & ~dilate_mask(is_open, VISIBILITY_MARGIN_M)
        self.window, self.is_passable = occupancy.window, is_passable

    def _spread_cells(self, is_hidden: Array, is_passable: Array, walked_m: float) -> Array:
        if walked_m > MAX_SPREAD_M:
            return is_passable
        self._pending_step_count += walked_m / RESOLUTION_M
        step_count = max(math.ceil(self._pending_step_count), 0)
        is_hidden = spread_mask(is_hidden, is_passable, step_count, self._step_index)
        self._pending_step_count -= step_count
        self._step_index = (self._step_index + step_count) % 2
        return is_hidden


def find_unoccluded_flanks(occupancy: LocalOccupancy, position: Array, max_range_m: float) -> Array:
    """The cells outside every field of view that no known obstacle hides from the robot at `position`.

    People there are behind no edge and see the robot. So a narrow scan gives the limit that a full one would
    give among the same obstacles.
    """
    window = occupancy.window
    if occupancy.is_in_field_of_view.all():
        return window.create_mask()
    # Thickened, so that no ray slips between two cells of a wall.
    is_transparent = ~dilate_mask(occupancy.is_occupied, RESOLUTION_M)
    ranges_m = window.cast_rays(is_transparent, position, LINE_OF_SIGHT_BEARINGS, max_range_m)
    is_in_sight = dilate_mask(window.draw_fan(position, LINE_OF_SIGHT_BEARINGS, ranges_m), FLANK_MARGIN_M)
    return np.asarray(is_in_sight & ~occupancy.is_in_field_of_view)
