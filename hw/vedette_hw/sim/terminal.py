"""The master side of a pseudo-terminal, which stands for a sensor."""

import fcntl
import os
import select
import struct
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path

from vedette_hw.errors import InputError

_POLL_S = 0.02
_FLUSH_WAIT_S = 0.5  # pyserial flushes its input just after opening; `cat` never does


class PlaybackStopped(Exception):
    """Raised by any wait of a `PseudoTerminal` once its `stop` event is set."""


class PseudoTerminal:
    """Detects each new reader, like a board that resets when its port is opened."""

    def __init__(self, stop: threading.Event, link: Path | None = None) -> None:
        self._stop, self._link = stop, link
        self._master: int | None = None
        self.connect()

    def connect(self) -> None:
        master, slave = os.openpty()
        tty.setraw(slave)
        self._slave_path = os.ttyname(slave)
        os.close(slave)
        os.set_blocking(master, False)
        fcntl.ioctl(master, termios.TIOCPKT, struct.pack("i", 1))  # packet mode reports flushes
        self._master, self._has_reader = master, False
        self.path = str(self._link or self._slave_path)
        if self._link:
            try:
                _make_link(self._link, self._slave_path)
            except InputError:
                self.close()
                raise

    def close(self) -> None:
        if self._master is None:
            return
        if self._link and os.path.realpath(self._link) == self._slave_path:
            self._link.unlink()
        os.close(self._master)
        self._master = None

    def pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise PlaybackStopped

    def wait_for_reader(self) -> bool:
        """Block until a reader has the port open. Return True if it is a new one."""
        is_open, was_flushed = self._poll_reader()
        if is_open and self._has_reader and not was_flushed:
            return False
        deadline_s = time.monotonic() + _FLUSH_WAIT_S
        while not (is_open and (was_flushed or time.monotonic() > deadline_s)):
            if not is_open:
                deadline_s = time.monotonic() + _FLUSH_WAIT_S
            self.pause(_POLL_S)
            is_open, was_flushed = self._poll_reader()
        self._has_reader = True
        return True

    def write(self, data: bytes) -> bool:
        """Block until all of `data` is written. Return False if the reader closed the port."""
        assert self._master is not None
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(self._master, remaining) :]
            except BlockingIOError:
                self._poll_events(select.POLLOUT, _POLL_S)
                self.pause(0)
                if self._poll_reader() != (True, False):
                    self._has_reader = False
                    return False
        return True

    def drain(self) -> None:
        """Wait until the reader has read all bytes, since `close` discards unread ones."""
        while self._poll_reader()[0] and self._has_unread():
            self.pause(_POLL_S)

    def _has_unread(self) -> bool:
        slave = os.open(self._slave_path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            # The kernel forwards bytes in batches, so the queue can be empty for an instant.
            return bool(select.select([slave], [], [], 5 * _POLL_S)[0])
        finally:
            os.close(slave)

    def _poll_reader(self) -> tuple[bool, bool]:
        """Return whether a reader has the port open, and whether it has just flushed its input."""
        assert self._master is not None
        events, was_flushed = self._poll_events(select.POLLIN, 0), False
        if events & select.POLLIN:
            with suppress(OSError):  # the reader has just closed the port
                was_flushed = bool(os.read(self._master, 4096)[0] & termios.TIOCPKT_FLUSHREAD)
        return not events & select.POLLHUP, was_flushed

    def _poll_events(self, event_mask: int, timeout_s: float) -> int:
        assert self._master is not None
        poller = select.poll()
        poller.register(self._master, event_mask)
        return sum(events for _, events in poller.poll(timeout_s * 1000))


def _make_link(link: Path, target: str) -> None:
    try:
        if link.is_symlink() and str(link.readlink()).startswith("/dev/pts/"):
            link.unlink()  # left by a simulator that was killed
        link.symlink_to(target)
    except FileExistsError:
        raise InputError(f"{link} already exists: give --link an unused path.") from None
    except OSError as error:
        raise InputError(f"Cannot create {link} ({error.strerror}): change --link.") from error
