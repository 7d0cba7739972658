"""Read the elevation and the range printed on a picture. An ambiguous reading gives None."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vedette_edge.application import Predict
from vedette_edge.apps.radar.ocr.glyphs import CLASSES, JOINED, OTHER, Ink, normalize_glyph
from vedette_edge.apps.radar.ocr.segmentation import Component, extract_ink, segment_characters
from vedette_hw.radar.sweep import Sweep
from vedette_hw.signal import Floats

# Thin strokes break at a high threshold, and adjacent characters merge at a low one.
_INK_LEVELS = (0.3, 0.45, 0.6)
_FAINT_LEVEL = 0.25
_MIN_SCORE = 0.8
_MIN_DIGIT_PX = 7
# The decimal point is required, so that "1.5" with an undetected point is not read as 15.
_ELEVATION = re.compile(r"-?(?:0|[1-9]\d?)\.\d{1,3}")
_RANGE = re.compile(r"[1-9]\d{1,2}(?:\.\d{1,2})?")
_ELEVATION_RANGE_DEG = (-5.0, 90.0)
_UNREADABLE_RANGE_REASON = (
    "The range printed on the picture is unreadable: set range_km under [radar.picture]."
)


def read_captions(sweep: Sweep, predict: Predict) -> Sweep:
    """Return `sweep` with the elevation and the gate length that its text crops give."""
    if sweep.elevation_text is not None:
        sweep = replace(sweep, elevation_deg=read_elevation(sweep.elevation_text, predict))
    if sweep.range_text is None:
        return sweep
    range_km = _read_number(sweep.range_text, _RANGE, predict)
    if range_km is None:
        return replace(sweep, unusable=_UNREADABLE_RANGE_REASON)
    return replace(sweep, gate_m=1000 * range_km / sweep.dbz.shape[1], range_text=None)


def read_elevation(text: NDArray[np.uint8], predict: Predict) -> float | None:
    """Read a line such as "Elev: 0.57deg", in grey or in colour."""
    degrees = _read_number(text, _ELEVATION, predict)
    min_deg, max_deg = _ELEVATION_RANGE_DEG
    return degrees if degrees is not None and min_deg <= degrees <= max_deg else None


def _read_number(
    text: NDArray[np.uint8], pattern: re.Pattern[str], predict: Predict
) -> float | None:
    """At least two of the ink levels must give the number, and none may give a different one."""
    ink = extract_ink(text)
    readings = [
        number
        for level in _INK_LEVELS
        if (number := _read_number_at_level(ink, level, pattern, predict))
    ]
    return float(readings[0]) if len(readings) >= 2 and len(set(readings)) == 1 else None


def _read_number_at_level(
    ink: Ink, level: float, pattern: re.Pattern[str], predict: Predict
) -> str | None:
    components = segment_characters(ink, level)
    if not components:
        return None
    scores = predict(
        np.stack([normalize_glyph(component.crop_ink(ink, level)) for component in components])
    )
    line = "".join(map(_decode_character, scores))
    characters, spans = list(zip(line, components, strict=True)), []
    for run in re.finditer(r"-?\d+(?:\.\d+)?", line):
        start, stop = run.span()
        stop -= stop - start > 1 and _is_degree_sign(components[stop - 1], components[stop - 2])
        if pattern.fullmatch(line[start:stop]):
            spans.append((start, stop))
    # With a second number, even a partly read one, it is unclear which is meant.
    if len(spans) != 1 or len(re.findall(r"\.\d|\d\.\?", line)) > 1:
        return None
    start, stop = spans[0]
    return line[start:stop] if _is_complete_number(characters, start, stop, ink) else None


def _decode_character(scores: Floats) -> str:
    """Punctuation and digit-or-letter need a lower score, since the layout check confirms them."""
    character, best = CLASSES[scores.argmax()], scores.max()
    if character in ".-":
        return character if best > 0.5 else JOINED
    as_letter = scores[CLASSES.index(OTHER)] if character.isdigit() and best > 0.5 else 0
    return character if best + as_letter >= _MIN_SCORE else JOINED


def _is_degree_sign(component: Component, digit: Component) -> bool:
    return (
        component.bottom < digit.bottom - 0.3 * digit.height
        and component.width < 0.7 * digit.height
    )


def _is_complete_number(
    characters: list[tuple[str, Component]], start: int, stop: int, ink: Ink
) -> bool:
    """Check the alignment and spacing of `characters[start:stop]`, and that none is missing."""
    number = characters[start:stop]
    digit = next(component for character, component in number if character.isdigit())
    first, last, height = number[0][1], number[-1][1], digit.height
    is_cropped = min(first.left, digit.top) == 0 or last.right == ink.shape[1]
    if is_cropped or digit.bottom == len(ink) or height < _MIN_DIGIT_PX:
        return False
    if not all(_is_aligned(character, component, digit) for character, component in number):
        return False
    for (character, component), (next_character, following) in pairwise(number):
        pitch = (following.left + following.right - component.left - component.right) / 2
        if pitch > (1.2 if (character + next_character).isdigit() else 1.5) * height:
            return False
    clear_from = max(0, first.left - height)
    for character, component in characters[max(0, start - 1) : start]:
        clear_from = max(clear_from, component.right + 1)
        is_near = first.left - component.right < 0.8 * height
        could_be_part = not 0.25 * height < component.height < 0.85 * height  # unlike ":" and "="
        is_spaced = first.left - component.right > 0.4 * height
        if is_near and (character != OTHER or (could_be_part and not is_spaced)):
            return False
    for character, component in characters[stop : stop + 1]:
        is_near = component.left - last.right < 0.6 * height
        if is_near and character != OTHER and not _is_degree_sign(component, digit):
            return False
    # A thin minus sign may be too faint to be segmented.
    before = ink[digit.top : digit.bottom, clear_from : max(0, first.left - 1)]
    return not (before >= _FAINT_LEVEL).any()


def _is_aligned(character: str, component: Component, digit: Component) -> bool:
    top, bottom = ((edge - digit.top) / digit.height for edge in (component.top, component.bottom))
    if character == ".":
        return top > 0.6 and bottom > 0.85 and component.width < 0.5 * digit.height
    if character == "-":
        return top > 0.25 and bottom < 0.85
    if character == "7" and component.width < 0.5 * digit.height:  # more likely a 1 with a serif
        return False
    return abs(top) < 0.15 and abs(bottom - 1) < 0.15 and component.width < 1.05 * digit.height
