"""The radar application: texture, regions, events, files, alarms and pictures."""

import io
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from analyser_support import list_states, start_analyser
from vedette_edge.application import Site
from vedette_edge.apps.radar import APPLICATION, gates, texture
from vedette_edge.apps.radar import plots as picture
from vedette_edge.apps.radar.options import Options
from vedette_edge.apps.radar.outputs import OutputWriter
from vedette_edge.apps.radar.regions import MAX_REGIONS, find_regions
from vedette_edge.bundle import load_bundle
from vedette_edge.kernels import glcm_map
from vedette_edge.pipeline import Pipeline
from vedette_edge.plots import View
from vedette_edge.rules import SENSOR_RULE
from vedette_edge.store.clips import load_clip, save_clip
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.radar.sweep import SPEC, Sweep, get_mask
from vedette_hw.signal import join_chunks
from vedette_hw.sim.radar import encode_odim, simulate_scans

seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("radar")


@pytest.fixture(scope="module")
def scan():
    return next(simulate_scans(1))


def create_sweep(dbz, azimuths_deg=None, **facts):
    even_deg = (np.arange(len(dbz)) + 0.5) * 360 / len(dbz)
    return Sweep(
        dbz=np.asarray(dbz, np.float32),
        azimuths_deg=even_deg if azimuths_deg is None else np.asarray(azimuths_deg, float),
        **{"gate_m": 1000.0, "time_s": 0.0, "elevation_deg": 0.0, "quantity": "TH", **facts},
    )


def analyse_sweep(bundle, sweep, **options):
    pipeline = Pipeline(bundle, SPEC, site=Site(options))
    events = pipeline.push_chunk(sweep.to_chunk())
    return events, get_mask(pipeline.annotated_chunk.records[0])


def extract_features(sweep):
    indices = np.arange(sweep.dbz.size)
    rows = gates.FeatureExtractor(sweep, indices).extract_features(indices)
    return rows.reshape(*sweep.dbz.shape, -1)


@given(seeds, st.sampled_from([1, 9, texture.MAX_LEVEL + 1]))
def test_glcm_features_equal_glcm_map(seed, top):
    levels = np.random.default_rng(seed).integers(0, top, (9, 11)).astype(np.uint8)
    counts, actual = np.zeros(texture.GLCM_SCRATCH_SIZE, np.uint16), np.zeros(4)
    texture.compute_glcm_features(levels, 4, 6, counts, actual)
    expected = glcm_map(levels // 4, texture.GREY_LEVEL_COUNT, texture.GLCM_WINDOW)[4, 6]
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    assert not counts[: texture.GREY_LEVEL_COUNT**2].any()


@given(seeds, st.integers(1, 9))
def test_features_wrap_around_north(seed, cells):
    dbz = np.random.default_rng(seed).uniform(-10, 90, (40, 13))
    rotated = extract_features(create_sweep(np.roll(dbz, 4 * cells, axis=0)))
    np.testing.assert_array_equal(
        rotated, np.roll(extract_features(create_sweep(dbz)), 4 * cells, axis=0)
    )


def test_sector_across_north_is_contiguous():
    dbz = np.random.default_rng(0).uniform(0, 60, (30, 13))
    across = create_sweep(np.roll(dbz, -11, axis=0), [*range(19), *range(349, 360)])
    plain = extract_features(create_sweep(dbz, range(100, 130)))
    np.testing.assert_array_equal(extract_features(across), np.roll(plain, -11, axis=0))


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([np.nan, -30, 10, 45, 199]))
def test_any_small_sweep_is_analysed(bundle, rays, bins, dbz):
    (event,), mask = analyse_sweep(bundle, create_sweep(np.full((rays, bins), dbz)))
    assert event["echo_gates"] == rays * bins * (dbz >= 10) >= mask.sum()


