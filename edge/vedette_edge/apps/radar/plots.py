"""Render a sweep as a PPI image, with its clutter outlined and the largest regions numbered."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.radar.regions import find_regions
from vedette_edge.events import format_iso_time
from vedette_edge.plots import Image, Plot, View
from vedette_hw.radar.sweep import Mask, Sweep, get_mask

SIDE_PX = 720
LEGEND_HEIGHT_PX = 44
NUMBERED_REGIONS = 5
MIN_SHOWN_DBZ = 5.0
STEP_DBZ = 5.0
_RAIN_COLOURS = [
    *("1d3a5f", "23527f", "2a6f9e", "2b8fa8", "2fa88c", "55bd5f"),
    *("9ccb3b", "e0d530", "f5b324", "f5872a", "fbe3c8", "ffffff"),
]
_OTHER_COLOURS = ["0d1117", "161c26", "b0206e", "ff7ac8", "46505f", "e6edf3"]
_OUTSIDE, _EMPTY, _CLUTTER, _OUTLINE, _GRID, _TEXT = range(
    len(_RAIN_COLOURS), len(_RAIN_COLOURS) + len(_OTHER_COLOURS)
)


def create_plots(view: View) -> Iterator[Plot]:
    """Plot the event's sweep. The live view shows the latest analysed sweep, or any with echo."""
    signal, event = view.signal, view.event
    if signal is None:
        return
    sweeps = [
        (Sweep.from_chunk(signal, row), get_mask(record))
        for row, record in enumerate(signal.records)
    ]
    candidates = [
        (sweep, mask)
        for sweep, mask in sweeps
        if not event or _matches_sweep(event, sweep)
        if mask is not None or np.isfinite(sweep.dbz).any()
    ]
    if not candidates:
        return
    sweep, mask = ([pair for pair in candidates if pair[1] is not None] or candidates)[-1]
    event = event or next(
        (item for item in reversed(view.events) if _matches_sweep(item, sweep)), {}
    )
    # Only the event has the elevation and range that were read from a picture.
    sweep = replace(
        sweep, **{key: event[key] for key in ("elevation_deg", "gate_m") if key in event}
    )
    title = "Reflectivity, with clutter outlined" if mask is not None else "Reflectivity"
    yield Image(title, render_png(sweep, mask))


def _matches_sweep(event: Mapping[str, Any], sweep: Sweep) -> bool:
    return (event["time"], event.get("sweep")) == (format_iso_time(sweep.time_s), sweep.number)


def render_png(sweep: Sweep, mask: Mask | None) -> bytes:
    import PIL.Image
    from PIL import ImageDraw, ImageFont

    range_km = _compute_display_range_km(sweep)
    colours = np.full((SIDE_PX + LEGEND_HEIGHT_PX, SIDE_PX), _OUTSIDE, np.uint8)
    colours[:SIDE_PX] = _render_ppi(sweep, mask, range_km)
    picture = PIL.Image.fromarray(colours)
    picture.putpalette(bytes.fromhex("".join(_RAIN_COLOURS + _OTHER_COLOURS)))
    draw = ImageDraw.Draw(picture)
    draw.font = ImageFont.load_default(15)
    _draw_grid(draw, range_km)
    _draw_legend(draw)
    if mask is not None:
        _draw_numbers(draw, find_regions(sweep, mask).largest[:NUMBERED_REGIONS], range_km)
    angle = "" if sweep.elevation_deg is None else f"{round(sweep.elevation_deg, 2):g}° "
    timestamp = format_iso_time(sweep.time_s)[:19].replace("T", "\n")
    draw.text((8, 6), f"{timestamp} UTC\n{angle}{(sweep.quantity or '')[:20]}", _TEXT)
    content = io.BytesIO()
    picture.save(content, "PNG", compress_level=3)
    return content.getvalue()


def _compute_display_range_km(sweep: Sweep) -> float:
    """Return the range of the last echo, so that the clutter of a dry day fills the picture."""
    echo_gates = np.flatnonzero((sweep.dbz >= MIN_SHOWN_DBZ).any(axis=0))
    gates = echo_gates[-1] + 1 if len(echo_gates) else sweep.dbz.shape[1]
    return max(1.0, float(sweep.start_m + gates * sweep.gate_m) / 1000)


