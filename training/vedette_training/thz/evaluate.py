"""Score a bundle with the pipeline that a box runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vedette_converters.thz.dataset import normalize_labels, read_labelled_shots
from vedette_edge.bundle import Bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.source import SourceOptions
from vedette_hw.thz.reference import get_reference_path
from vedette_hw.thz.shot import SPEC
from vedette_training.report import ClassificationResult


def evaluate_bundle(
    bundle: Bundle, paths: Sequence[Path], options: SourceOptions
) -> dict[str, Any]:
    """`unknown` is wrong for a substance of the model, and correct for any other."""
    shots, labels = read_labelled_shots(paths, get_reference_path(options)), bundle.manifest.labels
    pipeline = Pipeline(bundle, SPEC)
    y_pred = [pipeline.push_chunk(labelled.shot.to_chunk())[0]["label"] for labelled in shots]
    y_true = [labelled.label for labelled in normalize_labels(labels, shots)]
    result = ClassificationResult(labels, y_true, y_pred)
    return {"shots": len(shots), **result.to_scores(is_open_set=True)}
