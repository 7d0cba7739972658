"""Grouped hold-out split: by day where the examples allow it, otherwise by clip."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from vedette_converters.holdout import select_validation_groups
from vedette_converters.infrasound.examples import Example
from vedette_hw.errors import InputError
from vedette_hw.files.csv.timestamps import DAY_S

VALIDATION_FRACTION = 0.25
MAX_VALIDATION_FRACTION = 0.5
MIN_DATED_S = 366 * DAY_S  # an undated recording counts from 1970


@dataclass(frozen=True)
class Split:
    training: Sequence[Example]
    validation: Sequence[Example]
    unit: str  # the kind of group, as the report names it


def split_examples(examples: Sequence[Example], labels: Sequence[str], seed: int) -> Split:
    counts = Counter(example.label for example in examples)
    for label in labels:
        if counts[label] < 2:
            raise InputError(
                f"The class {label} has {counts[label]} usable recordings: give at least two."
            )
    is_dated = all(example.span_s[0] >= MIN_DATED_S for example in examples)
    for unit, groups in (
        ("day", _group_by_time(examples, DAY_S)),
        ("stretch of time", _group_by_time(examples, 1.0)),
        ("clip", [[example] for example in examples]),
    ):
        selected = _select_validation(groups, counts, np.random.default_rng(seed))
        if {example.label for example in selected} == set(counts):
            training = [example for example in examples if example not in selected]
            validation = [example for example in examples if example in selected]
            return Split(training, validation, unit if is_dated else "clip")
    raise AssertionError("a split by clip always succeeds with two clips per class")


def _group_by_time(examples: Sequence[Example], step_s: float) -> list[list[Example]]:
    """Group dated clips that overlap, or that start in the same interval of `step_s`."""
    groups: dict[Hashable, list[Example]] = defaultdict(list)
    key, group_end_s = 0.0, -np.inf
    for example in sorted(examples, key=lambda example: example.span_s):
        start_s, end_s = example.span_s
        if start_s < MIN_DATED_S:
            groups[example].append(example)
            continue
        if start_s >= group_end_s:
            key = start_s
        group_end_s = max(group_end_s, end_s, (start_s // step_s + 1) * step_s)
        groups[key].append(example)
    return list(groups.values())


def _select_validation(
    groups: Sequence[Sequence[Example]], counts: Counter[str], rng: np.random.Generator
) -> set[Example]:
    """Fill the rarest class first, since it has the fewest groups to choose from."""
    order: list[int] = rng.permutation(len(groups)).tolist()
    groups_by_label = {
        label: [index for index in order for example in groups[index] if example.label == label]
        for label, _ in reversed(counts.most_common())
    }
    indices = select_validation_groups(
        groups_by_label, VALIDATION_FRACTION, MAX_VALIDATION_FRACTION
    )
    return {example for index in indices for example in groups[index]}
