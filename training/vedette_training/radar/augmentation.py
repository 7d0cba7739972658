"""Generate training scenes: clutter added to rain in linear power, at random gate sizes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_converters.radar.dataset import SCORED_DBZ
from vedette_edge.apps.radar.gates import FeatureExtractor, GateIndices
from vedette_edge.apps.radar.texture import Bytes
from vedette_hw.radar.sweep import Mask, Sweep
from vedette_training.radar import simulation
from vedette_training.radar.decomposition import (
    AMBIGUOUS,
    GROUND,
    RAIN,
    WEAK_DBZ,
    EchoSource,
    Powers,
)

RAY_COUNT, GATE_COUNT = 96, 192
GATE_SIZES_M = (75, 125, 250, 250, 500, 500, 500, 750, 1000, 1000, 1000, 1000, 1400)
# Gate classes. Rain is hardest to classify in the last two, so they are counted separately.
UNLABELLED, CLUTTER, OPEN_RAIN, RAIN_AMID_CLUTTER, NEAR_RAIN = range(5)
GATES_PER_SCENE = {CLUTTER: 400, OPEN_RAIN: 170, RAIN_AMID_CLUTTER: 300, NEAR_RAIN: 300}
NEAR_M = 20_000
WEAK_WEIGHT = 0.25  # sampling probability of gates below SCORED_DBZ
MIN_GATES = 100  # of a class, for a sweep to be a source of it
SIMULATED_FRACTION = 0.35  # of the rain and of the clutter in training scenes
SCENES_PER_SIMULATION = 60
PICTURE_FRACTION = 0.25
WEDGE_RAYS, WEDGE_STRIDE = 12, 5  # every fifth wedge of a real sweep is held out of training
_MAX_RAIN_POWER = 10**6.5


@dataclass(frozen=True, eq=False)
class Scene:
    sweep: Sweep
    kinds: Bytes

    def sample_gates(self, weak_weight: float, rng: np.random.Generator) -> GateIndices:
        """Sample up to `GATES_PER_SCENE` gates of each class."""
        is_drawn = (self.sweep.dbz >= SCORED_DBZ) | (
            rng.random((RAY_COUNT, GATE_COUNT)) < weak_weight
        )
        kinds = self.kinds * is_drawn
        return np.concatenate(
            [
                rng.permutation(np.flatnonzero(kinds == kind))[:n]
                for kind, n in GATES_PER_SCENE.items()
            ]
        )

    def extract_features(self, indices: GateIndices) -> Bytes:
        return FeatureExtractor(self.sweep, indices).extract_features(indices)


def generate_examples(sources: Sequence[EchoSource], count: int, seed: int) -> tuple[Bytes, Mask]:
    """Return the features of the sampled gates, and whether each is clutter."""
    rng = np.random.default_rng(seed)
    features, y_true = [], []
    for scene in generate_scenes(sources, count, rng, is_validation=False):
        indices = scene.sample_gates(WEAK_WEIGHT, rng)
        features.append(scene.extract_features(indices))
        y_true.append(scene.kinds.ravel()[indices] == CLUTTER)
    return np.concatenate(features), np.concatenate(y_true)


def generate_scenes(
    sources: Sequence[EchoSource], count: int, rng: np.random.Generator, is_validation: bool
) -> Iterator[Scene]:
    """Validation scenes use real echo, labelled only in the wedges that training does not use."""
    grounds, rains = _SourceSampler(sources, GROUND), _SourceSampler(sources, RAIN)
    fraction = 0 if is_validation else SIMULATED_FRACTION
    simulations = range(count // SCENES_PER_SIMULATION + 1)
    if fraction or not rains.sources:
        kinds = (simulation.simulate_showers, simulation.simulate_stratiform_rain)
        rains.add_sources([kinds[number % 2](rng) for number in simulations], fraction)
    if fraction:
        grounds.add_sources([simulation.simulate_ground(rng) for _ in simulations], fraction)
    for _ in range(count):
        yield _generate_scene(
            rains.sample_source(rng), grounds.sample_source(rng), rng, is_validation
        )


class _SourceSampler:
    """Samples the radars almost uniformly, whatever the amount of data from each."""

    def __init__(self, sources: Sequence[EchoSource], part: int) -> None:
        usable = [
            (source, n) for source in sources if (n := source.count_strong_gates(part)) >= MIN_GATES
        ]
        totals: dict[str | None, int] = defaultdict(int)
        for source, count in usable:
            totals[source.radar] += count
        self.sources = [source for source, _ in usable]
        weights = np.array([count / totals[source.radar] ** 0.75 for source, count in usable])
        self._probabilities = weights / weights.sum()

    def add_sources(self, others: Sequence[EchoSource], fraction: float) -> None:
        fraction = fraction if self.sources else 1
        self._probabilities = np.append(
            (1 - fraction) * self._probabilities, [fraction / len(others)] * len(others)
        )
        self.sources += others

    def sample_source(self, rng: np.random.Generator) -> EchoSource:
        return self.sources[rng.choice(len(self.sources), p=self._probabilities)]


def _generate_scene(
    rain: EchoSource, ground: EchoSource, rng: np.random.Generator, is_validation: bool
) -> Scene:
    gate_m = float(rng.choice(GATE_SIZES_M) * rng.uniform(0.85, 1.15))
    ground_rows = _sample_rays(ground, 2 if rng.random() < 0.1 else 1, rng)
    rain_rows = _sample_rays(rain, int(rng.choice([1, 2, 3], p=[0.55, 0.3, 0.15])), rng)
    powers, kind = np.zeros((3, RAY_COUNT, GATE_COUNT), np.float32), rng.random()
    if kind < 0.85:
        sector = _resample_sector(ground, ground_rows, gate_m, rng)
        powers[GROUND:] = _augment_ground(sector, rng)[GROUND:]
        _mask_other_split(powers, GROUND, ground, ground_rows, is_validation)
    if kind > 0.15:
        added = _augment_rain(_resample_sector(rain, rain_rows, gate_m, rng), gate_m, rng)
        for part in (RAIN, GROUND):
            _mask_other_split(added, part, rain, rain_rows, is_validation)
        powers += added
    step_db: float = rng.choice(np.array([0.5, 1.0]), p=[0.8, 0.2])
    if rng.random() < PICTURE_FRACTION:
        powers, step_db = _simulate_rasterization(powers, rng), 5
    total = powers.sum(axis=0)
    dbz = 10 * np.log10(total + 1e-6)
    floor_dbz = rng.choice([0, rng.uniform(0, 12)], p=[0.7, 0.3])
    quantized_dbz = np.where(dbz > floor_dbz, (np.floor(dbz / step_db) + 0.5) * step_db, np.nan)
    sweep = Sweep(
        dbz=quantized_dbz.astype(np.float32),
        azimuths_deg=np.arange(0.5, RAY_COUNT),
        gate_m=gate_m,
        time_s=0,
        elevation_deg=None,
        quantity="TH",
    )
    return Scene(
        sweep, _label_gates(sweep, powers[RAIN] / (total + 1e-6), powers[GROUND] / (total + 1e-6))
    )


def _label_gates(sweep: Sweep, rain_fraction: Powers, ground_fraction: Powers) -> Bytes:
    from scipy.ndimage import uniform_filter

    is_rain = rain_fraction >= 0.5
    is_amid = uniform_filter(((sweep.dbz >= SCORED_DBZ) & ~is_rain).astype(np.float32), 7) > 0.2
    rains = np.where(is_amid, RAIN_AMID_CLUTTER, OPEN_RAIN)
    rains[:, sweep.ranges_m < NEAR_M] = NEAR_RAIN
    kinds = np.where(is_rain, rains, np.where(ground_fraction >= 0.88, CLUTTER, UNLABELLED))
    return np.where(sweep.dbz >= WEAK_DBZ, kinds, UNLABELLED).astype(np.int8)


def _mask_other_split(
    powers: Powers, part: int, source: EchoSource, rows: NDArray[np.intp], is_validation: bool
) -> None:
    """Mark as ambiguous the rays of a real source that belong to the other split."""
    if source.radar is not None:
        is_other = ((rows // WEDGE_RAYS % WEDGE_STRIDE == 0) != is_validation).any(axis=1)
        powers[AMBIGUOUS, is_other] += powers[part, is_other]
        powers[part, is_other] = 0


def _augment_ground(sector: Powers, rng: np.random.Generator) -> Powers:
    """Scale the clutter. Its range is mostly kept, since the beam soon clears the ground."""
    start = int(rng.integers(GATE_COUNT // 2)) if rng.random() < 0.2 else 0
    powers = np.zeros((3, RAY_COUNT, GATE_COUNT), np.float32)
    length = min(GATE_COUNT - start, sector.shape[2])
    powers[:, :, start : start + length] = sector[:, :, :length] * 10 ** (rng.uniform(-6, 12) / 10)
    return powers


def _augment_rain(sector: Powers, gate_m: float, rng: np.random.Generator) -> Powers:
    """Shift the rain in range, and vary its intensity and texture."""
    length, is_moved = sector.shape[2], rng.random() < 0.6
    columns = np.arange(GATE_COUNT) + is_moved * rng.integers(2 * length)
    # Rays are mirrored at their ends. Clutter at a shifted range is unrealistic, so unlabel it.
    powers: Powers = sector[:, :, np.minimum(columns % (2 * length), ~columns % (2 * length))]
    moved = slice(0 if is_moved else length, None)
    powers[AMBIGUOUS, :, moved] += powers[GROUND, :, moved]
    powers[GROUND, :, moved] = 0
    if rng.random() < 0.35:  # increase the contrast, pivoting at 25 dBZ
        powers[RAIN] = (300 * (powers[RAIN] / 300) ** rng.uniform(1, 1.5)).clip(max=1e6)
    if rng.random() < 0.4:  # speckle from few pulses, which a long gate averages out
        grain_db = rng.uniform(0, 3) * min(1, 500 / gate_m) ** 0.5
        powers[RAIN] *= 10 ** (
            grain_db / 10 * rng.standard_normal((RAY_COUNT, GATE_COUNT), np.float32)
        )
    powers *= min(10 ** (rng.uniform(-8, 16) / 10), _MAX_RAIN_POWER / (powers[RAIN].max() + 1))
    return powers


def _sample_rays(
    source: EchoSource, merged_rays: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return the source rays to merge into each scene ray, as for a more distant shower."""
    rays = source.powers.shape[1]
    merged_rays = max(merged_rays, 2) if rays > 600 and rng.random() < 0.7 else merged_rays
    run = rng.integers(rays) + rng.choice([-1, 1]) * np.arange(RAY_COUNT * merged_rays)
    rows: NDArray[np.intp] = run.reshape(RAY_COUNT, merged_rays) % rays
    return rows


