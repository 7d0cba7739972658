"""The `[infrasound]` table of a config."""

import math
from typing import Annotated

import msgspec

Bearing = Annotated[float, msgspec.Meta(ge=0, le=360)]
Sector = tuple[Bearing, Bearing]  # clockwise from the first to the second
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
RangeKm = Annotated[float, msgspec.Meta(ge=0.05, le=20_000)]
Decibels = Annotated[float, msgspec.Meta(ge=0, le=250)]

REFERENCE_PA = 20e-6  # 0 dB
HIGH_PASS_CHOICES_HZ = (0.1, 2.0, 6.0)  # the lower band edges for which airblast limits are stated


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """Raises an alarm for every exceedance, or every detection, that meets all its conditions."""

    name: str | None = None
    label: str | list[str] | None = None
    min_peak_pa: NonNegative | None = None
    min_peak_db: Decibels | None = None
    min_peak_counts: NonNegative | None = None
    bearing_deg: Sector | None = None
    min_duration_s: NonNegative = 0.0
    high_pass_hz: float = HIGH_PASS_CHOICES_HZ[0]

    def __post_init__(self) -> None:
        if self.high_pass_hz not in HIGH_PASS_CHOICES_HZ:
            raise ValueError(f"high_pass_hz must be 0.1, 2 or 6, not {self.high_pass_hz:g}")
        if self.high_pass_hz != HIGH_PASS_CHOICES_HZ[0] and not self.is_amplitude_only:
            raise ValueError(
                f"high_pass_hz = {self.high_pass_hz:g} needs a rule with an amplitude limit and "
                "no label, bearing_deg or min_duration_s"
            )

    @property
    def limit_pa(self) -> float | None:
        """The higher of `min_peak_pa` and `min_peak_db`."""
        if self.min_peak_db is None:
            return self.min_peak_pa
        return max(self.min_peak_pa or 0.0, REFERENCE_PA * math.pow(10, self.min_peak_db / 20))

    @property
    def min_peak(self) -> float:
        """The amplitude limit in the rule's own unit, or 0."""
        return self.limit_pa or self.min_peak_counts or 0.0

    @property
    def is_amplitude_only(self) -> bool:
        return self.min_peak > 0 and not (self.labels or self.bearing_deg or self.min_duration_s)

    @property
    def labels(self) -> list[str]:
        labels = [self.label] if isinstance(self.label, str) else self.label or []
        return [label.casefold() for label in labels]


class SectorRange(msgspec.Struct, frozen=True, kw_only=True):
    bearing_deg: Sector
    range_km: RangeKm


class Options(msgspec.Struct, frozen=True, kw_only=True):
    alarms: tuple[Rule, ...] = ()
    range_km: RangeKm | None = None  # to an explosion in none of the `ranges`
    ranges: tuple[SectorRange, ...] = ()
    # Elements within this distance of one another must agree on an amplitude.
    compact_aperture_m: NonNegative = 400.0

    def get_range_km(self, bearing_deg: float | None) -> float | None:
        matches = (
            sector for sector in self.ranges if is_in_sector(bearing_deg, sector.bearing_deg)
        )
        return next((sector.range_km for sector in matches), self.range_km)


def is_in_sector(bearing_deg: float | None, sector: Sector) -> bool:
    first, last = sector
    width_deg = 360 if last - first == 360 else (last - first) % 360
    return bearing_deg is not None and (bearing_deg - first) % 360 <= width_deg
