"""The detector of driving mode: graded evidence for each point of each occluded region, and its status."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.detection.decision import Measurement, StatusState, update_status
from nlos_perception.detection.driving.likelihood import WalkerLikelihood
from nlos_perception.detection.driving.occupancy import compute_log_odds
from nlos_perception.detection.driving.region_detector import RegionDetector, RegionInputs
from nlos_perception.detection.driving.walker_filter import WalkerEvidence, WalkerFilter
from nlos_perception.detection.driving.walkers import Walkers
from nlos_perception.detection.evidence import Evidence, Signal
from nlos_perception.detection.motion import Match
from nlos_perception.detection.status import Basis, Reason, Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import OccludedRegion
from nlos_perception.modes.setup import Setup
from nlos_perception.registration.clock import FrameClock

# With fewer cells, the nuisances cannot be told from a person at all.
MIN_CELL_COUNT = 12
# An edge that moves less than this is the same edge. One that holds nobody is forgotten after this time.
SAME_EDGE_DISTANCE_M, REGION_TIMEOUT_S = 0.9, 3.0
# A walker's signal fades as they pass between lamps, so a detection rules out `clear` around it for a while.
DETECTION_HOLD_S, DETECTION_HOLD_RADIUS_M = 1.5, 2.0
DROPPED_REGION_S = 0.6
CHANGE_IMAGE_SHAPE, CELL_RADIUS_PX = (24, 32), 3
DISPLAYED_NOISE_STD = 0.004


class DrivingDetector:
    def __init__(self, setup: Setup) -> None:
        self.thresholds = Thresholds.from_mode("map", setup.thresholds)
        self._clock, self._likelihood, self._filter = FrameClock(), WalkerLikelihood(), WalkerFilter()
        self._frame_state = StatusState(is_restarted=setup.was_occupied)
        self._region_detectors: list[RegionDetector] = []
        self._evidence: list[Evidence] = []

    def detect(self, observations: Sequence[CellObservation]) -> list[Evidence]:
        """Return one entry per region, the most urgent first, or a single one if there is no region."""
        (cells,) = observations
        if cells.is_repeat and self._evidence:
            return [replace(evidence, stamp=cells.stamp) for evidence in self._evidence]
        self._clock.advance(cells.stamp)
        # An infinite interval is a stamp that went back, which says nothing about the time that has passed.
        if self.thresholds.stop_timeout_s < self._clock.interval_s < math.inf:
            self._region_detectors.clear()
        detectors = self._match_regions(cells.regions)
        measurement = Measurement(self._clock.interval_s, _find_fault(cells))
        self._frame_state, status, reason = update_status(self._frame_state, measurement, self.thresholds)
        pose = cells.camera_pose
        common = Evidence(
            cells.stamp,
            status,
            reason,
            cells.fault_detail,
            basis=Basis.MOTION,
            signal=Signal(cells.thumbnail, cells.exposure),
            camera_pose=None
            if pose is None
            else np.array([*pose[:2, 3], math.atan2(pose[1, 2], pose[0, 2])]),
        )
        if measurement.fault or self._clock.has_gap:
            self._filter.clear()
        if measurement.fault:
            occupancies = [detector.report_fault(measurement, self.thresholds) for detector in detectors]
            self._evidence = [replace(common, hidden=occupancy) for occupancy in occupancies] or [common]
        else:
            self._evidence = self._test_regions(cells, detectors, common)
        self._evidence = self._report_dropped_regions(detectors, common) + self._evidence
        return self._evidence

    def _test_regions(
        self, cells: CellObservation, detectors: list[RegionDetector], common: Evidence
    ) -> list[Evidence]:
        assert cells.camera_pose is not None
        walkers = Walkers(cells.regions, cells.camera_pose[:3, 3], cells.baseline_s)
        frame = self._likelihood.evaluate_cells(cells, walkers, self._clock.time_s)
        totals = self._filter.add_measurement(walkers, frame.evidence, self._clock.step_s)
        # Index -1, of a point that is not tested, selects no evidence.
        padded = np.hstack([totals, np.zeros((len(totals), 1))])
        points = [WalkerEvidence(*padded[:, indices]) for indices in walkers.region_indices]
        log_odds = [
            compute_log_odds(region, evidence.log_ratios)
            for region, evidence in zip(cells.regions, points, strict=True)
        ]
        signal = common.signal._replace(change=_draw_change(cells, frame.match))
        results = []
        for index in sorted(range(len(detectors)), key=lambda index: -max(log_odds[index], 0)):
            was_detected = self._was_detected_near(cells.regions[index])
            inputs = RegionInputs(cells, walkers, frame, index, points[index], max(log_odds), was_detected)
            status, reason, occupancy = detectors[index].detect(inputs, self.thresholds)
            results.append(replace(common, status=status, reason=reason, signal=signal, hidden=occupancy))
        is_detected = max(log_odds) > self.thresholds.detect**2 / 2
        self._likelihood.learn_noise(cells, frame.match, self._clock.step_s, is_detected)
        return sorted(results, key=lambda evidence: evidence.status.priority)

    def _report_dropped_regions(self, detectors: list[RegionDetector], common: Evidence) -> list[Evidence]:
        """The geometry may drop a region for a moment, which must not end the warning of its person."""
        return [
            replace(common, status=Status.OBJECT, reason=Reason.HIDDEN, detail="", hidden=detector.warning)
            for detector in self._region_detectors
            if detector.warning
            and detector not in detectors
            and self._clock.time_s - detector.last_seen_s < DROPPED_REGION_S
        ]

    def _was_detected_near(self, region: OccludedRegion) -> bool:
        return any(
            self._clock.time_s - detector.last_detected_s < DETECTION_HOLD_S
            and detector.region.side == region.side
            and math.dist(detector.region.edge, region.edge) < DETECTION_HOLD_RADIUS_M
            for detector in self._region_detectors
        )

    def _match_regions(self, regions: Sequence[OccludedRegion]) -> list[RegionDetector]:
        """Match by edge, not by `region_id`, so that a held person outlasts a reset of the geometry."""
        time_s, matched, known = self._clock.time_s, [], []
        for detector in self._region_detectors:
            timeout_s = (
                self.thresholds.stop_timeout_s if detector.status_state.is_occupied else REGION_TIMEOUT_S
            )
            if time_s - detector.last_seen_s < timeout_s:
                known.append(detector)
        for region in regions:
            distances_m = {
                detector: math.dist(region.edge, detector.region.edge)
                for detector in known
                if detector.region.side == region.side
            }
            if min(distances_m.values(), default=math.inf) < SAME_EDGE_DISTANCE_M:
                known.remove(detector := min(distances_m, key=distances_m.__getitem__))
                detector.region, detector.last_seen_s = region, time_s
            else:
                state = StatusState(
                    is_restarted=self._frame_state.is_restarted,
                    since_restart_s=self._frame_state.since_restart_s,
                )
                detector = RegionDetector(region, state, self._clock)
            matched.append(detector)
        self._region_detectors = matched + known
        return matched


def _find_fault(cells: CellObservation) -> Reason:
    if cells.fault or cells.is_repeat:
        return cells.fault or Reason.TAKING_REFERENCE
    if not cells.regions:
        return Reason.NO_BLIND_SPOT
    return Reason.FAINT if len(cells.change) < MIN_CELL_COUNT else Reason.NONE


def _draw_change(cells: CellObservation, match: Match) -> Array:
    """A small image of the cells' changes, with noisy cells and a glossy floor scaled toward zero."""
    assert cells.normals is not None
    is_floor = cells.normals[:, 2] > 0
    floor_variance = np.square(match.change) @ is_floor / max(is_floor.sum(), 1)
    variances = match.covariance.cell_variance + is_floor * floor_variance
    changes = match.change / (1 + variances / DISPLAYED_NOISE_STD**2)
    centres = (cells.covariates["pixels"][:, ::-1] * CHANGE_IMAGE_SHAPE - 0.5).T.astype(np.float32)
    rows, columns = (np.arange(size, dtype=np.float32)[:, None] for size in CHANGE_IMAGE_SHAPE)
    squared_distances = np.square(rows - centres[0])[:, None] + np.square(columns - centres[1])
    is_covered = squared_distances.min(2) < CELL_RADIUS_PX**2
    return np.asarray(changes[squared_distances.argmin(2)] * is_covered, np.float32)
