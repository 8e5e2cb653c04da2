import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from app.core.metrics.classification import ClassPredictions
from app.core.metrics.curves import class_curves, confusion


def generated(seed, classes, rows=400, tied=False, weighted=False):
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    odds = np.exp(rng.normal(size=(rows, classes)) + 1.5 * np.eye(classes)[y])
    odds = np.ceil(odds) if tied else odds
    weights = rng.uniform(0.1, 3, rows) if weighted else np.ones(rows)
    return ClassPredictions(odds / odds.sum(axis=1, keepdims=True), y, weights, seed % 2 if classes == 2 else None)


def recall_at_1pct(actual, scores, sample_weight):
    false_rate, recall, _ = sk.roc_curve(actual, scores, sample_weight=sample_weight, drop_intermediate=False)
    return recall[false_rate <= 0.01].max()


@given(st.integers(0, 1000), st.sampled_from([2, 3, 5]), st.booleans(), st.booleans())
def test_metrics_agree_with_scikit_learn(seed, classes, tied, weighted):
    predictions = generated(seed, classes, tied=tied, weighted=weighted)
    y, p, weights = predictions.y, predictions.output, {"sample_weight": predictions.weights}
    labels, per_class = p.argmax(axis=1), {"labels": predictions.scored_classes, "average": "macro", **weights}

    def ranking(metric):
        return np.mean([metric(y == judged, p[:, judged], **weights) for judged in predictions.scored_classes])

    expected = {
        "log_loss": sk.log_loss(y, p, **weights),
        "brier": sk.brier_score_loss(y, p, **weights),
        "roc_auc": ranking(sk.roc_auc_score),
        "average_precision": ranking(sk.average_precision_score),
        "recall_at_1pct_fpr": ranking(recall_at_1pct),
        "accuracy": sk.accuracy_score(y, labels, **weights),
        "balanced_accuracy": sk.balanced_accuracy_score(y, labels, **weights),
        "kappa": sk.cohen_kappa_score(y, labels, **weights),
        "precision": sk.precision_score(y, labels, **per_class),
        "recall": sk.recall_score(y, labels, **per_class),
        "f1": sk.f1_score(y, labels, **per_class),
    }
    actual = predictions.metrics()
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert_allclose(predictions.per_class()["f1"], sk.f1_score(y, labels, average=None, **weights))
    assert_allclose(confusion(predictions), sk.confusion_matrix(y, labels, **weights))


def test_calibration_agrees_with_scikit_learn():
    predictions = generated(1, 2)
    observed, stated = calibration_curve(predictions.y, predictions.output[:, 1], n_bins=10)
    curve = class_curves(predictions)["calibration"]
    assert_allclose([curve["observed"], curve["predicted"]], [observed, stated])
    assert predictions.metrics()["calibration_error"] == pytest.approx(
        np.average(abs(observed - stated), weights=curve["rows"])
    )


def test_curves_lie_on_scikit_learns():
    predictions = generated(1, 2, rows=5000)
    y, scores, drawn = predictions.y, predictions.output[:, 1], class_curves(predictions)
    roc, pr = drawn["roc"], drawn["precision_recall"]
    false_rate, recall, _ = sk.roc_curve(y, scores, drop_intermediate=False)
    assert set(zip(roc["false_positive_rate"], roc["true_positive_rate"], strict=True)) <= set(
        zip(false_rate, recall, strict=True)
    )
    assert set(zip(pr["precision"], pr["recall"], strict=True)) <= set(
        zip(*sk.precision_recall_curve(y, scores)[:2], strict=True)
    )
    assert sk.auc(roc["false_positive_rate"], roc["true_positive_rate"]) == pytest.approx(
        sk.roc_auc_score(y, scores), abs=1e-3
    )


def test_the_baseline_is_what_the_prior_scores():
    y = (np.arange(200) < 10).astype(int)
    prior = ClassPredictions(np.tile([0.95, 0.05], (200, 1)), y, np.ones(200), 1)
    assert prior.baseline().metrics() == pytest.approx(prior.metrics(), nan_ok=True)
    assert (prior.metrics()["roc_auc"], prior.metrics()["average_precision"]) == pytest.approx((0.5, 0.05))
    assert np.isnan(prior.metrics()["precision"])


def test_a_class_that_is_never_predicted_counts_in_mean_precision():
    y, labels = np.array([0, 0, 1, 1, 2]), np.array([0, 0, 1, 1, 1])
    precision = ClassPredictions(np.eye(3)[labels], y, np.ones(5), None).metrics()["precision"]
    assert precision == sk.precision_score(y, labels, average="macro", zero_division=0)
