import gzip
import io
import random
import struct
import wave

import numpy as np
import obspy
import pymseed
import pytest
from scipy.io import wavfile

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.files.waveform import mseed, segments
from vedette_hw.signal import Chunk, Gap, join_chunks
from vedette_hw.source import SourceOptions

START = obspy.UTCDateTime("2021-03-04T05:06:07.25")
VALUES = np.random.default_rng(1).integers(-30000, 30000, 5000).astype(np.int32)


def read_signal(path, **options):
    items = list(read_recording(path, SourceOptions(**options)))
    gaps = [item for item in items if isinstance(item, Gap)]
    return join_chunks(item for item in items if isinstance(item, Chunk)), gaps


def make_trace(first=0, stop=None, rate=20.0, station="A", channel="BDF", values=VALUES):
    header = {"network": "XX", "station": station, "channel": channel, "sampling_rate": rate}
    return obspy.Trace(values[first:stop].copy(), {**header, "starttime": START + first / rate})


def save_traces(path, traces, form="MSEED", **options):
    obspy.Stream(traces).write(str(path), form, **options)
    return path


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(mseed, "BLOCK_BYTES", 1500)
        monkeypatch.setattr(segments, "_CHUNK_VALUES", 700)


@pytest.mark.parametrize(
    "name",
    [
        "brp_uttr_explosion/*BRP1*",
        "i53_analyst_picks/I53H1.SAC",
        "adak_bogoslof/*.mseed",
        "i59_hawaii/*.mseed",
        "park_gem_array/noise.mseed",
        "park_gem_array/aftershock_beginning.mseed",
        "gem_noise/*.mseed",
        "wire_samples/*.mseed",
    ],
)
@pytest.mark.filterwarnings("ignore:Sample spacing")
def test_real_recordings_equal_obspy(name):
    path = next(get_shared_path("infrasound").glob(name))
    chunk, gaps = read_signal(path)
    traces = obspy.read(str(path))
    assert chunk.spec.channels == tuple(sorted({trace.id for trace in traces}))
    assert not gaps
    assert np.isfinite(chunk.samples).sum() == sum(map(len, traces))
    for trace in traces:
        assert chunk.spec.rate_hz == trace.stats.sampling_rate
        row = np.argmin(abs(chunk.times_s - trace.stats.starttime.timestamp))
        assert abs(chunk.times_s[row] - trace.stats.starttime.timestamp) < trace.stats.delta / 2
        assert np.array_equal(
            chunk.samples[row:, chunk.spec.column(trace.id)][: len(trace)], trace.data
        )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("rate", [20, 100, 3, 0.1, 51.38, 1 / 60, 1000])
def test_sac(tmp_path, order, rate):
    chunk, _ = read_signal(
        save_traces(tmp_path / "x", [make_trace(rate=rate)], "SAC", byteorder=order)
    )
    assert chunk.spec.channels == ("XX.A..BDF",)
    assert (chunk.spec.rate_hz, chunk.spec.unit) == (rate, None)
    assert chunk.spec.application == "infrasound"
    assert chunk.times_s[0] == 1614834367.25
    assert np.array_equal(chunk.samples[:, 0], VALUES)


def test_sac_unit_from_user_field(tmp_path):
    trace = make_trace()
    trace.stats.sac = {"kuser0": "Pa"}
    assert read_signal(save_traces(tmp_path / "x", [trace], "SAC"))[0].spec.unit == "Pa"


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("encoding", "kind", "unit"),
    [("STEIM2", "i4", "counts"), ("INT16", "i2", "counts"), ("FLOAT32", "f4", None)],
)
def test_mseed_encodings(tmp_path, blocks, order, encoding, kind, unit):
    trace = make_trace(values=VALUES.astype(kind))
    chunk, gaps = read_signal(
        save_traces(tmp_path / "x", [trace], encoding=encoding, byteorder=order, reclen=512)
    )
    assert (chunk.spec.unit, chunk.spec.rate_hz, gaps) == (unit, 20, [])
    assert np.array_equal(chunk.samples[:, 0], VALUES)
    assert np.allclose(chunk.times_s - START.timestamp, trace.times(), atol=1e-6)


