"""The elements of a report. All text is plain, and is escaped on rendering."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

type Cell = str | float | None


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # the first cell names the row; None and NaN show as a dash
    shaded: bool = False  # shade each count by its fraction of the row's total


@dataclass(frozen=True)
class Figure:
    caption: str
    draw: Callable[[Any], object]  # receives matplotlib axes
    size_inches: tuple[float, float] = (4.4, 3.4)


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Table | Figure]  # a string is a paragraph
