"""The `[thz]` table of a config."""

from typing import Annotated

import msgspec

from vedette_edge.apps.thz.optics import MAX_THICKNESS_MM, MIN_THICKNESS_MM
from vedette_hw.util.paths import InputFile

Thickness = Annotated[float, msgspec.Meta(ge=MIN_THICKNESS_MM, le=MAX_THICKNESS_MM)]


class ThzOptions(msgspec.Struct, frozen=True, kw_only=True):
    reference_file: InputFile | None = None
    thickness_mm: Thickness | None = None
    watch: tuple[str, ...] = ()
