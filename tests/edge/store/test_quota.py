import errno
import os
import shutil
from contextlib import closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from vedette_edge.events import EventFactory, Finding
from vedette_edge.store import quota
from vedette_edge.store.clips import get_clip_path, save_clip
from vedette_edge.store.database.reader import EventFilter, EventReader, Mark
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.output_ledger import LEDGER_NAME, OutputLedger
from vedette_edge.store.owned_files import FileScanner
from vedette_edge.store.quota import QuotaEnforcer
from vedette_edge.store.recordings import DAY_S, Recorder
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.signal import SignalSpec, counted_chunk

START_S = 20_000 * DAY_S
SAMPLES = np.random.default_rng(0).normal(size=(40_000, 1))


class BoxFiles:
    """Writes files as a box does, each one newer than the last."""

    def __init__(self, root):
        self.data = DataDir(root)
        SensorState(self.data, "s").save_memory({})
        self.store, self.reader = EventStore(self.data.events), EventReader(self.data.events)
        self._times_s = count(1)

    def set_next_time(self, path):
        os.utime(path, (time_s := next(self._times_s), time_s))
        return path

    def write_recording(self, day, extension="csv", offset_s=0):
        chunk = counted_chunk(SignalSpec(("a",), 20.0), SAMPLES, START_S + day * DAY_S + offset_s)
        with closing(Recorder(self.data.recordings / "s", extension)) as recorder:
            recorder.write(chunk)
        return self.set_next_time(recorder.path)

    def write_clip(self, label=None):
        (event,) = self.add_events("detection", 1)
        path = get_clip_path(self.data.clips, event["id"])
        save_clip(path, counted_chunk(SignalSpec(("a",), 20.0), SAMPLES))
        if label:
            self.reader.set_label(event["id"], label)
        return self.set_next_time(path)

    def add_events(self, kind, event_count):
        factory = EventFactory("box", "s")
        events = [factory.create_event(Finding(kind, time_s, {})) for time_s in range(event_count)]
        self.store.add_events(events)
        self.store.close()  # checkpoints the write-ahead log, so that sizes are stable
        self.store = EventStore(self.data.events)
        return events

    def list_events(self):
        return list(self.reader.iter_events(EventFilter()))

    def measure_bytes(self):
        return FileScanner(self.data).scan_files().total_bytes

    def enforce_quota(self, quota_bytes):
        return QuotaEnforcer(self.data, self.store, quota_bytes).enforce_quota()


@pytest.fixture
def box(tmp_path):
    files = BoxFiles(tmp_path / "data")
    yield files
    files.store.close()


def set_disk_shortfall(monkeypatch, shortfall_bytes):
    usage = SimpleNamespace(free=quota.RESERVE_BYTES - shortfall_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: usage)


def test_quota_evicts_recordings_then_clips_then_readings(box):
    paths = [box.write_clip(), box.write_recording(0), box.write_recording(1)]
    readings = box.add_events("reading", 5000)
    detection = box.list_events()[0]
    for expected in ([True, False, True], [True, False, False], [False, False, False]):
        result = box.enforce_quota(box.measure_bytes() - 1)
        assert [path.exists() for path in paths] == expected
        assert (result.faults, result.stored_bytes) == ([], box.measure_bytes())
    quota_bytes, faults = box.measure_bytes() // 2, []
    enforcer = QuotaEnforcer(box.data, box.store, quota_bytes)
    while (result := enforcer.enforce_quota()).evicted_event_count:
        faults += result.faults
    assert box.measure_bytes() <= quota_bytes
    first, *others = box.list_events()
    assert 1500 < len(others) < 2500
    assert (first, others) == (detection, readings[-len(others) :])
    assert len(faults) == 1


@pytest.mark.parametrize("is_disk_low", [False, True])
def test_user_files_are_neither_counted_nor_evicted(box, tmp_path, monkeypatch, is_disk_low):
    table, waveform = box.write_recording(0), box.write_recording(1, "mseed")
    clip, root = box.write_clip(), box.data.root
    owned_bytes = box.measure_bytes()
    sidecar = waveform.with_suffix(".mseed.json")
    assert sidecar.exists()
    copies = {
        "recordings/trip/a.mseed": waveform,
        f"recordings/backup/{waveform.name}": waveform,
        f"recordings/{table.name}": table,
        f"recordings/s/saved/{table.name}": table,
        f"recordings/s/{table.stem} copy.csv": table,
        f"recordings/s/{table.name}.bak": table,
        "recordings/s/2024-1-2T030405.6.csv": table,
        "recordings/s/2020-01-02T030405.000000.csv": clip,
        "clips/take1.npz": clip,
        f"clips/best/{clip.name}": clip,
        "sensors/backup/notes.csv": table,
        "models/s/mine.bundle": clip,
        "events-corrupt-1.db": clip,
        f"../archive/{table.name}": table,
    }
    for name, source in copies.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    np.savez(foreign_clip := root / "clips" / f"{'a' * 32}.npz", samples=SAMPLES)
    (video := root / "video.mov").touch()
    os.truncate(video, 5 * 10**9)
    links = {
        root / "recordings/s/2021-01-02T030405.000000.csv": tmp_path / "archive" / table.name,
        root / "clips" / f"{'b' * 32}.npz": root / "clips/take1.npz",
        root / "recordings/linked": tmp_path / "archive",
    }
    for link, target in links.items():
        link.symlink_to(target)
    assert FileScanner(box.data, ["linked"]).scan_files().total_bytes == owned_bytes
    assert box.enforce_quota(4 * 10**9).stored_bytes == owned_bytes
    assert all(path.exists() for path in (table, waveform, clip))

    set_disk_shortfall(monkeypatch, quota.RESERVE_BYTES if is_disk_low else 0)
    QuotaEnforcer(box.data, box.store, 10**9 if is_disk_low else 1, ["linked"]).enforce_quota()
    assert not any(path.exists() for path in (table, waveform, sidecar, clip))
    user_paths = [*(root / name for name in copies), foreign_clip, video, *links]
    assert [path for path in user_paths if not path.exists()] == []


