"""The log likelihood ratio of a substance's pattern against a smooth curve, for a whole spectrum.

The null hypothesis is a Gaussian process with squared-exponential kernels. Noise, fringes and
ringing are in the residual of both hypotheses, so they cancel. The peaks and slope of an unknown
substance penalize only the pattern.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.thz.features import PreprocessedSpectrum
from vedette_edge.apps.thz.settings import Stages
from vedette_edge.apps.thz.spectrum import STEP_THZ
from vedette_edge.kernels.jit import summing_kernel
from vedette_hw.signal import Floats

CELL_BINS = 4
# Amplitudes are in mean absolute deviations of the spectrum. They were tuned by leaving substances
# out, and on simulated out-of-distribution spectra.
KNEE = 0.8  # larger amplitudes are compressed: the top of a strong peak is the least repeatable
NOISE_STD = 0.2  # of a cell about its pattern
NULL_KERNELS = ((0.3, 0.16), (0.5, 0.3))  # amplitude, and length scale in THz
ROLL_OFF_FRACTION = 0.89  # of the model's top frequency; above it, noise dominates
RESIDUAL_FLOOR = 18.0  # a residual well below this is treated as zero
NULL_RESIDUAL_FACTOR = 1.5  # offsets the noise and pellet variation in the pattern itself


class SpectrumLikelihood:
    def __init__(self, library: Sequence[Floats], stages: Stages) -> None:
        """`library` has each substance's patterns, as rows on the grid."""
        curve_sets = [np.vstack([patterns, patterns.mean(axis=0)]) for patterns in library]
        self._curves = np.vstack(curve_sets)
        self._substance_indices = np.repeat(
            np.arange(len(curve_sets)), [len(curves) for curves in curve_sets]
        )
        self._substance_count = len(curve_sets)
        self._roll_off_thz = ROLL_OFF_FRACTION * stages.end_bin * STEP_THZ
        self._bin_count = stages.end_bin - stages.first_bin
        self._get_tables = lru_cache(maxsize=128)(self._build_tables)

    def compute_log_odds(self, preprocessed: PreprocessedSpectrum) -> Floats:
        """Return the log odds of each substance against the null hypothesis."""
        spectrum = preprocessed.spectrum
        first, end = -(-spectrum.first_bin // CELL_BINS), spectrum.end_bin // CELL_BINS
        weights, patterns, null_precision = self._get_tables(first, end)
        cells, odds = np.empty(end - first), np.full(self._substance_count, -np.inf)
        _normalize_cells(
            preprocessed.absorbance[first * CELL_BINS - spectrum.first_bin :], weights, cells
        )
        _compute_log_odds(cells, patterns, self._substance_indices, null_precision, odds)
        # A narrow band discriminates less between rising curves.
        odds *= len(preprocessed.absorbance) / self._bin_count
        return odds

    def _build_tables(self, first: int, end: int) -> tuple[Floats, Floats, Floats]:
        f = (np.arange(first, end) + 0.5) * CELL_BINS * STEP_THZ
        weights = 1 / (NOISE_STD * np.sqrt(1 + (f / self._roll_off_thz) ** 14))
        patterns = np.empty((len(self._curves), len(f)))
        for curve, cells in zip(self._curves, patterns, strict=True):
            _normalize_cells(curve[first * CELL_BINS :], weights, cells)
        distances_thz = np.subtract.outer(f, f)
        covariance = 1 + sum(
            height**2 * np.exp(-((distances_thz / width) ** 2) / 2)
            for height, width in NULL_KERNELS
        )
        null_precision = np.linalg.inv(np.eye(len(f)) + np.outer(weights, weights) * covariance)
        return weights, patterns, np.asarray(null_precision, np.float64)


@summing_kernel
def _normalize_cells(values: Floats, weights: Floats, cells: Floats) -> None:
    """Sum `values` into `cells`, standardize them, compress with asinh, and apply `weights`."""
    mean = deviation = offset = total = norm = 0.0
    for cell in range(len(cells)):
        cells[cell] = 0
        for index in range(cell * CELL_BINS, (cell + 1) * CELL_BINS):
            cells[cell] += values[index]
        mean, total = mean + cells[cell] * weights[cell], total + weights[cell]
    mean /= total
    for cell in range(len(cells)):
        deviation += abs(cells[cell] - mean) * weights[cell] / total
    for cell in range(len(cells)):
        cells[cell] = KNEE * math.asinh((cells[cell] - mean) / max(KNEE * deviation, 1e-300))
        offset, norm = offset + cells[cell] * weights[cell] ** 2, norm + weights[cell] ** 2
    for cell in range(len(cells)):
        cells[cell] = (cells[cell] - offset / norm) * weights[cell]


@summing_kernel
def _compute_log_odds(
    cells: Floats,
    patterns: Floats,
    substance_indices: NDArray[np.int_],
    null_precision: Floats,
    odds: Floats,
) -> None:
    """Both residuals are modelled as Student's t, since the noise level varies between shots."""
    null_residual = 0.0
    for row in range(len(cells)):
        total = 0.0
        for cell in range(len(cells)):
            total += null_precision[row, cell] * cells[cell]
        null_residual += total * cells[row]
    for index in range(len(patterns)):
        residual = 0.0
        for cell in range(len(cells)):
            residual += (cells[cell] - patterns[index, cell]) ** 2
        ratio = (RESIDUAL_FLOOR + NULL_RESIDUAL_FACTOR * null_residual) / (
            RESIDUAL_FLOOR + residual
        )
        odds[substance_indices[index]] = max(odds[substance_indices[index]], ratio)
    for substance in range(len(odds)):
        odds[substance] = (RESIDUAL_FLOOR + len(cells)) / 2 * math.log(odds[substance])
