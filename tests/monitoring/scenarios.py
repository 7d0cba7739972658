"""For each application, a signal with known stretches over a limit, one step per chunk."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vedette_hw.radar.sweep import Sweep
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.sim import gas, thz
from vedette_hw.thz.shot import Curve

START_S = 1_800_000_000.0
GAS_STEP_S = 5
PRESSURE_RATE_HZ = 50
ARRAY_POSITIONS_M = ((0.0, 0.0), (60.0, 5.0), (-25.0, 55.0), (-30.0, -50.0))
SOUND_SPEED_M_S = 340.0


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """All durations are in steps.

    Attributes:
        simulate_chunks: Takes a generator and, per step, whether the signal is over the limit.
        corrupt_chunk: Takes a chunk, "dead" or "stuck", the channels and the last intact chunk.
        response_steps: For how long the rule may stay `ok` over the limit, as an average rises.
        stuck_steps: For how long a stuck channel cannot be told from a quiet one.
    """

    application: str
    options: dict
    simulate_chunks: Callable
    corrupt_chunk: Callable
    step_s: float = 1.0
    step_count: int
    stretch_steps: tuple[int, int]
    pause_steps: tuple[int, int]
    max_fault_steps: int
    response_steps: int = 0
    stuck_steps: int = 0


def split_steps(spec, samples, step_s=1):
    signal, row_count = counted_chunk(spec, samples, START_S), round(step_s * spec.rate_hz)
    return [signal[row : row + row_count] for row in range(0, len(signal), row_count)]


def simulate_gas(rng, is_over):
    concentration_mg_m3, response, rows = rng.uniform(0.2, 0.38), np.ones(10), []
    for is_exposed in is_over:
        gases_mg_m3 = np.array([concentration_mg_m3 if is_exposed else 0.02, 0, 0, 0])
        if not rows:
            response = gas.simulate_exposure(response, gases_mg_m3, 200)[-1]
        rows.extend(gas.simulate_exposure(response, gases_mg_m3, GAS_STEP_S))
        response = rows[-1]
    return split_steps(gas.SPEC, rows * np.exp(rng.normal(0, 0.004, (len(rows), 10))), GAS_STEP_S)


def simulate_pressure(rng, is_over, positions_m=None):
    """A plane wave of 30 to 60 Pa at 2 to 15 Hz, in white noise."""
    positions = np.array(positions_m or [(0.0, 0.0)])
    azimuth = rng.uniform(0, 2 * np.pi)
    delays_s = positions @ [np.sin(azimuth), np.cos(azimuth)] / SOUND_SPEED_M_S
    times_s = (
        np.arange(len(is_over) * PRESSURE_RATE_HZ)[:, np.newaxis] / PRESSURE_RATE_HZ - delays_s
    )
    envelope = np.interp(times_s, np.arange(len(is_over)) + 0.5, is_over) > 0.5
    wave_pa = rng.uniform(30, 60) * np.sin(2 * np.pi * rng.uniform(2, 15) * times_s)
    names = tuple(f"E{index}" for index in range(len(positions)))
    spec = SignalSpec(names, PRESSURE_RATE_HZ, "Pa", positions_m=positions_m)
    return split_steps(spec, envelope * wave_pa + rng.normal(0, 0.05, times_s.shape))


def corrupt_samples(chunk, kind, channels, intact):
    samples = chunk.samples.copy()
    samples[:, channels] = np.nan if kind == "dead" else intact.samples[-1, channels]
    return replace(chunk, samples=samples)


def simulate_shots(rng, is_over):
    lactose, empty = thz.MATERIALS["lactose"], thz.Material(1.5, 0.5)
    return [
        thz.simulate_shot(rng, lactose if is_present else empty, 1.2).to_chunk(START_S + 4 * step)
        for step, is_present in enumerate(is_over)
    ]


def corrupt_shot(chunk, kind, _channels, _intact):
    shot = thz.Shot.from_record(chunk.records[0])
    field = np.full_like(shot.sample.y, np.nan if kind == "dead" else 1.0)
    return replace(shot, sample=Curve(shot.sample.x, field)).to_chunk(float(chunk.times_s[0]))


def simulate_sweeps(rng, is_over):
    chunks = []
    for step, has_clutter in enumerate(is_over):
        dbz = np.full((360, 60), np.nan, np.float32)
        dbz[:, :2] = rng.uniform(20, 60, (360, 2))  # the permanent echo around the mast
        if has_clutter:
            dbz[80:100, 40:50] = rng.uniform(20, 60, (20, 10))
        sweep = Sweep(
            dbz=dbz,
            azimuths_deg=np.arange(360) + 0.5,
            gate_m=1000.0,
            time_s=START_S + 300 * step,
            elevation_deg=0.5,
            quantity="TH",
            is_filtered=False,
        )
        chunks.append(sweep.to_chunk())
    return chunks


def corrupt_sweep(chunk, kind, _channels, _intact):
    sweep = Sweep.from_chunk(chunk)
    return replace(sweep, dbz=np.full_like(sweep.dbz, np.nan if kind == "dead" else 30)).to_chunk()


_INFRASOUND = Scenario(
    application="infrasound",
    options={"alarms": [{"min_peak_pa": 20}]},
    simulate_chunks=simulate_pressure,
    corrupt_chunk=corrupt_samples,
    step_count=600,
    stretch_steps=(3, 12),
    pause_steps=(20, 120),
    max_fault_steps=150,
    response_steps=2,
    stuck_steps=2,
)
_RECORD_DURATIONS = {
    "step_count": 50,
    "stretch_steps": (1, 5),
    "pause_steps": (2, 10),
    "max_fault_steps": 6,
}
SCENARIOS = {
    "gas": Scenario(
        application="gas",
        options={},
        simulate_chunks=simulate_gas,
        corrupt_chunk=corrupt_samples,
        step_s=GAS_STEP_S,
        step_count=360,
        stretch_steps=(20, 60),
        pause_steps=(30, 90),
        max_fault_steps=80,
        response_steps=9,  # the 60 s average passes the limit, after the sensors' own lag
        stuck_steps=4,
    ),
    "infrasound": _INFRASOUND,
    "infrasound array": replace(
        _INFRASOUND,
        simulate_chunks=lambda rng, is_over: simulate_pressure(rng, is_over, ARRAY_POSITIONS_M),
    ),
    "thz": Scenario(
        application="thz",
        options={"watch": ["lactose"]},
        simulate_chunks=simulate_shots,
        corrupt_chunk=corrupt_shot,
        step_s=4.0,
        **_RECORD_DURATIONS,
    ),
    "radar": Scenario(
        application="radar",
        options={"alarm_area_km2": 50, "alarm_beyond_km": 20},
        simulate_chunks=simulate_sweeps,
        corrupt_chunk=corrupt_sweep,
        step_s=300.0,
        **_RECORD_DURATIONS,
    ),
}
