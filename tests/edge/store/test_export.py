from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from vedette_edge.events import EventFactory, Finding
from vedette_edge.store.clips import get_clip_path, save_clip
from vedette_edge.store.database.reader import EventFilter, EventReader, Mark
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.export import export_labelled_clips, export_marked_recordings
from vedette_edge.store.recordings import Recorder
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.files import read_recording
from vedette_hw.signal import Chunk, Record, SignalSpec, counted_chunk, join_chunks

START_S = 1_798_761_600
SIGNAL = counted_chunk(SignalSpec(("a",), 20.0), np.arange(2000.0)[:, None], START_S)


@pytest.fixture
def data(tmp_path):
    return DataDir(tmp_path / "box")


def store_labelled_clip(data, clip, label):
    event = EventFactory("box", "s").create_event(Finding("alarm", START_S, {}))
    save_clip(path := get_clip_path(data.clips, event["id"]), clip)
    with closing(EventStore(data.events)) as store:
        store.add_events([event])
    EventReader(data.events).set_label(event["id"], label)
    return path


def read_samples(path):
    chunks = (item for item in read_recording(path) if isinstance(item, Chunk))
    return join_chunks(chunks).samples[:, 0].tolist()


@pytest.mark.parametrize("is_named_in_clip", [True, False])
@pytest.mark.parametrize(("application", "extension"), [("gas", "csv"), ("infrasound", "mseed")])
def test_clip_is_exported_in_the_format_of_its_application(
    data, tmp_path, application, extension, is_named_in_clip
):
    SensorState(data, "s").save_memory({} if is_named_in_clip else {application: {}})
    spec = replace(SIGNAL.spec, application=application if is_named_in_clip else None)
    store_labelled_clip(data, replace(SIGNAL, spec=spec), "leak")
    assert export_labelled_clips(data, EventFilter(), tmp_path / "set") == 1
    (path,) = tmp_path.glob(f"set/leak/*.{extension}")
    assert read_samples(path) == list(range(2000))


def test_unusable_clips_are_skipped_with_a_warning(data, tmp_path, caplog):
    record = Record({"image": np.zeros(4)}, {})
    store_labelled_clip(data, replace(SIGNAL[:1], records=(record,)), "record")
    store_labelled_clip(data, SIGNAL, "corrupt").write_bytes(b"PK")
    store_labelled_clip(data, SIGNAL, "evicted").unlink()
    store_labelled_clip(data, SIGNAL, "valid")
    assert export_labelled_clips(data, EventFilter(), tmp_path / "set") == 1
    assert [path.name for path in (tmp_path / "set").iterdir()] == ["valid"]
    for expected in ("no `write_example`", "is damaged", "1 labelled events"):
        assert expected in caplog.text


def test_marks_on_miniseed_become_class_directories(data, tmp_path):
    with closing(Recorder(data.recordings / "s", "mseed")) as recorder:
        recorder.write(SIGNAL)
    spans = {"wind": (10, 30), "truck": (50, 60)}
    for label, (start_s, end_s) in spans.items():
        EventReader(data.events).add_mark(Mark("s", START_S + start_s, START_S + end_s, label))
    assert export_marked_recordings(data, "s", EventFilter(), tmp_path / "set") == 2
    for label, (start_s, end_s) in spans.items():
        (path,) = tmp_path.glob(f"set/{label}/*.mseed")
        assert read_samples(path) == list(range(20 * start_s, 20 * end_s))
