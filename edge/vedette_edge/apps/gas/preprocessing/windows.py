"""Cut a stream into overlapping windows, each reduced to the means of a few frames."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.preprocessing.validation import SampleValidator, States
from vedette_edge.apps.gas.settings import Windowing
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats

BATCH_VALUES = 1 << 17  # bounds the memory that a long chunk needs
MAX_FILLED_FRAMES = 3  # a channel that has been silent for this many frames is lost


@dataclass(frozen=True, eq=False)
class Windows:
    last_rows: NDArray[np.int64]  # the index of each window's last row in the pushed samples
    frames: Floats  # (windows, frames, channels); all NaN for a channel that is lost
    states: States  # (windows, channels), of each window's last sample


class Windower:
    def __init__(self, windowing: Windowing, channel_count: int) -> None:
        self._validator = SampleValidator(windowing, channel_count)
        self._windowing = windowing
        self._edges = np.cumsum([0, *windowing.frame_rows], dtype=np.int64)
        self._channel_count = channel_count
        self._batch_size = max(1, BATCH_VALUES // (len(windowing.frame_rows) * channel_count))
        self.reset()

    def reset(self) -> None:
        self._validator.reset()
        self._history: Floats = np.empty((0, self._channel_count))
        self._next_row = self._windowing.first_rows - 1

    def push(self, samples: Floats) -> Iterator[Windows]:
        history_rows, hop_rows = len(self._history), self._windowing.hop_rows
        samples, states = self._validator.push(samples)
        rows = np.concatenate([self._history, samples])
        last_rows = np.arange(self._next_row, len(samples), hop_rows, dtype=np.int64)
        self._next_row += len(last_rows) * hop_rows - len(samples)
        self._history = rows[-self._edges[-1] :].copy()
        starts = range(0, len(last_rows), self._batch_size)
        return (
            self._build_windows(
                rows, states, last_rows[start : start + self._batch_size], history_rows
            )
            for start in starts
        )

    def _build_windows(
        self, rows: Floats, states: States, last_rows: NDArray[np.int64], history_rows: int
    ) -> Windows:
        frames = np.empty((len(last_rows), len(self._edges) - 1, self._channel_count))
        _average_frames(rows, last_rows + (history_rows + 1), self._edges, frames)
        return Windows(last_rows, frames, states[last_rows])


@kernel
def _average_frames(
    rows: Floats, ends: NDArray[np.int64], edges: NDArray[np.int64], out: Floats
) -> None:
    _, frame_count, channel_count = out.shape
    sums, counts = np.empty(channel_count), np.empty(channel_count)
    for window, end in enumerate(ends):
        start = end - edges[-1]
        for frame in range(frame_count):
            sums[:] = 0.0
            counts[:] = 0.0
            for row in range(max(0, start + edges[frame]), start + edges[frame + 1]):
                for channel in range(channel_count):
                    value = rows[row, channel]
                    is_finite = np.isfinite(value)
                    sums[channel] += value if is_finite else 0.0
                    counts[channel] += is_finite
            for channel in range(channel_count):
                count = counts[channel]
                out[window, frame, channel] = sums[channel] / count if count else np.nan
        recent_start = max(0, start + edges[max(0, frame_count - MAX_FILLED_FRAMES)])
        for channel in range(channel_count):
            if np.isfinite(_find_last_value(rows[recent_start:end, channel])):
                _fill_empty_frames(out[window, :, channel])
            else:
                out[window, :, channel] = np.nan


@kernel
def _find_last_value(values: Floats) -> float:
    for index in range(len(values) - 1, -1, -1):
        if not np.isnan(values[index]):
            return float(values[index])
    return np.nan


@kernel
def _fill_empty_frames(means: Floats) -> None:
    """Fill NaN frames forward, then backward."""
    for frame in range(1, len(means)):
        if np.isnan(means[frame]):
            means[frame] = means[frame - 1]
    for frame in range(len(means) - 2, -1, -1):
        if np.isnan(means[frame]):
            means[frame] = means[frame + 1]
