"""Simulated arrays, through the pipeline with the built-in bundle."""

import json
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from array_scene import BUNDLE, Scene, assert_bearings, filter_events, list_faults
from vedette_edge.apps.infrasound.array import planewave
from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.coherence import PlaneWaveEstimator
from vedette_edge.apps.infrasound.array.elements import ElementMonitor
from vedette_edge.apps.infrasound.array.geometry import compute_angle_difference_deg
from vedette_edge.events import parse_iso_time
from vedette_edge.manifest import MismatchError
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.signal import join_chunks, make_channel_names
from vedette_hw.sim import infrasound_array
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound import SIMULATOR


@pytest.mark.parametrize("bearing_deg", [0, 90, 180, 270, 37])
@pytest.mark.parametrize("rate_hz", [20, 51.43, 200])
def test_blast_has_correct_bearing_time_and_peak(bearing_deg, rate_hz):
    (event,) = Scene(rate_hz=rate_hz, duration_s=120).add_blast(70, bearing_deg).run_pipeline()
    assert_bearings([event], [bearing_deg])
    assert 0 <= event["back_azimuth_deg"] < 360
    assert event["trace_velocity_m_s"] == pytest.approx(340, abs=10)
    assert event["offset_s"] == pytest.approx(70, abs=0.4)
    assert event["peak_pa"] == pytest.approx(2, rel=0.12)
    assert (event["label"], event["steady"], len(event["elements"])) == ("explosion", False, 5)


@pytest.mark.parametrize("aperture_m", [30, 300, 3000])
@pytest.mark.parametrize("elements", [3, 4, 8, 20])
def test_default_settings_work_for_any_array_size(elements, aperture_m):
    scene = Scene(elements, aperture_m, duration_s=260, seed=elements)
    events = scene.add_rumble(90, 120, 200).add_blast(200, 310).run_pipeline()
    assert_bearings(events, [200, 310], 3)
    assert not list_faults(events)
    for event, expected_deg in zip(events, [200, 310], strict=True):
        error_deg = abs(compute_angle_difference_deg(event["back_azimuth_deg"], expected_deg))
        assert error_deg < 3 * event["back_azimuth_error_deg"] < 25


@pytest.mark.parametrize("elements", [3, 4, 8])
def test_wind_causes_no_detection_or_fault(elements):
    scene = Scene(elements, duration_s=1200)
    for start_s in range(40, 1100, 30):
        for element in scene.rng.choice(elements, scene.rng.integers(1, 4), replace=False):
            gust = 5 * sources.simulate_gust(scene.rng, 50)
            scene.samples[50 * start_s + scene.rng.integers(100) :][:3000, element] += gust
    assert scene.run_pipeline() == []


@pytest.mark.parametrize("velocity_m_s", [1500, 4000, np.inf])
@pytest.mark.parametrize(("elements", "aperture_m"), [(3, 30), (5, 120), (8, 2000)])
def test_seismic_and_common_mode_signals_are_not_detected(elements, aperture_m, velocity_m_s):
    scene = Scene(elements, aperture_m).add_rumble(90, 130, 45, 1.0, velocity_m_s=velocity_m_s)
    assert scene.run_pipeline() == []


@pytest.mark.parametrize("elements", [4, 8])
def test_simultaneous_sources_are_separate_events(elements):
    events = Scene(elements).add_rumble(60, 130, 40).add_rumble(80, 150, 160).run_pipeline()
    assert_bearings(events, [40, 160])


@pytest.mark.parametrize("from_s", [0, 100])
@pytest.mark.parametrize("elements", [3, 5])
def test_steady_source_is_one_ongoing_event_and_masks_no_transient(elements, from_s):
    scene = Scene(elements, duration_s=1500).add_rumble(from_s, 1500, 250, band_hz=(0.15, 8))
    scene.add_rumble(800, 830, 100).add_blast(1000, 20, 5).add_blast(1200, 250, 5)
    pipeline = scene.create_pipeline()
    events = pipeline.push(scene.samples[: 50 * 400])
    (early,) = pipeline.ongoing()
    events += pipeline.push(scene.samples[50 * 400 :]) + pipeline.finish()
    assert_bearings(events, [250, 100, 20, 250], 3)
    steady, *transients = filter_events("detection", events)
    assert (steady["id"], steady["steady"]) == (early["id"], True)
    assert steady["offset_s"] < from_s + 30
    assert parse_iso_time(steady["end"]) > 1470
    assert steady["label"] != "explosion"
    assert steady["peak_pa"] < 1
    assert not any(event["steady"] for event in transients)
    assert pipeline.ongoing() == []


