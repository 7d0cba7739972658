"""Score a gas bundle through the box's own pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vedette_edge.apps.gas.recordings import Recording, attach_model_classes, load_recordings
from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.bundle import Bundle
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import Event, EventKind
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats, normalize_channel_name
from vedette_hw.source import SourceOptions
from vedette_training.report import ClassificationResult


def evaluate_bundle(
    bundle: Bundle, paths: Sequence[Path], options: SourceOptions
) -> dict[str, Any]:
    settings, targets = bundle.manifest.settings_as(GasSettings), list(bundle.manifest.targets)
    options = replace(options, independent_rows=settings.independent_rows)
    readings: list[Event] = []
    concentrations, classes = [], []
    for recording in attach_model_classes(load_recordings(paths, options), bundle.manifest):
        if not settings.class_column:
            recording.get_columns(targets)  # raises if a target is missing
        new_readings, rows = _replay_recording(bundle, recording)
        readings += new_readings
        concentrations.append(np.concatenate(recording.get_concentrations(targets))[rows])
        classes += [""] * len(rows) if recording.classes is None else list(recording.classes[rows])
    if not readings:
        raise InputError("The recordings are too short for one reading: give longer ones.")
    scores: dict[str, Any] = {
        "readings": len(readings),
        "answered_percent": 100 * float(np.mean([event["label"] != UNKNOWN for event in readings])),
    }
    if targets:
        y_pred = np.array([list(reading["values"].values()) for reading in readings], np.float64)
        columns = zip(targets, y_pred.T, np.concatenate(concentrations).T, strict=True)
        scores["targets"] = {
            name: _score_concentrations(predicted, true) for name, predicted, true in columns
        }
    if labels := bundle.manifest.labels:
        predicted_classes = [reading["label"] for reading in readings]
        scores["classes"] = _score_classes(labels, classes, predicted_classes)
    return scores


def _replay_recording(bundle: Bundle, recording: Recording) -> tuple[list[Event], list[int]]:
    """Return the readings, and the row index of each one's last sample."""
    pipeline = Pipeline(bundle, recording.spec)
    first_s, row_offset = recording.runs[0].times_s[0], 0
    readings, rows = [], []
    for run in recording.runs:
        events = pipeline.push_chunk(run) + pipeline.finish()
        new_readings = [event for event in events if event["kind"] == EventKind.READING]
        offsets_s = [reading["offset_s"] for reading in new_readings]
        positions = np.interp(offsets_s, run.times_s - first_s, range(len(run)))
        readings += new_readings
        rows += (positions.round().astype(int) + row_offset).tolist()
        row_offset += len(run)
    return readings, rows


def _score_classes(
    labels: Sequence[str], y_true: Sequence[str], y_pred: Sequence[str]
) -> dict[str, Any]:
    """Score the labelled readings, ignoring letter case. `unknown` counts as an error."""
    pairs = [
        (str(true), str(true) if _is_same_class(true, predicted) else predicted)
        for true, predicted in zip(y_true, y_pred, strict=True)
        if true
    ]
    if not pairs:
        return {"scored_readings": 0}
    result = ClassificationResult(labels, [pair[0] for pair in pairs], [pair[1] for pair in pairs])
    return {"scored_readings": len(pairs), **result.to_scores()}


def _is_same_class(first: str, second: str) -> bool:
    return normalize_channel_name(first) == normalize_channel_name(second)


def _score_concentrations(y_pred: Floats, y_true: Floats) -> dict[str, Any]:
    is_scored = ~np.isnan(y_pred - y_true)
    if not is_scored.any():
        return {"scored_readings": 0}
    errors, y_true = (y_pred - y_true)[is_scored], y_true[is_scored]
    return {
        "scored_readings": len(errors),
        "mean_absolute_error": float(np.abs(errors).mean()),
        "rms_error": float(np.sqrt(np.mean(errors**2))),
        "bias": float(errors.mean()),
        "error_of_predicting_the_mean": float(np.abs(y_true - y_true.mean()).mean()),
    }
