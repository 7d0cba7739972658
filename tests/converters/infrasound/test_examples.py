import json

import numpy as np
import pytest

from support import run_cli
from vedette_converters.infrasound.clips import read_clips
from vedette_converters.infrasound.examples import examples_of
from vedette_edge.kernels import BandPass
from vedette_hw.sim.infrasound_array import simulate_plane_wave
from vedette_hw.source import SourceOptions

RATE_HZ, START_S = 40, 1.7e9
ANGLES = np.arange(8) * np.pi / 4
POSITIONS_M = np.column_stack([np.sin(ANGLES), np.cos(ANGLES)]) * np.tile([[60], [100]], (4, 1))


@pytest.fixture
def site(tmp_path):
    """One signal that is weaker than the noise of a single element."""
    rng, names = np.random.default_rng(0), [f"S{number}" for number in range(8)]
    sound = BandPass(1, 3, RATE_HZ).push(rng.normal(size=20 * RATE_HZ)) * np.hanning(800)
    sound = np.pad(0.7 * sound / sound.std(), (200 * RATE_HZ, 60 * RATE_HZ))
    wave = simulate_plane_wave(sound, RATE_HZ, POSITIONS_M, 70)
    times_s = START_S + np.arange(len(wave)) / RATE_HZ
    table = np.column_stack([times_s, wave + rng.normal(size=wave.shape)])
    np.savetxt(tmp_path / "a.csv", table, "%.3f", ",", header=",".join(["time", *names]))
    (tmp_path / "picks.csv").write_text(f"time,label\n{START_S + 200},rumble\n{START_S + 90},noise")
    rows = (f"{name},{x},{y}\n" for name, (x, y) in zip(names, POSITIONS_M, strict=True))
    (tmp_path / "geometry.csv").write_text("code,east_m,north_m\n" + "".join(rows))
    return tmp_path


def test_signal_detected_only_by_array_uses_only_the_beam(site):
    rumble, _ = examples_of(read_clips([site], SourceOptions(geometry=site / "geometry.csv")))
    assert rumble.is_detected
    assert [bool(arrival.coherent_hz) for arrival in rumble.arrivals] == [True]
    assert np.nanstd(rumble.signal.samples) < 0.7


def test_evaluate_accepts_geometry_flag(site):
    process = run_cli(
        "edge-train", "evaluate", "infrasound", site, "--geometry", site / "geometry.csv"
    )
    assert json.loads(process.stdout)["undetected"] == {"noise": 1}
