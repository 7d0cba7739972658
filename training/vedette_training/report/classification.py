"""Classification metrics and their report section: confusion matrix, recall, ROC and AUC."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from vedette_edge.classes import UNKNOWN
from vedette_hw.signal import Floats
from vedette_training.report.parts import Cell, Figure, Section, Table


class ClassificationScores(TypedDict):
    """What `edge-train evaluate` prints for a classifier, in every application."""

    accuracy_percent: float
    unknown_percent: float  # predictions that are `unknown`
    wrong_percent: float  # predictions that are neither correct nor `unknown`
    auc: float | None  # macro average; None without scores
    recall_percent: dict[str, float]
    confusion: dict[str, dict[str, int]]  # true class -> predicted class -> count


@dataclass(frozen=True, eq=False)
class ClassificationResult:
    """One model's predictions for a set of examples. Predicting `unknown` counts as an error."""

    labels: Sequence[str]  # the model's classes, in the order of its outputs
    y_true: Sequence[str]
    y_pred: Sequence[str]
    scores: Floats | None = None  # (examples, labels); required for ROC curves

    @classmethod
    def from_scores(cls, labels: Sequence[str], y_true: Sequence[str], scores: Floats) -> Self:
        return cls(labels, y_true, [labels[index] for index in scores.argmax(axis=1)], scores)

    @property
    def classes(self) -> list[str]:
        """The classes in `y_true`: those in `labels` first."""
        present = dict.fromkeys(self.y_true)
        return [label for label in dict.fromkeys([*self.labels, *present]) if label in present]

    @property
    def accuracy(self) -> float:
        return float(np.mean(np.equal(self.y_true, self.y_pred)))

    def compute_recall(self, label: str) -> float:
        is_true = np.equal(self.y_true, label)
        return float(np.equal(self.y_pred, label)[is_true].mean()) if is_true.any() else math.nan

    def compute_precision(self, label: str) -> float:
        is_predicted = np.equal(self.y_pred, label)
        is_correct = np.equal(self.y_true, label)[is_predicted]
        return float(is_correct.mean()) if is_predicted.any() else math.nan

    def compute_confusion(self) -> dict[str, dict[str, int]]:
        """Count the predictions for each true class, the most frequent first."""
        counts: dict[str, dict[str, int]] = {label: {} for label in self.classes}
        pair_counts = Counter(zip(self.y_true, self.y_pred, strict=True))
        for (true_label, predicted_label), count in pair_counts.most_common():
            counts[true_label][predicted_label] = count
        return counts

    def compute_roc_curves(self) -> dict[str, tuple[Floats, Floats]]:
        """Return one-vs-rest false and true positive rates, for classes with both outcomes."""
        return {
            label: _compute_roc_curve(is_positive, self.scores[:, column])
            for column, label in enumerate(self.labels)
            for is_positive in [np.equal(self.y_true, label)]
            if self.scores is not None and 0 < is_positive.sum() < len(is_positive)
        }

    def compute_aucs(self) -> dict[str, float]:
        return {
            label: float(np.diff(fpr) @ (tpr[1:] + tpr[:-1]) / 2)
            for label, (fpr, tpr) in self.compute_roc_curves().items()
        }

    def summarize_scores(self) -> dict[str, float]:
        """Return fractions by report heading, for `build_spread_section`. AUC is macro-averaged."""
        aucs = list(self.compute_aucs().values())
        return {
            "Accuracy": self.accuracy,
            "AUC": float(np.mean(aucs)) if aucs else math.nan,
            **{f"Recall of {label}": self.compute_recall(label) for label in self.classes},
        }

    def to_scores(self, *, is_open_set: bool = False) -> ClassificationScores:
        """Return the scores of `edge-train evaluate`.

        With `is_open_set`, `unknown` is the correct prediction for a class that is not in
        `labels`. The confusion matrix keeps the names of such classes.
        """
        y_true = [
            UNKNOWN if is_open_set and label not in self.labels else label for label in self.y_true
        ]
        result, aucs = replace(self, y_true=y_true), list(self.compute_aucs().values())
        is_unknown = np.equal(self.y_pred, UNKNOWN)
        return ClassificationScores(
            accuracy_percent=100 * result.accuracy,
            unknown_percent=100 * float(is_unknown.mean()),
            wrong_percent=100 * float(np.mean(np.not_equal(y_true, self.y_pred) & ~is_unknown)),
            auc=float(np.mean(aucs)) if aucs else None,
            recall_percent={label: 100 * result.compute_recall(label) for label in result.classes},
            confusion=self.compute_confusion(),
        )


def _compute_roc_curve(is_positive: NDArray[np.bool_], scores: Floats) -> tuple[Floats, Floats]:
    # Not scikit-learn's: `edge-train evaluate` also runs on the base install.
    _, ranks = np.unique(-scores, return_inverse=True)
    false_positives, true_positives = (
        np.append(0, np.bincount(ranks, mask).cumsum()) for mask in (~is_positive, is_positive)
    )
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def build_classification_section(
    title: str, models: Mapping[str, ClassificationResult], note: str = ""
) -> Section:
    """Show the first of `models` in full, and compare the summary scores of all."""
    summaries = [result.summarize_scores() for result in models.values()]
    rows = [(name, *(summary.get(name) for summary in summaries)) for name in summaries[0]]
    main = next(iter(models.values()))
    parts: list[str | Table | Figure] = [note] if note else []
    parts += [
        Table("Side by side", ("", *models), rows),
        _build_confusion_table(main),
        _build_class_table(main),
    ]
    if main.compute_roc_curves():
        parts.append(
            Figure("ROC of each class against the rest", lambda axes: _plot_roc_curves(axes, main))
        )
    return Section(title, parts)


def _build_confusion_table(result: ClassificationResult) -> Table:
    columns = list(dict.fromkeys([*result.classes, *sorted(set(result.y_pred))]))
    rows: list[list[Cell]] = [
        [true_label, *(counts.get(label, 0) for label in columns)]
        for true_label, counts in result.compute_confusion().items()
    ]
    return Table("Confusion: truth in rows", ("", *columns), rows, shaded=True)


def _build_class_table(result: ClassificationResult) -> Table:
    aucs, counts = result.compute_aucs(), Counter(result.y_true)
    rows = [
        (
            label,
            counts[label],
            result.compute_recall(label),
            result.compute_precision(label),
            aucs.get(label),
        )
        for label in result.classes
    ]
    return Table("By class", ("", "Examples", "Recall", "Precision", "AUC"), rows)


def _plot_roc_curves(axes: Any, result: ClassificationResult) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    lines = [axes.plot(*curve)[0] for curve in result.compute_roc_curves().values()]
    axes.legend(
        lines, [f"{label} ({auc:.3f})" for label, auc in result.compute_aucs().items()], loc=4
    )
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
