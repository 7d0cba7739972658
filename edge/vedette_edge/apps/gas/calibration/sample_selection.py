"""Select representative samples for labelling, by k-means clustering."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from vedette_edge.apps.gas.calibration.calibrator import Calibrator
from vedette_edge.apps.gas.preprocessing.windows import Windower
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.events import to_valid_unicode
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats

MAX_PICKS = 200
MAX_CANDIDATES = 20_000
KMEANS_RESTARTS = 8
KMEANS_ITERATIONS = 20


def select_rows_to_label(
    calibrator: Calibrator, recordings: Sequence[Recording], count: int
) -> dict[str, list[int]]:
    """Return up to `count` row numbers by file name. Rows are counted from 1."""
    if not 1 <= count <= MAX_PICKS:
        raise InputError(f"--pick is {count}, and must be from 1 to {MAX_PICKS}.")
    if not recordings:
        raise InputError("--pick needs DATA: give the files to pick rows from.")
    candidates, points = [], []
    for recording in recordings:
        row_offset = 0
        for samples in calibrator.condition_recording(recording):
            for windows in Windower(calibrator.windowing, samples.shape[1]).push(samples):
                levels = calibrator.normalizer.to_levels(windows.frames[:, -1])
                is_valid = np.isnan(levels).sum(axis=1) <= calibrator.normalizer.max_lost_channels
                points.append(np.nan_to_num(levels[is_valid]))
                rows = (windows.last_rows[is_valid] + row_offset + 1).tolist()
                candidates += [(to_valid_unicode(recording.name), row) for row in rows]
            row_offset += len(samples)
    if not candidates:
        raise InputError("No window has working sensors: give a longer recording of this array.")
    step = len(candidates) // MAX_CANDIDATES + 1
    selected = [
        candidates[step * index]
        for index in select_representatives(np.concatenate(points)[::step], count)
    ]
    return {
        name: [row for _, row in group]
        for name, group in groupby(selected, lambda candidate: candidate[0])
    }


def select_representatives(points: Floats, count: int) -> list[int]:
    """Return the index of the point nearest to each k-means centre, in ascending order."""
    rng = np.random.default_rng(0)
    restarts = (
        _compute_squared_distances(points, _fit_kmeans(points, count, rng))
        for _ in range(KMEANS_RESTARTS)
    )
    best = min(restarts, key=lambda distances: distances.min(axis=1).sum())
    return sorted(set(best.argmin(axis=0).tolist()))


def _fit_kmeans(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Lloyd's algorithm with k-means++ seeding (Arthur and Vassilvitskii, 2007)."""
    centres = points[[rng.integers(len(points))]]
    while (
        len(centres) < count
        and (min_distances := _compute_squared_distances(points, centres).min(axis=1)).any()
    ):
        centres = np.vstack([centres, rng.choice(points, p=min_distances / min_distances.sum())])
    for _ in range(KMEANS_ITERATIONS):
        assignments = _compute_squared_distances(points, centres).argmin(axis=1)
        centres = np.array(
            [points[assignments == cluster].mean(axis=0) for cluster in np.unique(assignments)]
        )
    return centres


def _compute_squared_distances(points: Floats, centres: Floats) -> Floats:
    squares = (points**2).sum(axis=1, keepdims=True) + (centres**2).sum(axis=1)
    distances: Floats = (squares - 2 * points @ centres.T).clip(min=0.0)
    return distances
