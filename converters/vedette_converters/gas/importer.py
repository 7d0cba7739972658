"""Import a user's regression model, whose input is (window, channels) of raw values."""

import logging
import math

from vedette_converters.adopter import Adopter, ImportResult, UserModelSpec
from vedette_converters.gas.dataset import classify_columns, infer_task, list_non_label_columns
from vedette_converters.gas.manifest import (
    create_manifest,
    create_quantization_dataset,
    extract_validation_examples,
    fit_windowing,
    select_excerpt,
)
from vedette_converters.gas.response_range import fit_response_range
from vedette_converters.gas.split import split_recordings
from vedette_converters.request import Request
from vedette_edge.apps.gas.examples import extract_examples
from vedette_edge.apps.gas.preprocessing.features import FeatureExtractor
from vedette_edge.apps.gas.recordings import load_recordings
from vedette_edge.apps.gas.settings import MAX_WINDOW_ROWS, MODEL_NAME, GasSettings
from vedette_hw.errors import InputError

log = logging.getLogger(__name__)


def import_model(model: UserModelSpec, request: Request) -> ImportResult:
    if model.labels:
        raise InputError("A gas model gives concentrations: use --target in place of --labels.")
    if len(model.input_shape) != 2 or model.input_shape[0] > MAX_WINDOW_ROWS:
        raise InputError(
            f"The model takes inputs of shape {model.input_shape}: a gas model must take "
            f"(window, channels), with a window of at most {MAX_WINDOW_ROWS} samples."
        )
    window_rows, channel_count = model.input_shape
    task, recordings = infer_task(load_recordings(request.data, request.source), request.targets)
    if task.classes:
        raise InputError("Your own gas model gives concentrations: name those with --target.")
    targets = task.targets
    if math.prod(model.output_shape) != len(targets):
        raise InputError(
            f"The model has {math.prod(model.output_shape)} outputs, but --target names "
            f"{len(targets)}: name one column for each output, in their order."
        )
    channels = list_non_label_columns(recordings, task)
    if len(channels) > channel_count:
        channels = classify_columns(recordings, task).sensors
    if len(channels) != channel_count:
        raise InputError(
            f"The model takes {channel_count} channels, but {recordings[0].name} has "
            f"{len(channels)} ({', '.join(channels)}): give recordings with just the model's "
            "channels, in its order, and the targets."
        )
    split = split_recordings(recordings, channels, task)
    log.info("%s", split.description)
    windowing = fit_windowing(split, [1] * window_rows, first_rows=window_rows)
    examples = extract_examples(split.training, windowing)
    settings = GasSettings(
        windowing=windowing,
        scaling=None,
        response_range=fit_response_range(split, windowing, examples) if len(examples) else None,
        output_scale=(1.0,) * len(targets),
    )
    calibration_inputs, _ = FeatureExtractor(None)(examples.frames)
    dataset = create_quantization_dataset(
        extract_validation_examples(split, settings), task, settings, calibration_inputs
    )
    excerpts = [select_excerpt(split, settings)]
    return ImportResult(create_manifest(split, settings), MODEL_NAME, dataset, excerpts)


ADOPTER: Adopter = import_model
