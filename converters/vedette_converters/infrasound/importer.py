"""`edge-convert --app infrasound`: imports a user's network as the classifier."""

from vedette_converters.adopter import ImportResult, UserModelSpec
from vedette_converters.infrasound.clips import read_clips
from vedette_converters.infrasound.examples import examples_of, stacked
from vedette_converters.infrasound.manifest import (
    build_manifest,
    build_quantization_dataset,
    create_known_answer_signal,
)
from vedette_converters.infrasound.split import split_examples
from vedette_converters.request import Request
from vedette_edge.apps.infrasound.model_inputs import INPUT_FUNCTIONS
from vedette_edge.classes import MODEL_NAME
from vedette_hw.errors import InputError


def reject_targets(request: Request) -> None:
    if request.targets:
        raise InputError(
            "Infrasound classes are directory names or catalogue labels: "
            f"remove --target {' '.join(request.targets)}."
        )


def _import_model(model: UserModelSpec, request: Request) -> ImportResult:
    reject_targets(request)
    labels = tuple(label.lower() for label in model.labels)
    if model.output_shape != (len(labels),) or len(set(labels)) != len(labels):
        raise InputError(
            f"The model's output has shape {model.output_shape}: "
            "name each of its classes once, in order, with --labels."
        )
    examples = examples_of(read_clips(request.data, request.source))
    if unnamed := sorted({example.label for example in examples} - set(labels)):
        raise InputError(
            f"--labels does not name the classes {', '.join(unnamed)}: rename or remove them."
        )
    split = split_examples(examples, labels, seed=0)
    kinds = {
        function(examples[0].arrivals[0]).shape: kind for kind, function in INPUT_FUNCTIONS.items()
    }
    if (kind := kinds.get(model.input_shape)) is None:
        raise InputError(
            f"The model takes inputs of shape {model.input_shape}: an infrasound classifier "
            f"takes {' or '.join(f'the {kind} {shape}' for shape, kind in kinds.items())}."
        )
    manifest = build_manifest(
        split.training, labels, kind, ("unknown: converted from a user's model",)
    )
    dataset = build_quantization_dataset(
        stacked(split.training, labels, kind)[0], split, labels, kind
    )
    return ImportResult(manifest, MODEL_NAME, dataset, [create_known_answer_signal()])


ADOPTER = _import_model
