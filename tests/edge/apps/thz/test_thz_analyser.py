import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyser_support import list_states, start_analyser
from support import BackgroundCommand, get_shared_path, parse_events, run_cli
from vedette_edge.application import Site
from vedette_edge.apps.thz.features import draw_curve, preprocess_spectrum
from vedette_edge.apps.thz.library import to_spectrum
from vedette_edge.apps.thz.optics import compute_optical_constants, fit_slab
from vedette_edge.apps.thz.plots import create_plots
from vedette_edge.apps.thz.policy import Policy
from vedette_edge.apps.thz.preprocessing.cleaning import clean_absorbance, compute_water_lines
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.apps.thz.settings import Settings
from vedette_edge.apps.thz.spectrum import GRID_THZ, Spectrum
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_edge.plots import View
from vedette_edge.rules import SENSOR_RULE
from vedette_hw.errors import InputError
from vedette_hw.sim.thz import MATERIALS, Material, simulate_shot, simulate_trace
from vedette_hw.thz.reference import attach_reference, read_shots
from vedette_hw.thz.shot import SPEC, Curve, Shot

LACTOSE = simulate_shot(np.random.default_rng(0), MATERIALS["lactose"], 1.5)
seeded = settings(derandomize=True, deadline=None, max_examples=40)


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("thz")


def identify_shot(bundle, shot, **options):
    return Pipeline(bundle, SPEC, site=Site(options)).push_chunk(shot.to_chunk())[0]


@pytest.mark.parametrize("name", MATERIALS)
def test_demo_materials_get_expected_labels(bundle, name):
    event = identify_shot(bundle, simulate_shot(np.random.default_rng(1), MATERIALS[name], 1.2))
    assert event["label"] == (name if name in bundle.manifest.labels else "unknown")
    assert bool(event["reason"]) == (event["label"] == "unknown")


@seeded
@given(
    st.floats(1.2, 3.5), st.floats(0, 4), st.floats(0.03, 3), st.floats(-5, -2), st.integers(0, 99)
)
def test_featureless_slab_is_unknown(bundle, index, loss, thickness_mm, noise, seed):
    rng = np.random.default_rng(seed)
    sample = simulate_trace(rng, Material(index, loss), thickness_mm, rng.uniform(0, 3), 10**noise)
    assert (
        identify_shot(bundle, Shot(sample, simulate_trace(rng, noise=10**noise)))["label"]
        == "unknown"
    )


def test_reversed_delay_stage_gives_same_result(bundle):
    mirrored = (Curve(item.x, item.y[::-1].copy()) for item in (LACTOSE.sample, LACTOSE.reference))
    backwards = Shot(*mirrored, facts={"may_run_backwards": True})
    events = [identify_shot(bundle, item, thickness_mm=1.5) for item in (LACTOSE, backwards)]
    for key in ("label", "peaks_thz", "band_thz", "refractive_index"):
        assert events[0][key] == events[1][key]
    assert events[1]["label"] == "lactose"
    assert events[1]["refractive_index"] == pytest.approx(1.6, abs=0.01)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (Shot(absorption=Curve(np.arange(1.0, 5) / 2, np.arange(4.0))), "too few"),
        (Shot(absorption=Curve(GRID_THZ[60:130], GRID_THZ[60:130] ** 2)), "Too little band"),
        (replace(LACTOSE, sample=Curve(LACTOSE.sample.x, np.zeros(1400))), "no"),
        (replace(LACTOSE, sample=Curve(LACTOSE.sample.x, LACTOSE.sample.y.clip(-9, 9))), "clipped"),
        (
            replace(LACTOSE, sample=simulate_trace(np.random.default_rng(0), noise=3)),
            "Too little signal",
        ),
    ],
)
def test_unusable_shot_has_reason_and_no_candidates(bundle, corrupt, cause):
    event = identify_shot(bundle, corrupt)
    assert (event["label"], event["candidates"]) == ("unknown", [])
    assert cause in event["reason"]


def test_band_shrinks_with_dynamic_range():
    rng = np.random.default_rng(0)
    pairs = [
        Shot(simulate_trace(rng, Material(1.6, 3), noise=n), simulate_trace(rng, noise=n))
        for n in (1e-4, 1e-2)
    ]
    quiet, noisy = map(ShotTransformer().compute_spectrum, pairs)
    assert quiet.band_thz[1] > noisy.band_thz[1] + 0.5
    assert quiet.snr_db - noisy.snr_db == pytest.approx(40, abs=3)


