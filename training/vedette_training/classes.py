"""A complete trainer for an application that classifies feature vectors."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_converters.holdout import select_validation_groups
from vedette_converters.quantization.classification import create_classification_dataset
from vedette_converters.request import Request
from vedette_edge.bundle import Bundle
from vedette_edge.bundle.interpreter import Model
from vedette_edge.classes import MODEL_NAME, FeatureClassifier, FeatureScaler
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.files.archive.discovery import list_labelled_files
from vedette_hw.runs import merge_contiguous_chunks
from vedette_hw.signal import Chunk, Floats
from vedette_hw.source import SourceOptions
from vedette_training.report import (
    ClassificationResult,
    build_classification_section,
    build_spread_section,
)
from vedette_training.trainer import Recipe, Trained, Trainer, run_repeats

EPOCHS = 10
HIDDEN_UNITS = 32
INPUT_NOISE = 0.1  # exceeds an int8 step, so that no decision boundary is sharper than one
VALIDATION_FRACTION = 0.25
MIN_CONFIDENCE = 0.8
EXCERPT_ROWS = 20_000

type Replay = Callable[[Chunk], Iterable[Floats]]


@dataclass(frozen=True, eq=False)
class _Recording:
    label: str
    features: Floats  # (vectors, features)


def class_trainer(application: str, replay: Replay) -> Trainer:
    """Create a trainer for bundles that `vedette_edge.classes.FeatureClassifier` runs.

    Its data is one directory of recordings per class, with at least two recordings in each.

    Args:
        application: The application's entry point name.
        replay: Returns the feature vectors of a gap-free chunk, computed by the analyser's stages.
            Vectors that are not finite are dropped.
    """
    train = partial(_train_classifier, application, replay)
    return Trainer(("dense",), train, evaluate_labels, repeats=0)


def evaluate_labels(
    bundle: Bundle, paths: Sequence[Path], options: SourceOptions
) -> dict[str, Any]:
    """Score every event that has a label. `unknown` is correct for a class the model lacks."""
    y_true: list[str] = []
    y_pred: list[str] = []
    for label, path in list_labelled_files(paths):
        for run in merge_contiguous_chunks(read_recording(path, options)):
            pipeline = Pipeline(bundle, run.spec)
            events = pipeline.push_chunk(run) + pipeline.finish()
            y_pred += [event["label"] for event in events if "label" in event]
        y_true += [label] * (len(y_pred) - len(y_true))
    if not y_pred:
        raise InputError("The recordings are too short for one prediction: give longer ones.")
    result = ClassificationResult(bundle.manifest.labels, y_true, y_pred)
    return {"answers": len(y_pred), **result.to_scores(is_open_set=True)}


def _train_classifier(
    application: str, replay: Replay, request: Request, recipe: Recipe
) -> Trained:
    if request.targets:
        raise InputError("The classes are the directory names: leave out --target.")
    manifest, recordings, excerpt = _load_dataset(application, replay, request)
    fit_split = partial(_fit_split, manifest, recordings, request, recipe)
    manifest, flatbuffer, result = fit_split(recipe.seed)
    results = [result, *(repeat for _, _, repeat in run_repeats(fit_split, recipe))]
    note = "Whole recordings are held back. An unknown counts as a miss."
    sections = [
        build_classification_section("Held-back recordings", {"As on the box": result}, note),
        build_spread_section([split_result.summarize_scores() for split_result in results]),
    ]
    return Trained(manifest, {MODEL_NAME: flatbuffer}, [excerpt], sections)


def _load_dataset(
    application: str, replay: Replay, request: Request
) -> tuple[Manifest, list[_Recording], Chunk]:
    """The first recording determines the channels and rate that the model expects."""
    manifest, excerpt, recordings = None, None, []
    for label, path in list_labelled_files(request.data):
        vectors: list[Floats] = []
        for run in merge_contiguous_chunks(read_recording(path, request.source)):
            expected = ExpectedInput.from_spec(run.spec)
            manifest = manifest or Manifest(application=application, input=expected)
            try:
                columns, spec = manifest.select(run.spec)
            except InputError as error:
                raise InputError(
                    f"{path} has other channels, or another unit or rate, than the first "
                    "recording: give recordings of one sensor."
                ) from error
            chunk = Chunk(spec, run.samples[:, columns], run.times_s)
            vectors += [vector for vector in replay(chunk) if np.isfinite(vector).all()]
            excerpt = excerpt or (chunk[:EXCERPT_ROWS] if vectors else None)
        if not vectors:
            raise InputError(f"{path} is too short or has no finite feature vector: remove it.")
        recordings.append(_Recording(label, np.array(vectors)))
    counts = Counter(recording.label for recording in recordings)
    if len(counts) < 2 or min(counts.values()) < 2:
        summary = ", ".join(f"{count} of {label}" for label, count in counts.items())
        raise InputError(f"Give two or more recordings of two or more classes, not {summary}.")
    assert manifest
    assert excerpt
    manifest = msgspec.structs.replace(
        manifest,
        labels=tuple(sorted(counts)),
        thresholds=dict.fromkeys(counts, MIN_CONFIDENCE),
        trained_on=tuple(path.resolve().name for path in request.data),
    )
    return manifest, recordings, excerpt


def _fit_split(
    manifest: Manifest, recordings: list[_Recording], request: Request, recipe: Recipe, seed: int
) -> tuple[Manifest, bytes, ClassificationResult]:
    # Deferred, so that unusable data is refused before TensorFlow loads.
    from keras import layers

    from vedette_training.fitting import convert_network, fit_classifier, set_keras_seed

    labels = manifest.labels
    training, validation = _split_recordings(recordings, labels, seed)
    features, classes = _stack_features(training, labels)
    validation_features, validation_classes = _stack_features(validation, labels)
    scaler = FeatureScaler.fit(features, classes)
    inputs, validation_inputs = scaler.transform(features), scaler.transform(validation_features)
    set_keras_seed(seed)
    hidden = [layers.GaussianNoise(INPUT_NOISE), layers.Dense(HIDDEN_UNITS), layers.ReLU(6.0)]
    network = fit_classifier(hidden, inputs, classes, seed, recipe.epochs or EPOCHS)
    dataset = create_classification_dataset(inputs, validation_inputs, validation_classes)
    quantized = convert_network(network, dataset, request.tolerance)
    manifest = msgspec.structs.replace(
        manifest, settings=msgspec.to_builtins(scaler), scores=quantized.to_scores()
    )
    model = Model(quantized.flatbuffer)
    classifier = FeatureClassifier(manifest, {MODEL_NAME: model})
    y_true = [labels[index] for index in validation_classes]
    y_pred = [label for label, _ in map(classifier, validation_features)]
    result = ClassificationResult(labels, y_true, y_pred, model(validation_inputs))
    return manifest, quantized.flatbuffer, result


def _split_recordings(
    recordings: list[_Recording], labels: Sequence[str], seed: int
) -> tuple[list[_Recording], list[_Recording]]:
    """Return the training and the validation recordings."""
    rng, shuffled = np.random.default_rng(seed), {}
    for label in labels:
        members = [recording for recording in recordings if recording.label == label]
        shuffled[label] = [members[index] for index in rng.permutation(len(members))]
    selected = select_validation_groups(shuffled, VALIDATION_FRACTION)
    return (
        [recording for recording in recordings if recording not in selected],
        [recording for recording in recordings if recording in selected],
    )


def _stack_features(
    recordings: list[_Recording], labels: Sequence[str]
) -> tuple[Floats, NDArray[np.int64]]:
    features = [recording.features for recording in recordings]
    classes = [labels.index(recording.label) for recording in recordings]
    return np.concatenate(features), np.repeat(classes, list(map(len, features)))