def test_network_receives_only_gates_with_echo():
    dbz, batches = np.full((360, 900), np.nan), []
    dbz[5:9, 100:110], dbz[200] = 30, 9.5

    def predict(batch):
        batches.append(len(batch))
        return np.ones((*batch.shape[:2], 1))

    np.testing.assert_array_equal(
        gates.compute_clutter_mask(create_sweep(dbz), predict, 0.5, 10), dbz == 30
    )
    assert batches == [1, 1]


def test_cascade_skips_uniform_rain_but_finds_single_peak(bundle):
    dbz, gate_counts = np.random.default_rng(0).normal(30, 0.5, (360, 256)), []
    dbz[101, 77] = 55

    def predict(batch):
        gate_counts.append(batch.shape[0] * batch.shape[1])
        return bundle.create_models()["gates"](batch)

    np.testing.assert_array_equal(
        gates.compute_clutter_mask(create_sweep(dbz), predict, 0.5, 10), dbz == 55
    )
    assert sum(gate_counts) < dbz.size / 10


def test_builtin_models_are_full_int8(bundle):
    assert [model.list_float_tensors() for model in bundle.create_models().values()] == [[], []]


@given(seeds, st.floats(0.05, 0.6))
def test_regions_equal_scipy_components(seed, density):
    mask = np.random.default_rng(seed).random((24, 15)) < density
    mask[0] = False
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    areas_km2 = mask * (np.arange(15) + 0.5) * 2 * math.pi / 24
    expected = sorted(ndimage.sum(areas_km2, labels, range(1, count + 1)), reverse=True)
    rotated = np.roll(mask, seed % 24, axis=0)
    regions = find_regions(create_sweep(30 * rotated), rotated)
    assert regions.count == count
    actual = [region["area_km2"] for region in regions.largest]
    np.testing.assert_allclose(actual, expected[:MAX_REGIONS], atol=1e-3)


def test_region_across_north_has_correct_geometry():
    dbz = np.full((360, 50), np.nan)
    dbz[356:, 10:20], dbz[:6, 10:20] = 30, 41.5
    (region,) = find_regions(create_sweep(dbz, start_m=500.0, elevation_deg=60.0), dbz > 0).largest
    assert region == {
        "azimuth_deg": 1.0,
        "azimuth_start_deg": 356.0,
        "azimuth_end_deg": 6.0,
        "range_km": 15.5,
        "range_start_km": 10.5,
        "range_end_km": 20.5,
        "area_km2": pytest.approx(math.pi * (20.5**2 - 10.5**2) / 36 / 4, abs=1e-3),
        "gates": 100,
        "peak_dbz": 41.5,
    }


def test_ring_has_no_azimuth_and_sector_does_not_wrap():
    mask = np.ones((90, 2), bool)
    (ring,) = find_regions(create_sweep(mask), mask).largest
    assert (ring["azimuth_deg"], ring["azimuth_start_deg"], ring["azimuth_end_deg"]) == (
        None,
        0,
        360,
    )
    mask[40] = False
    halves = find_regions(create_sweep(mask, np.arange(90) + 0.5), mask).largest
    assert [(item["azimuth_start_deg"], item["azimuth_end_deg"]) for item in halves] == [
        (41, 90),
        (0, 40),
    ]


def test_simulated_clutter_is_marked_and_rain_is_not(bundle, scan):
    sweep, rain = scan
    (event,), mask = analyse_sweep(bundle, sweep)
    loss_db, is_strong = sweep.dbz - rain, sweep.dbz >= 20
    assert mask[is_strong & ~(loss_db < 10)].mean() > 0.9
    assert mask[is_strong & (loss_db <= 3)].mean() < 0.06
    assert (event["skipped"], event["mask"], event["clutter_gates"]) == (False, None, mask.sum())
    assert analyse_sweep(bundle, sweep, threshold=0.95)[1].sum() < mask.sum()


