"""Remove water vapour lines and etalon fringes from a spectrum."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.thz.spectrum import GRID_THZ, STEP_THZ, Spectrum
from vedette_edge.kernels.jit import summing_kernel
from vedette_hw.signal import Floats
from vedette_hw.thz.physics import WATER_STRENGTHS, WATER_THZ

Singles = NDArray[np.float32]

# An artefact is removed only if it explains this fraction of the high-pass energy. The peaks of
# a substance do not match the water lines or a sinusoid that closely.
MIN_ENERGY_FRACTION = 0.3
TREND_RADIUS_BINS = 16
ECHO_STEP_PS = 0.125
ECHOES_PS = np.arange(3.0, 31.0, ECHO_STEP_PS)
_PHASE_STEPS_RAD = 4 * np.pi * STEP_THZ * ECHOES_PS  # per two bins
_DOUBLE_COSINES = (2 * np.cos(_PHASE_STEPS_RAD)).astype(np.float32)


def compute_water_lines(width_thz: float, strengths: Floats = WATER_STRENGTHS) -> Floats:
    """Return the water lines on the grid, as Gaussians of FWHM `width_thz`."""
    shape: Floats = (
        np.exp(-2.77 * ((GRID_THZ[:, np.newaxis] - WATER_THZ) / width_thz) ** 2) @ strengths
    )
    return shape


# In humid air the strong lines saturate.
_WATER = np.array(
    [
        compute_water_lines(width_thz, WATER_STRENGTHS**power)
        for width_thz in (0.012, 0.024, 0.045)
        for power in (1, 0.5)
    ]
)


def clean_absorbance(spectrum: Spectrum) -> Floats:
    absorbance, first_bin = spectrum.absorbance.copy(), spectrum.first_bin
    residual, pattern = np.empty(len(absorbance)), np.empty(len(absorbance))
    _remove_water(absorbance, first_bin, _WATER, residual, pattern)
    sums = np.empty((2, len(ECHOES_PS)), np.float32)
    for _ in range(2):  # a strong etalon has a second echo
        if not _remove_fringe(absorbance, _DOUBLE_COSINES, residual, sums):
            break
    return absorbance


@summing_kernel
def _subtract_running_mean(values: Floats, residual: Floats) -> float:
    """Fill `residual` with `values` minus a centred running mean, and return its energy."""
    count, radius = len(values), min(TREND_RADIUS_BINS, (len(values) - 1) // 2)
    head, tail = values[0], values[count - 1]
    for i in range(radius):
        residual[i] = values[i] - head / (2 * i + 1)
        residual[count - 1 - i] = values[count - 1 - i] - tail / (2 * i + 1)
        head += values[2 * i + 1] + values[2 * i + 2]
        tail += values[count - 2 - 2 * i] + values[count - 3 - 2 * i]
    weight, middle, inner = 1 / (2 * radius + 1), values[radius:], residual[radius:]
    entering = values[2 * radius + 1 :]
    for i in range(len(entering)):
        inner[i] = middle[i] - head * weight
        head += entering[i] - values[i]
    inner[len(entering)] = middle[len(entering)] - head * weight
    energy = 1e-300
    for i in range(count):
        energy += residual[i] ** 2
    return energy


@summing_kernel
def _remove_water(
    values: Floats, first_bin: int, shapes: Floats, residual: Floats, pattern: Floats
) -> None:
    energy = _subtract_running_mean(values, residual)
    best, best_fraction, amount = 0, MIN_ENERGY_FRACTION, 0.0
    for index in range(len(shapes)):
        pattern_energy = _subtract_running_mean(
            shapes[index][first_bin : first_bin + len(values)], pattern
        )
        dot_product = 0.0
        for i in range(len(values)):
            dot_product += residual[i] * pattern[i]
        # Below 1 THz there are too few lines to distinguish them from the peak of a substance.
        if pattern_energy > 0.5 and dot_product**2 / (pattern_energy * energy) > best_fraction:
            best, best_fraction, amount = (
                index,
                dot_product**2 / (pattern_energy * energy),
                dot_product / pattern_energy,
            )
    shape = shapes[best][first_bin:]
    for i in range(len(values)):
        values[i] -= amount * shape[i]


@summing_kernel
def _remove_fringe(
    values: Floats, double_cosines: Singles, residual: Floats, sums: Singles
) -> bool:
    """Find the strongest sinusoid with the Goertzel algorithm, and subtract it if significant."""
    scale, count = 2 / math.sqrt(_subtract_running_mean(values, residual)), len(values)
    last, power = sums[0], sums[1]
    for echo in range(len(last)):
        last[echo] = power[echo] = 0
    for i in range(0, count - 2, 4):
        sample_a, sample_b = np.float32(residual[i] * scale), np.float32(residual[i + 2] * scale)
        for echo in range(len(last)):
            between = sample_a + double_cosines[echo] * last[echo] - power[echo]
            last[echo], power[echo] = (
                sample_b + double_cosines[echo] * between - last[echo],
                between,
            )
    best = 0
    for echo in range(len(last)):
        power[echo] = last[echo] ** 2 + power[echo] * (
            power[echo] - double_cosines[echo] * last[echo]
        )
        if power[echo] > power[best]:
            best = echo
    best_power = power[best]
    cycles = ECHOES_PS[best] * STEP_THZ * count
    if 2 * best_power / count < MIN_ENERGY_FRACTION + 1 / cycles:  # a few cycles could be peaks
        return False
    echo_ps = ECHOES_PS[best]
    if 0 < best < len(power) - 1:  # parabolic peak interpolation
        before, after = power[best - 1], power[best + 1]
        echo_ps += ECHO_STEP_PS * (after - before) / (2 * (2 * best_power - before - after))
    half_phase_step, width = math.pi * echo_ps * STEP_THZ, 2 * TREND_RADIUS_BINS + 1
    high_pass_gain = 1 - math.sin(half_phase_step * width) / (width * math.sin(half_phase_step))
    step, phasor, amplitude = (
        complex(math.cos(2 * half_phase_step), math.sin(2 * half_phase_step)),
        1 + 0j,
        0j,
    )
    for i in range(count):
        amplitude += residual[i] * phasor.conjugate()
        phasor *= step
    amplitude *= 2 / (count * high_pass_gain)
    for i in range(count):
        values[i] -= amplitude.real
        amplitude *= step
    return True
