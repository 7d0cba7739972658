"""Draw a plot as a PNG with Pillow, for receivers that cannot run the page's script."""

import io
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from vedette_edge.plots import HeatMap, Image, Lines, Plot, Polar
from vedette_edge.web.plot_serialization import downsample_min_max
from vedette_hw.signal import Floats

WIDTH_PX, HEIGHT_PX = 900, 500
MAX_LANES = 12

_LEFT_PX, _RIGHT_PX, _TOP_PX, _BOTTOM_PX = 90, WIDTH_PX - 40, 70, HEIGHT_PX - 60
_SCALE = 2  # supersampling, since Pillow does not antialias lines
_TEXT, _GRID, _SPAN, _LIMIT = "#1f2933", "#d9dee4", "#ffd98a", "#c62828"
_SERIES_COLOURS = ("#0b62b5", "#d9730d", "#2e8540", "#8e44ad", "#00838f", "#6d4c41")
_HEAT_COLOURS = np.array([(13, 8, 60), (120, 28, 109), (237, 105, 37), (252, 255, 164)])
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_MAX_TICKS = 7

type _Point = tuple[float, float]


@dataclass(frozen=True)
class _Axis:
    """A linear map from the values `low` to `high` onto pixels."""

    low: float
    high: float
    low_px: float
    high_px: float

    def to_pixels[Value: (float, Floats)](self, value: Value) -> Value:
        scale = (self.high_px - self.low_px) / ((self.high - self.low) or 1.0)
        return (value - self.low) * scale + self.low_px

    def list_ticks(self, is_time: bool = False) -> list[tuple[float, str]]:
        """Return the pixel position and the label of each tick."""
        if not (min_step := (self.high - self.low) / _MAX_TICKS) > 0:
            return []
        decade = 10.0 ** math.floor(math.log10(min_step))
        steps = [*(_TIME_STEPS_S if is_time else ()), *(decade * n for n in (1, 2, 5, 10))]
        step = next(step for step in steps if step >= min_step)
        indices = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [
            (self.to_pixels(float(index * step)), _format_tick(index * step, is_time))
            for index in indices
        ]


class _Canvas:
    """Coordinates are in pixels of the final image."""

    def __init__(self, title: str, unit: str | None) -> None:
        self.image = PIL.Image.new("RGB", (WIDTH_PX * _SCALE, HEIGHT_PX * _SCALE), "white")
        self._draw = ImageDraw.Draw(self.image)
        self.draw_text((_LEFT_PX, 22), f"{title} ({unit})" if unit else title, size_px=22)

    def draw_text(
        self, point: _Point, text: str, anchor: str = "lm", colour: str = _TEXT, size_px: int = 16
    ) -> float:
        """Return the text's width."""
        # Pillow's built-in font has no superscripts, accents or Greek letters.
        text = unicodedata.normalize("NFKD", " ".join(text[:100].split()))
        text = "".join(c for c in text.replace("μ", "u") if not unicodedata.combining(c))
        font = ImageFont.load_default(size_px * _SCALE)
        self._draw.text((point[0] * _SCALE, point[1] * _SCALE), text, colour, font, anchor)
        return font.getlength(text) / _SCALE

    def draw_line(
        self, points: Sequence[_Point] | Floats, colour: str, width_px: float = 1
    ) -> None:
        coordinates = (np.asarray(points) * _SCALE).ravel().tolist()
        if len(points) == 1:
            self._draw.circle(coordinates, width_px * _SCALE, colour)
        else:
            self._draw.line(coordinates, colour, round(width_px * _SCALE))

    def fill_columns(self, left_px: float, right_px: float, colour: str) -> None:
        corners = (left_px, _TOP_PX, right_px, _BOTTOM_PX)
        self._draw.rectangle([value * _SCALE for value in corners], colour)

    def draw_x_axis(self, axis: _Axis, unit: str | None) -> None:
        self.draw_line([(_LEFT_PX, _BOTTOM_PX), (_RIGHT_PX, _BOTTOM_PX)], _TEXT)
        for x_px, label in axis.list_ticks(is_time=unit is None):
            self.draw_line([(x_px, _BOTTOM_PX), (x_px, _BOTTOM_PX + 5)], _TEXT)
            self.draw_text((x_px, _BOTTOM_PX + 18), label, "mm")
        self.draw_text(((_LEFT_PX + _RIGHT_PX) / 2, HEIGHT_PX - 18), unit or "UTC", "mm")

    def draw_y_axis(self, axis: _Axis) -> None:
        for y_px, label in axis.list_ticks():
            self.draw_line([(_LEFT_PX - 4, y_px), (_RIGHT_PX, y_px)], _GRID)
            self.draw_text((_LEFT_PX - 8, y_px), label, "rm")

    def encode_png(self) -> bytes:
        content = io.BytesIO()
        self.image.reduce(_SCALE).quantize().save(content, "PNG")
        return content.getvalue()