def _resample_sector(
    source: EchoSource, rows: NDArray[np.intp], gate_m: float, rng: np.random.Generator
) -> Powers:
    """Extract a sector of `source`, merging its rays and gates into larger ones."""
    gates = source.powers.shape[2]
    merged_gates = int(np.clip(round(gate_m / source.gate_m * 2 ** rng.uniform(-1, 0.7)), 1, gates))
    powers = source.powers[
        :, rows, : min(gates // merged_gates, 2 * GATE_COUNT) * merged_gates
    ].mean(axis=2)
    used = merged_gates if rng.random() < 0.75 else 1  # some radars decimate without averaging
    powers = np.mean([powers[:, :, start::merged_gates] for start in range(used)], axis=0)
    if rng.random() < 0.3:  # a beam wider than the rays
        powers = 0.6 * powers + 0.2 * (np.roll(powers, 1, axis=1) + np.roll(powers, -1, axis=1))
    if rng.random() < 0.2:  # a pulse longer than the gates
        powers = 0.7 * powers + 0.15 * (np.roll(powers, 1, axis=2) + np.roll(powers, -1, axis=2))
    return np.asarray(powers, np.float32)


def _simulate_rasterization(powers: Powers, rng: np.random.Generator) -> Powers:
    """Sample each gate at the centre of its pixel in a Cartesian picture."""
    pixel_gates = 2 ** rng.uniform(-2.5, 0.2)
    points = np.outer(
        np.exp(1j * np.radians(np.arange(0.5, RAY_COUNT))), np.arange(0.5, GATE_COUNT)
    )
    centres = (np.round(points / pixel_gates - (0.5 + 0.5j)) + (0.5 + 0.5j)) * pixel_gates
    rays = np.degrees(np.angle(centres)).astype(int).clip(0, RAY_COUNT - 1)
    return powers[:, rays, np.abs(centres).astype(int).clip(max=GATE_COUNT - 1)]
