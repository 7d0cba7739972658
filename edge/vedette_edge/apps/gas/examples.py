"""Extract labelled windows with the box's own stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.preprocessing.features import Flags
from vedette_edge.apps.gas.preprocessing.windows import Windower
from vedette_edge.apps.gas.settings import Windowing
from vedette_hw.signal import Floats

MAX_EXAMPLES = 40_000
MAX_EXAMPLE_VALUES = 20_000_000  # limits the count of long windows


@dataclass(frozen=True, eq=False)
class Run:
    """Gap-free samples, and each row's labels in the layout of `Recording.get_labels`."""

    samples: Floats
    labels: Floats

    @property
    def is_labelled(self) -> Flags:
        flags: Flags = np.isfinite(self.labels).sum(axis=1) > 0
        return flags

    def __len__(self) -> int:
        return len(self.samples)

    def mask_labels(self, is_retained: Flags) -> Run:
        return Run(self.samples, np.where(is_retained[:, np.newaxis], self.labels, np.nan))


@dataclass(frozen=True, eq=False)
class Examples:
    frames: Floats  # (windows, frames, channels)
    labels: Floats  # (windows, labels), at each window's last sample
    ages_rows: NDArray[np.int64]  # since the labels last changed
    exposure_ids: NDArray[np.int64]  # constant while the labels do not change

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Examples:
        return Examples(*(part[index] for part in vars(self).values()))


def extract_examples(runs: Sequence[Run], windowing: Windowing) -> Examples:
    """Replay `runs` through the box's windower. Long recordings are subsampled evenly."""
    shape = (len(windowing.frame_rows), len(windowing.min_values))
    max_count = min(MAX_EXAMPLES, MAX_EXAMPLE_VALUES // math.prod(shape))
    stride = sum(int(run.is_labelled.sum()) for run in runs) // windowing.hop_rows // max_count + 1
    empty = np.empty(0, np.int64)
    label_count = runs[0].labels.shape[1] if runs else 0
    parts = [(np.empty((0, *shape)), np.empty((0, label_count)), empty, empty)]
    row_offset = 0
    for run in runs:
        has_label, starts = run.is_labelled, _find_exposure_starts(run.labels)
        # A slower reference instrument may label only rows that the normal hop skips.
        is_sparse = (has_label[1:] & has_label[:-1]).sum() < has_label.sum() / 2
        hop_rows = 1 if is_sparse else windowing.hop_rows
        windower = Windower(msgspec.structs.replace(windowing, hop_rows=hop_rows), shape[1])
        for windows in windower.push(run.samples):
            selected = np.flatnonzero(has_label[windows.last_rows])[::stride]
            rows = windows.last_rows[selected]
            ages_rows, exposure_ids = rows - starts[rows], starts[rows] + row_offset
            parts.append((windows.frames[selected], run.labels[rows], ages_rows, exposure_ids))
        row_offset += len(run)
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _find_exposure_starts(labels: Floats) -> NDArray[np.int64]:
    has_changed = np.diff(np.nan_to_num(labels, nan=-1.0), axis=0, prepend=-2.0).any(axis=1)
    return np.maximum.accumulate(np.arange(len(labels), dtype=np.int64) * has_changed)
