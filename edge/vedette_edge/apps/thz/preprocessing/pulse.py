"""Find the pulse in a trace, then window, zero-pad and Fourier-transform it onto the grid."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vedette_edge.apps.thz.spectrum import GRID_THZ, MIN_POINTS, STEP_THZ, UnusableShotError
from vedette_edge.kernels.jit import kernel, summing_kernel
from vedette_hw.signal import Floats
from vedette_hw.thz.physics import Complexes
from vedette_hw.thz.shot import Curve

MIN_STEP_PS, MAX_STEP_PS = 0.002, 0.5
DECIMATED_STEP_PS = 0.0501  # finer traces are decimated to this, a Nyquist frequency of 10 THz
NOISE_BAND_THZ = (5.0, 7.0)


class Pulse(NamedTuple):
    field: Floats  # evenly sampled
    step_ps: float
    peak_index: int
    time_ps: float
    before_ps: int  # trace length on each side of the peak; whole ps, so that windows are cached
    after_ps: int


class FieldSpectrum(NamedTuple):
    bins: Complexes  # on the grid, with time counted from the pulse
    noise: float


def find_pulse(trace: Curve, role: str) -> Pulse:
    time_ps, field = trace
    if len(field) < MIN_POINTS:
        raise UnusableShotError(f"The {role} trace has only {len(field)} points.")
    step_ps = float(time_ps[-1] - time_ps[0]) / (len(field) - 1)
    if step_ps < MIN_STEP_PS or step_ps > MAX_STEP_PS:
        raise UnusableShotError(
            f"The {role} trace has steps of {step_ps:.3g} ps: check its time unit."
        )
    peak_index, peak_count, jitter_ps = _inspect_trace(time_ps, field, step_ps)
    if jitter_ps > 0.02 * step_ps:
        step_ps = max(float(np.median(np.diff(time_ps))), step_ps / 4)
        even_ps = np.arange(time_ps[0], time_ps[-1] + step_ps / 2, step_ps, dtype=np.float64)
        time_ps, field = even_ps, np.interp(even_ps, time_ps, field)
        peak_index = _inspect_trace(time_ps, field, step_ps)[0]
    if peak_count == len(trace.y):
        raise UnusableShotError(f"The {role} trace is flat: there is no signal.")
    if peak_count >= 3 and peak_count * step_ps > 0.1:
        raise UnusableShotError(f"The {role} pulse is clipped: lower the amplifier's gain.")
    margins_ps = int(peak_index * step_ps), int((len(field) - 1 - peak_index) * step_ps)
    return Pulse(field, step_ps, peak_index, float(time_ps[peak_index]), *margins_ps)


@summing_kernel
def _inspect_trace(time_ps: Floats, field: Floats, step_ps: float) -> tuple[int, int, float]:
    """Return the peak's index, the number of samples at that amplitude, and the RMS time jitter."""
    total = clock_error = 0.0
    for index in range(len(field)):
        total += field[index]
        clock_error += (time_ps[index] - time_ps[0] - np.int32(index) * step_ps) ** 2
    mean = total / len(field)
    peak_index, peak_count, max_deviation = 0, 0, -1.0
    for index in range(len(field)):
        deviation = abs(field[index] - mean)
        if deviation >= max_deviation:
            if deviation > max_deviation:
                peak_index, peak_count, max_deviation = index, 0, deviation
            peak_count += 1
    return peak_index, peak_count, math.sqrt(clock_error / len(field))


@lru_cache(maxsize=64)
def _build_tukey_window(before: int, after: int) -> Floats:
    def build_taper(points: int) -> Floats:
        return np.sin(np.pi * np.minimum(np.arange(points) / points, 0.5)) ** 2

    return np.concatenate([build_taper(before), [1.0], build_taper(after)[::-1]])


@lru_cache(maxsize=64)
def _choose_fft_size(step_ps: float) -> int:
    """Return a fast FFT size whose bins are no wider than `STEP_THZ`."""
    min_size = 1 / (STEP_THZ * step_ps) - 0.01
    return min(
        odd << max(0, math.ceil(math.log2(min_size / odd))) for odd in (1, 3, 5, 25, 75, 125)
    )


@lru_cache(maxsize=64)
def _compute_droop_correction(step_ps: float, factor: int) -> Complexes:
    """Scale to field times picoseconds, and invert the boxcar decimator's droop and delay."""
    phases = 2j * np.pi * np.outer(GRID_THZ, np.arange(factor) * step_ps)
    correction: Complexes = step_ps * factor / np.exp(phases).sum(axis=1)
    return correction


def transform_pulse(pulse: Pulse, before_ps: float, after_ps: float) -> FieldSpectrum:
    factor = max(1, int(DECIMATED_STEP_PS / pulse.step_ps))
    step_ps = factor * pulse.step_ps
    before, after = int(before_ps / step_ps + 1e-6), int(after_ps / step_ps + 1e-6) - (factor > 1)
    field = pulse.field[
        pulse.peak_index - before * factor : pulse.peak_index + (after + 1) * factor
    ]
    if factor > 1:
        field, fine = np.empty(before + after + 1), field
        _sum_blocks(fine, factor, field)
    padded, bins = np.zeros(_choose_fft_size(step_ps)), np.empty(len(GRID_THZ), np.complex128)
    _apply_window(field, _build_tukey_window(before, after), before, padded)
    raw_step_thz = 1 / (len(padded) * step_ps)
    correction = _compute_droop_correction(pulse.step_ps, factor)
    noise = _interpolate_to_grid(np.fft.rfft(padded), raw_step_thz, correction, bins)
    return FieldSpectrum(bins, noise * pulse.step_ps)


@summing_kernel
def _sum_blocks(fine: Floats, count: int, sums: Floats) -> None:
    """Non-overlapping blocks keep white noise white, so the noise floor is unbiased."""
    for index in range(len(sums)):
        total = 0.0
        for value in fine[index * count : (index + 1) * count]:
            total += value
        sums[index] = total


@summing_kernel
def _apply_window(field: Floats, window: Floats, before: int, padded: Floats) -> None:
    """Remove the offset, apply `window`, and rotate the peak to index 0 of `padded`."""
    total = weight = 0.0
    for index in range(len(field)):
        total += field[index] * window[index]
        weight += window[index]
    offset, end = total / weight, padded[len(padded) - before :]
    for index in range(before):
        end[index] = (field[index] - offset) * window[index]
    later, falling = field[before:], window[before:]
    for index in range(len(later)):
        padded[index] = (later[index] - offset) * falling[index]


@kernel
def _interpolate_to_grid(
    raw: Complexes, raw_step_thz: float, correction: Complexes, bins: Complexes
) -> float:
    """Fill `bins`, with zeros above the Nyquist frequency, and return the noise floor."""
    for index in range(len(bins)):
        position = index * (STEP_THZ / raw_step_thz)
        low = int(position)
        if low + 1 < len(raw):
            bins[index] = (raw[low] + (raw[low + 1] - raw[low]) * (position - low)) * correction[
                index
            ]
        else:
            bins[index] = 0
    end = min(int(NOISE_BAND_THZ[1] / raw_step_thz), len(raw))
    start = min(int(NOISE_BAND_THZ[0] / raw_step_thz), int(0.85 * end))
    power = 0.0
    for index in range(start, end):
        power += raw[index].real ** 2 + raw[index].imag ** 2
    return math.sqrt(power / (end - start))
