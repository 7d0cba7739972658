"""The inputs that a classifier can take from an arrival. None depends on the sensor's gain."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vedette_edge.apps.infrasound.settings import WORKING_RATE_HZ, InputKind
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival
from vedette_hw.signal import Floats

INPUT_LIMIT = 4.0  # all inputs share one int8 scale
TINY = 1e-300
DECIMATION = 4  # the wave is already low-pass filtered at 8 Hz
RATE_HZ = WORKING_RATE_HZ / DECIMATION
MAX_SAMPLES = round(300 * RATE_HZ)
TRIGGER_DELAY_SAMPLES = round(2 * RATE_HZ)  # a trigger fires up to this long after the onset
PADDING_SAMPLES = round(6 * RATE_HZ)  # at both ends, so that the filters do not ring at the edges
TAPER = np.hanning(2 * PADDING_SAMPLES)

FRAME, HOP, SPECTROGRAM_SIZE = 96, 32, 32
CENTRES_HZ = (0.11, 0.16, 0.23, 0.35, 0.55, 0.9, 1.5, 2.5, 4.2, 7.0)
BAND_WIDTH = 0.3  # in the logarithm of frequency
ENVELOPE_EDGES = np.rint(
    RATE_HZ * np.array([-12, -6, -3, -1.5, -0.6, -0.2, 0.2, 0.6, 1.5, 3, 6, 12])
)
PULSE_OFFSETS = np.array([-16, -8, -4, -2, -1, 0, 1, 2, 4, 6, 9, 13, 19, 28, 42])
ENERGY_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def normalize_features(arrival: Arrival) -> Floats:
    """Return the eight features, made dimensionless and scaled to similar ranges."""
    peak, mean, variance, rms, skewness, crossing_hz, complexity, moment_hz = arrival.features
    inputs = (
        3 * _compute_log_ratio(peak, 4 * rms),
        10 * mean / max(rms, TINY),
        0.75 * _compute_log_ratio(variance, arrival.wideband_rms**2) + 2,
        _compute_log_ratio(rms, arrival.background_rms) - 2,
        math.asinh(2 * skewness),
        1.5 * _compute_log_ratio(crossing_hz, 3),
        0.7 * _compute_log_ratio(complexity, 1),
        moment_hz - 4,
    )
    return np.clip(inputs, -INPUT_LIMIT, INPUT_LIMIT)


def compute_spectrogram(arrival: Arrival) -> Floats:
    """Return (time, frequency, 1): 41 s from before the onset, 0-8 Hz, 60 dB of range."""
    wave, onset = _decimate_wave(arrival)
    peak = onset + int(np.abs(np.diff(wave[onset:], append=wave[-1])).argmax())
    start = max(onset - 2 * FRAME, peak - 6 * FRAME, 0)
    wave = wave[start : start + FRAME + HOP * (SPECTROGRAM_SIZE - 1)]
    frames = sliding_window_view(np.pad(wave, (0, max(FRAME - len(wave), 0))), FRAME)[::HOP]
    power = np.zeros((SPECTROGRAM_SIZE, SPECTROGRAM_SIZE))
    power[: len(frames)] = (
        np.abs(np.fft.rfft(frames * np.hanning(FRAME))[:, :SPECTROGRAM_SIZE]) ** 2
    )
    return np.asarray(np.log10(power / (power.max() + TINY) + 1e-6) / 1.5 + 2)[..., np.newaxis]


def compute_profile(arrival: Arrival) -> Floats:
    """Concatenate the features, the spectrum, three band envelopes, timing and the main pulse."""
    wave, onset = _decimate_wave(arrival)
    bands = _split_bands(wave)
    start = max(onset - TRIGGER_DELAY_SAMPLES, 1)
    low, middle, high = bands[:4].sum(axis=0), bands[4:7].sum(axis=0), bands[7:].sum(axis=0)
    acoustic = middle + high
    peak = start + int(np.abs(acoustic[start:]).argmax())
    inputs = [
        normalize_features(arrival),
        _compute_spectral_features(bands**2, start, peak),
        _compute_envelope_features(np.array([low, middle, high]), start, peak).ravel(),
        _compute_timing_features(acoustic[start:] ** 2, peak - start),
        3 * acoustic.take(peak + PULSE_OFFSETS, mode="clip") / (abs(acoustic[peak]) + TINY),
    ]
    bounded: Floats = np.clip(np.concatenate(inputs), -INPUT_LIMIT, INPUT_LIMIT)
    return bounded


INPUT_FUNCTIONS: dict[InputKind, Callable[[Arrival], Floats]] = {
    "features": normalize_features,
    "spectrogram": compute_spectrogram,
    "profile": compute_profile,
}


def _decimate_wave(arrival: Arrival) -> tuple[Floats, int]:
    """Return the wave at `RATE_HZ`, normalized to a peak of 1, and the index of its onset."""
    onset, first = divmod(arrival.lead_samples, DECIMATION)
    wave = arrival.wave[first::DECIMATION][:MAX_SAMPLES]
    wave = np.concatenate([wave, np.zeros(max(onset + 2 - len(wave), 0))])
    return wave / (np.abs(wave).max() + TINY), onset


def _split_bands(wave: Floats) -> Floats:
    padded = np.pad(wave, PADDING_SAMPLES, "reflect", reflect_type="odd")
    padded[:PADDING_SAMPLES] *= TAPER[:PADDING_SAMPLES]
    padded[-PADDING_SAMPLES:] *= TAPER[PADDING_SAMPLES:]
    size = 1 << (len(padded) - 1).bit_length()
    bands = np.fft.irfft(np.fft.rfft(padded, size) * _design_filter_bank(size))
    return bands[:, PADDING_SAMPLES : PADDING_SAMPLES + len(wave)]


@lru_cache(maxsize=8)
def _design_filter_bank(size: int) -> Floats:
    """Return the gains of overlapping bands that sum to 1 at every frequency."""
    hz = np.clip(np.fft.rfftfreq(size, 1 / RATE_HZ), 0.05, None)
    gains = np.exp(-((np.log(hz / np.array(CENTRES_HZ)[:, np.newaxis]) / BAND_WIDTH) ** 2))
    return np.asarray(gains / gains.sum(axis=0))


def _compute_spectral_features(power: Floats, start: int, peak: int) -> Floats:
    """Return per band: its power fraction, its signal-to-noise ratio and its excess fraction."""
    background, arrival = (
        power[:, :start].mean(axis=1) + 1e-14,
        power[:, start:].mean(axis=1) + 1e-14,
    )
    near_peak = (
        power[:, max(peak - TRIGGER_DELAY_SAMPLES, 0) : peak + TRIGGER_DELAY_SAMPLES].mean(axis=1)
        + 1e-14
    )
    excess = np.maximum(near_peak - 2 * background, 1e-14)
    return np.concatenate(
        [
            np.log10(arrival / arrival.sum()) + 2,
            np.log10(near_peak / background) - 1,
            np.log10(excess / excess[4:].sum() + 1e-3) + 1,
        ]
    )


def _compute_envelope_features(bands: Floats, start: int, peak: int) -> Floats:
    """Return per band: the power in intervals around the peak, the skewness and the kurtosis."""
    energy = np.zeros((len(bands), bands.shape[1] + 1))
    np.cumsum(bands * bands, axis=1, out=energy[:, 1:])
    edges = np.clip(peak + ENVELOPE_EDGES.astype(int), 0, bands.shape[1])
    widths, at_edges = edges[1:] - edges[:-1], energy[:, edges]
    mean_power = (at_edges[:, 1:] - at_edges[:, :-1]) / np.maximum(widths, 1)
    # An interval outside the wave gets the band's background power.
    power = np.where(widths, mean_power, energy[:, start : start + 1] / start) + 1e-14
    scaled = bands[:, start:] / (bands[:, start:].std(axis=1, keepdims=True) + 1e-14)
    squares = scaled * scaled
    skew, kurtosis = (squares * scaled).mean(axis=1), (squares * squares).mean(axis=1)
    moments = np.arcsinh(2 * skew), np.log(kurtosis + 1e-3) - 2
    return np.column_stack([np.log10(power / power.max(axis=1, keepdims=True)) + 1.5, *moments])


def _compute_timing_features(power: Floats, peak: int) -> Floats:
    """Return the log durations between energy quantiles, and the peak's delay."""
    energy = np.cumsum(power)
    times = energy.searchsorted(energy[-1] * np.array(ENERGY_QUANTILES))
    spans = np.array([*np.diff(times), abs(peak - times[0]), peak, len(power) / 10])
    return np.asarray(np.log(spans / RATE_HZ + 0.1))


def _compute_log_ratio(numerator: float, denominator: float) -> float:
    return math.log(max(numerator, TINY)) - math.log(max(denominator, TINY))
