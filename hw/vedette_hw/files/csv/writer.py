"""Record a signal as CSV that a spreadsheet opens safely and `read_recording` reads back."""

import csv
import io
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import TEXT_PREFIX
from vedette_hw.signal import Chunk, SignalSpec
from vedette_hw.timing.time_column import find_time_column


class TableWriter:
    """Appends chunks to a CSV file with a `time` column. Storage errors raise `OSError`.

    Raises `InputError` if `path` exists with a header that differs from that of `spec`.
    """

    def __init__(self, path: Path, spec: SignalSpec) -> None:
        with ExitStack() as cleanup:
            self._file = cleanup.enter_context(path.open("a+b"))
            self._prepare_append(path, _encode_header(spec))
            cleanup.pop_all()

    def _prepare_append(self, path: Path, header: bytes) -> None:
        """Complete a missing or truncated header, or terminate a truncated last row."""
        self._file.seek(0)
        stored_header = self._file.read(len(header))
        if not header.startswith(stored_header):
            raise InputError(f"{path} holds other columns than this signal: record to a new file.")
        self._file.seek(-min(1, len(stored_header)), os.SEEK_END)
        if stored_header != header:
            self._file.write(header[len(stored_header) :])
        elif self._file.read(1) != b"\n":
            self._file.write(b"(cut)\n")  # makes a truncated number unparsable
        self._file.flush()

    def write(self, chunk: Chunk) -> None:
        table = np.column_stack([chunk.times_s, chunk.samples])
        lines = (",".join(map(repr, row)) + "\n" for row in table.tolist())
        self._file.write("".join(lines).encode())
        self._file.flush()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.flush()
                os.fsync(self._file.fileno())


def _encode_header(spec: SignalSpec) -> bytes:
    line = io.StringIO()
    names = [_escape_name(" ".join(name.splitlines()).strip()) for name in spec.channels]
    # A spreadsheet may split unquoted names at semicolons and tabs.
    needs_quotes = any(delimiter in name for name in names for delimiter in ";\t")
    writer = csv.writer(
        line, lineterminator="\n", quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
    )
    writer.writerow(["time", *names])
    return line.getvalue().encode()


def _escape_name(name: str) -> str:
    """Prefix a name that could be read as a formula, a number or the time column."""
    return name if name[:1].isalpha() and find_time_column([name]) is None else TEXT_PREFIX + name
