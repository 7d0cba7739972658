"""Kernels that fit plane waves to one window's spectra, of shape (elements, bins).

A slowness is one complex number here: east + 1j * north.
"""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.infrasound.array.geometry import Indices
from vedette_edge.kernels.jit import summing_kernel
from vedette_hw.signal import Floats

type Spectra = NDArray[np.complex128]

MAX_BIN_RATIO = 4.0  # to the window's median bin, so that no single tone dominates
MIN_SEPARATION = 0.05  # avoids a division by zero for two waves of nearly equal slowness
MAX_NEWTON_STEPS = 20  # enough to cross the coarsest grid
TINY = 1e-300


@summing_kernel
def whiten_spectra(
    x: Spectra, background: Floats, weight: float, powers: Floats
) -> tuple[float, float, float]:
    """Whiten `x` in place against `background`, and equalize the elements' powers.

    `background`, a log power per bin, moves towards this window by the fraction `weight`.
    `powers` receives every element's power relative to the median. Return the median element's
    power, its ratio to the background, and the factor by which the background rose.
    """
    elements, bins = x.shape
    gains, levels = np.exp(-background), np.zeros(bins)
    for element in range(elements):
        total = TINY
        for index in range(bins):
            total += _compute_power(x[element, index]) * gains[index]
        powers[element] = total / bins
        for index in range(bins):
            levels[index] += (
                _compute_power(x[element, index]) * gains[index] / (powers[element] * elements)
            )
    median, median_level = _find_lower_median(powers), max(_find_lower_median(levels), TINY)
    total = step_sum = 0.0
    for index in range(bins):
        scale = math.sqrt(gains[index] / max(levels[index] / MAX_BIN_RATIO, median_level))
        for element in range(elements):
            x[element, index] *= scale / math.sqrt(powers[element])
        total += levels[index] * median / gains[index]
        step = weight * math.log(max(levels[index] * median, 1e-30))
        background[index] += step
        step_sum += step
    for element in range(elements):
        powers[element] /= median
    return total, median, math.exp(step_sum / bins)


@summing_kernel
def _compute_power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@summing_kernel
def _find_lower_median(values: Floats) -> float:
    """Find the median by counting: there are few values, and a sort is slow to compile."""
    median = math.inf
    for value in values:
        below = 0
        for index in range(len(values)):
            below += values[index] <= value
        if 2 * below >= len(values):
            median = min(median, value)
    return median


@summing_kernel
def search_grid(
    x: Spectra,
    used: Indices,
    phasors: NDArray[np.float32],
    max_lags: NDArray[np.int16],
    leads: NDArray[np.int16],
    grid: Floats,
    lobe: float,
    sectors: NDArray[np.uint8],
    energies: Floats,
) -> tuple[complex, float, float]:
    """Sum the pairwise cross-correlations over the slowness grid; cheaper than a beam per cell.

    Return the best slowness, the ratio of the best score outside its `lobe` to its score, and the
    largest absolute correlation of any pair. `energies` is raised to every sector's highest
    energy in excess of noise.
    """
    elements, bins = x.shape
    zero = phasors.shape[1]
    cross, by_lag = np.empty((2, bins), np.float32), np.empty(2 * zero, np.float32)
    scores, max_correlation = np.zeros(len(grid), np.float32), 0.0
    for row in range(elements):
        for other_row in range(row):
            energy = other_energy = TINY
            for index in range(bins):
                product = x[row, index] * x[other_row, index].conjugate()
                cross[0, index], cross[1, index] = product.real, product.imag
                energy += _compute_power(x[row, index])
                other_energy += _compute_power(x[other_row, index])
            largest = np.float32(0)
            for lag in range(max_lags[used[row], used[other_row]] + 1):
                even = odd = np.float32(0)
                for index in range(bins):
                    even += cross[0, index] * phasors[0, lag, index]
                    odd += cross[1, index] * phasors[1, lag, index]
                by_lag[zero + lag], by_lag[zero - lag] = even + odd, even - odd
                largest = max(largest, abs(even) + abs(odd))
            max_correlation = max(
                max_correlation, float(largest) / math.sqrt(energy * other_energy + TINY)
            )
            row_leads, other_leads = leads[used[row]], leads[used[other_row]]
            for cell in range(len(scores)):
                scores[cell] += by_lag[np.uint64(zero + row_leads[cell] - other_leads[cell])]
    best, side_lobe = 0, 0.0
    for cell in range(len(scores)):
        if scores[cell] > scores[best]:
            best = cell
        energies[sectors[cell]] = max(energies[sectors[cell]], scores[cell] * 2 / (elements - 1))
    for cell in range(len(scores)):
        if (grid[cell, 0] - grid[best, 0]) ** 2 + (grid[cell, 1] - grid[best, 1]) ** 2 > lobe**2:
            side_lobe = max(side_lobe, scores[cell])
    ratio = float(side_lobe) / max(float(scores[best]), TINY)
    return complex(grid[best, 0], grid[best, 1]), ratio, max_correlation