def render_plot(plot: Plot) -> bytes | None:
    """Return a PNG, or None if `plot` contains no data."""
    match plot:
        case Image():
            return plot.png
        case Lines():
            return _render_lines(plot)
        case HeatMap():
            return _render_heat_map(plot)
        case Polar():
            return _render_polar(plot)


def _render_lines(plot: Lines) -> bytes | None:
    names = list(plot.series)[:MAX_LANES]
    curves = np.array([plot.series[name] for name in names], float).reshape(len(names), len(plot.x))
    x, curves = downsample_min_max(plot.x, curves, _RIGHT_PX - _LEFT_PX)
    if not np.isfinite(curves).any():
        return None
    canvas = _Canvas(plot.title, plot.unit)
    x_axis = _Axis(float(x[0]), float(x[-1]), _LEFT_PX, _RIGHT_PX)
    for span in plot.spans:
        if span.end >= x_axis.low and span.start <= x_axis.high:
            left_px, right_px = x_axis.to_pixels(np.clip([span.start, span.end], x[0], x[-1]))
            canvas.fill_columns(left_px - 1, max(left_px, right_px) + 1, _SPAN)
    canvas.draw_x_axis(x_axis, plot.x_unit)
    if plot.lanes:
        _draw_lanes(canvas, x_axis.to_pixels(x), dict(zip(names, curves, strict=True)))
        return canvas.encode_png()
    y_axis = _fit_axis(np.append(curves, list(plot.limits.values())), _BOTTOM_PX, _TOP_PX)
    canvas.draw_y_axis(y_axis)
    for name, limit in plot.limits.items():
        y_px = y_axis.to_pixels(float(limit))
        canvas.draw_line([(_LEFT_PX, y_px), (_RIGHT_PX, y_px)], _LIMIT)
        canvas.draw_text((_LEFT_PX + 4, y_px - 2), f"{name} {limit:g}", "ld", _LIMIT, 14)
    legend_px: float = _LEFT_PX
    for index, (name, curve) in enumerate(zip(names, curves, strict=True)):
        colour = _SERIES_COLOURS[index % len(_SERIES_COLOURS)]
        _draw_curve(canvas, x_axis.to_pixels(x), y_axis.to_pixels(curve), colour)
        if len(names) > 1:
            legend_px += canvas.draw_text((legend_px, 52), name, colour=colour) + 20
    return canvas.encode_png()


