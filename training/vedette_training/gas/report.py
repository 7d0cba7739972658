"""The gas sections of the training report, from int8 models on the validation windows."""

from collections.abc import Mapping, Sequence

import numpy as np

from vedette_converters.gas.dataset import Task
from vedette_converters.gas.manifest import compute_metrics
from vedette_converters.gas.split import Split
from vedette_converters.quantization.tolerance import Metrics
from vedette_edge.apps.gas.examples import Examples
from vedette_edge.apps.gas.prediction import DecodedOutputs
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, FeatureExtractor
from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.bundle.interpreter import Model
from vedette_hw.signal import Floats
from vedette_training.report import (
    ClassificationResult,
    Section,
    Table,
    build_classification_section,
    build_regression_section,
)

# The amplitude of a simulated interferent, in each sensor's spread.
INTERFERENCE = {"none": 0.0, "mild": 0.1, "severe": 0.3}
NOISE_FRACTION = 0.2


def flatten_metrics(metrics: Metrics) -> dict[str, float]:
    accuracy = {f"Accuracy of {name}, %": value for name, value in metrics.accuracy_percent.items()}
    return {**accuracy, **{f"Error of {name}": value for name, value in metrics.error.items()}}


def build_sections(
    split: Split, settings: GasSettings, validation: Examples, models: Mapping[str, Model]
) -> list[Section]:
    task, extractor = split.task, FeatureExtractor(settings.scaling)
    inputs, _ = extractor(validation.frames)
    outputs = {
        name: DecodedOutputs.from_outputs(model(inputs), settings.output_scale, len(task.classes))
        for name, model in models.items()
    }
    concentrations, one_hot = np.split(validation.labels, [len(task.targets)], axis=1)
    sections = []
    for column, target in enumerate(task.targets):
        y_pred = {name: decoded.concentrations[:, column] for name, decoded in outputs.items()}
        y_true = concentrations[:, column]
        sections.append(build_regression_section(target, y_true, y_pred, split.description))
    if np.nansum(one_hot):
        results = {
            name: _create_classification_result(decoded, one_hot, task.classes)
            for name, decoded in outputs.items()
        }
        sections.append(build_classification_section("Classes", results, split.description))
    return [*sections, _build_interference_section(task, settings, validation, models)]


def _create_classification_result(
    outputs: DecodedOutputs, one_hot: Floats, classes: Sequence[str]
) -> ClassificationResult:
    is_labelled = np.nansum(one_hot, axis=1) > 0
    outputs = DecodedOutputs(outputs.concentrations[is_labelled], outputs.logits[is_labelled])
    y_true = [classes[index] for index in one_hot[is_labelled].argmax(axis=1)]
    y_pred = [label for label, _ in outputs.select_labels(classes)]
    return ClassificationResult(classes, y_true, y_pred, outputs.probabilities)


def _build_interference_section(
    task: Task, settings: GasSettings, validation: Examples, models: Mapping[str, Model]
) -> Section:
    assert settings.scaling is not None
    normalizer, rng = ChannelNormalizer(settings.scaling), np.random.default_rng(0)
    levels = normalizer.detect_novelty(normalizer.to_levels(validation.frames)).levels
    directions = np.sign(settings.scaling.box_cox_lambda or 1.0)
    odours = np.abs(rng.normal(size=levels[:, :1].shape)) * directions
    disturbance = odours + NOISE_FRACTION * rng.normal(size=levels.shape)
    rows: list[list[str | float]] = []
    for severity, amplitude in INTERFERENCE.items():
        inputs = normalizer.to_network_input(levels + amplitude * disturbance)
        scores = [
            flatten_metrics(compute_metrics(model(inputs), validation.labels, task, settings))
            for model in models.values()
        ]
        rows += [[f"{name}, {severity}", *(score[name] for score in scores)] for name in scores[0]]
    note = (
        "A simulation: each held-back window gets a random odour and noise, and every model must "
        "answer. With --compare, drsn against resnet shows the effect of the soft thresholds."
    )
    return Section("Interference", [note, Table("By level of interference", ("", *models), rows)])
