"""Refractive index and absorption: from a known thickness, or from the trace alone."""

import math
from typing import NamedTuple

import numpy as np

from vedette_edge.apps.thz.spectrum import Spectrum
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats
from vedette_hw.thz.physics import LIGHT_MM_PER_PS

MIN_THICKNESS_MM, MAX_THICKNESS_MM = 0.005, 200.0
MIN_DELAY_PS = 0.02
MAX_FIT_THZ = 1.6
_CANDIDATE_INDICES = 1 + np.geomspace(0.08, 2.7, 177)
_DRIFT = 0.01  # in absorbance, between a shot and its reference
# The weights of the squared delay drift and gain drift, relative to the squared residual.
_DELAY_DRIFT_COST, _GAIN_DRIFT_COST = 0.1, 0.005
_REFINED_ABOVE_PS = 0.05

_Fit = tuple[float, float, float, float]  # squared residual, delay, linear and square loss


class OpticalConstants(NamedTuple):
    refractive_index: Floats
    absorption_per_cm: Floats


class Slab(NamedTuple):
    """The homogeneous plane-parallel slab that best fits a trace."""

    refractive_index: float
    delay_ps: float
    linear_loss: float  # its absorbance is linear_loss f + square_loss f^2, with f in THz
    square_loss: float
    residual_rms: float  # in absorbance

    def compute_absorbance(self, frequency_thz: Floats) -> Floats:
        return np.maximum((self.linear_loss + self.square_loss * frequency_thz) * frequency_thz, 0)


def remove_phase_offset(spectrum: Spectrum) -> Floats:
    """Return the lag minus the multiple of pi that makes it extrapolate to zero at 0 THz."""
    assert spectrum.lag_rad is not None
    f, lag = spectrum.frequency_thz[:96], spectrum.lag_rad[:96]
    centred = f - f.mean()
    start = lag.mean() - f.mean() * (centred @ lag) / (centred @ centred)
    return spectrum.lag_rad - np.pi * round(float(start) / np.pi)


def compute_optical_constants(spectrum: Spectrum, thickness_mm: float) -> OpticalConstants:
    """For a slab measured against the empty beam, corrected for Fresnel loss."""
    vacuum_phase = 2 * np.pi * spectrum.frequency_thz * thickness_mm / LIGHT_MM_PER_PS
    index = 1 + remove_phase_offset(spectrum) / vacuum_phase
    fresnel_term = 4 * np.abs(index) / (np.abs(index) + 1) ** 2
    return OpticalConstants(
        index, 10 * (spectrum.absorbance + 2 * np.log(fresnel_term)) / thickness_mm
    )


def fit_slab(spectrum: Spectrum) -> Slab:
    """Fit without a known thickness: the delay, Fresnel loss and echoes determine the index."""
    assert spectrum.noise is not None
    used = slice(0, max(int(spectrum.frequency_thz.searchsorted(MAX_FIT_THZ)), 32), 3)
    weights = 1 / (spectrum.noise[used] ** 2 + _DRIFT**2)
    rows = np.array(
        [
            spectrum.frequency_thz[used],
            spectrum.absorbance[used],
            remove_phase_offset(spectrum)[used],
            weights,
        ]
    )
    return Slab(*_search_index(rows, _CANDIDATE_INDICES))


@kernel
def _search_index(rows: Floats, indices: Floats) -> tuple[float, float, float, float, float]:
    f, lag, weights = rows[0], rows[2], rows[3]
    moment = lag_moment = 0.0
    for i in range(len(f)):
        moment += weights[i] * f[i] ** 2
        lag_moment += weights[i] * f[i] * lag[i]
    best, best_i, linear, square = (math.inf, 0.0, 0.0, 0.0), 0, 0.0, 0.0
    for i in range(len(indices)):
        fit = (0.0, lag_moment / (2 * math.pi * moment), linear, square)
        for _ in range(2):  # fixed-point iteration: the echoes depend on the delay and the loss
            trip_ps = 2 * fit[1] * indices[i] / (indices[i] - 1)
            fit = _fit_at_index(rows, indices[i], trip_ps, fit[2], fit[3], math.inf)
        linear, square = fit[2], fit[3]
        if fit[0] < best[0]:
            best, best_i = fit, i
    index, delay_ps = indices[best_i], best[1]
    if delay_ps > _REFINED_ABOVE_PS:
        index, delay_ps, best = _refine_fit(rows, index, best)
    return index, delay_ps, best[2], best[3], math.sqrt(best[0] / 2)


