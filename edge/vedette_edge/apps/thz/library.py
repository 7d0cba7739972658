"""Find the peaks of a spectrum, and correlate it with the library's patterns."""

import math
from collections.abc import Iterator

import numpy as np

from vedette_edge.apps.thz.features import TRACE_FLOOR, PreprocessedSpectrum
from vedette_edge.apps.thz.settings import Pattern, Settings, Stages, Substance
from vedette_edge.apps.thz.spectrum import BIN_THZ, STEP_THZ, Spectrum
from vedette_edge.kernels.jit import kernel, summing_kernel
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Floats

MAX_PEAKS = 8
PEAK_RADIUS_BINS = 32  # prominence is measured within 0.2 THz on each side


def to_spectrum(pattern: Pattern) -> Spectrum:
    absorbance = np.array(pattern.absorbance)
    if pattern.lag_rad is None:
        return Spectrum(pattern.first_bin, absorbance)
    noise = np.zeros(len(absorbance))
    return Spectrum(pattern.first_bin, absorbance, 0.0, np.array(pattern.lag_rad), noise)


def iter_library_rows(manifest: Manifest) -> Iterator[tuple[object, ...]]:
    """Yield a header, then one row per point of each pattern."""
    yield "substance", "pattern", "frequency_thz", "absorbance"
    for label, substance in manifest.settings_as(Settings).library.items():
        for number, pattern in enumerate(substance.patterns, 1):
            for bin_index, absorbance in enumerate(pattern.absorbance, pattern.first_bin):
                yield label, number, round(bin_index * STEP_THZ, 5), absorbance


class PatternMatcher:
    """One substance's patterns on the grid."""

    def __init__(self, substance: Substance, stages: Stages) -> None:
        self.curves = np.zeros((len(substance.patterns), stages.end_bin))
        for curve, pattern in zip(self.curves, substance.patterns, strict=True):
            spectrum = to_spectrum(pattern).crop_band(0, stages.end_bin)
            curve[:] = np.pad(
                spectrum.absorbance, (spectrum.first_bin, stages.end_bin - spectrum.end_bin), "edge"
            )

    def match_spectrum(self, preprocessed: PreprocessedSpectrum) -> tuple[float, Floats]:
        """Return the highest correlation after quadratic detrending, and its pattern."""
        spectrum = preprocessed.spectrum
        score, best = _find_best_match(preprocessed.detail, self.curves, spectrum.first_bin)
        return score, self.curves[best, spectrum.first_bin : spectrum.end_bin]


@summing_kernel
def _find_best_match(detail: Floats, curves: Floats, first_bin: int) -> tuple[float, int]:
    count = len(detail)
    middle, mean_square = (count - 1) / 2, (count**2 - 1) / 12
    best_score, best = -1.0, 0
    for index in range(len(curves)):
        curve = curves[index][first_bin : first_bin + count]
        total = slope = curvature = curvature_norm = energy = dot_product = detail_energy = 0.0
        for bin_index in range(count):
            x = bin_index - middle
            total, slope = total + curve[bin_index], slope + curve[bin_index] * x
            curvature += curve[bin_index] * (x * x - mean_square)
            curvature_norm += (x * x - mean_square) ** 2
            energy, detail_energy = (
                energy + curve[bin_index] ** 2,
                detail_energy + detail[bin_index] ** 2,
            )
            dot_product += curve[bin_index] * detail[bin_index]  # detail is already detrended
        energy -= (
            total**2 / count + slope**2 / (count * mean_square) + curvature**2 / curvature_norm
        )
        score = dot_product / math.sqrt(max(energy * detail_energy, 1e-300))
        if score > best_score:
            best_score, best = score, index
    return min(best_score, 1.0), best


def find_peaks_thz(preprocessed: PreprocessedSpectrum) -> list[float]:
    """Return the frequencies of the most prominent peaks, in ascending order."""
    spectrum = preprocessed.spectrum
    if spectrum.noise is None:
        noise = np.full(
            len(preprocessed.detail), np.ptp(spectrum.absorbance) * 10 ** (-spectrum.snr_db / 20)
        )
        min_prominence = 0.0
    else:
        noise, min_prominence = spectrum.noise, 4 * TRACE_FLOOR
    prominences = np.zeros(len(noise))
    max_prominence = _compute_prominences(preprocessed.detail, noise, min_prominence, prominences)
    indices = (prominences > max_prominence / 6).nonzero()[0].tolist()
    if len(indices) > MAX_PEAKS:
        indices = sorted(sorted(indices, key=prominences.__getitem__)[-MAX_PEAKS:])
    return [BIN_THZ[spectrum.first_bin + bin_index] for bin_index in indices]


@kernel
def _compute_prominences(
    values: Floats, noise: Floats, min_prominence: float, prominences: Floats
) -> float:
    """Fill `prominences` at the peaks that exceed the noise, and return the maximum."""
    max_prominence = 0.0
    for bin_index in range(1, len(values) - 1):
        if values[bin_index - 1] < values[bin_index] >= values[bin_index + 1]:
            prominence, min_noise = math.inf, noise[bin_index]
            for direction in (-1, 1):
                min_value = values[bin_index]
                for distance in range(1, PEAK_RADIUS_BINS):
                    other = bin_index + direction * distance
                    if not 0 <= other < len(values) or values[other] > values[bin_index]:
                        break
                    min_value, min_noise = (
                        min(min_value, values[other]),
                        min(min_noise, noise[other]),
                    )
                prominence = min(prominence, values[bin_index] - min_value)
            if prominence > max(min_prominence, min(8 * noise[bin_index], 16 * min_noise)):
                prominences[bin_index], max_prominence = prominence, max(max_prominence, prominence)
    return max_prominence
