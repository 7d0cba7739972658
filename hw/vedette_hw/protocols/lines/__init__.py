"""Text lines of numbers: CSV with or without a header, Arduino plotter pairs, or JSON."""

import re
from collections import deque
from itertools import groupby

import numpy as np

from vedette_hw.protocols.framing import MAX_LINE_BYTES, LineFramer
from vedette_hw.protocols.lines.header import Header, is_banner, parse_header
from vedette_hw.protocols.lines.layout import Layout, NamedLayout, PositionalLayout
from vedette_hw.protocols.lines.rows import Row, Shape, parse_row
from vedette_hw.protocols.wire import Block, WireProtocol
from vedette_hw.signal import Chunk, Floats, SignalSpec

# Consecutive rows of one shape that confirm a layout. A banner is often a single number.
ROWS_TO_CONFIRM = 3
SINGLE_COLUMN_ROWS_TO_CONFIRM = 5
ROWS_TO_CHANGE_SHAPE = 10
_MAX_CANDIDATE_SHAPES = 16
_MAX_HEADERS = 8
_BATCH_LINES = 1024  # one invalid line sends its whole batch down the slow path
_UNCONFIRMED_BATCH_LINES = 16
_ALL_BITS_SET = 2**32 - 1  # what a failed read of a sensor returns