def test_tone_does_not_mask_transient():
    scene = Scene().add_wave(np.sin(2 * np.pi * 3.1 * np.arange(10_000) / 50), 250)
    assert_bearings(scene.add_rumble(120, 140, 100).run_pipeline(), [100])


def inject_element_fault(scene, failure):
    column = scene.samples[:, 1]
    if failure == "stuck":
        column[2000:] = 7
    elif failure == "deaf":
        column[:] = scene.rng.normal(0, 1e-4, scene.rows)
    elif failure == "missing":
        column[2000:] = np.nan
    elif failure == "shifted":
        column[:] = np.roll(column, 25)
    elif failure == "clipped":
        column[:] = column.clip(-0.25, 0.25)
    else:
        column *= -1
    return scene


EXPECTED_FAULTS = {
    "stuck": "dead",
    "deaf": "dead",
    "missing": "late",
    "shifted": "late",
    "clipped": "clipped",
    "reversed": "reversed",
}


@pytest.mark.parametrize("failure", EXPECTED_FAULTS)
@pytest.mark.parametrize("elements", [4, 6])
def test_faulty_element_is_reported_and_excluded(elements, failure):
    events = inject_element_fault(
        Scene(elements).add_rumble(100, 130, 65, 0.4), failure
    ).run_pipeline()
    assert list_faults(events) == [(EXPECTED_FAULTS[failure], "ch2")]
    assert_bearings(events, [65])
    assert "ch2" not in filter_events("detection", events)[0]["elements"]


def test_reversed_element_is_inverted_in_three_element_array():
    events = inject_element_fault(Scene(3).add_blast(100, 65), "reversed").run_pipeline()
    assert list_faults(events) == [("reversed", "ch2")]
    assert_bearings(events, [65])
    assert filter_events("detection", events)[0]["peak_pa"] == pytest.approx(2, rel=0.12)


def test_simultaneous_sources_cause_no_false_polarity_fault():
    scene = Scene(4, duration_s=7200, rate_hz=20)
    scene.positions_m = np.array(infrasound_array.POSITIONS_M)
    scene.samples *= 0.2
    scene.add_rumble(0, 7200, 200, 0.032, (1, 2)).add_rumble(0, 7200, 40, 0.063, (4, 8))
    assert list_faults(scene.run_pipeline()) == []


def test_coarsely_quantized_noise_is_not_reported_as_clipping():
    elements, rng = ElementMonitor(make_channel_names(32), 20), np.random.default_rng(0)
    blocks = (rng.normal(0, 10, (50, 32)).round() for _ in range(4000))
    for block in blocks:
        elements.validate_block(block)
        assert not elements.get_fault_reasons()


def test_blast_that_clips_every_element_is_detected():
    scene = Scene().add_blast(100, 65, 20)
    scene.samples = scene.samples.clip(-8, 8)
    events = scene.run_pipeline()
    assert {what for what, _ in list_faults(events)} == {"clipped"}
    assert_bearings(events, [65])


def test_fallback_detects_without_bearing_until_third_element_recovers():
    scene = Scene(3, duration_s=300).add_blast(110, 65).add_blast(250, 65)
    scene.samples[2000:9000, 0] = np.nan
    scene.samples[9000:, 0] += 1e4
    events = scene.run_pipeline()
    assert list_faults(events) == [("late", "ch1")]
    without_bearing, with_bearing = filter_events("detection", events)
    assert (without_bearing["back_azimuth_deg"], without_bearing["elements"]) == (
        None,
        ["ch2", "ch3"],
    )
    assert_bearings([with_bearing], [65])


@pytest.mark.parametrize(
    ("elements", "changes"), [(2, {}), (4, {"positions_m": None}), (4, {"timing_error_s": 0.1})]
)
def test_unusable_array_detects_without_bearing(elements, changes):
    scene = Scene(elements).add_blast(150, 65)
    scene.samples[3000:6000, 0] += 5 * sources.simulate_gust(scene.rng, 50)
    (event,) = scene.run_pipeline(**changes)
    assert event["offset_s"] == pytest.approx(150, abs=0.5)
    assert event["back_azimuth_deg"] is event["trace_velocity_m_s"] is event["f_statistic"] is None