def test_mseed_3(tmp_path, blocks):
    traces = pymseed.MS3TraceList()
    traces.add_data("FDSN:XX_A__B_D_F", VALUES, "i", 20.0, starttime_str=str(START))
    traces.to_file(tmp_path / "x", format_version=3, max_record_length=700)
    assert np.array_equal(read_signal(tmp_path / "x")[0].samples[:, 0], VALUES)


def test_mseed_gaps_overlaps_and_shuffled_records(tmp_path, blocks, caplog):
    traces = [
        make_trace(0, 1500),
        make_trace(1200, 2000),
        make_trace(3000),
        make_trace(500, 1800, station="B"),
    ]
    data = save_traces(tmp_path / "x", traces, reclen=512).read_bytes()
    records = [data[start : start + 512] for start in range(0, len(data), 512)]
    random.Random(2).shuffle(records)
    (tmp_path / "x").write_bytes(gzip.compress(b"".join(records)))
    chunk, gaps = read_signal(tmp_path / "x")
    rows = np.r_[0:2000, 3000:5000]
    assert np.array_equal(chunk.samples[:, 0], VALUES[rows])
    partial = np.where((rows >= 500) & (rows < 1800), VALUES[rows], np.nan)
    assert np.array_equal(chunk.samples[:, 1], partial, equal_nan=True)
    assert np.allclose(chunk.times_s - START.timestamp, rows / 20, atol=1e-6)
    assert [(gap.start_s, gap.end_s) for gap in gaps] == [tuple(chunk.times_s[1999:2001])]
    assert not caplog.text


def test_mseed_conflicting_overlap_is_logged(tmp_path, caplog):
    chunk, _ = read_signal(
        save_traces(tmp_path / "x", [make_trace(0, 100), make_trace(90, 200, values=VALUES + 1)])
    )
    assert np.array_equal(chunk.samples[:, 0], np.r_[VALUES[:100], VALUES[100:200] + 1])
    assert "10 samples twice" in caplog.text


def test_mseed_clock_drift_is_not_a_gap(tmp_path, blocks):
    traces = [make_trace(first, first + 100) for first in range(0, 5000, 100)]
    for number, trace in enumerate(traces):
        trace.stats.starttime += number * 0.005
    chunk, gaps = read_signal(save_traces(tmp_path / "x", traces, reclen=512))
    assert not gaps
    assert np.array_equal(chunk.samples[:, 0], VALUES)


def test_mseed_keeps_the_pressure_channel_among_other_rates(tmp_path, caplog):
    chunk, _ = read_signal(
        save_traces(tmp_path / "x", [make_trace(), make_trace(rate=100, channel="HHZ")])
    )
    assert chunk.spec.channels == ("XX.A..BDF",)
    assert "XX.A..HHZ" in caplog.text


def test_rate_option_preserves_gap(tmp_path):
    chunk, gaps = read_signal(
        save_traces(tmp_path / "x", [make_trace(0, 100), make_trace(200, 300)]), rate_hz=10
    )
    assert np.allclose(chunk.times_s - START.timestamp, np.r_[0:100, 200:300] / 10)
    assert (chunk.spec.rate_hz, len(gaps)) == (10, 1)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_integer_wav(tmp_path, width):
    top = 1 << (8 * width - 1)
    values = [-top, -1, 0, 1, top - 1, 5]
    stored = [value + 128 for value in values] if width == 1 else values
    with wave.open(str(tmp_path / "x"), "wb") as out:
        out.setparams((2, width, 200, 0, "NONE", ""))
        out.writeframes(b"".join(v.to_bytes(width, "little", signed=width > 1) for v in stored))
    chunk, _ = read_signal(tmp_path / "x")
    assert (chunk.spec.channels, chunk.spec.unit) == (("ch1", "ch2"), "counts")
    assert chunk.samples.ravel().tolist() == values
    assert chunk.times_s.tolist() == [0, 0.005, 0.01]


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_float_wav(tmp_path, kind):
    wavfile.write(tmp_path / "x", 800, np.array([0.5, -2, np.inf], kind))
    chunk, _ = read_signal(tmp_path / "x")
    assert (chunk.spec.unit, chunk.spec.rate_hz) == (None, 800)
    assert np.array_equal(chunk.samples[:, 0], [0.5, -2, np.nan], equal_nan=True)


