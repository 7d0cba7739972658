"""Regression metrics and their report section."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vedette_hw.signal import Floats
from vedette_training.report.parts import Figure, Section, Table

METRIC_NAMES = ("Answered", "Mean absolute error", "RMS error", "Bias", "R²")


def build_regression_section(
    target: str, y_true: Floats, models: Mapping[str, Floats], note: str = ""
) -> Section:
    """Plot the first model's estimates, and list the errors of all. NaN estimates are skipped."""
    errors = [_compute_errors(y_true, estimates) for estimates in models.values()]
    y_pred = next(iter(models.values()))

    def plot_scatter(axes: Any) -> None:
        axes.axline((0, 0), slope=1, color="grey", linestyle=":")
        axes.plot(y_true, y_pred, ".", markersize=3, alpha=0.4, rasterized=True)
        axes.set(xlabel=f"True {target}", ylabel=f"Estimated {target}")

    def plot_sequence(axes: Any) -> None:
        axes.plot(y_true, color="grey", linewidth=1.5, label="Truth", rasterized=True)
        axes.plot(y_pred, linewidth=0.7, label="Estimate", rasterized=True)
        axes.set(xlabel="Example", ylabel=target)
        axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1))

    parts: list[str | Table | Figure] = [note] if note else []
    parts += [
        Table("Errors", ("", *models), list(zip(METRIC_NAMES, *errors, strict=True))),
        Figure("Estimate against truth", plot_scatter),
        Figure("The held-back examples in order", plot_sequence, (9.5, 2.8)),
    ]
    return Section(target, parts)


def _compute_errors(y_true: Floats, estimates: Floats) -> tuple[float, ...]:
    is_scored = ~np.isnan(estimates - y_true)
    if not is_scored.any():
        return 0, math.nan, math.nan, math.nan, math.nan
    error, variance = (estimates - y_true)[is_scored], float(y_true[is_scored].var())
    mean_square = float(np.mean(error**2))
    r_squared = 1 - mean_square / variance if variance else math.nan
    return len(error), float(np.abs(error).mean()), mean_square**0.5, float(error.mean()), r_squared
