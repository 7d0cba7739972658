"""An append-only file for the readings and sink cursors since the last database commit.

An append reaches the kernel, so it survives a killed process. A sync writes one or two pages to
the SD card, whereas a commit writes several pages twice.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from vedette_edge.events import Event
from vedette_hw.util.files import sync_path

SequencedEvent = tuple[int, Event]
Cursors = dict[str, int]

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(SequencedEvent | Cursors)


class Journal:
    def __init__(self, database_path: Path) -> None:
        self._path = database_path.with_suffix(".recent")
        self._descriptor: int | None = None

    def append(self, entries: Sequence[SequencedEvent]) -> bool:
        """Return True if all entries were written."""
        return self._append_lines(entries, is_synced=False)

    def sync(self, cursors: Mapping[str, int]) -> bool:
        """Append `cursors`. Return True if they and all earlier entries are on the disk."""
        return self._append_lines([cursors] if cursors else [], is_synced=True)

    def read(self) -> tuple[list[SequencedEvent], Cursors]:
        """Return the entries, some of which may be committed too, and the last cursors."""
        entries: list[SequencedEvent] = []
        cursors: Cursors = {}
        with suppress(FileNotFoundError):
            for line in filter(None, self._path.read_bytes().split(b"\n")):
                with suppress(msgspec.DecodeError, UnicodeError):
                    record = _decoder.decode(line)
                    if isinstance(record, dict):
                        cursors = record
                    else:
                        entries.append(record)
        return entries, cursors

    def clear(self) -> None:
        with suppress(OSError):
            os.truncate(self._path, 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _append_lines(self, items: Sequence[object], *, is_synced: bool) -> bool:
        lines = b"\n" + _encoder.encode_lines(items)  # the previous write may be truncated
        try:
            if self._descriptor is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self._descriptor = os.open(self._path, flags, 0o666)
                sync_path(self._path.parent)
            is_complete = os.write(self._descriptor, lines) == len(lines)
            if is_synced:
                os.fsync(self._descriptor)
        except OSError:
            return False
        return is_complete
