"""Band-limited interpolation with a Kaiser-windowed sinc."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vedette_hw.signal import Floats

ON_SAMPLE_TOLERANCE = 0.01  # in sample periods: a time this close to a sample selects that sample
MIN_WAVEFORM_RATE_HZ = 10.0  # slower sensors give readings, which a sinc would delay and make ring
SINC_LOBES = 8  # on each side; the response is flat up to 0.38 of the lower rate
_PHASE_COUNT = 512
_KAISER_BETA = 2 * math.pi


@lru_cache(maxsize=16)
def design_sinc_taps(decimation: float, phase_count: int, kaiser_beta: float) -> Floats:
    """Return a polyphase low-pass filter, with its cutoff at the Nyquist frequency / `decimation`.

    Row p of the `phase_count` + 1 rows interpolates at p / `phase_count` of a period after sample
    0, from the samples 1 - h to h, where h = ceil(`SINC_LOBES` * `decimation`). Rows sum to 1.
    """
    half_width = math.ceil(SINC_LOBES * decimation)
    phases = np.linspace(0, 1, phase_count + 1)
    offsets = np.arange(1 - half_width, half_width + 1) - phases[:, np.newaxis]
    window = np.i0(kaiser_beta * np.sqrt(1 - (offsets / half_width) ** 2))
    taps = np.sinc(offsets / decimation) * window
    return np.ascontiguousarray(taps / taps.sum(axis=1, keepdims=True))


def get_filter_half_width(rate_hz: float, new_rate_hz: float) -> int:
    """Return how many input samples on each side of a position contribute to its value."""
    if min(rate_hz, new_rate_hz) < MIN_WAVEFORM_RATE_HZ:
        return 1
    return round(SINC_LOBES * max(1.0, rate_hz / new_rate_hz))


def resample_rows(samples: Floats, positions: Floats, half_width: int) -> Floats:
    """Interpolate at rising, fractional row indices, without aliasing. Edge rows are repeated."""
    nearest = np.rint(positions)
    if half_width <= SINC_LOBES and np.abs(positions - nearest).max() < ON_SAMPLE_TOLERANCE:
        return samples.take(nearest.astype(np.intp), axis=0, mode="clip")
    if half_width == 1:
        rows = np.arange(len(samples))
        return np.column_stack([np.interp(positions, rows, column) for column in samples.T])
    indices, phases = np.divmod(np.rint(positions * _PHASE_COUNT).astype(np.intp), _PHASE_COUNT)
    taps = design_sinc_taps(half_width / SINC_LOBES, _PHASE_COUNT, _KAISER_BETA)
    first_row = indices[0] - half_width + 1
    if np.ptp(positions - np.arange(len(positions))) < 1 / _PHASE_COUNT:  # a constant delay
        rows = first_row + np.arange(len(positions) + 2 * half_width - 1)
        columns = samples.take(rows, axis=0, mode="clip").T
        return np.column_stack([np.correlate(column, taps[phases[0]]) for column in columns])
    columns = samples.take(np.arange(first_row, indices[-1] + half_width + 1), 0, mode="clip").T
    windows = sliding_window_view(columns, 2 * half_width, axis=1)[:, indices - indices[0]]
    result: Floats = np.einsum("cnk,nk->nc", windows, taps[phases])
    return result
