"""Feature tables in LIBSVM format, one sample per line: `class 1:v 2:v` or `class;ppm 1:v`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import parse_number_table
from vedette_hw.files.streams import decode_text, iter_text_blocks
from vedette_hw.signal import Floats, Item, SignalSpec, counted_chunk
from vedette_hw.source import Reader, SourceOptions

_MAX_FEATURES = 4096
_BATCH_ROWS = 512
_ROW = re.compile(r"[ \t]*[-+]?\d[-+\d.eE]*(;[^\s:]*)?([ \t]+\d+:[-+.\w]+){2}(?!:)")
# The second alternative matches a row with a corrupt class, which must not be skipped as a title.
_FIRST_ROW = re.compile(r"\s*[-+]?\d\S*\s+\d+:|[^#:]*\s[01]:\S+\s+\d+:")
_LAST_INDEX = re.compile(r"(\d{1,9}):\S*$")

_SEPARATORS_TO_SPACES = bytes.maketrans(b";:", b"  ")

type _Line = tuple[int, str]  # line number and text


def _is_feature_table(head: bytes) -> bool:
    # Only a first index of 0 or 1 distinguishes a feature from a time of day.
    if not any(token in head for token in (b" 1:", b"\t1:", b" 0:", b"\t0:")):
        return False
    return any(map(_ROW.match, decode_text(head).splitlines()))


def _read_items(path: Path, options: SourceOptions) -> Iterator[Item]:
    targets, indices = _infer_columns(path)
    channels = (*targets, *(f"f{index}" for index in indices))
    spec, row_count = SignalSpec(channels, 1.0, independent_rows=True), 0
    for block in _iter_numbered_lines(path):
        for start in range(0, len(block), _BATCH_ROWS):
            lines = block[start : start + _BATCH_ROWS]
            rows = _parse_dense_rows(lines, len(targets), indices)
            if rows is None:
                rows = np.array(
                    [_parse_sparse_row(path, line, len(targets), indices) for line in lines]
                )
            rows[np.isinf(rows)] = np.nan
            yield counted_chunk(spec, rows, first=row_count)
            row_count += len(rows)


def _iter_numbered_lines(path: Path) -> Iterator[list[_Line]]:
    """Yield blocks of numbered lines, without comments, empty lines or a title."""
    line_count, is_past_title = 0, False
    for text in iter_text_blocks(path):
        lines = text.removesuffix("\n").split("\n")
        rows = []
        for number, line in enumerate(lines, line_count + 1):
            is_past_title = is_past_title or bool(_FIRST_ROW.match(line))
            if is_past_title and (row := line.partition("#")[0].strip()):
                rows.append((number, row))
        line_count += len(lines)
        yield rows


def _infer_columns(path: Path) -> tuple[tuple[str, ...], range]:
    """Return the target names and feature indices. Rows are sparse, so this reads them all."""
    first_index, last_index, has_ppm, feature_counts, line_number = 1, 0, False, [], 0
    for block in _iter_numbered_lines(path):
        for line_number, line in block:  # noqa: B007
            has_ppm = has_ppm or ";" in line
            first_index = min(first_index, int(" 0:" not in line[:64].replace("\t", " ")))
            if match := _LAST_INDEX.search(line[-64:]):
                last_index = max(last_index, int(match[1]))
            feature_counts.append(line.count(":"))
    if last_index > _MAX_FEATURES:
        raise InputError(f"{path} has {last_index} features: give at most {_MAX_FEATURES}.")
    if len(feature_counts) > 5 and feature_counts[-1] < min(feature_counts[:-1]) == max(
        feature_counts
    ):
        raise InputError(
            f"{path}, line {line_number}: the row is cut off; remove it or copy the file again."
        )
    return ("class", "ppm")[: 1 + has_ppm], range(first_index, last_index + 1)


def _parse_dense_rows(lines: list[_Line], target_count: int, indices: range) -> Floats | None:
    text = "".join(f"{line}\n" for _, line in lines).encode().translate(_SEPARATORS_TO_SPACES)
    table = parse_number_table(text, target_count + 2 * len(indices))
    if table is None or (table[:, target_count::2] != np.array(indices)).any():
        return None
    return np.hstack([table[:, :target_count], table[:, target_count + 1 :: 2]])


def _parse_sparse_row(path: Path, line: _Line, target_count: int, indices: range) -> Floats:
    number, text = line
    first, *pairs = text.split()
    label, _, ppm = first.partition(";")
    row, previous = np.zeros(target_count + len(indices)), -1
    try:
        row[:target_count] = (float(label), float(ppm or "nan"))[:target_count]
        for pair in pairs:
            index, value = pair.split(":")
            column = indices.index(int(index))
            if column <= previous:
                raise ValueError(pair)
            row[target_count + column], previous = float(value), column
    except ValueError as error:
        raise InputError(
            f"{path}, line {number}: the row cannot be read; write a class number, then "
            "index:value pairs in rising order, as in `2 1:0.5 2:17`."
        ) from error
    return row


READER = Reader(_is_feature_table, _read_items)
