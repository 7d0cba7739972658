import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.station.sample_queue import SampleQueue
from vedette_hw.signal import Chunk, Gap, SignalSpec, counted_chunk

SPEC = SignalSpec(("a",), 1.0)


@given(st.lists(st.integers(0, 200)), st.integers(1, 8000))
def test_every_sample_is_delivered_in_order_or_covered_by_gap(sizes, capacity):
    queue, items, sent_count = SampleQueue(capacity), [], 0
    for size in sizes:
        if size:
            queue.put("s", [counted_chunk(SPEC, np.zeros((size, 1)), first=sent_count)])
            sent_count += size
        else:
            items += queue.drain_items(0)
    covered = []
    for _, item in items + queue.drain_items(0):
        if isinstance(item, Gap):
            assert f"dropped {item.end_s - item.start_s:.0f} samples" in item.reason
        covered += list(
            item.times_s if isinstance(item, Chunk) else np.arange(item.start_s, item.end_s)
        )
    assert covered == list(range(sent_count))


def test_full_queue_drops_chunks_and_reports_gap():
    queue = SampleQueue(8000)
    for number in range(500):
        queue.put("s", [counted_chunk(SPEC, np.zeros((100, 1)), first=100 * number)])
    items = [item for _, item in queue.drain_items(0)]
    assert sum(len(item) for item in items[:-1]) <= 600
    assert items[-1].end_s == 50_000
