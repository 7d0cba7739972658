"""Merge the events of two successive pipelines, so that none is lost or published twice.

The new pipeline is warmed up on signal that the old one has processed, at a model swap or between
the parts of an archive. The two therefore report some occurrences twice, at slightly different
times. They are matched by kind, subject and interval, as declared on `Finding`.
"""

from collections import deque
from collections.abc import Hashable, Iterable

from vedette_edge.events import (
    Event,
    EventKind,
    get_traits,
    is_periodic,
    parse_iso_time,
    replace_fields,
)

TIME_TOLERANCE_S = 2.0  # between two models' estimates of one onset
SAME_ONSET_S = 0.001  # the resolution of an event's `time`
HISTORY_LENGTH = 200
MAX_COMPARED_EVENTS = 20
_START_FIELDS = ("time", "input", "offset_s")


class EventDeduplicator:
    """Filters all events of one sensor's pipelines.

    Args:
        preserve_ids: An event that is open at a swap keeps the ID from the old pipeline.
    """

    def __init__(self, *, preserve_ids: bool = True) -> None:
        self._inherited_fields = ("id",) if preserve_ids else ()
        self._published: deque[Event] = deque(maxlen=HISTORY_LENGTH)  # except periodic events
        self._last_periodic_time = ""  # ISO 8601 times sort as text
        self._published_before_swap: list[Event] = []
        self._overrides: dict[str, Event] = {}  # inherited fields, by the new pipeline's event ID

    def filter_closed_events(self, events: list[Event]) -> list[Event]:
        """Like `filter_open_events`, and record the result as published."""
        events = self.filter_open_events(events)
        for event in events:
            if is_periodic(event):
                self._last_periodic_time = event["time"]
            else:
                self._published.append(event)
        return events

    def filter_open_events(self, events: list[Event]) -> list[Event]:
        """Drop duplicates of published events, and apply the fields inherited at the swap."""
        result = []
        for event in events:
            if (overrides := self._overrides.get(event["id"])) is not None:
                result.append(replace_fields(event, overrides))
            elif not (_has_interval(event) and _is_duplicate(event, self._published_before_swap)):
                result.append(event)
        return result

    def merge_at_swap(
        self, final_events: list[Event], warm_up_events: list[Event], open_events: list[Event]
    ) -> list[Event]:
        """Return the events to publish at a swap.

        Args:
            final_events: What the old pipeline's `finish` returned.
            warm_up_events: What the new pipeline returned during its warm-up.
            open_events: The new pipeline's open events after its warm-up.
        """
        events, overrides = self.filter_open_events(final_events), {}
        pairs = [(old, new) for old in events for new in open_events if _can_continue(old, new)]
        for old, new in sorted(pairs, key=lambda pair: _compute_distance(*pair)):
            if old in events and new["id"] not in overrides:
                events.remove(old)
                missed_start = _get_interval_s(new)[0] - _get_interval_s(old)[0] > TIME_TOLERANCE_S
                names = self._inherited_fields + (_START_FIELDS if missed_start else ())
                overrides[new["id"]] = {name: old[name] for name in names if name in old}
        self._published_before_swap, self._overrides = [], {}
        events = self.filter_closed_events(events)
        unpublished = [event for event in warm_up_events if self._is_new(event, open_events)]
        events += self.filter_closed_events(unpublished + _merge_level_changes(warm_up_events))
        intervals = [event for event in self._published if _has_interval(event)]
        self._published_before_swap = intervals[-MAX_COMPARED_EVENTS:]
        self._overrides = overrides
        return events

    def _is_new(self, event: Event, open_events: list[Event]) -> bool:
        """Return True if a warm-up event is still relevant and was not published."""
        if is_periodic(event):
            return "" < self._last_periodic_time < event["time"]
        onset_s = get_traits(event).onset_s
        refers_to_open_event = onset_s is not None and any(
            abs(onset_s - parse_iso_time(other["time"])) < SAME_ONSET_S for other in open_events
        )
        # A fault may be specific to the new model, such as a calibration that no longer applies.
        # The alarm engine reports the lasting ones.
        is_fault = event["kind"] == EventKind.FAULT and not get_traits(event).is_lasting
        is_relevant = refers_to_open_event or is_fault
        return is_relevant and not _is_duplicate(event, self._published)


def _merge_level_changes(warm_up_events: list[Event]) -> list[Event]:
    """Return one event per subject whose level after the warm-up differs from that before it."""
    merged: dict[Hashable, Event] = {}
    for event in warm_up_events:
        if get_traits(event).is_level_change:
            first = merged.get(_get_identity(event), event)
            now = {name: warm_up_events[-1][name] for name in ("time", "offset_s") if name in event}
            changes = now | {"previous": first["previous"]}
            merged[_get_identity(event)] = replace_fields(event, changes)
    return [event for event in merged.values() if event["level"] != event["previous"]]


def _is_duplicate(event: Event, others: Iterable[Event]) -> bool:
    """Return True if one of `others` has the same identity and a matching interval."""
    for other in others:
        if _get_identity(other) != _get_identity(event):
            continue
        start_s, end_s = _get_interval_s(event)
        other_start_s, other_end_s = _get_interval_s(other)
        overlap_s = min(end_s, other_end_s) - max(start_s, other_start_s)
        overlaps_mostly = 2 * overlap_s > max(end_s - start_s, other_end_s - other_start_s)
        distance_s = min(abs(start_s - other_start_s), abs(end_s - other_end_s))
        if overlaps_mostly or distance_s <= TIME_TOLERANCE_S:
            return True
    return False


def _can_continue(old: Event, new: Event) -> bool:
    has_started = _get_interval_s(new)[0] <= _get_interval_s(old)[1] + TIME_TOLERANCE_S
    return has_started and _get_identity(new) == _get_identity(old)


def _compute_distance(old: Event, new: Event) -> tuple[bool, float]:
    """Rank a pairing by start time, then by the Canberra distance of the float fields.

    Events that started before the warm-up signal have no usable start time, so only their
    measurements distinguish them.
    """
    pairs = [(value, new.get(name)) for name, value in old.items() if name != "offset_s"]
    numbers = [(a, b) for a, b in pairs if isinstance(a, float) and isinstance(b, float) and a != b]
    has_other_start = abs(_get_interval_s(new)[0] - _get_interval_s(old)[0]) > TIME_TOLERANCE_S
    return has_other_start, sum(abs(a - b) / (abs(a) + abs(b)) for a, b in numbers)


def _get_identity(event: Event) -> Hashable:
    return event["kind"], get_traits(event).subject


def _has_interval(event: Event) -> bool:
    """Return True if the event covers an interval of signal, or is an alarm about one."""
    traits = get_traits(event)
    return traits.end_s is not None or traits.onset_s is not None


def _get_interval_s(event: Event) -> tuple[float, float]:
    traits = get_traits(event)
    start_s = parse_iso_time(event["time"]) if traits.onset_s is None else traits.onset_s
    return start_s, start_s if traits.end_s is None else traits.end_s
