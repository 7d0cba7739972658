"""Pressure waveforms of infrasound sources. Every call draws a random source and path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vedette_hw.signal import Floats

DURATION_S = 60.0
SOUND_SPEED_M_S = 340.0
POSITIVE_PHASE_S = 0.006  # of 1 kg of TNT in the far field; scales with the charge's cube root

type Range = tuple[float, float]
type Spectrum = NDArray[Any]


@dataclass(frozen=True)
class Conditions:
    """The ranges of the source parameters, which are drawn log-uniformly."""

    charge_kg: Range = (1e3, 3e5)
    near_km: Range = (1.0, 30.0)
    far_km: Range = (100.0, 800.0)
    thunder_km: Range = (2.0, 15.0)
    swell_s: Range = (10.0, 16.0)  # the period of the ocean waves under a storm
    gust_s: Range = (0.7, 7.0)  # the rise time


DEFAULT_CONDITIONS = Conditions()
# Returns `DURATION_S` of signal that starts near its first sample and has a peak of 1.
type Source = Callable[[Generator, float, Conditions], Floats]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_shaped_noise(
    rng: Generator, rows: int, rate_hz: float, amplitude: Callable[[Floats], Floats]
) -> Floats:
    """Return Gaussian noise with an RMS of 1 and the amplitude spectrum `amplitude(hz)`."""
    spectrum = np.fft.rfft(rng.standard_normal(rows))
    spectrum[0] = 0
    spectrum[1:] *= amplitude(np.arange(1.0, len(spectrum)) * rate_hz / rows)
    noise = np.fft.irfft(spectrum, rows)
    return np.asarray(noise / noise.std())


def simulate_microbaroms(
    rng: Generator, rows: int, rate_hz: float, swell_s: Range = (6.7, 14)
) -> Floats:
    """Narrow-band noise at twice the frequency of the ocean swell, with an RMS of 1."""
    centre_hz, width = 2 / draw_log_uniform(rng, *swell_s), rng.uniform(0.15, 0.35)
    return generate_shaped_noise(
        rng, rows, rate_hz, lambda hz: (1 + (np.log(hz / centre_hz) / width) ** 2 / 4) ** -2.5
    )


def simulate_turbulence(rng: Generator, rows: int, rate_hz: float) -> Floats:
    """Wind at the inlet: power falls as f^-5/3 to f^-7/3, or faster behind a screen. RMS 1."""
    slope, corner_hz = rng.uniform(0.7, 1.5), draw_log_uniform(rng, 0.05, 2.0)
    return generate_shaped_noise(rng, rows, rate_hz, lambda hz: np.hypot(hz, corner_hz) ** -slope)


def simulate_wind(rng: Generator, rows: int, rate_hz: float) -> Floats:
    """Intermittent turbulence: a burst raises both the pressure and its bandwidth. RMS 1."""
    corner_hz = draw_log_uniform(rng, 0.03, 0.4)
    bursts = generate_shaped_noise(rng, rows, rate_hz, lambda hz: np.exp(-hz / corner_hz))
    strength = np.exp(rng.uniform(0.1, 0.7) * bursts)
    fine = simulate_turbulence(rng, rows, rate_hz)
    pressure = strength * (simulate_turbulence(rng, rows, rate_hz) + 0.3 * strength * fine)
    return np.asarray(pressure / pressure.std())


def simulate_background(rng: Generator, rows: int, rate_hz: float) -> Floats:
    """Self-noise, microbaroms and steady wind, in any proportions. Its RMS is 1."""
    noise = rng.standard_normal(rows)
    noise += draw_log_uniform(rng, 0.3, 100) * simulate_microbaroms(rng, rows, rate_hz)
    noise += draw_log_uniform(rng, 0.1, 30) * simulate_turbulence(rng, rows, rate_hz)
    return np.asarray(noise / noise.std())


def simulate_near_blast(
    rng: Generator, rate_hz: float, conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A blast wave along the ground, with echoes from the terrain and a ducted, ringing tail."""
    times_s, hz = _create_axes(rate_hz)
    range_km = draw_log_uniform(rng, *conditions.near_km)
    paths = 1 + draw_log_uniform(rng, 0.02, 0.5) * draw_scattering_response(
        rng, times_s, rng.uniform(0.2, 1.5)
    )
    for _ in range(rng.integers(3)):
        paths += rng.uniform(0, 0.4) * _compute_delay_response(hz, draw_log_uniform(rng, 0.1, 5))
    # In a temperature inversion, low frequencies reach faster air aloft and arrive first.
    lag_s = rng.uniform(0, 0.03) * range_km * hz / (hz + 4)
    paths += rng.uniform(0, 0.4) * _compute_delay_response(hz, lag_s)
    wave = _draw_friedlander_spectrum(rng, hz, conditions) * compute_absorption_response(
        hz, 40 / range_km**0.5
    )
    return _from_spectrum(wave * paths, rate_hz)


