"""Parse THz text files into shots."""

import re
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.streams import decode_text, read_all_bytes
from vedette_hw.signal import Floats
from vedette_hw.thz.roles import find_reference_names
from vedette_hw.thz.shot import Curve, Shot, create_curve
from vedette_hw.thz.text.axes import Axis, Column, find_axes, is_pulse
from vedette_hw.thz.text.columns import read_columns
from vedette_hw.thz.text.repeats import average_repeats

_MAX_MEGABYTES = 32

VENDOR_PATTERN = re.compile(r"menlo systems|time_abs\W*ps|signal( \d)?/na", re.IGNORECASE)
# Patterns for column names, in lower case.
_SAMPLE = re.compile("sig|sam|field|amp")
_LOCK_IN_EXTRA = re.compile(r"(lock\W?in\W*)?(y|r|theta|phase|quadrature)\b")
_ABSORPTION = re.compile(r"abs(?!\((fft|e)\b|olute)|alpha|α|extinc")  # noqa: RUF001
_IMAGINARY_INDEX = re.compile(r"^(k|kappa|κ)$|extinction coef(?!.*(cm|mm))")
_TRANSMISSION = re.compile(r"transm|^%? ?t\W*$")
_NO_ABSORPTION = re.compile(r"amp|signal|power|phase|ref|field|index|intens|fft|^n$")


def read_text_shots(path: Path) -> list[Shot]:
    return parse_text_shots(decode_text(read_all_bytes(path, _MAX_MEGABYTES)), path)


def parse_text_shots(text: str, source_name: object) -> list[Shot]:
    table = read_columns(text, source_name)
    axes = find_axes(table, source_name)
    traces = [axis for axis in axes if axis.is_time]
    if not traces:
        columns_by_axis = [_select_absorption_columns(axis, source_name) for axis in axes]
        spectra = _build_curves(axes, columns_by_axis, source_name)
        return [Shot(absorption=spectrum, facts=facts) for spectrum, facts in spectra]
    is_vendor_file = VENDOR_PATTERN.search(table.preamble)
    facts: dict[str, object] = {} if is_vendor_file else {"may_run_backwards": 1}
    if date := re.search(r"Date: *(\d{4}-\d\d-\d\d)", table.preamble):
        facts["measured"] = date[1]
    return _build_trace_shots(traces, facts, source_name)


def _build_trace_shots(
    traces: list[Axis], facts: dict[str, object], source_name: object
) -> list[Shot]:
    """Pair references with samples if their counts are equal. Otherwise use the first for all."""
    titles = find_reference_names([name for axis in traces for name, _ in axis.columns])
    fields = [
        _select_field_columns([column for column in axis.columns if column[0] not in titles])
        for axis in traces
    ]
    # A TeraFlash with no reference set fills that column with zeros.
    references = [
        create_curve(axis.x, values, source_name)
        for axis in traces
        for name, values in axis.columns
        if name in titles and (np.abs(values) > 0).any()
    ]
    if not any(fields):  # the file holds only a reference
        return [Shot(create_curve(traces[0].x, traces[0].columns[0][1], source_name), facts=facts)]
    samples = _build_curves(traces, fields, source_name)
    is_paired = len(references) == len(samples)
    return [
        Shot(
            sample,
            references[index * is_paired] if references else None,
            facts=facts | sample_facts,
        )
        for index, (sample, sample_facts) in enumerate(samples)
    ]


def _select_field_columns(columns: list[Column]) -> list[Column]:
    """Drop the columns that are stage positions, or the other outputs of a lock-in amplifier."""
    columns = [item for item in columns if not _LOCK_IN_EXTRA.match(item[0].casefold())] or columns
    if len(columns) < 2:
        return columns
    pulses = [is_pulse(np.nan_to_num(values)) for _, values in columns]
    if sum(pulses) > len(columns) / 2:
        return columns
    return [
        column
        for column, has_pulse in zip(columns, pulses, strict=True)
        if has_pulse or _SAMPLE.search(column[0].casefold())
    ] or columns[:1]


def _select_absorption_columns(axis: Axis, source_name: object) -> list[Column]:
    """Prefer absorption, then the extinction coefficient, then transmission."""

    def find_columns(pattern: re.Pattern[str]) -> list[Column]:
        return [column for column in axis.columns if pattern.search(column[0].casefold())]

    extinctions = find_columns(_IMAGINARY_INDEX)
    if absorptions := [
        item for item in find_columns(_ABSORPTION) if item[0] not in dict(extinctions)
    ]:
        return absorptions
    if extinctions:
        return [(name, values * axis.x) for name, values in extinctions]
    if transmissions := find_columns(_TRANSMISSION):
        return [(name, _to_absorbance(name, values)) for name, values in transmissions]
    if find_columns(_NO_ABSORPTION):
        names = ", ".join(name for name, _ in axis.columns)
        raise InputError(
            f"{source_name} is a spectrum, but not of absorption ({names[:60]}): "
            "give the time trace, or a column named absorption."
        )
    return axis.columns


def _to_absorbance(name: str, transmission: Floats) -> Floats:
    if re.search(r"\bdb\b", name.casefold()):
        return -transmission
    return -np.log(np.where(transmission > 0, transmission, np.nan))


def _build_curves(
    axes: list[Axis], columns_by_axis: list[list[Column]], source_name: object
) -> list[tuple[Curve, dict[str, object]]]:
    """Return each measurement with its facts, after averaging repeated scans."""
    curves = []
    is_single = sum(map(len, columns_by_axis)) == 1
    for axis, columns in zip(axes, columns_by_axis, strict=True):
        if columns:
            names, scans = zip(*columns, strict=True)
            for values, facts in average_repeats(np.array(scans), names):
                curves.append(
                    (create_curve(axis.x, values, source_name), {} if is_single else facts)
                )
    return curves
