"""A sliding window over a stream of samples."""

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

GROWTH_FACTOR = 1.25
MIN_CAPACITY = 1024


class SampleBuffer:
    """Holds the rows `start` to `stop` of a stream, addressed by their index in the stream.

    A stored row is never overwritten, so a view from `get_rows` stays valid. Appending takes
    amortized constant time per row.
    """

    def __init__(self, row_shape: tuple[int, ...] = (), dtype: DTypeLike = np.float64) -> None:
        self._storage = np.empty((0, *row_shape), dtype)
        self._offset = 0  # the stream index of `_storage[0]`
        self.start = self.stop = 0

    def append(self, rows: NDArray[Any]) -> None:
        stop = self.stop + len(rows)
        if stop - self._offset > len(self._storage):
            retained = self.get_rows()
            capacity = max(round(GROWTH_FACTOR * (stop - self.start)), MIN_CAPACITY)
            self._storage = np.empty((capacity, *retained.shape[1:]), retained.dtype)
            self._storage[: len(retained)] = retained
            self._offset = self.start
        self._storage[self.stop - self._offset : stop - self._offset] = rows
        self.stop = stop

    def get_rows(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Return a view of the rows in [`start`, `stop`) that are still held. Do not modify it."""
        start = max(start, self.start)
        stop = max(self.stop if stop is None else min(stop, self.stop), start)
        return self._storage[start - self._offset : stop - self._offset]

    def search_sorted(self, value: float, side: Literal["left", "right"] = "left") -> int:
        """Return the stream index at which `value` belongs, in a buffer of rising scalars."""
        return self.start + int(self.get_rows().searchsorted(value, side))

    def discard_before(self, index: int) -> None:
        self.start = min(max(index, self.start), self.stop)
