"""Convert the exposures marked with `edge-ctl label` to labelled recordings."""

import math
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.cli.ctl.api import MarkedChunk, SensorData
from vedette_hw.signal import Chunk, join_chunks, normalize_channel_name

MAX_MARK_AGE_S = 2 * 86_400.0  # relative to the newest mark; older ones predate the drift
MAX_STEP_PERIODS = 5.0  # a longer step between samples is a gap


def load_marked_recordings(
    sensor: SensorData, targets: tuple[str, ...], since_s: float | None
) -> list[Recording]:
    if since_s is None:
        since_s = (sensor.find_last_mark_time_s() or 0.0) - MAX_MARK_AGE_S
    recordings = []
    for path, group in groupby(sensor.read_marked_signal(since_s), lambda part: part.recording):
        parts = list(group)
        # An unmarked file may have other columns, for example from before the board's header.
        if any(part.mark for part in parts):
            recordings.append(_build_recording(path, parts, targets))
    return recordings


def _build_recording(path: Path, parts: list[MarkedChunk], targets: tuple[str, ...]) -> Recording:
    """Append the marks' values as columns, as `edge-ctl export set` does."""
    signal = join_chunks(part.chunk for part in parts)
    lengths = [len(part.chunk) for part in parts]
    # A reference instrument that is joined to the array already supplies its column.
    names = [name for name in targets if signal.spec.column(name) is None]
    values = np.array([_get_marked_values(part, names) for part in parts]).repeat(lengths, axis=0)
    spec = replace(signal.spec, channels=(*signal.spec.channels, *names))
    signal = Chunk(spec, np.hstack([signal.samples, values]), signal.times_s)
    classes = np.repeat([(part.mark and part.mark.label) or "" for part in parts], lengths)
    breaks = np.flatnonzero(np.diff(signal.times_s) * spec.rate_hz > MAX_STEP_PERIODS) + 1
    runs = [signal[start:end] for start, end in zip([0, *breaks], [*breaks, None], strict=True)]
    return Recording(str(path), runs, classes)


def _get_marked_values(part: MarkedChunk, names: list[str]) -> list[float]:
    items = part.mark.values.items() if part.mark else ()
    values = {normalize_channel_name(name): value for name, value in items}
    return [values.get(normalize_channel_name(name), math.nan) for name in names]
