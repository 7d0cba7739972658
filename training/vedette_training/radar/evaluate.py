"""Score clutter recall together with the false positive rate: F1 alone rewards flagging all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vedette_converters.radar.dataset import LabelledSweep, list_data_files, read_labelled_sweeps
from vedette_edge.bundle import Bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.radar.sweep import SPEC, Mask, get_mask
from vedette_hw.source import SourceOptions


@dataclass(frozen=True)
class ConfusionCounts:
    clutter: int = 0
    true_positives: int = 0
    kept: int = 0
    false_positives: int = 0

    @classmethod
    def from_mask(cls, example: LabelledSweep, mask: Mask) -> ConfusionCounts:
        masks = example.clutter, example.clutter & mask, example.kept, example.kept & mask
        return cls(*(int(np.count_nonzero(selection)) for selection in masks))

    def __add__(self, other: ConfusionCounts) -> ConfusionCounts:
        return ConfusionCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def compute_scores(self) -> dict[str, Any]:
        return {
            "clutter_gates": self.clutter,
            "kept_gates": self.kept,
            "recall": _compute_fraction(self.true_positives, self.clutter),
            "kept_flagged": _compute_fraction(self.false_positives, self.kept),
            "precision": _compute_fraction(
                self.true_positives, self.true_positives + self.false_positives
            ),
            "f1": _compute_fraction(
                2 * self.true_positives, self.clutter + self.true_positives + self.false_positives
            ),
        }


def _compute_fraction(part: int, total: int) -> float | None:
    return round(part / total, 4) if total else None


def predict_mask(pipeline: Pipeline, example: LabelledSweep) -> Mask:
    pipeline.push_chunk(example.sweep.to_chunk())
    assert pipeline.annotated_chunk is not None
    mask = get_mask(pipeline.annotated_chunk.records[0])
    return np.zeros(example.sweep.dbz.shape, bool) if mask is None else mask


def score_bundle(bundle: Bundle, examples: Iterable[LabelledSweep]) -> dict[str, Any]:
    """Run the pipeline that a box runs, and return the scores overall and by radar."""
    pipeline, counts = Pipeline(bundle, SPEC), defaultdict[str, ConfusionCounts](ConfusionCounts)
    for example in examples:
        counts[example.radar] += ConfusionCounts.from_mask(example, predict_mask(pipeline, example))
    radars = {radar: counts[radar].compute_scores() for radar in counts}
    return {**sum(counts.values(), ConfusionCounts()).compute_scores(), "radars": radars}


def evaluate_bundle(
    bundle: Bundle, paths: Sequence[Path], _options: SourceOptions
) -> dict[str, Any]:
    return score_bundle(bundle, read_labelled_sweeps(list_data_files(paths)))
