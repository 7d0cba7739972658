"""Decompose a labelled sweep into the linear power of rain, clutter and ambiguous echo."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_converters.radar.dataset import KEPT_DB, REMOVED_DB, SCORED_DBZ, LabelledSweep
from vedette_hw.radar.sweep import Mask

RAIN, GROUND, AMBIGUOUS = range(3)
WEAK_DBZ = 8.0
_SIDE_LOBES_M = 3500  # within this range, retained echo is as often ground as rain
_ABOVE_RAIN_DB = 5.0

Powers = NDArray[np.float32]  # (3, rays, gates) in mm^6/m^3, indexed by RAIN, GROUND, AMBIGUOUS


@dataclass(frozen=True, eq=False)
class EchoSource:
    powers: Powers
    gate_m: float
    radar: str | None  # None if it is simulated

    def count_strong_gates(self, part: int) -> int:
        return int(np.count_nonzero(self.powers[part] >= 10 ** (SCORED_DBZ / 10)))


def split_echo(example: LabelledSweep, trusts_clutter: bool = True) -> EchoSource:
    """Operators' filters make both kinds of error, so unclear echo is labelled ambiguous."""
    dbz, loss_db = example.sweep.dbz, example.loss_db
    total = np.nan_to_num(10 ** (dbz / 10))
    retained = np.where(loss_db < REMOVED_DB, total * 10 ** (-loss_db.clip(0) / 10), 0)
    retained = np.where(loss_db <= KEPT_DB, total, retained)
    is_rain = _find_rain(example)
    is_ground = (
        trusts_clutter
        & (dbz >= SCORED_DBZ)
        & ~_matches_surrounding_rain(is_rain & example.kept, example)
    )
    rain, ground = retained * is_rain, (total - retained) * is_ground
    powers = np.stack([rain, ground, (total - rain - ground).clip(0)]).astype(np.float32)
    return EchoSource(powers, example.sweep.gate_m, example.radar)


def _find_rain(example: LabelledSweep) -> Mask:
    """Rain forms solid patches. Isolated retained gates are clutter that the filter missed."""
    from scipy.ndimage import maximum_filter, uniform_filter

    is_retained = (example.sweep.dbz >= WEAK_DBZ) & (example.loss_db <= KEPT_DB)
    is_solid = uniform_filter(is_retained.astype(np.float32), 5) > 0.75
    is_wet = 2 * (is_solid & example.kept).sum() > example.kept.sum()
    is_rain: Mask = is_wet & maximum_filter(is_solid, 7) & (example.sweep.ranges_m > _SIDE_LOBES_M)
    return is_rain


def _matches_surrounding_rain(is_rain: Mask, example: LabelledSweep) -> Mask:
    """Filters also remove rain with zero radial velocity, which is as strong as nearby rain."""
    from scipy.ndimage import uniform_filter

    dbz = example.sweep.dbz
    rain_fraction = uniform_filter(is_rain.astype(np.float32), 9)
    rain_dbz = uniform_filter(np.where(is_rain, dbz, 0), 9) / rain_fraction.clip(1e-3)
    is_similar: Mask = (rain_fraction > 0.15) & (dbz < rain_dbz + _ABOVE_RAIN_DB)
    return is_similar
