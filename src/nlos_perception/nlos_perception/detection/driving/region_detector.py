"""Turns the walkers' evidence into the status and the occupancy of one occluded region."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import (
    Measurement,
    StatusState,
    Transition,
    get_detection_threshold,
    update_status,
)
from nlos_perception.detection.driving.likelihood import FrameLikelihood
from nlos_perception.detection.driving.occupancy import RegionOccupancy, compute_log_odds, compute_prior
from nlos_perception.detection.driving.visit import Visit
from nlos_perception.detection.driving.walker_filter import WalkerEvidence
from nlos_perception.detection.driving.walkers import Walkers
from nlos_perception.detection.status import Reason, Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import REGION_CELL_SIZE_M, OccludedRegion
from nlos_perception.registration.clock import FrameClock
from nlos_perception.tracking.walker import WalkerTrack, compute_time_to_exit

# `clear` is a claim about the points within this distance of the exit, weighted by a Gaussian of this width
# around the edge.
URGENT_DEPTH_M, URGENT_RADIUS_M = 1.0, 1.5
# The squared signal-to-noise ratio that a detection takes. People's contrast varies, so the detection
# probability is that of a Swerling I target.
DETECTION_ENERGY = 5.0
# `clear` and `is_motionless` need data that have cut the odds of a walker to this fraction.
MAX_MOTIONLESS_RATIO = 0.33
# In a room that is dim relative to the corridor, a person who is lit through the door has no contrast. These
# are the relative brightnesses for no contrast and for full contrast.
CONTRAST_BRIGHTNESS_RANGE = (0.3, 0.7)
# That brightness is measured on the strip of wall within this angle of the edge, and this far behind it.
STRIP_ANGLE_RAD, MIN_STRIP_DEPTH_M = 0.06, 0.5
# One person changes the light of all regions near them. Only those this close to the best are `object`.
MIN_RELATIVE_LOG_ODDS = 0.7
# A person has emerged if a scan sees them this near to the region, or this many pixels change sharply.
EMERGENCE_DISTANCE_M, MIN_IN_VIEW_PIXELS = 1.0, 30
# The templates are too coarse to localize a person more sharply than this log ratio would.
MAX_POSITION_LOG_RATIO = 8.0


class RegionInputs(NamedTuple):
    cells: CellObservation
    walkers: Walkers
    frame: FrameLikelihood
    region_index: int  # of this region in `cells.regions`
    points: WalkerEvidence  # for each point of this region
    best_log_odds: float  # of all regions
    was_detected_nearby: bool  # here or in an adjacent region, so recently that the person cannot have left


class RegionDetector:
    """Lives as long as its edge is tracked, or a person is held behind it."""

    def __init__(self, region: OccludedRegion, status_state: StatusState, clock: FrameClock) -> None:
        self.region, self.status_state, self.last_seen_s = region, status_state, clock.time_s
        self._clock, self.last_detected_s = clock, -math.inf
        self.warning: RegionOccupancy | None = None  # the last result, if its status was `object`
        self._track: WalkerTrack | None = None
        self._visit, self._relative_brightness = Visit(), math.inf

    def report_fault(self, measurement: Measurement, thresholds: Thresholds) -> RegionOccupancy:
        self.status_state = update_status(self.status_state, measurement, thresholds).state
        zeros = np.zeros(len(self.region.points))
        return RegionOccupancy(self.region, zeros, zeros, zeros > 0)

    def detect(self, inputs: RegionInputs, thresholds: Thresholds) -> tuple[Status, Reason, RegionOccupancy]:
        region, cells, (log_ratios, information) = self.region, inputs.cells, inputs.points
        assert cells.normals is not None
        wall_weights = (
            inputs.frame.openings[inputs.region_index]
            * cells.covariates["pixel_count"]
            * (cells.normals[:, 2] == 0)
        )
        contrast = thresholds.min_person_contrast * self._estimate_contrast_factor(cells, wall_weights)
        probabilities = np.exp(-DETECTION_ENERGY / (1 + information * contrast**2))
        is_urgent = region.exit_distances_m <= max(URGENT_DEPTH_M, region.exit_distances_m.min())
        urgency = (
            is_urgent * np.exp(-0.5 * np.square(region.points - region.edge).sum(1) / URGENT_RADIUS_M**2)
            + 1e-12
        )
        urgency /= urgency.sum()

        log_odds = compute_log_odds(region, log_ratios)
        score = math.sqrt(2 * max(log_odds, 0))
        is_detected = score > get_detection_threshold(self.status_state, thresholds)
        is_best = log_odds >= MIN_RELATIVE_LOG_ODDS * inputs.best_log_odds
        is_excluded = urgency @ np.exp(log_ratios) < MAX_MOTIONLESS_RATIO and not inputs.was_detected_nearby
        is_sharp = np.abs(inputs.frame.outlier_changes) > thresholds.in_view_change
        is_in_view = bool(wall_weights @ is_sharp > MIN_IN_VIEW_PIXELS)
        offsets = cells.covariates["moving_objects"][:, None] - region.points[is_urgent]
        self._visit.has_emerged |= is_in_view or bool(
            (np.square(offsets).sum(2) < EMERGENCE_DISTANCE_M**2).any()
        )
        measurement = Measurement(
            self._clock.interval_s,
            score=score,
            detection_probability=float(urgency @ probabilities),
            is_moving=score > thresholds.detect,
            is_in_view=is_in_view,
            ambiguity=Reason.NONE if (is_best if is_detected else is_excluded) else Reason.UNSURE,
            transition=self._update_visit(inputs, log_odds, is_best and score > thresholds.suspect),
        )
        self.status_state, status, reason = update_status(self.status_state, measurement, thresholds)
        if is_detected and is_best:
            self.last_detected_s = self._clock.time_s

        # Points can be proven motionless even if too few are for the region to be clear.
        is_quiet = status == Status.CLEAR or reason in (Reason.FAINT, Reason.UNSURE)
        is_quiet &= log_odds < 0 and not (self.status_state.is_restarted or inputs.was_detected_nearby)
        is_detectable = probabilities >= thresholds.min_detection_probability
        is_motionless = is_quiet & is_detectable & (log_ratios < math.log(MAX_MOTIONLESS_RATIO))
        occupancy = RegionOccupancy(region, log_ratios, probabilities, is_motionless)
        self.warning = self._track_walker(inputs, occupancy, is_detected) if status == Status.OBJECT else None
        return status, reason, self.warning or occupancy

    def _estimate_contrast_factor(self, cells: CellObservation, wall_weights: Array) -> float:
        """From the brightness of the hidden side as last seen, relative to the walls at the opening."""
        assert cells.camera_pose is not None
        position, sightlines = cells.camera_pose[:2, 3], cells.covariates["sightlines"]
        (edge_x, edge_y), (x, y) = self.region.edge - position, (sightlines[:, :2] - position).T
        angles = self.region.side * np.arctan2(x * edge_y - y * edge_x, x * edge_x + y * edge_y)
        is_behind = np.hypot(x, y) > math.hypot(edge_x, edge_y) + MIN_STRIP_DEPTH_M
        strip = np.sort(sightlines[is_behind & (angles > 0) & (angles < STRIP_ANGLE_RAD), 2])
        if len(strip) and wall_weights.any():
            wall_level = wall_weights @ cells.log_intensity / wall_weights.sum()
            self._relative_brightness = math.exp(strip[len(strip) // 4] - wall_level)
        return float(np.interp(self._relative_brightness, CONTRAST_BRIGHTNESS_RANGE, [0, 1]))

    def _update_visit(self, inputs: RegionInputs, log_odds: float, is_moving: bool) -> Transition:
        if is_moving:
            self._visit.add_motion(
                log_odds, inputs.frame.openings[inputs.region_index], inputs.frame.match, self._clock.step_s
            )
        transition = self._visit.get_transition(is_moving)
        if not is_moving and (transition == Transition.DEPARTURE or not self.status_state.is_occupied):
            self._visit = Visit()
        return transition

    def _track_walker(
        self, inputs: RegionInputs, occupancy: RegionOccupancy, is_detected: bool
    ) -> RegionOccupancy:
        """A person who is held but not detected keeps their last position."""
        time_s = self._clock.time_s
        if self._track is None or (is_detected and not self._track.is_current(time_s)):
            self._track = WalkerTrack(self.region.region_id, time_s, *_estimate_position(inputs))
        elif is_detected:
            self._track.add_measurement(time_s, *_estimate_position(inputs))
        return replace(
            occupancy, track=self._track.track, due=compute_time_to_exit(self.region, self._track.track)
        )


def _estimate_position(inputs: RegionInputs) -> tuple[Array, Array]:
    """Return the posterior mean and covariance of a walker's position, from the present frame alone."""
    region, indices = (
        inputs.cells.regions[inputs.region_index],
        inputs.walkers.region_indices[inputs.region_index],
    )
    log_ratios = np.where(indices >= 0, inputs.frame.log_ratios[indices], 0)
    positions = np.where(indices[:, None] >= 0, inputs.walkers.positions[indices], region.points)
    temperature = max(log_ratios.max() / MAX_POSITION_LOG_RATIO, 1)
    weights = compute_prior(region) * np.exp((log_ratios - log_ratios.max()) / temperature)
    weights /= weights.sum()
    offsets = positions - weights @ positions
    return weights @ positions, (offsets.T * weights) @ offsets + REGION_CELL_SIZE_M**2 * np.eye(2)