@kernel
def _refine_fit(rows: Floats, index: float, start: _Fit) -> tuple[float, float, _Fit]:
    """Refine the index and the round-trip time by coordinate descent, allowing delay drift.

    In a thin sheet, a drift of 0.01 ps since the reference would shift the index by 0.03.
    """
    trip_ps, min_cost, best = 2 * start[1] * index / (index - 1), math.inf, start
    for iteration in range(5):
        from_index, from_ps = index, trip_ps
        for step in range(-8, 9):
            if iteration % 2:
                n, trip = from_index, from_ps + 0.012 * step
            else:
                n, trip = 1 + (from_index - 1) * math.exp(0.04 * step / (1 + iteration)), from_ps
            fit = _fit_at_index(rows, n, trip, start[2], start[3], _GAIN_DRIFT_COST)
            cost = fit[0] + _DELAY_DRIFT_COST * (fit[1] - trip * (n - 1) / (2 * n)) ** 2
            if cost < min_cost:
                min_cost, best, index, trip_ps = cost, fit, n, trip
    return index, trip_ps * (index - 1) / (2 * index), best


@kernel
def _fit_at_index(
    rows: Floats, index: float, trip_ps: float, linear: float, square: float, gain_cost: float
) -> _Fit:
    """Subtract Fresnel loss and echoes, then fit loss and delay by weighted least squares."""
    f, absorbance, lag, weights = rows[0], rows[1], rows[2], rows[3]
    reflectance = ((index - 1) / (index + 1)) ** 2
    fresnel_term, phase_per_thz = 2 * math.log(1 - reflectance), -2 * math.pi * trip_ps
    phasor = complex(math.cos(phase_per_thz * f[0]), math.sin(phase_per_thz * f[0]))
    step = complex(math.cos(phase_per_thz * (f[1] - f[0])), math.sin(phase_per_thz * (f[1] - f[0])))
    s0 = s1 = s2 = s3 = s4 = a0 = a1 = a2 = l1 = l2 = squares = 0.0
    for i in range(len(f)):
        loss = max((linear + square * f[i]) * f[i], 0.0)
        echo = phasor * (reflectance / (1 + loss * (1 + loss * (0.5 + loss / 6))))
        echoes, phasor = echo * (1 + echo * (0.5 + echo * (1 / 3))), phasor * step
        bulk_loss, bulk_lag = (
            absorbance[i] + fresnel_term + 2 * echoes.real,
            2 * (lag[i] + echoes.imag),
        )
        weight, once, twice = weights[i], weights[i] * f[i], weights[i] * f[i] ** 2
        s0, s1, s2 = s0 + weight, s1 + once, s2 + twice
        s3, s4 = s3 + twice * f[i], s4 + twice * f[i] ** 2
        a0, a1, a2 = a0 + weight * bulk_loss, a1 + once * bulk_loss, a2 + twice * bulk_loss
        l1, l2, squares = (
            l1 + once * bulk_lag,
            l2 + twice * bulk_lag,
            squares + weight * (bulk_loss**2 + bulk_lag**2),
        )
    determinant = s2 * s4 - s3**2
    linear, square = (a1 * s4 - a2 * s3) / determinant, (a2 * s2 - a1 * s3) / determinant
    # Allow a quadratic term in the lag, since absorption implies dispersion.
    dispersion = (l1 * (l1 * s4 - l2 * s3) + l2 * (l2 * s2 - l1 * s3)) / determinant
    # Gain drift is a constant offset, which the loss terms have partly absorbed.
    as_linear, as_square = (s1 * s4 - s2 * s3) / determinant, (s2 * s2 - s1 * s3) / determinant
    offset = a0 - linear * s1 - square * s2
    gain = offset / (s0 * (1 + gain_cost) - as_linear * s1 - as_square * s2)
    residual = max(squares - linear * a1 - square * a2 - dispersion - gain * offset, 0.0) / s0
    return residual, l1 / (4 * math.pi * s2), linear - gain * as_linear, square - gain * as_square
