"""The obstacles and the free floor around the robot, accumulated from its scans."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.inputs.maps import FREE, OCCUPIED, UNKNOWN
from nlos_perception.inputs.robot_inputs import RangeScan
from nlos_perception.safety.grid_window import RESOLUTION_M, GridWindow, dilate_mask, erode_mask

# Doors open and furniture moves, so a cell that no scan confirms becomes unknown again. Outside a narrow
# field of view it must last until a slow robot has passed it.
MEMORY_S = 12.0
# Within this range, rays are dense enough to confirm a wall in every scan. What they do not confirm may have
# been a person who has stepped out of sight.
NEAR_RANGE_M, NEAR_MEMORY_S = 3.0, 0.15
# A return is a moving object, and no wall, if its cell was well inside the swept area this recently.
SETTLE_TIME_S, FREE_MARGIN_M = 2.0, 0.3
INTERIOR_MARGIN_M = 0.2
MIN_PASSABLE_GAP_M = 0.55
MIN_BODY_CELL_COUNT = 2
STANDSTILL_STEP_M = 0.002
FIELD_OF_VIEW_RAY_COUNT = 17
# A narrower run of masked rays is a dropout, and no border of the field of view.
MIN_MASKED_SECTOR_RAD = math.radians(3)
CIRCLE_BEARINGS = np.linspace(-math.pi, math.pi, FIELD_OF_VIEW_RAY_COUNT)


def get_scan_bearings(scan: RangeScan) -> Array:
    """In the odometry frame. A full circle is closed by repeating its first ray."""
    bearings = scan.sensor_pose[2] + scan.angles
    return np.append(bearings, bearings[0] + math.tau) if is_full_circle(scan) else np.asarray(bearings)


def is_full_circle(scan: RangeScan) -> bool:
    return bool(scan.angles[-1] - scan.angles[0] > math.tau - 2.5 * (scan.angles[1] - scan.angles[0]))


def find_view_sectors(scan: RangeScan) -> list[tuple[float, float]]:
    """The first and last bearing of each stretch of rays that are not masked."""
    bearings = get_scan_bearings(scan)
    if scan.is_masked is not None:
        bearings = bearings[~np.resize(scan.is_masked, len(bearings))]
    max_step = max(MIN_MASKED_SECTOR_RAD, 2.5 * (scan.angles[1] - scan.angles[0]))
    breaks = np.flatnonzero(np.diff(bearings) > max_step)
    return list(zip(bearings[np.append(0, breaks + 1)], bearings[np.append(breaks, -1)], strict=True))


def get_return_points(scan: RangeScan) -> Array:
    bearings, ranges_m = scan.sensor_pose[2] + scan.angles[scan.has_return], scan.ranges_m[scan.has_return]
    directions = np.column_stack([np.cos(bearings), np.sin(bearings)])
    return np.asarray(scan.sensor_pose[:2] + ranges_m[:, None] * directions)


def _bridge_gaps(points: Array) -> Array:
    """Add the midpoint of consecutive returns that nobody fits between, as on a wall at a grazing angle."""
    steps = np.diff(points, axis=0)
    is_narrow = np.square(steps).sum(1) < MIN_PASSABLE_GAP_M**2
    return np.vstack([points, (points[:-1] + steps / 2)[is_narrow]])


class LocalOccupancy:
    """Each public array is a mask over `window`, valid after `integrate_scans`."""

    def __init__(self, window: GridWindow) -> None:
        self.window = window
        # The age in seconds of each cell's last observation as free, as occupied, and as far from obstacles.
        self._free_age_s, self._hit_age_s, self._open_age_s = np.full(
            (3, window.size, window.size), np.inf, np.float32
        )
        self._origins: dict[str, Array] = {}
        self.is_free = self.is_occupied = self.is_moving = window.create_mask()
        self.is_swept = self.is_in_field_of_view = window.create_mask()

    def move_window(self, window: GridWindow) -> None:
        if window != self.window:
            self._free_age_s = window.move_layer(self._free_age_s, self.window, np.inf)
            self._hit_age_s = window.move_layer(self._hit_age_s, self.window, np.inf)
            self._open_age_s = window.move_layer(self._open_age_s, self.window, np.inf)
            self.window = window

    def integrate_scans(self, scans: Sequence[RangeScan], interval_s: float, footprint: Array) -> None:
        """`interval_s` has passed since the previous call; `footprint` masks the cells under the robot."""
        is_swept, is_hit, is_in_field_of_view = self._rasterize_scans(scans)
        origins = {scan.source: scan.sensor_pose[:2] for scan in scans}
        steps_m = [math.dist(origin, self._origins.get(source, origin)) for source, origin in origins.items()]
        self._origins, is_standing = origins, max(steps_m) < STANDSTILL_STEP_M
        # At a standstill the same rays would hit the same walls, and if odometry is stuck they are gone.
        is_near = is_in_field_of_view
        if not is_standing:
            radii_m = np.full_like(CIRCLE_BEARINGS, NEAR_RANGE_M)
            is_near = is_near & self.window.draw_fan(scans[0].sensor_pose[:2], CIRCLE_BEARINGS, radii_m)
        is_swept |= footprint
        self._free_age_s += interval_s
        self._open_age_s += interval_s
        # A parked robot must not forget the edge beside it.
        self._hit_age_s += np.where(is_in_field_of_view, interval_s, 0) if is_standing else interval_s
        self.is_moving = self._find_moving_returns(is_hit)
        # A ray that grazes a wall sweeps its cells too, so only the interior of the area removes obstacles.
        is_interior = erode_mask(is_swept, INTERIOR_MARGIN_M)
        is_unconfirmed = erode_mask(is_near, FREE_MARGIN_M) & (self._hit_age_s > NEAR_MEMORY_S)
        np.putmask(self._hit_age_s, is_interior | is_unconfirmed, np.inf)
        np.putmask(self._hit_age_s, is_hit & ~self.is_moving, 0)
        np.putmask(self._free_age_s, is_swept, 0)
        # Near the sensor, returns are precise enough for a narrower margin.
        is_open = is_near & erode_mask(is_swept, RESOLUTION_M) & ~dilate_mask(is_hit, INTERIOR_MARGIN_M)
        np.putmask(self._open_age_s, is_open | erode_mask(is_swept & ~is_hit, FREE_MARGIN_M), 0)
        self.is_occupied = self._hit_age_s < MEMORY_S
        self.is_free = (self._free_age_s < MEMORY_S) & ~self.is_occupied
        self.is_swept, self.is_in_field_of_view = is_swept, is_in_field_of_view

    def _find_moving_returns(self, is_hit: Array) -> Array:
        is_new = is_hit & (self._open_age_s < SETTLE_TIME_S)
        # Rays hit a table's leg only now and then, but it fills fewer cells than a person.
        is_body = cv2.boxFilter(is_new.view(np.uint8), -1, (5, 5), normalize=False) >= MIN_BODY_CELL_COUNT
        if not is_body.any():
            return is_body
        # The rest of a body that steps out of a shadow lies on cells that were never swept.
        return np.asarray(is_hit & dilate_mask(is_body, 0.2) & (self._hit_age_s > MEMORY_S))

    def _rasterize_scans(self, scans: Sequence[RangeScan]) -> tuple[Array, Array, Array]:
        window = self.window
        is_swept, is_hit, is_in_field_of_view = (window.create_mask() for _ in range(3))
        for scan in scans:
            origin, bearings = scan.sensor_pose[:2], get_scan_bearings(scan)
            ranges_m = np.resize(np.nan_to_num(scan.ranges_m, nan=0.0), len(bearings))
            is_swept |= window.draw_fan(origin, bearings, ranges_m)
            is_hit |= window.draw_points(_bridge_gaps(get_return_points(scan)))
            for sector in find_view_sectors(scan):
                limits = np.linspace(*sector, FIELD_OF_VIEW_RAY_COUNT)
                is_in_field_of_view |= window.draw_fan(origin, limits, np.full_like(limits, np.inf))
        return is_swept, is_hit, is_in_field_of_view


def encode_occupancy(is_free: Array, is_occupied: Array) -> Array:
    """The values of an `OccupancyGrid` message."""
    occupancy = np.full(is_free.shape, UNKNOWN, np.int8)
    occupancy[is_free], occupancy[is_occupied] = FREE, OCCUPIED
    return occupancy
