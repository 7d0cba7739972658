"""A box's settings, from a TOML file and from flags, which override the file."""

import socket
from pathlib import Path
from typing import Annotated, Any

import msgspec
import platformdirs

from vedette_edge.config.sinks import MqttSettings, NotificationSettings, WebhookSettings
from vedette_edge.config.updates import UpdateSettings
from vedette_edge.config.web import WebSettings
from vedette_edge.manifest import Manifest
from vedette_edge.workers import ALL_CORES, MAX_JOBS
from vedette_hw.errors import InputError
from vedette_hw.source import SourceOptions
from vedette_hw.util.config import normalize_key, read_settings, read_toml
from vedette_hw.util.paths import (
    InputFile,
    OtherPath,
    PathConverter,
    PathKind,
    declare_path,
    map_paths,
)
from vedette_hw.util.plugins import list_plugins, load_plugin

type PositiveFloat = Annotated[float, msgspec.Meta(gt=0, lt=1e12)]
# Names become directory names and MQTT topics.
_NAME_RULE = "a box's or sensor's name is up to 64 letters, digits, '.', '-' or '_', with no space"
Name = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]{0,63}\Z", description=_NAME_RULE)]


class SensorConfig(msgspec.Struct, frozen=True, kw_only=True):
    name: Name = "sensor"
    device: tuple[str, ...] = ()
    protocol: str | None = None
    baud: Annotated[int, msgspec.Meta(gt=0)] | None = None
    dtr: bool = True
    rts: bool = True
    rate: PositiveFloat | None = None
    channels: tuple[str, ...] | None = None
    geometry: InputFile | None = None
    positions_m: dict[str, tuple[float, float]] | None = None
    pa_per_count: PositiveFloat | dict[str, PositiveFloat] | None = None
    modbus: dict[str, Any] | None = None
    model: Annotated[str, declare_path(PathKind.MODEL)] | None = None
    # By application name. In the file, each is a table with that name.
    options: dict[str, dict[str, Any]] = {}

    def to_source_options(self, manifest: Manifest | None = None) -> SourceOptions:
        """`manifest`, if the model is known, decides how an ambiguous file is read."""
        return SourceOptions(
            self.protocol or ("modbus" if self.modbus else None),
            self.baud,
            self.rate,
            self.channels,
            geometry=Path(self.geometry) if self.geometry else None,
            positions_m=self.positions_m,
            pa_per_count=self.pa_per_count,
            dtr=self.dtr,
            rts=self.rts,
            modbus=self.modbus,
            independent_rows=bool(manifest and manifest.input.independent_rows),
            application=manifest.application if manifest else None,
            tables=self.options,
        )


class BoxConfig(msgspec.Struct, frozen=True, kw_only=True):
    box: Name = msgspec.field(default_factory=socket.gethostname)
    data_dir: OtherPath | None = None
    quota_mb: Annotated[float, msgspec.Meta(ge=1, lt=1e12)] = 4000
    demo: str | None = None
    input: tuple[OtherPath, ...] = ()
    jobs: Annotated[int, msgspec.Meta(ge=ALL_CORES, le=MAX_JOBS)] = 1
    scheduler: str | None = None
    json: bool = False
    duration: PositiveFloat | None = None
    sensors: Annotated[tuple[SensorConfig, ...], msgspec.Meta(min_length=1)] = (SensorConfig(),)
    web: WebSettings = WebSettings()
    mqtt: MqttSettings | None = None
    webhooks: tuple[WebhookSettings, ...] = ()
    notifications: tuple[NotificationSettings, ...] = ()
    alarm_command: tuple[str, ...] = ()
    fault_command: tuple[str, ...] = ()
    updates: UpdateSettings | None = None

    @property
    def quota_bytes(self) -> int:
        return round(self.quota_mb * 1e6)


_BOX_KEYS = BoxConfig.__struct_fields__
_SENSOR_KEYS = tuple(key for key in SensorConfig.__struct_fields__ if key != "options")
_SOURCE_KEYS = ("demo", "input", "device")


def get_default_data_dir() -> Path:
    return platformdirs.user_data_path("vedette")


