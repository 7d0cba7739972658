"""The reader thread and the state of one port of a multiport source."""

import threading
import time
from collections import deque
from collections.abc import Iterator

from vedette_hw.signal import Item, SignalSpec
from vedette_hw.source import LiveSource
from vedette_hw.timing.joiner import StreamBuffer

_MAX_QUEUED_ITEMS = 2000
_MAX_AHEAD_ROWS = 1 << 17
_BACKPRESSURE_WAIT_S = 0.02


class PortReader:
    def __init__(self, source: LiveSource, has_timestamps: bool) -> None:
        self.source, self.has_timestamps = source, has_timestamps
        self.spec: SignalSpec | None = None
        self.buffer = StreamBuffer(1.0)
        self.outage: str | None = None
        self.row_count = 0
        self.start_s: float | None = None  # time of row 0, if times are computed from the count
        self.ahead_rows = 0  # buffered rows, while this port is far ahead of the others
        self._queue: deque[tuple[Item, float] | Exception] = deque()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_read_loop, name="port", daemon=True)
        self._thread.start()

    def drain_items(self) -> Iterator[tuple[Item, float]]:
        """Yield each item with its monotonic arrival time. Re-raises the thread's exception."""
        for _ in range(len(self._queue)):
            if isinstance(entry := self._queue.popleft(), Exception):
                raise entry
            yield entry

    def stop(self) -> None:
        self._stop.set()

    def join(self) -> None:
        self._thread.join()

    def _run_read_loop(self) -> None:
        try:
            while not self._stop.is_set():
                if len(self._queue) > _MAX_QUEUED_ITEMS or self.ahead_rows > _MAX_AHEAD_ROWS:
                    self._stop.wait(_BACKPRESSURE_WAIT_S)  # a replay is ahead of the other ports
                else:
                    self._enqueue_items(self.source.read())
        except Exception as error:  # re-raised by drain_items
            self._queue.append(error)
        finally:
            self._enqueue_items(self.source.close())

    def _enqueue_items(self, items: list[Item]) -> None:
        now_s = time.monotonic()
        self._queue.extend((item, now_s) for item in items)
