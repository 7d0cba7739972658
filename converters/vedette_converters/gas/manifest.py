"""The parts of a gas bundle that derive from the recordings, for trained and imported models."""

import logging
from collections.abc import Sequence

import msgspec
import numpy as np

from vedette_converters.gas.dataset import Task
from vedette_converters.gas.split import Split
from vedette_converters.quantization.convert import QuantizationDataset
from vedette_converters.quantization.tolerance import Metrics
from vedette_edge.apps.gas.examples import Examples, extract_examples
from vedette_edge.apps.gas.prediction import DecodedOutputs
from vedette_edge.apps.gas.preprocessing.features import FeatureExtractor
from vedette_edge.apps.gas.preprocessing.windows import Windower
from vedette_edge.apps.gas.settings import (
    ANY_RATE_HZ,
    KNOWN_ANSWER_WINDOWS,
    GasSettings,
    Windowing,
)
from vedette_edge.apps.gas.units import parse_unit
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Floats, counted_chunk

MIN_VALIDATION_EXAMPLES = 10
TAIL_FRACTION = 0.002  # of a channel's samples are ignored as outliers, at each end
# The valid range of a channel extends this far beyond its training range.
RANGE_MARGIN = 0.5
GAIN_MARGIN = 1.3

log = logging.getLogger(__name__)


def get_rows_per_reading(rate_hz: float) -> int:
    """Return the rows in about one second, and at least one."""
    return max(1, round(rate_hz))


def fit_windowing(split: Split, frame_rows: Sequence[int], first_rows: int) -> Windowing:
    if not split.training:
        raise create_insufficient_data_error(split, "no labelled rows")
    samples = np.concatenate([run.samples[run.is_labelled] for run in split.training])
    samples[np.isinf(samples)] = np.nan
    if empty_channels := np.flatnonzero(np.isnan(samples).all(axis=0)).tolist():
        raise create_insufficient_data_error(
            split, f"no values of {split.spec.channels[empty_channels[0]]}"
        )
    low, high = np.nanquantile(samples, [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0)
    # A positive channel gets a multiplicative margin, so that zero counts as a failure.
    is_positive = low > 0
    ratio = np.divide(high, low, out=np.ones_like(low), where=is_positive) ** RANGE_MARGIN
    ratio = np.maximum(ratio, GAIN_MARGIN)
    margin = RANGE_MARGIN * np.maximum(high - low, np.abs(low))
    return Windowing(
        frame_rows=tuple(frame_rows),
        hop_rows=get_rows_per_reading(split.spec.rate_hz),
        first_rows=first_rows,
        min_values=tuple(np.where(is_positive, low / ratio, low - margin).tolist()),
        max_values=tuple(
            np.where(is_positive, high * np.minimum(ratio, 3), high + margin).tolist()
        ),
    )


def create_insufficient_data_error(split: Split, detail: str) -> InputError:
    source = split.names[0] if len(split.names) == 1 else f"the {len(split.names)} recordings"
    return InputError(f"There is too little data in {source} ({detail}): record for longer.")


def extract_validation_examples(split: Split, settings: GasSettings) -> Examples:
    """Return the validation windows that pass novelty detection, and so reach the model."""
    runs = split.apply_conditioning(settings.circuit, settings.climate).validation
    examples = extract_examples(runs, settings.windowing)
    if len(examples) < MIN_VALIDATION_EXAMPLES:
        detail = f"{len(examples)} labelled windows to hold back, of {MIN_VALIDATION_EXAMPLES}"
        raise create_insufficient_data_error(split, f"{detail} needed")
    is_known = FeatureExtractor(settings.scaling)(examples.frames)[1].is_known
    if is_known.sum() < MIN_VALIDATION_EXAMPLES:
        raise InputError(
            f"Only {is_known.sum()} held-back windows resemble the training data, of "
            f"{MIN_VALIDATION_EXAMPLES} needed, and the box would answer unknown to the rest: "
            "record each concentration more than once, with all sensors working."
        )
    if not is_known.all():
        log.info("Of %d held-back windows, %d are unknown.", len(is_known), (~is_known).sum())
    return examples[is_known]


def compute_metrics(outputs: Floats, labels: Floats, task: Task, settings: GasSettings) -> Metrics:
    decoded = DecodedOutputs.from_outputs(outputs, settings.output_scale, len(task.classes))
    concentrations, one_hot = np.split(labels, [len(task.targets)], axis=1)
    errors = dict(zip(task.targets, np.abs(decoded.concentrations - concentrations).T, strict=True))
    accuracies = (
        {"label": 100 * one_hot[range(len(one_hot)), decoded.logits.argmax(1)]}
        if one_hot.size
        else {}
    )
    return Metrics(_average_labelled(accuracies), _average_labelled(errors))


def _average_labelled(scores: dict[str, Floats]) -> dict[str, float]:
    return {
        name: float(np.nanmean(values)) for name, values in scores.items() if (values >= 0).any()
    }


def create_quantization_dataset(
    validation: Examples, task: Task, settings: GasSettings, calibration_inputs: Floats
) -> QuantizationDataset:
    inputs, _ = FeatureExtractor(settings.scaling)(validation.frames)
    return QuantizationDataset(
        calibration_inputs,
        inputs,
        lambda outputs: compute_metrics(outputs, validation.labels, task, settings),
    )


def create_manifest(split: Split, settings: GasSettings) -> Manifest:
    expected = ExpectedInput.from_spec(split.spec)
    if settings.independent_rows:
        expected = msgspec.structs.replace(expected, min_rate_hz=0.0, max_rate_hz=ANY_RATE_HZ)
    return Manifest(
        application="gas",
        input=expected,
        settings=msgspec.to_builtins(settings),
        labels=split.task.classes,
        targets={name: parse_unit(name) for name in split.task.targets},
        trained_on=split.names,
    )


def select_excerpt(split: Split, settings: GasSettings) -> Chunk:
    """Return a short raw excerpt that reaches the model, for the bundle's known answers."""
    windowing = settings.windowing
    row_count = windowing.first_rows + KNOWN_ANSWER_WINDOWS * windowing.hop_rows
    extractor = FeatureExtractor(settings.scaling)
    conditioned = split.apply_conditioning(settings.circuit, settings.climate)
    for raw, run in zip(split.validation, conditioned.validation, strict=True):
        for start in range(0, len(run), row_count):
            samples = run.samples[start : start + row_count]
            windows = Windower(windowing, samples.shape[1]).push(samples)
            if any(len(extractor(batch.frames)[0]) for batch in windows):
                return counted_chunk(split.spec, raw.samples[start : start + row_count])
    raise create_insufficient_data_error(split, "no whole window")
