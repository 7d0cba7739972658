"""Distinguish a model that crashes or hangs the box from a power cut or a restart.

While a model is unconfirmed, one byte per thread in a file records whether that thread is executing
it. The page cache keeps the byte when the process dies, so a busy mark from the current boot means
that the model was running at that time. The file is rewritten in place, which works on a full disk.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path

CRASH_LIMIT = 3
HANG_TIMEOUT_S = 60.0
GUARD_FORMAT = 1

_IDLE, _BUSY, _HUNG = 0, 1, 2
_RECORD = struct.Struct("2sBB64s36s")  # thread marks, format, crash count, digest, boot ID


class GuardedThread(IntEnum):
    """The value is the offset of the thread's mark in the file."""

    PIPELINE = 0
    MANAGER = 1


def read_boot_id() -> bytes:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()[:36]
    return bytes(36)


class CrashGuard:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "trial.guard"
        self._digest: str | None = None
        self._busy_since_s: dict[GuardedThread, float] = {}
        self.crash_count = 0

    def watch_model(self, digest: str | None) -> None:
        """Watch a model, or none, and load `crash_count`: the number of runs it has ended."""
        if digest == self._digest:
            return
        self._digest, self.crash_count = digest, 0
        if digest is None:
            with suppress(OSError):
                self._path.unlink()
            return
        with suppress(OSError, struct.error):
            marks, stored_format, count, stored_digest, boot_id = _RECORD.unpack(
                self._path.read_bytes()
            )
            if (stored_format, stored_digest) == (GUARD_FORMAT, digest.encode()):
                has_crashed = _BUSY in marks and boot_id == read_boot_id()
                self.crash_count = count + (has_crashed or _HUNG in marks)
        count = min(self.crash_count, CRASH_LIMIT)
        record = _RECORD.pack(b"", GUARD_FORMAT, count, digest.encode(), read_boot_id())
        self._write_bytes(0, record, os.O_CREAT | os.O_SYNC)

    @contextmanager
    def mark_busy(self, thread: GuardedThread) -> Iterator[None]:
        """An exception leaves the mark set, so that it counts as a crash if it ends the run."""
        if self._digest is None:
            yield
            return
        self._busy_since_s[thread] = time.monotonic()
        self._write_bytes(thread, bytes([_BUSY]))
        yield
        del self._busy_since_s[thread]
        self._write_bytes(thread, bytes([_IDLE]))

    def record_hangs(self) -> None:
        """Sync a hang to the disk, so that it counts even if a power cycle ends it."""
        for thread, since_s in list(self._busy_since_s.items()):
            if time.monotonic() - since_s >= HANG_TIMEOUT_S:
                self._write_bytes(thread, bytes([_HUNG]), os.O_SYNC)

    def _write_bytes(self, offset: int, content: bytes, flags: int = 0) -> None:
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | flags, 0o644)
            try:
                os.pwrite(descriptor, content, offset)
            finally:
                os.close(descriptor)
