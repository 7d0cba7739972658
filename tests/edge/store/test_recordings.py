import errno
import gc
import os
from contextlib import closing

import numpy as np
import pytest

from full_disk import simulate_full_disk
from vedette_edge.signal_buffer import SignalBuffer
from vedette_edge.store import recordings
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import DAY_S, Recorder, read_recorded_signal
from vedette_hw.signal import SignalSpec, counted_chunk, join_chunks

SIGNAL = counted_chunk(SignalSpec(("a",), 1.0), np.arange(400.0)[:, None], DAY_S * 20_000 - 50)


@pytest.fixture
def data(tmp_path):
    return DataDir(tmp_path)


def test_recordings_split_at_midnight_and_resume_after_full_disk(data):
    recorder = Recorder(data.recordings / "s", "csv")
    assert recorder.write(SIGNAL[:100]) is None
    with simulate_full_disk():
        faults = [recorder.write(SIGNAL[start : start + 50]) for start in range(100, 300, 50)]
    assert [fault.what for fault in faults if fault] == ["disk"]
    assert recorder.write(SIGNAL[300:]) is None
    recorder.close()
    chunks = [chunk for _, chunk in read_recorded_signal(data, "s")]
    assert [len(chunk) for chunk in chunks] == [50, 50, 100]
    assert join_chunks(chunks).samples[-1] == 399


@pytest.mark.filterwarnings(
    "error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("extension", ["csv", "mseed"])
def test_full_disk_leaves_no_file_open(data, extension):
    recorder = Recorder(data.recordings / "s", extension)
    descriptors = os.listdir("/proc/self/fd")  # noqa: PTH208
    with simulate_full_disk():
        faults = [recorder.write(SIGNAL[start : start + 70]) for start in range(50, 400, 70)]
        recorder.close()
        gc.collect()
    assert any(fault and "free some space" in fault.reason for fault in faults)
    assert os.listdir("/proc/self/fd") == descriptors  # noqa: PTH208


def test_read_only_disk_is_not_reported_as_full(data, monkeypatch):
    def fail_to_open(_path, _spec):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(recordings, "open_writer", fail_to_open)
    reason = Recorder(data.recordings / "s", "csv").write(SIGNAL).reason
    assert "remount" in reason
    assert "space" not in reason


@pytest.mark.parametrize("extension", ["csv", "mseed"])
def test_signals_with_equal_times_go_to_separate_files(data, extension):
    signal_buffer, spec = SignalBuffer(), SignalSpec(("a",), 20.0)
    with closing(Recorder(data.recordings / "s", extension)) as recorder:
        for level in (1.0, 2.0):
            chunk = counted_chunk(spec, np.full((100, 1), level))
            recorder.write(chunk)
            signal_buffer.append(chunk)
    assert [chunk.samples.sum() for _, chunk in read_recorded_signal(data, "s")] == [100, 200]
    assert signal_buffer.get_range().samples.sum() == 200
