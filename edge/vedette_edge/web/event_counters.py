"""Counts and latest values of the events since the start, for the page and the metrics."""

import threading
from collections import Counter

from vedette_edge.events import Event, EventKind, is_periodic


class EventCounters:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._readings: dict[str, Event] = {}
        self.last_update: Event | None = None
        self.last_alarm: Event | None = None
        self.revision = 0  # changes whenever the event list does

    def add_events(self, events: list[Event]) -> None:
        with self._lock:
            for event in events:
                kind, sensor = event["kind"], event["sensor"]
                self._counts[sensor, kind, event.get("label") or event.get("what") or ""] += 1
                if is_periodic(event):
                    self._readings[sensor] = event
                else:
                    self.revision += 1
                if kind == EventKind.UPDATE:
                    self.last_update = event
                elif kind == EventKind.ALARM:
                    self.last_alarm = event

    def increment_revision(self) -> None:
        with self._lock:
            self.revision += 1

    def get_counts(self) -> dict[tuple[str, str, str], int]:
        """Return the counts by sensor, kind and label."""
        with self._lock:
            return dict(self._counts)

    def list_plugin_kinds(self) -> list[str]:
        """Return the kinds that have occurred and are not an `EventKind`."""
        return sorted({kind for _, kind, _ in self.get_counts() if kind not in EventKind})

    def get_last_readings(self) -> dict[str, Event]:
        """Return the last reading by sensor name."""
        with self._lock:
            return dict(self._readings)
