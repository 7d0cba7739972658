"""Labels, scenes and splits, and `edge-train radar` on a user's files."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from support import get_shared_path, run_cli
from vedette_converters.radar.dataset import LabelledSweep, list_data_files, read_labelled_sweeps
from vedette_converters.radar.split import split_sweeps
from vedette_edge.bundle import load_bundle
from vedette_hw.sim.radar import encode_odim, simulate_scans
from vedette_training.radar import augmentation, decomposition
from vedette_training.radar.evaluate import ConfusionCounts
from vedette_training.radar.threshold import ValidationSet, apply_gabella_filter


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory):
    scan_directory = tmp_path_factory.mktemp("scans")
    for number, (sweep, rain) in enumerate(itertools.islice(simulate_scans(3), 4)):
        dated = replace(sweep, time_s=1e9 - 300 * number)
        (scan_directory / f"{number}.h5").write_bytes(encode_odim([(dated, rain)]))
    (scan_directory / "notes.txt").write_text("not a scan")
    return scan_directory


@pytest.fixture(scope="module")
def examples(scan_directory):
    return list(read_labelled_sweeps(list_data_files([scan_directory])))


def test_labels_follow_filter_loss(examples):
    sweep = replace(examples[0].sweep, dbz=np.array([[30, 30, 30, 30, 19, np.nan]], np.float32))
    example = LabelledSweep(sweep, np.array([[np.nan, 20, 25, 27, np.nan, 30]], np.float32))
    assert np.flatnonzero(example.clutter).tolist() == [0, 1]
    assert np.flatnonzero(example.kept).tolist() == [3]


@pytest.mark.parametrize(("radar", "is_wet"), [("depro", False), ("sehem", False), ("chlem", True)])
def test_retained_echo_on_dry_day_is_not_rain(radar, is_wet):
    for example in read_labelled_sweeps(list_data_files([get_shared_path(f"radar/{radar}")])):
        powers = decomposition.split_echo(example).powers
        assert powers[decomposition.RAIN].any() == is_wet
        total = np.nan_to_num(10 ** (example.sweep.dbz / 10))
        np.testing.assert_allclose(powers.sum(axis=0), total, rtol=1e-5)


def test_scenes_are_reproducible_from_seed(examples):
    one = [decomposition.split_echo(examples[0])]
    (first, y_true), (again, _) = (
        augmentation.generate_examples(one, 20, seed=5) for _ in range(2)
    )
    np.testing.assert_array_equal(first, again)
    assert 0.3 < y_true.mean() < 0.7


@pytest.mark.parametrize("is_validation", [False, True])
def test_training_and_validation_rays_are_disjoint(monkeypatch, is_validation):
    monkeypatch.setattr(augmentation, "SIMULATED_FRACTION", 0)
    monkeypatch.setattr(augmentation, "PICTURE_FRACTION", 0)
    monkeypatch.setattr(
        augmentation, "_resample_sector", lambda source, rows, *_: source.powers[:, rows[:, 0]]
    )
    powers = np.zeros((3, 360, 50), np.float32)
    powers[: decomposition.AMBIGUOUS, np.arange(360) // 12 % 5 == 0] = [[[1e3]], [[1e5]]]
    scenes = augmentation.generate_scenes(
        [decomposition.EchoSource(powers, 500, "a")], 9, np.random.default_rng(0), is_validation
    )
    assert any(scene.kinds.any() for scene in scenes) == is_validation


def test_threshold_minimizes_worst_error_ratio():
    rising = np.arange(1000) / 1000
    kinds = np.repeat([augmentation.CLUTTER, augmentation.OPEN_RAIN, augmentation.NEAR_RAIN], 1000)
    gabella_mask = np.concatenate([rising >= 0.4, rising < 0.9, rising < 0.3])
    # The ratios to the targets, t / 0.2 for misses and (1 - t) / 0.3 for near rain, meet at 0.4.
    assert ValidationSet(None, kinds, gabella_mask).select_threshold(np.tile(rising, 3)) == 0.4


@pytest.mark.parametrize(
    ("radar", "expected"), [("cawww", (0.913, 0.056)), ("depro", (0.908, 0.679))]
)
def test_gabella_filter_matches_wradlib(radar, expected):
    examples = read_labelled_sweeps(list_data_files([get_shared_path(f"radar/{radar}")]))
    low = (example for example in examples if example.sweep.elevation_deg <= 2)
    scores = sum(
        (
            ConfusionCounts.from_mask(example, apply_gabella_filter(example.sweep.dbz))
            for example in low
        ),
        ConfusionCounts(),
    ).compute_scores()
    assert (scores["recall"], scores["kept_flagged"]) == pytest.approx(expected, abs=6e-4)


def test_split_holds_out_radars_then_files_then_sector(examples):
    assert split_sweeps(examples)[:2] == (examples[1:], examples[:1])
    many = [
        LabelledSweep(replace(examples[0].sweep, radar=n), examples[0].filtered) for n in "abcde"
    ]
    assert split_sweeps(many)[:2] == (many[:4], many[4:])
    (training,), (validation,), _ = split_sweeps(examples[:1])
    assert training.sweep.azimuths_deg.max() < 270 < validation.sweep.azimuths_deg.min()


def test_files_without_both_fields_are_rejected(tmp_path):
    path = get_shared_path("radar/quirks/knmi_polar_volume.h5")
    result = run_cli("edge-train", "radar", path, "--out", tmp_path / "own.bundle", status=2)
    assert "TH and DBZH" in result.stderr


def test_gate_model_generalizes_to_other_files(scan_directory, tmp_path):
    out, other = tmp_path / "own.bundle", tmp_path / "other.h5"
    run_cli("edge-train", "radar", scan_directory, "--out", out, "--epochs", 1)
    assert "Clutter found and rain flagged" in out.with_suffix(".html").read_text()
    assert 0.05 <= load_bundle(out).manifest.thresholds["clutter"] <= 0.95
    assert load_bundle(out).flatbuffers["digits"] == load_bundle("radar").flatbuffers["digits"]
    other.write_bytes(encode_odim([next(simulate_scans(4))]))
    scores = json.loads(run_cli("edge-train", "evaluate", out, other).stdout)
    assert scores["recall"] > 0.9
    assert scores["kept_flagged"] < 0.08


def test_regions_model_separates_clutter_from_rain(tmp_path):
    out, data = tmp_path / "own.bundle", get_shared_path("radar/aucap")
    run_cli("edge-train", "radar", data, "--arch", "regions", "--out", out)
    bundle = load_bundle(out)
    assert list(bundle.flatbuffers) == ["digits"]
    # Measured: 0.935 and 0.343. Marked cells include their rain, but marking all would give 1.0.
    scores = bundle.manifest.scores["held_back"]
    assert scores["recall"] > 0.9
    assert scores["kept_flagged"] < 0.4
