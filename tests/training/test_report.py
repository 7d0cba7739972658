import sys

import msgspec
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import roc_auc_score

from support import find_program
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_training import report
from vedette_training.report.repeats import fit_beta
from vedette_training.trainer import Recipe, run_repeats

LABELS = ["$a^$", "<img src=x onerror=alert(1)>", "_雷 & co"]


def generate_result(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(3, size=60)
    scores = 1.5 * np.eye(3)[y_true] + rng.normal(size=(60, 3))
    return report.ClassificationResult.from_scores(
        LABELS, [LABELS[index] for index in y_true], scores
    )


def test_unknown_counts_as_error_and_absent_class_has_no_auc():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.2, 0.8, 0], [0.5, 0.5, 0]])
    result = report.ClassificationResult("abc", list("aabb"), ["a", "unknown", "b", "b"], scores)
    assert result.summarize_scores() == {
        "Accuracy": 0.75,
        "AUC": 0.75,
        "Recall of a": 0.5,
        "Recall of b": 1,
    }
    assert result.compute_aucs()["a"] == roc_auc_score([1, 1, 0, 0], scores[:, 0])


def test_open_set_scores_accept_unknown_for_new_class():
    y_true, y_pred = ["a", "a", "b", "new", "new"], ["a", "unknown", "a", "unknown", "b"]
    result = report.ClassificationResult(["a", "b"], y_true, y_pred)
    expected = {
        "accuracy_percent": 20,
        "unknown_percent": 40,
        "wrong_percent": 40,
        "auc": None,
        "recall_percent": {"a": 50, "b": 0, "new": 0},
        "confusion": {"a": {"a": 1, "unknown": 1}, "b": {"a": 1}, "new": {"unknown": 1, "b": 1}},
    }
    assert result.to_scores() == expected
    assert result.to_scores(is_open_set=True) == expected | {
        "accuracy_percent": 40,
        "recall_percent": {"a": 50, "b": 0, "unknown": 50},
    }


def test_auc_with_ties_needs_no_scikit_learn(monkeypatch):
    sample = generate_result(0)
    tied = report.ClassificationResult.from_scores(LABELS, sample.y_true, sample.scores.round())
    expected = roc_auc_score(np.equal(tied.y_true, LABELS[0]), tied.scores[:, 0])
    monkeypatch.setitem(sys.modules, "sklearn.metrics", None)
    assert tied.compute_aucs()[LABELS[0]] == pytest.approx(expected)


def test_fit_beta_recovers_parameters_and_skips_constant_scores():
    values = np.random.default_rng(0).beta(54.5, 2.06, 20_000)
    assert fit_beta(values) == pytest.approx((54.5, 2.06), rel=0.05)
    assert fit_beta(np.ones(4)) is None


def test_page_is_self_contained_and_escapes_user_text(tmp_path):
    expected = ExpectedInput(min_rate_hz=1, max_rate_hz=2)
    manifest = Manifest(name="</title><b>", application="gas", input=expected)
    y_true = np.arange(50.0)
    sections = [
        report.build_classification_section(
            "Classes", {"int8": generate_result(0), "Baseline": generate_result(1)}
        ),
        report.build_spread_section(
            run_repeats(
                lambda seed: generate_result(seed).summarize_scores(), Recipe("", repeats=3)
            )
        ),
        report.build_regression_section(
            "$ppm", y_true, {"int8": y_true + 2, "None": y_true * np.nan}
        ),
    ]
    path = tmp_path / "report.html"
    report.write_report(path, msgspec.structs.replace(manifest, trained_on=tuple(LABELS)), sections)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_program("chromium")).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
        assert page.title().startswith("</title><b>@0")
        assert all(label in page.inner_text("body") for label in LABELS)
        assert "Mean absolute error\t2\t" in page.inner_text("body")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
