from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from full_disk import simulate_full_disk
from vedette_edge.application import Application
from vedette_edge.events import EventFactory, EventKind, Finding
from vedette_edge.signal_buffer import SignalBuffer
from vedette_edge.store.clips import get_clip_path, load_clip
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.owned_files import FileScanner
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.signal import SignalSpec, counted_chunk

APPLICATION = Application(start=None)


@pytest.fixture
def data(tmp_path):
    return DataDir(tmp_path / "box")


@pytest.fixture
def signal_buffer():
    signal_buffer = SignalBuffer()
    signal_buffer.append(counted_chunk(SignalSpec(("a",), 1.0), np.arange(500.0)[:, None]))
    return signal_buffer


def create_storage(data, *, is_live=True, **application_fields):
    storage = SensorStorage(data, "s", records_signal=is_live)
    application = replace(APPLICATION, **application_fields)
    storage.start_stream(
        SimpleNamespace(application=application, manifest=SimpleNamespace(application="fifth"))
    )
    return storage


def create_event(kind, time_s=100.0, end_s=None, **fields):
    return EventFactory().create_event(Finding(kind, time_s, fields, end_s=end_s))


def test_clip_spans_the_event_for_the_kinds_that_the_application_declares(data, signal_buffer):
    events = [create_event(EventKind.IDENTIFICATION, end_s=200.0), create_event(EventKind.ALARM)]
    create_storage(data, clip_kinds={EventKind.IDENTIFICATION}).save_clips(events, signal_buffer)
    clip, no_clip = (load_clip(get_clip_path(data.clips, event["id"])) for event in events)
    assert (clip.times_s[0], clip.times_s[-1], clip.spec.application) == (70, 230, "fifth")
    assert no_clip is None


@pytest.mark.parametrize("is_live", [True, False])
def test_only_outputs_of_a_live_sensor_are_under_the_quota(data, signal_buffer, tmp_path, is_live):
    mask, source = tmp_path / "mask.npy", tmp_path / "sweep.h5"
    for path in (mask, source):
        path.write_bytes(b"content")
    event = create_event(EventKind.CLUTTER, mask=str(mask), picture=None, input=str(source))
    storage = create_storage(data, is_live=is_live, output_fields=("mask", "picture"))
    storage.save_clips([event], signal_buffer)
    outputs = FileScanner(data).scan_files().outputs
    assert [file.path for file in outputs] == ([mask] if is_live else [])


def test_full_disk_gives_one_fault_until_a_clip_is_saved_again(data, signal_buffer):
    storage, item_types = create_storage(data), []
    for _ in range(2):
        with simulate_full_disk():
            storage.save_clips([create_event(EventKind.ALARM)] * 3, signal_buffer)
            storage.save_state({"fifth": {}}, signal_buffer, force=True)
        storage.save_clips([create_event(EventKind.ALARM)], signal_buffer)
        item_types += [type(item).__name__ for item in storage.drain_faults()]
    assert item_types == ["Fault", "Recovery"] * 2


def test_newer_last_input_gives_one_fault_and_is_unchanged(data, signal_buffer):
    storage = create_storage(data)
    storage.state.directory.mkdir(parents=True)
    np.savez(path := storage.state.directory / "last_input.npz", format=2)
    content = path.read_bytes()
    for _ in range(2):
        storage.save_state({}, signal_buffer, force=True)
    (fault,) = storage.drain_faults()
    assert "A newer Vedette wrote" in fault.reason
    assert path.read_bytes() == content