class LinesDecoder:
    def __init__(self) -> None:
        self.rejects = 0
        self._framer = LineFramer()
        self._layout: Layout | None = None
        self._headers: deque[Header] = deque(maxlen=_MAX_HEADERS)  # since the last valid row
        self._candidates: dict[Shape, list[Row]] = {}  # rows of unconfirmed shapes
        self._reopened = False  # with no valid row since, so the firmware may have changed

    def feed(self, data: bytes) -> list[Block]:
        partial_line, text = self._framer.feed(data)
        if partial_line:
            self._decode_partial_line(partial_line)
        held_rows = 0 if self._layout else max(map(len, self._candidates.values()), default=0)
        lines = list(filter(None, text.split(b"\n")))
        parts: list[tuple[Layout, Floats]] = []
        start = 0
        while start < len(lines):
            end = start + (_BATCH_LINES if self._get_stable_layout() else _UNCONFIRMED_BATCH_LINES)
            parts += self._decode_batch(lines[start:end])
            start = end
        return self._build_blocks(parts, held_rows)

    def finish(self) -> list[Block]:
        blocks = self.feed(b"\n")
        if self._layout is None and self._candidates:
            rows = max(reversed(self._candidates.values()), key=len)
            if len(rows) > 1 or not _is_status_message(rows[0]):
                blocks += self._build_blocks([self._confirm_layout(rows)], 0)
        self._discard_candidates()
        return blocks

    def resync(self, reopened: bool) -> None:
        self._framer.resync(reopened)
        self._reopened |= reopened
        self._discard_candidates()

    def _get_stable_layout(self) -> Layout | None:
        return None if self._headers or self._candidates or self._reopened else self._layout

    def _decode_batch(self, lines: list[bytes]) -> list[tuple[Layout, Floats]]:
        if (layout := self._get_stable_layout()) and max(map(len, lines)) <= MAX_LINE_BYTES:
            values = layout.parse_batch(b"\n".join(lines) + b"\n", lines)
            if values is not None:
                return [(layout, values)]
        return [part for line in lines if (part := self._decode_line(line))]

    def _decode_partial_line(self, line: bytes) -> None:
        """Accept only a header, since a truncated number would still parse."""
        text = _decode_text(line)
        header = parse_header(text) if text and not parse_row(text) else None
        known_names = self._layout.names if self._layout else None
        if header and not header.is_truncated(known_names):
            self._add_header(header)
        else:
            self.rejects += 1

    def _decode_line(self, line: bytes) -> tuple[Layout, Floats] | None:
        text = _decode_text(line)
        if text is None:
            self.rejects += 1
        elif row := parse_row(text):
            return self._process_row(row)
        elif header := parse_header(text):
            self._add_header(header)
        elif text.strip():
            self.rejects += 1
        return None

    def _add_header(self, header: Header) -> None:
        self.rejects += len(self._headers) == _MAX_HEADERS
        self._headers.append(header)

    def _select_header(self, row: Row) -> Header | None:
        matching = [header for header in self._headers if header.matches_row(row)]
        if self._layout and self._layout.shape == row.shape:
            known_names = self._layout.names
            matching = [
                header
                for header in matching
                if header.get_column_names(row) == known_names
                or self._can_rename_columns(known_names, header, row)
            ]
        return max(reversed(matching), key=lambda header: header.matches_format(row), default=None)

    def _can_rename_columns(
        self, known_names: tuple[str, ...] | None, header: Header, row: Row
    ) -> bool:
        """In mid-stream, a line of words is far more often a message than a new header."""
        is_plausible = (
            not known_names or self._reopened or not set(known_names).isdisjoint(header.names)
        )
        return is_plausible and header.matches_format(row) and not is_banner(" ".join(header.names))

    def _process_row(self, row: Row) -> tuple[Layout, Floats] | None:
        header = self._select_header(row)
        layout = self._layout
        if layout and (values := layout.extract_values(row)) is not None:
            if header and header.get_column_names(row) != layout.names:
                return self._confirm_layout([row])
            self._discard_pending(header)
            return layout, np.array([values])
        if layout and _is_status_message(row):
            self.rejects += 1  # a repeated "Error: 5" must never become the layout
            return None
        if len(self._candidates) == _MAX_CANDIDATE_SHAPES and row.shape not in self._candidates:
            self.rejects += len(self._candidates.pop(next(iter(self._candidates))))
        rows = self._candidates.setdefault(row.shape, [])
        rows.append(row)
        if len(rows) < self._count_required_rows(row, header):
            return None
        return self._confirm_layout(rows)

    def _count_required_rows(self, row: Row, header: Header | None) -> int:
        if header and header.matches_format(row):
            return ROWS_TO_CONFIRM if self._layout or row.shape.text_indices else 1
        if self._layout or _is_status_message(row):
            return ROWS_TO_CHANGE_SHAPE
        return SINGLE_COLUMN_ROWS_TO_CONFIRM if row.shape.width == 1 else ROWS_TO_CONFIRM

    def _confirm_layout(self, rows: list[Row]) -> tuple[Layout, Floats]:
        header = self._select_header(rows[-1])
        layout = self._layout = (
            NamedLayout(rows) if rows[0].labels else PositionalLayout(rows, header)
        )
        valid_rows = [values for row in rows if (values := layout.extract_values(row)) is not None]
        self.rejects += len(rows) - len(valid_rows)
        self._candidates.pop(layout.shape, None)
        self._discard_pending(header)
        return layout, np.array(valid_rows)

    def _discard_pending(self, header: Header | None) -> None:
        self.rejects += sum(other != header for other in self._headers)
        self._headers.clear()
        self._reopened = False
        self._discard_candidates()

    def _discard_candidates(self) -> None:
        self.rejects += sum(map(len, self._candidates.values()))
        self._candidates.clear()

    def _build_blocks(self, parts: list[tuple[Layout, Floats]], held_rows: int) -> list[Block]:
        blocks = []
        for layout, group in groupby(parts, key=lambda part: part[0]):
            values = np.concatenate([part[1] for part in group])
            if (missing := ~np.isfinite(values) | (values == _ALL_BITS_SET)).any():
                values[missing] = np.nan
                self.rejects += int(missing.sum())
            blocks.append(Block(values, layout.names, held_rows))
        return blocks


def _is_status_message(row: Row) -> bool:
    return len(row.values) == 1 and is_banner(row.text)


def _decode_text(line: bytes) -> str | None:
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return text if len(line) <= MAX_LINE_BYTES and text.replace("\t", "").isprintable() else None


def _format_header(spec: SignalSpec) -> bytes:
    names = [re.sub(r"[^\w ()\[\]/%°^.#@+-]|\.$", "_", name)[:60] for name in spec.channels]
    names = [name if name[:1].isalpha() else f"ch{name}" for name in names]
    return f"\r\ntime_s,{','.join(names)}\r\n".encode()


def _encode_chunk(chunk: Chunk) -> bytes:
    rows = np.column_stack([chunk.times_s.round(6), chunk.samples]).tolist()
    return "".join(",".join(map(repr, row)) + "\r\n" for row in rows).encode()


PROTOCOL = WireProtocol(
    name="lines",
    bauds=(115_200, 9600, 57_600, 38_400, 19_200, 230_400, 460_800, 921_600, 250_000, 4800),
    decoder=LinesDecoder,
    greeting=_format_header,
    encode=_encode_chunk,
)
