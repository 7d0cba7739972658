from itertools import islice

import numpy as np
import pytest
from scipy.signal import welch

from vedette_hw.signal import join_chunks
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound import SIMULATOR


def simulate_scenes(seed, count):
    return join_chunks(islice(SIMULATOR.chunks(seed), count))


def test_simulator_is_in_range_and_deterministic():
    signal = simulate_scenes(3, 30)
    assert 1 < np.abs(signal.samples).max() <= 25
    np.testing.assert_allclose(np.diff(signal.times_s), 1 / 50)
    np.testing.assert_array_equal(signal.samples, simulate_scenes(3, 30).samples)
    assert not np.array_equal(signal.samples, simulate_scenes(4, 30).samples)


@pytest.mark.parametrize("rate_hz", [20, 51.43, 1000])
@pytest.mark.parametrize(
    "name",
    [
        "near_blast",
        "far_blast",
        "thunder",
        "gust",
        "earthquake",
        "passing_source",
        "machine",
        "glitch",
        "offset_step",
    ],
)
def test_a_source_has_a_peak_of_one_at_any_rate(name, rate_hz):
    wave = getattr(sources, f"simulate_{name}")(np.random.default_rng(0), rate_hz)
    assert len(wave) == round(sources.DURATION_S * rate_hz)
    assert np.abs(wave).max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "low_hz", "high_hz"),
    [("far_blast", 0.2, 3), ("near_blast", 0.3, 4), ("thunder", 5, 50)],
)
def test_source_spectrum_peaks_in_expected_band(name, low_hz, high_hz):
    rng = np.random.default_rng(1)
    waves = [getattr(sources, f"simulate_{name}")(rng, 100) for _ in range(30)]
    hz, power = welch(np.pad(waves, ((0, 0), (1000, 0))), 100, nperseg=2048)
    assert low_hz < np.median(hz[(power * hz).argmax(axis=1)]) < high_hz
