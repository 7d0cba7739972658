"""Distinguish a header line from banners and other text that a board prints."""

import re
from typing import NamedTuple

from vedette_hw.protocols.lines.rows import Row, detect_separator
from vedette_hw.signal import normalize_channel_name
from vedette_hw.timing.time_column import find_time_column

_NAME = re.compile(r"(?=.*[^\W\d_])[\w(\[%°][\w ()\[\]/%°^.#@+-]{0,63}(?<!\.)")
_COMMON_FIRST_NAMES = ("time", "time_s", "time_ms", "timestamp", "millis", "temp", "temperature")
_GREETING = re.compile(r"\b(hello|welcome|firmware|v\d+\.\d+)\b", re.IGNORECASE)
_BANNER_WORD = re.compile(
    r"\b(ready|start(ed|up)?|boot(ed)?|init\w*|setup|reset|version|build"
    r"|ok|done|complete|found|connected|fail(ed)?|error|wait|please|warm-?up|test|demo"
    r"|sensors?|array|board|logger|arduino|is|the|to|(?!heading|reading|bearing)[a-z]{3,}ing)\b"
    r"(?! \d+([,;]|$))",  # "Sensor 1, Sensor 2" is a header
    re.IGNORECASE,
)


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    is_padded: bool  # a space follows the separator, as in prose

    def matches_row(self, row: Row) -> bool:
        """Check the column count. A space-separated header matches only a space-separated row."""
        if row.labels or (self.separator == " " and row.shape.style != " "):
            return False
        extra_count = row.shape.width - len(self.names)
        return extra_count == 0 or (extra_count == 1 and has_trailing_separator(row))

    def get_column_names(self, row: Row) -> tuple[str, ...]:
        return tuple(
            name for index, name in enumerate(self.names) if index not in row.shape.text_indices
        )

    def matches_format(self, row: Row) -> bool:
        """Return True if the separator and padding equal the row's, which is unlikely in prose."""
        is_same_format = self.separator == row.shape.style != " "
        is_same_format &= self.is_padded == (f"{self.separator} " in row.text)
        return is_same_format and not any(name[0].isdigit() for name in self.names)

    def is_truncated(self, known: tuple[str, ...] | None) -> bool:
        """Return True if this is a suffix of `known`, or starts with a suffix of a likely name."""
        if known:
            return self.names != known and "\n".join(known).endswith("\n".join(self.names))
        if find_time_column(self.names) == 0:
            return False
        first, *others = (name.lower().rstrip("0123456789") for name in self.names)
        likely = [name for name in others if others.count(name) > 1]  # as in sensor2, sensor3
        likely += _COMMON_FIRST_NAMES if len(first) > 2 else ()
        return first[:1] in "(_" or any(name != first and name.endswith(first) for name in likely)


def parse_header(text: str) -> Header | None:
    text = text.strip().lstrip("#").strip()
    separator = detect_separator(text)
    fields = [field.strip() for field in text.rstrip(",;").split(separator)]
    if separator in " \t":
        fields = [field for field in fields if field]
    if all(field.endswith(":") for field in fields):
        fields = [field[:-1] for field in fields]
    names = tuple(field.strip('"') for field in fields)
    if not names or len(set(map(normalize_channel_name, names))) < len(names):
        return None
    if not all(_NAME.fullmatch(name) for name in names):
        return None
    is_padded = f"{separator} " in text
    if _GREETING.search(text) or ((separator == " " or is_padded) and is_banner(text)):
        return None
    return Header(names, separator, is_padded)


def is_banner(text: str) -> bool:
    return bool(_BANNER_WORD.search(text) or _GREETING.search(text))


def has_trailing_separator(row: Row) -> bool:
    return row.shape.style in ",;" and row.text.rstrip().endswith(row.shape.style)
