import json

import numpy as np
import pytest
from sklearn.svm import SVC

from infrasound_dataset import write_class_directories
from support import get_shared_path, parse_events, run_cli
from vedette_converters.infrasound.clips import read_clips
from vedette_converters.infrasound.examples import examples_of, stacked
from vedette_converters.package import write_bundle
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_edge.bundle import load_bundle
from vedette_hw.source import SourceOptions
from vedette_training.infrasound import TRAINER, builtin
from vedette_training.infrasound.train import fit_classifier
from vedette_training.infrasound.training_set import TrainingSet
from vedette_training.trainer import Recipe


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("site"), 32)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("unseen"), 15, seed=1)


def test_class_directories_give_bundle_and_report(site, unseen, tmp_path):
    bundle = tmp_path / "site.bundle"
    run_cli("edge-train", "infrasound", site, "--out", bundle, "--repeats", 1)
    loaded = load_bundle(bundle)
    assert loaded.manifest.labels == ("explosion", "lightning", "noise")
    assert loaded.create_models()["classifier"].list_float_tensors() == []
    report = (tmp_path / "site.html").read_text()
    for words in ("Confusion", "ROC", "Baseline", "Beta a", "Float against int8"):
        assert words in report

    scores = json.loads(run_cli("edge-train", "evaluate", bundle, unseen).stdout)
    assert scores["recordings"] == 45
    assert scores["undetected"]["noise"] == 15
    assert scores["accuracy_percent"] >= 90

    process = run_cli("edge-run", "--input", *unseen.glob("lightning/?.wav"), "--model", bundle)
    assert "lightning" in {event["label"] for event in parse_events(process.stdout, "detection")}


@pytest.mark.parametrize(
    ("architecture", "options", "section"),
    [
        ("svm", {"augment": "gan", "penalty": [("noise", 0.5)]}, "Effect of the GAN"),
        ("cnn", {}, "Examples"),
    ],
)
def test_svm_and_cnn_run_in_int8(site, unseen, tmp_path, architecture, options, section):
    examples = examples_of(read_clips([site], SourceOptions()))
    trained = fit_classifier(
        examples, "site", Recipe(architecture, options=options), QuantizationTolerance()
    )
    bundle = write_bundle(trained, tmp_path / "m.bundle", "m", None)
    assert bundle.create_models()["classifier"].list_float_tensors() == []
    assert TRAINER.evaluate(bundle, [unseen], SourceOptions())["accuracy_percent"] >= 80
    assert section in [candidate.title for candidate in trained.sections if candidate.parts]


def test_svm_network_matches_scikit_learn():
    from vedette_training.infrasound.svm import fit_svm

    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [8, 60, 40])
    inputs = rng.normal(size=(len(classes), 8)) + rng.normal(size=(3, 8))[classes]
    network, penalties = fit_svm(inputs, classes, 0, {0: 0.25})
    assert penalties[0] == 0.25
    standardized = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    machines = [SVC(C=penalty, gamma=1 / 8, class_weight="balanced") for penalty in penalties]
    margins = np.column_stack(
        [
            machine.fit(standardized, classes == index).decision_function(standardized)
            for index, machine in enumerate(machines)
        ]
    )
    logits = np.log(network(inputs)) / 2.5
    np.testing.assert_allclose(np.diff(logits), np.diff(margins), atol=0.02)


def test_gan_doubles_minority_class_with_similar_new_inputs():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1], [50, 20])
    inputs = rng.normal(size=(70, 4)) + 10 * classes[:, np.newaxis]
    doubled = TrainingSet(inputs, classes, np.array([50, 20])).augment_minority_class(0)
    assert np.bincount(doubled.classes).tolist() == [50, 40]
    generated = doubled.inputs[70:]
    assert generated.mean() == pytest.approx(10, abs=0.6)
    assert 0.4 < generated.std(axis=0).mean() < 2
    assert not np.isin(generated, inputs).all(axis=1).any()


@pytest.mark.parametrize(
    ("directory", "options", "cause"),
    [
        ("site", (), "has 1 usable recordings"),
        ("site/noise", (), "no class directories"),
        ("absent", (), "no class directories"),
        ("site", ("--target", "x"), "remove --target x"),
        ("site", ("--penalty", "noise=1"), "add --arch svm"),
        ("site", ("--arch", "svm", "--penalty", "rain=1"), "one of explosion, lightning, noise"),
    ],
)
def test_invalid_input_is_rejected_with_cause(tmp_path, directory, options, cause):
    write_class_directories(tmp_path / "site", 1)
    arguments = ("infrasound", tmp_path / directory, "--out", tmp_path / "m.bundle", *options)
    assert cause in run_cli("edge-train", *arguments, status=2).stderr


def test_builtin_examples_are_deterministic_and_cover_every_class(monkeypatch):
    monkeypatch.setattr(builtin, "TRAINING_SCENES", 120)
    monkeypatch.setattr(builtin, "VALIDATION_SCENES", 2)
    monkeypatch.setattr(builtin, "WIND_REPLAYS", 1)
    first, second = (
        builtin.generate_builtin_examples(get_shared_path("infrasound"), 5).training
        for _ in range(2)
    )
    assert {example.label for example in first} == set(builtin.LABELS)
    np.testing.assert_array_equal(*(stacked(run, builtin.LABELS)[0] for run in (first, second)))
