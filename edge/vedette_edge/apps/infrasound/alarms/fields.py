"""The amplitude fields and phrases that alarms, detections and rule descriptions share."""

import math

from vedette_edge.apps.infrasound.options import REFERENCE_PA


def round_significant(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")


def create_peak_fields(peak: float, in_pascals: bool) -> dict[str, float | None]:
    peak = round_significant(peak)
    return {
        "peak_pa": peak if in_pascals else None,
        "peak_db": round(_to_decibels(peak), 2) if in_pascals and peak > 0 else None,
        "peak_counts": None if in_pascals else peak,
    }


def format_amplitude(amplitude: float, in_pascals: bool) -> str:
    number = f"{round_significant(amplitude, 3):.9g}"  # 12300, not 1.23e+04
    if not in_pascals:
        return f"{number} counts"
    return f"{number} Pa ({_to_decibels(amplitude):.1f} dB)" if amplitude > 0 else "0 Pa"


def _to_decibels(pressure_pa: float) -> float:
    return 20 * math.log10(pressure_pa / REFERENCE_PA)
