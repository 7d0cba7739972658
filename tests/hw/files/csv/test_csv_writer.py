import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_hw.errors import InputError
from vedette_hw.files import TableWriter, read_recording
from vedette_hw.signal import SignalSpec, counted_chunk

NAMES = ["a", "=1+1", "-x", "@b", "'q", "time", "T", "RH", "7", "x,y", 'a;=b"', "µ", "nan", "Date"]


@given(
    st.lists(st.sampled_from(NAMES), min_size=1, unique=True),
    st.lists(st.floats(allow_infinity=False), min_size=2, max_size=9),
)
def test_written_tables_read_back_exactly(tmp_path_factory, names, values):
    path, spec = tmp_path_factory.mktemp("written") / "x.csv", SignalSpec(tuple(names), 3.0)
    chunk = counted_chunk(spec, np.tile(np.c_[values], len(names)), 1.8e9 + 0.123)
    for part in (chunk[:1], chunk[1:]):
        writer = TableWriter(path, spec)
        writer.write(part)
        writer.close()
    [restored] = read_recording(path)
    assert restored.spec == spec
    assert np.array_equal(restored.samples, chunk.samples, equal_nan=True)
    assert np.array_equal(restored.times_s, chunk.times_s)
    assert not any(f",{mark}" in path.read_text().split("\n")[0] for mark in "=-+@")


def test_append_after_truncated_row(tmp_path, caplog):
    path, spec = tmp_path / "x.csv", SignalSpec(("a",), 1.0)
    path.write_text("time,a\n0.0,123.5\n1.0,123.5\n2.0,12")
    writer = TableWriter(path, spec)
    writer.write(counted_chunk(spec, np.array([[4.0]]), 3))
    writer.close()
    [chunk] = read_recording(path)
    assert np.array_equal(chunk.samples[:, 0], [123.5, 123.5, np.nan, 4], True)
    assert "line 4" in caplog.text
    with pytest.raises(InputError, match="other columns"):
        TableWriter(path, SignalSpec(("b",), 1.0))


def test_file_is_closed_when_header_write_fails(monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, _data):
            raise OSError(28, "No space left on device")

    file = FullDisk()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda *_: file)
        with pytest.raises(OSError, match="No space"):
            TableWriter(Path("x.csv"), SignalSpec(("a",), 1.0))
    assert file.closed
