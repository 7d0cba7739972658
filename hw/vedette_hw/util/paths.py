"""Types that declare a setting to be a path, and a traversal of settings that finds them."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated, Any

import msgspec
from msgspec import inspect

from vedette_hw.util.config import get_type_info, to_canonical_key


class PathKind(Enum):
    INPUT_FILE = auto()
    OUTPUT_DIRECTORY = auto()
    MODEL = auto()  # a bundle file, or the name of a built-in model
    OTHER = auto()


def declare_path(kind: PathKind) -> msgspec.Meta:
    return msgspec.Meta(extra={"path_kind": kind})


def declare_schema(schema: type) -> msgspec.Meta:
    """Annotate an untyped table whose paths are declared by the struct `schema`."""
    return msgspec.Meta(extra={"schema": schema})


# In a config file, a relative value is resolved against the file's directory.
# `edge-ctl install` lets the service read each InputFile and write to each OutputDirectory.
type InputFile = Annotated[str, declare_path(PathKind.INPUT_FILE)]
type OutputDirectory = Annotated[str, declare_path(PathKind.OUTPUT_DIRECTORY)]
type OtherPath = Annotated[str, declare_path(PathKind.OTHER)]

type PathConverter = Callable[[str, PathKind], str]


def map_paths(table: dict[str, Any], schema: type, convert: PathConverter) -> dict[str, Any]:
    """Return a copy of `table` with `convert` applied to each value that `schema` types as a path.

    `table` need not be valid: unknown keys and values of the wrong type are left unchanged.
    """
    mapped: dict[str, Any] = _map_value(table, get_type_info(schema), convert)
    return mapped


def _map_value(value: Any, info: inspect.Type | None, convert: PathConverter) -> Any:
    match info, value:
        case inspect.Metadata(extra={"path_kind": kind}), str():
            return convert(value, kind)
        case inspect.Metadata(extra={"schema": schema}), dict():
            return map_paths(value, schema, convert)
        case inspect.Metadata(type=inner), _:
            return _map_value(value, inner, convert)
        case inspect.UnionType(types=members), _:
            for member in members:
                value = _map_value(value, member, convert)
        case inspect.StructType(fields=fields), dict():
            types = {field.encode_name: field.type for field in fields}
            return {
                key: _map_value(item, types.get(to_canonical_key(key)), convert)
                for key, item in value.items()
            }
        case inspect.DictType(value_type=inner), dict():
            return {key: _map_value(item, inner, convert) for key, item in value.items()}
        case inspect.CollectionType(item_type=inner), list() | tuple():
            return [_map_value(item, inner, convert) for item in value]
    return value
