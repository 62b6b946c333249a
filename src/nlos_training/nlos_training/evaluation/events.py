"""Groups detections into events, and describes a run for the terminal."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from nlos_perception.corner.detection import Detection
from nlos_perception.detection.status import Reason, Status
from nlos_training.evaluation.detections import get_offline_status

# An event ends after this time without its status.
EVENT_TIMEOUT_S = 0.5
# Advice is printed for a reason that blinds at least this fraction of the frames.
MIN_ADVICE_FRACTION = 0.1

CHECK_ADVICE = "at a site, `nlos check` measures the image"
ADVICE = {
    Reason.TAKING_REFERENCE: "It needs a second of frames with no gap; check the stamps",
    Reason.NO_EMPTY_SCENE: "Use --background reference",
    Reason.DARK: "Add light, or increase the exposure time",
    Reason.GLARE: "Lower the exposure, or turn the camera away from the light",
    Reason.COVERED: "Clean and focus the lens, and have a door frame or a skirting board in view",
    Reason.MOVED: "Mount the camera rigidly. A moving camera needs TF and a scan, or a model",
    Reason.WRONG_SITE: "Draw the site over the image with `nlos calibrate`, and correct it",
    Reason.FAINT: f"Add light around the corner, compress less, and fix the exposure; {CHECK_ADVICE}",
    Reason.UNSURE: f"A low-contrast object may be present; if not, {CHECK_ADVICE}",
    Reason.IN_VIEW: "Keep moving objects out of the image",
    Reason.CHANGED: "Keep the lighting constant, and disable auto exposure",
    Reason.FROZEN: "The camera has hung, or its frames are compressed too strongly",
    Reason.BAD_FRAME: "The frames are corrupt, or differ in size from the first",
    Reason.NO_POSE: "Name the robot's pose with --pose-topic",
    Reason.STALE_POSE: "Record a pose that is published several times a second",
    Reason.UNCERTAIN_POSE: "Localize the robot first",
    Reason.WRONG_POSE_FRAME: "Give a pose in the map frame, or name its frame with --map-frame",
    Reason.NO_CORNER: "Check --corner-pose and --camera-mount",
}


@dataclass
class Event:
    """Frames with the status `object`, or `blind` for one reason. Times count from the first frame."""

    status: str
    text: str
    start_s: float
    first_index: int
    end_s: float = 0.0
    last_index: int = 0
    in_view_s: float | None = None
    snapshots: dict[str, str] = field(default_factory=dict)  # caption: data URL

    def __str__(self) -> str:
        suffix = "" if self.in_view_s in (None, self.start_s) else f"; in view from {self.in_view_s:.2f} s"
        return f"{self.start_s:8.2f} s to {self.end_s:.2f} s: {self.text}{suffix}"


class EventLog:
    """Calls `write_line` for each `object` event when it ends. Its memory does not grow with the run."""

    def __init__(self, write_line: Callable[[str], None] = lambda _: None) -> None:
        self.current_event: Event | None = None  # of the last detection
        self._write_line = write_line
        self._first_stamp: int | None = None
        self._open_events: dict[str, Event] = {}
        self._status_counts: Counter[Status] = Counter()
        self._reason_counts: Counter[Reason] = Counter()
        self._explanations: dict[Reason, str] = {}

    def add_detection(self, detection: Detection) -> Detection:
        """Returns `detection`, for use in `map`."""
        if self._first_stamp is None:
            self._first_stamp = detection.stamp
        time_s, evidence = (detection.stamp - self._first_stamp) / 1e9, detection.evidence
        for key, event in list(self._open_events.items()):
            if not 0 <= time_s - event.end_s <= EVENT_TIMEOUT_S:
                self._close_event(key)
        status = get_offline_status(detection)
        is_event = status in (Status.OBJECT, Status.BLIND)
        self.current_event = self._extend_event(status, time_s, detection) if is_event else None
        self._status_counts[evidence.status] += 1
        if status == Status.BLIND:
            self._reason_counts[evidence.reason] += 1
            self._explanations[evidence.reason] = evidence.explanation
        return detection

    def close(self, title: str) -> None:
        """Write the last event, the count of each status, and advice on the frequent reasons for `blind`."""
        self._close_event(Status.OBJECT)
        total = self._status_counts.total()
        counts = ", ".join(f"{count} {status}" for status, count in self._status_counts.most_common())
        self._write_line(f"{title}: {counts}")
        has_started = self._status_counts[Status.BLIND] < total
        for reason, count in self._reason_counts.most_common():
            is_start_up = reason == Reason.TAKING_REFERENCE and has_started and count < total / 2
            if count >= MIN_ADVICE_FRACTION * total and not is_start_up and reason != Reason.CAMERA_DISABLED:
                advice = f" {ADVICE[reason]}." if reason in ADVICE else ""
                self._write_line(
                    f"Blind for {count} of {total} frames ({self._explanations[reason]}).{advice}"
                )

    def _extend_event(self, status: str, time_s: float, detection: Detection) -> Event:
        evidence, index, is_object = detection.evidence, self._status_counts.total(), status == Status.OBJECT
        key = status if is_object else evidence.reason.keyword
        if key not in self._open_events:
            text = _describe_object(detection) if is_object else evidence.explanation
            self._open_events[key] = Event(status, text, time_s, index)
        event = self._open_events[key]
        event.end_s, event.last_index = time_s, index
        if is_object and evidence.reason == Reason.IN_VIEW and event.in_view_s is None:
            event.in_view_s = time_s
        return event

    def _close_event(self, key: str) -> None:
        if (event := self._open_events.pop(key, None)) and event.status == Status.OBJECT:
            self._write_line(str(event))


def _describe_object(detection: Detection) -> str:
    subject = "someone in plain view" if detection.evidence.reason == Reason.IN_VIEW else "someone hidden"
    if detection.track:
        return "{}, first at x = {:.2f} m, y = {:.2f} m".format(subject, *detection.track.state[:2])
    if not (peak := detection.evidence.signal.where):
        return subject
    column, row = (min(int(3 * fraction), 2) for fraction in peak)
    area = f"{('top', 'middle', 'bottom')[row]} {('left', 'centre', 'right')[column]}"
    return f"{subject}, first showing at the {area.replace('middle centre', 'centre')} of the picture"
