"""Convert the pixels of a radar picture to a sweep in polar coordinates."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.radar.pictures.decoding import Picture, Pixels, read_frames
from vedette_hw.radar.pictures.profile import PixelBox, Profile, ProfileSet
from vedette_hw.radar.sweep import PICTURE, Sweep

type Steps = NDArray[np.int16]  # indices into the colour scale, _BACKGROUND or _OCCLUDED
type Indices = NDArray[np.intp]

_BACKGROUND = -1  # no echo
_OCCLUDED = -2  # a map line or label, which may hide echo
_RAY_COUNT = 360
_AZIMUTHS_DEG = (np.arange(_RAY_COUNT) + 0.5) * 360 / _RAY_COUNT
_DEFAULT_GATE_COUNT = 250
_PLACEHOLDER_GATE_M = 1000.0
_RGB_TOLERANCE = 45  # Euclidean: above JPEG error, and half the distance to the nearest map colour
_QUANTIZED_COLOURS = np.indices((32, 32, 32)).reshape(3, -1).T * 8 + 4  # 5 bits per channel


def convert_picture(picture: Picture, profiles: ProfileSet, name: str, time_s: float) -> Sweep:
    """`name` is used in errors. Printed numbers are cropped, and left to the digit network."""
    profile = _select_profile(picture, profiles, name)
    left, top, right, bottom = profile.plot
    radius_px = min(right - left, bottom - top) // 2
    gates = profile.gates or max(1, min(radius_px, _DEFAULT_GATE_COUNT))
    plot, coordinates = _PlotSampler(picture, profile), _compute_gate_pixels(profile.plot, gates)
    steps = plot.sample_steps(coordinates)
    is_occluded = steps == _OCCLUDED
    steps[is_occluded] = plot.fill_occluded(
        coordinates[:, is_occluded], min(max(4, radius_px // 80), 24)
    )
    dbz = np.append(profile.compute_midpoints_dbz(), np.nan).astype(np.float32)[steps]
    return Sweep(
        dbz=dbz.reshape(_RAY_COUNT, gates),
        azimuths_deg=_AZIMUTHS_DEG.copy(),
        gate_m=profile.range_km * 1000 / gates if profile.range_km else _PLACEHOLDER_GATE_M,
        time_s=time_s,
        elevation_deg=None,
        elevation_text=_crop_text(picture, profile.elevation_text),
        range_text=None if profile.range_km else _crop_text(picture, profile.range_text),
        quantity=PICTURE,
    )


@lru_cache(maxsize=4)
def _compute_gate_pixels(plot: PixelBox, gates: int) -> Indices:
    """Return the row and the column of each gate's pixel."""
    left, top, right, bottom = plot
    angles, radius_fractions = np.radians(_AZIMUTHS_DEG), (np.arange(gates) + 0.5) / gates
    columns = left + (right - left) / 2 * (1 + np.outer(np.sin(angles), radius_fractions))
    rows = top + (bottom - top) / 2 * (1 - np.outer(np.cos(angles), radius_fractions))
    coordinates: Indices = np.floor([rows.ravel(), columns.ravel()]).astype(np.intp)
    return coordinates