@pytest.mark.parametrize(("limit_deg", "skipped"), [(None, False), (32, False), (31.9, True)])
def test_high_sweep_from_file_is_skipped_only_with_limit(bundle, scan, limit_deg, skipped):
    high = replace(scan[0], elevation_deg=32.0)
    (event,), _ = analyse_sweep(bundle, high, max_elevation_deg=limit_deg)
    assert (event["skipped"], not event["regions"], bool(event["reason"])) == (skipped,) * 3


def analyse_file(bundle, path, **options):
    pipeline = Pipeline(bundle, SPEC, site=Site({key: str(path) for key, path in options.items()}))
    return [event for chunk in read_recording(path) for event in pipeline.push_chunk(chunk)]


def test_mask_is_independent_of_filtered_field(bundle, scan, tmp_path):
    (tmp_path / "a").write_bytes(encode_odim([scan, (scan[0], scan[1] * np.nan)]))
    first, second = analyse_file(bundle, tmp_path / "a", masks_dir=tmp_path)
    assert first["mask"] != second["mask"]
    np.testing.assert_array_equal(np.load(first["mask"]), np.load(second["mask"]))


def test_cleaned_copy_preserves_source_and_is_not_cleaned_again(bundle, scan, tmp_path):
    path, content = tmp_path / "scan.h5", encode_odim([scan, scan])
    path.write_bytes(content)
    first, last = analyse_file(bundle, path, cleaned_dir=tmp_path, masks_dir=tmp_path / "masks")
    assert (path.read_bytes(), first["cleaned"]) == (content, None)
    for event, chunk in zip((first, last), read_recording(Path(last["cleaned"])), strict=True):
        expected = np.where(np.load(event["mask"]), np.nan, scan[0].dbz)
        np.testing.assert_array_equal(Sweep.from_chunk(chunk).dbz, expected)
    again = analyse_file(bundle, Path(last["cleaned"]), cleaned_dir=tmp_path)
    assert [(item["skipped"], item["cleaned"]) for item in again] == [(True, None)] * 2


def test_cleaned_copy_keeps_weak_gates_under_cell_mask(scan, tmp_path):
    (path := tmp_path / "scan.h5").write_bytes(encode_odim([scan]))
    sweep = Sweep.from_chunk(next(read_recording(path)))
    outputs = OutputWriter(Options(cleaned_dir=str(tmp_path)), "a model")
    paths, _ = outputs.write_outputs(sweep, np.ones(sweep.dbz.shape, bool))
    copy = Path(paths["cleaned"])
    assert (sweep.dbz < 10).any()
    expected = np.where(sweep.dbz < 10, sweep.dbz, np.nan)
    np.testing.assert_array_equal(Sweep.from_chunk(next(read_recording(copy))).dbz, expected)


def test_live_view_prefers_analysed_sweep(bundle, scan):
    pipeline, events, chunks = Pipeline(bundle, SPEC, site=Site({"max_elevation_deg": 2})), [], []
    for elevation_deg in (0.5, 9.0):
        events += pipeline.push_chunk(replace(scan[0], elevation_deg=elevation_deg).to_chunk())
        chunks.append(pipeline.annotated_chunk)
    shown = [APPLICATION.plots(View(signal, events)) for signal in (join_chunks(chunks), chunks[1])]
    titles = [plot.title for plots in shown for plot in plots]
    assert titles == ["Reflectivity, with clutter outlined", "Reflectivity"]


def test_skipped_picture_has_no_cleaned_copy(bundle, tmp_path):
    (path := tmp_path / "scan.png").write_bytes(b"\x89PNG")
    sweep = create_sweep(np.ones((9, 9)), quantity="picture", unusable="No range.", path=str(path))
    events, _ = analyse_sweep(bundle, sweep, cleaned_dir=str(tmp_path))
    assert [(item["kind"], item["cleaned"]) for item in events] == [("clutter", None)]


