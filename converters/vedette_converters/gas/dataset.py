"""Infer the prediction task, and the role of each column, from gas training recordings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vedette_edge.apps.gas.recordings import (
    CLASS_COLUMNS,
    DIRECTORY_COLUMN,
    Recording,
    list_class_names,
)
from vedette_edge.apps.gas.units import parse_unit, split_words
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats, normalize_channel_name

MAX_CLASSES = 500
MAX_MARK_CHANGES_PER_ROW = 0.1
MAX_EMPTY_FRACTION = 0.25
# A set-point changes rarely and in large steps. A coarse ADC changes by one count.
MAX_SET_POINT_CHANGES_PER_ROW = 0.1
MIN_SET_POINT_JUMP_FRACTION = 0.1
# A dead sensor reaches zero, and stays at a small fraction of its earlier values.
COLLAPSED_FRACTION = 0.05
MIN_ZERO_ROWS_FRACTION = 0.02
MIN_COLLAPSED_ROWS_FRACTION = 0.25
# A sensor that fails late ends far below all of its earlier values.
FINAL_ROWS_FRACTION = 0.05
FINAL_LEVEL_RATIO = 0.2
MIN_STUCK_FRACTION = 0.05
MIN_STUCK_ROWS = 200

_LABEL_WORDS = {"label", "class", "target", "setpoint", "truth", "conc", "concentration"}
_LABEL_WORDS |= {"gt", "reference"}
_TEMPERATURE_WORDS = {"temperature", "temp"}
_HUMIDITY_WORDS = {"humidity", "humd", "hum", "rh"}
_OTHER_WEATHER_WORDS = {"pressure", "pres", "altitude", "ah"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """What a model predicts: concentrations, a class, or both."""

    targets: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    class_column: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.targets, *filter(None, [self.class_column]))


def infer_task(
    recordings: Sequence[Recording], requested_targets: Sequence[str]
) -> tuple[Task, list[Recording]]:
    """Return the task that `--target` or the files imply, and the recordings with their classes."""
    names = list(
        {normalize_channel_name(name): name.strip() for name in requested_targets}.values()
    )
    columns = [name for name in names if _is_class_column(name, recordings)]
    if len(columns) > 1:
        raise InputError(f"A model gives one class: name only one of {', '.join(columns)}.")
    targets = [name for name in names if name not in columns]
    for name in targets:
        if all(recording.spec.column(name) is None for recording in recordings):
            recordings[0].get_columns([name])  # raises, and lists the available columns
    task, labelled = Task(), list(recordings)
    for column in columns if names else (*CLASS_COLUMNS, DIRECTORY_COLUMN):
        # If there are concentration columns, directories are more likely days than classes.
        if (
            not names
            and column == DIRECTORY_COLUMN
            and _find_concentration_columns(recordings, stepwise_only=True)
        ):
            break
        candidates = [recording.with_classes(column) for recording in recordings]
        classes = list_class_names(candidates)
        if 2 <= len(classes) <= MAX_CLASSES:
            task, labelled = Task((), classes, column), candidates
            break
        if names:
            raise InputError(
                f"{column} holds {len(classes)} classes: record from 2 to {MAX_CLASSES}, "
                "with clean air as one of them."
            )
    if not names:
        targets = _find_concentration_columns(recordings, stepwise_only=bool(task.classes))
    task = Task(tuple(targets), task.classes, task.class_column)
    if not task.columns:
        raise InputError(
            "Name each column of true concentrations or classes with --target, or give a "
            f"directory for each class: {recordings[0].name} has "
            f"{', '.join(recordings[0].spec.channels)}."
        )
    class_descriptions = [f"{len(task.classes)} classes, by {task.class_column}"] * bool(
        task.classes
    )
    log.info("The model will give %s.", " and ".join([*task.targets, *class_descriptions]))
    return task, labelled


def _is_class_column(name: str, recordings: Sequence[Recording]) -> bool:
    if normalize_channel_name(name) in CLASS_COLUMNS:
        return True
    if any(recording.spec.column(name) is not None for recording in recordings):
        return False
    return name == DIRECTORY_COLUMN or any(recording.has_column(name) for recording in recordings)


def _find_concentration_columns(
    recordings: Sequence[Recording], *, stepwise_only: bool
) -> list[str]:
    """Return the columns named with a unit.

    `stepwise_only` omits those that change continuously, such as a sensor module's own estimate.
    """
    names = {}
    for recording in recordings:
        for name in filter(parse_unit, recording.spec.channels):
            values = np.concatenate(recording.get_columns([name]))[:, 0]
            change_count = np.count_nonzero(np.diff(values[~np.isnan(values)]))
            is_stepwise = change_count < MAX_MARK_CHANGES_PER_ROW * len(values)
            if not stepwise_only or (is_stepwise and not recording.spec.independent_rows):
                names[normalize_channel_name(name)] = name
    return list(names.values())


@dataclass(frozen=True)
class ColumnRoles:
    sensors: list[str]
    climate: list[str]  # temperature and relative humidity, or empty unless both exist
    failed: dict[str, str]  # sensor -> "dead", "stuck" or "saturated"


def list_non_label_columns(recordings: Sequence[Recording], task: Task) -> list[str]:
    label_columns = {normalize_channel_name(name) for name in task.columns}
    return [
        name
        for name in recordings[0].spec.channels
        if normalize_channel_name(name) not in label_columns
    ]


def classify_columns(
    recordings: Sequence[Recording], task: Task, ignored: Sequence[str] = ()
) -> ColumnRoles:
    """Select the sensor columns, and log why each other column is excluded."""
    concentrations = np.concatenate(
        [run for recording in recordings for run in recording.get_concentrations(task.targets)]
    )
    is_series = not recordings[0].spec.independent_rows
    sensors, climate_columns, failed = [], [], {}
    recordings[0].get_columns(ignored)  # raises for a misspelt name
    for name in list_non_label_columns(recordings, task):
        if normalize_channel_name(name) in map(normalize_channel_name, ignored):
            continue
        lacking = [item.name for item in recordings if item.spec.column(name) is None]
        if lacking:
            log.info("Leaving out the column %s: %s lacks it.", name, lacking[0])
            continue
        if _is_temperature(name) or _has_word(name, _HUMIDITY_WORDS | _OTHER_WEATHER_WORDS):
            climate_columns.append(name)
            continue
        runs = [run[:, 0] for recording in recordings for run in recording.get_columns([name])]
        values = np.concatenate(runs)
        reason = _get_exclusion_reason(name, values, is_series)
        if not reason and is_series:
            failure = _detect_sensor_failure(values, concentrations, len(recordings))
            if failure:
                failed[name], reason = failure, f"the sensor is {failure} for part of the time"
        if reason:
            log.info("Leaving out the column %s: %s.", name, reason)
        else:
            sensors.append(name)
    if not sensors:
        raise InputError(f"{recordings[0].name} has no column of sensor values beside the targets.")
    if climate_columns:
        log.info("Treating %s as weather, not as gas sensors.", ", ".join(climate_columns))
    temperatures = list(filter(_is_temperature, climate_columns))
    humidities = [name for name in climate_columns if _has_word(name, _HUMIDITY_WORDS)]
    climate = [temperatures[0], humidities[0]] if temperatures and humidities else []
    return ColumnRoles(sensors, climate, failed)


def _has_word(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(split_words(name))


def _is_temperature(name: str) -> bool:
    return name == "T" or _has_word(name, _TEMPERATURE_WORDS)


def _get_exclusion_reason(name: str, values: Floats, is_series: bool) -> str:
    present = values[~np.isnan(values)]
    steps = np.diff(present)
    if parse_unit(name) or _has_word(name, _LABEL_WORDS):
        return "it is named like a label (add it as a --target, or rename it if it is a sensor)"
    if len(present) < len(values) * (1 - MAX_EMPTY_FRACTION):
        return "it is often empty"
    if not steps.any():
        return "it never changes"
    if np.mean(steps == 1) > 0.9:
        return "it counts the rows"
    if is_series and _is_set_point(steps, np.ptp(present)):
        return "it moves in steps like a set-point (add it as a --target if it is one)"
    return ""


def _detect_sensor_failure(
    values: Floats, concentrations: Floats, recording_count: int
) -> str | None:
    if _is_dead(values, concentrations):
        return "dead"
    present = values[~np.isnan(values)]
    # With one class per recording, a fall in level is expected and is not a failure.
    if concentrations.size or recording_count == 1:
        early_minimum = np.quantile(present[: len(present) // 2], 0.002)
        late_maximum = np.quantile(present[-int(FINAL_ROWS_FRACTION * len(present)) - 1 :], 0.9)
        if early_minimum > 0 and late_maximum < FINAL_LEVEL_RATIO * early_minimum:
            return "dead"
    starts = np.flatnonzero(np.diff(present, prepend=np.nan))
    lengths = np.diff(starts, append=len(present))
    max_length, value = lengths.max(), present[starts[lengths.argmax()]]
    varies_otherwise = len(starts) > (len(present) - max_length) / 2
    if max_length < max(MIN_STUCK_ROWS, MIN_STUCK_FRACTION * len(present)) or not varies_otherwise:
        return None
    return "saturated" if value == present.max() else "dead" if value <= 0 else "stuck"


def _is_set_point(steps: Floats, span: float) -> bool:
    jumps = np.abs(steps[steps != 0])
    is_rare = len(jumps) < MAX_SET_POINT_CHANGES_PER_ROW * len(steps)
    is_adc_step = np.quantile(jumps, 0.8) < 1.5 * jumps.min() < span / 2
    return bool(
        is_rare and not is_adc_step and np.median(jumps) > MIN_SET_POINT_JUMP_FRACTION * span
    )


def _is_dead(values: Floats, concentrations: Floats) -> bool:
    is_collapsed = np.abs(values) <= COLLAPSED_FRACTION * np.nanquantile(np.abs(values), 0.99)
    if (
        np.mean(values <= 0) < MIN_ZERO_ROWS_FRACTION
        or is_collapsed.mean() < MIN_COLLAPSED_ROWS_FRACTION
    ):
        return False
    # A working sensor may read zero too, but only in clean air.
    is_exposed = concentrations > np.fmax.reduce(concentrations, initial=0.0) / 2
    fractions = [is_collapsed[rows].mean() for rows in is_exposed.T if rows.any()]
    return bool(min(fractions, default=0.0) > MIN_COLLAPSED_ROWS_FRACTION)