def test_timing_error_increases_bearing_error():
    scene = Scene().add_blast(100, 65)
    (exact,), (imprecise,) = scene.run_pipeline(), scene.run_pipeline(timing_error_s=0.02)
    assert exact["back_azimuth_error_deg"] < 2 < 4 < imprecise["back_azimuth_error_deg"]


@pytest.mark.parametrize(
    "positions_m", [[(3, 4)] * 3, [(0, 0), (50, 50), (100, 101)], [(0, 0), (0, 5e4), (5e4, 0)]]
)
def test_degenerate_geometry_is_rejected(positions_m):
    with pytest.raises(MismatchError, match="positions"):
        Pipeline.open("infrasound", 50, positions_m=positions_m)


@settings(max_examples=12)
@given(
    st.lists(st.integers(0, 10_000), max_size=40),
    st.sampled_from(list(EXPECTED_FAULTS)),
    st.sampled_from([1, 2, 3, 5]),
)
def test_events_are_invariant_to_chunking(boundaries, failure, elements):
    scene = (
        Scene(max(elements, 2)).add_rumble(60, 90, 10, 0.4).add_blast(130, 200).add_blast(198, 90)
    )
    scene = inject_element_fault(scene, failure)
    scene.samples, scene.positions_m = scene.samples[:, :elements], scene.positions_m[:elements]
    options = {"alarms": [{"min_peak_pa": 0.1, "min_duration_s": 0.01}, {"label": "explosion"}]}
    expected = scene.run_pipeline(options=options)
    # Two channels must both trigger, and three elements cannot identify a shifted one.
    is_detectable = (elements, failure) not in [(2, "deaf"), (3, "shifted")]
    assert bool(filter_events("alarm", expected)) == is_detectable
    assert scene.run_pipeline(boundaries, options=options) == expected


def test_detection_is_invariant_to_gain_and_offset():
    scene = Scene().add_blast(100, 65)
    (expected,) = scene.run_pipeline()
    scene.samples = scene.samples * [5e4, 5e4, 6e4, 4e4, 5e4] + [1e9, 0, -3e6, 7, 0]
    (event,) = scene.run_pipeline(unit="counts")
    assert event["back_azimuth_deg"] == pytest.approx(expected["back_azimuth_deg"], abs=0.2)
    assert 4.9e4 < event["peak_counts"] / expected["peak_pa"] < 6.1e4


def test_background_persists_across_restart():
    memory = {}
    assert Scene(duration_s=300).run_pipeline(memory=memory) == []
    early = Scene(duration_s=60, seed=1).add_rumble(0, 9, 65)
    assert early.run_pipeline() == []
    assert_bearings(early.run_pipeline(memory=json.loads(json.dumps(memory))), [65])


def test_memory_is_bounded_with_steady_source_and_repeated_blasts():
    scene = (
        Scene(3, duration_s=600, rate_hz=20)
        .add_rumble(0, 600, 250)
        .add_blast(200, 30)
        .add_blast(400, 99)
    )
    pipeline, allocated_bytes = scene.create_pipeline({"alarms": [{}]}), []
    tracemalloc.start()
    for _ in range(8):
        pipeline.push(scene.samples)
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] < allocated_bytes[2] + 200_000


@pytest.mark.parametrize("elements", [1, 5])
def test_every_rule_raises_one_alarm_during_the_event(elements):
    scene = Scene(elements).add_blast(70, 350).add_rumble(130, 190, 120, 0.3)
    rules = [
        {"name": "blast", "label": "explosion"},
        {"name": "loud", "min_peak_pa": 1.7},
        {"name": "long", "min_duration_s": 15},
        {"name": "never", "min_peak_pa": 50},
    ]
    rules += [{"name": "north", "bearing_deg": [340, 20]}] * (elements > 1)
    events = scene.run_pipeline(options={"alarms": rules})
    times_s = {alarm["rule"]: alarm["offset_s"] for alarm in filter_events("alarm", events)}
    assert len(times_s) == len(filter_events("alarm", events)) == len(rules) - 1
    assert 70 < times_s["loud"] <= 75
    assert 70 < times_s["blast"] <= 78
    assert 70 < times_s.get("north", 75) <= 75
    assert 144 < times_s["long"] <= 150