def load_config(path: Path | None, flags: dict[str, Any]) -> BoxConfig:
    """Merge the file at `path` with `flags`. Top-level sensor keys and flags apply to all sensors.

    Raises:
        InputError: The file is unreadable, or a key or value is invalid.
    """
    box_table = _read_file(path) if path else {}
    sensor_tables = box_table.pop("sensors", None) or [{}]
    if flags.keys() & _SOURCE_KEYS:
        if len(sensor_tables) > 1:
            raise InputError(
                f"{path} has {len(sensor_tables)} sensors, so a flag cannot name the source."
            )
        for table in (box_table, *sensor_tables):
            for key in _SOURCE_KEYS:
                table.pop(key, None)
    sensors = [
        _build_sensor_table(_merge_tables(box_table, table, flags)) for table in sensor_tables
    ]
    box_table = {**_select_keys(_BOX_KEYS, _merge_tables(box_table, flags)), "sensors": sensors}
    config = read_settings(box_table, BoxConfig, str(path or "the flags"))
    names = [sensor.name for sensor in config.sensors]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two sensors in {path} have the same name {duplicates[0]!r}: rename one.")
    return config


def list_paths(config: BoxConfig, kind: PathKind) -> list[Path]:
    """Return the distinct local paths of one kind. A bundle file counts as an INPUT_FILE."""
    paths: dict[Path, None] = {}

    def collect_path(text: str, declared_kind: PathKind) -> str:
        actual_kind = PathKind.INPUT_FILE if declared_kind is PathKind.MODEL else declared_kind
        if actual_kind is kind and _is_local_path(text, declared_kind):
            paths[Path(text)] = None
        return text

    document = msgspec.to_builtins(config)
    for table in (document, *(sensor["options"] for sensor in document["sensors"])):
        _map_table_paths(table, collect_path)
    return list(paths)


def _merge_tables(*tables: dict[str, Any]) -> dict[str, Any]:
    """Later tables override earlier ones, key by key, also one level down."""
    merged: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = {**merged[key], **value} if are_tables else value
    return merged


def _build_sensor_table(table: dict[str, Any]) -> dict[str, Any]:
    options = _select_keys(tuple(list_plugins("application")), table)
    for name, values in options.items():
        if not isinstance(values, dict):
            raise InputError(f"{name} is a table: put its settings under a line [{name}].")
        read_settings(values, load_plugin("application", name).options, f"[{name}]")
    return {**_select_keys(_SENSOR_KEYS, table), "options": options}


def _select_keys(keys: tuple[str, ...], table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in keys}


def _read_file(path: Path) -> dict[str, Any]:
    sensor_keys = (*_SENSOR_KEYS, *list_plugins("application"))
    box_table = _normalize_table(read_toml(path, "config"), _BOX_KEYS + sensor_keys, path)
    tables = box_table.pop("sensors", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In {path}, start each sensor with a line [[sensors]].")
    if misplaced := [key for table in tables for key in table if key in _BOX_KEYS]:
        raise InputError(f"{misplaced[0]!r} is for the whole box: move it above [[sensors]].")
    sensors = [_resolve_paths(_normalize_table(table, sensor_keys, path), path) for table in tables]
    return {**_resolve_paths(box_table, path), "sensors": sensors}


def _normalize_table(table: dict[str, Any], keys: tuple[str, ...], path: Path) -> dict[str, Any]:
    """Accept keys and values in the spelling of the flags too."""
    table = {normalize_key(key, keys, str(path)): value for key, value in table.items()}
    if isinstance(table.get("channels"), str):
        table["channels"] = [name.strip() for name in table["channels"].split(",")]
    for key in ("device", "input"):
        if isinstance(table.get(key), str):
            table[key] = [table[key]]
    return table


def _resolve_paths(table: dict[str, Any], config_path: Path) -> dict[str, Any]:
    """Expand `~`, and resolve relative paths against the directory of `config_path`."""

    def resolve_path(text: str, kind: PathKind) -> str:
        if not _is_local_path(text, kind):
            return text
        try:
            return str(config_path.absolute().parent / Path(text).expanduser())
        except (ValueError, RuntimeError) as error:  # as for ~nobody
            raise InputError(
                f"Cannot resolve the path {text!r} in the config {config_path}: {error}"
            ) from error

    return _map_table_paths(table, resolve_path)


def _map_table_paths(table: dict[str, Any], convert: PathConverter) -> dict[str, Any]:
    """`table` may mix keys of the box, keys of a sensor and application tables."""
    table = map_paths(map_paths(table, BoxConfig, convert), SensorConfig, convert)
    for name in list_plugins("application"):
        if isinstance(table.get(name), dict):
            table[name] = map_paths(table[name], load_plugin("application", name).options, convert)
    return table


def _is_local_path(text: str, kind: PathKind) -> bool:
    is_builtin_model = kind is PathKind.MODEL and text in list_plugins("application")
    return "://" not in text and not is_builtin_model
