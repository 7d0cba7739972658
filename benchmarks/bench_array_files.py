"""Reading an array's files with alignment, and archiving a live signal, compared with ObsPy."""

import io
from functools import partial

import numpy as np
import obspy

from bench_files import RATE_HZ, START, decode_with_libmseed, generate_counts
from harness import Row, make_sizes, measure_calls
from reading import compare_readers, make_scratch_directory
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.files.waveform.mseed_writer import MseedWriter
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.source import SourceOptions

ELEMENTS = 6


def read_array_items(paths):
    [(_, items)] = read_recordings(paths, SourceOptions())
    return items


def read_obspy_array(paths, lag_s):
    stream = obspy.Stream([trace for path in paths for trace in obspy.read(path, "MSEED")])
    if lag_s:
        rows = len(stream[0]) - 2
        stream.interpolate(RATE_HZ, "lanczos", starttime=START + 1 / RATE_HZ, npts=rows, a=8)
    samples = np.stack([trace.data for trace in stream], axis=1, dtype=float)
    return samples, stream[0].times("timestamp")


def assert_same_array(signal, answer):
    """Two windowed sincs differ near half the rate, where this noise has much of its power."""
    samples, times_s = (values[20:-20] for values in answer)
    ours = signal[int(signal.times_s.searchsorted(times_s[0] - 1e-3)) :][: len(times_s)]
    np.testing.assert_allclose(ours.times_s, times_s, rtol=0, atol=1e-6)
    np.testing.assert_allclose(ours.samples[:, 0], samples[:, 0], atol=0.1)
    assert np.std(ours.samples - samples) < 0.05 * np.std(np.diff(samples, axis=0))


def measure_array_reading():
    with make_scratch_directory() as directory:
        paths = [str(directory / f"{number}.mseed") for number in range(ELEMENTS)]
        for lag_s, lengths in ((0, make_sizes(120, 3600, "s")), (0.0013, make_sizes(60, 300, "s"))):
            for size in lengths:
                for number, path in enumerate(paths):
                    header = {"station": f"S{number}", "channel": "HDF", "sampling_rate": RATE_HZ}
                    header["starttime"] = START + number * lag_s
                    obspy.Trace(generate_counts(size.count * RATE_HZ), header).write(path, "MSEED")
                feature = f"{ELEMENTS} miniSEED files, {'out of' if lag_s else 'in'} step"
                peers = {"ObsPy": partial(read_obspy_array, paths, lag_s)}
                decoder = "libmseed", partial(decode_with_libmseed, *paths)
                yield compare_readers(
                    feature,
                    size,
                    partial(read_array_items, paths),
                    peers,
                    assert_same_array,
                    decoder,
                )


def write_archive(path, chunk):
    writer = MseedWriter(path, chunk.spec)
    for first in range(0, len(chunk), RATE_HZ // 5):
        writer.write(chunk[first : first + RATE_HZ // 5])
    writer.close()


def write_obspy_archive(chunk):
    file = io.BytesIO()
    for first in range(0, len(chunk), 5 * RATE_HZ):
        values = chunk.samples[first : first + 5 * RATE_HZ, 0].astype(np.int32)
        header = {"sampling_rate": RATE_HZ, "starttime": chunk.times_s[first]}
        obspy.Trace(values, header).write(file, "MSEED", reclen=512)
    return file.getvalue()


def measure_archive_writing():
    spec = SignalSpec(("p",), RATE_HZ, "counts")
    with make_scratch_directory() as directory:
        path = directory / "day.mseed"
        for size in make_sizes(60, 360, "s"):
            values = generate_counts(size.count * RATE_HZ)
            chunk = counted_chunk(spec, values[:, None].astype(float), START.timestamp)
            ours, theirs = measure_calls(
                partial(write_archive, path, chunk), partial(write_obspy_archive, chunk)
            )
            for file in (str(path), io.BytesIO(theirs.answer)):
                np.testing.assert_array_equal(obspy.read(file)[0].data, values)
            yield Row("Write live miniSEED", "Trace.write each 5 s", ours, theirs, size=size)


def measure_rows():
    yield from measure_array_reading()
    yield from measure_archive_writing()