class _PlotSampler:
    def __init__(self, picture: Picture, profile: Profile) -> None:
        self._height, self._width, *channels = picture.pixels.shape
        self._picture, self._pixels = picture, picture.pixels.reshape(-1, *channels)
        self._step_table = _build_step_table(profile.colours).copy()
        self._map_steps = _load_map_steps(profile) if profile.map_file else None
        left, top, right, bottom = profile.plot
        side_px = min(
            min(right, self._width) - max(left, 0), min(bottom, self._height) - max(top, 0)
        )
        area = picture.crop_rgb(profile.plot, stride=max(1, side_px // 100))
        counts = np.bincount(_quantize_colours(area).ravel(), minlength=len(_QUANTIZED_COLOURS))
        is_other = self._step_table == _OCCLUDED
        background = _QUANTIZED_COLOURS[np.argmax(counts * is_other)]
        is_similar = _compute_squared_distances(background) < (_RGB_TOLERANCE / 2) ** 2
        self._step_table[is_other & is_similar] = _BACKGROUND

    def sample_steps(self, coordinates: Indices) -> Steps:
        rows, columns = coordinates
        inside = (rows >= 0) & (rows < self._height) & (columns >= 0) & (columns < self._width)
        indices = rows * self._width + columns
        pixels = self._pixels.take(indices, axis=0, mode="clip")
        steps: Steps = self._step_table.take(_quantize_colours(self._picture.to_rgb(pixels)))
        if self._map_steps is not None:
            steps[steps == self._map_steps.take(indices, mode="clip")] = _OCCLUDED
        steps[~inside] = _BACKGROUND
        return steps

    def fill_occluded(self, coordinates: Indices, max_distance_px: int) -> Steps:
        """Interpolate across map lines that have echo on both sides, or they would add texture."""
        steps = np.full(coordinates.shape[1], _BACKGROUND, np.int16)
        min_span = np.full(coordinates.shape[1], np.inf)
        for direction in np.array([[0, 1], [1, 0], [1, 1], [1, -1]]):
            ahead, ahead_px = self._find_visible_pixel(coordinates, direction, max_distance_px)
            has_echo_ahead = np.flatnonzero(ahead >= 0)
            behind, behind_px = self._find_visible_pixel(
                coordinates[:, has_echo_ahead], -direction, max_distance_px
            )
            span = (ahead_px[has_echo_ahead] + behind_px) * np.hypot(*direction)
            is_narrower = (behind >= 0) & (span < min_span[has_echo_ahead])
            steps[has_echo_ahead[is_narrower]] = np.where(
                ahead_px[has_echo_ahead] <= behind_px, ahead[has_echo_ahead], behind
            )[is_narrower]
            min_span[has_echo_ahead[is_narrower]] = span[is_narrower]
        return steps

    def _find_visible_pixel(
        self, coordinates: Indices, direction: Indices, max_distance_px: int
    ) -> tuple[Steps, Indices]:
        """Return the step and the distance of the first pixel that is not occluded."""
        steps = np.full(coordinates.shape[1], _OCCLUDED, np.int16)
        distances = np.zeros(coordinates.shape[1], np.intp)
        pending = np.arange(coordinates.shape[1])
        for distance in range(1, max_distance_px + 1):
            if not len(pending):
                break
            steps[pending] = self.sample_steps(
                coordinates.take(pending, 1) + distance * direction[:, None]
            )
            distances[pending] = distance
            pending = pending[steps[pending] == _OCCLUDED]
        return steps, distances


@lru_cache(maxsize=2)
def _load_map_steps(profile: Profile) -> Steps:
    """Return the step that each pixel of the echo-free map would be read as."""
    path = Path(str(profile.map_file))
    try:
        picture = next(read_frames(path)).picture
    except OSError as error:
        raise InputError(
            f"The map {path} cannot be read ({error.strerror}): check map_file."
        ) from error
    if picture.pixels.shape[1::-1] != profile.size:
        raise InputError(
            f"The map {path} is not {profile.size[0]} x {profile.size[1]} pixels: "
            "give a picture like the others, with no echo."
        )
    colour_indices = _quantize_colours(picture.to_rgb(picture.pixels))
    steps: Steps = _build_step_table(profile.colours).take(colour_indices.ravel())
    return steps


def _select_profile(picture: Picture, profiles: ProfileSet, name: str) -> Profile:
    height, width = picture.pixels.shape[:2]
    if user_profile := profiles.user_profile:
        if user_profile.size != (width, height):
            raise InputError(
                f"{name} is {width} x {height} pixels, but the profile is for "
                f"{user_profile.size[0]} x {user_profile.size[1]}: write a profile for this size."
            )
        if not _has_colour_bar(picture, user_profile):
            raise InputError(
                f"{name} does not show the profile's colours in its colour_bar: "
                "show reflectivity with nothing over it, or correct the profile."
            )
        return user_profile
    for profile in profiles.iter_builtin_profiles(width, height):
        if _has_colour_bar(picture, profile):
            return profile
    raise InputError(
        f"{name} has no layout that is known: under [radar.picture] in a config, write "
        f"size = [{width}, {height}], plot = [left, top, right, bottom] round the full circle, "
        'range_km, colours = ["0000f6", ...] from weak to strong, and dbz = [first, last], '
        "as docs/radar-pictures.md shows."
    )


def _has_colour_bar(picture: Picture, profile: Profile) -> bool:
    if not profile.colour_bar:
        return True
    shown = _QUANTIZED_COLOURS[np.unique(_quantize_colours(picture.crop_rgb(profile.colour_bar)))]
    return all(
        _compute_squared_distances(_parse_colour(colour), shown).min() < _RGB_TOLERANCE**2
        for colour in profile.colours
    )


@lru_cache(maxsize=4)
def _build_step_table(colours: tuple[str, ...]) -> Steps:
    steps = np.full(len(_QUANTIZED_COLOURS), _OCCLUDED, np.int16)
    nearest = np.full(len(_QUANTIZED_COLOURS), _RGB_TOLERANCE**2)
    for step, colour in enumerate(colours):
        distances_squared = _compute_squared_distances(_parse_colour(colour))
        steps[distances_squared < nearest] = step
        nearest = np.minimum(nearest, distances_squared)
    return steps


def _parse_colour(colour: str) -> Pixels:
    return np.frombuffer(bytes.fromhex(colour.lstrip("#")), np.uint8)


def _compute_squared_distances(
    rgb: NDArray[Any], colours: NDArray[Any] = _QUANTIZED_COLOURS
) -> Indices:
    offsets = colours - rgb
    distances_squared: Indices = np.einsum("ij,ij->i", offsets, offsets)
    return distances_squared


def _quantize_colours(pixels: Pixels) -> NDArray[Any]:
    coarse = (pixels >> 3).astype(np.uint16)
    colour_indices: NDArray[Any] = coarse[..., 0] << 10 | coarse[..., 1] << 5 | coarse[..., 2]
    return colour_indices


def _crop_text(picture: Picture, box: PixelBox | None) -> Pixels | None:
    return picture.crop_rgb(box).copy() if box else None
