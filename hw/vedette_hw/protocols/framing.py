"""Split a byte stream into lines, in bounded memory."""

from abc import ABC, abstractmethod

from vedette_hw.protocols.wire import Block

MAX_LINE_BYTES = 16_384


class LineFramer:
    """Returns complete lines, each terminated by LF. They may include empty lines."""

    def __init__(self) -> None:
        self._tail = b""
        self._in_first_line = False

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Return a line whose start may be missing (or b""), and the complete lines after it."""
        text = self._tail + data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = text.rfind(b"\n") + 1
        # One byte over the limit is kept, so that an overlong line is rejected when it ends.
        self._tail = text[end : end + MAX_LINE_BYTES + 1]
        if not (end and self._in_first_line):
            return b"", text[:end]
        self._in_first_line = False
        first, _, rest = text[:end].partition(b"\n")
        return first, rest

    def resync(self, reopened: bool) -> None:
        self._in_first_line |= reopened or bool(self._tail)
        self._tail = b""


class SampleLineDecoder(ABC):
    """Base `Decoder` for a sensor that sends one sample per line. Subclasses define `_decode`."""

    def __init__(self) -> None:
        self.rejects = 0
        self._framer = LineFramer()

    @abstractmethod
    def _decode(self, text: bytes) -> list[Block]:
        """Convert complete, LF-terminated lines to blocks, and add invalid ones to `rejects`."""

    def feed(self, data: bytes) -> list[Block]:
        partial_line, text = self._framer.feed(data)
        self.rejects += bool(partial_line)
        return self._decode(text)

    def finish(self) -> list[Block]:
        return self.feed(b"\n")

    def resync(self, reopened: bool) -> None:
        self._framer.resync(reopened)

    def _reject_all_but(self, valid_count: int, text: bytes) -> None:
        self.rejects += sum(map(bool, text.split(b"\n"))) - valid_count
