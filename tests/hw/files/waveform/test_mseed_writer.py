from itertools import pairwise
from pathlib import Path

import numpy as np
import obspy
import pytest

from vedette_hw.files import read_recording
from vedette_hw.files.waveform.mseed_writer import MseedWriter, assign_seed_codes
from vedette_hw.signal import Chunk, Gap, SignalSpec, counted_chunk, join_chunks
from vedette_hw.util.versioned import NewerFormatError

START_S = 1_700_000_000.25
COUNTS = np.random.default_rng(0).integers(-100, 100, (20_000, 3)).astype(float)
INFRA20 = SignalSpec(("pressure",), 50.0, "Pa", "infrasound")


def write_and_read(path, chunk, step=37):
    writer = MseedWriter(path, chunk.spec)
    for first in range(0, len(chunk), step):
        writer.write(chunk[first : first + step])
    writer.close()
    items = list(read_recording(path))
    gaps = [item for item in items if isinstance(item, Gap)]
    return join_chunks(item for item in items if isinstance(item, Chunk)), gaps


def test_infra20_is_stored_as_compressed_counts(tmp_path):
    chunk = counted_chunk(INFRA20, COUNTS[:, :1] / 1000, START_S)
    restored, gaps = write_and_read(tmp_path / "a.mseed", chunk)
    assert (restored.spec.channels, restored.spec.unit, gaps) == (("pressure",), "Pa", [])
    assert np.array_equal(restored.samples, chunk.samples)
    assert np.allclose(restored.times_s, chunk.times_s, rtol=0, atol=1e-5)
    (trace,) = obspy.read(tmp_path / "a.mseed")
    assert (trace.id, trace.stats.starttime) == ("XX.PRESS..BDF", obspy.UTCDateTime(START_S))
    assert np.array_equal(trace.data, COUNTS[:, 0])
    assert (tmp_path / "a.mseed").stat().st_size < 2 * len(chunk)


@pytest.mark.parametrize("step", [7, 20_000])
@pytest.mark.parametrize(("scale", "unit"), [(1, "counts"), (np.pi, "Pa"), (1e7, None)])
def test_array_with_missing_samples_round_trips(tmp_path, scale, unit, step):
    positions_m = ((0.0, 1.0), None, (30.0, -4.5))
    spec = SignalSpec(("west", "XX.B..BDF", "å"), 100.0, unit, "infrasound", positions_m, 0.02)
    samples = COUNTS * scale
    samples[:50, 0] = samples[4000:9000, 1] = samples[777, 2] = np.nan
    uncut = counted_chunk(spec, samples, START_S)
    chunk = join_chunks([uncut[:12_000], uncut[13_000:]])
    restored, gaps = write_and_read(tmp_path / "a.mseed", chunk, step)
    assert restored.spec == spec
    assert np.array_equal(restored.samples, chunk.samples, equal_nan=True)
    assert np.allclose(restored.times_s, chunk.times_s, rtol=0, atol=1e-5)
    assert len(gaps) == 1
    assert sum(map(len, obspy.read(tmp_path / "a.mseed"))) == np.isfinite(chunk.samples).sum()


@pytest.mark.parametrize("drift", [1e-3, -1e-3])
def test_times_stay_accurate_with_clock_drift(tmp_path, drift):
    steps_s = np.where(np.arange(len(COUNTS)) < 5000, 0.02001, 0.02 * (1 + drift))
    spec = SignalSpec(("a", "b", "c"), 50.0, "counts")
    chunk = Chunk(spec, COUNTS, START_S + np.cumsum(steps_s))
    restored, gaps = write_and_read(tmp_path / "a.mseed", chunk)
    assert not gaps
    assert np.array_equal(restored.samples, COUNTS)
    assert abs(restored.times_s - chunk.times_s).max() < 0.013
    traces = obspy.read(tmp_path / "a.mseed").select(station="A")
    times_s = np.concatenate([trace.times("timestamp") for trace in traces])
    assert abs(times_s - chunk.times_s).max() < 0.013
    assert len(traces.merge(method=1)) == 1


@pytest.mark.parametrize("stretch", [0.5, 0.95, 1.01])
@pytest.mark.parametrize("from_row", [0, 5000])
def test_records_stay_full_during_clock_slew(tmp_path, stretch, from_row):
    steps_s = np.full(len(COUNTS), 0.02)
    steps_s[from_row : from_row + 8000] *= stretch
    chunk = Chunk(SignalSpec(("a", "b", "c"), 50.0, "counts"), COUNTS, START_S + steps_s.cumsum())
    restored, gaps = write_and_read(tmp_path / "a.mseed", chunk)
    assert (gaps, restored.spec.rate_hz) == ([], 50)
    assert np.array_equal(restored.samples, COUNTS)
    assert abs(restored.times_s - chunk.times_s).max() < 0.013
    assert (tmp_path / "a.mseed").stat().st_size < 2.5 * COUNTS.size
    traces = obspy.read(tmp_path / "a.mseed").select(station="A")
    assert abs(np.concatenate([x.times("timestamp") for x in traces]) - chunk.times_s).max() < 0.013


def test_slow_signal_is_flushed_every_minute(tmp_path):
    chunk = counted_chunk(SignalSpec(("p",), 1.0), COUNTS[:130, :1], START_S)
    writer = MseedWriter(tmp_path / "a.mseed", chunk.spec)
    for first, stop in pairwise(range(131)):
        writer.write(chunk[first:stop])
    assert sum(map(len, obspy.read(tmp_path / "a.mseed"))) >= 120
    writer.close()


def test_full_disk_raises_os_error(tmp_path):
    (tmp_path / "a.mseed").symlink_to(Path("/dev/full"))
    writer = MseedWriter(tmp_path / "a.mseed", INFRA20)
    with pytest.raises(OSError, match="No space"):
        writer.write(counted_chunk(INFRA20, COUNTS[:, :1], START_S))
    writer.close()


def test_codes_are_valid_and_distinct():
    names = ["sensor_1", "sensor_2", "", "XX.SENSO..HDF", "IM.I53H1..BDF", "im.long name.x.y"]
    assert assign_seed_codes(names, 100) == [
        *("XX.S1..HDF", "XX.S2..HDF", "XX.S3..HDF"),
        *("XX.SENSO..HDF", "IM.I53H1..BDF", "XX.LONGN..HDF"),
    ]


def test_sidecar_of_newer_format_is_rejected(tmp_path):
    write_and_read(tmp_path / "a.mseed", counted_chunk(INFRA20, COUNTS[:99, :1], START_S))
    (tmp_path / "a.mseed.json").write_text('{"format_version": 2, "columns": {}}')
    with pytest.raises(NewerFormatError, match=r"a\.mseed\.json \(format 2"):
        list(read_recording(tmp_path / "a.mseed"))
