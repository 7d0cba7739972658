"""Waveform augmentation: time stretch, multipath, sensor response and background noise."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from vedette_converters.infrasound.clips import NOISE, Clip
from vedette_converters.infrasound.examples import (
    STAGES,
    Example,
    create_example,
    filter_trigger_band,
    interpolate_missing,
)
from vedette_edge.kernels import BandPass
from vedette_hw.signal import Floats, counted_chunk
from vedette_hw.sim import infrasound_sources as sources

MAX_PER_EXAMPLE = 60
TRANSIENT_RATIO = 8.0  # of peak to background RMS


def augment_examples(
    examples: Sequence[Example], per_class: int, seed: int
) -> dict[Example, list[Example]]:
    """Return variants of every example, to bring each class to about `per_class`.

    Detected noise counts as a separate class. Examples are never mixed, so no split leaks.
    """
    rng = np.random.default_rng(seed)
    counts = Counter(map(_get_stratum, examples))
    augmented = {}
    for example in examples:
        count = min(math.ceil(per_class / counts[_get_stratum(example)]) - 1, MAX_PER_EXAMPLE)
        variants = (create_example(_augment_example(example, rng)) for _ in range(count))
        augmented[example] = [
            replace(variant, arrivals=variant.arrivals[:1]) for variant in variants if variant
        ]
    return augmented


def _get_stratum(example: Example) -> tuple[str, bool]:
    return example.label, example.label == NOISE and example.is_detected


def _augment_example(example: Example, rng: Generator) -> Clip:
    signal, pressure = example.signal, interpolate_missing(example.signal)
    is_transient = example.arrivals[0].peak_ratio > TRANSIENT_RATIO
    max_speed_ratio = 1.6 if is_transient else 1.1
    if example.label == NOISE:
        pressure *= rng.choice([-1, 1])
    rate_hz = max(
        signal.spec.rate_hz * sources.draw_log_uniform(rng, 1 / max_speed_ratio, max_speed_ratio),
        17.0,
    )
    spec = replace(signal.spec, rate_hz=rate_hz)
    pressure = BandPass(sources.draw_log_uniform(rng, 0.01, 0.15), None, rate_hz, 1).push(pressure)
    if is_transient and example.label != NOISE and rng.random() < 0.7:  # wind noise is local
        pressure = _simulate_propagation(pressure, rate_hz, rng)
    chunk = counted_chunk(spec, pressure[:, np.newaxis])
    background = sources.simulate_background(rng, len(pressure), rate_hz)
    if is_transient:
        peak = np.abs(filter_trigger_band(chunk)).max()
        filtered = filter_trigger_band(counted_chunk(spec, background[:, np.newaxis]))
        gain = min(peak / sources.draw_log_uniform(rng, 12, 300) / filtered.std(), 3 * peak)
    else:
        gain = pressure.std() * sources.draw_log_uniform(rng, 0.02, 0.3)
    mixed = counted_chunk(spec, (pressure + gain * background)[:, np.newaxis])
    return Clip(example.label, "a variation", [mixed])


def _simulate_propagation(pressure: Floats, rate_hz: float, rng: Generator) -> Floats:
    """Apply multipath, with a delay, phase shift and scattering per path, and absorption."""
    size = 1 << (len(pressure) + round(20 * rate_hz)).bit_length()
    times_s, hz = np.arange(float(size)) / rate_hz, np.arange(size // 2 + 1.0) * rate_hz / size
    # The background below `feature_low_hz` is local, and stays unchanged.
    sound_fraction = hz**4 / (hz**4 + STAGES.feature_low_hz**4)
    paths = np.zeros(len(hz), complex)
    for delay_s in (0, *rng.uniform(0.1, 10, rng.integers(3))):
        layers = sources.draw_scattering_response(
            rng, times_s, sources.draw_log_uniform(rng, 0.2, 3)
        )
        packet = 1j ** rng.integers(4) + sources.draw_log_uniform(rng, 0.1, 4) * layers
        paths += sources.draw_log_uniform(rng, 0.3, 1) * packet * np.exp(-2j * np.pi * hz * delay_s)
    paths *= (
        sources.compute_absorption_response(hz, sources.draw_log_uniform(rng, 4, 30))
        / np.abs(paths).mean()
    )
    response = 1 - sound_fraction + sound_fraction * paths
    fade = np.linspace(pressure[-1], 0, size - len(pressure))
    return np.fft.irfft(np.fft.rfft(np.append(pressure, fade)) * response)[: len(pressure)]
