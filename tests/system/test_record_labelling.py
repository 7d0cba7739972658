"""Label, export and train on THz shots and radar sweeps, through the installed commands."""

import itertools
import json
import os
from dataclasses import replace

import numpy as np
import pytest

from radar_pictures import create_shower, draw_sweep, to_toml
from support import parse_events, run_cli
from vedette_converters.radar.dataset import list_data_files, read_labelled_sweeps
from vedette_converters.thz.dataset import read_labelled_shots
from vedette_edge.bundle import load_bundle
from vedette_hw.sim.radar import encode_odim, simulate_scans
from vedette_hw.sim.thz import MATERIALS, Material, encode_toptica_csv, simulate_shot

NON_UTF8_STEM = os.fsdecode(b"mesur\xe9")


def analyse_files(tmp_path, kind, paths, *flags):
    result = run_cli("edge-run", *flags, "--data-dir", tmp_path / "box", "--input", *paths)
    return parse_events(result.stdout, kind)


def export_set(tmp_path, events, labels):
    """Label the events, export them to `tmp_path / "set"`, and return the log."""
    data_flags = ("--data-dir", tmp_path / "box")
    for event, label in zip(events, labels, strict=True):
        run_cli("edge-ctl", "label", *data_flags, "--event", event["id"], "--as", label)
    return run_cli("edge-ctl", "export", "set", *data_flags, "--out", tmp_path / "set").stderr


@pytest.mark.slow
def test_labelled_shots_train_a_model_that_identifies_them(tmp_path):
    materials = {
        "glucose": MATERIALS["glucose"],
        "tartrate": Material(1.6, 0.3, ((0.8, 0.8, 0.05), (1.6, 1.2, 0.08))),
    }
    rng, labels, paths = np.random.default_rng(0), [*materials] * 4, []
    for number, label in enumerate(labels):
        shot = simulate_shot(rng, materials[label], rng.uniform(0.8, 1.6))
        paths.append(tmp_path / f"{NON_UTF8_STEM}{number}.csv")
        paths[-1].write_bytes(encode_toptica_csv(shot.sample, shot.reference))
    events = analyse_files(tmp_path, "identification", paths[:6])
    assert [event["label"] for event in events] == ["glucose", "unknown"] * 3

    export_set(tmp_path, events, labels[:6])
    exported = {
        (item.label, item.shot.sample.y.tobytes(), item.shot.reference.y.tobytes())
        for item in read_labelled_shots([tmp_path / "set"])
    }
    columns = [np.loadtxt(path, delimiter=",", skiprows=1).T for path in paths[:6]]
    assert exported == {
        (label, sample.tobytes(), reference.tobytes())
        for label, (_, sample, reference) in zip(labels[:6], columns, strict=True)
    }

    bundle_path = tmp_path / "lab.bundle"
    run_cli("edge-train", "thz", tmp_path / "set", "--once", "--out", bundle_path)
    unseen = parse_events(run_cli("edge-run", "--model", bundle_path, "--input", *paths[6:]).stdout)
    assert [event["label"] for event in unseen] == labels[6:]


@pytest.mark.slow
def test_labelled_sweeps_train_a_model_that_finds_clutter(tmp_path):
    (mixed, rain), (second, second_rain), unseen = itertools.islice(simulate_scans(3), 3)
    ground = np.where(second.dbz - np.nan_to_num(second_rain) >= 10, second.dbz, np.nan)
    fields = {"Clutter": mixed.dbz, "rain": rain, "dry": ground, "birds": rain}
    paths = [tmp_path / f"{NON_UTF8_STEM}{label}.h5" for label in fields]
    for path, dbz in zip(paths, fields.values(), strict=True):
        path.write_bytes(encode_odim([(replace(mixed, dbz=dbz), dbz)]))
    events = analyse_files(tmp_path, "clutter", paths, "--masks", tmp_path / "masks")

    assert "use clutter, rain or dry" in export_set(tmp_path, events, fields)
    expected_masks = {"Clutter": np.load(events[0]["mask"]), "rain": False, "dry": True}
    assert len(list_data_files([tmp_path / "set"])) == len(expected_masks)
    for label, mask in expected_masks.items():
        (example,) = read_labelled_sweeps(list_data_files([tmp_path / "set" / label]))
        np.testing.assert_array_equal(example.sweep.dbz, fields[label])
        np.testing.assert_array_equal(example.clutter, mask & (fields[label] >= 20))
        np.testing.assert_array_equal(example.kept, ~example.clutter & (fields[label] >= 20))

    bundle_path, unseen_path = tmp_path / "site.bundle", tmp_path / "unseen.h5"
    run_cli("edge-train", "radar", tmp_path / "set", "--epochs", 1, "--out", bundle_path)
    assert load_bundle(bundle_path).manifest.trained_on[0] == "Radar files: 3"
    unseen_path.write_bytes(encode_odim([unseen]))
    scores = json.loads(run_cli("edge-train", "evaluate", bundle_path, unseen_path).stdout)
    assert scores["recall"] > 0.9
    assert scores["kept_flagged"] < 0.08


def test_exported_picture_has_its_printed_elevation(tmp_path):
    image, profile = draw_sweep(create_shower(), caption="Elev: 1.45deg")
    image.save(path := tmp_path / f"{NON_UTF8_STEM}.png")
    (config := tmp_path / "box.toml").write_text(f"[radar.picture]\n{to_toml(profile)}")
    export_set(tmp_path, analyse_files(tmp_path, "clutter", [path], "--config", config), ["rain"])
    (example,) = read_labelled_sweeps(list_data_files([tmp_path / "set"]))
    assert (example.sweep.elevation_deg, example.sweep.gate_m) == (1.45, 1000)
    assert example.kept[63:97, 42:78].all()
