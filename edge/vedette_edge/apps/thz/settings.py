"""The `settings` in the manifest of a THz bundle."""

from typing import Annotated, Literal

import msgspec

from vedette_edge.apps.thz.spectrum import FIRST_BIN, GRID_THZ

FIXED_BIN_COUNT = 256

Bin = Annotated[int, msgspec.Meta(ge=FIRST_BIN, le=len(GRID_THZ))]
InputForm = Literal["shape", "plain", "column", "sequence", "image"]


class Stages(msgspec.Struct, frozen=True, kw_only=True):
    form: InputForm = "shape"  # of the model's input
    first_bin: Bin = FIRST_BIN
    end_bin: Bin
    smooth: bool = True
    optics: bool = False  # the inputs include the index and loss of the fitted slab


class Pattern(msgspec.Struct, frozen=True, kw_only=True):
    """One typical spectrum of a substance: the mean of similar shots."""

    first_bin: Bin
    absorbance: list[float]
    lag_rad: list[float] | None = None


class Substance(msgspec.Struct, frozen=True, kw_only=True):
    patterns: Annotated[list[Pattern], msgspec.Meta(min_length=1)]
    from_traces: bool
    peaks_thz: list[float]  # those that are repeatable between shots
    # The thresholds of the two criteria of `Policy`.
    min_log_odds: float = msgspec.field(default=0.0, name="least_log_odds")
    min_match: float = msgspec.field(default=0.0, name="least_match")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    stages: Stages
    library: dict[str, Substance]
