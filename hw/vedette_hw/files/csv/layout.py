"""Detect a table's delimiter, header and column types from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import WHITESPACE, CellKind, classify_cell, is_comment, split_cells
from vedette_hw.timing.time_column import find_time_column

_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_ONE_COLUMN = "\x1f"  # a delimiter that occurs in no line
_MIN_SCORE_RATIO = 1.25  # by which a delimiter must beat an earlier one in `_DELIMITERS`
_MAX_HEADER_LINES = 300
_MAX_SCANNED_LINES = 5000
_SAMPLE_LINES = 24
# Serial line noise decodes to U+FFFD in UTF-8, and to Latin-1 characters in Windows-1252.
_DAMAGED_NUMBER = re.compile(r"([-+\d\ufffd\0]|[\x80-\xff]+[-+]?\d)\S*")
_DATA_KINDS = (CellKind.NUMBER, CellKind.TIMESTAMP)
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str] | None
    units: list[str] | None  # a second header row
    first_line: int  # index of the first data line
    kinds: list[CellKind]  # of each column
    sample: list[list[str]]  # evenly spaced complete rows


def find_layout(path: Path, text: str, names: tuple[str, ...] | None) -> Layout | None:
    """Return None if `text` is not a table of numbers. `names` are those of --channels."""
    lines = text.split("\n", _MAX_SCANNED_LINES)[:_MAX_SCANNED_LINES]
    sample_lines = _sample_evenly(list(filter(None, lines)))
    if len(_filter_numeric_lines(sample_lines)) < len(sample_lines) - 1:  # one may be the header
        sample_lines = _sample_evenly(_filter_numeric_lines(lines))
    sample_lines = _filter_numeric_lines(sample_lines)
    delimiter = _find_delimiter(sample_lines)
    if delimiter is None:
        return None
    if delimiter == "," and _is_one_column_with_commas(lines, sample_lines, names):
        delimiter = _ONE_COLUMN
    sample = _select_complete_rows(sample_lines, delimiter)
    kinds = [_classify_column(column) for column in zip(*sample, strict=True)]
    if CellKind.MISSING in kinds:
        kinds = _classify_sparse_columns(
            _filter_numeric_lines(lines)[_SAMPLE_LINES:], delimiter, kinds
        )
    first = _find_first_data_line(lines[:_MAX_HEADER_LINES], delimiter, kinds)
    if first is None:
        return None
    return _select_header(path, lines, Layout(delimiter, None, None, first, kinds, sample))


def _sample_evenly(lines: list[str]) -> list[str]:
    return lines[:: max(1, len(lines) // _SAMPLE_LINES)]


def _filter_numeric_lines(lines: list[str]) -> list[str]:
    return [x for x in lines if x[:1].isdigit() or (_DIGIT.search(x) and not is_comment(x))]


def has_decimal_commas(path: Path, cells: list[str], delimiter: str) -> bool:
    """Decide from all of `cells`, since a single value such as 1.200 is ambiguous."""
    if "," not in (joined := " ".join(cells)):
        return False
    if delimiter == ";" and "." not in joined and not re.search(r",\d+,", joined):
        return True
    separator_counts: Counter[str] = Counter()
    ambiguous_cells = []
    for cell in cells:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            ambiguous_cells.append(cell)
        elif (last := re.search(r"([.,])\d*([eE].*)?$", cell)) and cell.count(last[1]) == 1:
            separator_counts[last[1]] += not re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell)
    if separator_counts[","] or separator_counts["."] or not ambiguous_cells:
        return separator_counts[","] > separator_counts["."]
    if delimiter != ";":
        raise InputError(
            f"{path} holds numbers such as {ambiguous_cells[0]}, where the comma may mark "
            "decimals or thousands: save it with decimal points and no thousands separator."
        )
    return True


def _select_complete_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    """Of the rows that contain a number, return those with the most common cell count."""
    rows = [split_cells(line, delimiter) for line in lines]
    rows = [row for row in rows if CellKind.NUMBER in map(classify_cell, row)]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [row for row in rows if len(row) == width]


def _find_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that leaves the smallest fraction of text cells."""
    best, best_score = None, len(lines) / 100
    for delimiter in (*_DELIMITERS, _ONE_COLUMN):
        if best_score * _MIN_SCORE_RATIO >= len(lines):
            break
        if delimiter != _ONE_COLUMN and 2 * sum(delimiter in line for line in lines) < len(lines):
            continue
        rows = _select_complete_rows(lines, delimiter)
        if not rows or (len(rows[0]) == 1) != (delimiter == _ONE_COLUMN):
            continue
        score = sum(classify_cell(cell) != CellKind.TEXT for row in rows for cell in row) / len(
            rows[0]
        )
        if score > best_score * _MIN_SCORE_RATIO:
            best, best_score = delimiter, score
    return best


def _is_one_column_with_commas(
    lines: list[str], sample: list[str], names: tuple[str, ...] | None
) -> bool:
    """Distinguish `1,5` under a single name, or `1,05`, from two integer columns."""
    pattern = re.compile(r"\s*-?\d+(,\d+([eE][-+]?\d+)?)?\s*")
    if sum(bool(pattern.fullmatch(line)) for line in sample) < max(1, len(sample) - 2):
        return False
    first = next(index for index, line in enumerate(lines) if pattern.fullmatch(line))
    preamble = [line for line in lines[:first] if line.strip() and not is_comment(line)]
    if preamble:
        return not any("," in line for line in preamble[-3:])
    if names:
        return len(names) == 1
    return any(re.search(r"^-0,|,0\d", line) for line in sample)


