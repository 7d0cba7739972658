"""A simulated infrasound array, and assertions on its events."""

from itertools import pairwise

import numpy as np

from vedette_edge.application import Site
from vedette_edge.apps.infrasound.array.geometry import compute_angle_difference_deg
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import SignalSpec, make_channel_names
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound_array import simulate_plane_wave

BUNDLE = load_bundle("infrasound")


def make_ring_positions(elements, aperture_m):
    angles = 2 * np.pi * (np.arange(elements) + 0.2 * np.sin(np.arange(elements) ** 2)) / elements
    radii_m = aperture_m / 2 * (1 - 0.3 * (np.arange(elements) % 3) * (elements > 3))
    return np.column_stack([radii_m * np.sin(angles), radii_m * np.cos(angles)])


class Scene:
    """Wind and self-noise of about 0.02 Pa above 1 Hz, to which waves are added."""

    def __init__(self, elements=5, aperture_m=120, duration_s=200, rate_hz=50, seed=0):
        self.positions_m, self.rate_hz = make_ring_positions(elements, aperture_m), rate_hz
        self.rng, self.rows = np.random.default_rng(seed), round(duration_s * rate_hz)
        wind = [
            self.generate_noise(lambda hz: 1 / np.hypot(hz, 0.3) + 0.1) for _ in range(elements)
        ]
        self.samples = 0.04 * np.column_stack(wind)

    def generate_noise(self, amplitude):
        return sources.generate_shaped_noise(self.rng, self.rows, self.rate_hz, amplitude)

    def add_wave(self, wave, bearing_deg, velocity_m_s=340):
        self.samples += simulate_plane_wave(
            wave, self.rate_hz, self.positions_m, bearing_deg, velocity_m_s
        )
        return self

    def add_rumble(self, from_s, to_s, bearing_deg, rms_pa=0.1, band_hz=(0.8, 8), velocity_m_s=340):
        wave = rms_pa * self.generate_noise(lambda hz: (band_hz[0] < hz) * (hz < band_hz[1]))
        times_s = np.arange(self.rows) / self.rate_hz
        return self.add_wave(
            wave * (from_s <= times_s) * (times_s < to_s), bearing_deg, velocity_m_s
        )

    def add_blast(self, onset_s, bearing_deg, peak_pa=2.0):
        age = np.maximum(np.arange(self.rows) / self.rate_hz - onset_s, 0) / 0.25
        wave = (1 - np.exp(-((age / 0.4) ** 2))) * (1.2 - age) * np.exp(-age)
        return self.add_wave(peak_pa * wave / wave.max(), bearing_deg)

    def create_pipeline(self, options=None, memory=None, **changes):
        names = make_channel_names(self.samples.shape[1])
        spec_fields = {"unit": "Pa", "positions_m": tuple(map(tuple, self.positions_m)), **changes}
        site = Site(options or {}, {} if memory is None else memory)
        return Pipeline(BUNDLE, SignalSpec(names, self.rate_hz, **spec_fields), site=site)

    def run_pipeline(self, boundaries=(), **settings):
        pipeline, edges = self.create_pipeline(**settings), sorted([0, self.rows, *boundaries])
        events = [event for a, b in pairwise(edges) for event in pipeline.push(self.samples[a:b])]
        return [{**event, "id": None} for event in events + pipeline.finish()]


def filter_events(kind, events):
    return sorted(
        (event for event in events if event["kind"] == kind), key=lambda event: event["offset_s"]
    )


def list_faults(events):
    return [(event["what"], event["channel"]) for event in filter_events("fault", events)]


def assert_bearings(events, expected_deg, within_deg=2):
    actual_deg = [event["back_azimuth_deg"] for event in filter_events("detection", events)]
    assert len(actual_deg) == len(expected_deg), actual_deg
    for actual, expected in zip(actual_deg, expected_deg, strict=True):
        assert abs(compute_angle_difference_deg(actual, expected)) <= within_deg, actual_deg