def _draw_lanes(canvas: _Canvas, x_px: Floats, curves: dict[str, Floats]) -> None:
    height_px = (_BOTTOM_PX - _TOP_PX) / len(curves)
    for index, (name, curve) in enumerate(curves.items()):
        top_px, label = _TOP_PX + index * height_px, f"{name}: no data"
        colour = _SERIES_COLOURS[index % len(_SERIES_COLOURS)]
        if np.isfinite(curve).any():
            y_axis = _fit_axis(curve, top_px + height_px, top_px)
            _draw_curve(canvas, x_px, y_axis.to_pixels(curve), colour)
            label = name
            for value, y_px in ((np.nanmax(curve), 8), (np.nanmin(curve), height_px - 8)):
                canvas.draw_text((_LEFT_PX - 8, top_px + y_px), f"{value:.4g}", "rm", colour, 13)
        canvas.draw_text((_LEFT_PX + 4, top_px + 8), label, size_px=14)


def _draw_curve(canvas: _Canvas, x_px: Floats, y_px: Floats, colour: str) -> None:
    edges = np.flatnonzero(np.diff(np.isfinite(y_px), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2):
        canvas.draw_line(np.column_stack([x_px[start:stop], y_px[start:stop]]), colour, 1.5)


def _fit_axis(values: Floats, low_px: float, high_px: float) -> _Axis:
    finite = values[np.isfinite(values)]
    low, high = float(finite.min()), float(finite.max())
    margin = 0.06 * ((high - low) or abs(high) or 1.0)
    return _Axis(low - margin, high + margin, low_px, high_px)


def _render_heat_map(plot: HeatMap) -> bytes | None:
    if not np.isfinite(plot.values).any():
        return None
    low, high = plot.colour_range
    canvas = _Canvas(plot.title, f"{low:g} to {high:g} {plot.unit or ''}".strip())
    canvas.draw_x_axis(_Axis(*plot.x_range, _LEFT_PX, _RIGHT_PX), plot.x_unit)
    canvas.draw_y_axis(_Axis(*plot.y_range, _BOTTOM_PX, _TOP_PX))
    canvas.draw_text((_LEFT_PX - 8, 52), plot.y_unit or "", "rm")
    stops = np.linspace(low, high, len(_HEAT_COLOURS))
    channels = [np.interp(plot.values[::-1], stops, channel) for channel in _HEAT_COLOURS.T]
    pixels = np.nan_to_num(np.dstack(channels), nan=255).astype(np.uint8)
    size = ((_RIGHT_PX - _LEFT_PX) * _SCALE, (_BOTTOM_PX - _TOP_PX) * _SCALE)
    cells = PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.NEAREST)
    canvas.image.paste(cells, (_LEFT_PX * _SCALE, _TOP_PX * _SCALE))
    return canvas.encode_png()


def _render_polar(plot: Polar) -> bytes:
    canvas = _Canvas(plot.title, f"0 to {plot.max_radius:g} {plot.unit or ''}".strip())
    centre, radius_px = (WIDTH_PX / 2, HEIGHT_PX / 2 + 20), HEIGHT_PX / 2 - 60

    def to_point(azimuth_deg: float, fraction: float) -> _Point:
        angle, length_px = math.radians(azimuth_deg), fraction * radius_px
        return centre[0] + length_px * math.sin(angle), centre[1] - length_px * math.cos(angle)

    for fraction in (0.5, 1.0):
        canvas.draw_line([to_point(angle, fraction) for angle in range(0, 361, 4)], _GRID)
    for index, name in enumerate("NESW"):
        canvas.draw_line([centre, to_point(90 * index, 1)], _GRID)
        canvas.draw_text(to_point(90 * index, 1.08), name, "mm")
    for index, ray in enumerate(plot.rays, 1):
        colour = _LIMIT if index == len(plot.rays) else _SERIES_COLOURS[0]
        tip = to_point(ray.azimuth_deg, min(1.0, ray.radius / (plot.max_radius or 1.0)))
        canvas.draw_line([centre, tip], colour, 2.5)
        canvas.draw_text(tip, ray.name, "ld", colour)
    return canvas.encode_png()


def _format_tick(value: float, is_time: bool) -> str:
    return f"{datetime.fromtimestamp(value, UTC):%H:%M:%S}" if is_time else f"{value:.6g}"
