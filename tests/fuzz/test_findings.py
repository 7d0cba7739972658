"""Regression tests for inputs found by fuzzing."""

import numpy as np
import obspy
import pytest

from fuzz import seeds
from fuzz.targets import TARGETS
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.inventory.stationxml import read_stationxml

IMPOSSIBLE = "impossible time or rate"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("reader-pen3", b"Interval = 1", b"Interval = 1e-320", IMPOSSIBLE),
        ("reader-pen3", b"\t5\n", b"\t1e30\n", IMPOSSIBLE),
        ("reader-csv", b"1700000001.15", b"1e308", IMPOSSIBLE),
        ("reader-csv", b"1700000001.15", b"1e12", IMPOSSIBLE),
        ("reader-bosch", b'"sensorIndex": 0', b'"sensorIndex": ' + b"9" * 400, "sensorIndex"),
        ("mseed-sidecar", b"1000.0", b"1e-320", "counts_per_pa=.* is out of range"),
        ("mseed-sidecar", b'"Pa"', b'"\xff"', "is damaged"),
        ("geometry", b"0.001", b"1e308", "pa_per_count is 1e\\+308"),
        ("geometry", b"1.5", b"1e308", "east_m=1e.308"),
        ("bundle-array", b"), }", b"    ", "bad header"),
        ("bundle-array", b"'shape': (", b"'shape': (" + b"9" * 30, "bad header"),
    ],
)
def test_invalid_value_error_names_cause(name, old, new, message):
    seed = TARGETS[name].seeds()[0]
    assert old in seed
    with pytest.raises(InputError, match=message):
        TARGETS[name].process_input(seed.replace(old, new))


def test_out_of_range_described_sensitivity_is_ignored(tmp_path):
    entries = read_stationxml(tmp_path, seeds.STATIONXML.replace(b"0.001 Pa", b"1e-320 Pa"))
    assert [entry.element.counts_per_pa for entry in entries] == [1000, 1000]


def test_station_code_may_contain_underscore(tmp_path):
    trace = obspy.Trace(np.arange(100, dtype=np.int32), {"station": "A_1", "channel": "BDF"})
    trace.write(str(tmp_path / "a.mseed"), "MSEED")
    (chunk,) = read_recording(tmp_path / "a.mseed")
    assert chunk.spec.channels == (".A_1..BDF",)
    assert chunk.samples[:, 0].tolist() == list(range(100))


def test_text_record_with_sample_rate_is_rejected(tmp_path):
    trace = obspy.Trace(np.frombuffer(b"GPS locked", "S1"), {"channel": "BDF"})
    trace.write(str(tmp_path / "a.mseed"), "MSEED", encoding="ASCII")
    with pytest.raises(InputError, match="text in place of samples"):
        list(read_recording(tmp_path / "a.mseed"))