@pytest.mark.parametrize("cut_dbz", [15, 20])
def test_rain_edge_at_cutoff_is_not_clutter(bundle, scan, cut_dbz):
    sweep, rain = scan
    truncated = np.where(sweep.dbz >= cut_dbz, sweep.dbz, np.nan)
    _, mask = analyse_sweep(bundle, replace(sweep, dbz=truncated))
    loss_db = truncated - rain
    assert mask[(truncated < cut_dbz + 3) & (loss_db <= 3)].mean() < 0.06
    assert mask[(truncated >= 20) & ~(loss_db < 10)].mean() > 0.9


def test_few_weak_gates_are_not_treated_as_cutoff(bundle):
    dbz = np.full((360, 100), np.nan)
    dbz[::30, 20] = 25
    np.testing.assert_array_equal(analyse_sweep(bundle, create_sweep(dbz))[1], dbz > 0)


def test_write_error_gives_one_fault_and_keeps_events(bundle, scan, tmp_path):
    site = Site({"masks_dir": str(tmp_path / "masks")})
    pipeline = Pipeline(bundle, SPEC, site=site)
    (tmp_path / "masks").write_text("in the way")
    kinds = [event["kind"] for _ in range(2) for event in pipeline.push_chunk(scan[0].to_chunk())]
    assert kinds == ["clutter", "fault", "clutter"]
    with pytest.raises(InputError, match="give another directory"):
        Pipeline(bundle, SPEC, site=site)


def test_write_error_lasts_until_a_file_is_written(bundle, scan, tmp_path):
    analyser = start_analyser(bundle, SPEC, {"masks_dir": str(tmp_path / "masks")})
    (tmp_path / "masks").touch()
    assert analyser.push(scan[0].to_chunk())[-1].is_lasting
    (tmp_path / "masks").unlink()
    recovery = analyser.push(scan[0].to_chunk())[-1]
    assert (recovery.kind, recovery.fields["what"]) == ("recovery", "output")


CLEAR = {"dbz": np.full((360, 100), 5.0)}
CLUTTER = {"dbz": CLEAR["dbz"].copy()}
CLUTTER["dbz"][85:95, 40:50] = np.random.default_rng(0).uniform(20, 60, (10, 10))
UNUSABLE = {**CLEAR, "unusable": "The radar reports a malfunction in this sweep."}
HIGH = {**CLEAR, "elevation_deg": 9.0}


@pytest.mark.parametrize(
    ("sweeps", "expected"),
    [
        ([CLEAR, UNUSABLE, HIGH, CLEAR, HIGH], "ok no_data no_data ok ok"),
        ([CLUTTER, HIGH, CLEAR, CLEAR], "alarm alarm alarm ok"),
        ([CLUTTER, *[{**CLEAR, "elevation_deg": 1.5}] * 7], "alarm " * 7 + "ok"),
        ([CLUTTER, *[{**CLEAR, "radar": "other"}] * 4], "alarm " * 5),
        ([HIGH] * 8, "ok " * 7 + "no_data"),
        ([{**CLEAR, "gate_m": 100.0}], "no_data"),
        ([{"dbz": CLEAR["dbz"] * np.nan, "is_filtered": x} for x in (True, False)], "ok no_data"),
        ([{**CLEAR, "path": "a"}, {**UNUSABLE, "path": "a", "number": 2}], "ok ok"),
    ],
    ids=[
        *("unusable", "pause", "higher beam", "other radar", "always too high"),
        *("short range", "no echo", "split cut"),
    ],
)
def test_clutter_rule_states(bundle, sweeps, expected):
    options = {"alarm_area_km2": 50, "alarm_beyond_km": 20, "max_elevation_deg": 2}
    chunks = [
        create_sweep(**sweep, time_s=300.0 * index).to_chunk() for index, sweep in enumerate(sweeps)
    ]
    assert list_states(start_analyser(bundle, SPEC, options), chunks, "clutter") == expected.split()


