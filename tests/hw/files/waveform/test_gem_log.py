import numpy as np
import pytest

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.signal import Chunk, Gap, join_chunks
from vedette_hw.source import SourceOptions

NOON_S = 1_609_243_200


def write_log(path, serial=60, start_s=0.0, lat=43.0, lost=range(0), gps=True):
    """A 1 Hz wave, on ticks of 1.024 ms."""
    lines, last = ["#GemCSV0.91", f"S,{serial:03}", "C,1,15,20,0,0,0"], 0
    for row in range(3000):
        time_s = start_s + row / 100
        if row not in lost:
            count = round(1000 * np.sin(2 * np.pi * time_s))
            lines.append(f"D{round((time_s - 0.00893) / 0.001024) % 8192},{count - last}")
            last = count
        if gps and row % 100 == 50:
            second = int(time_s)
            fix_second = second + (second == 7)  # one wrong fix
            lines.append(
                f"G,{second / 0.001024 % 8192:.2f},90,2020,12,29,12,0,{fix_second}.0,{lat},-116.0"
            )
    path.write_text("\r\n".join(lines) + "\r\nD12")
    return path


def join_items(items):
    items = list(items)
    gaps = [item for item in items if isinstance(item, Gap)]
    return join_chunks(item for item in items if isinstance(item, Chunk)), gaps


def test_loggers_are_aligned_by_gps_time(tmp_path):
    paths = [write_log(tmp_path / "a"), write_log(tmp_path / "b", 61, 2.004, lat=43.001)]
    ((_, items),) = read_recordings(list(map(str, paths)), SourceOptions())
    chunk, _ = join_items(items)
    assert (chunk.spec.channels, chunk.spec.unit) == ((".060..HDF", ".061..HDF"), "Pa")
    assert np.allclose(chunk.spec.positions_m, [(0, 0), (0, 111.1)], atol=0.1)
    wave = 3.5012 * np.sin(2 * np.pi * (chunk.times_s - NOON_S))
    assert abs(chunk.samples.T - wave)[:, 250:2900].max() < 0.01


def test_lost_samples_are_a_gap_even_without_gps(tmp_path):
    path = write_log(tmp_path / "a", serial=20, lost=range(1000, 1100), gps=False)
    chunk, (gap,) = join_items(read_recording(path))
    assert (len(chunk), chunk.spec.unit) == (2900, "counts")
    assert gap.end_s - gap.start_s == pytest.approx(1.01, abs=0.005)


def test_corrupt_sample_is_rejected(tmp_path):
    path = write_log(tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(b"\nD1,", b"\nD1;", 1))
    with pytest.raises(InputError, match="line 5"):
        list(read_recording(path))


def test_both_encodings_of_a_real_log_agree():
    plain, compact = (
        join_items(
            read_recording(get_shared_path("infrasound/wire_samples") / f"gem_{form}_FILE0040.059")
        )[0]
        for form in ("plain", "compact")
    )
    assert len(plain) == 15_022
    assert np.array_equal(plain.samples, compact.samples)
    assert np.array_equal(plain.times_s, compact.times_s)
    assert np.allclose(plain.samples[:4, 0] / 0.0035012, [0, 72, -244, -1560])
    assert plain.times_s[0] == pytest.approx(1_609_200_247 - 10.75, abs=0.05)
