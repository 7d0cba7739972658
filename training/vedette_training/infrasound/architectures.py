"""Selects the model and its input for `--arch`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette_edge.apps.infrasound.settings import InputKind
from vedette_hw.signal import Floats
from vedette_training.infrasound.training_set import TrainingSet
from vedette_training.trainer import Recipe

DEFAULT_ARCHITECTURE = "profile"
INPUT_KINDS: dict[str, InputKind] = {
    DEFAULT_ARCHITECTURE: "profile",
    "svm": "features",
    "cnn": "spectrogram",
}
ARCHITECTURES = tuple(INPUT_KINDS)


@dataclass(frozen=True)
class FittedModel:
    network: Any
    penalties: Mapping[str, float]  # of an SVM

    def __call__(self, inputs: Floats) -> Floats:
        return np.asarray(self.network(inputs.astype(np.float32)), np.float64)


def fit_architecture(
    training_set: TrainingSet, labels: Sequence[str], recipe: Recipe
) -> FittedModel:
    if recipe.architecture == "svm":
        from vedette_training.infrasound.svm import fit_svm

        given_penalties = {
            labels.index(label): value for label, value in recipe.options.get("penalty", ())
        }
        network, penalties = fit_svm(
            training_set.inputs, training_set.classes, recipe.seed, given_penalties
        )
        return FittedModel(network, dict(zip(labels, penalties, strict=True)))
    from vedette_training.infrasound.networks import fit_cnn, fit_dense

    fit = fit_cnn if recipe.architecture == "cnn" else fit_dense
    return FittedModel(fit(training_set, recipe.seed, recipe.epochs), {})
