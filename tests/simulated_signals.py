"""A short signal from any application's simulator."""

import tempfile
from itertools import islice
from pathlib import Path

from vedette_hw.files import read_recording
from vedette_hw.signal import Chunk, join_chunks
from vedette_hw.source import FileSimulator


def simulate_signal(simulator, row_count, record_count):
    """Return `row_count` rows of a time series, or the records of `record_count` files."""
    if isinstance(simulator, FileSimulator):
        with tempfile.TemporaryDirectory() as directory:
            items = []
            for name, content in islice(simulator.files(0), record_count):
                Path(directory, name).write_bytes(content)
                items += read_recording(Path(directory, name))
        return join_chunks(item for item in items if isinstance(item, Chunk))
    chunks, stream = [], simulator.chunks(0)
    while sum(map(len, chunks)) < row_count:
        chunks.append(next(stream))
    return join_chunks(chunks)[:row_count]
