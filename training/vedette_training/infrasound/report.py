"""The sections of an infrasound training report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vedette_converters.infrasound.split import Split
from vedette_training.report import (
    ClassificationResult,
    Section,
    Table,
    build_classification_section,
    build_spread_section,
)
from vedette_training.report.parts import Cell


@dataclass(frozen=True)
class SplitResult:
    """The argmax predictions of float models on the validation set of one split."""

    fitted: ClassificationResult
    baseline: ClassificationResult
    without_gan: ClassificationResult | None


def build_report(
    split: Split,
    on_box: ClassificationResult,
    results: Sequence[SplitResult],
    penalties: Mapping[str, float],
) -> list[Section]:
    assert on_box.scores is not None
    models = {
        "As on the box": on_box,
        "int8, best score": ClassificationResult.from_scores(
            on_box.labels, on_box.y_true, on_box.scores
        ),
        "Float, best score": results[0].fitted,
        "Baseline": results[0].baseline,
    }
    return [
        build_classification_section(
            "Held-back clips",
            models,
            f"No {split.unit} is in both the training and the held-back part. A clip is judged by "
            "its strongest arrival. The box runs the int8 model and may answer unknown, which "
            "counts as a miss. The baseline is logistic regression on the eight features.",
        ),
        build_spread_section(
            [result.fitted.summarize_scores() for result in results],
            "Each split has its own float model, judged by its best score. The splits share "
            "clips, so new recordings may differ by more than this.",
        ),
        _build_gan_section(results),
        _build_examples_section(split, on_box.labels, penalties),
    ]


def _build_gan_section(results: Sequence[SplitResult]) -> Section:
    pairs = [
        (result.without_gan.summarize_scores(), result.fitted.summarize_scores())
        for result in results
        if result.without_gan
    ]
    if not pairs:
        return Section("Effect of the GAN", [])
    rows = []
    for name in pairs[0][0]:
        before, after = np.array([(without[name], added[name]) for without, added in pairs]).T
        change = after - before
        rows.append((name, before.mean(), after.mean(), change.mean(), change.min(), change.max()))
    header = ("", "Without", "With", "Change", "Worst change", "Best change")
    note = "On each split the GAN learnt the rarest class from the training part, and doubled it."
    return Section("Effect of the GAN", [note, Table(f"Mean of {len(pairs)} splits", header, rows)])


def _build_examples_section(
    split: Split, labels: Sequence[str], penalties: Mapping[str, float]
) -> Section:
    undetected = [
        example for example in (*split.training, *split.validation) if not example.is_detected
    ]
    counts = [
        Counter(example.label for example in examples)
        for examples in (split.training, split.validation, undetected)
    ]
    rows: list[list[Cell]] = [[label, *(count[label] for count in counts)] for label in labels]
    tables = [Table("Clips", ("", "Training", "Held back", "Undetected"), rows)]
    if penalties:
        tables.append(Table("Support-vector machines", ("", "Penalty"), list(penalties.items())))
    note = (
        "An undetected clip does not trigger a box: it is steady, faint, or starts "
        "too late. It is trained on and judged like the others."
    )
    return Section("Examples", [note, *tables])
