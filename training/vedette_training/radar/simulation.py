"""Simulate rain and clutter, so that the network does not overfit the few real sites."""

import numpy as np

from vedette_hw.signal import Floats
from vedette_hw.sim.radar import RAY_COUNT, generate_random_field, sample_polar
from vedette_training.radar.decomposition import GROUND, RAIN, EchoSource

_GATE_M = 250.0
_RANGES_M = (np.arange(600) + 0.5) * _GATE_M


def simulate_showers(rng: np.random.Generator) -> EchoSource:
    cloud = _generate_field(rng, rng.uniform(1.7, 2.4), rng.uniform(12, 60))
    dbz = rng.uniform(40, 62) * np.tanh((cloud - rng.uniform(0, 1.3)) / rng.uniform(1, 2.5))
    return _create_rain_source(np.where(dbz < 0, 3 * dbz, dbz), rng)


def simulate_stratiform_rain(rng: np.random.Generator) -> EchoSource:
    cloud = _generate_field(rng, rng.uniform(1.7, 2.4), rng.uniform(40, 200))
    dbz = rng.uniform(35, 55) * np.tanh((cloud + rng.uniform(0, 2.5)) / rng.uniform(1.5, 4))
    return _create_rain_source(dbz, rng)


def simulate_ground(rng: np.random.Generator) -> EchoSource:
    """Simulate land near the radar, hills that reach into the beam, and point targets."""
    height = _generate_field(rng, rng.uniform(1.4, 2.0), rng.uniform(11, 75)) - rng.uniform(0, 1.5)
    height += rng.uniform(1, 4) * np.exp(-_RANGES_M / rng.uniform(4e3, 25e3))
    height -= _RANGES_M / rng.uniform(40e3, 200e3)
    dbz = rng.uniform(20, 45) * np.tanh(height * rng.uniform(0.6, 2)) + 20 * height.clip(max=0)
    dbz += rng.normal(rng.uniform(0, 10), rng.uniform(3, 9), dbz.shape)
    is_mast = rng.random(dbz.shape) < 10 ** rng.uniform(-3.7, -2.3) * np.exp(-_RANGES_M / 80e3)
    power = 10 ** (dbz / 10) + is_mast * 10 ** rng.normal(3, 1, dbz.shape)
    looks = rng.uniform(1, 5)  # the ground hardly changes from pulse to pulse
    return _create_source(
        GROUND, _apply_beam_width(power, rng) * rng.gamma(looks, 1 / looks, dbz.shape)
    )


def _create_rain_source(dbz: Floats, rng: np.random.Generator) -> EchoSource:
    from scipy.ndimage import gaussian_filter1d

    if rng.random() < 0.4:  # partial beam blockage
        blockage = gaussian_filter1d(
            3.0 * (rng.random(RAY_COUNT) < 0.03), rng.uniform(0.6, 3), mode="wrap"
        )
        dbz = dbz - rng.uniform(3, 20) * blockage.clip(max=1.2)[:, np.newaxis]
    grain_db = rng.normal(0, rng.uniform(0.5, 2.5), dbz.shape)
    return _create_source(RAIN, _apply_beam_width(10 ** (dbz / 10), rng) * 10 ** (grain_db / 10))


def _generate_field(rng: np.random.Generator, slope: float, outer_scale_cells: float) -> Floats:
    return sample_polar(generate_random_field(rng, slope, outer_scale_cells), 400, _RANGES_M)


def _apply_beam_width(power: Floats, rng: np.random.Generator) -> Floats:
    from scipy.ndimage import gaussian_filter1d

    smeared: Floats = gaussian_filter1d(power, rng.uniform(0.25, 0.65), axis=0, mode="wrap")
    return smeared


def _create_source(part: int, power: Floats) -> EchoSource:
    powers = np.zeros((3, *power.shape), np.float32)
    powers[part] = power.clip(1e-6, 1e8)
    return EchoSource(powers, _GATE_M, None)
