"""Finds reversed, insensitive and time-shifted elements from the pairwise cross-correlations."""

import numpy as np

from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.coherence import SpectralWindow
from vedette_edge.apps.infrasound.array.geometry import Indices, is_planar
from vedette_edge.apps.infrasound.array.planewave import Spectra
from vedette_hw.signal import Floats

MIN_CORRELATION = 0.5  # noise stays below this
STRONG_CORRELATION = 0.8  # above this, one window's diagnosis suspends an element
POLARITY_MARGIN = 0.15  # between the positive and negative correlation peaks
QUIET_POWER_RATIO = 0.25  # to the median power; a loud incoherent element is just exposed to wind
LAGS_PER_PERIOD = 8
POSITION_ERROR = 0.04  # as a fraction of the aperture; covers terrain slope and wavefront curvature
MIN_HORIZONTAL_SLOWNESS_S_M, MAX_HORIZONTAL_SLOWNESS_S_M = 1 / 420, 1 / 300
MIN_TIMING_HZ = 4.0  # a band that ends below this cannot resolve a small time shift


def diagnose_elements(band: Band, window: SpectralWindow) -> dict[int, str | None]:
    """Map window rows to "deaf", "reversed", "shifted" or None (healthy); omit undecided rows."""
    count = len(window.used)
    maxima, minima, lags_s = find_correlation_peaks(band, window.spectra)
    magnitudes = np.maximum(maxima, minima)
    np.fill_diagonal(magnitudes, 0)
    agreeing = np.flatnonzero(2 * (magnitudes > MIN_CORRELATION).sum(axis=1) >= count - 1)
    if 2 * len(agreeing) <= count:
        return {}
    diagnoses: dict[int, str | None] = {}
    for row in range(count):
        others = agreeing[agreeing != row]
        polarity_scores = (maxima - minima)[row, others]
        if row not in agreeing:
            if (
                window.powers[row] < QUIET_POWER_RATIO
                and magnitudes[row].max() < MIN_CORRELATION
                and window.max_correlation > STRONG_CORRELATION
                and _are_in_phase(maxima, minima, agreeing)
            ):
                diagnoses[row] = "deaf"
        elif len(others) > 1 and 2 * np.sum(polarity_scores < -POLARITY_MARGIN) > len(others):
            diagnoses[row] = "reversed"
        elif 2 * np.sum(polarity_scores > POLARITY_MARGIN) >= len(others):
            diagnoses[row] = None
    in_phase = np.array([row for row, diagnosis in diagnoses.items() if diagnosis is None], np.intp)
    if len(in_phase) > 3:
        pair_lags_s = lags_s[np.ix_(in_phase, in_phase)]
        positions_m = band.positions_m[window.used[in_phase]]
        for row in in_phase[_find_shifted_element(band, positions_m, pair_lags_s)]:
            diagnoses[int(row)] = "shifted"
    return diagnoses


def _are_in_phase(maxima: Floats, minima: Floats, rows: Indices) -> bool:
    """Return True if most pairs of `rows` correlate strongly and positively, unlike gusts."""
    pairs = np.ix_(rows, rows)
    is_match = (maxima[pairs] > STRONG_CORRELATION) & (maxima[pairs] > minima[pairs])
    return bool(2 * is_match.sum() >= len(rows) * (len(rows) - 1))


def find_correlation_peaks(band: Band, spectra: Spectra) -> tuple[Floats, Floats, Floats]:
    """Return every pair's peak correlation, peak anticorrelation, and the lag of the former."""
    x = spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-150)
    size = 1 << (LAGS_PER_PERIOD * band.bins.stop).bit_length()
    first, second = np.triu_indices(len(x), 1)
    cross = np.zeros((len(first), band.bins.stop), complex)
    cross[:, band.bins] = x[first] * x[second].conj()
    by_lag = np.fft.irfft(cross, size)
    maxima, minima, lags_s = np.zeros((3, len(x), len(x)))
    best = by_lag.argmax(axis=1)
    before, peak, after = by_lag[np.arange(len(best)), np.add.outer((-1, 0, 1), best) % size]
    vertex = best + (after - before) / (2 * (2 * peak - before - after) + 1e-150)  # of a parabola
    maxima[first, second] = peak * size / 2
    minima[first, second] = -by_lag.min(axis=1) * size / 2
    lags_s[first, second] = ((vertex / size + 0.5) % 1 - 0.5) * band.window_s
    return maxima + maxima.T, minima + minima.T, lags_s - lags_s.T


def _find_shifted_element(band: Band, positions_m: Floats, lags_s: Floats) -> Indices:
    """Return the element without which the others fit a plane sound wave, if it is unique."""
    tolerance_s = POSITION_ERROR * band.crossing_s + 0.2 / band.high_hz
    delays_s = lags_s.mean(axis=1)
    is_one_wave = np.abs(lags_s - (delays_s[:, np.newaxis] - delays_s)).max() < tolerance_s
    design = np.column_stack([positions_m, np.ones(len(positions_m))])
    full_fit = np.linalg.lstsq(design, delays_s, rcond=None)[0]
    if not is_one_wave or np.abs(delays_s - design @ full_fit).max() < tolerance_s / 2:
        return np.empty(0, np.intp)
    suspects = []
    for row in range(len(delays_s)):
        others = np.arange(len(delays_s)) != row
        fit = np.linalg.lstsq(design[others], delays_s[others], rcond=None)[0]
        residuals_s = np.abs(delays_s - design @ fit)
        if (
            residuals_s[row] > max(tolerance_s, 3 * residuals_s[others].max())
            and residuals_s[others].max() < tolerance_s
            and MIN_HORIZONTAL_SLOWNESS_S_M < np.hypot(*fit[:2]) < MAX_HORIZONTAL_SLOWNESS_S_M
            and is_planar(positions_m[others])
        ):
            suspects.append(row)
    return np.array(suspects if len(suspects) == 1 else [], np.intp)
