"""Plots as data: an application describes them, and the web page draws them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vedette_edge.events import Event, parse_iso_time
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Chunk, Floats

MAX_RAW_CHANNELS = 32


@dataclass(frozen=True)
class View:
    """The input of `Application.plots`: a sensor's last minutes, or the context of one event."""

    signal: Chunk | None  # raw, with all the source's channels; gaps are jumps in its times
    events: Sequence[Event] = ()  # of this sensor, oldest first, including readings and open events
    event: Event | None = None  # the event to plot, or None for the live view
    manifest: Manifest | None = None  # of the active model
    options: Mapping[str, Any] = field(default_factory=dict)  # the application's config table


@dataclass(frozen=True)
class Span:
    """A shaded interval of the x axis."""

    start: float
    end: float
    name: str = ""


@dataclass(frozen=True, eq=False)
class Lines:
    """Curves of any length. They break at NaN, and where `x` jumps."""

    title: str
    x: Floats  # ascending
    series: Mapping[str, Floats]
    unit: str | None = None
    x_unit: str | None = None  # None for POSIX seconds
    limits: Mapping[str, float] = field(default_factory=dict)  # horizontal lines, by name
    spans: Sequence[Span] = ()
    lanes: bool = False  # stack the curves vertically, each with its own y scale


@dataclass(frozen=True, eq=False)
class HeatMap:
    title: str
    values: Floats  # shape (y, x), both ascending; NaN is left blank
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    colour_range: tuple[float, float]
    unit: str | None = None
    x_unit: str | None = None  # None for POSIX seconds
    y_unit: str | None = None


@dataclass(frozen=True)
class Ray:
    azimuth_deg: float  # clockwise from north
    radius: float
    name: str = ""


@dataclass(frozen=True)
class Polar:
    title: str
    rays: Sequence[Ray]  # the last one is highlighted
    max_radius: float
    unit: str | None = None


@dataclass(frozen=True)
class Image:
    title: str
    png: bytes


Plot = Lines | HeatMap | Polar | Image


def create_raw_plots(view: View) -> Iterator[Plot]:
    """Plot up to MAX_RAW_CHANNELS unprocessed channels."""
    if (signal := view.signal) is not None:
        channels = signal.spec.channels
        series = dict(zip(channels[:MAX_RAW_CHANNELS], signal.samples.T, strict=False))
        title = "Raw signal"
        if len(channels) > MAX_RAW_CHANNELS:
            title += f", first {len(series)} of {len(channels)}"
        spans = [get_event_span(view.event, float(signal.times_s[-1]))] if view.event else []
        has_lanes = len(series) > 1
        yield Lines(title, signal.times_s, series, signal.spec.unit, spans=spans, lanes=has_lanes)


def get_event_span(event: Event, now_s: float) -> Span:
    end = event.get("end") or event["time"]
    end_s = now_s if event.get("ongoing") else parse_iso_time(end)
    name = event.get("user_label") or event.get("label") or event["kind"]
    return Span(parse_iso_time(event["time"]), end_s, name)
