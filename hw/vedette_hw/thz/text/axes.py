"""Assign a table's columns to their time or frequency axes, and infer the unit of each axis."""

import re
from dataclasses import dataclass

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_hw.thz.roles import is_uncertainty_name
from vedette_hw.thz.shot import create_curve
from vedette_hw.thz.text.columns import Columns
from vedette_hw.thz.text.repeats import split_concatenated_scans

_PS_PER_UNIT = {"ps": 1.0, "fs": 1e-3, "ns": 1e3, "s": 1e12, "sec": 1e12}
_THZ_PER_UNIT = {"thz": 1.0, "ghz": 1e-3, "hz": 1e-12, "cm": 0.0299792458}
_MAX_SPECTRUM_THZ = 20.0
_MIN_TRACE_PS = 6.0
_MAX_STEP_PS = 1.0
_AXIS = re.compile(r"time|delay|freq|wavenumber|(?<![a-z])([pf]s|[tg]hz)\W*$")

type Column = tuple[str, Floats]  # name and values


@dataclass(frozen=True, eq=False)
class Axis:
    x: Floats  # in picoseconds or terahertz
    is_time: bool
    columns: list[Column]


def find_axes(table: Columns, source_name: object) -> list[Axis]:
    """A column belongs to the nearest axis on its left, or else to the first."""
    if len(table.names) < 2:
        raise InputError(
            f"{source_name} has one column: give time and field, or frequency and value."
        )
    names = table.names
    first_axis = next(
        (index for index, name in enumerate(names) if _AXIS.search(name.casefold())), 0
    )
    values = split_concatenated_scans(table.values, first_axis)
    if values is not table.values:
        names = [
            names[first_axis] if index == first_axis else "" for index in range(values.shape[1])
        ]
    x = values[:, first_axis]
    members: dict[int, list[Column]] = {first_axis: []}
    current_axis = first_axis
    for index, (name, column) in enumerate(zip(names, values.T, strict=True)):
        if index == first_axis or is_uncertainty_name(name):
            continue
        if len(names) > 3 and _is_axis(name, column, x):
            current_axis = first_axis if np.array_equal(column, x, equal_nan=True) else index
        else:
            members.setdefault(current_axis, []).append((name, column))
    axes = []
    for index, columns in members.items():
        if columns:
            unit = _infer_unit(
                names[index].casefold(), values[:, index], columns[0][1], source_name
            )
            x = values[:, index] * (_PS_PER_UNIT | _THZ_PER_UNIT)[unit]
            axes.append(Axis(x, unit in _PS_PER_UNIT, columns))
    if not axes:
        raise InputError(
            f"{source_name} has no values: give time and field, or frequency and value."
        )
    return axes


def _is_axis(name: str, column: Floats, first: Floats) -> bool:
    steps = np.diff(column[np.isfinite(column)])
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if name:
        return bool(_AXIS.search(name.casefold()))
    return bool(np.isclose(np.median(steps), np.nanmedian(np.diff(first)), rtol=0.01, atol=0))


def _infer_unit(name: str, x: Floats, y: Floats, source_name: object) -> str:
    words = re.findall(r"[a-zµμ]+", name)
    for word in reversed(words):
        if word in _PS_PER_UNIT or word in _THZ_PER_UNIT:
            return str(word)
    if {"mm", "um", "µm", "μm"} & set(words):
        raise InputError(f"{source_name} gives stage positions ({name}): give the delay in ps.")
    x, y = create_curve(x, y, source_name)
    span = x[-1] - x[0]
    if span < 1e-6:
        return "s"
    if span > 1e10:
        return "hz"
    is_trace = "time" in name or "delay" in name or (span > _MIN_TRACE_PS and is_pulse(y))
    if not is_trace and x[0] >= 0 and x[-1] <= _MAX_SPECTRUM_THZ:
        return "thz"
    if "wavenumber" in name:
        return "cm"
    if span / (len(x) - 1) < _MAX_STEP_PS and "freq" not in name:
        return "ps"
    if is_trace:
        return "fs"
    raise InputError(
        f"{source_name} runs from {x[0]:g} to {x[-1]:g} in no stated unit: "
        "name it in a header, as in 'Time (ps)' or 'Frequency (GHz)'."
    )


def is_pulse(y: Floats) -> bool:
    """Return True if `y` has a bipolar peak, and is near its median elsewhere."""
    deviation = y - np.median(y)
    peak = np.abs(deviation).max()
    is_bipolar = min(deviation.max(), -deviation.min()) > 0.15 * peak
    has_quiet_ends = max(abs(deviation[0]), abs(deviation[-1])) < 0.1 * peak
    return bool(is_bipolar and has_quiet_ends and np.median(np.abs(deviation)) < 0.05 * peak)
