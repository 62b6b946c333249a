"""The injection test: how early the detector finds rendered walkers in a recording with nobody in it.

Each trial forks the detector when its walker starts, so only the walker separates it from the baseline.
"""

import copy
import math
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from nlos_perception.corner.detection import Detection
from nlos_perception.corner.detector import Detector
from nlos_perception.detection.status import Status
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.floor_plan.scene_geometry import OccludedRegion
from nlos_perception.geometry.planar import transform_points
from nlos_perception.inputs.recording import Frame
from nlos_training.evaluation.detections import Replay, detect_frames
from nlos_training.evaluation.scores import TIMELY_LEAD_S, compute_lead_time, summarize_lead_times
from nlos_training.simulate.injection import Opening, WalkerLight, apply_gain
from nlos_training.simulate.walkers import Trajectory, Walker

# Two regions on the same side with edges this close together, and seen within this time, are one opening.
SAME_OPENING_DISTANCE_M, SAME_OPENING_TIME_S = 1.0, 10.0
# A region's points are taken from the last frame in which its edge was at least this far away.
MIN_EDGE_DISTANCE_M = 2.0
# An opening counts as `clear` if it had that status in most frames of this time before the walker is seen.
CLEAR_WINDOW_S = 1.0
SAFE_STATUSES = (Status.CLEAR, Status.INACTIVE)


class Trial:
    """One walker, with a copy of the detector."""

    def __init__(self, opening: Opening, plan: FloorPlan, walker: Walker, detector: Detector) -> None:
        self.opening, self.walker, self._plan, self._detector = opening, walker, plan, copy.deepcopy(detector)
        self._rng = np.random.default_rng(walker.outfit)
        self._light: WalkerLight | None = None
        self._times_s, self._is_warning, self._was_clear = list[float](), list[bool](), list[bool]()
        self._peak_change, self._last_status = 0.0, Status.BLIND

    def process_frame(self, frame: Frame, time_s: float, baseline: Detection) -> None:
        """`baseline` is the detection on the unmodified `frame`. Its own warnings are not credited."""
        if frame.has_image and frame.camera_pose and frame.intrinsics:
            self._light = self._light or WalkerLight(self._plan, self.walker, frame.intrinsics)
            gain = self._light.render_gain(frame.camera_pose.odometry, time_s)
            self._peak_change = max(self._peak_change, float(np.quantile(np.abs(gain - 1), 0.99)))
            frame = replace(frame, image=apply_gain(frame.image, gain, self._rng))
        self._last_status = self._detector.process_frame(frame).status
        self._times_s.append(time_s)
        self._is_warning.append(self._last_status == Status.OBJECT and baseline.status != Status.OBJECT)
        if time_s >= self.walker.sight_s - CLEAR_WINDOW_S:
            region = self.opening.region
            legs = [leg for leg in baseline.legs if leg.hidden and _is_same_edge(leg.hidden.spot, region)]
            is_clear = bool(legs) and all(leg.status == Status.CLEAR for leg in legs)
            self._was_clear.append(is_clear or baseline.status in SAFE_STATUSES)

    def get_result(self) -> dict[str, Any]:
        edge, map_from_odometry = self.opening.region.edge, self.opening.geometry.map_from_odometry
        x, y = edge if map_from_odometry is None else transform_points(map_from_odometry, edge)
        times_s = np.array([*self._times_s, self.walker.sight_s])
        return {
            "x": x,
            "y": y,
            "sight_s": self.walker.sight_s,
            "hidden_s": self.walker.sight_s - self.walker.start_s,
            "peak_change": self._peak_change,
            "lead_s": compute_lead_time(times_s, np.array(self._is_warning), len(self._times_s)),
            "was_clear": 2 * sum(self._was_clear) > len(self._was_clear),
            "missed_as_clear": self._last_status in SAFE_STATUSES,
        }


