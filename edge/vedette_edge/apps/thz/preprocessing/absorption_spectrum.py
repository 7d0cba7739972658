"""Resample an absorption spectrum to the grid, and find its usable band."""

import math

import numpy as np

from vedette_edge.apps.thz.spectrum import (
    FIRST_BIN,
    GRID_THZ,
    MIN_POINTS,
    STEP_THZ,
    Spectrum,
    UnusableShotError,
)
from vedette_edge.kernels.smoothing import savgol
from vedette_hw.thz.shot import Curve

MAX_STEP_THZ = 0.05


def resample_absorption_spectrum(curve: Curve) -> Spectrum:
    """There is no noise floor to compare with, so the band ends where the roughness stays high."""
    frequency_thz, values = curve
    first_bin = max(FIRST_BIN, int(GRID_THZ.searchsorted(frequency_thz[0] - 1e-9)))
    grid_thz = GRID_THZ[first_bin : GRID_THZ.searchsorted(frequency_thz[-1] + 1e-9)]
    points = int(np.ptp(frequency_thz.searchsorted(grid_thz[[0, -1]]))) if len(grid_thz) else 0
    if min(points, len(grid_thz)) < MIN_POINTS or (
        points < len(grid_thz) * STEP_THZ / MAX_STEP_THZ
    ):
        raise UnusableShotError(
            f"The spectrum has only {points} points from 0.2 to 4 THz: too few."
        )
    if points > 2 * len(grid_thz):  # low-pass first, since decimation would alias the noise
        values = savgol(values, points // len(grid_thz) | 1, 0)
    absorbance = np.interp(grid_thz, frequency_thz, values)
    roughness = savgol(np.abs(absorbance - savgol(absorbance, 25, 2)), 31, 0)
    typical_roughness = max(
        float(np.median(roughness[:240])), 0.01 * float(np.ptp(absorbance[:240]))
    )
    if not typical_roughness:
        raise UnusableShotError("The spectrum is flat: there is no signal.")
    end = max(np.flatnonzero(roughness < 4 * typical_roughness).max(initial=0) + 1, MIN_POINTS)
    absorbance = absorbance[:end]
    noise = float(np.median(np.abs(absorbance - savgol(absorbance, 9, 2)))) / 0.6745
    span = float(np.ptp(absorbance))
    return Spectrum(
        first_bin, absorbance, 20 * math.log10(max(span, 1e-300) / max(noise, 1e-5 * span, 1e-300))
    )
