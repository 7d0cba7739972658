"""The `[radar]` table of a config."""

from typing import Annotated, Any

import msgspec

from vedette_hw.radar.pictures.profile import Profile
from vedette_hw.util.paths import InputFile, OutputDirectory, declare_schema

NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    min_dbz: Annotated[float, msgspec.Meta(ge=5, le=80)] = 10.0
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None  # default: the model's
    max_elevation_deg: Annotated[float, msgspec.Meta(ge=-10, le=90)] | None = None
    grid: Annotated[int, msgspec.Meta(ge=3, le=24)] = 3  # for a model of `--arch regions`

    masks_dir: OutputDirectory | None = None
    pictures_dir: OutputDirectory | None = None
    cleaned_dir: OutputDirectory | None = None

    alarm_area_km2: NonNegative | None = None
    alarm_beyond_km: NonNegative = 0.0
    alarm_pause_s: NonNegative = 900.0

    # Used by the picture reader and the screen source.
    profile_file: InputFile | None = None
    picture: Annotated[dict[str, Any], declare_schema(Profile)] | None = None
