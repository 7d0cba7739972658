"""Fit a library and a network to examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_converters.thz.examples import Example
from vedette_converters.thz.training_set import TrainingSet, preprocess_usable, stack_inputs
from vedette_edge.application import Predict
from vedette_edge.apps.thz.policy import Policy
from vedette_edge.apps.thz.settings import InputForm, Settings, Stages, Substance
from vedette_edge.apps.thz.spectrum import Spectrum
from vedette_edge.classes import UNKNOWN
from vedette_hw.signal import Floats

# Simulated out-of-distribution spectra lie near a substance far more often than real ones do.
OOD_PRIOR_FACTOR = 0.1
_CALIBRATION_COUNT = 300


@dataclass(frozen=True)
class Architecture:
    form: InputForm
    copy_count: int  # augmented spectra per substance
    epochs: int
    batch_size: int = 0
    has_ood_class: bool = False


@dataclass(frozen=True, eq=False)
class FittedModel:
    settings: Settings
    network: Any
    calibration: NDArray[Any]  # a sample of the training inputs, for quantization

    @property
    def labels(self) -> list[str]:
        return list(self.settings.library)

    def predict(self, inputs: NDArray[Any]) -> Floats:
        batches = np.array_split(inputs, inputs.size // 4_000_000 + 1)
        return np.concatenate([self.network(batch) for batch in batches], dtype=np.float64)

    def predict_labels(self, spectra: Sequence[Spectrum], predict: Predict) -> list[str]:
        """Apply the box's decision policy. A spectrum that it would reject is `unknown`."""
        policy = Policy(self.labels, self.settings)
        results = [preprocess_usable([spectrum], self.settings.stages) for spectrum in spectra]
        usable = [result[0] for result in results if result]
        scores = iter(predict(stack_inputs(usable)) if usable else ())
        return [
            policy.identify_substance(result[0], next(scores)).label if result else UNKNOWN
            for result in results
        ]


def fit_model(
    examples: Sequence[Example],
    stages: Stages,
    name: str,
    architecture: Architecture,
    seed: int,
    inherited: Mapping[str, Substance],
) -> FittedModel:
    """`inherited` is the library of another bundle, whose patterns are among `examples`."""
    from vedette_training.fitting import set_keras_seed
    from vedette_training.thz import networks

    set_keras_seed(seed)
    training_set = TrainingSet(examples, stages, seed, inherited)
    inputs, targets = training_set.generate_inputs(
        architecture.copy_count, has_ood_class=architecture.has_ood_class
    )
    class_count = int(targets.max()) + 1
    if name == "knn":
        network = networks.build_knn(inputs, targets, class_count)
    else:
        network = networks.BUILDERS[name](inputs.shape[1:], class_count)
        networks.fit_network(network, inputs, targets, architecture.epochs, architecture.batch_size)
    if architecture.has_ood_class:
        networks.scale_last_odds(network, OOD_PRIOR_FACTOR)
    settings = Settings(stages=stages, library=training_set.fit_library())
    return FittedModel(settings, network, inputs[:: len(inputs) // _CALIBRATION_COUNT + 1].copy())
