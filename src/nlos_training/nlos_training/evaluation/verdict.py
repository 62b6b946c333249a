"""The operational summary of a recording: warnings, false slowdowns, blind time and travel time."""

from collections import defaultdict
from typing import Any

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.detection.status import Reason, Status
from nlos_perception.safety.dynamics import Dynamics
from nlos_training.evaluation.events import Event
from nlos_training.evaluation.scores import (
    MAX_FRAME_GAP_S,
    TIMELY_LEAD_S,
    DetectionTable,
    compute_lead_time,
    summarize_lead_times,
)
from nlos_training.evaluation.time_loss import PASS_LENGTH_M, compute_time_loss
from nlos_training.evaluation.truth import Truth

# A gap between frames of this length is a pause of the recorder; a shorter one is a stalled camera.
RECORDER_PAUSE_S = 60.0
# A shorter warning ends before a robot has slowed.
MIN_WARNING_FRAMES = 3
# An hourly rate is extrapolated only from at least this much time.
MIN_RATE_DURATION_S = 600.0

type Verdict = dict[str, Any]


def compute_verdict(
    table: DetectionTable, events: list[Event], truth: Truth | None, dynamics: Dynamics
) -> Verdict:
    gaps_s = np.append(np.diff(table.times_s), 0)
    period_s = float(np.median(gaps_s))
    is_continuous = (gaps_s >= 0) & (gaps_s <= max(MAX_FRAME_GAP_S, 3 * period_s))
    durations_s = np.where(is_continuous & (gaps_s > 0), gaps_s, period_s)
    stalled_s = float(gaps_s[~is_continuous & (gaps_s > 0) & (gaps_s < RECORDER_PAUSE_S)].sum())
    total_s = float(durations_s.sum()) + stalled_s

    blind_s = defaultdict(float, {Reason.STALE.keyword: stalled_s})
    for index in np.flatnonzero(table.status == Status.BLIND):
        blind_s[str(table.reason[index])] += float(durations_s[index])
    warnings = [
        event
        for event in events
        if event.status == Status.OBJECT and event.last_index - event.first_index + 1 >= MIN_WARNING_FRAMES
    ]
    verdict: Verdict = {
        "seconds": total_s,
        "warnings": len(warnings),
        "warnings_per_hour": _compute_hourly_rate(len(warnings), total_s),
        "blind_seconds": {key: value for key, value in sorted(blind_s.items(), key=lambda i: -i[1]) if value},
        "time": compute_time_loss(table, dynamics, durations_s, is_continuous),
    }
    if truth is None:
        leads_s = [event.in_view_s - event.start_s for event in warnings if event.in_view_s is not None]
        return verdict | {"people": summarize_lead_times(leads_s)}
    arrivals = [_find_arrival(table, truth, frames) for frames in _split_encounters(truth, is_continuous)]
    leads_s = [compute_lead_time(table.times_s, table.status == Status.OBJECT, index) for index in arrivals]
    verdict["people"] = summarize_lead_times(leads_s)
    if empty_s := float(durations_s[(truth.scored > 0) & (truth.status == Status.CLEAR)].sum()):
        count = sum(is_false_warning(event, table, truth) for event in warnings)
        rate = _compute_hourly_rate(count, empty_s)
        verdict["false_slowdowns"] = {"count": count, "empty_seconds": empty_s, "per_hour": rate}
    return verdict


def is_false_warning(event: Event, table: DetectionTable, truth: Truth) -> bool:
    """Whether it covers MIN_WARNING_FRAMES scored empty frames and no hidden person."""
    frames = slice(event.first_index, event.last_index + 1)
    is_empty = (truth.status[frames] == Status.CLEAR) & (truth.scored[frames] > 0)
    false_count = (is_empty & (table.status[frames] == Status.OBJECT)).sum()
    is_warning = event.status == Status.OBJECT
    return bool(
        is_warning and false_count >= MIN_WARNING_FRAMES and Status.OBJECT not in truth.status[frames]
    )


