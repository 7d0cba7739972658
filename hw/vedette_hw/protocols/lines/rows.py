"""Parse one line of text as a row of numbers: positional, `label:value` or JSON."""

import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

NUMBER_BYTES = b"0123456789+-.eEnaifNAIF"
JSON, LABELLED, MIXED = "json", "labelled", "mixed"
_NUMBER_CHARACTERS = NUMBER_BYTES.decode()
_NO_VALUE = {"", "ovf", "-ovf"}
_PAIR = re.compile(r"([^\W\d][^:=,;\t]{0,63})[:=] *([^\s,;:=]*)(?:[\s,;]+|$)")
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d[\d.+:Z-]*|\d{4}-\d\d-\d\d")
_WORDS = re.compile(rf"[^\W\d][\w -]*|{_STAMP.pattern}")
_MAX_JSON_DEPTH = 8


class Shape(NamedTuple):
    """The properties that all rows of one stream share."""

    style: str  # the separator of positional numbers, or JSON, LABELLED or MIXED
    width: int
    labels: frozenset[str] = frozenset()
    text_indices: tuple[int, ...] = ()  # the fields that hold text, such as a status or a date


class Row(NamedTuple):
    shape: Shape
    values: list[float]
    labels: tuple[str, ...]
    text: str


def parse_row(text: str) -> Row | None:
    """Return None if `text` is not a row. A missing or overflowed value is NaN or infinite."""
    try:
        if text.lstrip().startswith("{"):
            return _build_named_row(JSON, list(_iter_json_numbers(json.loads(text))), text)
        if (":" in text and not _STAMP.search(text)) or "=" in text:
            return _build_named_row(LABELLED, list(_parse_pairs(text.strip())), text)
        return _parse_positional_row(text)
    except ValueError, OverflowError, RecursionError:
        return None


def detect_separator(text: str) -> str:
    return next((separator for separator in ";,\t" if separator in text.strip()), " ")


def parse_number(field: str) -> float:
    field = field.strip(' \t"')
    if field.lower() in _NO_VALUE:
        return math.nan
    if field.strip(_NUMBER_CHARACTERS):  # float() would accept "1_0"
        raise ValueError(field)
    return float(field)


def _parse_positional_row(text: str) -> Row:
    style = detect_separator(text)
    if style == ";":
        fields = text.replace(",", ".").split(";")
    elif style == ",":
        fields = text.split(",")
        if any(len(field.split()) > 1 and not _is_text(field) for field in fields):
            style, fields = MIXED, text.replace(",", " ").split()
    else:
        fields = text.split()
    text_indices = tuple(i for i, field in enumerate(fields) if style in ",;" and _is_text(field))
    numbers = (
        [field for i, field in enumerate(fields) if i not in text_indices]
        if text_indices
        else fields
    )
    if not any(field.strip() for field in numbers):
        raise ValueError(text)
    shape = Shape(style, len(fields), text_indices=text_indices)
    return Row(shape, list(map(parse_number, numbers)), (), text)


def _is_text(field: str) -> bool:
    field = field.strip(' \t"')
    return bool(_WORDS.fullmatch(field)) and field.lower() not in ("nan", "inf", "ovf")


def _build_named_row(style: str, pairs: list[tuple[str, float]], text: str) -> Row | None:
    values_by_name = dict(pairs)
    if not values_by_name or len(values_by_name) < len(pairs):
        return None
    return Row(
        Shape(style, len(values_by_name), frozenset(values_by_name)),
        list(values_by_name.values()),
        tuple(values_by_name),
        text,
    )


def _parse_pairs(text: str) -> Iterator[tuple[str, float]]:
    position, has_value = 0, False
    while position < len(text):
        if not (pair := _PAIR.match(text, position)):
            raise ValueError(text)
        position, has_value = pair.end(), has_value or bool(pair[2])
        yield pair[1].strip(), parse_number(pair[2])
    if not has_value:  # labels without values are a header
        raise ValueError(text)


def _iter_json_numbers(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """Yield each number with its dotted path. Strings that are not numbers are skipped."""
    if len(path) > _MAX_JSON_DEPTH:
        raise ValueError(path)
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_json_numbers(child, (*path, str(key)))
    elif value is None or isinstance(value, int | float):
        yield ".".join(path), math.nan if value is None else float(value)
    elif isinstance(value, str) and value:
        try:
            yield ".".join(path), parse_number(value)
        except ValueError:
            return
