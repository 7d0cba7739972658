"""The plots that the applications supply to the web page."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.apps.gas.plots import plots as gas_plots
from vedette_edge.apps.infrasound.plots import plot_spectrogram, plots
from vedette_edge.events import EventFactory, Finding
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_edge.plots import View
from vedette_edge.web import plot_serialization
from vedette_hw.signal import SignalSpec, counted_chunk, join_chunks

NOW_S = 1.8e9


def make_tone(rate_hz, seconds, start_s=NOW_S, channels=1):
    spec = SignalSpec(tuple("abcd"[:channels]), rate_hz, "Pa")
    wave = 2 * np.sin(2 * np.pi * 4 * np.arange(round(seconds * rate_hz)) / rate_hz)
    return counted_chunk(spec, np.tile(wave[:, None], channels), start_s)


@pytest.mark.parametrize("rate_hz", [20.0, 51.3, 1000.0])
def test_spectrogram_shows_tone_frequency_and_power(rate_hz):
    signal = make_tone(rate_hz, 60, channels=3)
    signal.samples[:, 1:] = np.nan, 0  # missing and dead elements are ignored
    heat_map = plot_spectrogram(signal)
    step_hz = np.ptp(heat_map.y_range) / len(heat_map.values)
    np.testing.assert_allclose(heat_map.values.argmax(axis=0) * step_hz, 4, atol=step_hz / 2)
    np.testing.assert_allclose((10 ** (heat_map.values / 10)).sum(axis=0) * step_hz, 2, rtol=0.01)


def test_a_spectrogram_is_blank_in_a_gap():
    heat_map = plot_spectrogram(join_chunks([make_tone(50, 30), make_tone(50, 30, NOW_S + 50)]))
    offsets_s = np.linspace(*heat_map.x_range, heat_map.values.shape[1]) - NOW_S
    blank = np.isnan(heat_map.values).all(axis=0)
    assert blank[abs(offsets_s - 40) < 10].all()
    assert not blank[abs(offsets_s - 40) > 12].any()


@given(st.integers(1, 400), st.sampled_from([0.0, np.nan, 1e5]))
def test_short_or_constant_signal_can_be_plotted(rows, value):
    signal = counted_chunk(SignalSpec(("p",), 50.0), np.full((rows, 1), value), NOW_S)
    assert plot_serialization.encode_plots(plots(View(signal)), 100).startswith(
        b'[{"title":"Waveform'
    )


def test_bearings_are_plotted_with_or_without_clip():
    fields = {"label": "explosion", "back_azimuth_deg": 0.0, "trace_velocity_m_s": 620.0}
    event = EventFactory().create_event(Finding("detection", NOW_S + 5, fields))
    assert len(list(plots(View(make_tone(50, 30))))) == 2
    for view in (View(make_tone(50, 30, channels=4), [event]), View(None, event=event)):
        *_, polar = plots(view)
        assert [(ray.azimuth_deg, ray.radius) for ray in polar.rays] == [(0, 620)]
        assert polar.max_radius == 700


def test_gas_plots_show_limits_and_alarm_target_first():
    manifest = Manifest(
        application="gas",
        input=ExpectedInput(min_rate_hz=1, max_rate_hz=1),
        targets={"formaldehyde_mg_m3": "mg/m3", "co_ppm": "ppm"},
    )
    values = [{"formaldehyde_mg_m3": 0.01, "co_ppm": co_ppm} for co_ppm in (5.0, None, 40.0)]
    readings = [
        EventFactory().create_event(Finding("reading", i, {"values": v}))
        for i, v in enumerate(values)
    ]
    alarm = EventFactory().create_event(Finding("alarm", 2, {"target": "co_ppm"}))
    options = {"limits": {"co_ppm": {"levels": {"high": 30}}}}
    co, formaldehyde = gas_plots(View(None, readings, alarm, manifest, options))
    np.testing.assert_equal(co.series["co_ppm"], [5, np.nan, 40])
    assert (co.unit, co.limits) == ("ppm", {"high": 30})
    assert formaldehyde.limits == {"mild": 0.08, "severe": 0.16}