def test_extensible_wav_with_zero_data_size(tmp_path):
    form = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 1, 50, 100, 2, 16, 22, 16, 0, 1)
    head = b"RIFF\0\0\0\0WAVELIST\3\0\0\0abc\0fmt (\0\0\0" + form + b"data\0\0\0\0"
    (tmp_path / "x").write_bytes(head + struct.pack("<3h", 1, -2, 3))
    assert read_signal(tmp_path / "x")[0].samples[:, 0].tolist() == [1, -2, 3]


def encode_file(form):
    out = io.BytesIO()
    if form == "WAV":
        wavfile.write(out, 20, VALUES)
    else:
        make_trace().write(out, form)
    return out.getvalue()


@pytest.mark.parametrize("form", ["SAC", "MSEED", "WAV"])
@pytest.mark.parametrize("size", [400, 4100, 5000, -1])
def test_truncated_files_are_rejected(tmp_path, form, size):
    (tmp_path / "x").write_bytes(encode_file(form)[:size])
    with pytest.raises(InputError, match="x is cut off"):
        read_signal(tmp_path / "x")


def test_overwritten_mseed_record_is_rejected(tmp_path):
    data = encode_file("MSEED")
    (tmp_path / "x").write_bytes(data[:4096] + b"\xff" * 4096 + data[8192:])
    with pytest.raises(InputError, match="damaged miniSEED record"):
        read_signal(tmp_path / "x")


@pytest.mark.parametrize("form", ["SAC", "MSEED", "WAV"])
def test_corrupt_headers_never_crash(tmp_path, form):
    rng, rejected_count = random.Random(3), 0
    for _ in range(300):
        data = bytearray(encode_file(form))
        for _ in range(4):
            data[rng.randrange(440 if form == "SAC" else 64)] = rng.randrange(256)
        (tmp_path / "x").write_bytes(data)
        try:
            assert not np.isinf(read_signal(tmp_path / "x")[0].samples).any()
        except InputError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.parametrize(
    ("scale", "values", "unit", "factor"),
    [(4096, VALUES, "Pa", 2**-12), (2**-12, VALUES, "Pa", 2**-12), (4096, VALUES / 64, None, 1)],
)
def test_sac_scale_applies_only_to_integer_samples(tmp_path, scale, values, unit, factor):
    trace = make_trace(values=values)
    trace.stats.calib = scale
    chunk, _ = read_signal(save_traces(tmp_path / "x", [trace], "SAC"))
    assert chunk.spec.unit == unit
    assert np.array_equal(chunk.samples[:, 0], values * factor)


def test_wav_with_24_bit_samples_in_32_bit_frames_and_no_rate(tmp_path):
    format_chunk = struct.pack("<HHIIHH", 1, 1, 0, 0, 4, 24)
    header = b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0" + format_chunk + b"data\x0c\0\0\0"
    (tmp_path / "x").write_bytes(header + struct.pack("<3i", 1, -2, 2**23 - 1))
    chunk, _ = read_signal(tmp_path / "x", rate_hz=0.5)
    assert (chunk.spec.rate_hz, chunk.samples[:, 0].tolist()) == (0.5, [1, -2, 2**23 - 1])


def test_wav_with_too_many_channels_is_rejected(tmp_path):
    wavfile.write(tmp_path / "x", 20, np.zeros((2, 1025), np.int16))
    with pytest.raises(InputError, match="1025 channels: give at most 1024"):
        read_signal(tmp_path / "x")
