"""Combines the robot's geometry with the evidence of any number of cameras into a status and a limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Basis, Fault, Reason, Status
from nlos_perception.detection.thresholds import Thresholds
from nlos_perception.floor_plan.scene_geometry import OccludedRegion, SceneGeometry
from nlos_perception.geometry.planar import compose_poses, invert_planar_pose, transform_points
from nlos_perception.inputs.maps import FREE
from nlos_perception.inputs.robot_inputs import RobotInputs
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.regions import SAME_EDGE_DISTANCE_M
from nlos_perception.safety.scan_checks import MAX_CLOCK_SKEW_S
from nlos_perception.safety.scene_mapper import SceneMapper
from nlos_perception.safety.site_grid import SiteHazards, build_site_grid
from nlos_perception.safety.speed_limit import EVIDENCE_TIMEOUT_S, ClearedArea, LimitSmoother
from nlos_perception.tracking.tracker import Track
from nlos_perception.trained.building import Building
from nlos_perception.trained.model import Model

POSE_THRESHOLDS = ("max_pose_age_s", "max_position_std_m", "max_heading_std_rad")
# A region sets the status from this much nearer than the camera begins to watch it.
WARM_UP_DISTANCE_M = 0.5
# A clock that goes back by more than this has been reset, as by a looping bag.
CLOCK_RESET_S = 3.0
# With these reasons the image was registered, so it confirms the pose and the map.
REGISTERED_REASONS = (Reason.FAINT, Reason.UNSURE, Reason.IN_VIEW, Reason.RESTARTED, Reason.UNWATCHED)
# A map alone is confirmed only for travel within this angle of the camera's axis.
MAX_UNSEEN_TRAVEL_RAD = math.radians(75)


class SpeedLimit(NamedTuple):
    """In m/s."""

    limit: float
    geometry_limit: float  # what `limit` would be if no camera had proved anything


@dataclass(frozen=True)
class _CameraReport:
    stamp: int
    evidence: Sequence[Evidence]
    tracks: Sequence[Track]
    cleared_areas: Sequence[ClearedArea]


class SafetyMonitor:
    """Geometry sets the limit, and fresh evidence may raise it. `now` is in ns, on the stamps' clock."""

    def __init__(
        self,
        model: Building | Sequence[Model] = (),
        setup: Setup | None = None,
        dynamics: Dynamics | None = None,
    ) -> None:
        self._setup, self.dynamics = setup or Setup(), dynamics or Dynamics()
        self._building = model if isinstance(model, Building) else None
        self._sites: Sequence[Model] = () if isinstance(model, Building) else model
        self._site_hazards = [SiteHazards(site) for site in self._sites]
        # Only those on the pose apply here; the camera stages validate the rest against their mode.
        pose_thresholds = {
            name: value for name, value in self._setup.thresholds.items() if name in POSE_THRESHOLDS
        }
        self.thresholds = Thresholds.from_mode("map", pose_thresholds)
        self._now = 0
        self._reset()

    @property
    def has_geometry_source(self) -> bool:
        """Whether there is a range sensor or a map model, whether or not it works now."""
        return self.mapper.has_range_sensor or self._building is not None

    def add_inputs(self, inputs: RobotInputs | None, now: int) -> None:
        if now < self._now - CLOCK_RESET_S * 1e9:
            self._reset()
        self._now, self.mapper.dynamics = max(now, self._now), self.dynamics
        if inputs:
            self.mapper.update_scene(inputs, self._now)

    def update_geometry(self, inputs: RobotInputs | None, now: int) -> SceneGeometry | None:
        """`add_inputs`, and then the geometry for the camera pipeline, unless it has a fault."""
        self.add_inputs(inputs, now)
        return None if self._sites or self.mapper.find_fault(self._now) else self.mapper.build_geometry()

    def add_evidence(
        self, evidence: Sequence[Evidence], tracks: Sequence[Track] = (), camera: str = ""
    ) -> None:
        """`evidence` is all that `camera` has found in one image, and `tracks` belong to its first entry."""
        evidence = [self._reject_unexplored_region(entry) for entry in evidence]
        stamp, previous = evidence[0].stamp, self._reports.get(camera)
        # An older image must not replace a newer one, unless that one's stamp was wrong.
        if previous and stamp < previous.stamp and self._is_fresh(previous, self._now):
            if all(entry.status in (Status.CLEAR, Status.INACTIVE) for entry in evidence):
                return
            stamp = previous.stamp
        self._reports[camera] = _CameraReport(stamp, evidence, tracks, self._build_cleared_areas(evidence))

    def compute_limit(self, now: int) -> SpeedLimit:
        self.add_inputs(None, now)
        limits = self._compute_raw_limits(self._now)
        smoothed = (
            smoother.smooth_limit(limit, self._now, self.dynamics)
            for smoother, limit in zip(self._smoothers, limits, strict=True)
        )
        return SpeedLimit(*smoothed)

    def summarize_evidence(self, now: int) -> list[Evidence]:
        """What stands at the time `now`, the most urgent first. The first entry gives the status."""
        evidence = [entry for report in self._get_fresh_reports(now) for entry in report.evidence]
        if self._sites or not self.has_geometry_source:
            evidence = evidence or [self._describe_missing_evidence(now)]
        elif fault := self._find_geometry_fault(now):
            objects = [entry for entry in evidence if entry.status == Status.OBJECT]
            evidence = [*objects, _create_blind_evidence(now, fault)]
        else:
            evidence = self._match_regions(evidence, now)
        return sorted(evidence, key=lambda entry: entry.status.priority)

    def _reset(self) -> None:
        self.mapper = SceneMapper(self.dynamics, self.thresholds, self._building)
        self._smoothers = LimitSmoother(), LimitSmoother()
        self._reports: dict[str, _CameraReport] = {}
        self._now = 0

    def _is_fresh(self, report: _CameraReport, now: int) -> bool:
        return -MAX_CLOCK_SKEW_S <= (now - report.stamp) / 1e9 <= EVIDENCE_TIMEOUT_S

    def _get_fresh_reports(self, now: int) -> list[_CameraReport]:
        return [report for report in self._reports.values() if self._is_fresh(report, now)]

    def _compute_raw_limits(self, now: int) -> tuple[float, float]:
        dynamics, reports = self.dynamics, self._get_fresh_reports(now)
        if self._sites and not self.has_geometry_source:
            return self._compute_site_limits(reports)
        if self._find_geometry_fault(now):
            return dynamics.min_speed, dynamics.min_speed
        mapper, areas = self.mapper, [area for report in reports for area in report.cleared_areas]
        return mapper.hazards.compute_limits(mapper.robot, mapper.oldest_scan_stamp, now, areas)

    def _compute_site_limits(self, reports: Sequence[_CameraReport]) -> tuple[float, float]:
        distances_m = np.full(2, math.inf if reports else 0.0)
        for report in reports:
            for index, entry in enumerate(report.evidence):
                if entry.status != Status.INACTIVE:
                    hazards, tracks = self._site_hazards[entry.corner_index], () if index else report.tracks
                    distances_m = np.minimum(distances_m, hazards.compute_distances(entry, tracks))
        limit, geometry_limit = map(self.dynamics.compute_safe_speed, distances_m.tolist())
        return limit, min(geometry_limit, limit)

    def _find_geometry_fault(self, now: int) -> Fault | None:
        if fault := self.mapper.find_fault(now):
            return fault
        if not self.mapper.is_path_observed:
            return Fault(Reason.UNWATCHED, "no range sensor faces the direction of travel")
        if self.mapper.has_range_sensor:
            return None
        # A map stands in for a scan only while an image confirms it, in the direction of travel.
        evidence = [entry for report in self._get_fresh_reports(now) for entry in report.evidence]
        registered = [e for e in evidence if e.status != Status.BLIND or e.reason in REGISTERED_REASONS]
        if not registered:
            cause = evidence[0] if evidence else self._describe_missing_evidence(now)
            return Fault(cause.reason, cause.detail)
        headings = (
            self.mapper.robot.pose[2] if e.camera_pose is None else e.camera_pose[2] for e in registered
        )
        angle = min(
            abs(math.remainder(heading - self.mapper.travel_heading, math.tau)) for heading in headings
        )
        if angle > MAX_UNSEEN_TRAVEL_RAD:
            return Fault(Reason.UNWATCHED, "no camera or range sensor faces the direction of travel")
        return None

    def _match_regions(self, evidence: Sequence[Evidence], now: int) -> list[Evidence]:
        """The best evidence on each region that is near enough to count, and every object."""
        mapper = self.mapper
        matched = [entry for entry in evidence if entry.status == Status.OBJECT]
        for region in mapper.build_geometry().regions:
            if math.dist(region.edge, mapper.robot.pose[:2]) > mapper.view_range_m - WARM_UP_DISTANCE_M:
                continue
            candidates = [entry for entry in evidence if _describes_region(entry, region)]
            if not any(entry.status == Status.OBJECT for entry in candidates):
                clear = [entry for entry in candidates if entry.status == Status.CLEAR]
                matched.append(next(iter(clear + candidates), None) or self._describe_region(evidence, now))
        if not matched and (mapper.hazards.distances_m < self.dynamics.required_distance_m).any():
            return [_create_blind_evidence(now, Fault(Reason.UNWATCHED))]
        return matched or [Evidence(now, Status.INACTIVE, Reason.NO_BLIND_SPOT, basis=Basis.MOTION)]

    def _describe_region(self, evidence: Sequence[Evidence], now: int) -> Evidence:
        """For a region that no camera has reported on."""
        if not evidence:
            return self._describe_missing_evidence(now)
        faults = (entry for entry in evidence if entry.status == Status.BLIND and not entry.hidden)
        return next(faults, None) or _create_blind_evidence(now, Fault(Reason.UNWATCHED))

    def _describe_missing_evidence(self, now: int) -> Evidence:
        if not self._setup.use_camera:
            fault = Fault(Reason.CAMERA_DISABLED) if self.has_geometry_source else Fault(Reason.NO_RANGE_DATA)
            return _create_blind_evidence(now, fault)
        newest = max((report.stamp for report in self._reports.values()), default=None)
        detail = "" if newest is None else f"the last image is stamped {(newest - now) / 1e9:+.2f} s from now"
        return _create_blind_evidence(now, Fault(Reason.STALE, detail))

    def _reject_unexplored_region(self, evidence: Evidence) -> Evidence:
        """With a map alone, the surfaces around unexplored floor are unknown, so nothing is proved there."""
        hidden = evidence.hidden
        if not hidden or evidence.status == Status.OBJECT or not self.mapper.is_unexplored(hidden.spot):
            return evidence
        hidden = replace(hidden, is_motionless=np.zeros_like(hidden.is_motionless))
        if evidence.status == Status.BLIND and evidence.reason not in REGISTERED_REASONS:
            return replace(evidence, hidden=hidden)
        detail = "it is unexplored in the map"
        return replace(evidence, status=Status.BLIND, reason=Reason.UNWATCHED, detail=detail, hidden=hidden)

    def _build_cleared_areas(self, evidence: Sequence[Evidence]) -> list[ClearedArea]:
        if self._sites:
            return [area for entry in evidence if (area := self._build_site_area(entry))]
        regions = [entry.hidden for entry in evidence if entry.hidden]
        if not regions:
            return []
        points = np.vstack([region.spot.points for region in regions])
        is_motionless = np.concatenate([region.is_motionless for region in regions])
        return [ClearedArea(evidence[0].stamp, points[is_motionless], points[~is_motionless])]

    def _build_site_area(self, evidence: Evidence) -> ClearedArea | None:
        """A site's free cells in the odometry frame, which takes `corner_pose` and a map frame in TF."""
        if (
            evidence.status != Status.CLEAR
            or not self._setup.corner_pose
            or self.mapper.find_fault(self._now)
        ):
            return None
        if (map_from_odometry := self.mapper.robot.map_from_odometry) is None:
            return None
        model, corner_pose = (
            self._sites[evidence.corner_index],
            self._setup.get_corner_pose(evidence.corner_index),
        )
        odometry_from_site = compose_poses(invert_planar_pose(map_from_odometry), corner_pose)
        points = transform_points(odometry_from_site, model.coverage.centres)
        solid_points = transform_points(
            odometry_from_site, self._site_hazards[evidence.corner_index].solid_points
        )
        is_free = build_site_grid(model, evidence) == FREE
        return ClearedArea(
            evidence.stamp,
            np.vstack([points[is_free], solid_points]),
            points[~is_free],
            evidence.basis == Basis.PRESENCE,
        )


def _describes_region(evidence: Evidence, region: OccludedRegion) -> bool:
    spot = evidence.hidden.spot if evidence.hidden else None
    return bool(
        spot and spot.side == region.side and math.dist(spot.edge, region.edge) <= SAME_EDGE_DISTANCE_M
    )


def _create_blind_evidence(stamp: int, fault: Fault) -> Evidence:
    return Evidence(stamp, Status.BLIND, fault.reason, fault.detail)
