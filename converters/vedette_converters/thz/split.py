"""Split THz examples into a training and a validation set, by group."""

from collections.abc import Sequence

import numpy as np

from vedette_converters.holdout import select_validation_groups
from vedette_converters.thz.examples import Example, group_by_label

VALIDATION_FRACTION = 0.2


def split_examples(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Hold out a fifth of each substance's groups. Inherited patterns are never held out."""
    rng, groups_by_label = np.random.default_rng(seed), {}
    for label, members in group_by_label(examples).items():
        groups = sorted({example.group for example in members if example.shot})
        groups_by_label[label] = rng.permutation(groups).tolist()
    validation_groups = select_validation_groups(groups_by_label, VALIDATION_FRACTION)
    return (
        [example for example in examples if example.group not in validation_groups],
        [example for example in examples if example.group in validation_groups],
    )
