"""Read the recorded signal under the marks that `edge-ctl label` stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vedette_edge.store.database.reader import EventReader, Mark
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import read_recorded_signal
from vedette_hw.signal import Chunk

LEAD_IN_S = 600.0  # of signal before the first mark, to establish the baseline and fill windows


@dataclass(frozen=True, eq=False)
class MarkedChunk:
    recording: Path
    chunk: Chunk
    mark: Mark | None  # None between exposures


def load_exposures(data: DataDir, sensor: str) -> list[Mark]:
    """Return the marks that have a label or values, in time order.

    Each ends at the next mark at the latest. The `end_s` of the last may be infinite.
    """
    marks = EventReader(data.events).get_marks(sensor)
    next_starts_s = [*(mark.start_s for mark in marks[1:]), math.inf]
    bounded = (
        replace(mark, end_s=min(mark.stop_s, next_start_s))
        for mark, next_start_s in zip(marks, next_starts_s, strict=False)
    )
    return [
        mark
        for mark in bounded
        if (mark.label is not None or mark.values) and mark.end_s != mark.start_s
    ]


def read_marked_signal(
    data: DataDir, sensor: str, since_s: float = -math.inf, until_s: float = math.inf
) -> Iterator[MarkedChunk]:
    """Yield the signal from `LEAD_IN_S` before the first exposure to the end of the last."""
    marks = load_exposures(data, sensor)
    marks = [mark for mark in marks if mark.stop_s > since_s and mark.start_s < until_s]
    if not marks:
        return
    start_s, end_s = max(marks[0].start_s - LEAD_IN_S, since_s), min(marks[-1].stop_s, until_s)
    for path, chunk in read_recorded_signal(data, sensor, start_s, end_s):
        next_row = 0
        for mark in marks:
            start, end = chunk.times_s.searchsorted([mark.start_s, mark.stop_s]).tolist()
            if start < end:
                if next_row < start:
                    yield MarkedChunk(path, chunk[next_row:start], None)
                yield MarkedChunk(path, chunk[start:end], mark)
                next_row = end
        if next_row < len(chunk):
            yield MarkedChunk(path, chunk[next_row:], None)