def test_sensor_without_rule_has_no_data_only_for_unusable_sweep(bundle):
    analyser = start_analyser(bundle, SPEC, {"max_elevation_deg": 2})
    chunks = [create_sweep(**sweep).to_chunk() for sweep in (HIGH, UNUSABLE, CLUTTER)]
    assert analyser.get_rules() == []
    assert list_states(analyser, chunks, SENSOR_RULE) == ["ok", "no_data", "ok"]


def test_alarm_pause_is_per_radar(bundle, scan):
    pipeline = Pipeline(bundle, SPEC, site=Site({"alarm_area_km2": 1}))
    events = [
        event
        for name in "abab"
        for event in pipeline.push_chunk(replace(scan[0], radar=name).to_chunk())
    ]
    assert [item["radar"] for item in events if item["kind"] == "alarm"] == ["a", "b"]


def test_alarm_reports_location_and_respects_pause(bundle):
    dbz = np.full((360, 100), np.nan)
    dbz[85:95, 40:50] = np.random.default_rng(0).uniform(20, 60, (10, 10))

    def collect_alarms(**options):
        pipeline = Pipeline(bundle, SPEC, site=Site(options))
        chunks = [create_sweep(dbz, time_s=time_s).to_chunk() for time_s in (0.0, 300.0, 900.0)]
        return [
            event
            for chunk in chunks
            for event in pipeline.push_chunk(chunk)
            if event["kind"] == "alarm"
        ]

    first, second = collect_alarms(alarm_area_km2=50)
    assert first["reason"].endswith("square kilometres, 45 kilometres to the east.")
    assert second["time"] == "1970-01-01T00:15:00.000Z"
    assert collect_alarms() == []
    assert collect_alarms(alarm_area_km2=90) == []
    assert collect_alarms(alarm_area_km2=1, alarm_beyond_km=50) == []


def test_event_plot_from_clip_shows_clutter_at_true_position(bundle, tmp_path):
    dbz = np.full((360, 100), np.nan)
    dbz[40:50, 40:50] = np.random.default_rng(0).uniform(20, 60, (10, 10))
    dbz[180:270, 70:] = 8  # below min_dbz, but drawn
    chunk, pipeline = create_sweep(dbz).to_chunk(), Pipeline(bundle, SPEC)
    (event,) = pipeline.push_chunk(chunk)
    assert get_mask(chunk.records[0]) is None  # the input is not modified
    save_clip(tmp_path / "clip.npz", pipeline.annotated_chunk)
    (plot,) = APPLICATION.plots(View(load_clip(tmp_path / "clip.npz"), event=event))
    pixels = np.asarray(PIL.Image.open(io.BytesIO(plot.png)).convert("RGB"))[: picture.SIDE_PX]
    rows, columns = np.nonzero((pixels == (0xB0, 0x20, 0x6E)).all(axis=2))
    east_km, north_km = (
        200 * (columns / picture.SIDE_PX - 0.5),
        200 * (0.5 - rows / picture.SIDE_PX),
    )
    assert len(rows) > 200
    np.testing.assert_allclose(np.hypot(east_km, north_km), 45, atol=5.3)
    np.testing.assert_allclose(np.degrees(np.arctan2(east_km, north_km)), 45, atol=5.3)
    assert not list(APPLICATION.plots(View(chunk, event={**event, "sweep": 2})))


def test_outputs_of_non_utf8_file_have_valid_names(bundle, scan, tmp_path):
    path = tmp_path / os.fsdecode(b"m\xe9t\xe9o.h\xff")
    path.write_bytes(encode_odim([scan]))
    options = dict.fromkeys(("masks_dir", "pictures_dir", "cleaned_dir"), tmp_path / "out")
    (event,) = analyse_file(bundle, path, **options)
    paths = {Path(event[field]) for field in APPLICATION.output_fields}
    assert paths == set((tmp_path / "out").iterdir())
    assert {(path.name[:6], path.suffix) for path in paths} == {
        ("m_t_o_", suffix) for suffix in (".npy", ".png", ".h_")
    }
