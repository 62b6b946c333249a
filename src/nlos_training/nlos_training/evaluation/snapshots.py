"""Images of the events in a report, drawn like `nlos/overview`."""

import base64

import cv2
import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.detection import Detection
from nlos_perception.detection.status import Reason, Status
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.trained.building import Building
from nlos_perception.trained.model import Model
from nlos_perception.visualization.overview import SiteOverview, SiteState
from nlos_perception.visualization.robot_view import draw_robot_view
from nlos_perception.visualization.timeline import TimelineView, compute_panel_size
from nlos_training.evaluation.events import Event

# A warning's snapshot is updated until this long after its start, when the track has converged.
SNAPSHOT_DELAY_S = 0.3
# Shorter `blind` events are counted but not listed.
MIN_BLIND_DURATION_S = 1.5
# Limits the size of the page for a long recording.
MAX_ILLUSTRATED_EVENTS = 150


class EventRecorder:
    """Collects the `events` that a report lists, with their snapshots."""

    def __init__(self, model: Model | Building | None, setup: Setup) -> None:
        self.events: list[Event] = []
        self._site = (model, SiteOverview(model)) if isinstance(model, Model) else None
        self._timeline_view = TimelineView(setup.watch, setup.ignore)

    def add_frame(self, frame: Frame, detection: Detection, event: Event | None) -> None:
        """Call it for every frame, with `EventLog.current_event`."""
        self._timeline_view.add_status(frame.stamp / 1e9, detection.status)
        if event is None or detection.evidence.reason == Reason.CAMERA_DISABLED:
            return
        duration_s = event.end_s - event.start_s
        if event.status == Status.BLIND and duration_s < MIN_BLIND_DURATION_S:
            return
        is_new = not any(event is listed for listed in reversed(self.events))
        if is_new:
            self.events.append(event)
        if len(self.events) > MAX_ILLUSTRATED_EVENTS:
            return
        if event.in_view_s == event.end_s:
            caption = "In view"
        elif event.status == Status.BLIND:
            caption = "Blind" if is_new else ""
        else:
            caption = "The warning" if duration_s <= SNAPSHOT_DELAY_S and event.in_view_s is None else ""
        if caption:
            image = self._draw_snapshot(frame, detection)
            jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
            event.snapshots[caption] = "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()

    def _draw_snapshot(self, frame: Frame, detection: Detection) -> Array:
        evidence, signal, image = detection.evidence, detection.evidence.signal, None
        if frame.has_image:
            size = frame.image.size
            image = frame.image.to_linear(tuple(np.minimum(compute_panel_size(*size), size).tolist()))
        if self._site:
            model, overview = self._site
            covered_mask = model.coverage.get_covered_mask(signal.lighting, signal.sensitivity)
            label = detection.classification.label if detection.classification else ""
            trail = [track.state[:2] for track in detection.tracks[:1]]
            state = SiteState(evidence.status, evidence.reason, covered_mask, detection.tracks, label, trail)
            return overview.draw_frame(state, image, signal.change)
        if detection.speed_limit is not None:
            return draw_robot_view(
                image, detection.geometry, [evidence, *detection.legs], detection.speed_limit
            )
        return self._timeline_view.draw_frame(image, signal.change, signal.where, evidence.reason)
