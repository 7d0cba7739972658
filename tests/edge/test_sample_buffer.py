import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.sample_buffer import SampleBuffer

INDICES = st.integers(-10, 9000)


@given(st.lists(st.tuples(st.integers(0, 1500), INDICES, INDICES, INDICES), max_size=12))
def test_rows_match_the_stream_and_views_stay_valid(steps):
    stream, buffer = np.arange(36_000.0).reshape(-1, 2), SampleBuffer((2,))
    first_row = row_count = 0
    views = []
    for size, discard_index, start, stop in steps:
        buffer.append(stream[row_count : row_count + size])
        buffer.discard_before(discard_index)
        row_count += size
        first_row = min(max(first_row, discard_index), row_count)
        assert (buffer.start, buffer.stop) == (first_row, row_count)
        rows = np.arange(max(start, first_row), min(stop, row_count))
        views.append((buffer.get_rows(start, stop), stream[rows]))
    for view, expected in views:
        np.testing.assert_array_equal(view, expected, strict=True)


def test_search_sorted_returns_a_stream_index():
    buffer = SampleBuffer()
    buffer.append(np.arange(0.0, 100, 10))
    buffer.discard_before(3)
    assert [buffer.search_sorted(value) for value in (-1, 50, 55, 1000)] == [3, 5, 6, 10]
    assert buffer.search_sorted(50, "right") == 6


def test_discarded_rows_are_freed():
    buffer, block = SampleBuffer(), np.zeros(1000)
    tracemalloc.start()
    for _ in range(1000):
        buffer.append(block)
        buffer.discard_before(buffer.stop - 10_000)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 2 * 10_000 * block.itemsize
