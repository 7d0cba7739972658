"""The absorbance of a shot on a common frequency grid, within its usable band."""

from dataclasses import dataclass

import numpy as np

from vedette_hw.signal import Floats

STEP_THZ = 0.00625
GRID_THZ: Floats = np.arange(640, dtype=np.float64) * STEP_THZ
BIN_THZ: list[float] = GRID_THZ.round(3).tolist()  # rounded for events
MIN_POINTS = 32
FIRST_BIN = 32  # 0.2 THz: below it a beam is wider than most samples


class UnusableShotError(Exception):
    """The shot cannot be classified. The message becomes the event's `reason`."""

    def __init__(self, reason: str, snr_db: float | None = None) -> None:
        super().__init__(reason)
        self.snr_db = snr_db


@dataclass(eq=False, slots=True)
class Spectrum:
    first_bin: int  # index into GRID_THZ
    absorbance: Floats  # -2 ln |sample / reference|, or an absorption spectrum in any unit
    snr_db: float = 0.0
    # Only for a trace: the sample's phase lag, and the noise of the absorbance.
    lag_rad: Floats | None = None
    noise: Floats | None = None

    @property
    def end_bin(self) -> int:
        return self.first_bin + len(self.absorbance)

    @property
    def frequency_thz(self) -> Floats:
        return GRID_THZ[self.first_bin : self.end_bin]

    @property
    def band_thz(self) -> list[float]:
        return [BIN_THZ[self.first_bin], BIN_THZ[self.end_bin - 1]]

    def crop_band(self, first_bin: int, end_bin: int) -> Spectrum:
        band = slice(max(first_bin - self.first_bin, 0), max(end_bin - self.first_bin, 0))
        return Spectrum(
            max(first_bin, self.first_bin),
            self.absorbance[band],
            self.snr_db,
            None if self.lag_rad is None else self.lag_rad[band],
            None if self.noise is None else self.noise[band],
        )
