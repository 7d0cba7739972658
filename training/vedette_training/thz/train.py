"""Train a THz bundle on a user's shots, or the built-in one on the open spectra."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vedette_converters.quantization.classification import create_classification_dataset
from vedette_converters.quantization.convert import QuantizedModel
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_converters.request import Request
from vedette_converters.thz.dataset import (
    SHORT_NAMES,
    LabelledShot,
    normalize_labels,
    read_labelled_shots,
    read_training_shots,
)
from vedette_converters.thz.examples import (
    Example,
    build_examples,
    group_by_label,
    remove_outliers,
)
from vedette_converters.thz.library import build_pattern_examples
from vedette_converters.thz.manifest import build_manifest, simulate_excerpts
from vedette_converters.thz.split import split_examples
from vedette_converters.thz.training_set import choose_stages, preprocess_usable, stack_inputs
from vedette_edge.apps.thz.settings import Settings, Stages
from vedette_edge.bundle import load_bundle
from vedette_edge.bundle.interpreter import Model
from vedette_edge.classes import MODEL_NAME
from vedette_edge.events import to_valid_unicode
from vedette_edge.manifest import Manifest
from vedette_hw.errors import InputError
from vedette_training.report import (
    ClassificationResult,
    Section,
    build_classification_section,
    build_spread_section,
)
from vedette_training.thz.model import Architecture, FittedModel, fit_model
from vedette_training.thz.report import (
    build_ablation_section,
    build_concentration_section,
    build_library_section,
    predict_nearest_neighbour,
)
from vedette_training.trainer import Recipe, Trained, run_repeats

ARCHITECTURES = {
    "peaks": Architecture("shape", 2400, 10, 256, has_ood_class=True),
    "lstm": Architecture("sequence", 1500, 15, 128),
    "cnn": Architecture("image", 300, 4, 32),
    "knn": Architecture("plain", 0, 0),
}
CREDIT = (
    "Spectra by Yusa Chen and Shisong Xiong, github.com/sycrain/MCNN-and-YOLO-v5-models, "
    "MIT licence, (c) 2024 Yusa Chen"
)
_SHORT_FIT_DIVISOR = 6  # of the copy count, for the ablation fits
_MAX_VALIDATION_SHOTS = 600
_MAX_CHECKED_SHOTS = 50  # per substance
_MIN_IDENTIFIED_FRACTION = 0.75

log = logging.getLogger(__name__)


class _TrainingJob:
    def __init__(
        self, shots: Sequence[LabelledShot], recipe: Recipe, tolerance: QuantizationTolerance
    ) -> None:
        self._recipe, self._tolerance = recipe, tolerance
        default = ARCHITECTURES[recipe.architecture]
        self._architecture = replace(default, epochs=recipe.epochs or default.epochs)
        self.base = _load_base_manifest(recipe.options.get("add_to"))
        self._inherited = self.base.settings_as(Settings).library if self.base else {}
        measured = build_examples(normalize_labels(self._inherited, shots))
        self.examples = measured + build_pattern_examples(self._inherited)
        labels = group_by_label(self.examples)
        if len(labels) < 2:
            raise InputError(
                f"There is only {next(iter(labels))}: give a directory for each of two or more "
                "substances, or add it to a model with --add-to thz."
            )
        self.stages = choose_stages(self.examples, self._architecture.form)

    def fit(
        self, examples: Sequence[Example], stages: Stages, copy_divisor: int = 1
    ) -> FittedModel:
        architecture = replace(
            self._architecture, copy_count=self._architecture.copy_count // copy_divisor
        )
        name, seed = self._recipe.architecture, self._recipe.seed
        return fit_model(examples, stages, name, architecture, seed, self._inherited)

    def quantize_model(
        self, fitted: FittedModel, examples: Sequence[Example], *, is_training_data: bool = False
    ) -> QuantizedModel:
        from vedette_training.fitting import convert_network

        subset = examples[:: len(examples) // _MAX_VALIDATION_SHOTS + 1]
        spectra, y_true = [], []
        for example in subset:
            for spectrum in preprocess_usable([example.spectrum], self.stages):
                spectra.append(spectrum)
                y_true.append(fitted.labels.index(example.label))
        dataset = create_classification_dataset(fitted.calibration, stack_inputs(spectra), y_true)
        dataset = replace(dataset, is_training_data=is_training_data)
        return convert_network(fitted.network, dataset, self._tolerance)

    def evaluate_holdout(self, with_ablations: bool) -> tuple[dict[str, object], list[Section]]:
        """Fit on the training groups, and return scores and sections for the validation groups."""
        training, validation = split_examples(self.examples, self._recipe.seed)
        if not validation:
            log.warning("Each substance has only one run, so there is no validation set to score.")
            return {}, []
        log.info(
            "Fitting on %d shots, to score on %d from other runs.", len(training), len(validation)
        )
        training = remove_outliers(training)
        fitted = self.fit(training, self.stages)
        quantized = self.quantize_model(fitted, validation)
        model = Model(quantized.flatbuffer)
        y_true = [example.label for example in validation]
        spectra = [example.spectrum for example in validation]
        predictions = {
            "int8": fitted.predict_labels(spectra, model),
            "Nearest neighbour": predict_nearest_neighbour(training, spectra, self.stages),
        }
        results = {
            name: ClassificationResult(fitted.labels, y_true, y_pred)
            for name, y_pred in predictions.items()
        }
        accuracy = round(100 * results["int8"].accuracy, 2)
        log.info("Held back, counting unknown as wrong: %.1f%%.", accuracy)
        note = "Unknown counts as wrong. The bundle was then fitted again, on all the shots."
        repeat_scores = run_repeats(self._evaluate_seed, self._recipe)
        report = [
            build_classification_section("Held-back runs", results, note),
            build_concentration_section(fitted, model, training, validation),
            build_spread_section([results["int8"].summarize_scores(), *repeat_scores]),
        ]
        if with_ablations:
            report.append(
                build_ablation_section(self._fit_briefly, self.stages, training, validation)
            )
        return {**quantized.to_scores(), "verdict_accuracy_percent": accuracy}, report

    def _fit_briefly(self, examples: Sequence[Example], stages: Stages) -> FittedModel:
        return self.fit(examples, stages, _SHORT_FIT_DIVISOR)

    def _evaluate_seed(self, seed: int) -> dict[str, float]:
        training, validation = split_examples(self.examples, seed)
        fitted = self.fit(remove_outliers(training), self.stages)
        y_pred = fitted.predict_labels([example.spectrum for example in validation], fitted.predict)
        y_true = [example.label for example in validation]
        return ClassificationResult(fitted.labels, y_true, y_pred).summarize_scores()

    def run(self, trained_on: Sequence[str], with_ablations: bool) -> Trained:
        scores, report = (
            ({}, []) if self._recipe.options["once"] else self.evaluate_holdout(with_ablations)
        )
        training = remove_outliers(self.examples, log_removed=True)
        log.info("Fitting on %d shots.", len(training))
        fitted = self.fit(training, self.stages)
        flatbuffer = self.quantize_model(fitted, training, is_training_data=True).flatbuffer
        _warn_if_unidentified(fitted, Model(flatbuffer), training)
        sources = (*trained_on, *(self.base.trained_on if self.base else ()))
        manifest = build_manifest(fitted.settings, sources, scores)
        report.append(build_library_section(fitted.settings))
        return Trained(manifest, {MODEL_NAME: flatbuffer}, simulate_excerpts(), report)


def _warn_if_unidentified(fitted: FittedModel, model: Model, examples: Sequence[Example]) -> None:
    """The policy can answer `unknown` even for a shot that the network classifies correctly."""
    for label, class_examples in group_by_label(
        [example for example in examples if example.shot]
    ).items():
        spectra = [
            example.spectrum
            for example in class_examples[:: len(class_examples) // _MAX_CHECKED_SHOTS + 1]
        ]
        identified_count = fitted.predict_labels(spectra, model).count(label)
        if identified_count < _MIN_IDENTIFIED_FRACTION * len(spectra):
            log.warning(
                "The model names only %d of %d shots of %s that it was fitted on: give more "
                "of them, or train plastics on their own, from traces and without --add-to.",
                identified_count,
                len(spectra),
                label,
            )


def _load_base_manifest(name: str | None) -> Manifest | None:
    manifest = load_bundle(name).manifest if name else None
    if manifest and manifest.application != "thz":
        raise InputError(f"{name} is a model for {manifest.application}: add to a THz model.")
    return manifest


def train_bundle(request: Request, recipe: Recipe) -> Trained:
    shots = read_training_shots(request, recipe.options["reference"])
    names = ", ".join(to_valid_unicode(path.resolve().name) for path in request.data)
    job = _TrainingJob(shots, recipe, request.tolerance)
    return job.run([f"{len(shots)} shots in {names}"], with_ablations=True)


def train_builtin(data: Path, recipe: Recipe) -> Trained:
    spectra = read_labelled_shots([data / "thz" / "pku_bio10" / "spectra.npz"])
    shots = normalize_labels(SHORT_NAMES.values(), spectra)
    return _TrainingJob(shots, recipe, QuantizationTolerance()).run(
        [CREDIT, "Simulated plastics, fringes and water vapour"], with_ablations=False
    )
