"""A simulated array of ten MOS sensors, laid out like a PEN3, in air with formaldehyde.

The sensitivities are invented: a model of this array says nothing about a real one.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vedette_hw.signal import Chunk, Floats, SignalSpec, counted_chunk
from vedette_hw.source import Simulator

TARGET = "formaldehyde_mg_m3"
SPEC = SignalSpec(("W1C", "W5S", "W3C", "W6S", "W5C", "W1S", "W1W", "W2S", "W2W", "W3S"), 1.0)
LABELLED_SPEC = replace(SPEC, channels=(*SPEC.channels, TARGET))

# One row per gas: formaldehyde, ethanol, toluene and ammonia.
_PEAK_MG_M3 = np.array([0.4, 2.0, 0.6, 0.5])
_PRESENCE_PROBABILITY = np.array([0.85, 0.5, 0.4, 0.3])
_SENSITIVITY_AT_PEAK = np.array(
    [
        [0.3, 3.5, 0.2, 0.4, 0.1, 1.2, 2.6, 1.0, 1.8, 0.2],
        [0.4, 1.2, 0.3, 0.9, 0.3, 2.4, 0.5, 3.8, 0.4, 0.7],
        [2.2, 0.8, 0.9, 0.1, 1.9, 0.6, 0.4, 0.5, 1.3, 0.5],
        [0.2, 0.6, 2.4, 0.2, 0.3, 0.2, 0.9, 0.2, 0.3, 0.1],
    ]
)
_EXPONENT = np.array([0.62, 0.78, 0.58, 0.7, 0.6, 0.66, 0.74, 0.64, 0.72, 0.55])
_RISE_S = np.array([6.0, 3.0, 7.0, 5.0, 8.0, 4.0, 4.0, 5.0, 6.0, 9.0])
_RECOVERY_S = 1.8 * _RISE_S
_EXPOSURE_S = (20, 70)
_NOISE = 0.004
_DRIFT = 0.015
_DRIFT_S = 1800.0


def generate_labelled_chunks(seed: int, interference: float = 1.0) -> Iterator[Chunk]:
    """Yield one exposure per chunk, endlessly: G/G0 of each sensor, then the true formaldehyde.

    `interference` scales the other three gases and, if it is above 1, the noise.
    """
    rng = np.random.default_rng(seed)
    channel_count = len(SPEC.channels)
    response, drift = np.ones(channel_count), rng.normal(0, _DRIFT, channel_count)
    first, noise = 0, _NOISE * max(1.0, interference)
    while True:
        gases_mg_m3 = _PEAK_MG_M3 * rng.random(4) * (rng.random(4) < _PRESENCE_PROBABILITY)
        gases_mg_m3[1:] *= interference
        row_count = int(rng.integers(*_EXPOSURE_S) * SPEC.rate_hz)
        responses = simulate_exposure(response, gases_mg_m3, row_count)
        drifts = _simulate_drift(drift, row_count, rng)
        response, drift = responses[-1], drifts[-1]
        measured = responses * np.exp(drifts + rng.normal(0, noise, responses.shape))
        samples = np.column_stack([measured, np.full(row_count, gases_mg_m3[0])]).round(4)
        yield counted_chunk(LABELLED_SPEC, samples, first=first)
        first += row_count


def simulate_exposure(start: Floats, gases_mg_m3: Floats, row_count: int) -> Floats:
    """Return the noise-free G/G0 after `start`, in formaldehyde, ethanol, toluene and ammonia."""
    settled = (1 + (gases_mg_m3 / _PEAK_MG_M3) @ _SENSITIVITY_AT_PEAK) ** _EXPONENT
    elapsed_s = np.arange(1, row_count + 1)[:, np.newaxis] / SPEC.rate_hz
    time_constant_s = np.where(settled > start, _RISE_S, _RECOVERY_S)
    responses: Floats = settled + (start - settled) * np.exp(-elapsed_s / time_constant_s)
    return responses


def _simulate_drift(start: Floats, row_count: int, rng: np.random.Generator) -> Floats:
    """A mean-reverting random walk, which stays bounded in a demo that runs for days."""
    reversion_rate = 1 / (_DRIFT_S * SPEC.rate_hz)
    steps = rng.normal(
        -reversion_rate * start, _DRIFT * np.sqrt(2 * reversion_rate), (row_count, len(start))
    )
    walk: Floats = start + steps.cumsum(axis=0)
    return walk


def _generate_chunks(seed: int) -> Iterator[Chunk]:
    for chunk in generate_labelled_chunks(seed):
        yield Chunk(SPEC, chunk.samples[:, :-1], chunk.times_s)


SIMULATOR = Simulator(protocol="lines", chunks=_generate_chunks, backlog_s=60.0)
