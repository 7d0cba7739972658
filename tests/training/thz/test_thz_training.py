from dataclasses import replace

import numpy as np
import pytest

from thz_shots import NEW, PLASTICS, SUGARS, write_shots
from vedette_converters.package import write_bundle
from vedette_converters.request import Request
from vedette_converters.thz.dataset import normalize_labels, read_labelled_shots
from vedette_edge.apps.thz.settings import Settings
from vedette_edge.bundle import load_bundle
from vedette_hw.errors import InputError
from vedette_hw.sim.thz import MATERIALS
from vedette_hw.source import SourceOptions
from vedette_training.report import write_report
from vedette_training.thz import TRAINER
from vedette_training.thz.train import ARCHITECTURES
from vedette_training.trainer import Recipe


def train_bundle(data, architecture="peaks", epochs=None, **flags):
    options = {"reference": None, "add_to": None, "once": True, **flags}
    draft = TRAINER.train(Request((data,)), Recipe(architecture, epochs=epochs, options=options))
    bundle = write_bundle(draft, data.with_suffix(".bundle"), "own", None)
    write_report(data.with_suffix(".html"), bundle.manifest, draft.sections)
    return bundle


def evaluate_accuracy(bundle, data):
    return TRAINER.evaluate(bundle, [data], SourceOptions())["accuracy_percent"]


@pytest.fixture
def _fewer_copies(monkeypatch):
    for name, default in ARCHITECTURES.items():
        monkeypatch.setitem(
            ARCHITECTURES, name, replace(default, copy_count=default.copy_count // 4)
        )


def test_directory_name_matches_label_ignoring_case(tmp_path):
    names = {"Lactose Monohydrate": "lactose", "FRUCTOSE": "fructose"}
    data = write_shots(
        tmp_path, {name: MATERIALS[material] for name, material in names.items()}, (1,), 1
    )
    assert evaluate_accuracy(load_bundle("thz"), data) == 100
    shots = normalize_labels(["Fructose"], read_labelled_shots([data]))
    assert [item.label for item in shots] == ["Fructose", "Lactose Monohydrate"]


def test_invalid_data_is_rejected_with_cause(tmp_path):
    data = write_shots(tmp_path / "data", NEW, (1,))
    with pytest.raises(InputError, match="--add-to"):
        train_bundle(data)
    reference = data / "new" / "20240101" / "ref_air.csv"
    reference.with_name("ref_dry.csv").write_bytes(reference.read_bytes())
    with pytest.raises(InputError, match="could both be the reference"):
        train_bundle(data)
    np.savez(tmp_path / "table.npz", absorption=np.zeros(3))
    with pytest.raises(InputError, match="freq_thz"):
        train_bundle(tmp_path / "table.npz")


@pytest.mark.usefixtures("_fewer_copies")
def test_featureless_plastics_are_identified_at_other_thicknesses(tmp_path):
    bundle = train_bundle(
        write_shots(tmp_path / "data", PLASTICS, thickness_mm=(0.2, 0.4)), once=False
    )
    assert bundle.manifest.settings_as(Settings).stages.optics
    later = write_shots(
        tmp_path / "later", {**PLASTICS, "air": None}, (5,), thickness_mm=(0.15, 0.55)
    )
    assert evaluate_accuracy(bundle, later) == 100
    report = (tmp_path / "data.html").read_text()
    assert all(
        part in report for part in ("Without smoothing", "By concentration", "First 256 bins")
    )


@pytest.mark.usefixtures("_fewer_copies")
def test_three_shots_add_substance_to_builtin_model(tmp_path):
    data = write_shots(tmp_path / "data", {**NEW, "Lactose": MATERIALS["lactose"]}, (1,), 3)
    bundle = train_bundle(data, add_to="thz")
    assert len(bundle.manifest.labels) == 11
    assert (
        evaluate_accuracy(
            bundle, write_shots(tmp_path / "later", {**NEW, **SUGARS, **PLASTICS}, (5,))
        )
        == 100
    )


@pytest.mark.usefixtures("_fewer_copies")
def test_unidentifiable_substance_logs_warning(tmp_path, caplog):
    train_bundle(write_shots(tmp_path / "data", {**NEW, "air": None}, (1,), 3), epochs=3)
    assert "names only 0 of 3 shots of air" in caplog.text
    assert "shots of new that" not in caplog.text


@pytest.mark.usefixtures("_fewer_copies")
@pytest.mark.parametrize("architecture", ["lstm", "cnn", "knn"])
def test_fixed_band_architectures_run_in_int8(tmp_path, architecture):
    materials = {"lactose": MATERIALS["lactose"], **NEW}
    bundle = train_bundle(write_shots(tmp_path / "data", materials), architecture, 12)
    assert evaluate_accuracy(bundle, write_shots(tmp_path / "later", materials, (5,))) == 100
