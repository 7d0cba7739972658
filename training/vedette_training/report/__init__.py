"""The HTML report that `edge-train` writes beside a bundle. A trainer supplies its sections.

matplotlib and SciPy are imported on first use, so this package imports on the base install.
"""

from vedette_training.report.classification import (
    ClassificationResult,
    ClassificationScores,
    build_classification_section,
)
from vedette_training.report.page import write_report
from vedette_training.report.parts import Figure, Section, Table
from vedette_training.report.regression import build_regression_section
from vedette_training.report.repeats import build_spread_section

__all__ = [
    "ClassificationResult",
    "ClassificationScores",
    "Figure",
    "Section",
    "Table",
    "build_classification_section",
    "build_regression_section",
    "build_spread_section",
    "write_report",
]
