"""One plane wave in one window of one band."""

import math
from dataclasses import dataclass

from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.geometry import Indices, to_bearing_deg

BEARING_TOLERANCE_DEG = 8.0  # the atmosphere deflects a source's bearing by up to this
ON_NOVELTY = 2.0


@dataclass(frozen=True, eq=False)
class PlaneWaveEstimate:
    band: Band
    start_s: float
    end_s: float
    slowness: complex  # east + 1j * north in s/m, towards the source
    across_error: float  # relative, perpendicular to the slowness: the bearing error in radians
    along_error: float  # relative, parallel to the slowness
    f_statistic: float
    power: float  # of the wave alone, as a mean square in the source's unit
    novelty: float  # the ratio to the background in its direction
    is_significant: bool  # enough to start a track; otherwise it can only continue one
    elements: Indices

    @property
    def bearing_deg(self) -> float:
        return to_bearing_deg(self.slowness.real, self.slowness.imag)

    @property
    def is_novel(self) -> bool:
        """Three elements need twice the novelty, because any three delays fit some plane wave."""
        return self.is_significant and self.novelty >= ON_NOVELTY * (1 + (len(self.elements) == 3))

    @property
    def tolerance_deg(self) -> float:
        return BEARING_TOLERANCE_DEG + 2 * math.degrees(self.across_error)
