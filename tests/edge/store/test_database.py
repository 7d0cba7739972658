import json
import os
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from full_disk import simulate_full_disk
from vedette_edge.events import EventFactory, Finding
from vedette_edge.store.database import writer
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError, VedetteError

LABELS = [
    "äpfel",
    "Äpfel",
    "A\N{COMBINING DIAERESIS}PFEL",
    "Straße",
    "STRASSE",
    "ΟΔΟΣ",
    "οδος",
    "1",
    "%",
]
FACTORY = EventFactory("box", "s")


def create_event(kind="detection", time_s=0.0, key=None, **fields):
    return FACTORY.create_event(Finding(kind, time_s, fields, key))


@pytest.fixture
def data(tmp_path):
    return DataDir(tmp_path)


def read_events(data, **conditions):
    return list(EventReader(data.events).iter_events(EventFilter(**conditions)))


def run_and_kill(work):
    if (child := os.fork()) == 0:
        try:
            work()
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)


def test_events_keep_arrival_order_across_clock_steps(data):
    events = [create_event(time_s=time_s) for time_s in (2e9, 5.0, 1e9)]
    for event in events:
        with closing(EventStore(data.events)) as store:
            store.add_events([event])
    assert read_events(data) == events


def test_kill_loses_no_reading_and_closes_open_event_once(data):
    readings = [create_event("reading", time_s) for time_s in range(50)]
    open_event = create_event(key="long", label="storm")

    def write_events():
        store = EventStore(data.events)
        store.set_open_events([open_event])
        for reading in readings:
            store.add_events([reading])

    run_and_kill(write_events)
    assert read_events(data) == readings
    assert EventReader(data.events).get_open_events(EventFilter()) == [
        {**open_event, "ongoing": True}
    ]
    for _ in range(2):
        EventStore(data.events).close()
    assert read_events(data) == [*readings, {**open_event, "interrupted": True}]
    assert EventReader(data.events).get_open_events(EventFilter()) == []


def test_journalled_readings_are_listed_once_without_a_database_write(data):
    readings = [create_event("reading", time_s) for time_s in range(20)]
    with closing(EventStore(data.events)) as store:
        store.add_events(readings[:10])
        journal = data.events.with_suffix(".recent")
        committed = journal.read_bytes()
        store.sync(force=True)
        database_bytes = {path: path.stat().st_size for path in data.root.glob("events.db*")}
        journal.write_bytes(committed + b'[11,{"id":"cut')  # as if truncating it had failed
        store.add_events(readings[10:])
        assert {path: path.stat().st_size for path in database_bytes} == database_bytes
        assert read_events(data) == readings
        newest = EventReader(data.events).get_newest_events(EventFilter(until_s=12), 3)
        assert [event for _, event in newest] == readings[11:8:-1]
    assert read_events(data) == readings


def test_closed_event_is_no_longer_open_and_keeps_its_label(data):
    with closing(EventStore(data.events)) as store:
        store.set_open_events([create_event(key="k", peak=1)])
        EventReader(data.events).set_label(create_event(key="k")["id"], "blast")
        store.add_events([create_event(key="k", peak=2)])
        assert EventReader(data.events).get_open_events(EventFilter()) == []
    assert read_events(data) == [{**create_event(key="k", peak=2), "user_label": "blast"}]


def test_full_disk_does_not_stop_publishing_or_lose_events(data):
    events = [create_event(time_s=time_s) for time_s in range(6)]
    with closing(EventStore(data.events)) as store:
        start = store.get_cursor("sink")
        store.add_events(events[:2])
        with simulate_full_disk():
            store.add_events(events[2:4])
            store.add_events(events[4:])
            published = [event for _, event in store.get_events_after(start, 100)]
        assert published == events
        (error,) = store.drain_errors()
        assert "Cannot write" in error
    assert read_events(data) == events


