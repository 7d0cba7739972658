"""A simulated weather radar with terrain clutter and drifting rain. It saves ODIM_H5 files."""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from vedette_hw.radar.hdf5.writer import encode_volume
from vedette_hw.radar.sweep import Dbz, Sweep
from vedette_hw.signal import Floats
from vedette_hw.source import FileSimulator

RAY_COUNT, GATE_COUNT, GATE_M = 360, 240, 500.0
SCAN_INTERVAL_S = 4.0
DRIFT_M = (1500.0, 600.0)  # east and north, per scan
_MAP_CELLS = 512


def generate_random_field(
    rng: np.random.Generator, slope: float, outer_scale_cells: float
) -> Floats:
    """Return a periodic power-law field of unit variance. A larger `slope` is smoother."""
    wavenumbers = np.hypot(np.fft.fftfreq(_MAP_CELLS)[:, None], np.fft.rfftfreq(_MAP_CELLS))
    phases = np.exp(2j * np.pi * rng.random(wavenumbers.shape))
    field = np.fft.irfft2(phases * np.hypot(wavenumbers, 1 / outer_scale_cells) ** -slope)
    normalized: Floats = (field - field.mean()) / field.std()
    return normalized


def sample_polar(
    field: Floats, cell_m: float, ranges_m: Floats, shift_m: Sequence[float] = (0, 0)
) -> Floats:
    """Interpolate a Cartesian `field` bilinearly at the gates of `RAY_COUNT` rays."""
    bearings = np.radians(np.arange(RAY_COUNT) + 0.5)[:, None] * 360 / RAY_COUNT
    x, east_fraction = np.divmod((ranges_m * np.sin(bearings) - shift_m[0]) / cell_m, 1)
    y, north_fraction = np.divmod((ranges_m * np.cos(bearings) - shift_m[1]) / cell_m, 1)
    values = np.zeros(x.shape)
    for east, north in itertools.product((0, 1), repeat=2):
        corner = field[(y.astype(int) + north) % _MAP_CELLS, (x.astype(int) + east) % _MAP_CELLS]
        values += (
            corner
            * (east_fraction if east else 1 - east_fraction)
            * (north_fraction if north else 1 - north_fraction)
        )
    return values


def simulate_scans(seed: int) -> Iterator[tuple[Sweep, Dbz]]:
    """Yield sweeps without end, each with its reflectivity after an ideal clutter filter."""
    rng = np.random.default_rng(seed)
    ranges_m, shape = (np.arange(GATE_COUNT) + 0.5) * GATE_M, (RAY_COUNT, GATE_COUNT)
    clouds = generate_random_field(rng, 2.0, 150)
    hills = sample_polar(generate_random_field(rng, 2.0, 80), 500, ranges_m)
    is_illuminated = hills + 3 * np.exp(-ranges_m / 12_000) - ranges_m / 100_000 > 1.2
    speckle = rng.normal(0, 1, shape)
    ground_dbz = np.where(
        is_illuminated, 30 + 8 * speckle + 5 * np.roll(speckle, 1, axis=0), -np.inf
    )
    for number in itertools.count():
        cloud = sample_polar(clouds, 800, ranges_m, [step * number for step in DRIFT_M])
        rain_dbz = 48 * np.tanh((cloud + 0.1) / 2) + rng.normal(0, 0.8, shape)
        power = 10 ** (rain_dbz / 10) + 10 ** ((ground_dbz + rng.normal(0, 1.5, shape)) / 10)
        total, rain = (
            np.where(dbz > 0, np.rint(2 * dbz) / 2, np.nan).astype(np.float32)
            for dbz in (10 * np.log10(power), rain_dbz)
        )
        sweep = Sweep(
            dbz=total,
            azimuths_deg=np.arange(0.5, RAY_COUNT),
            gate_m=GATE_M,
            time_s=time.time(),
            elevation_deg=0.5,
            quantity="TH",
            is_filtered=False,
        )
        yield sweep, rain


def encode_odim(pairs: Sequence[tuple[Sweep, Dbz]]) -> bytes:
    return encode_volume(pairs, "simulated")


def _generate_files(seed: int) -> Iterator[tuple[str, bytes]]:
    for number, pair in enumerate(simulate_scans(seed), 1):
        yield f"scan{number:06}.h5", encode_odim([pair])


SIMULATOR = FileSimulator(_generate_files, SCAN_INTERVAL_S)
