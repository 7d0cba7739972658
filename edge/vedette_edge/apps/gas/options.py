"""The `[gas]` table of a config."""

from typing import Annotated, Literal

import msgspec

from vedette_edge.apps.gas.settings import Circuit, Positive
from vedette_edge.apps.gas.units import Unit

AverageSeconds = Annotated[float, msgspec.Meta(ge=1, le=31 * 86_400)]


class LimitOptions(msgspec.Struct, frozen=True, kw_only=True):
    levels: Annotated[dict[str, Positive], msgspec.Meta(min_length=1)]  # name -> threshold
    unit: Unit | None = None  # None means the target's unit
    average_s: AverageSeconds = 60.0


class GasOptions(msgspec.Struct, frozen=True, kw_only=True):
    # None means "paper" for a formaldehyde target, and no limits for any other.
    preset: Literal["paper", "gbt18883", "who", "none"] | None = None
    limits: dict[str, LimitOptions] = {}  # by target
    watch: tuple[str, ...] = ()  # classes that raise an alarm
    hysteresis: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.1
    warm_up_s: Annotated[float, msgspec.Meta(ge=0, lt=1e12)] | None = None
    track_baseline: bool = True
    circuit: Circuit | None = None