def test_full_disk_at_start_preserves_event_order(data):
    before, during = create_event(), create_event()
    with closing(EventStore(data.events)) as store:
        store.add_events([before])
    with simulate_full_disk():
        store = EventStore(data.events)
        store.get_cursor("sink")
        store.add_events([during])
    store.sync(force=True)
    assert [event for _, event in store.get_events_after(store.get_cursor("sink"), 10)] == [during]
    store.close()
    assert read_events(data) == [before, during]


def test_read_only_database_is_not_reported_as_full(data, monkeypatch):
    EventStore(data.events).close()
    connect = sqlite3.connect

    def connect_read_only(address, **options):
        return connect(address.replace("mode=rwc", "mode=ro"), **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    with closing(EventStore(data.events)) as store:
        store.add_events([create_event()])
        (error,) = store.drain_errors()
    assert "mounted read-only" in error
    assert "space" not in error


def test_cursor_survives_restart_and_new_sink_starts_at_newest_event(data):
    with closing(EventStore(data.events)) as store:
        assert store.get_cursor("old") == 0
        store.add_events([create_event(), create_event()])
        store.advance_cursor("old", 1)
    with closing(EventStore(data.events)) as store:
        assert (store.get_cursor("old"), store.get_cursor("new")) == (1, 2)


@pytest.mark.parametrize("offset", [0, 9000])
def test_corrupt_database_is_moved_and_replaced(data, offset):
    with closing(EventStore(data.events)) as store:
        store.add_events([create_event() for _ in range(200)])
    damaged = bytearray(data.events.read_bytes())
    damaged[offset : offset + 4000] = b"\xff" * 4000
    data.events.write_bytes(damaged)
    fresh = create_event()
    with closing(EventStore(data.events)) as store:
        store.add_events([fresh])
        assert "set aside" in store.drain_errors()[0]
    assert read_events(data) == [fresh]
    assert [path.read_bytes() for path in data.root.glob("*corrupt*.db")] == [damaged]


def test_newer_database_is_refused_and_unchanged(data):
    with closing(sqlite3.connect(data.events)) as db:
        db.execute("PRAGMA user_version = 99")
    content = data.events.read_bytes()
    with pytest.raises(InputError, match="format 99"):
        EventStore(data.events)
    assert data.events.read_bytes() == content


def test_filter_selects_by_kind_time_sensor_and_label(data):
    events = [
        create_event("reading", 1),
        create_event(time_s=2, label="noise"),
        create_event("alarm", 3, label="x"),
    ]
    with closing(EventStore(data.events)) as store:
        store.add_events(events)
    assert read_events(data, kinds=["reading", "alarm"]) == events[::2]
    assert read_events(data, exclude_readings=True) == read_events(data, since_s=2) == events[1:]
    assert (
        read_events(data, label="Noise") == read_events(data, since_s=2, until_s=3) == events[1:2]
    )
    assert read_events(data, sensor="' OR 1 --") == []
    EventReader(data.events).set_label(events[1]["id"], "blast")
    assert read_events(data, label="noise") == []
    assert read_events(data, label="blast") == [{**events[1], "user_label": "blast"}]


@pytest.fixture(scope="module")
def labelled_reader(tmp_path_factory):
    path = DataDir(tmp_path_factory.mktemp("labelled")).events
    events = [
        create_event(kind, time_s, label=label)
        for time_s, label in enumerate([*LABELS, "", None, 1])
        for kind in ("reading", "detection", "alarm")
    ]
    with closing(EventStore(path)) as store:
        store.add_events(events)
    reader = EventReader(path)
    for alarm, label in zip(events[2::3], reversed(LABELS), strict=False):
        reader.set_label(alarm["id"], label)
    return reader


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.builds(
        EventFilter,
        kinds=st.lists(st.sampled_from(["reading", "detection", "alarm"]), max_size=2),
        exclude_readings=st.booleans(),
        sensor=st.sampled_from([None, None, "s", "S"]),
        label=st.sampled_from([None, "", *LABELS]),
        since_s=st.none() | st.integers(0, 6),
        until_s=st.none() | st.integers(4, 12),
    )
)
def test_sql_and_python_filters_agree(labelled_reader, event_filter):
    expected = filter(event_filter.matches_event, labelled_reader.iter_events(EventFilter()))
    assert list(labelled_reader.iter_events(event_filter)) == list(expected)


