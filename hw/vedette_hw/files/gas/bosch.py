"""Bosch BME688 and BME690 kit recordings (`.bmerawdata`): a row is one sensor's heater cycle.

All sensors of a kit share the same channels, so a model trained on one runs on any other.
"""

import codecs
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import parse_number_table
from vedette_hw.files.streams import read_all_bytes
from vedette_hw.signal import Chunk, Floats, Item, SignalSpec
from vedette_hw.source import Labels, Reader, SourceOptions, TextColumns

log = logging.getLogger(__name__)

_AMBIENT_COLUMNS = {
    "temperature": "temperature",
    "humidity": "relative_humidity",
    "pressure": "pressure",
}
_NO_TAG = 0
_MAX_MEGABYTES = 400
_MAX_LABEL_MEGABYTES = 4
_REQUIRED_KEYS = (
    *("sensor_index", "timestamp_since_poweron", "real_time_clock", "heater_profile_step_index"),
    *("temperature", "pressure", "relative_humidity", "resistance_gassensor"),
    *("label_tag", "error_code"),
)
_ROWS_TO_LINES = bytes.maketrans(b",]", b" \n")
_Number = Annotated[int, Meta(ge=-(2**32), le=2**32)]


class _Profile(Struct, rename="camel"):
    id: str
    time_base: float  # ms per tick
    temperature_time_vectors: Annotated[
        list[tuple[float, float]], Meta(min_length=1, max_length=64)
    ]


class _Sensor(Struct, rename="camel"):
    sensor_index: _Number
    heater_profile: str | None = None


class _Config(Struct, rename="camel"):
    heater_profiles: list[_Profile]
    sensor_configurations: Annotated[list[_Sensor], Meta(max_length=64)]


class _Column(Struct):
    key: str


class _Body(Struct, rename="camel"):
    data_columns: list[_Column]
    data_block: msgspec.Raw  # Python floats would need several times the memory


class _File(Struct, rename="camel"):
    config_body: _Config
    raw_data_body: _Body


class _Label(Struct, rename="camel"):
    label_tag: _Number
    label_name: str


class _LabelFile(Struct, rename="camel"):
    label_information: list[_Label]


@dataclass(frozen=True)
class _RawData:
    columns: dict[str, Floats]
    profiles: dict[str, tuple[int, float]]  # step count and cycle duration in ms
    sensor_profiles: dict[int, str]


def _load_raw_data(path: Path) -> _RawData:
    try:
        file = msgspec.json.decode(_read_json(path, _MAX_MEGABYTES), type=_File)
        columns = _parse_columns(file.raw_data_body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is no whole Bosch recording ({error}): copy the .bmerawdata file from the "
            "kit's card again."
        ) from error
    profiles = {}
    for profile in file.config_body.heater_profiles:
        ticks = [ticks for _, ticks in profile.temperature_time_vectors]
        profiles[profile.id] = (len(ticks), profile.time_base * sum(ticks))
    sensors = {
        sensor.sensor_index: sensor.heater_profile
        for sensor in file.config_body.sensor_configurations
        if sensor.heater_profile and sensor.heater_profile in profiles
    }
    if not sensors:
        raise InputError(f"{path} gives no sensor a heater profile: configure the kit again.")
    return _RawData(columns, profiles, sensors)


def _load_label_names(recording: Path) -> dict[int, str]:
    """Read the recording's `.bmelabelinfo` file, if there is one."""
    stem = re.sub(r"(?i)(\.bmerawdata)?(\.xz|\.gz)?$", "", recording.name)
    candidates = (recording.with_name(f"{stem}.bmelabelinfo{end}") for end in ("", ".xz", ".gz"))
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return {}
    try:
        file = msgspec.json.decode(_read_json(path, _MAX_LABEL_MEGABYTES), type=_LabelFile)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): copy it again, or remove it.") from error
    return {label.label_tag: label.label_name for label in file.label_information}


def _read_json(path: Path, max_megabytes: int) -> bytes:
    return read_all_bytes(path, max_megabytes).removeprefix(codecs.BOM_UTF8)


def _parse_columns(body: _Body) -> dict[str, Floats]:
    keys = [column.key for column in body.data_columns]
    if missing := [key for key in _REQUIRED_KEYS if key not in keys]:
        raise ValueError(f"it has no column {missing[0]}")
    lines = bytes(body.data_block).translate(_ROWS_TO_LINES, b"[ \t\r\n").strip()
    if b"e" in lines:
        lines = lines.replace(b"true", b"1").replace(b"false", b"0")
    table = parse_number_table(lines and lines + b"\n", len(keys))
    if table is None:
        raise ValueError(f"a row does not have {len(keys)} values")
    return dict(zip(keys, table.T, strict=True))


@dataclass(frozen=True)
class _Cycles:
    chunk: Chunk
    sensors: Floats
    tags: Floats


