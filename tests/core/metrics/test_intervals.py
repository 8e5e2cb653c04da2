import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

from app.core.metrics.classification import ClassPredictions
from app.core.metrics.intervals import across_folds, bootstrap, paired_differences
from app.core.metrics.regression import RegressionPredictions
from tests.marks import slow


def roc_auc(y, scores):
    """From the ranks. scikit-learn's checks of its inputs would take most of the time."""
    positives = y.sum()
    wins = stats.rankdata(scores) @ y - positives * (positives + 1) / 2
    return wins / (positives * (len(y) - positives))


def log_loss(y, scores):
    return -np.log(np.where(y, scores, 1 - scores)).mean()


@pytest.mark.parametrize(("rows", "share"), [(300, 0.3), (5000, 0.02), slow(5000, 0.5)])
@pytest.mark.parametrize(
    ("name", "metric"),
    [("roc_auc", roc_auc), ("average_precision", sk.average_precision_score), ("log_loss", log_loss)],
)
def test_intervals_agree_with_scipys_bootstrap(rows, share, name, metric):
    rng = np.random.default_rng(0)
    y = (rng.random(rows) < share).astype(int)
    scores = expit(rng.normal(size=rows) + 2 * y - 2)
    expected = stats.bootstrap(
        (y, scores), metric, paired=True, vectorized=False, n_resamples=400, method="percentile", rng=rng
    ).confidence_interval
    predictions = ClassPredictions(np.column_stack([1 - scores, scores]), y, np.ones(rows), 1)
    assert bootstrap(predictions)[name][1:] == pytest.approx(expected, abs=0.12 * (expected.high - expected.low))


def errors(values):
    return RegressionPredictions(np.zeros((len(values), 1)), values, np.ones(len(values)))


def test_copies_within_a_group_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=200)
    copied = errors(np.repeat(values, 25))
    assert bootstrap(copied, np.repeat(np.arange(200), 25))["mae"] == pytest.approx(bootstrap(errors(values))["mae"])


def test_paired_differences_cancel_what_two_models_share():
    values = np.random.default_rng(0).exponential(size=500)
    assert paired_differences(errors(values + 0.01), errors(values), None)["mae"] == pytest.approx([0.01] * 3)


@pytest.mark.parametrize("folds", [2, 5, 6, 10, 100])
def test_the_interval_across_folds_is_students(folds):
    values = np.random.default_rng(0).normal(size=folds)
    expected = stats.t.interval(0.95, folds - 1, values.mean(), stats.sem(values))
    assert across_folds(values)[1:] == pytest.approx(expected, abs=2e-3 * (expected[1] - expected[0]))