def _render_ppi(sweep: Sweep, mask: Mask | None, range_km: float) -> NDArray[np.uint8]:
    axis_m = ((np.arange(SIDE_PX, dtype=np.float32) + 0.5) / SIDE_PX - 0.5) * 2000 * range_km
    east_m, north_m = axis_m, -axis_m[:, np.newaxis]
    ranges_m = np.hypot(east_m, north_m)
    gates = ((ranges_m - sweep.start_m) // sweep.gate_m).astype(int)
    starts_deg, ends_deg = sweep.edges_deg
    bearings_deg = (np.degrees(np.arctan2(east_m, north_m)) - starts_deg[0]) % 360 + starts_deg[0]
    rays = (np.searchsorted(starts_deg, bearings_deg, "right") - 1).clip(0)
    is_scanned = (gates >= 0) & (ranges_m < 1000 * range_km) & (bearings_deg <= ends_deg[rays])
    gates = gates.clip(0, sweep.dbz.shape[1] - 1)
    steps = np.nan_to_num((sweep.dbz - MIN_SHOWN_DBZ) // STEP_DBZ, nan=-1).clip(
        -1, len(_RAIN_COLOURS) - 1
    )
    colours = np.where(steps < 0, _EMPTY, steps).astype(np.uint8)[rays, gates]
    if mask is not None:
        is_masked = np.pad(mask[rays, gates], 1)
        is_interior = (
            is_masked[:-2, 1:-1] & is_masked[2:, 1:-1] & is_masked[1:-1, :-2] & is_masked[1:-1, 2:]
        )
        colours = np.where(
            is_masked[1:-1, 1:-1], np.where(is_interior, _CLUTTER, _OUTLINE), colours
        )
    return np.where(is_scanned, colours, _OUTSIDE).astype(np.uint8)


def _draw_grid(draw: Any, range_km: float) -> None:
    centre, decade = SIDE_PX / 2, 10 ** math.floor(math.log10(range_km / 2))
    step_km = max(factor * decade for factor in (1, 2, 5) if factor * decade <= range_km / 2)
    for ring in range(1, int(range_km / step_km) + 1):
        radius = ring * step_km / range_km * centre
        draw.ellipse([centre - radius] * 2 + [centre + radius] * 2, outline=_GRID)
        draw.text((centre, centre + radius - 3), f"{ring * step_km:g} km", _TEXT, anchor="mb")
    draw.text((centre, 4), "N", _TEXT, anchor="mt")


def _draw_legend(draw: Any) -> None:
    top, width = SIDE_PX + 6, 44
    for step in range(len(_RAIN_COLOURS)):
        left = 8 + step * width
        draw.rectangle([left, top, left + width, top + 12], step)
        draw.text((left, top + 16), f"{MIN_SHOWN_DBZ + step * STEP_DBZ:g}", _TEXT)
    draw.text((16 + len(_RAIN_COLOURS) * width, top - 2), "dBZ", _TEXT)
    draw.rectangle([SIDE_PX - 100, top, SIDE_PX - 76, top + 12], _CLUTTER, _OUTLINE)
    draw.text((SIDE_PX - 68, top - 2), "clutter", _TEXT)


def _draw_numbers(draw: Any, regions: Sequence[Mapping[str, Any]], range_km: float) -> None:
    for number, region in enumerate(regions, 1):
        bearing = math.radians(region["azimuth_deg"] or 0)
        radius = min(region["range_end_km"] / range_km * SIDE_PX / 2 + 12, SIDE_PX / 2 - 11)
        radius *= region["azimuth_deg"] is not None  # a ring is numbered at the radar
        x, y = SIDE_PX / 2 + radius * math.sin(bearing), SIDE_PX / 2 - radius * math.cos(bearing)
        draw.ellipse([x - 10, y - 10, x + 10, y + 10], _OUTSIDE, _OUTLINE)
        draw.text((x, y), str(number), _TEXT, anchor="mm")
