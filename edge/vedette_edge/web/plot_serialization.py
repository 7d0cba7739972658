"""Serialize plots as JSON for the page, downsampled to the screen's resolution."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from vedette_edge.plots import HeatMap, Lines, Plot, Polar
from vedette_hw.signal import Floats

MIN_GAP_STEP_RATIO = 2.5  # a step in x above this multiple of the median step is a gap
HEAT_MAP_LEVELS = 255  # the byte value 255 marks a blank cell


def encode_plots(plots: Iterable[Plot], columns: int) -> bytes:
    """Bytes become base64, NaN becomes null, and NumPy scalars become JSON numbers."""
    tables = [_serialize_plot(plot, columns) for plot in plots]
    return msgspec.json.encode(tables, enc_hook=lambda number: number.tolist())


def _serialize_plot(plot: Plot, columns: int) -> dict[str, Any]:
    if isinstance(plot, Lines):
        return _serialize_lines(plot, columns)
    if isinstance(plot, HeatMap):
        return _serialize_heat_map(plot)
    return {"type": "polar" if isinstance(plot, Polar) else "image", **asdict(plot)}


def _serialize_lines(plot: Lines, columns: int) -> dict[str, Any]:
    curves = np.array(list(plot.series.values()), float).reshape(len(plot.series), len(plot.x))
    x, curves = downsample_min_max(plot.x, curves, columns)
    return {
        **vars(plot),
        "type": "lines",
        "x": (x if plot.x_unit else x.round(4)).tolist(),
        "series": list(zip(plot.series, map(_round_values, curves), strict=True)),
        "limits": list(plot.limits.items()),
    }


def downsample_min_max(x: Floats, curves: Floats, columns: int) -> tuple[Floats, Floats]:
    """Keep each column's minimum and maximum, so that no peak is lost. Insert NaN at gaps."""
    if len(x) < 2:
        return x, curves
    # After the clock was set back, x is not monotonic: keep only the last ascending run.
    first_index = int(np.flatnonzero(np.diff(x, prepend=math.inf) < 0)[-1])
    x, curves = x[first_index:], curves[:, first_index:]
    steps = np.diff(x)
    if not steps.any():
        return x[-1:], curves[:, -1:]
    after_gap = np.concatenate([[False], steps > MIN_GAP_STEP_RATIO * np.median(steps[steps > 0])])
    if len(x) > 2 * columns:
        # Columns lie on a fixed grid, so that a live curve scrolls without flicker.
        width = 2.0 ** math.ceil(math.log2((x[-1] - x[0]) / columns))
        starts = np.flatnonzero(np.diff(x // width, prepend=-math.inf))
        ends = np.append(starts[1:], len(x)) - 1
        low, high = np.fmin.reduceat(curves, starts, 1), np.fmax.reduceat(curves, starts, 1)
        is_falling = curves[:, starts] > curves[:, ends]
        pairs = [np.where(is_falling, high, low), np.where(is_falling, low, high)]
        curves = np.stack(pairs, axis=2).reshape(len(curves), 2 * len(starts))
        x = np.stack([x[starts], x[ends]], axis=1).ravel()
        after_gap = np.stack([after_gap[starts], np.zeros(len(starts), bool)], axis=1).ravel()
    gaps = np.flatnonzero(after_gap)
    return np.insert(x, gaps, (x[gaps - 1] + x[gaps]) / 2), np.insert(curves, gaps, np.nan, axis=1)


def _round_values(values: Floats) -> list[float]:
    """Round to four significant digits of the curve's peak-to-peak range."""
    finite = values[np.isfinite(values)]
    if finite.size and 1e-100 < (spread := np.ptp(finite)) < 1e100:
        values = values.round(4 - math.floor(math.log10(spread)))
    rounded: list[float] = values.tolist()
    return rounded


def _serialize_heat_map(plot: HeatMap) -> dict[str, Any]:
    low, high = map(float, plot.colour_range)
    fractions = ((plot.values - low) / ((high - low) or 1)).clip(0, 1)
    levels = np.rint(fractions * (HEAT_MAP_LEVELS - 1))
    levels = np.nan_to_num(levels, nan=HEAT_MAP_LEVELS).astype(np.uint8)
    return {**vars(plot), "type": "heat_map", "values": levels.tobytes(), "shape": levels.shape}
