"""Regroup chunks into contiguous runs, or into blocks of a fixed length."""

from collections.abc import Iterable

from vedette_hw.signal import Chunk, Item, join_chunks


def is_contiguous(last: Chunk, chunk: Chunk) -> bool:
    """Return True if `chunk` has the channels of `last` and follows it with no missing sample."""
    step = (chunk.times_s[0] - last.times_s[-1]) * chunk.spec.rate_hz
    return last.spec.channels == chunk.spec.channels and bool(0 < step < 2)


def merge_contiguous_chunks(items: Iterable[Item]) -> list[Chunk]:
    """Return one chunk per contiguous run. Gaps and faults in `items` are ignored."""
    runs: list[list[Chunk]] = []
    for chunk in (item for item in items if isinstance(item, Chunk)):
        if runs and is_contiguous(runs[-1][-1], chunk):
            runs[-1].append(chunk)
        else:
            runs.append([chunk])
    return list(map(join_chunks, runs))


class Blocks:
    """Splits a stream into blocks of `rows` rows, independently of its chunk boundaries."""

    def __init__(self, rows: int) -> None:
        self._block_row_count = rows
        self._buffered: list[Chunk] = []
        self._buffered_row_count = 0

    def push(self, chunk: Chunk) -> list[Chunk]:
        """Return the blocks that `chunk` completes, and buffer the remaining rows."""
        self._buffered.append(chunk)
        self._buffered_row_count += len(chunk)
        if self._buffered_row_count < self._block_row_count:
            return []
        joined = join_chunks(self._buffered) if len(self._buffered) > 1 else chunk
        self._buffered_row_count %= self._block_row_count
        stop = len(joined) - self._buffered_row_count
        self._buffered = [joined[stop:]] if self._buffered_row_count else []
        return [
            joined[start : start + self._block_row_count]
            for start in range(0, stop, self._block_row_count)
        ]

    def finish(self) -> list[Chunk]:
        """Return the incomplete last block, if there is one, and reset."""
        remainder = [join_chunks(self._buffered)] if self._buffered_row_count else []
        self._buffered, self._buffered_row_count = [], 0
        return remainder
