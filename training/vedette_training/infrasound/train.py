"""Fit a classifier to a user's recordings, quantize it, and build its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_converters.infrasound.augmentation import augment_examples
from vedette_converters.infrasound.clips import read_clips
from vedette_converters.infrasound.examples import Example, examples_of, stacked
from vedette_converters.infrasound.importer import reject_targets
from vedette_converters.infrasound.manifest import (
    build_manifest,
    build_quantization_dataset,
    create_known_answer_signal,
)
from vedette_converters.infrasound.split import Split, split_examples
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_converters.request import Request
from vedette_edge.apps.infrasound.classifier import Classifier
from vedette_edge.apps.infrasound.model_inputs import INPUT_FUNCTIONS, normalize_features
from vedette_edge.bundle.interpreter import Model
from vedette_edge.classes import MODEL_NAME
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_training.infrasound.architectures import (
    DEFAULT_ARCHITECTURE,
    INPUT_KINDS,
    FittedModel,
    fit_architecture,
)
from vedette_training.infrasound.report import SplitResult, build_report
from vedette_training.infrasound.training_set import TrainingSet
from vedette_training.report import ClassificationResult
from vedette_training.trainer import Recipe, Trained, run_repeats

AUGMENTED_PER_CLASS = 480


@dataclass(frozen=True, eq=False)
class _InputCache:
    """The model inputs of every example and its variants, computed once for all splits."""

    examples: Sequence[Example]
    inputs: Sequence[tuple[Floats, NDArray[np.int64]]]
    labels: tuple[str, ...]

    def build_training_set(self, examples: Sequence[Example]) -> TrainingSet:
        selected = set(examples)
        pairs = zip(self.examples, self.inputs, strict=True)
        return TrainingSet.from_clips([inputs for example, inputs in pairs if example in selected])


def train_model(request: Request, recipe: Recipe) -> Trained:
    reject_targets(request)
    penalties = dict(recipe.options.get("penalty", ()))
    if penalties and recipe.architecture != "svm":
        raise InputError(
            f"--penalty does not apply to --arch {recipe.architecture}: add --arch svm."
        )
    examples = examples_of(read_clips(request.data, request.source))
    labels = sorted({example.label for example in examples})
    if len(labels) < 2:
        raise InputError(
            f"The only class with usable recordings is {labels[0]}: add another, such as noise."
            if labels
            else "No recording holds a usable signal: give longer ones."
        )
    if not penalties.keys() <= set(labels):
        raise InputError(f"--penalty takes CLASS=C, where CLASS is one of {', '.join(labels)}.")
    names = [path.resolve().name for path in request.data]
    source = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
    return fit_classifier(examples, source, recipe, request.tolerance)


def fit_classifier(
    examples: Sequence[Example], source: str, recipe: Recipe, tolerance: QuantizationTolerance
) -> Trained:
    labels = tuple(sorted({example.label for example in examples}))
    kind = INPUT_KINDS[recipe.architecture]
    split = split_examples(examples, labels, recipe.seed)
    per_class = AUGMENTED_PER_CLASS if recipe.architecture == DEFAULT_ARCHITECTURE else 1
    augmented = augment_examples(examples, per_class, recipe.seed)
    inputs = [stacked([example, *augmented[example]], labels, kind) for example in examples]
    cache = _InputCache(examples, inputs, labels)
    # Importing TensorFlow takes seconds, so invalid data is rejected first.
    from vedette_training.fitting import convert_network

    fitted, result = _fit_split(cache, split, recipe)
    dataset = build_quantization_dataset(
        cache.build_training_set(split.training).inputs, split, labels, kind
    )
    converted = convert_network(fitted.network, dataset, tolerance)
    training = [variant for example in split.training for variant in (example, *augmented[example])]
    manifest = build_manifest(
        training, labels, kind, (f"{len(split.training)} clips from {source}",)
    )
    manifest = msgspec.structs.replace(manifest, scores=converted.to_scores())

    classify = Classifier(manifest, Model(converted.flatbuffer))
    arrivals = [example.arrivals[0] for example in split.validation]
    scores = np.array([classify.compute_scores(arrival) for arrival in arrivals])
    on_box = replace(
        result.fitted, y_pred=[classify(example)[0] for example in arrivals], scores=scores
    )
    repeats = run_repeats(partial(_evaluate_split, cache, recipe), recipe)
    report = build_report(split, on_box, [result, *repeats], fitted.penalties)
    return Trained(
        manifest, {MODEL_NAME: converted.flatbuffer}, [create_known_answer_signal()], report
    )


def _evaluate_split(cache: _InputCache, recipe: Recipe, seed: int) -> SplitResult:
    split = split_examples(cache.examples, cache.labels, seed)
    return _fit_split(cache, split, replace(recipe, seed=seed))[1]


def _fit_split(cache: _InputCache, split: Split, recipe: Recipe) -> tuple[FittedModel, SplitResult]:
    """Fit the training set, and classify every validation clip by its strongest arrival."""
    labels, training_set = cache.labels, cache.build_training_set(split.training)
    make_input = INPUT_FUNCTIONS[INPUT_KINDS[recipe.architecture]]
    inputs = np.array([make_input(example.arrivals[0]) for example in split.validation])
    to_result = partial(
        ClassificationResult.from_scores, labels, [example.label for example in split.validation]
    )
    fitted, without_gan = fit_architecture(training_set, labels, recipe), None
    if recipe.options.get("augment"):
        without_gan = to_result(fitted(inputs))
        fitted = fit_architecture(training_set.augment_minority_class(recipe.seed), labels, recipe)
    baseline = to_result(_predict_baseline(split, labels))
    return fitted, SplitResult(to_result(fitted(inputs)), baseline, without_gan)


def _predict_baseline(split: Split, labels: Sequence[str]) -> Floats:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    model.fit(*stacked(split.training, labels))
    return np.asarray(
        model.predict_proba(
            [normalize_features(example.arrivals[0]) for example in split.validation]
        )
    )