@pytest.mark.parametrize(
    "artefact", [3 * compute_water_lines(0.024), 0.5 * np.cos(2 * np.pi * 9.3 * GRID_THZ)]
)
def test_cleaning_removes_artefacts_and_keeps_peak(artefact):
    true = (GRID_THZ**2 + 1 / (1 + ((GRID_THZ - 1.43) / 0.03) ** 2))[32:360]
    assert (
        np.std(clean_absorbance(Spectrum(32, true + artefact[32:360])) - true)
        < 0.15 * artefact[32:360].std()
    )
    np.testing.assert_array_equal(clean_absorbance(Spectrum(32, true)), true)


@seeded
@given(st.floats(1.3, 2.2), st.floats(0.05, 0.6), st.floats(0, 1.5))
def test_slab_index_is_fitted_without_thickness(index, thickness_mm, loss):
    rng = np.random.default_rng(0)
    shot = Shot(simulate_trace(rng, Material(index, loss), thickness_mm), simulate_trace(rng))
    assert fit_slab(ShotTransformer().compute_spectrum(shot)).refractive_index == pytest.approx(
        index, abs=0.03
    )


def test_constants_agree_with_thzpy():
    from thzpy.timedomain import common_window
    from thzpy.transferfunctions import uniform_slab

    plate = next(read_shots(get_shared_path("thz/cambridge_thzpy/PLA_DR.thz")))
    traces = common_window(
        [np.array(values[::-1]) for values in (plate.sample, plate.reference)], 15, "hanning"
    )
    expected = uniform_slab(
        0.91, *traces, min_frequency=0.4, max_frequency=1.5, all_optical_constants=True
    )
    spectrum = ShotTransformer().compute_spectrum(plate)
    index, absorption = (
        np.interp(expected["frequency"], spectrum.frequency_thz, item)
        for item in compute_optical_constants(spectrum, 0.91)
    )
    np.testing.assert_allclose(index, np.real(expected["refractive_index"]), atol=0.005)
    np.testing.assert_allclose(absorption, expected["absorption_coefficient"], rtol=0.02, atol=0.7)
    assert spectrum.band_thz[1] < 2.07  # where the dynamic range makes a false peak


def test_out_of_range_thickness_is_reported(bundle):
    event = identify_shot(bundle, replace(LACTOSE, facts={"thickness_mm": 0.65e-6}))
    assert event["label"] == "lactose"
    assert "too thin" in event["constants_missing"]
    with pytest.raises(InputError, match="thickness_mm"):
        identify_shot(bundle, LACTOSE, thickness_mm=0)


@seeded
@given(st.lists(st.floats(-9, 9), min_size=2, max_size=40))
def test_drawn_curve_is_connected(values):
    image = np.zeros((160, len(values)), np.float32)
    draw_curve(np.array(values), image)
    assert (image[:, 1:] * image[:, :-1]).any(axis=0).all()
    assert image[0, np.argmax(values)] == 1


def test_watch_list_alarms_once_per_stream_and_per_file(bundle):
    pipeline = Pipeline(bundle, SPEC, site=Site({"watch": ["Lactose"]}))
    chunks = [
        LACTOSE.to_chunk(0),
        LACTOSE.to_chunk(1),
        LACTOSE.to_chunk(2, "a.csv"),
        LACTOSE.to_chunk(60),
    ]
    kinds = [[event["kind"] for event in pipeline.push_chunk(chunk)] for chunk in chunks]
    assert ["alarm" in item for item in kinds] == [True, False, True, True]


def test_unknown_watch_name_is_unsatisfiable(bundle):
    analyser = start_analyser(bundle, SPEC, {"watch": ["rdx", "Lactose", "LACTOSE"]})
    unknown, known = analyser.get_rules()
    assert "does not know 'rdx'" in unknown.unsatisfiable_reason
    assert (known.name, known.unsatisfiable_reason) == ("watch:lactose", None)
    assert list_states(analyser, [LACTOSE.to_chunk()], unknown.name) == ["no_data"]


