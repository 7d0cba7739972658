"""Segment a line of printed text into characters by connected components."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.radar.ocr.glyphs import Ink

_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11], np.float32)  # of red, green and blue
_MIN_CONTRAST = 40  # of 255
_MAX_RUNS = 10_000
_MAX_COMPONENTS = 100
_ADJACENT_LINE_FRACTION = 0.25  # of the box's height, by which adjacent lines may intrude

Run = tuple[int, int, int]  # row, first column, column after the last


@dataclass(frozen=True, eq=False)
class Component:
    left: int
    top: int
    right: int
    bottom: int
    runs: list[Run]

    @classmethod
    def from_runs(cls, runs: list[Run]) -> Component:
        rows, starts, stops = zip(*runs, strict=True)
        return cls(min(starts), min(rows), max(stops), max(rows) + 1, runs)

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def crop_ink(self, ink: Ink, level: float) -> Ink:
        """Crop with anti-aliased edges, but without the strokes of an overlapping neighbour."""
        area = ink[self.top : self.bottom, self.left : self.right]
        keep = area < level
        for row, start, stop in self.runs:
            keep[row - self.top, start - self.left : stop - self.left] = True
        return area * keep


def extract_ink(text: NDArray[np.uint8]) -> Ink:
    """Return the normalized contrast to the background, in luma, which JPEG preserves best."""
    grey = text @ _LUMA_WEIGHTS if text.ndim == 3 else text.astype(np.float32)
    contrast = np.abs(grey - np.median(grey))
    ink: Ink = contrast / contrast.max() if contrast.max() >= _MIN_CONTRAST else 0 * contrast
    return ink


def segment_characters(ink: Ink, level: float) -> list[Component]:
    """Return the characters from left to right, or [] if there are too many for one line."""
    rows, columns = np.nonzero(np.diff(ink >= level, axis=1, prepend=False, append=False))
    if len(rows) > 2 * _MAX_RUNS:
        return []
    runs = zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True)
    components = [Component.from_runs(group) for group in _group_connected_runs(set(runs))]
    if len(components) > _MAX_COMPONENTS:
        return []
    height, characters = len(ink), list[Component]()
    for component in sorted(components, key=lambda component: (component.left, component.top)):
        is_of_another_line = component.top == 0 or component.bottom == height
        if is_of_another_line and component.height < _ADJACENT_LINE_FRACTION * height:
            continue
        if characters and _are_stacked(characters[-1], component):
            component = Component.from_runs(characters.pop().runs + component.runs)
        characters.append(component)
    return characters


def _are_stacked(first: Component, second: Component) -> bool:
    """Return True for the parts of one character, such as the dots of a colon."""
    return min(first.right, second.right) - second.left > 0.6 * min(first.width, second.width)


def _group_connected_runs(runs: set[Run]) -> list[list[Run]]:
    runs_by_row: dict[int, set[Run]] = {}
    for run in runs:
        runs_by_row.setdefault(run[0], set()).add(run)
    groups = []
    for in_row in runs_by_row.values():
        while in_row:
            group = [in_row.pop()]
            for row, start, stop in group:  # breadth-first: the list grows during the loop
                for adjacent_row in (
                    runs_by_row.get(row - 1, set()),
                    runs_by_row.get(row + 1, set()),
                ):
                    touching = [run for run in adjacent_row if run[1] <= stop and start <= run[2]]
                    adjacent_row.difference_update(touching)
                    group += touching
            groups.append(group)
    return groups
