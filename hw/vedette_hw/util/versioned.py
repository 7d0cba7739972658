"""Read stored data that states its format version in a field `format`.

The version is checked before the schema. Data from a newer release is therefore refused, and is
never mistaken for corrupt data that a caller may replace.
"""

from pathlib import Path

import msgspec

from vedette_hw.errors import InputError


class NewerFormatError(InputError):
    """The data is from a newer release, and must be left unchanged."""


class _Header(msgspec.Struct):
    format: int = 0


def check_format(stored_format: int, max_format: int, source: object) -> None:
    """Raise `NewerFormatError`, naming `source`, if `stored_format` exceeds `max_format`."""
    if stored_format > max_format:
        raise NewerFormatError(
            f"A newer Vedette wrote {source} (format {stored_format}; this release reads up to "
            f"{max_format}): upgrade this one."
        )


def decode_versioned[T](content: bytes, schema: type[T], max_format: int, source: object) -> T:
    """Decode JSON. Raises `NewerFormatError`, or `msgspec.DecodeError` if it is corrupt."""
    try:
        check_format(msgspec.json.decode(content, type=_Header).format, max_format, source)
        return msgspec.json.decode(content, type=schema)
    except (UnicodeDecodeError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from error


def load_versioned[T](path: Path, schema: type[T], max_format: int) -> T | None:
    """Read a file with `decode_versioned`. Return None if it does not exist."""
    try:
        return decode_versioned(path.read_bytes(), schema, max_format, path)
    except FileNotFoundError:
        return None
