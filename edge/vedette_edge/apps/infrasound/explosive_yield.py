"""Estimates an explosion's TNT-equivalent yield from its peak pressure and range."""

from typing import Any

MIN_DUCTED_RANGE_KM = 50.0  # at shorter ranges the direct wave dominates
AMBIENT_PRESSURE_PA = 101_325.0
# The factor by which the weather commonly raises or lowers the peak.
DUCTED_SPREAD, DIRECT_SPREAD = 3.0, 2.0


def estimate_yield(peak_pa: float, range_km: float) -> dict[str, Any]:
    if range_km >= MIN_DUCTED_RANGE_KM:
        name, relation, spread = "lanl", _estimate_lanl_kg, DUCTED_SPREAD
    else:
        name, relation, spread = "kinney-graham", _estimate_kinney_graham_kg, DIRECT_SPREAD
    low, best, high = (
        float(f"{relation(peak_pa * factor, range_km):.3g}") for factor in (1 / spread, 1, spread)
    )
    sizes = {"tnt_kg": best, "low_tnt_kg": low, "high_tnt_kg": high}
    return {**sizes, "range_km": range_km, "relation": name}


def _estimate_lanl_kg(peak_pa: float, range_km: float) -> float:
    """Solve log10 P = 3.37 + 0.68 log10 W - 1.36 log10 R, in Pa, kt and km, without wind."""
    return float(1e6 * (peak_pa * range_km**1.36 / 10**3.37) ** (1 / 0.68))


def _estimate_kinney_graham_kg(peak_pa: float, range_km: float) -> float:
    """Solve P / ambient = 0.827 W^(1/3) / R, in kg and m; ground reflection doubles W.

    This is the far-field limit of Kinney and Graham (1985), Explosive Shocks in Air.
    """
    return (peak_pa / AMBIENT_PRESSURE_PA * range_km * 1e3 / 0.827) ** 3 / 2