@summing_kernel
def compute_steering_vectors(positions_m: Floats, hz: Floats, slowness: complex) -> Spectra:
    """Return the spectra of a plane wave whose spectrum is 1 at the array's centre."""
    wave = np.empty((len(positions_m), len(hz)), np.complex128)
    for element in range(len(positions_m)):
        lead = positions_m[element, 0] * slowness.real + positions_m[element, 1] * slowness.imag
        first, step = 2 * math.pi * lead * hz[0], 2 * math.pi * lead * (hz[1] - hz[0])
        phasor = complex(math.cos(first), math.sin(first))
        rotation = complex(math.cos(step), math.sin(step))
        for index in range(len(hz)):
            wave[element, index] = phasor
            phasor *= rotation
    return wave


@summing_kernel
def remove_wave(x: Spectra, wave: Spectra) -> Spectra:
    """Project `x` onto the subspace that is orthogonal to the steering vectors `wave`."""
    elements, bins = x.shape
    residual = np.empty((elements, bins), np.complex128)
    for index in range(bins):
        beam = 0j
        for element in range(elements):
            beam += x[element, index] * wave[element, index].conjugate()
        for element in range(elements):
            residual[element, index] = (
                x[element, index] - beam * (1 / elements) * wave[element, index]
            )
    return residual


@summing_kernel
def compute_beam_energy(x: Spectra, wave: Spectra, removed: Spectra) -> float:
    """Return the energy of `x` along `wave`, given that `removed` has been projected out."""
    elements, bins = x.shape
    total = 0.0
    for index in range(bins):
        beam = overlap = 0j
        for element in range(elements):
            beam += x[element, index] * wave[element, index].conjugate()
        for element in range(len(removed)):
            overlap += removed[element, index] * wave[element, index].conjugate()
        total += _compute_power(beam) / max(
            elements - _compute_power(overlap) / elements, MIN_SEPARATION * elements
        )
    return total


@summing_kernel
def refine_slowness(
    x: Spectra, positions_m: Floats, hz: Floats, start: complex, step: float, removed: Spectra
) -> tuple[complex, float, float, float, float]:
    """Maximize the beam energy by Newton's method, from the grid cell `start`.

    Return the slowness, its energy, and the peak's negative second derivatives: east, north, mixed.
    """
    energies = np.empty(6)
    slowness, delta = start, step / 8
    east = north = mixed = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        for index, offset in enumerate((0j, 1 + 0j, -1 + 0j, 1j, -1j, 1 + 1j)):
            energies[index] = compute_beam_energy(
                x, compute_steering_vectors(positions_m, hz, slowness + delta * offset), removed
            )
        gradient = complex(energies[1] - energies[2], energies[3] - energies[4]) * 0.5
        east = 2 * energies[0] - energies[1] - energies[2]
        north = 2 * energies[0] - energies[3] - energies[4]
        mixed = energies[1] + energies[3] - energies[0] - energies[5]
        determinant = east * north - mixed * mixed
        if east > 0 and determinant > 0:
            move = complex(
                north * gradient.real - mixed * gradient.imag,
                east * gradient.imag - mixed * gradient.real,
            ) * (delta / determinant)
        else:
            move = gradient * (step / 2 / max(abs(gradient), TINY))
        slowness += move * min(1.0, step / max(abs(move), TINY))
        if abs(move) < delta:
            break
    energy = compute_beam_energy(x, compute_steering_vectors(positions_m, hz, slowness), removed)
    return slowness, energy, east / delta**2, north / delta**2, mixed / delta**2


@summing_kernel
def compute_energy_moments(x: Spectra) -> tuple[float, float, float]:
    """Return the sums over the bins of their energy, its square and its cube."""
    first = second = third = TINY
    for index in range(x.shape[1]):
        energy = 0.0
        for element in range(len(x)):
            energy += _compute_power(x[element, index])
        first, second, third = first + energy, second + energy**2, third + energy**3
    return first, second, third