def run_injection_test(replay: Replay, walker_count: int, seed: int) -> dict[str, Any]:
    """Inject up to `walker_count` walkers at each opening, each in a trial of its own."""
    detector, recording = replay.open()
    if not (replay.use_camera and recording.has_range_sensor and recording.intrinsics):
        raise NlosError(f"{recording.name}: injection needs images with camera_info, TF, and a scan or depth")
    openings, trajectory, first_stamp = _find_openings(replay)
    rng, planned = np.random.default_rng(seed), []
    for opening in openings:
        plan = opening.build_plan(trajectory)
        walkers = (opening.plan_walker(plan, trajectory, rng) for _ in range(walker_count))
        planned += [(opening, plan, walker) for walker in walkers if walker]
    if not planned:
        raise NlosError(
            f"{recording.name}: nobody can approach unseen at any of its {len(openings)} openings"
        )
    pending = deque(sorted(planned, key=lambda entry: entry[2].start_s))
    trials, results, warning_frames = list[Trial](), [], 0
    for frame, baseline in detect_frames(detector, recording):
        time_s = (frame.stamp - first_stamp) / 1e9
        warning_frames += baseline.status == Status.OBJECT
        results += [trial.get_result() for trial in trials if time_s >= trial.walker.sight_s]
        trials = [trial for trial in trials if time_s < trial.walker.sight_s]
        for trial in trials:
            trial.process_frame(frame, time_s, baseline)
        while pending and pending[0][2].start_s <= time_s:
            trials.append(Trial(*pending.popleft(), detector))
    return {
        "openings": len(openings),
        "openings_with_walkers": len({id(opening) for opening, _, _ in planned}),
        "frames": recording.read_count,
        "baseline_warning_frames": warning_frames,
        "all": _summarize_results(results),
        "where_clear": _summarize_results([result for result in results if result["was_clear"]]),
        "walkers": results,
    }


def describe_injection(results: dict[str, Any]) -> str:
    lines = [
        "Walkers fit at {openings_with_walkers} of {openings} openings. Without them, "
        "{baseline_warning_frames} of {frames} frames had the status object.".format(**results)
    ]
    for title, summary in (
        ("All walkers", results["all"]),
        ("Where it had said clear", results["where_clear"]),
    ):
        line = f"{title}: {summary['before_arrival']} of {summary['count']} found before they came into sight"
        if summary["count"]:
            line += (
                f", {summary['in_time']} at least {TIMELY_LEAD_S:g} s ahead; median lead "
                f"{summary['median_lead_s']:.1f} s; {summary['missed_as_clear']} missed as clear; "
                f"median light change {summary['median_peak_change']:.1%}"
            )
        lines.append(f"{line}.")
    return "\n".join(lines)


def _summarize_results(results: list[dict[str, Any]]) -> dict[str, Any]:
    return summarize_lead_times([result["lead_s"] for result in results]) | {
        "missed_as_clear": sum(result["missed_as_clear"] for result in results),
        "median_peak_change": np.median([result["peak_change"] for result in results]) if results else None,
    }


def _is_same_edge(region: OccludedRegion, other: OccludedRegion) -> bool:
    return region.side == other.side and math.dist(region.edge, other.edge) <= SAME_OPENING_DISTANCE_M


def _find_openings(replay: Replay) -> tuple[list[Opening], Trajectory, int]:
    """A pass with geometry alone. Also returns the camera's trajectory, and the stamp of its time 0."""
    detector = Detector(replay.loaded_model, replace(replay.setup, use_camera=False), replay.dynamics, True)
    openings, times_s, points, first_stamp = list[Opening](), list[float](), [], 0
    for frame, detection in detect_frames(detector, replay.open()[1]):
        if not (detection.geometry and frame.camera_pose):
            continue
        first_stamp = first_stamp if times_s else frame.stamp
        time_s = (frame.stamp - first_stamp) / 1e9
        if times_s and time_s <= times_s[-1]:
            continue
        times_s.append(time_s)
        points.append(frame.camera_pose.odometry[:2, 3])
        geometry = replace(detection.geometry, occupancy=detection.geometry.occupancy.copy())
        for region in geometry.regions:
            is_far = math.dist(region.edge, points[-1]) >= MIN_EDGE_DISTANCE_M
            for index, known in enumerate(openings):
                if time_s - known.time_s <= SAME_OPENING_TIME_S and _is_same_edge(known.region, region):
                    openings[index] = Opening(region if is_far else known.region, geometry, time_s)
                    break
            else:
                openings.append(Opening(region, geometry, time_s))
    return openings, Trajectory(np.array(times_s), np.array(points)), first_stamp
