"""Fit the texture thresholds of the `regions` method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from vedette_converters.radar.dataset import LabelledSweep
from vedette_edge.apps.radar import blocks
from vedette_hw.errors import InputError
from vedette_hw.radar.sweep import Mask, Sweep
from vedette_hw.signal import Floats
from vedette_training.radar.decomposition import RAIN, split_echo

# On a 3 x 3 grid alone, nearly every block would contain the clutter around the radar.
_GRIDS = (3, 5, 8)
_MIN_CLUTTER_FRACTION = 0.25  # of a block's strong echo, for the block to count as cluttered


def add_rain_only_sweeps(examples: Sequence[LabelledSweep]) -> list[tuple[Sweep, Mask]]:
    """Add a clutter-free copy of each sweep, since few real blocks contain only rain."""
    pairs = [(example.sweep, example.clutter) for example in examples]
    for example in examples:
        rain = split_echo(example).powers[RAIN]
        dbz = 10 * np.log10(np.where(rain > 1, rain, np.nan))
        pairs.append((replace(example.sweep, dbz=dbz), np.zeros_like(example.clutter)))
    return pairs


def fit_block_thresholds(examples: Sequence[tuple[Sweep, Mask]]) -> dict[str, Any]:
    """Fit each feature's limit, then the number of votes, to sweeps and their clutter masks."""
    labelled_blocks = [block for example in examples for block in _label_blocks(*example)]
    features = np.array([row for row, _ in labelled_blocks])
    is_clutter = np.array([label for _, label in labelled_blocks], bool)
    if is_clutter.all() or not is_clutter.any():
        missing_class = "rain without clutter" if is_clutter.any() else "clutter"
        raise InputError(f"No block of these sweeps holds {missing_class}: add sweeps that do.")
    signs, limits = [], []
    for values in features.T:
        _, sign, limit = max(_find_best_threshold(values, is_clutter, sign) for sign in (1, -1))
        signs.append(sign)
        limits.append(limit)
    vote_counts = blocks.Thresholds(limits, signs, 0).count_votes(features).astype(np.float64)
    votes = max(1, int(np.ceil(_find_best_threshold(vote_counts, is_clutter, 1)[2])))
    return msgspec.structs.asdict(blocks.Thresholds(limits, signs, votes))


def _label_blocks(sweep: Sweep, clutter: Mask) -> list[tuple[Floats, bool]]:
    levels = blocks.render_grey_levels(sweep)
    strong = levels >= blocks.STRONG_LEVEL
    pixels = np.stack([strong, strong & blocks.to_cartesian(sweep, clutter)], axis=-1)
    labelled_blocks: list[tuple[Floats, bool]] = []
    for grid in _GRIDS:
        cell_indices = blocks.compute_cell_indices(grid)
        features = blocks.compute_block_features(blocks.compute_cell_glcms(levels, cell_indices))
        starts = np.searchsorted(cell_indices, np.arange(grid))
        in_cells = np.add.reduceat(np.add.reduceat(pixels, starts, 0, int), starts, 1)
        counts = blocks.sum_blocks(in_cells)
        is_clutter = counts[..., 1] >= _MIN_CLUTTER_FRACTION * counts[..., 0]
        defined = ~np.isnan(features[..., 0])
        labelled_blocks += zip(features[defined], is_clutter[defined].tolist(), strict=True)
    return labelled_blocks


def _find_best_threshold(values: Floats, is_clutter: Mask, sign: int) -> tuple[float, int, float]:
    """Return the maximum of Youden's J (recall minus false positive rate), `sign` and the limit."""
    distinct, ranks = np.unique(sign * values, return_inverse=True)
    rain, clutter = (
        np.bincount(ranks, is_member).cumsum() / is_member.sum()
        for is_member in (~is_clutter, is_clutter)
    )
    best = int(np.argmax(rain - clutter))
    return float(rain[best] - clutter[best]), sign, sign * float(distinct[best : best + 2].mean())
