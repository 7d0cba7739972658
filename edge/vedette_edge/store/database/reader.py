"""Query and label the event store, whether or not a box is running."""

import math
import sqlite3
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from vedette_edge.events import Event, EventKind, parse_iso_time
from vedette_edge.store.database.journal import Journal, SequencedEvent
from vedette_edge.store.database.schema import connect, get_database_remedy
from vedette_hw.errors import InputError, VedetteError

MAX_LABEL_CHARACTERS = 100
EVENTS_PER_BLOCK = 400  # so that a block fits in the CPU cache

# SQLite uses the partial indexes only if the condition is spelled exactly like theirs.
_IS_NOT_READING = "kind != 'reading'"
_FROM_USER_LABEL = "FROM labels WHERE labels.id = events.id"
_LABELLED_BODY = (
    f"coalesce((SELECT json_set(body, '$.user_label', label) {_FROM_USER_LABEL}), body)"
)
_BODY = f"CASE kind WHEN 'reading' THEN body ELSE {_LABELLED_BODY} END"

_decode_lines = msgspec.json.Decoder(Event).decode_lines
_validate_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines


@dataclass(frozen=True)
class EventFilter:
    """`to_sql` and `matches_event` select the same events."""

    kinds: Sequence[str] = ()
    exclude_readings: bool = False
    sensor: str | None = None
    label: str | None = None  # the user's label if there is one, else the model's; in any case
    since_s: float | None = None
    until_s: float | None = None
    before_seq: int | None = None

    @property
    def span_s(self) -> tuple[float, float]:
        since_s = -math.inf if self.since_s is None else self.since_s
        return since_s, math.inf if self.until_s is None else self.until_s

    @property
    def skips_readings(self) -> bool:
        return self.exclude_readings or (bool(self.kinds) and EventKind.READING not in self.kinds)

    def to_sql(self) -> tuple[str, list[object]]:
        """Return the text after `FROM`, and its parameters except the last two: `seq` bounds.

        The index is explicit, because SQLite would otherwise scan all readings for a short span.
        """
        label = f"coalesce((SELECT label {_FROM_USER_LABEL}), label)"
        conditions = {
            "sensor = ?": self.sensor,
            f"normalize_label({label}) = ?": _normalize_label(self.label),
            "time_s >= ?": self.since_s,
            "time_s < ?": self.until_s,
        }
        parameters = {clause: value for clause, value in conditions.items() if value is not None}
        clauses = list(parameters)
        if self.kinds:
            clauses.append(f"kind IN ({', '.join('?' * len(self.kinds))})")
        if self.skips_readings:
            clauses.append(_IS_NOT_READING)
        index = "INDEXED BY notable" if self.skips_readings else "NOT INDEXED"
        where = " AND ".join([*clauses, "seq > ?", "seq < ?"])
        return f"events {index} WHERE {where}", [*parameters.values(), *self.kinds]

    def matches_event(self, event: Event) -> bool:
        since_s, until_s = self.span_s
        label = event.get("user_label", event.get("label"))
        return (
            (not self.kinds or event["kind"] in self.kinds)
            and not (self.exclude_readings and event["kind"] == EventKind.READING)
            and self.sensor in (None, event["sensor"])
            and (self.label is None or _normalize_label(self.label) == _normalize_label(label))
            and since_s <= parse_iso_time(event["time"]) < until_s
        )


@dataclass(frozen=True)
class Mark:
    """What a sensor was exposed to, from `start_s` until `end_s` or the next mark."""

    sensor: str
    start_s: float
    end_s: float | None = None
    label: str | None = None
    values: Mapping[str, float] = field(default_factory=dict)

    @property
    def stop_s(self) -> float:
        """`end_s`, or infinity if there is none."""
        return math.inf if self.end_s is None else self.end_s


