"""Read TOML files, and convert their tables to structs. An unknown key is an error."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import inspect

from vedette_hw.errors import InputError

MAX_TOML_BYTES = 2**20

_TYPE_DESCRIPTIONS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a [list]",
    "object": "a table",
}


def read_toml(path: Path, description: str) -> dict[str, Any]:
    """`description` names the file in an `InputError`, as in "config"."""
    subject = f"The {description} {path}"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TOML_BYTES + 1)
        if len(text) > MAX_TOML_BYTES:
            raise InputError(f"{subject} is over 1 MiB: is it the right file?")
        table: dict[str, Any] = msgspec.toml.decode(text)
    except OSError as error:
        raise InputError(f"{subject} cannot be read ({error.strerror}): check its path.") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{subject} is not TOML in UTF-8 ({error}): correct it.") from error
    return table


get_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def read_settings[Settings](
    table: Mapping[str, Any], schema: type[Settings], location: str
) -> Settings:
    """Convert `table` to the struct `schema`. `location` names it in an error, as in "[gas]"."""
    try:
        normalized = _normalize_value(dict(table), get_type_info(schema), location)
        return msgspec.convert(normalized, schema)
    except msgspec.ValidationError as error:
        cause = _translate_validation_error(str(error))
        raise InputError(f"A setting in {location} is wrong: {cause}.") from error


def _translate_validation_error(message: str) -> str:
    """Replace the JSON type names and the JSONPath in msgspec's `message` by TOML terms."""

    def describe_types(match: re.Match[str]) -> str:
        names = [name for name in match[0].strip("`").split(" | ") if name != "null"]
        return " or ".join(_TYPE_DESCRIPTIONS.get(name, f"`{name}`") for name in names)

    cause, _, key_path = message.partition(" - at `$.")
    cause = re.sub(r"`[\w |]+`", describe_types, cause[0].lower() + cause[1:])
    return f"for {key_path.rstrip('`')}, {cause}" if key_path else cause


def to_canonical_key(text: str) -> str:
    """Keys are case-insensitive, and may have hyphens as the flags do."""
    return text.lower().replace("-", "_")


def normalize_key(text: str, valid_keys: Sequence[str], location: str) -> str:
    """Return the valid key that `text` spells, or raise `InputError` with a suggestion."""
    key = to_canonical_key(text)
    if key in valid_keys:
        return key
    similar = difflib.get_close_matches(key, valid_keys, n=1)
    hint = f"write {similar[0]!r}" if similar else f"the keys are {', '.join(valid_keys)}"
    raise InputError(f"There is no key {text!r} in {location}: {hint}.")


def _normalize_value(value: Any, info: inspect.Type, location: str) -> Any:
    match info, value:
        case inspect.UnionType(types=members), _:
            for member in members:
                value = _normalize_value(value, member, location)
        case inspect.Metadata() as metadata, _:
            _check_pattern(value, metadata, location)
            return _normalize_value(value, metadata.type, location)
        case inspect.LiteralType(values=choices), str():
            return _match_choice(value, choices, location)
        case inspect.EnumType(cls=enum_type), str():
            return _match_choice(value, [member.value for member in enum_type], location)
        case inspect.StructType(fields=fields), dict():
            types = {field.encode_name: field.type for field in fields}
            table = {normalize_key(key, list(types), location): item for key, item in value.items()}
            return {
                key: _normalize_value(item, types[key], location) for key, item in table.items()
            }
        case inspect.CollectionType(item_type=inner), list():
            return [_normalize_value(item, inner, location) for item in value]
        case inspect.DictType(value_type=inner), dict():
            return {key: _normalize_value(item, inner, location) for key, item in value.items()}
    return value


def _check_pattern(value: Any, metadata: inspect.Metadata, location: str) -> None:
    """Report a mismatch with the type's description, where msgspec would quote the pattern."""
    pattern = getattr(metadata.type, "pattern", None)
    rule = (metadata.extra_json_schema or {}).get("description")
    if pattern and rule and isinstance(value, str) and not re.search(pattern, value):
        raise InputError(f"A setting in {location} is wrong: {rule}.")


def _match_choice(text: str, choices: Sequence[Any], location: str) -> Any:
    """Match case-insensitively, and accept typographic units such as µg/m³ for ug/m3."""
    folded = normalize("NFKC", text).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    for choice in choices:
        if str(choice).casefold() == folded:
            return choice
    raise InputError(
        f"There is no {text[:40]!r} in {location}: use {', '.join(map(str, choices))}."
    )
