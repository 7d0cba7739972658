"""Simulated sources in real and simulated noise, as a sensor would record them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from vedette_converters.infrasound.clips import extract_channel
from vedette_converters.infrasound.examples import STAGES, filter_trigger_band, interpolate_missing
from vedette_edge.kernels import BandPass
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.runs import merge_contiguous_chunks
from vedette_hw.signal import Chunk, Floats, SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources

RATES_HZ = (20.0, 40.0, 51.43, 100.0)
LEAD_S = 40.0
SCENE_S = LEAD_S + sources.DURATION_S
TAPER_S = 900.0  # the I53US files fade in and out


def simulate_background(rng: Generator, duration_s: float = SCENE_S) -> Chunk:
    rate_hz = float(rng.choice(RATES_HZ))
    noise = sources.simulate_background(rng, round(duration_s * rate_hz), rate_hz)
    return counted_chunk(SignalSpec(("pressure",), rate_hz), noise[:, np.newaxis])


def sample_recorded_background(
    rng: Generator, noises: Sequence[Chunk], duration_s: float = SCENE_S
) -> Chunk:
    noise = noises[int(rng.integers(len(noises)))]
    rows = round(duration_s * noise.spec.rate_hz)
    start = rng.integers(len(noise) - rows)
    return counted_chunk(noise.spec, noise.samples[start : start + rows])


def add_source(
    rng: Generator,
    background: Chunk,
    source: sources.Source,
    peak_ratio: float,
    conditions: sources.Conditions = sources.DEFAULT_CONDITIONS,
) -> Chunk:
    """Add a source at the end, with `peak_ratio` times the background's trigger-band peak."""
    rate_hz = background.spec.rate_hz
    sensor = BandPass(sources.draw_log_uniform(rng, 0.01, 0.5), None, rate_hz, order=1)
    wave = np.zeros(len(background))
    sound = source(rng, rate_hz, conditions)
    wave[-len(sound) :] = sound
    recorded = replace(background, samples=sensor.push(wave)[:, np.newaxis])
    gain = (
        peak_ratio
        * np.abs(filter_trigger_band(background)).max()
        / np.abs(filter_trigger_band(recorded)).max()
    )
    return _add_wave(background, gain * recorded.samples[:, 0])


def add_storm(
    rng: Generator,
    background: Chunk,
    rms_ratio: float,
    conditions: sources.Conditions = sources.DEFAULT_CONDITIONS,
) -> Chunk:
    """Add steady microbaroms, with `rms_ratio` times the RMS of `background`."""
    microbaroms = sources.simulate_microbaroms(
        rng, len(background), background.spec.rate_hz, conditions.swell_s
    )
    return _add_wave(background, rms_ratio * _compute_rms(background) * microbaroms)


def add_wind(rng: Generator, background: Chunk, rms_ratio: float) -> Chunk:
    wind = sources.simulate_wind(rng, len(background), background.spec.rate_hz)
    return _add_wave(background, rms_ratio * _compute_rms(background) * wind)


def read_channels(directory: Path, pattern: str) -> list[Chunk]:
    paths = sorted(directory.glob(pattern))
    if not paths:
        raise InputError(f"There are no {pattern} recordings in {directory}: point --data at them.")
    runs = [run for path in paths for run in merge_contiguous_chunks(read_recording(path))]
    return [
        extract_channel(run, column) for run in runs for column in range(len(run.spec.channels))
    ]


def slice_seconds(signal: Chunk, start_s: float, stop_s: float) -> Chunk:
    """A negative time counts from the end."""
    return signal[round(start_s * signal.spec.rate_hz) : round(stop_s * signal.spec.rate_hz)]


def _compute_rms(signal: Chunk) -> float:
    high_pass = BandPass(STAGES.background_hz, None, signal.spec.rate_hz)
    return float(high_pass.push(interpolate_missing(signal)).std())


def _add_wave(signal: Chunk, wave: Floats) -> Chunk:
    return replace(signal, samples=signal.samples + wave[:, np.newaxis])
