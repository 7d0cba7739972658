import json

import numpy as np
import pytest

from infrasound_dataset import write_class_directories
from support import run_cli
from vedette_converters.adopter import UserModelSpec
from vedette_converters.infrasound.clips import read_clips
from vedette_converters.infrasound.examples import examples_of, stacked
from vedette_converters.infrasound.importer import ADOPTER
from vedette_converters.request import Request
from vedette_hw.errors import InputError
from vedette_hw.source import SourceOptions

LABELS = ("noise", "lightning", "explosion")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("site"), 24)


def test_a_users_classifier_becomes_a_bundle(site, tmp_path):
    import keras
    from sklearn.linear_model import LogisticRegression

    examples = examples_of(read_clips([site], SourceOptions()))
    fitted = LogisticRegression().fit(*stacked(examples, LABELS))
    network = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3, activation="softmax")])
    network.set_weights([fitted.coef_.T, fitted.intercept_])
    model, bundle = tmp_path / "user.keras", tmp_path / "user.bundle"
    network.save(model)
    options = ("--app", "infrasound", "--labels", ",".join(LABELS), "--out", bundle)
    run_cli("edge-convert", model, site, *options)
    scores = json.loads(run_cli("edge-train", "evaluate", bundle, site).stdout)
    assert scores["accuracy_percent"] >= 75


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (UserModelSpec((9,), (3,), LABELS), r"the features \(8,\)"),
        (UserModelSpec((8,), (3,), ()), "with --labels"),
        (UserModelSpec((8,), (2,), LABELS[:2]), "classes explosion"),
    ],
)
def test_incompatible_model_is_rejected(site, model, cause):
    with pytest.raises(InputError, match=cause):
        ADOPTER(model, Request((site,)))


def test_input_shape_selects_input_kind_and_logits_are_rejected(site):
    result = ADOPTER(UserModelSpec((32, 32, 1), (3,), LABELS), Request((site,)))
    assert result.manifest.settings["inputs"] == "spectrogram"
    with pytest.raises(InputError, match="softmax"):
        result.dataset.compute_metrics(
            np.tile([-2.0, 1, 2], (len(result.dataset.validation_inputs), 1))
        )
