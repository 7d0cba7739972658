"""Average the scans in a file that repeat one measurement, without the outliers."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from vedette_hw.signal import Floats

MIN_REPEATS = 3  # two columns are usually two channels, and cannot reveal an outlier
_MAX_RELATIVE_SCATTER = 0.15  # of the trace's standard deviation; above it, the samples differ
_OUTLIER_FACTOR = 3.0  # times the median distance from the median scan
_REPEAT_NAME = re.compile(
    r"[\W\d_]*((scan|shot|trace|rep|run|signal|field|amp|abs|alpha|transm).*)?"
)


def split_concatenated_scans(values: Floats, axis: int) -> Floats:
    """Reshape consecutive scans over the same positions into one column per scan."""
    x = values[:, axis]
    count = int(np.count_nonzero(x == x[0]))
    if values.shape[1] != 2 or not 1 < count <= len(x) // 2 or len(x) % count:
        return values
    if (x.reshape(count, -1) != x[: len(x) // count]).any():
        return values
    scans = values[:, 1 - axis].reshape(count, -1)
    return np.insert(scans.T, axis, x[: len(x) // count], axis=1)


def average_repeats(
    scans: Floats, names: Sequence[str]
) -> Iterator[tuple[Floats, dict[str, object]]]:
    """Yield the values and facts of each measurement. `scans` has one row per scan."""
    if len(scans) >= MIN_REPEATS and all(_REPEAT_NAME.fullmatch(name.casefold()) for name in names):
        is_complete = np.isfinite(scans).all(axis=1)
        complete_scans = scans[is_complete]
        if 2 * len(complete_scans) > len(scans):
            median_scan = np.median(complete_scans, axis=0)
            distances = (complete_scans - median_scan).std(axis=1)
            scatter, signal_std = float(np.median(distances)), float(median_scan.std())
            if scatter < _MAX_RELATIVE_SCATTER * signal_std:
                inliers = complete_scans[
                    distances <= max(_OUTLIER_FACTOR * scatter, 0.01 * signal_std)
                ]
                facts = {"shots_averaged": len(inliers), "shots_dropped": len(scans) - len(inliers)}
                yield inliers.mean(axis=0), {**facts}
                return
    for number, (scan, name) in enumerate(zip(scans, names, strict=True), 1):
        yield scan, {"name": name or f"scan {number}"}
