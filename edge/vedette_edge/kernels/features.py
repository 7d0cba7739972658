"""Eight features that describe one infrasound arrival."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vedette_edge.kernels.arguments import Floats, to_float_array, validate_positive
from vedette_edge.kernels.jit import summing_kernel

FEATURE_NAMES = (
    "peak",
    "mean",
    "variance",
    "rms",
    "skewness",
    "zero_crossing_rate",
    "complexity",
    "third_moment_hz",
)
TAPER_DIVISOR = 20  # the taper covers 1/20 of the segment at each end
MAX_COMPLEXITY = 1e12  # keeps the result finite for a silent onset
MIN_FFT_SIZE = 16
BLOCK_SAMPLES = 32768  # per FFT call, so that a large batch stays in the CPU cache
MAGNITUDE_MASK = 2**63 - 1


def infrasound_features(
    x: ArrayLike, rate_hz: float, *, onset_s: float = 5.0, band_hz: float = 5.0
) -> Floats:
    """Return the `FEATURE_NAMES` of a segment (n,), or of every segment in a batch (segments, n).

    Complexity is the energy after the first `onset_s` (at most half the segment) divided by the
    energy within it. The third spectral moment covers frequencies up to `band_hz`. A segment that
    is empty or not finite gives eight NaN.
    """
    signal = to_float_array(x, max_axes=2)
    rate_hz = validate_positive("rate_hz", rate_hz)
    length = signal.shape[-1]
    onset = max(1, round(min(validate_positive("onset_s", onset_s) * rate_hz, length // 2)))
    fft_size = max(MIN_FFT_SIZE, 1 << (length - 1).bit_length())
    top_bin = int(fft_size * min(validate_positive("band_hz", band_hz) / rate_hz, 0.5))
    features = np.full((*signal.shape[:-1], len(FEATURE_NAMES)), np.nan)
    if signal.size:
        segments, rows = signal.reshape(-1, length), features.reshape(-1, len(FEATURE_NAMES))
        step = max(1, BLOCK_SAMPLES // fft_size)
        for start in range(0, len(segments), step):
            block, out = segments[start : start + step], rows[start : start + step]
            tapered = np.zeros((len(block), fft_size))
            _compute_time_features(block, rate_hz, onset, tapered, out)
            _compute_third_moments(np.fft.rfft(tapered), top_bin, rate_hz / fft_size, out)
    return features


@summing_kernel
def _compute_time_features(
    segments: Floats, rate_hz: float, onset: int, tapered: Floats, out: Floats
) -> None:
    """Write the first seven features of every finite segment, and its FFT input to `tapered`."""
    length = segments.shape[1]
    for index in range(len(segments)):
        segment, centred, features = segments[index], tapered[index], out[index]
        peak, mean, crossings = _measure_levels(segment)
        if not math.isfinite(peak):
            continue
        unit = max(peak, 1e-300)  # normalizing by the peak keeps the cubes from overflowing
        early, early_squares, early_cubes = _sum_powers(segment[:onset], mean, 1 / unit, centred)
        late, late_squares, late_cubes = _sum_powers(
            segment[onset:], mean, 1 / unit, centred[onset:]
        )
        _apply_taper(centred[:length])
        variance = (early_squares + late_squares) / length
        features[0] = peak
        features[1] = mean
        features[2] = variance * unit * unit
        features[3] = math.sqrt((early + late) / length) * unit
        cubed_deviation = variance * math.sqrt(variance)
        features[4] = (early_cubes + late_cubes) / length / cubed_deviation if variance else 0.0
        features[5] = crossings * rate_hz / max(length - 1, 1)
        features[6] = min(late / early, MAX_COMPLEXITY) if late else 0.0


@summing_kernel
def _measure_levels(x: Floats) -> tuple[float, float, int]:
    """Return the peak magnitude, the mean and the number of sign changes."""
    # IEEE 754 magnitudes sort like their bits, with NaN highest, and an integer max vectorises.
    bits = x.view(np.int64)
    peak_bits, offset_sum, crossings = bits[0] & MAGNITUDE_MASK, 0.0, 0
    for index in range(len(x) - 1):
        peak_bits = max(peak_bits, bits[index + 1] & MAGNITUDE_MASK)
        offset_sum += x[index + 1] - x[0]
        crossings += (x[index] < 0) != (x[index + 1] < 0)
    return np.int64(peak_bits).view(np.float64), x[0] + offset_sum / len(x), crossings


@summing_kernel
def _sum_powers(
    x: Floats, mean: float, scale: float, centred: Floats
) -> tuple[float, float, float]:
    """Return the energy and the sums of squared and cubed deviations; write these to `centred`."""
    energy = squares = cubes = 0.0
    for index in range(len(x)):
        value, deviation = x[index] * scale, (x[index] - mean) * scale
        centred[index] = deviation
        energy += value * value
        squares += deviation * deviation
        cubes += deviation * deviation * deviation
    return energy, squares, cubes


@summing_kernel
def _apply_taper(x: Floats) -> None:
    """Apply a smoothstep taper to both ends, against spectral leakage."""
    width = len(x) // TAPER_DIVISOR
    for index in range(width):
        fraction = (index + 0.5) / width
        gain = fraction * fraction * (3 - 2 * fraction)
        x[index] *= gain
        x[len(x) - 1 - index] *= gain


@summing_kernel
def _compute_third_moments(
    spectra: NDArray[np.complex128], top_bin: int, bin_hz: float, out: Floats
) -> None:
    for row in range(len(spectra)):
        weighted_sum = amplitude_sum = 0.0
        for index in range(1, top_bin + 1):
            value = spectra[row, index]
            amplitude = math.sqrt(value.real * value.real + value.imag * value.imag)
            weighted_sum += float(index) ** 3 * amplitude
            amplitude_sum += amplitude
        if not math.isnan(out[row, 0]):
            out[row, 7] = (weighted_sum / amplitude_sum) ** (1 / 3) * bin_hz if amplitude_sum else 0