def test_single_channel_reports_ongoing_event():
    scene = Scene(1).add_rumble(100, 115, 0, 0.5)
    pipeline = scene.create_pipeline()
    assert pipeline.push(scene.samples[: 50 * 105]) == []
    (early,) = pipeline.ongoing()
    (closed,) = pipeline.push(scene.samples[50 * 105 :])
    assert (early["id"], pipeline.ongoing()) == (closed["id"], [])


@pytest.mark.parametrize("options", [{"range_km": 0}, {"alarms": [{"bearing_deg": [0, 400]}]}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match=r"\[infrasound\]"):
        Scene(1).create_pipeline(options)


def test_explosion_at_configured_range_has_yield():
    scene = Scene().add_blast(70, 350).add_blast(150, 100)
    options = {"range_km": 200, "ranges": [{"bearing_deg": [340, 20], "range_km": 8}]}
    near, far = scene.run_pipeline(options=options)
    kilotonnes = far["yield"]["tnt_kg"] / 1e6
    lanl_pa = 10 ** (3.37 + 0.68 * np.log10(kilotonnes) - 1.36 * np.log10(200))
    assert far["peak_pa"] == pytest.approx(lanl_pa, rel=0.01)
    z = 8000 / (2 * near["yield"]["tnt_kg"]) ** (1 / 3)
    below = np.sqrt(np.prod(1 + (z / np.array([0.048, 0.32, 1.35])) ** 2))
    assert near["peak_pa"] == pytest.approx(101_325 * 808 * (1 + (z / 4.5) ** 2) / below, rel=0.01)
    for size in (near["yield"], far["yield"]):
        assert size["low_tnt_kg"] < size["tnt_kg"] < size["high_tnt_kg"]
    assert [event["yield"] for event in scene.run_pipeline(options=options, unit="counts")] == [
        None
    ] * 2


@settings(max_examples=20)
@given(st.integers(3, 8), st.floats(0, 360), st.floats(290, 600), st.integers(0, 99))
def test_fit_maximizes_delay_and_sum_beam_energy(elements, bearing_deg, velocity_m_s, seed):
    scene = Scene(elements, duration_s=10, seed=seed)
    scene.add_rumble(0, 10, bearing_deg, 0.1, velocity_m_s=velocity_m_s)
    band = Band(1, 5, 50, scene.positions_m)
    estimator = PlaneWaveEstimator(band, {})
    window = estimator.analyse_window(scene.samples.T, band.elements)

    def compute_beam_energy(slowness):
        leads_s = band.positions_m @ [slowness.real, slowness.imag]
        beam = (window.spectra * np.exp(-2j * np.pi * np.outer(leads_s, band.hz))).sum(axis=0)
        return np.sum(np.abs(beam) ** 2) / elements

    best = window.first_fit.slowness
    assert window.first_fit.energy == pytest.approx(compute_beam_energy(best))
    candidates = [*(band.grid @ [1, 1j]), *(best + 2e-5 * 1j ** np.arange(4))]
    assert max(map(compute_beam_energy, candidates)) <= window.first_fit.energy * (1 + 1e-5)
    wave = planewave.compute_steering_vectors(band.positions_m, band.hz, best)
    residual = planewave.remove_wave(window.spectra, wave)
    assert np.sum(np.abs(residual) ** 2) == pytest.approx(
        window.first_fit.total_energy - window.first_fit.energy
    )


def test_demo_backlog_gives_bearing_and_gusts_are_ignored():
    signal = join_chunks(islice(SIMULATOR.demo.chunks(0), 13))
    pipeline = Pipeline(BUNDLE, signal.spec)
    backlog = round(SIMULATOR.demo.backlog_s * signal.spec.rate_hz)
    (first,) = pipeline.push_chunk(signal[:backlog])
    assert first["offset_s"] == pytest.approx(41, abs=0.5)
    assert first["label"] in ("explosion", "unknown")
    assert first["back_azimuth_deg"] is not None
    events = [first, *pipeline.push_chunk(signal[backlog:]), *pipeline.finish()]
    scenes = [
        int(event["offset_s"] // infrasound_array.SCENE_S)
        for event in events
        if not event["steady"]
    ]
    assert scenes == [1, 2, 4, 5, 7, 8, 10, 11]
