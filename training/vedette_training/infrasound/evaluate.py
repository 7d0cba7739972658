"""Score a bundle on labelled clips, through the box's pipeline."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vedette_converters.infrasound.clips import NOISE, Clip, read_clips
from vedette_converters.infrasound.examples import create_example
from vedette_edge.apps.infrasound.classifier import Classifier
from vedette_edge.bundle import Bundle
from vedette_edge.classes import MODEL_NAME
from vedette_edge.events import EventKind, parse_iso_time
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.source import SourceOptions
from vedette_training.report import ClassificationResult

log = logging.getLogger(__name__)


def evaluate_bundle(
    bundle: Bundle, paths: Sequence[Path], options: SourceOptions
) -> dict[str, Any]:
    return score_clips(bundle, read_clips(paths, options))


def score_clips(bundle: Bundle, clips: Iterable[Clip]) -> dict[str, Any]:
    """Predict a clip by its strongest detection, or by the whole clip if nothing is detected."""
    classify = Classifier(bundle.manifest, bundle.create_models()[MODEL_NAME])
    y_true, y_pred, scores, detected = [], [], [], []
    for clip in clips:
        if (example := create_example(clip)) is None:
            log.warning("%s is skipped: it is flat or too short.", clip.name)
            continue
        label = _get_strongest_label(bundle, clip)
        # If the event falls in the warm-up, a box detects only what follows it.
        is_detected = label is not None and example.is_detected
        y_true.append(clip.label)
        y_pred.append(label if label and is_detected else classify(example.arrivals[0])[0])
        scores.append(classify.compute_scores(example.arrivals[0]))
        detected.append(is_detected)
    if not y_true:
        raise InputError("No clip holds a signal to score: give longer recordings.")
    return _compute_scores(
        ClassificationResult(bundle.manifest.labels, y_true, y_pred, np.array(scores)), detected
    )


def _get_strongest_label(bundle: Bundle, clip: Clip) -> str | None:
    detections = []
    for run in clip.runs:
        pipeline = Pipeline(bundle, run.spec)
        for event in pipeline.push_chunk(run) + pipeline.finish():
            if event["kind"] == EventKind.DETECTION and clip.has_overlap(
                parse_iso_time(event["time"]), parse_iso_time(event["end"])
            ):
                detections.append(event)
    strongest = max(detections, key=lambda event: event["features"]["peak"], default=None)
    return strongest["label"] if strongest else None


def _compute_scores(result: ClassificationResult, detected: Sequence[bool]) -> dict[str, Any]:
    y_true, y_pred = np.array(result.y_true), np.array(result.y_pred)
    is_correct_live = np.where(detected, y_pred == y_true, y_true == NOISE)
    return {
        "recordings": len(y_true),
        **result.to_scores(),
        "undetected": dict(Counter(y_true[~np.array(detected)].tolist())),
        "live_accuracy_percent": 100 * float(is_correct_live.mean()),
    }