class EventReader:
    """Thread-safe: each call opens a connection. A missing database reads as an empty one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def iter_events(self, event_filter: EventFilter) -> Iterator[Event]:
        """Yield the closed events in order of arrival."""
        for lines in self._iter_blocks(event_filter):
            with self._translate_errors():
                yield from _decode_lines(lines)

    def iter_json_lines(self, event_filter: EventFilter) -> Iterator[bytes]:
        """Yield the events of `iter_events` as blocks of JSON lines, without decoding them."""
        for lines in self._iter_blocks(event_filter):
            with self._translate_errors():
                _validate_lines(lines)
            yield lines

    def get_newest_events(self, event_filter: EventFilter, count: int) -> list[SequencedEvent]:
        """Return the last `count` events with their sequence numbers, newest first."""
        events_by_seq = dict(self._read_journal(event_filter))
        source, parameters = event_filter.to_sql()
        query = f"SELECT seq, {_BODY} FROM {source} ORDER BY seq DESC LIMIT ?"
        with self._open_connection() as db:
            bounds = _find_seq_bounds(db, event_filter)
            rows = db.execute(query, [*parameters, *bounds, min(count, 2**62)])
            events_by_seq |= {seq: msgspec.json.decode(body) for seq, body in rows}
        return sorted(events_by_seq.items(), reverse=True)[:count]

    def get_last_event(self, event_filter: EventFilter) -> Event | None:
        return next((event for _, event in self.get_newest_events(event_filter, 1)), None)

    def get_open_events(self, event_filter: EventFilter) -> list[Event]:
        with self._open_connection() as db:
            rows = db.execute(f"SELECT {_LABELLED_BODY} FROM ongoing AS events")
            events = [{**msgspec.json.decode(body), "ongoing": True} for (body,) in rows]
        return [event for event in events if event_filter.matches_event(event)]

    def find_event(self, event_id: str) -> Event | None:
        """Return the closed or open event with this ID. Readings are not indexed by ID."""
        query = f"SELECT {_LABELLED_BODY} FROM events WHERE id = ? AND {_IS_NOT_READING}"
        with self._open_connection() as db:
            for (body,) in db.execute(query, [event_id]):
                return msgspec.json.decode(body, type=Event)
        open_events = self.get_open_events(EventFilter())
        return next((event for event in open_events if event["id"] == event_id), None)

    def set_label(self, event_id: str, label: str) -> None:
        """Store a user's label, which the event then carries as `user_label`."""
        if self.find_event(event_id) is None:
            raise InputError(
                f"There is no event {event_id!r} that can take a label: see edge-ctl events. "
                "Readings are labelled by time, with edge-ctl label --as NAME --at TIME."
            )
        with self._open_connection(writing=True) as db, db:
            db.execute("REPLACE INTO labels VALUES (?, ?)", (event_id, _validate_label(label)))

    def get_labelled_ids(self) -> set[str]:
        with self._open_connection() as db:
            return {event_id for (event_id,) in db.execute("SELECT id FROM labels")}

    def add_mark(self, mark: Mark) -> None:
        label = None if mark.label is None else _validate_label(mark.label)
        values = msgspec.json.encode(mark.values).decode()
        with self._open_connection(writing=True) as db, db:
            row = (mark.sensor, mark.start_s, mark.end_s, label, values)
            db.execute("INSERT INTO marks VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def get_marks(self, sensor: str) -> list[Mark]:
        query = "SELECT start_s, end_s, label, target_values FROM marks WHERE sensor = ?"
        with self._open_connection() as db:
            rows = db.execute(f"{query} ORDER BY start_s, seq", [sensor])
            return [
                Mark(sensor, start_s, end_s, label, msgspec.json.decode(values))
                for start_s, end_s, label, values in rows
            ]

    def _read_journal(self, event_filter: EventFilter) -> list[SequencedEvent]:
        """Call this before querying the database, so that a commit in between loses no event."""
        entries = [] if event_filter.skips_readings else Journal(self._path).read()[0]
        before_seq = event_filter.before_seq or math.inf
        return [
            (seq, event)
            for seq, event in entries
            if seq < before_seq and event_filter.matches_event(event)
        ]

    def _iter_blocks(self, event_filter: EventFilter) -> Iterator[bytes]:
        """Yield blocks of unvalidated JSON lines.

        Each block is a separate query: one long read would block checkpoints of the WAL.
        """
        uncommitted = self._read_journal(event_filter)
        source, parameters = event_filter.to_sql()
        query = f"""
            SELECT max(seq), CAST(group_concat(line, char(10)) AS BLOB) FROM (
                SELECT seq, {_BODY} AS line FROM {source} ORDER BY seq LIMIT {EVENTS_PER_BLOCK}
            )"""
        with self._open_connection() as db:
            after_seq, before_seq = _find_seq_bounds(db, event_filter)
            while (block := db.execute(query, [*parameters, after_seq, before_seq]).fetchone())[1]:
                after_seq = block[0]
                yield block[1] + b"\n"
        if remaining := [event for seq, event in uncommitted if seq > after_seq]:
            yield msgspec.json.Encoder().encode_lines(remaining)

    @contextmanager
    def _open_connection(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        with self._translate_errors(), closing(connect(self._path, writing=writing)) as db:
            # SQLite's own NOCASE collation folds only ASCII.
            db.create_function("normalize_label", 1, _normalize_label, deterministic=True)
            yield db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, UnicodeError) as error:
            remedy = get_database_remedy(error)
            raise VedetteError(f"Cannot use the store {self._path} ({error}): {remedy}.") from error


def _find_seq_bounds(db: sqlite3.Connection, event_filter: EventFilter) -> tuple[int, int]:
    """Return exclusive `seq` bounds of the matching events, which hold across clock steps."""
    query, span = "SELECT 1, max(seq) FROM events", []
    if not event_filter.skips_readings and event_filter.span_s != (-math.inf, math.inf):
        query = "SELECT min(seq), max(seq) FROM events WHERE time_s >= ? AND time_s < ?"
        span = [*event_filter.span_s]
    first, last = db.execute(query, span).fetchone()
    return (first or 1) - 1, min((last or 0) + 1, event_filter.before_seq or 2**62)


def _normalize_label(label: object) -> str | None:
    """Return the key for Unicode caseless matching."""
    return None if label is None else unicodedata.normalize("NFC", str(label).casefold())


def _validate_label(label: str) -> str:
    label = label.strip()
    if not label or len(label) > MAX_LABEL_CHARACTERS or not label.isprintable():
        raise InputError(
            f"A label must be 1 to {MAX_LABEL_CHARACTERS} printable characters, "
            f"not {label[: MAX_LABEL_CHARACTERS + 1]!r}."
        )
    return label
