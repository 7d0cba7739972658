from hypothesis import given
from hypothesis import strategies as st

from vedette_converters.holdout import select_validation_groups


def test_selects_leading_groups_up_to_fraction_of_each_class():
    groups_by_label = {"a": range(8), "b": [12, 11, 10]}
    assert select_validation_groups(groups_by_label, 0.25) == {0, 1, 12}


def test_group_with_several_classes_counts_for_each():
    groups_by_label = {"a": ["both", "a1", "a2"], "b": ["b1", "b2", "both"]}
    assert select_validation_groups(groups_by_label, 0.25) == {"both"}


def test_skips_group_above_max_fraction():
    groups_by_label = {"a": ["large"] * 3 + ["small"]}
    assert select_validation_groups(groups_by_label, 0.25) == {"large"}
    assert select_validation_groups(groups_by_label, 0.25, max_fraction=0.5) == {"small"}


@given(st.dictionaries(st.sampled_from("abc"), st.lists(st.integers(0, 5), min_size=1)))
def test_every_class_keeps_a_training_example(groups_by_label):
    selected = select_validation_groups(groups_by_label, 0.9)
    assert all(set(groups) - selected for groups in groups_by_label.values())