def describe_verdict(verdict: Verdict, has_truth: bool) -> dict[str, tuple[str, str]]:
    """For each heading, a figure and its explanation."""
    people, blind_s, lines = verdict["people"], verdict["blind_seconds"], {}
    if has_truth:
        late_count = people["before_arrival"] - people["in_time"]
        lines["People warned of"] = (
            f"{people['in_time']} of {people['count']}",
            f"At least {TIMELY_LEAD_S:g} s ahead. Another {late_count} had a later warning.",
        )
    else:
        lines["Warnings"] = (
            str(verdict["warnings"]),
            f"In {_format_duration(verdict['seconds'])}{_format_rate(verdict['warnings_per_hour'])}. Someone "
            f"came into view in {people['count']} of them, in {people['in_time']} at least "
            f"{TIMELY_LEAD_S:g} s later. Without a truth, only the images show which were false.",
        )
    if people["count"]:
        arrival = "came into sight, or else came nearest" if has_truth else "came into view"
        lines["Warning time"] = f"{people['median_lead_s']:.1f} s", f"The median, until the person {arrival}."
    if false := verdict.get("false_slowdowns"):
        duration, rate = _format_duration(false["empty_seconds"]), _format_rate(false["per_hour"])
        lines["False slowdowns"] = str(false["count"]), f"In {duration} with nobody there{rate}."
    causes = ", ".join(f"{reason} {_format_duration(seconds)}" for reason, seconds in blind_s.items())
    lines["Time blind"] = (
        f"{sum(blind_s.values()) / (verdict['seconds'] or 1):.0%}",
        f"Of {_format_duration(verdict['seconds'])}" + (f": {causes}." if causes else "."),
    )
    if time := verdict["time"]:
        distance = f"these {time['metres']:.0f} m" if time["metres"] else f"one pass of {PASS_LENGTH_M:g} m"
        for title, key, baseline in (
            ("Time lost", "lost_s", f"driving {distance} at {time['max_speed']:g} m/s"),
            ("Saved by geometry", "geometry_saved_s", f"driving at {time['min_speed']:g} m/s throughout"),
            ("Saved by the camera", "camera_saved_s", "the limit from geometry alone"),
        ):
            lines[title] = _format_duration(time[key]), f"Compared with {baseline}."
    return lines


def _format_duration(seconds: float) -> str:
    return f"{seconds:z.1f} s" if abs(seconds) < 120 else f"{seconds / 60:.0f} min"


def _compute_hourly_rate(count: int, duration_s: float) -> float | None:
    return 3600 * count / duration_s if duration_s >= MIN_RATE_DURATION_S else None


def _format_rate(per_hour: float | None) -> str:
    return "" if per_hour is None else f": {per_hour:.0f} an hour"


def _split_encounters(truth: Truth, is_continuous: Array) -> list[Array]:
    """The frame indices of each run of `object` that has a scored frame. Unlabelled frames split no run."""
    frames = np.flatnonzero(truth.status == Status.OBJECT)
    break_counts = np.cumsum(np.isin(truth.status, [Status.CLEAR, Status.BLIND]) | ~np.roll(is_continuous, 1))
    encounters = np.split(frames, np.flatnonzero(np.diff(break_counts[frames])) + 1)
    return [encounter for encounter in encounters if truth.scored[encounter].any()]


def _find_arrival(table: DetectionTable, truth: Truth, frames: Array) -> int:
    """The frame in which the person becomes visible (truth `blind`), or else the last nearest one."""
    if Status.BLIND in truth.status[frames[-1] + 1 : frames[-1] + 2]:
        return int(frames[-1] + 1)
    frames = frames[truth.scored[frames] > 0][::-1]
    # Without a pose, this is the distance from the origin: a site's edge.
    distances = np.linalg.norm(truth.xy[frames] - np.nan_to_num(table.robot_xy[frames]), axis=1)
    return int(frames[np.argmin(np.nan_to_num(distances, nan=np.inf))])