def _is_bosch(head: bytes) -> bool:
    return bool(re.match(rb'[^{]{0,80}\{\s*"(config|rawData)(Header|Body)"', head))


def _read_items(path: Path, options: SourceOptions) -> Iterator[Item]:
    yield _read_cycles(path, options).chunk


def _read_labels(path: Path, column: str, options: SourceOptions) -> Labels:
    cycles = _read_cycles(path, options)
    if column == "sensor":
        return [f"sensor{index:g}" for index in cycles.sensors]
    names = _load_label_names(path)
    tags = cycles.tags.astype(int).tolist()
    return [None if tag == _NO_TAG else names.get(tag, str(tag)) for tag in tags]


def _read_cycles(path: Path, options: SourceOptions) -> _Cycles:
    data = _load_raw_data(path)
    profile, sensors = _select_sensors(path, data, options)
    step_count, cycle_ms = data.profiles[profile]
    rows = _find_complete_cycles(data, sensors, step_count, cycle_ms)
    if not len(rows):
        raise InputError(
            f"{path} holds no whole heater cycle: record for longer than {cycle_ms / 1000:.0f} s."
        )
    column = data.columns
    ambient = [column[key][rows].mean(axis=1) for key in _AMBIENT_COLUMNS.values()]
    samples = np.column_stack([column["resistance_gassensor"][rows], *ambient])
    names = (*(f"{profile}_step{step}" for step in range(step_count)), *_AMBIENT_COLUMNS)
    spec = SignalSpec(names, 1.0, independent_rows=True)
    tags = np.nan_to_num(column["label_tag"][rows])
    return _Cycles(
        Chunk(spec, samples, _compute_times_s(data, rows[:, -1])),
        column["sensor_index"][rows[:, 0]],
        np.where((tags == tags[:, :1]).all(axis=1), tags[:, 0], _NO_TAG),
    )


def _select_sensors(path: Path, data: _RawData, options: SourceOptions) -> tuple[str, list[int]]:
    """Select the most common heater profile: resistances under others are not comparable."""
    matches = (re.fullmatch(r"sensor(\d+)", name.lower()) for name in options.channels or ())
    requested = [int(match[1]) for match in matches if match] or list(data.sensor_profiles)
    if missing := set(requested) - set(data.sensor_profiles):
        available = ",".join(f"sensor{index}" for index in data.sensor_profiles)
        raise InputError(f"{path} has no sensor{min(missing)}: choose from --channels {available}.")
    [(profile, _)] = Counter(data.sensor_profiles[index] for index in requested).most_common(1)
    if others := [f"sensor{i}" for i in requested if data.sensor_profiles[i] != profile]:
        log.warning(
            "%s: only the sensors with profile %s are read; choose from %s with --channels.",
            *(path, profile, ",".join(others)),
        )
    return profile, [index for index in requested if data.sensor_profiles[index] == profile]


def _find_complete_cycles(
    data: _RawData, sensors: list[int], step_count: int, cycle_ms: float
) -> NDArray[np.intp]:
    """Return row indices of shape (cycles, step_count), sorted by each cycle's last row."""
    column, cycles = data.columns, [np.empty((0, step_count), np.intp)]
    for sensor in set(sensors):
        sensor_rows = np.flatnonzero(column["sensor_index"] == sensor)
        starts = np.flatnonzero(column["heater_profile_step_index"][sensor_rows] == 0)
        cycles.append(
            sensor_rows[
                starts[starts + step_count <= len(sensor_rows), None] + np.arange(step_count)
            ]
        )
    rows = np.concatenate(cycles)
    elapsed_ms = column["timestamp_since_poweron"]
    is_complete = (column["heater_profile_step_index"][rows] == np.arange(step_count)).all(axis=1)
    is_complete &= (column["error_code"][rows] == 0).all(axis=1)
    is_complete &= abs(elapsed_ms[rows[:, -1]] - elapsed_ms[rows[:, 0]]) < 1.5 * cycle_ms
    complete_cycles: NDArray[np.intp] = rows[is_complete]
    return complete_cycles[np.argsort(complete_cycles[:, -1])]


def _compute_times_s(data: _RawData, rows: NDArray[np.intp]) -> Floats:
    """The kit's real-time clock has a resolution of 1 s, and reads 0 if it was never set."""
    elapsed_s = data.columns["timestamp_since_poweron"][rows] / 1000
    clock_s = data.columns["real_time_clock"][rows]
    is_dated = clock_s > 0
    powered_on_s = np.median((clock_s - elapsed_s)[is_dated]) if is_dated.any() else 0.0
    offsets_s = np.arange(len(rows)) / 1000  # two sensors may end in the same millisecond
    return powered_on_s + np.maximum.accumulate(elapsed_s - offsets_s) + offsets_s


READER = Reader(_is_bosch, _read_items, TextColumns(lambda *_: ["label", "sensor"], _read_labels))
