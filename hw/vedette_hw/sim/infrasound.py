"""A simulated INFRA20 that records a blast, thunder or a gust every 40 s."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from vedette_hw.signal import Chunk, SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound_array import SCENE_S, generate_array_chunks
from vedette_hw.source import Simulator

SPEC = SignalSpec(("pressure",), 50.0, "Pa", "infrasound")
RANGE_PA = 25.0
SELF_NOISE_PA = 0.02
MICROBAROMS_PA = 0.05
# Sources and their typical peaks in pascals, in scene order. The first scene has no source.
SCENE_SOURCES = (
    (sources.simulate_near_blast, 5.0),
    (sources.simulate_thunder, 10.0),
    (sources.simulate_near_blast, 6.0),
    (sources.simulate_gust, 6.0),
)


def _generate_chunks(seed: int) -> Iterator[Chunk]:
    rng = np.random.default_rng(seed)
    rows = round(SCENE_S * SPEC.rate_hz)
    # An equal-power crossfade joins the microbaroms of consecutive scenes.
    fade = np.sin(np.pi * (np.arange(2 * rows) + 0.5) / (2 * rows))
    overlap = np.zeros(rows)
    for scene in count():
        pressure = MICROBAROMS_PA * sources.simulate_microbaroms(rng, 2 * rows, SPEC.rate_hz) * fade
        pressure[:rows] += overlap + rng.normal(0, SELF_NOISE_PA, rows)
        if scene:
            source, peak_pa = SCENE_SOURCES[(scene - 1) % len(SCENE_SOURCES)]
            wave = peak_pa * rng.uniform(0.7, 1.4) * source(rng, SPEC.rate_hz)
            pressure[: len(wave)] += wave
        overlap = pressure[rows:]
        samples = pressure[:rows, np.newaxis].clip(-RANGE_PA, RANGE_PA)
        yield counted_chunk(SPEC, samples, first=scene * rows)


SIMULATOR = Simulator(
    "infra20",
    _generate_chunks,
    2 * SCENE_S,
    demo=Simulator("lines", generate_array_chunks, 2 * SCENE_S),
)