def _classify_column(cells: tuple[str, ...]) -> CellKind:
    kinds = Counter(kind for kind in map(classify_cell, cells) if kind != CellKind.MISSING)
    kinds[CellKind.NUMBER] *= 3  # a sensor that often prints an error is still a channel
    return max(
        +kinds, key=lambda kind: (kinds[kind], kind != CellKind.TEXT), default=CellKind.MISSING
    )


def _classify_sparse_columns(
    lines: list[str], delimiter: str, kinds: list[CellKind]
) -> list[CellKind]:
    """Classify from all `lines` the columns that are empty in the sample, such as rare notes."""
    rows = [line.split(delimiter) for line in lines if line.count(delimiter) == len(kinds) - 1]
    return [
        _classify_column(tuple({row[index].strip(' "') for row in rows}))
        if kind == CellKind.MISSING
        else kind
        for index, kind in enumerate(kinds)
    ]


def _find_first_data_line(lines: list[str], delimiter: str, kinds: list[CellKind]) -> int | None:
    """Return the index of the first row of values that is not in a title above the header."""
    data_columns = [index for index, kind in enumerate(kinds) if kind in _DATA_KINDS]
    first = None
    for line_index, line in enumerate(lines):
        cells = split_cells(line, delimiter)
        if is_comment(line) or not any(cells) or len(cells) <= max(data_columns, default=0):
            continue
        cell_kinds = [classify_cell(cells[index]) for index in data_columns]
        is_pandas_header = not cells[0] and cells[1:] == list(map(str, range(len(cells) - 1)))
        if (
            CellKind.TEXT not in cell_kinds
            and CellKind.NUMBER in cell_kinds
            and not is_pandas_header
        ):
            if first is not None:
                break
            first = line_index
        elif first is not None and find_time_column(cells) is not None:
            first = None
    return first


def _split_header(line: str, delimiter: str) -> list[str]:
    cells = split_cells(re.sub(r"^\s*(#+|//|%+)\s*(?=[^\s,;])", "", line), delimiter)
    if delimiter == WHITESPACE and '"' not in line:  # "Time (s)" is one name
        return re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", " ".join(cells))
    return cells


def _select_header(path: Path, lines: list[str], layout: Layout) -> Layout:
    """Choose the header among the lines above the data."""
    kinds, delimiter = layout.kinds, layout.delimiter
    min_cell_count = max(index for index, kind in enumerate(kinds) if kind in _DATA_KINDS) + 1
    preamble = {
        n: _split_header(line, delimiter) for n, line in enumerate(lines[: layout.first_line])
    }
    preamble = {n: cells for n, cells in preamble.items() if re.search(r"\w", "".join(cells))}
    if delimiter == WHITESPACE and kinds[:2] == [CellKind.TIMESTAMP, CellKind.TIMESTAMP]:
        # The date and the time of day may share one name.
        preamble = {n: ["date"] * (len(c) == len(kinds) - 1) + c for n, c in preamble.items()}
    candidates = [
        n
        for n, cells in preamble.items()
        if _can_be_header(lines[n], cells, min_cell_count, len(kinds))
    ]
    if not candidates:
        return _build_headerless_layout(path, lines, layout, preamble)
    uncommented = [n for n in candidates if not is_comment(lines[n])] or candidates
    header_index, units = uncommented[-1], None
    if header_index - 1 in candidates and _is_units_row(
        preamble[header_index], preamble[header_index - 1]
    ):
        header_index, units = header_index - 1, preamble[header_index]
    header = (preamble[header_index] + [""] * len(kinds))[: len(kinds)]
    return Layout(delimiter, header, units, header_index + 1 + bool(units), kinds, layout.sample)


def _can_be_header(line: str, cells: list[str], min_cell_count: int, column_count: int) -> bool:
    if len(cells) < min_cell_count or any(cells[column_count:]):
        return False
    if min_cell_count == 1 and _DAMAGED_NUMBER.fullmatch(cells[0]):
        return False
    if min_cell_count == 1 and is_comment(line):
        return " " not in cells[0]
    are_names = [classify_cell(cell) in (CellKind.TEXT, CellKind.MISSING) for cell in cells if cell]
    allows_numeric_names = find_time_column(cells) is not None or not cells[0]
    return 2 * len(are_names) >= min_cell_count + (min_cell_count == 2 and bool(cells[0])) and (
        allows_numeric_names or 2 * sum(are_names) > len(are_names)
    )


def _is_units_row(cells: list[str], previous_cells: list[str]) -> bool:
    if find_time_column(previous_cells) is not None and find_time_column(cells) is None:
        return len(list(filter(None, previous_cells))) >= len(list(filter(None, cells)))
    return all(cell[0] in "([" for cell in cells if cell)


def _build_headerless_layout(
    path: Path, lines: list[str], layout: Layout, preamble: dict[int, list[str]]
) -> Layout:
    uncommented = [number for number in preamble if not is_comment(lines[number])]
    if uncommented and layout.delimiter != WHITESPACE:
        cells = list(filter(None, preamble[uncommented[-1]]))
        if len(cells) > 1 and all(classify_cell(cell) == CellKind.TEXT for cell in cells):
            raise InputError(
                f"{path}, line {uncommented[-1] + 1}: the header has {len(cells)} names but the "
                f"rows have {len(layout.kinds)} cells; give each column one name."
            )
    # Corrupt rows above the first complete row are left to the parser, which counts them.
    damaged = [n for n in uncommented if _DAMAGED_NUMBER.fullmatch(preamble[n][0])]
    first = min(damaged, default=layout.first_line)
    return Layout(layout.delimiter, None, None, first, layout.kinds, layout.sample)
