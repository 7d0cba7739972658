import math

import numpy as np
import pytest

from vedette_edge.signal_buffer import MAX_BYTES, MAX_HISTORY_S, MAX_RECORDS, SignalBuffer
from vedette_hw.signal import Chunk, Record, SignalSpec, counted_chunk

SPEC = SignalSpec(("a",), 10.0)


def make_chunk(start_s, duration_s, spec=SPEC):
    samples = np.zeros((round(duration_s * spec.rate_hz), len(spec.channels)))
    chunk = counted_chunk(spec, samples, start_s)
    samples += chunk.times_s[:, np.newaxis]
    return chunk


def fill_buffer(*chunks):
    buffer = SignalBuffer()
    for chunk in chunks:
        buffer.append(chunk)
    return buffer


def test_empty_buffer_returns_none():
    buffer = SignalBuffer()
    assert buffer.latest is buffer.get_range() is buffer.get_last(10) is None


def test_range_is_inclusive_spans_gaps_and_is_a_copy():
    buffer = fill_buffer(make_chunk(0, 10), make_chunk(20, 10))
    buffer.get_range().samples[:] = -1
    signal = buffer.get_range(9.8, 20.1)
    assert signal.times_s.tolist() == signal.samples[:, 0].tolist() == [9.8, 9.9, 20, 20.1]
    assert buffer.get_range(12, 18) is None
    assert buffer.get_last(0.25).times_s.tolist() == [29.7, 29.8, 29.9]


def test_contiguous_since_follows_the_last_gap():
    buffer = fill_buffer(make_chunk(0, 10))
    assert buffer.contiguous_since_s == -math.inf
    buffer.mark_gap()
    assert buffer.get_range(buffer.contiguous_since_s) is None
    buffer.append(make_chunk(20, 10))
    buffer.append(make_chunk(30, 10))
    assert buffer.contiguous_since_s == 20


def test_history_is_limited_in_time_but_the_latest_chunk_is_complete():
    signal = fill_buffer(make_chunk(0, 5000), make_chunk(5000, 3000)).get_range()
    assert (signal.times_s[0], signal.times_s[-1]) == (5000 - MAX_HISTORY_S, 7999.9)


def test_history_is_limited_in_bytes():
    spec = SignalSpec(tuple("abcdefghi"), 1000.0)
    buffer = fill_buffer(*(make_chunk(start_s, 10, spec) for start_s in range(0, 400, 10)))
    assert buffer.get_range().size_bytes == MAX_BYTES + buffer.latest.size_bytes


@pytest.mark.parametrize(
    "chunk", [make_chunk(5, 1), make_chunk(10, 1, SignalSpec(("a", "b"), 10.0))]
)
def test_backward_time_step_or_new_spec_clears_the_buffer(chunk):
    signal = fill_buffer(make_chunk(0, 10), chunk).get_range()
    assert signal.spec == chunk.spec
    np.testing.assert_array_equal(signal.samples, chunk.samples)


def test_latest_records_are_returned_whatever_their_times():
    records = [Record({}, {"index": index}) for index in range(10)]
    buffer = fill_buffer(
        *(
            Chunk(SPEC, np.zeros((1, 1)), np.array([-float(index)]), (record,))
            for index, record in enumerate(records)
        )
    )
    assert list(buffer.get_range(100, 200).records) == records[-MAX_RECORDS:]
