"""The report section on the variation of scores over repeated splits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from vedette_hw.signal import Floats
from vedette_training.report.parts import Cell, Figure, Section, Table

MAX_FIGURES = 2  # only the first scores are plotted


def build_spread_section(
    scores: Sequence[Mapping[str, float]],
    note: str = "",
    *,
    are_fractions: bool = True,
    title: str = "Spread over repeated splits",
) -> Section:
    """Summarize one mapping of scores per split. Fractions get a fitted beta distribution."""
    if len(scores) < 2:
        return Section(title, [])
    header = ["", "Splits", "Mean", "Deviation", "Lowest", "Highest"]
    header += ["Beta a", "Beta b", "Its middle 90%"] if are_fractions else []
    rows, figures = [], []
    for name in dict.fromkeys(name for split in scores for name in split):
        values = np.array([split.get(name, np.nan) for split in scores], np.float64)
        if len(values := values[~np.isnan(values)]) < 2:
            continue
        beta = fit_beta(values) if are_fractions else None
        row: list[Cell] = [name, len(values), values.mean(), values.std(ddof=1)]
        rows.append(
            [*row, values.min(), values.max(), *(_format_beta_cells(beta) if are_fractions else ())]
        )
        if beta:
            figures.append(
                Figure(f"{name}: fitted beta", partial(_plot_density, name, values, beta))
            )
    parts: list[str | Table | Figure] = [note] if note else []
    return Section(title, [*parts, Table("Over all splits", header, rows), *figures[:MAX_FIGURES]])


def fit_beta(values: Floats) -> tuple[float, float] | None:
    """Fit by the method of moments, since a score of 1 has no finite likelihood.

    Returns None if no beta distribution has this mean and variance.
    """
    mean, variance = float(values.mean()), float(values.var(ddof=1))
    if not 1e-12 < variance < mean * (1 - mean):
        return None
    concentration = mean * (1 - mean) / variance - 1
    return mean * concentration, (1 - mean) * concentration


def _format_beta_cells(beta: tuple[float, float] | None) -> Sequence[Cell]:
    from scipy import stats

    if beta is None:
        return None, None, None
    low, high = stats.beta.interval(0.9, *beta)
    return *beta, f"{low:.3f} to {high:.3f}"


def _plot_density(name: str, values: Floats, beta: tuple[float, float], axes: Any) -> None:
    from scipy import stats

    low, high = stats.beta.interval(0.998, *beta)
    fractions = np.linspace(min(low, values.min()), max(high, values.max()), 200)[1:-1]
    axes.fill_between(fractions, stats.beta.pdf(fractions, *beta), alpha=0.35)
    axes.plot(values, np.zeros(len(values)), "k|", markersize=16, clip_on=False)
    axes.set(xlabel=f"{name} (a tick for each split)", ylabel="Density", ylim=(0, None))
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=5)
