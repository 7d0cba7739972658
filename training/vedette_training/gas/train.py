"""Train a gas bundle and build its report, from recordings or from the simulator."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from vedette_converters.gas.dataset import ColumnRoles, Task, classify_columns, infer_task
from vedette_converters.gas.manifest import (
    create_manifest,
    create_quantization_dataset,
    extract_validation_examples,
    select_excerpt,
)
from vedette_converters.gas.split import Split, split_recordings
from vedette_converters.quantization.convert import QuantizedModel
from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
from vedette_converters.request import Request
from vedette_edge.apps.gas.examples import Examples
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.preprocessing.features import FEATURE_RANGE
from vedette_edge.apps.gas.recordings import Recording, load_recordings
from vedette_edge.apps.gas.settings import MODEL_NAME, Circuit, GasSettings
from vedette_edge.bundle.interpreter import Model
from vedette_edge.config import load_config
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.signal import join_chunks
from vedette_hw.sim import gas as simulation
from vedette_hw.util.config import read_settings
from vedette_training.gas.augmentation import Augmenter
from vedette_training.gas.climate import fit_climate
from vedette_training.gas.report import build_sections, flatten_metrics
from vedette_training.gas.stages import fit_stages
from vedette_training.report import Section, build_spread_section
from vedette_training.trainer import Recipe, Trained, run_repeats

ARCHITECTURES = ("drsn", "resnet", "cnn", "svm", "pca-lda")
EPOCHS = 24
BUILTIN_EXPOSURES = 900
# Tried in order until int8 is within the tolerance. Only very clean or small data needs a second.
ACTIVATION_NOISES = (0.05, 0.1, 0.2, 0.3, 0.4)
CALIBRATION_EXAMPLES = 1000
UNLIMITED_TOLERANCE = QuantizationTolerance(accuracy_points=math.inf, error_percent=math.inf)

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainingDataset:
    split: Split
    settings: GasSettings
    training: Examples
    validation: Examples
    is_refit: bool = False  # `training` then includes the validation windows


def prepare_dataset(
    recordings: Sequence[Recording],
    task: Task,
    columns: ColumnRoles,
    circuit: Circuit | None = None,
    offset: float = 0.0,
) -> TrainingDataset:
    split, climate = split_recordings(recordings, columns.sensors, task, offset), None
    if not offset:
        log.info("%s", split.description)
    if columns.climate and split.training:
        with_climate = split_recordings(
            recordings, [*columns.sensors, *columns.climate], task, offset
        )
        if climate := fit_climate(with_climate, split.apply_conditioning(circuit, None)):
            split = with_climate
        verb = "Compensating" if climate else "Finding no need to compensate"
        log.info("%s for %s and %s.", verb, *columns.climate)
    settings, examples = fit_stages(split, circuit, climate)
    settings = msgspec.structs.replace(settings, failed_in_training=columns.failed)
    return TrainingDataset(split, settings, examples, extract_validation_examples(split, settings))


def fit_int8_model(
    dataset: TrainingDataset,
    recipe: Recipe,
    tolerance: QuantizationTolerance,
    min_noise: float = 0.0,
) -> tuple[QuantizedModel, float]:
    """Return the int8 model, and the activation noise with which it met `tolerance`."""
    # Deferred, so that unusable data is refused before TensorFlow loads.
    from vedette_training.fitting import convert_network
    from vedette_training.gas.networks import fit_network

    augmenter = Augmenter(dataset.training, dataset.settings, recipe.seed)
    calibration_inputs = augmenter.sample_batch(CALIBRATION_EXAMPLES).inputs
    calibration_inputs[:2, 0, 0] = FEATURE_RANGE  # makes the input scale equal `FEATURE_STEP`
    quantization_dataset = create_quantization_dataset(
        dataset.validation, dataset.split.task, dataset.settings, calibration_inputs
    )
    quantization_dataset = replace(quantization_dataset, is_training_data=dataset.is_refit)
    epochs = recipe.epochs or EPOCHS
    for noise in (candidate for candidate in ACTIVATION_NOISES if candidate >= min_noise):
        network = fit_network(augmenter, recipe.architecture, epochs, recipe.seed, noise)
        quantized = convert_network(network, quantization_dataset, UNLIMITED_TOLERANCE)
        try:
            tolerance.check_metrics(quantized.float_metrics, quantized.int8_metrics)
            break
        except VedetteError:
            if noise == ACTIVATION_NOISES[-1]:
                raise
            log.info("That loses too much in int8: training again, to depend less on rounding.")
    return quantized, noise


def train_model(request: Request, recipe: Recipe) -> Trained:
    circuit = _read_circuit(path) if (path := recipe.options.get("circuit")) else None
    source = replace(request.source, independent_rows=bool(recipe.options.get("independent_rows")))
    task, recordings = infer_task(load_recordings(request.data, source), request.targets)
    columns = classify_columns(recordings, task, recipe.options.get("ignore", ()))
    dataset = prepare_dataset(recordings, task, columns, circuit)
    trained = _train_and_report(
        dataset, recipe, request.tolerance, refit=not recipe.options.get("no_refit")
    )

    def evaluate_split(seed: int) -> dict[str, float]:
        offset = np.random.default_rng(seed).random()
        repeat = prepare_dataset(recordings, task, columns, circuit, offset)
        quantized, _ = fit_int8_model(repeat, replace(recipe, seed=seed), UNLIMITED_TOLERANCE)
        return flatten_metrics(quantized.int8_metrics)

    scores = [flatten_metrics(Metrics(**trained.manifest.scores["int8"]))]
    scores += run_repeats(evaluate_split, recipe)
    note = "Each split holds back other recordings, or another stretch of time."
    section = build_spread_section(scores, note, are_fractions=False)
    return replace(trained, sections=[*trained.sections, section])


def train_builtin(_data_directory: Path, recipe: Recipe) -> Trained:
    run = join_chunks(islice(simulation.generate_labelled_chunks(recipe.seed), BUILTIN_EXPOSURES))
    recording = Recording("a simulated ten-sensor array", [run])
    columns = ColumnRoles(list(simulation.SPEC.channels), [], {})
    dataset = prepare_dataset([recording], Task((simulation.TARGET,)), columns)
    return _train_and_report(dataset, recipe, QuantizationTolerance())


def _read_circuit(config: Path) -> Circuit:
    tables = [sensor.options.get("gas", {}) for sensor in load_config(config, {}).sensors]
    circuits = [
        circuit
        for table in tables
        if (circuit := read_settings(table, GasOptions, "[gas]").circuit)
    ]
    if not circuits or any(other != circuits[0] for other in circuits):
        raise InputError(f"{config} must describe exactly one circuit, under [gas.circuit].")
    return circuits[0]


def _train_and_report(
    dataset: TrainingDataset,
    recipe: Recipe,
    tolerance: QuantizationTolerance,
    *,
    refit: bool = False,
) -> Trained:
    split, settings = dataset.split, dataset.settings
    excerpts = [select_excerpt(split, settings)]
    channels = split.spec.channels
    log.info(
        "Training on %d windows of %s at %.4g Hz.",
        len(dataset.training),
        ", ".join(channels) if len(channels) <= 32 else f"{len(channels)} channels",
        split.spec.rate_hz,
    )
    quantized, noise = fit_int8_model(dataset, recipe, tolerance)
    models = {recipe.architecture: Model(quantized.flatbuffer)}
    for name in ARCHITECTURES if recipe.options.get("compare") else ():
        if name not in models:
            log.info("Fitting %s, to compare.", name)
            other, _ = fit_int8_model(
                dataset, replace(recipe, architecture=name), UNLIMITED_TOLERANCE
            )
            models[name] = Model(other.flatbuffer)
    manifest = msgspec.structs.replace(
        create_manifest(split, settings), scores=quantized.to_scores()
    )
    sections = build_sections(split, settings, dataset.validation, models)
    scored = Trained(manifest, {MODEL_NAME: quantized.flatbuffer}, excerpts, sections)
    return _refit_on_all_data(scored, dataset, recipe, tolerance, noise) if refit else scored


def _refit_on_all_data(
    scored: Trained,
    dataset: TrainingDataset,
    recipe: Recipe,
    tolerance: QuantizationTolerance,
    noise: float,
) -> Trained:
    """The validation set is the newest data, and so the closest to what the box will measure."""
    log.info("Fitting again on all the data, for the bundle. The scores above stay in its report.")
    split, first_settings = dataset.split.merge_validation(), dataset.settings
    settings, examples = fit_stages(split, first_settings.circuit, first_settings.climate)
    settings = msgspec.structs.replace(
        settings, failed_in_training=first_settings.failed_in_training
    )
    full_dataset = TrainingDataset(
        split, settings, examples, extract_validation_examples(split, settings), is_refit=True
    )
    flatbuffer = fit_int8_model(full_dataset, recipe, tolerance, noise)[0].flatbuffer
    manifest = msgspec.structs.replace(
        create_manifest(split, settings), scores=scored.manifest.scores
    )
    note = (
        "The scores are those of a fit that never saw the held-back part. "
        "The bundle holds a second fit, by the same recipe, on all the data."
    )
    sections = [Section("What was scored", [note]), *scored.sections]
    return Trained(manifest, {MODEL_NAME: flatbuffer}, [select_excerpt(split, settings)], sections)
