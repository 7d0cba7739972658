import os
import tracemalloc

import numpy as np
import obspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.files.waveform import segments
from vedette_hw.files.waveform.segments import Channel, align_segments, split_into_segments
from vedette_hw.signal import Chunk, Gap, SignalSpec, join_chunks
from vedette_hw.source import SourceOptions

START_S = 1_600_000_000


def compute_wave(times_s):
    return np.sin(2 * np.pi * 1.3 * times_s) + np.cos(2 * np.pi * 5.1 * times_s)


def save_trace(
    path, station, start_s=0.0, seconds=60, rate=20, channel="BDF", file_format="MSEED", **sac
):
    times_s = start_s + np.arange(seconds * rate) / rate
    values = compute_wave(times_s) + (np.sin(2 * np.pi * 17 * times_s) if rate > 40 else 0)
    header = {"station": station, "channel": channel, "sampling_rate": rate}
    header |= {"starttime": obspy.UTCDateTime(START_S) + start_s} | ({"sac": sac} if sac else {})
    obspy.Trace(values.astype("f4"), header).write(str(path), file_format)
    return str(path)


def read_all_recordings(paths, **options):
    recordings = []
    for path, stream in read_recordings(paths, SourceOptions(**options)):
        items = list(stream)
        chunk = join_chunks(item for item in items if isinstance(item, Chunk))
        recordings.append((path, chunk, [item for item in items if isinstance(item, Gap)]))
    return recordings


@pytest.mark.parametrize("chunk_values", [500, 1 << 17])
def test_mixed_formats_and_rates_are_aligned_as_one_array(tmp_path, monkeypatch, chunk_values):
    monkeypatch.setattr(segments, "_CHUNK_VALUES", chunk_values)
    paths = [
        save_trace(tmp_path / "b", "B", start_s=10.02, file_format="SAC"),
        save_trace(tmp_path / "a", "A"),
        save_trace(tmp_path / "c", "C", start_s=5.003, rate=50, channel="HDF"),
    ]
    ((name, chunk, gaps),) = read_all_recordings(paths)
    assert (name, chunk.spec.rate_hz, gaps) == (paths[1], 20, [])
    assert chunk.spec.channels == (".A..BDF", ".B..BDF", ".C..HDF")
    times_s = chunk.times_s - START_S
    assert np.allclose(np.diff(times_s), 0.05, atol=1e-5)
    for values, start_s in zip(chunk.samples.T, (0, 10, 5), strict=True):
        inside = abs(times_s - start_s - 30) < 29.4
        assert abs(values - compute_wave(times_s))[inside].max() < 0.01
        assert np.isnan(values[abs(times_s - start_s - 30) > 30.1]).all()


def test_consecutive_files_are_one_recording_and_others_are_not(tmp_path):
    paths = [
        save_trace(tmp_path / "tomorrow", "A", start_s=86_400),
        *(save_trace(tmp_path / f"{s}{t}", s, start_s=t) for s in "AB" for t in (59, 0, 121)),
        save_trace(tmp_path / "copy", "A", start_s=86_400),
        save_trace(tmp_path / "seismic", "A", channel="BHZ"),
    ]
    recordings = read_all_recordings(paths)
    assert [path for path, _, _ in recordings] == [paths[0], paths[2], *paths[-2:]]
    _, chunk, gaps = recordings[1]
    assert (chunk.samples.shape, len(gaps)) == ((179 * 20, 2), 1)
    assert np.allclose(chunk.samples.T, compute_wave(chunk.times_s - START_S), atol=1e-4)


def test_distant_stations_are_separate_recordings(tmp_path):
    paths = [
        save_trace(tmp_path / name, name, file_format="SAC", stla=lat, stlo=10.0)
        for name, lat in (("A", 50.0), ("B", 50.001), ("C", 53.0))
    ]
    near, far = read_all_recordings(paths)
    assert np.allclose(near[1].spec.positions_m, [(0, 0), (0, 111.2)], atol=0.5)
    assert far[1].spec.channels == (".C..BDF",)


def test_corrupt_file_does_not_affect_others(tmp_path):
    paths = [save_trace(tmp_path / name, name, file_format="SAC") for name in "ABC"]
    os.truncate(paths[1], 900)
    recordings = read_recordings([*paths, str(tmp_path / "absent")], SourceOptions())
    assert len(next(next(recordings)[1]).spec.channels) == 2
    for cause in ("cut off", "does not exist"):
        _, items = next(recordings)
        with pytest.raises(InputError, match=cause):
            next(items)


def test_wav_files_are_an_array_only_when_they_are_named(tmp_path):
    paths = [str(tmp_path / f"{name}.wav") for name in ("north", "south")]
    for number, path in enumerate(paths):
        wavfile.write(path, 100, np.full(500, number, np.int16))
    assert len(read_all_recordings(paths)) == 2
    assert read_all_recordings(paths, channels=("z", "a"))[0][1].spec.channels == ("z", "a")
    ((_, chunk, _),) = read_all_recordings(paths, positions_m={"south": (0, -9), "north": (0, 9)})
    assert chunk.spec.positions_m == ((0, 9), (0, -9))
    assert (chunk.samples == [0, 1]).all()


def test_many_files_take_no_more_memory_or_handles_than_few(tmp_path):
    paths = [save_trace(tmp_path / f"{n}", "A", start_s=2000 * n, seconds=2000) for n in range(60)]
    peaks = []
    for count in (12, 60):
        tracemalloc.start()
        ((_, items),) = read_recordings(paths[:count], SourceOptions())
        handles = max(len(os.listdir("/proc/self/fd")) for _ in items)  # noqa: PTH208
        peaks.append((tracemalloc.get_traced_memory()[1], handles))
        tracemalloc.stop()
    assert peaks[1][0] < 1.3 * peaks[0][0]
    assert peaks[1][1] <= peaks[0][1] + 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.floats(0, 30), st.integers(1, 200)), min_size=1))
def test_any_segments_give_increasing_times_and_gaps(parts):
    channels = [Channel(name, rate, None) for name, rate in (("a", 20), ("b", 20), ("c", 50))]
    input_segments = [
        split_into_segments(channels[index], start_s, count, lambda _, rows: np.ones(rows))[0]
        for index, start_s, count in parts
    ]
    spec = SignalSpec(tuple({segment.channel.name: 0 for segment in input_segments}), 20)
    spans_s = [(segment.start_s, segment.last_s) for segment in input_segments]
    items = list(align_segments("x", spec, input_segments, dict.fromkeys(channels, 1)))
    chunk = join_chunks(item for item in items if isinstance(item, Chunk))
    steps_s = np.diff(chunk.times_s)
    assert (steps_s > 0).all()
    assert (steps_s > 0.0876).sum() <= len([i for i in items if isinstance(i, Gap)])
    assert np.allclose(chunk.samples[np.isfinite(chunk.samples)], 1)
    assert all(abs(chunk.times_s - edge_s).min() < 0.051 for edge_s in np.ravel(spans_s))


def test_real_sac_files_are_an_array_with_positions():
    paths = sorted(map(str, get_shared_path("infrasound/brp_uttr_explosion").glob("*.SAC")))
    ((_, chunk, _),) = read_all_recordings(paths)
    assert chunk.samples.shape == (120_000, 4)
    assert np.allclose(chunk.spec.positions_m[2], (155, 22), atol=1)