@pytest.mark.parametrize("is_disk_low", [False, True])
def test_labelled_files_are_evicted_last_with_a_fault(box, monkeypatch, is_disk_low):
    labelled_clip, unmarked_run = box.write_clip("quarry"), box.write_recording(0)
    marked = box.write_recording(0, offset_s=10_000)
    later_day, clip = box.write_recording(1), box.write_clip()
    box.reader.add_mark(Mark("s", START_S + 11_000, START_S + 11_060, "coffee"))
    order = [unmarked_run, later_day, clip, marked, labelled_clip]
    set_disk_shortfall(monkeypatch, int(is_disk_low))
    while order:
        evicted = order.pop(0)
        quota_bytes = 10**9 if is_disk_low else box.measure_bytes() - 150_000
        faults = box.enforce_quota(quota_bytes).faults
        assert not evicted.exists()
        assert all(path.exists() for path in order)
        is_reported = any("Labelled clips or marked recordings" in fault for fault in faults)
        assert is_reported == (evicted in (marked, labelled_clip))
    assert box.list_events()[0]["user_label"] == "quarry"


def test_readings_go_before_labelled_files_until_the_database_floor(box):
    recordings = [box.write_recording(day) for day in range(3)]
    box.reader.add_mark(Mark("s", START_S, label="never ended"))
    (alarm,) = box.add_events("alarm", 1)
    box.add_events("reading", 8000)
    assert box.enforce_quota(box.measure_bytes() - 200_000).evicted_event_count > 0
    assert all(path.exists() for path in recordings)
    enforcer = QuotaEnforcer(box.data, box.store, 3_200_000)
    for _ in range(10):
        enforcer.enforce_quota()
    assert [path.exists() for path in recordings] == [False, True, True]
    assert box.list_events()[0] == alarm
    assert len(box.list_events()) > 500


def test_faults_about_labelled_files_are_rate_limited(box, monkeypatch):
    enforcer, fault_counts = QuotaEnforcer(box.data, box.store, 10**9), []
    set_disk_shortfall(monkeypatch, 1)
    for _ in range(3):
        box.write_clip("quarry")
    for _ in range(3):
        fault_counts.append(len(enforcer.enforce_quota().faults))
    monkeypatch.setattr(quota, "FAULT_INTERVAL_S", 0)
    (fault,) = enforcer.enforce_quota().faults
    assert fault_counts == [1, 0, 0]
    assert "deleted (2)" in fault


def test_undeletable_file_is_skipped_with_one_warning(box, monkeypatch, caplog):
    recording, clip, unlink = box.write_recording(0), box.write_clip(), Path.unlink

    def unlink_except_recording(path, **options):
        if path == recording:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_except_recording)
    enforcer = QuotaEnforcer(box.data, box.store, 1)
    for _ in range(2):
        enforcer.enforce_quota()
    assert (recording.exists(), clip.exists()) == (True, False)
    assert caplog.text.count("Cannot evict") == 1


def test_only_registered_and_unchanged_outputs_are_evicted(box, tmp_path):
    names = ("old.npy", os.fsdecode(b"\xff.npy"), "edited.npy", "new.npy", "user.npy")
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.write_bytes(bytes(10**6))
        box.set_next_time(path)
    ledger = OutputLedger(box.data.sensors / "s")
    ledger.register_files(paths[:2])
    with (box.data.sensors / "s" / LEDGER_NAME).open("a") as file:
        file.write('\n[1, "/trunc')
    ledger.register_files(paths[2:4])
    paths[2].write_bytes(b"edited by the user")
    assert box.measure_bytes() // 10**6 == 3
    box.enforce_quota(1_500_000)
    assert [path.exists() for path in paths] == [False, False, True, True, True]
    assert [*ledger.list_files()] == [paths[3]]
    assert "old.npy" not in (box.data.sensors / "s" / LEDGER_NAME).read_text()