def simulate_far_blast(
    rng: Generator, rate_hz: float, conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A blast wave ducted aloft: several dispersed paths, each scattered into a packet."""
    times_s, hz = _create_axes(rate_hz)
    bounces = draw_log_uniform(rng, *conditions.far_km) / 250  # in stratospheric bounces
    delays_s = rng.uniform(0, min(draw_log_uniform(rng, 3, 25) * bounces, 30), rng.integers(1, 6))
    paths = np.zeros(len(hz), complex)
    for delay_s in delays_s - delays_s.min():
        dispersion_s = rng.uniform(0, 0.5) * bounces * hz / (hz + 3)
        caustics = 1j ** rng.integers(4)  # each turns the phase by 90 degrees
        # Gravity waves stratify the upper atmosphere, and every layer scatters.
        layers = draw_scattering_response(
            rng, times_s, min(draw_log_uniform(rng, 0.4, 4) * bounces**0.5, 5)
        )
        packet = caustics + draw_log_uniform(rng, 0.3, 5) * layers
        corner_hz = draw_log_uniform(rng, 2.5, 10) / bounces**0.5
        path = (
            packet
            * _compute_delay_response(hz, delay_s + dispersion_s)
            * compute_absorption_response(hz, corner_hz)
        )
        paths += draw_log_uniform(rng, 0.2, 1) * path
    # Nonlinear propagation in thin air lengthens the pulse.
    stretched_hz = hz * rng.uniform(1.2, 2.5)
    return _from_spectrum(
        _draw_friedlander_spectrum(rng, stretched_hz, conditions) * paths, rate_hz
    )


def simulate_thunder(
    rng: Generator, rate_hz: float, conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """N-waves from a tortuous lightning channel, and the cloud's electrostatic rarefaction."""
    times_s, hz = _create_axes(rate_hz)
    headings = rng.standard_normal((600, 3)) + 0.3 * rng.standard_normal(3) + (0, 0, 0.3)
    channel_m = np.cumsum(headings * rng.uniform(10, 25), axis=0)
    listener_m = (1e3 * draw_log_uniform(rng, *conditions.thunder_km), 0, 0)
    ranges_m = np.linalg.norm(channel_m - listener_m, axis=1)
    delays_s = np.minimum((ranges_m - ranges_m.min()) / SOUND_SPEED_M_S, DURATION_S / 2)
    strengths = rng.standard_normal(len(ranges_m)) / ranges_m
    impulses = np.bincount((delays_s * rate_hz).astype(int), strengths, len(times_s))
    s = 1j * hz / draw_log_uniform(rng, 8, 50)
    rumble = _from_spectrum(np.fft.rfft(impulses) * s / (1 + s) ** 2, rate_hz)
    lag = (times_s - 1 - rng.choice(delays_s)) / rng.uniform(0.15, 0.6)
    return _normalize_peak(rumble - rng.uniform(0, 0.3) * (1 - 2 * lag**2) * np.exp(-(lag**2)))


def simulate_gust(
    rng: Generator, rate_hz: float, conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A wind burst, often with asymmetric pulses from eddies at the inlet."""
    times_s, _ = _create_axes(rate_hz)
    rise_s = draw_log_uniform(rng, *conditions.gust_s)
    pressure = _normalize_peak(
        simulate_wind(rng, len(times_s), rate_hz) * _compute_envelope(times_s, rise_s)
    )
    for _ in range(rng.integers(4)):
        lag = (times_s - rise_s * rng.uniform(0.6, 2.2)) / draw_log_uniform(rng, 0.04, 0.6)
        lag[lag > 0] *= draw_log_uniform(rng, 0.3, 3)
        pressure += rng.choice([-1, -1, 1]) * draw_log_uniform(rng, 0.5, 5) / (1 + lag**2)
    return _normalize_peak(pressure)


def simulate_earthquake(
    rng: Generator, rate_hz: float, _conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """An earthquake under the sensor: P waves, then stronger S waves with a long coda."""
    times_s, _ = _create_axes(rate_hz)
    envelope = np.zeros(len(times_s))
    for start_s, amplitude in ((1, rng.uniform(0.2, 0.8)), (rng.uniform(2, 12), 1)):
        envelope += (
            amplitude * (times_s > start_s) * np.exp((start_s - times_s) / rng.uniform(2, 8))
        )
    corner_hz = draw_log_uniform(rng, 1.5, 12)
    ground = generate_shaped_noise(
        rng, len(times_s), rate_hz, lambda hz: hz / (corner_hz**2 + hz**2)
    )
    return _normalize_peak(ground * envelope)


def simulate_passing_source(
    rng: Generator, rate_hz: float, _conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A band of noise that swells and fades, as from a vehicle, a rocket or an avalanche."""
    times_s, _ = _create_axes(rate_hz)
    return _normalize_peak(
        _generate_band_noise(rng, rate_hz)
        * _compute_envelope(times_s, draw_log_uniform(rng, 2, 20))
    )


def simulate_machine(
    rng: Generator, rate_hz: float, _conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A band of noise that is switched on, and later perhaps off."""
    times_s, _ = _create_axes(rate_hz)
    edges_s = np.minimum(times_s, draw_log_uniform(rng, 6, 2 * DURATION_S) - times_s)
    return _normalize_peak(
        _generate_band_noise(rng, rate_hz) * np.clip(edges_s / rng.uniform(0.1, 2), 0, 1)
    )


def simulate_glitch(
    rng: Generator, rate_hz: float, _conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A non-acoustic fault: a few outlier samples, of either sign."""
    times_s, _ = _create_axes(rate_hz)
    wave = np.zeros(len(times_s))
    for start_s in (1, *rng.uniform(1, 10, rng.choice([0, 0, 1, 4]))):
        wave[round(start_s * rate_hz) :][: rng.choice([1, 1, 2, 3])] = rng.choice([-1, 1])
    return wave


def simulate_offset_step(
    rng: Generator, rate_hz: float, _conditions: Conditions = DEFAULT_CONDITIONS
) -> Floats:
    """A non-acoustic fault: a step in the offset that stays, decays or reverts."""
    times_s, _ = _create_axes(rate_hz)
    age_s = np.maximum(times_s - 1, 0)
    wave = np.minimum(age_s / draw_log_uniform(rng, 0.003, 0.3), 1)
    wave *= np.exp(-age_s / draw_log_uniform(rng, 3, 3000))
    if rng.random() < 0.3:
        wave[age_s > draw_log_uniform(rng, 0.3, 20)] = 0
    return _normalize_peak(rng.choice([-1, 1]) * wave)


def _draw_friedlander_spectrum(rng: Generator, hz: Floats, conditions: Conditions) -> Spectrum:
    s = 2j * np.pi * hz * POSITIVE_PHASE_S * draw_log_uniform(rng, *conditions.charge_kg) ** (1 / 3)
    return np.asarray(s / (1 + s) ** 2)


def compute_absorption_response(hz: Floats, corner_hz: float) -> Floats:
    """Return the gain of atmospheric absorption, which grows with the square of the frequency."""
    return np.exp(-((hz / corner_hz) ** 2))


def _compute_delay_response(hz: Floats, delay_s: float | Floats) -> Spectrum:
    return np.exp(-2j * np.pi * hz * delay_s)


def draw_scattering_response(rng: Generator, times_s: Floats, spread_s: float) -> Spectrum:
    """Return the frequency response of many weak reflectors, with an energy of 1."""
    ages = times_s / spread_s
    echoes = rng.standard_normal(len(ages)) * ages ** rng.uniform(0, 1.5) * np.exp(-ages)
    return np.fft.rfft(echoes / np.linalg.norm(echoes))


def _generate_band_noise(rng: Generator, rate_hz: float) -> Floats:
    centre_hz, width = draw_log_uniform(rng, 0.6, 8), draw_log_uniform(rng, 0.03, 1.2)
    return generate_shaped_noise(
        rng,
        round(DURATION_S * rate_hz),
        rate_hz,
        lambda hz: np.exp(-((np.log(hz / centre_hz) / width) ** 2)),
    )


def _create_axes(rate_hz: float) -> tuple[Floats, Floats]:
    """Return the sample times of a source, and the frequencies of its spectrum."""
    rows = round(DURATION_S * rate_hz)
    return np.arange(float(rows)) / rate_hz, np.arange(rows // 2 + 1.0) * rate_hz / rows


def _from_spectrum(spectrum: Spectrum, rate_hz: float) -> Floats:
    """Delay the wave by 1 s, to make room for the precursors of zero-phase filters."""
    wave = np.fft.irfft(spectrum, round(DURATION_S * rate_hz))
    return _normalize_peak(np.roll(wave, round(rate_hz)))


def _compute_envelope(times_s: Floats, rise_s: float) -> Floats:
    return np.asarray((times_s / rise_s) ** 2 * np.exp(-2 * times_s / rise_s))


def _normalize_peak(x: Floats) -> Floats:
    return np.asarray(x / np.abs(x).max())
