"""Reports the events of `nlos watch` as JSON lines."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, override

from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_training.evaluation.events import EVENT_TIMEOUT_S, Event

# Shorter `blind` events, such as the warm-up or a switched lamp, are not reported.
MIN_BLIND_DURATION_S = 1.5


class JsonEventWriter(AbstractContextManager["JsonEventWriter"]):
    def __init__(self, source_name: str, write_line: Callable[[str], None]) -> None:
        self._source_name = source_name
        self._write_line = write_line
        self._first_stamp: int | None = None
        self._blind_event: Event | None = None
        self._open_events: list[tuple[Event, dict[str, Any]]] = []

    def add_evidence(self, evidence: Evidence, event: Event | None, clip_path: Path | None) -> None:
        """`event` is the one that `evidence` belongs to."""
        if self._first_stamp is None:
            self._first_stamp = evidence.stamp
        time_s = (evidence.stamp - self._first_stamp) / 1e9
        if event and event.status == Status.BLIND:
            # A stream that is down has too few frames for `EventLog` to join them.
            event = self._blind_event = self._blind_event or replace(event)
            event.end_s = time_s
        else:
            self._blind_event = None
        self._end_events(
            lambda other: other is not event and not 0 <= time_s - other.end_s <= EVENT_TIMEOUT_S
        )
        if event is None or any(other is event for other, _ in self._open_events):
            return
        if event.status == Status.OBJECT or time_s - event.start_s >= MIN_BLIND_DURATION_S:
            where = evidence.signal.where
            record = {
                "status": event.status,
                "reason": evidence.reason.keyword,
                "source": self._source_name,
                "stamp": round(self._first_stamp / 1e9 + event.start_s, 3),
                "start_s": round(event.start_s, 3),
                "where": where and [round(fraction, 3) for fraction in where],
                "clip": clip_path and str(clip_path),
            }
            self._open_events.append((event, record))
            self._write_line(json.dumps({"event": "start", **record}))

    @override
    def __exit__(self, *_: object) -> None:
        self._end_events(lambda _: True)

    def _end_events(self, has_ended: Callable[[Event], bool]) -> None:
        for event, record in self._open_events:
            if has_ended(event):
                in_view_s = event.in_view_s and round(event.in_view_s, 3)
                times = {"end_s": round(event.end_s, 3), "in_view_s": in_view_s}
                self._write_line(json.dumps({"event": "end", **record, **times}))
        self._open_events = [entry for entry in self._open_events if not has_ended(entry[0])]
