"""Standard output and error that never block the thread that writes to them.

A write to a full pipe or a stopped terminal blocks until the reader resumes, and a signal does not
end it. So `sys.stdout` and `sys.stderr` are replaced by queues, each with a writer thread.
"""

import io
import logging
import os
import select
import sys
import threading
import time
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import override

MAX_QUEUED_BYTES = 16 * 2**20
FLUSH_TIMEOUT_S = 3.0  # at exit

log = logging.getLogger(__name__)


class QueuedStream(io.RawIOBase):
    """A thread-safe binary stream on a file descriptor. `write` neither blocks nor raises."""

    def __init__(self, descriptor: int, name: str) -> None:
        super().__init__()
        self.name = name
        self.error: OSError | None = None  # of the last write to the descriptor
        self.first_error: OSError | None = None
        self.dropped_line_count = 0
        self._descriptor = descriptor
        self._queue = bytearray()  # includes the bytes being written
        self._condition = threading.Condition()
        self._progress_s = time.monotonic()
        threading.Thread(target=self._run_writer, name=name, daemon=True).start()

    @property
    def is_full(self) -> bool:
        return len(self._queue) >= MAX_QUEUED_BYTES

    @property
    def blocked_s(self) -> float:
        """How long queued bytes have waited without the reader taking any."""
        with self._condition:
            return time.monotonic() - self._progress_s if self._queue else 0.0

    @override
    def writable(self) -> bool:
        return True

    @override
    def fileno(self) -> int:
        return self._descriptor

    @override
    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    @override
    def write(self, data: Buffer, /) -> int:
        """Queue `data`, or drop all of it if MAX_QUEUED_BYTES are queued already."""
        payload = bytes(data)
        with self._condition:
            if self.is_full:
                self.dropped_line_count += payload.count(b"\n")
            else:
                if not self._queue:
                    self._progress_s = time.monotonic()
                self._queue += payload
                self._condition.notify_all()
        return len(payload)

    def wait_until_drained(self, timeout_s: float, max_bytes: int = 0) -> bool:
        """Return True once at most `max_bytes` are queued, or False after `timeout_s`."""
        with self._condition:
            return self._condition.wait_for(lambda: len(self._queue) <= max_bytes, timeout_s)

    def count_queued_lines(self) -> int:
        with self._condition:
            return self._queue.count(b"\n")

    def _run_writer(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue)
                # A pipe takes up to PIPE_BUF bytes atomically, so an exit leaves no partial line.
                size = self._queue.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                block = bytes(self._queue[:size])
            try:
                size, error = os.write(self._descriptor, block), None
            except BlockingIOError:  # the parent process set O_NONBLOCK
                select.select([], [self._descriptor], [])
                continue
            except OSError as write_error:
                size, error = len(block), write_error
            with self._condition:
                del self._queue[:size]
                self.error, self._progress_s = error, time.monotonic()
                self.first_error = self.first_error or error
                self._condition.notify_all()


@contextmanager
def queue_standard_streams() -> Iterator[tuple[QueuedStream, QueuedStream]]:
    """Redirect `sys.stdout` and `sys.stderr` to queues, and yield the queues in that order.

    If both are the same file they share one queue, which keeps their lines in order.
    """
    for descriptor in (1, 2):
        _open_null_if_closed(descriptor)
    stdout = QueuedStream(1, "stdout")
    stderr = stdout if os.path.sameopenfile(1, 2) else QueuedStream(2, "stderr")
    text_stdout = _wrap_text(stdout)
    text_stderr = text_stdout if stderr is stdout else _wrap_text(stderr)
    with redirect_stdout(text_stdout), redirect_stderr(text_stderr):
        try:
            yield stdout, stderr
        finally:
            text_stdout.flush()
            stdout.wait_until_drained(FLUSH_TIMEOUT_S)
            if line_count := stdout.dropped_line_count + stdout.count_queued_lines():
                log.warning("%d lines were not written to stdout: it was not read.", line_count)
            if stderr is not stdout:
                stderr.wait_until_drained(FLUSH_TIMEOUT_S)


def _open_null_if_closed(descriptor: int) -> None:
    """After `>&-` the next file to be opened would get the descriptor, and the output with it."""
    try:
        os.fstat(descriptor)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _wrap_text(stream: QueuedStream) -> io.TextIOWrapper[QueuedStream]:
    encoding = sys.stdout.encoding if sys.stdout else None
    return io.TextIOWrapper(stream, encoding, "backslashreplace", line_buffering=True)