def test_watch_rule_follows_shots_and_clears_after_rearm_time(bundle):
    rng = np.random.default_rng(0)
    empty = replace(LACTOSE, sample=simulate_trace(rng))
    noise = replace(LACTOSE, sample=simulate_trace(rng, noise=3))
    shots = {0: empty, 1: LACTOSE, 2: empty, 3: noise, 20: empty}
    chunks = [shot.to_chunk(time_s) for time_s, shot in shots.items()]
    analyser = start_analyser(bundle, SPEC, {"watch": ["lactose"]})
    assert list_states(analyser, chunks, "watch:lactose") == [
        "ok",
        "alarm",
        "alarm",
        "no_data",
        "ok",
    ]
    assert list_states(analyser, chunks, SENSOR_RULE) == ["ok", "ok", "ok", "no_data", "ok"]


def test_band_without_any_peak_of_watched_substance_is_no_data(bundle):
    library = bundle.manifest.settings_as(Settings).library
    name = max(library, key=lambda label: min(library[label].peaks_thz, default=0))
    frequency_thz = GRID_THZ[min(library[name].peaks_thz) - 0.1 > GRID_THZ][32:]
    chunk = Shot(absorption=Curve(frequency_thz, frequency_thz**2)).to_chunk()
    analyser = start_analyser(bundle, SPEC, {"watch": [name]})
    assert list_states(analyser, [chunk], SENSOR_RULE) == ["ok"]
    assert list_states(analyser, [chunk], f"watch:{name}") == ["no_data"]


def test_plot_overlays_matching_pattern(bundle):
    view = View(
        LACTOSE.to_chunk(),
        [identify_shot(bundle, LACTOSE)],
        None,
        bundle.manifest,
        {"thickness_mm": 1.5},
    )
    first, *others = create_plots(view)
    assert np.corrcoef(first.series["shot"], first.series["lactose"])[0, 1] > 0.9
    assert [plot.title for plot in others] == ["Time trace", "Refractive index", "Absorption"]


def test_library_is_exported_as_flat_csv(bundle):
    rows = list(csv.DictReader(run_cli("edge-ctl", "export", "library").stdout.splitlines()))
    assert {row["substance"] for row in rows} == set(bundle.manifest.labels)
    first = [row for row in rows if (row["substance"], row["pattern"]) == ("lactose", "1")]
    top = max(first, key=lambda row: float(row["absorbance"]))
    assert float(top["frequency_thz"]) == pytest.approx(1.38, abs=0.02)


def test_files_from_other_laboratories_get_expected_labels(bundle):
    cambridge, catx = (
        get_shared_path("thz/cambridge_thzpy"),
        get_shared_path("thz/catx_vendor_formats"),
    )
    files = [cambridge / "Lactose.thz", cambridge / "PLA_DR.thz", *catx.glob("TeraView/*/*.tprj")]
    events = parse_events(run_cli("edge-run", "--input", *files).stdout)
    assert [event["label"] for event in events] == ["lactose"] + ["unknown"] * 5
    assert events[0]["peaks_thz"] == pytest.approx([0.531, 1.375], abs=0.01)

    def predict_label(path, reference):
        return identify_shot(bundle, attach_reference(next(read_shots(path)), reference, path))[
            "label"
        ]

    assert predict_label(cambridge / "lactose.csv", cambridge / "ptfe.csv") == "lactose"
    menlo = sorted((catx / "MenloSystems").iterdir())
    assert {predict_label(path, reference) for path in menlo for reference in menlo[:2]} == {
        "unknown"
    }
    references = get_shared_path("thz/empa_polymers").glob("*/ref_*")
    labels = {predict_label(path, item) for item in references for path in item.parent.iterdir()}
    assert labels == {"unknown"}


def test_real_plastics_are_unknown_as_absorption_spectra(bundle):
    pipeline, transformer, labels = Pipeline(bundle, SPEC), ShotTransformer(), []
    for reference in get_shared_path("thz/empa_polymers").glob("*/ref_*"):
        for path in reference.parent.glob("[0-9]*.csv"):
            original = transformer.compute_spectrum(
                attach_reference(next(iter(read_shots(path))), reference, path)
            )
            shot = Shot(absorption=Curve(original.frequency_thz, original.absorbance))
            labels.append(pipeline.push_chunk(shot.to_chunk())[0]["label"])
    assert labels == ["unknown"] * 339


