import numpy as np
import pytest

from vedette_edge.classes import is_within_training_range, select_labels


def test_select_labels_applies_threshold_of_top_label():
    scores = np.array([[0.6, 0.4], [0.4, 0.6], [0.2, 0.8], [0.51234, 0.48766]])
    assert select_labels(scores, ("a", "b"), {"a": 0.5, "b": 0.8}) == [
        ("a", 0.6),
        ("unknown", 0.6),
        ("b", 0.8),
        ("a", 0.512),
    ]


def test_nan_score_is_unknown():
    ((label, _),) = select_labels(np.array([[np.nan, 1.0]]), ("a", "b"), {"a": 0, "b": 0})
    assert label == "unknown"


@pytest.mark.parametrize(("value", "expected"), [(1, True), (1.01, False), (np.nan, False)])
def test_training_range_is_inclusive_and_excludes_nan(value, expected):
    assert is_within_training_range(np.array([0.0, value]), (0, 0), (1, 1)) == expected
