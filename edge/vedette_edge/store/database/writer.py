"""Write the events of a running box, and serve them to its sinks."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from vedette_edge.events import Event, is_periodic, parse_iso_time
from vedette_edge.store.database.journal import Journal, SequencedEvent
from vedette_edge.store.database.schema import connect, get_database_remedy, is_corruption

SYNC_INTERVAL_S = 8.0  # so that a power cut loses at most 10 s of readings
COMMIT_INTERVAL_S = 300.0  # in between, readings go to the journal
MAX_LAG_FRACTION = 0.1  # of an open event's age, by which its stored copy may lag
MAX_BATCH_EVENTS = 2000  # a fast replay commits at this count
RETRY_INTERVAL_S = 1.0
MAX_BACKLOG_EVENTS = 50_000  # buffered in memory while writes fail
MAX_CHECKED_BYTES = 32 * 2**20  # an integrity check of a larger database would delay the start

log = logging.getLogger(__name__)


class EventStore:
    """Thread-safe. A storage error is not raised, but queued for `drain_errors`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._journal = Journal(path)
        self._last_seq = 0
        self._backlog: deque[SequencedEvent] = deque(maxlen=MAX_BACKLOG_EVENTS)
        self._open_events: dict[str, Event] = {}
        self._cursors: dict[str, int] = {}
        self._errors: list[str] = []
        self._failed_at_s: float | None = None
        self._synced_at_s = self._committed_at_s = time.monotonic()
        self._needs_commit = False  # for changes that the journal cannot hold
        self._needs_sync = self._has_open_event_updates = False
        self._open_ids_changed_at_s = self._synced_at_s
        self.dropped_count = 0
        for _ in range(2):  # the first attempt may move a corrupt database away
            with self._handle_storage_errors():
                self._ensure_connection()
        self.sync(force=True)

    @property
    def is_failing(self) -> bool:
        return self._failed_at_s is not None

    @property
    def last_seq(self) -> int:
        return self._last_seq

    def add_events(self, events: list[Event]) -> None:
        """Append readings to the journal. Commit at once if there is any other kind of event."""
        with self._lock:
            entries = list(enumerate(events, self._last_seq + 1))
            self._enqueue_events(events)
            self._needs_sync = True
            can_defer = len(self._backlog) < MAX_BATCH_EVENTS and not self.is_failing
            can_defer = can_defer and all(map(is_periodic, events))
            if not (can_defer and self._journal.append(entries)):
                self._commit()

    def set_open_events(self, events: list[Event]) -> None:
        """Commit at once if an event opens or closes. Other updates wait for `sync`."""
        with self._lock:
            previous = self._open_events
            self._open_events = {event["id"]: event for event in events}
            self._has_open_event_updates |= previous != self._open_events
            if previous.keys() != self._open_events.keys():
                self._open_ids_changed_at_s = time.monotonic()
                self._commit()

    def sync(self, *, force: bool = False) -> None:
        """Sync the journal or commit, if either is due. Call this about once a second."""
        with self._lock:
            now_s = time.monotonic()
            if not (force or self.is_failing or now_s - self._synced_at_s >= SYNC_INTERVAL_S):
                return
            interval_s = COMMIT_INTERVAL_S
            if self._has_open_event_updates:
                age_s = now_s - self._open_ids_changed_at_s
                interval_s = min(MAX_LAG_FRACTION * age_s, interval_s)
            can_defer = not force and now_s - self._committed_at_s < interval_s
            if self._needs_commit or self.is_failing:
                self._commit(force=force)
            elif can_defer and (not self._needs_sync or self._journal.sync(self._cursors)):
                self._synced_at_s, self._needs_sync = now_s, False
            elif self._needs_sync or self._backlog or self._has_open_event_updates:
                self._commit(force=force)

    def get_cursor(self, sink: str) -> int:
        """Return the `seq` that `sink` delivered last. A new sink starts at the newest event."""
        with self._lock:
            if sink not in self._cursors:
                self._cursors[sink] = self._last_seq
                self._commit()
            return self._cursors[sink]

    def advance_cursor(self, sink: str, seq: int) -> None:
        """The next sync saves it, so after a crash a sink may repeat a few seconds of events."""
        with self._lock:
            self._cursors[sink], self._needs_sync = seq, True

    def get_events_after(self, seq: int, limit: int) -> list[SequencedEvent]:
        """Return up to `limit` events after `seq` in order, including the uncommitted ones."""
        committed: list[SequencedEvent] = []
        with self._lock:
            if self._db is not None:
                with self._handle_storage_errors():
                    query = "SELECT seq, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
                    rows = self._db.execute(query, (seq, limit))
                    committed = [(row_seq, msgspec.json.decode(body)) for row_seq, body in rows]
            return (committed + [entry for entry in self._backlog if entry[0] > seq])[:limit]

    def evict_events(self, limit: int) -> int:
        """Delete the oldest readings, or else the oldest unlabelled events. Return their count."""
        with self._lock, self._handle_storage_errors():
            db = self._ensure_connection()
            for condition in (
                "kind = 'reading'",
                "kind != 'reading' AND id NOT IN (SELECT id FROM labels)",
            ):
                # The newest row stays, so that no `seq` is reused.
                query = (
                    "SELECT seq FROM events WHERE seq < (SELECT max(seq) FROM events) "
                    f"AND {condition} ORDER BY seq LIMIT ?"
                )
                if rows := db.execute(query, (limit,)).fetchall():
                    with db:
                        db.executemany("DELETE FROM events WHERE seq = ?", rows)
                    db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
                    return len(rows)
        return 0

    def drain_errors(self) -> list[str]:
        with self._lock:
            errors, self._errors = self._errors, []
        return errors

    def close(self) -> None:
        with self._lock:
            self.sync(force=True)
            if self._backlog:
                log.error("%d events could not be stored.", len(self._backlog) + self.dropped_count)
            if self._db is not None:
                self._db.close()
            self._journal.close()

    def _enqueue_events(self, events: list[Event]) -> None:
        for event in events:
            self._last_seq += 1
            self._open_events.pop(event["id"], None)
            if len(self._backlog) == MAX_BACKLOG_EVENTS:
                self._drop_backlog_event()
            self._backlog.append((self._last_seq, event))

    def _drop_backlog_event(self) -> None:
        readings = (i for i, (_, event) in enumerate(self._backlog) if is_periodic(event))
        del self._backlog[next(readings, 0)]
        self.dropped_count += 1

    def _commit(self, *, force: bool = False) -> None:
        self._needs_commit = True
        failed_at_s = self._failed_at_s
        if failed_at_s and time.monotonic() - failed_at_s < RETRY_INTERVAL_S and not force:
            return
        with self._handle_storage_errors():
            db = self._ensure_connection()
            with db:
                insert = "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?)"
                db.executemany(insert, [_to_row(*entry) for entry in self._backlog])
                self._write_state(db)
            self._backlog.clear()
            self._failed_at_s = None
            self._journal.clear()
            self._synced_at_s = self._committed_at_s = time.monotonic()
            self._needs_commit = self._needs_sync = self._has_open_event_updates = False

    def _write_state(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM ongoing WHERE 1")  # without WHERE, it writes even if it is empty
        bodies = [(key, _encode_event(event)) for key, event in self._open_events.items()]
        db.executemany("INSERT INTO ongoing VALUES (?, ?)", bodies)
        db.executemany("REPLACE INTO cursors VALUES (?, ?)", self._cursors.items())

    def _ensure_connection(self) -> sqlite3.Connection:
        if self._db is None:
            db = connect(self._path, writing=True)
            try:
                self._recover_state(db)
            except BaseException:
                db.close()
                raise
            self._db = db
        return self._db

    def _recover_state(self, db: sqlite3.Connection) -> None:
        """Check integrity, replay the journal, and close the events that a crash left open."""
        if self._path.stat().st_size < MAX_CHECKED_BYTES:
            (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if result != "ok":
                raise sqlite3.DatabaseError(" ".join(result.split()))
        (stored_seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()
        cursors = dict(db.execute("SELECT sink, seq FROM cursors"))
        unclosed = [msgspec.json.decode(body) for (body,) in db.execute("SELECT body FROM ongoing")]
        pending = [event for _, event in self._backlog]
        pending_ids = {event["id"] for event in pending}
        entries, journal_cursors = self._journal.read()
        recovered = {
            seq: event
            for seq, event in entries
            if seq > stored_seq and event["id"] not in pending_ids
        }
        # Recovered events are renumbered, so a cursor advances by the count that it had passed.
        for sink in cursors.keys() & journal_cursors.keys():
            cursor = journal_cursors[sink]
            renumbered = min(cursor, stored_seq) + sum(seq <= cursor for seq in recovered)
            cursors[sink] = max(cursors[sink], renumbered)
        if stored_seq or recovered:
            # Events that arrived before the database could be opened follow the previous run's.
            self._backlog.clear()
            self._last_seq, self._cursors = stored_seq, dict.fromkeys(self._cursors, stored_seq)
            self._enqueue_events([*recovered.values(), *pending])
        self._cursors.update(cursors)
        self._enqueue_events([{**event, "interrupted": True} for event in unclosed])
        self._needs_commit |= bool(unclosed or recovered or journal_cursors)
        log.debug(
            "Opened %s at seq %d, with %d events from the journal and %d unclosed.",
            *(self._path, stored_seq, len(recovered), len(unclosed)),
        )

    @contextmanager
    def _handle_storage_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            if is_corruption(error) and self._move_corrupt_database(error):
                return
            if not self.is_failing:
                self._errors.append(
                    f"Cannot write {self._path} ({error}): {get_database_remedy(error)}. Events "
                    "are still published, and wait in memory meanwhile."
                )
            self._failed_at_s = time.monotonic()

    def _move_corrupt_database(self, error: Exception) -> bool:
        backup = self._path.with_name(f"{self._path.stem}-corrupt-{time.time_ns()}.db")
        try:
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self._path}{suffix}").rename(f"{backup}{suffix}")
        except OSError:
            return False
        if self._db is not None:
            self._db.close()
        self._db, self._needs_commit, self._synced_at_s = None, True, -SYNC_INTERVAL_S
        self._errors.append(f"The store was corrupt ({error}), and is set aside as {backup}.")
        return True


def _encode_event(event: Event) -> str:
    return msgspec.json.encode(event).decode()


def _to_row(seq: int, event: Event) -> tuple[object, ...]:
    time_s = parse_iso_time(event["time"])
    return (
        seq,
        event["id"],
        event["kind"],
        time_s,
        event["sensor"],
        event.get("label"),
        _encode_event(event),
    )
