"""Infrasound plots for the web page: waveform, spectrogram and bearings."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from vedette_edge.apps.infrasound.array.geometry import SOUND_SPEED_M_S
from vedette_edge.apps.infrasound.channels import PressureSelector
from vedette_edge.events import EventKind
from vedette_edge.kernels import BandPass
from vedette_edge.manifest import MismatchError
from vedette_edge.plots import HeatMap, Lines, Plot, Polar, Ray, View, get_event_span
from vedette_hw.signal import Chunk

HIGH_PASS_HZ = 0.1  # weather below this would dominate the plot
MAX_FREQUENCY_HZ = 20.0
WINDOW_S = 2.5
MAX_COLUMNS = 500
MIN_RANGE_DB = 30.0
MAX_BEARINGS = 20
MIN_POLAR_RADIUS_M_S = 500.0


def plots(view: View) -> Iterator[Plot]:
    detections = [view.event] if view.event else view.events
    kinds = EventKind.DETECTION, EventKind.ALARM
    detections = [event for event in detections if event["kind"] in kinds]
    if (raw := view.signal) is not None:
        with suppress(MismatchError):
            raw = PressureSelector(raw.spec).convert_chunk(raw)
        spec, end_s = raw.spec, float(raw.times_s[-1])
        pressure = BandPass(HIGH_PASS_HZ, None, spec.rate_hz).push(raw.samples)
        yield Lines(
            f"Waveform above {HIGH_PASS_HZ} Hz",
            raw.times_s,
            dict(zip(spec.channels, pressure.T, strict=True)),
            spec.unit,
            spans=[
                get_event_span(event, end_s)
                for event in detections
                if view.event or event["kind"] != EventKind.ALARM
            ],
            lanes=len(spec.channels) > 1,
        )
        if spectrogram := plot_spectrogram(Chunk(spec, pressure, raw.times_s)):
            yield spectrogram
    rays = [
        Ray(
            azimuth_deg,
            event.get("trace_velocity_m_s") or SOUND_SPEED_M_S,
            get_event_span(event, 0).name,
        )
        for event in detections
        if (azimuth_deg := event.get("back_azimuth_deg")) is not None
    ][-MAX_BEARINGS:]
    if rays or (not view.event and raw is not None and len(raw.spec.channels) >= 3):
        radius_m_s = max(
            [MIN_POLAR_RADIUS_M_S, *(100.0 * math.ceil(ray.radius / 100) for ray in rays)]
        )
        yield Polar("Bearing and trace velocity", rays, radius_m_s, "m/s")


def plot_spectrogram(signal: Chunk) -> HeatMap | None:
    """Plot the channels' mean power spectral density. A window that spans a gap is blank."""
    rate_hz, times_s = signal.spec.rate_hz, signal.times_s
    # Columns are on a fixed time grid, so that a live plot scrolls without flicker.
    hop_s = 2.0 ** math.ceil(
        math.log2(max((times_s[-1] - times_s[0]) / MAX_COLUMNS, WINDOW_S / 10))
    )
    rows = round(max(WINDOW_S, 2 * min(hop_s, 4.0)) * rate_hz)
    half_s = rows / rate_hz / 2
    centres_s = hop_s * np.arange(
        math.ceil((times_s[0] + half_s) / hop_s), math.floor((times_s[-1] - half_s) / hop_s)
    )
    if len(signal) < rows or not len(centres_s):
        return None
    starts = times_s.searchsorted(centres_s - half_s).clip(max=len(signal) - rows)
    is_contiguous = np.abs(times_s[starts + rows - 1] - centres_s - half_s) < half_s / 4
    taper = np.hanning(rows)
    bins = min(rows // 2, round(MAX_FREQUENCY_HZ * rows / rate_hz)) + 1
    total, count = np.zeros((len(starts), bins)), np.zeros(len(starts))
    for channel in signal.samples.T:
        windows = np.lib.stride_tricks.sliding_window_view(channel, rows)[starts]
        power = np.abs(np.fft.rfft(windows * taper)[:, :bins]) ** 2
        usable = is_contiguous & (power.sum(axis=1) > 0)
        total[usable] += power[usable]
        count += usable
    if not count.any():
        return None
    density = total / np.where(count, count, np.nan)[:, None] * 2 / (rate_hz * taper @ taper)
    levels_db = 10 * np.log10(density.clip(min=1e-30))
    low_db, high_db = np.percentile(levels_db[count > 0], [20, 99.9])
    step_hz = rate_hz / rows
    return HeatMap(
        "Spectrogram",
        levels_db.T,
        x_range=(centres_s[0] - hop_s / 2, centres_s[-1] + hop_s / 2),
        y_range=(-step_hz / 2, (bins - 0.5) * step_hz),
        colour_range=(round(low_db), round(max(high_db, low_db + MIN_RANGE_DB))),
        unit=f"dB re 1 {signal.spec.unit or 'unit'}²/Hz",
        y_unit="Hz",
    )