def test_label_filter_ignores_non_ascii_case(labelled_reader):
    events = labelled_reader.iter_events(EventFilter(kinds=["detection"], label="äpfel"))
    assert [event["label"] for event in events] == LABELS[:3]


def test_eviction_spares_labelled_events(data):
    events = [create_event(time_s=time_s) for time_s in range(4)]
    with closing(EventStore(data.events)) as store:
        store.add_events(events)
        EventReader(data.events).set_label(events[0]["id"], "blast")
        assert store.evict_events(10) == 2
    assert read_events(data) == [{**events[0], "user_label": "blast"}, events[3]]


def test_journal_sync_preserves_readings_and_cursors_without_a_commit(data, monkeypatch):
    readings = [create_event("reading", time_s) for time_s in range(6)]
    monkeypatch.setattr(writer, "SYNC_INTERVAL_S", 0)
    synced, log = data.root / "synced", data.root / "events.db-wal"

    def write_events():
        store = EventStore(data.events)
        store.get_cursor("sink")
        log_bytes = log.stat().st_size
        os.fsync = lambda file: os.fstat(file).st_size and synced.write_bytes(journal.read_bytes())
        for seq, reading in enumerate(readings):
            store.add_events([reading])
            store.advance_cursor("sink", seq)
            store.sync()
        if log.stat().st_size != log_bytes:
            synced.unlink()

    journal = data.events.with_suffix(".recent")
    run_and_kill(write_events)
    synced.replace(journal)  # as after a power cut
    with closing(EventStore(data.events)) as store:
        undelivered = store.get_events_after(store.get_cursor("sink"), 9)
        assert [event for _, event in undelivered] == readings[-1:]
        monkeypatch.setattr(writer, "COMMIT_INTERVAL_S", 0)
        store.add_events([create_event("reading")])
        store.sync()
        assert not journal.read_bytes()
    assert read_events(data)[:-1] == readings


def test_time_filter_works_across_blocks_and_clock_steps(data):
    events = [create_event("reading", time_s % 700) for time_s in range(1500)]
    with closing(EventStore(data.events)) as store:
        store.add_events(events[:1450])
        store.sync(force=True)
        store.add_events(events[1450:])
        for since_s, until_s in ((None, None), (60, 650), (690, None), (None, 1), (800, None)):
            event_filter, reader = (
                EventFilter(since_s=since_s, until_s=until_s),
                EventReader(data.events),
            )
            expected = list(filter(event_filter.matches_event, events))
            assert list(reader.iter_events(event_filter)) == expected
            lines = b"".join(reader.iter_json_lines(event_filter)).splitlines()
            assert list(map(json.loads, lines)) == expected
            assert [event for _, event in reader.get_newest_events(event_filter, 60)] == expected[
                :-61:-1
            ]


@pytest.mark.parametrize(
    "query", [EventReader.iter_events, EventReader.iter_json_lines, EventReader.get_last_event]
)
def test_corrupt_event_raises_vedette_error(data, query):
    with closing(EventStore(data.events)) as store:
        store.add_events([create_event(label="victim")])
    data.events.write_bytes(data.events.read_bytes().replace(b'"victim"', b"\0victim\0"))
    with pytest.raises(VedetteError, match="Cannot use the store"):
        list(query(EventReader(data.events), EventFilter()))


def test_open_event_is_saved_at_growing_intervals_with_bounded_lag(data, monkeypatch):
    saved_ages_s, age_s = set(), 0
    monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: age_s))
    with closing(EventStore(data.events)) as store:
        for age_s in range(0, 6000, 8):
            store.set_open_events([create_event(key="swell", age_s=age_s)])
            store.sync()
            (saved,) = EventReader(data.events).get_open_events(EventFilter())
            assert age_s - saved["age_s"] <= min(age_s / 10, 300)
            saved_ages_s.add(saved["age_s"])
    assert len(saved_ages_s) < 60
