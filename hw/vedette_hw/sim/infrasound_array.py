"""A simulated array of four elements, with every source at a random bearing."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from vedette_hw.signal import Chunk, Floats, SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources

POSITIONS_M = ((0.0, 0.0), (5.0, 60.0), (55.0, -30.0), (-50.0, -35.0))
SPEC = SignalSpec(
    ("centre", "north", "southeast", "southwest"), 50.0, "Pa", "infrasound", POSITIONS_M
)
SELF_NOISE_PA = 0.02
MICROBAROMS_PA, MICROBAROMS_DEG = 0.05, 275.0
SCENE_S = 40.0
# Sources and their typical peaks in pascals, in scene order. The first scene has no source.
SCENE_SOURCES = (
    (sources.simulate_near_blast, 5.0),
    (sources.simulate_thunder, 10.0),
    (sources.simulate_gust, 6.0),
)


def simulate_plane_wave(
    wave: Floats,
    rate_hz: float,
    positions_m: ArrayLike,
    back_azimuth_deg: float,
    velocity_m_s: float = sources.SOUND_SPEED_M_S,
) -> Floats:
    """Return (rows, elements): `wave`, defined at (0, 0), circularly delayed to every position."""
    angle = np.radians(back_azimuth_deg)
    leads_s = np.asarray(positions_m) @ np.array([np.sin(angle), np.cos(angle)]) / velocity_m_s
    phasors = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(len(wave), 1 / rate_hz), leads_s))
    return np.fft.irfft(np.fft.rfft(wave)[:, np.newaxis] * phasors, len(wave), axis=0)


def generate_array_chunks(seed: int) -> Iterator[Chunk]:
    rng, rate_hz = np.random.default_rng(seed), SPEC.rate_hz
    rows = round(SCENE_S * rate_hz)
    # An equal-power crossfade joins the microbaroms of consecutive scenes.
    fade = np.sin(np.pi * (np.arange(2 * rows) + 0.5) / (2 * rows))
    overlap = np.zeros((rows, len(POSITIONS_M)))
    for scene in count():
        microbaroms = MICROBAROMS_PA * sources.simulate_microbaroms(rng, 2 * rows, rate_hz) * fade
        pressure = simulate_plane_wave(microbaroms, rate_hz, POSITIONS_M, MICROBAROMS_DEG)
        pressure[:rows] += overlap + rng.normal(0, SELF_NOISE_PA, overlap.shape)
        if scene:
            source, peak_pa = SCENE_SOURCES[(scene - 1) % len(SCENE_SOURCES)]
            wave = peak_pa * rng.uniform(0.7, 1.4) * source(rng, rate_hz)
            if source is sources.simulate_gust:
                pressure[: len(wave), rng.integers(len(POSITIONS_M))] += wave
            else:
                pressure[: len(wave)] += simulate_plane_wave(
                    wave, rate_hz, POSITIONS_M, rng.uniform(0, 360)
                )
        overlap = pressure[rows:]
        yield counted_chunk(SPEC, pressure[:rows].round(4), first=scene * rows)
