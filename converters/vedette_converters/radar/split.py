"""Split labelled sweeps into a training and a validation set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vedette_converters.radar.dataset import LabelledSweep


class Split(NamedTuple):
    training: list[LabelledSweep]
    validation: list[LabelledSweep]
    description: str  # of the validation set, for the log and the report


def split_sweeps(examples: Sequence[LabelledSweep]) -> Split:
    """Hold out whole radars if there are five, else the latest files, else a sector."""
    radars = list(dict.fromkeys(example.radar for example in examples))
    if len(radars) >= 5:
        names = radars[-(len(radars) // 5) :]
        validation = [example for example in examples if example.radar in names]
        description = ", ".join(names)
    elif len({example.sweep.path for example in examples}) >= 4 * len(radars):
        validation = [example for radar in radars for example in _select_latest(examples, radar)]
        description = "the latest quarter of each radar's files"
    else:
        return _split_sectors(examples)
    training = [example for example in examples if example not in validation]
    return Split(training, validation, description)


def _select_latest(examples: Sequence[LabelledSweep], radar: str) -> list[LabelledSweep]:
    by_time = sorted(examples, key=lambda example: example.sweep.time_s)
    paths = list(dict.fromkeys(example.sweep.path for example in by_time if example.radar == radar))
    latest_paths = paths[len(paths) - len(paths) // 4 :]
    return [example for example in examples if example.sweep.path in latest_paths]


def _split_sectors(examples: Sequence[LabelledSweep]) -> Split:
    split = Split([], [], "the last quarter of each sweep's rays")
    for example in examples:
        if (ray_count := len(example.filtered)) >= 8:
            split.training.append(_slice_rays(example, slice(ray_count * 3 // 4)))
            split.validation.append(_slice_rays(example, slice(ray_count * 3 // 4, None)))
    return split


def _slice_rays(example: LabelledSweep, rays: slice) -> LabelledSweep:
    sweep = example.sweep
    sector = replace(sweep, dbz=sweep.dbz[rays], azimuths_deg=sweep.azimuths_deg[rays])
    return LabelledSweep(sector, np.ascontiguousarray(example.filtered[rays]))
