"""The list of files that a live sensor's application wrote, such as masks and pictures.

They are in directories of the user's choice, where a name does not show who wrote a file. The
quota deletes only those that are listed here and have not changed since.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vedette_hw.util.files import lock_directory, write_durably

LEDGER_NAME = "output_files.jsonl"
LEDGER_FORMAT = 1
MAX_STALE_FRACTION = 0.25


class OutputLedger:
    """Each line is a JSON array: format, absolute path, size in bytes, modification time in ns."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / LEDGER_NAME

    def register_files(self, paths: Iterable[Path]) -> None:
        # Unlike msgspec, `json` round-trips a file name that is not UTF-8.
        lines = []
        for path in paths:
            with suppress(FileNotFoundError):
                status = path.lstat()
                entry = [LEDGER_FORMAT, str(path.absolute()), status.st_size, status.st_mtime_ns]
                lines.append(f"\n{json.dumps(entry)}")  # the previous write may be truncated
        if lines:
            with lock_directory(self._path.parent), self._path.open("a") as file:
                file.writelines(lines)

    def list_files(self) -> dict[Path, os.stat_result]:
        """Return the registered files that are unchanged. Compact the ledger if it is stale."""
        files, stale_lines = {}, set()
        lines = self._read_lines()
        for line in lines:
            if (entry := _parse_line(line)) is None:
                continue
            path, size_bytes, modified_ns = entry
            try:
                status = path.lstat()
            except OSError:
                if path.parent.is_dir():  # otherwise its disk may only be unmounted
                    stale_lines.add(line)
                continue
            if (status.st_size, status.st_mtime_ns) == (size_bytes, modified_ns):
                files[path] = status
            else:
                stale_lines.add(line)
        if len(stale_lines) > MAX_STALE_FRACTION * len(lines):
            # A full disk must not stop the eviction that frees it.
            with suppress(OSError), lock_directory(self._path.parent):
                retained = (line for line in self._read_lines() if line not in stale_lines)
                write_durably(self._path, b"\n".join(retained))
        return files

    def _read_lines(self) -> list[bytes]:
        try:
            return [line for line in self._path.read_bytes().split(b"\n") if line]
        except FileNotFoundError:
            return []


def _parse_line(line: bytes) -> tuple[Path, int, int] | None:
    """Return None for a line that is truncated or of another format."""
    with suppress(ValueError):
        match json.loads(line):
            case [version, str(path), int(size_bytes), int(modified_ns)] if (
                version == LEDGER_FORMAT
            ):
                return Path(path), size_bytes, modified_ns
    return None
