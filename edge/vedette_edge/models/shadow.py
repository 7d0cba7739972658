"""Run a candidate model beside the active one, and measure how often their events agree."""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Iterator

from vedette_edge.application import Site
from vedette_edge.bundle import Bundle
from vedette_edge.events import Event, EventKind, parse_iso_time
from vedette_edge.models.validation import create_isolated_site
from vedette_edge.pipeline import Pipeline
from vedette_edge.station.sensor import Sensor
from vedette_hw.signal import Chunk, Record

MAX_COMPARED_EVENTS = 10_000  # the latest of each model
TIME_TOLERANCE_S = 5.0
VALUE_TOLERANCE = 0.1  # fraction of the largest magnitude from either model
_IGNORED_KINDS = frozenset({EventKind.GAP, EventKind.FAULT, EventKind.RECOVERY, EventKind.UPDATE})


class ShadowRunner:
    """Reads the sensor's signal buffer from the manager's thread, and publishes nothing."""

    def __init__(self, bundle: Bundle, sensor: Sensor) -> None:
        self._bundle, self._sensor = bundle, sensor
        self._pipeline: Pipeline | None = None
        self._contiguous_since_s = self._start_s = self._processed_until_s = math.nan
        self._last_record: Record | None = None
        self._active_events: deque[Event] = deque(maxlen=MAX_COMPARED_EVENTS)
        self._candidate_events: deque[Event] = deque(maxlen=MAX_COMPARED_EVENTS)

    def record_events(self, events: list[Event]) -> None:
        """Collect the active model's events from those that the box publishes."""
        name = self._sensor.name
        self._active_events.extend(event for event in events if event["sensor"] == name)

    def process_new_signal(self) -> None:
        buffer, pipeline = self._sensor.signal_buffer, self._pipeline
        since_s, latest = buffer.contiguous_since_s, buffer.latest
        if latest is None:
            return
        if pipeline and (since_s, latest.spec) == (self._contiguous_since_s, pipeline.spec):
            signal = buffer.get_range(self._processed_until_s)
            signal = signal and self._select_unprocessed(signal)
        else:
            self._candidate_events.extend(pipeline.finish() if pipeline else [])
            if (signal := buffer.get_range(since_s)) is None:
                return
            if pipeline is None:  # the buffered signal is only its warm-up
                self._start_s = float(signal.times_s[-1])
            pipeline = Pipeline(self._bundle, signal.spec, site=self._create_site())
            self._pipeline, self._contiguous_since_s = pipeline, since_s
        if signal:
            self._processed_until_s = float(signal.times_s[-1])
            self._last_record = signal.records[-1] if signal.records else None
            self._candidate_events.extend(pipeline.push_chunk(signal))

    def compute_agreement(self) -> tuple[float | None, int]:
        """Call `compute_agreement` for the period in which both models' events are complete."""
        histories = list(self._active_events), list(self._candidate_events)
        truncated = [events for events in histories if len(events) == MAX_COMPARED_EVENTS]
        start_s = max([self._start_s, *(parse_iso_time(events[0]["time"]) for events in truncated)])
        return compute_agreement(*histories, start_s, self._processed_until_s)

    def _select_unprocessed(self, signal: Chunk) -> Chunk:
        if signal.records:  # their times need not be monotonic
            rows = [row for row, record in enumerate(signal.records) if record is self._last_record]
            return signal[rows[0] + 1 :] if rows else signal
        return signal[int(signal.times_s.searchsorted(self._processed_until_s, "right")) :]

    def _create_site(self) -> Site:
        storage = self._sensor.storage
        memory = storage.state.load_memory() if storage else {}
        calibration = storage.state.load_calibration() if storage else None
        return create_isolated_site(self._bundle, self._sensor.options, memory, calibration)


def compute_agreement(
    first: list[Event], second: list[Event], start_s: float, end_s: float
) -> tuple[float | None, int]:
    """Compare two models' events in the interval (`start_s`, `end_s`].

    Returns:
        The fraction of both models' events that have an equivalent in the other model, or None if
        there are no events; and the number of events.
    """
    scales: dict[str, float] = defaultdict(float)
    for event in first + second:
        for name, value in (event.get("values") or {}).items():
            scales[name] = max(scales[name], abs(value or 0))
    matches = [
        nearest is not None and _are_equivalent(event, nearest, scales)
        for events, others in ((first, second), (second, first))
        for event, nearest in _pair_with_nearest(events, others, start_s, end_s)
    ]
    return (round(sum(matches) / len(matches), 3) if matches else None), len(matches)


def _pair_with_nearest(
    events: list[Event], others: list[Event], start_s: float, end_s: float
) -> Iterator[tuple[Event, Event | None]]:
    for kind in {event["kind"] for event in events} - _IGNORED_KINDS:
        candidates = [other for other in others if other["kind"] == kind]
        candidates.sort(key=lambda other: other["time"])
        times_s = [parse_iso_time(other["time"]) for other in candidates]
        for event in events:
            if (
                event["kind"] == kind
                and start_s < (time_s := parse_iso_time(event["time"])) <= end_s
            ):
                index = _find_nearest_index(times_s, time_s)
                yield event, None if index is None else candidates[index]


def _find_nearest_index(times_s: list[float], time_s: float) -> int | None:
    after = bisect.bisect(times_s, time_s)
    indices = [index for index in (after - 1, after) if 0 <= index < len(times_s)]
    distances = [(abs(times_s[index] - time_s), index) for index in indices]
    return min(distances)[1] if distances and min(distances)[0] <= TIME_TOLERANCE_S else None


def _are_equivalent(event: Event, other: Event, scales: dict[str, float]) -> bool:
    values, other_values = event.get("values") or {}, other.get("values") or {}
    return event.get("label") == other.get("label") and all(
        values[name] == other_values[name]
        if None in (values[name], other_values[name])
        else abs(values[name] - other_values[name]) <= VALUE_TOLERANCE * scales[name]
        for name in values.keys() & other_values.keys()
    )
