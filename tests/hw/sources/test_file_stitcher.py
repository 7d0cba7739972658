import numpy as np
import pytest

from vedette_hw.signal import Chunk, Gap, SignalSpec, counted_chunk, join_chunks
from vedette_hw.sources.directory.file_stitcher import FileStitcher

SPEC = SignalSpec(("a",), 10.0)
SIGNAL = counted_chunk(SPEC, np.random.default_rng(0).normal(size=(1000, 1)), 1.7e9)


def stitch_files(*files):
    stitcher = FileStitcher()
    return [item for file in files for item in stitcher.stitch_file(lambda file=file: iter(file))]


@pytest.mark.parametrize("seed", range(30))
def test_contiguous_overlapping_or_growing_files_repeat_no_sample(seed):
    random, files, end = np.random.default_rng(seed), [], 0
    while end < len(SIGNAL):
        start = random.choice([0, end, max(end - 1, 0), random.integers(end + 1)])
        end = min(end + random.integers(1, 300), len(SIGNAL))
        step = random.integers(1, 400)
        files.append([SIGNAL[row : min(row + step, end)] for row in range(start, end, step)])
    stitched = join_chunks(stitch_files(*files))
    np.testing.assert_array_equal(stitched.samples, SIGNAL.samples)
    np.testing.assert_array_equal(stitched.times_s, SIGNAL.times_s)


def test_missing_file_gives_gap():
    _, gap, _ = stitch_files([SIGNAL[:100]], [SIGNAL[101:]])
    assert (gap.start_s, gap.end_s) == tuple(SIGNAL.times_s[[99, 101]])


def test_gap_in_growing_file_is_reported_once():
    partial_file = [SIGNAL[:100], Gap(*SIGNAL.times_s[[99, 200]], "lost"), SIGNAL[200:300]]
    items = stitch_files(partial_file, [*partial_file, SIGNAL[300:]])
    assert [type(item) for item in items] == [Chunk, Gap, Chunk, Chunk]


def test_different_samples_at_same_times_are_kept_after_gap():
    _, gap, second = stitch_files([SIGNAL], [Chunk(SPEC, SIGNAL.samples + 1, SIGNAL.times_s)])
    assert gap.start_s == gap.end_s == SIGNAL.times_s[0]
    assert len(second) == len(SIGNAL)


def test_rate_within_tolerance_keeps_spec():
    later = Chunk(SignalSpec(("a",), 10.001), SIGNAL.samples[500:], SIGNAL.times_s[500:])
    assert [item.spec for item in stitch_files([SIGNAL[:500]], [later])] == [SPEC, SPEC]
