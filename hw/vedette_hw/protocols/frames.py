"""Decode fixed-length binary frames that begin with a start byte."""

from collections.abc import Callable, Sequence

import numpy as np

from vedette_hw.protocols.wire import Block


class FrameDecoder:
    """A `Decoder` that resynchronizes on the next start byte after an invalid frame.

    Args:
        start: The value of each frame's first byte.
        frame_bytes: The length of a frame, including the start byte.
        channels: The names of the columns.
        parse: Takes one frame, and returns its values in row-major order, or None if it is invalid.
    """

    def __init__(
        self,
        start: int,
        frame_bytes: int,
        channels: tuple[str, ...],
        parse: Callable[[bytes], Sequence[float] | None],
    ) -> None:
        self.rejects = 0
        self._start, self._frame_bytes = start, frame_bytes
        self._channels, self._parse = channels, parse
        self._pending = b""
        self._skipped = -(frame_bytes - 1)  # the first bytes may be the end of a frame

    def feed(self, data: bytes) -> list[Block]:
        data, offset, size = self._pending + data, 0, self._frame_bytes
        values: list[float] = []
        while (start := data.find(self._start, offset)) >= 0 and start + size <= len(data):
            parsed = self._parse(data[start : start + size])
            if parsed is None:
                self._skip_bytes(start + 1 - offset)
                offset = start + 1
            else:
                self._skip_bytes(start - offset)
                offset, self._skipped = start + size, 0
                values += parsed
        pending_start = len(data) if start < 0 else start
        self._skip_bytes(pending_start - offset)
        self._pending = data[pending_start:]
        if not values:
            return []
        rows = np.array(values, np.float64).reshape(-1, len(self._channels))
        return [Block(rows, self._channels)]

    def finish(self) -> list[Block]:
        self.resync(reopened=False)
        return []

    def resync(self, reopened: bool) -> None:
        self._skip_bytes(len(self._pending))
        self._pending, self._skipped = b"", -(self._frame_bytes - 1) * reopened

    def _skip_bytes(self, count: int) -> None:
        """Count one reject for each frame length of consecutive skipped bytes, rounded up."""
        before, self._skipped = self._skipped, self._skipped + count
        self.rejects += -before // self._frame_bytes - -self._skipped // self._frame_bytes
