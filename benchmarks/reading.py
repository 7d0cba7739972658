"""Helpers for the benchmarks of file readers."""

import tempfile
from collections import deque
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import Bound, Row, measure_calls
from vedette_hw.files import read_recording
from vedette_hw.signal import Chunk, join_chunks
from vedette_hw.source import SourceOptions


@contextmanager
def make_scratch_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def make_reader(path, **options):
    return partial(read_recording, path, SourceOptions(**options))


def compare_readers(feature, size, items, peers, check, library=None):
    """Time reading `items()` to the end, and compare it with the fastest of the named `peers`.

    `check` takes our signal and a peer's result. `library` is the name and function of a call that
    both sides must make, which bounds the possible speed-up.
    """
    shared = [library[1]] if library else []
    ours, *others = measure_calls(lambda: deque(items(), maxlen=0), *peers.values(), *shared)
    signal = join_chunks(item for item in items() if isinstance(item, Chunk))
    for theirs in others[: len(peers)]:
        check(signal, theirs.answer)
    bound = library and Bound(library[0], others[-1].seconds / ours.seconds)
    best = min(others[: len(peers)], key=lambda cost: cost.seconds)
    return Row(feature, " or ".join(peers), ours, best, size=size, bound=bound)
