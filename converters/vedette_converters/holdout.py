"""Grouped hold-out: select whole groups of correlated examples for the validation set."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence


def get_validation_size(total_count: int, fraction: float) -> int:
    """Return how many of `total_count` items to hold out: at least one."""
    return max(1, round(fraction * total_count))


def select_validation_groups[Group: Hashable](
    groups_by_label: Mapping[str, Sequence[Group]], fraction: float, max_fraction: float = 1.0
) -> set[Group]:
    """Select groups greedily, until each class has `fraction` of its examples in them.

    Args:
        groups_by_label: For each class, the group of each of its examples. Classes are filled in
            the order of the mapping and groups are tried in the order of the sequence, so shuffle
            the sequence for a random split. A group may have examples of several classes.
        fraction: The target fraction of each class's examples.
        max_fraction: A group is skipped if it would take any class above this fraction. One that
            would take the last examples of a class is always skipped.

    Returns:
        The validation groups. They lack a class if all of its groups were skipped.
    """
    label_counts: dict[Group, Counter[str]] = defaultdict(Counter)
    for label, groups in groups_by_label.items():
        for group in groups:
            label_counts[group][label] += 1
    max_counts = {
        label: min(max_fraction * len(groups), len(groups) - 1)
        for label, groups in groups_by_label.items()
    }
    selected: set[Group] = set()
    selected_counts: Counter[str] = Counter()
    for label, groups in groups_by_label.items():
        for group in groups:
            if selected_counts[label] >= get_validation_size(len(groups), fraction):
                break
            counts = selected_counts + label_counts[group]
            if group not in selected and all(counts[name] <= max_counts[name] for name in counts):
                selected.add(group)
                selected_counts = counts
    return selected
