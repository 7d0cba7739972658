"""Profiles: the layout of a radar picture, and the reflectivity of its colours."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_hw.util.config import read_settings, read_toml
from vedette_hw.util.paths import InputFile, map_paths

MAX_TEXT_PX = (2000, 200)

_Pixel = Annotated[int, Meta(ge=-100_000, le=100_000)]
_Colour = Annotated[str, Meta(pattern="^#?[0-9a-fA-F]{6}$")]
PixelBox = tuple[_Pixel, _Pixel, _Pixel, _Pixel]  # left, top, right, bottom

_CINRAD_COLOURS = (
    *("0000f6", "01a0f6", "00ecec", "01ff00", "00c800", "019000", "ffff00", "e7c000"),
    *("ff9000", "ff0000", "d60000", "c00000", "ff00f0", "780084", "ad90f0"),
)
_WEB_PANEL_PX = 160


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    size: tuple[_Pixel, _Pixel]
    plot: PixelBox  # bounds the circle of full range, with the radar at the centre and north up
    colours: Annotated[tuple[_Colour, ...], Meta(min_length=2, max_length=256)]
    # The lower bound of each colour, or only the first and the last if the steps are equal.
    dbz: Annotated[tuple[Annotated[float, Meta(ge=-100, le=100)], ...], Meta(min_length=2)]
    range_km: Annotated[float, Meta(ge=1, le=1000)] | None = None
    range_text: PixelBox | None = None
    elevation_text: PixelBox | None = None
    colour_bar: PixelBox | None = None
    gates: Annotated[int, Meta(ge=16, le=4000)] | None = None
    map_file: InputFile | None = None  # the same picture with no echo

    def __post_init__(self) -> None:
        if self.range_km is None and self.range_text is None:
            raise ValueError("give range_km, or range_text where the picture prints it")
        if len(self.dbz) not in (2, len(self.colours)) or min(np.diff(self.dbz)) <= 0:
            raise ValueError("dbz must rise, with one number for each colour or only two")
        if len({colour.lstrip("#").lower() for colour in self.colours}) < len(self.colours):
            raise ValueError("colours must all differ")
        width, height = self.size
        left, top, right, bottom = self.plot
        if not (max(left, 0) < min(right, width) and max(top, 0) < min(bottom, height)):
            raise ValueError("plot must be [left, top, right, bottom], and overlap the picture")
        for name in ("range_text", "elevation_text", "colour_bar"):
            left, top, right, bottom = getattr(self, name) or (0, 0, 1, 1)
            if not (0 <= left < right <= width and 0 <= top < bottom <= height):
                raise ValueError(f"{name} must be [left, top, right, bottom], inside the picture")
            is_large = right - left > MAX_TEXT_PX[0] or bottom - top > MAX_TEXT_PX[1]
            if is_large and name.endswith("text"):
                raise ValueError(f"{name} must hold one line, of at most {MAX_TEXT_PX} pixels")

    def compute_midpoints_dbz(self) -> Floats:
        """Return the reflectivity of each colour: the midpoint of its interval."""
        starts = np.array(self.dbz)
        if len(starts) < len(self.colours):
            starts = np.linspace(starts[0], starts[-1], len(self.colours))
        steps = np.diff(starts)
        midpoints: Floats = starts + np.append(steps, steps[-1]) / 2
        return midpoints


class ProfileSet:
    """The user's profile or, if that has no `plot`, the built-in ones with the user's overrides."""

    def __init__(self, radar_table: Mapping[str, Any]) -> None:
        path = radar_table.get("profile_file")
        self._source_name = f"the profile {path}" if path else "[radar.picture]"
        tables = [_read_profile_file(Path(path)) if path else {}, radar_table.get("picture") or {}]
        self._overrides = {
            key.lower().replace("-", "_"): value for table in tables for key, value in table.items()
        }
        self.user_profile = self._build_profile({}) if "plot" in self._overrides else None

    def iter_builtin_profiles(self, width: int, height: int) -> Iterator[Profile]:
        """Yield the profiles that fit the size. The caller still has to check the colour bar."""
        scale = {"size": (width, height), "colours": _CINRAD_COLOURS, "dbz": (0, 70), "gates": 230}
        return (
            self._build_profile(scale | layout) for layout in _iter_builtin_layouts(width, height)
        )

    def _build_profile(self, defaults: dict[str, Any]) -> Profile:
        return read_settings(defaults | self._overrides, Profile, self._source_name)


def _iter_builtin_layouts(width: int, height: int) -> Iterator[dict[str, PixelBox]]:
    if width == height + _WEB_PANEL_PX and height >= 400:  # China's public web pictures
        yield {
            "plot": (0, 0, height, height),
            "range_text": (height + 67, 80, height + 150, 99),
            "colour_bar": (height + 8, height - 260, height + 22, height - 20),
        }
    # Early PyCINRAD versions cropped the picture to its text and cross-section, so the size varies.
    if 3150 <= width < 3500 and height >= 2700:
        yield {
            "plot": (7, 7, 2697, 2697),
            "range_text": (2765, 60, 3150, 112),
            "elevation_text": (2765, 354, 3150, 408),
            "colour_bar": (2840, 1441, 2860, 2662),
        }
    if (width, height) == (3500, 2800):
        yield {
            "plot": (0, 0, 2800, 2800),
            "range_text": (2895, 64, 3400, 124),
            "elevation_text": (2895, 418, 3400, 474),
            "colour_bar": (2965, 1570, 2985, 2630),
        }


def _read_profile_file(path: Path) -> dict[str, Any]:
    table = read_toml(path, "profile")
    if not table:
        raise InputError(f"The profile {path} is empty: see docs/radar-pictures.md for its keys.")
    return map_paths(table, Profile, lambda name, _: str(path.parent / Path(name).expanduser()))