def identify_pattern(bundle, name, scores=None, change=lambda f: 0, end_thz=3):
    """Apply the policy to a library pattern, as a noisy absorption spectrum."""
    labels, model_settings = bundle.manifest.labels, bundle.manifest.settings_as(Settings)
    original = to_spectrum(model_settings.library[name].patterns[0]).crop_band(
        0, round(160 * end_thz)
    )
    noise = np.random.default_rng(0).normal(0, 0.03, len(original.absorbance))
    spectrum = Spectrum(
        original.first_bin, original.absorbance + noise + change(original.frequency_thz), 40.0
    )
    probabilities = np.array([(scores or {}).get(label, 0.0) for label in labels])
    return Policy(labels, model_settings).identify_substance(
        preprocess_spectrum(spectrum, model_settings.stages), probabilities
    )


@pytest.mark.parametrize("name", ["aspartame", "phenylalanine", "threonine", "lactose"])
def test_likelihood_overrides_uncertain_network(bundle, name):
    result = identify_pattern(bundle, name, {"lysine": 0.6})
    assert (result.label, result.candidates[0]["label"]) == (name, name)
    assert result.confidence > 0.9


@pytest.mark.parametrize("name", ["aspartame", "phenylalanine"])
def test_unknown_substance_with_similar_slope_is_rejected(bundle, name):
    def compute_extra_peak(f):
        return 1.5 / (1 + ((f - 0.7) / 0.08) ** 2)

    assert identify_pattern(bundle, name, {name: 0.996}, compute_extra_peak).label == "unknown"
    assert identify_pattern(bundle, name, {name: 0.9}, end_thz=0.9).label == "unknown"


@pytest.mark.parametrize(("confidence", "label"), [(0.996, "glucose"), (0.97, "unknown")])
def test_different_baseline_requires_confident_network(bundle, confidence, label):
    assert (
        identify_pattern(bundle, "glucose", {"glucose": confidence}, lambda f: -2 * f * f).label
        == label
    )


@seeded
@given(st.integers(0, 1399), st.floats(-300, 300))
def test_glitch_gives_no_wrong_label(bundle, index, height):
    field = LACTOSE.sample.y.copy()
    field[index] += height
    corrupt = replace(LACTOSE, sample=Curve(LACTOSE.sample.x, field))
    assert identify_shot(bundle, corrupt)["label"] in ("lactose", "unknown")


@pytest.mark.parametrize("finer", [2, 3, 10])
def test_oversampled_trace_gives_same_spectrum(finer):
    field = np.fft.irfft(np.fft.rfft(LACTOSE.sample.y), 1400 * finer) * finer
    fine = replace(LACTOSE, sample=Curve(np.arange(1400 * finer) * 0.05 / finer, field))
    expected, actual = (
        ShotTransformer().compute_spectrum(item).crop_band(32, 320) for item in (LACTOSE, fine)
    )
    np.testing.assert_allclose(actual.absorbance, expected.absorbance, atol=0.02)
    np.testing.assert_allclose(actual.lag_rad, expected.lag_rad, atol=0.01)
    assert actual.snr_db == pytest.approx(expected.snr_db, abs=2)


@pytest.mark.parametrize(("slip_ps", "gain"), [(0.02, 1.0), (-0.02, 1.0), (0.015, 0.98)])
def test_thin_sheet_index_is_robust_to_drift(slip_ps, gain):
    rng = np.random.default_rng(0)
    time_ps, field = simulate_trace(rng, Material(1.5, 0.05), 0.13)
    shot = Shot(Curve(time_ps + slip_ps, field * gain), simulate_trace(rng))
    assert fit_slab(ShotTransformer().compute_spectrum(shot)).refractive_index == pytest.approx(
        1.5, abs=0.025
    )


def test_untrained_substances_are_mostly_unknown(bundle):
    table = np.load(get_shared_path("thz/pku_nucleobases6") / "spectra.npz")
    pipeline, frequency_thz = Pipeline(bundle, SPEC), table["freq_thz"].astype(float)
    shots = [
        Shot(absorption=Curve(frequency_thz, values))
        for values in table["absorption"][::3].astype(float)
    ]
    y_pred = [pipeline.push_chunk(item.to_chunk())[0]["label"] for item in shots]
    assert y_pred.count("unknown") >= 0.98 * len(y_pred)


def test_demo_identifies_first_pellet():
    with BackgroundCommand("edge-run", "--demo", "thz") as demo:
        events = demo.wait_until(lambda: demo.get_events("identification"), 300)
        assert events[0]["label"] == "lactose"
        demo.stop()
