"""`edge-convert --app thz`: bundle a user's network that takes a fixed band of the spectrum."""

import numpy as np

from vedette_converters.adopter import ImportResult, UserModelSpec
from vedette_converters.quantization.classification import (
    create_classification_dataset,
    require_softmax,
)
from vedette_converters.quantization.convert import Shape
from vedette_converters.request import Request
from vedette_converters.thz.dataset import read_training_shots
from vedette_converters.thz.examples import build_examples, group_by_label, remove_outliers
from vedette_converters.thz.manifest import build_manifest, simulate_excerpts
from vedette_converters.thz.training_set import (
    TrainingSet,
    choose_stages,
    preprocess_usable,
    stack_inputs,
)
from vedette_edge.apps.thz.features import IMAGE_HEIGHT
from vedette_edge.apps.thz.settings import FIXED_BIN_COUNT, InputForm, Settings
from vedette_edge.classes import MODEL_NAME
from vedette_hw.errors import InputError

FORMS: dict[Shape, InputForm] = {
    (FIXED_BIN_COUNT,): "plain",
    (FIXED_BIN_COUNT, 1): "column",
    (16, 16): "sequence",
    (IMAGE_HEIGHT, FIXED_BIN_COUNT, 1): "image",
}
_CALIBRATION_COPIES = 30  # per substance
_MAX_VALIDATION_SHOTS = 100  # per substance


def _import_model(model: UserModelSpec, request: Request) -> ImportResult:
    if model.input_shape not in FORMS:
        raise InputError(
            f"The model takes inputs of shape {model.input_shape}: "
            f"a THz model takes {' or '.join(map(str, FORMS))}."
        )
    shots = read_training_shots(request)
    examples = remove_outliers(build_examples(shots), log_removed=True)
    examples_by_label = group_by_label(examples)
    if sorted(model.labels) != list(examples_by_label) or model.output_shape != (
        len(examples_by_label),
    ):
        raise InputError(
            f"The model's output has shape {model.output_shape}, and the directories are "
            f"{', '.join(examples_by_label)}: give a directory for each output, "
            "and their order with --labels."
        )
    stages = choose_stages(examples, FORMS[model.input_shape])
    training_set = TrainingSet(examples, stages, seed=0, inherited={})
    class_inputs = []
    for label in model.labels:
        spectra = [example.spectrum for example in examples_by_label[label]]
        subset = spectra[:: len(spectra) // _MAX_VALIDATION_SHOTS + 1]
        class_inputs.append(stack_inputs(preprocess_usable(subset, stages)))
    y_true = np.repeat(np.arange(len(class_inputs)), list(map(len, class_inputs)))

    library = training_set.fit_library()
    settings = Settings(stages=stages, library={label: library[label] for label in model.labels})
    manifest = build_manifest(settings, ("unknown: converted from a user's model",))
    calibration, _ = training_set.generate_inputs(_CALIBRATION_COPIES)
    dataset = create_classification_dataset(calibration, np.concatenate(class_inputs), y_true)
    return ImportResult(manifest, MODEL_NAME, require_softmax(dataset), simulate_excerpts())


ADOPTER = _import_model
