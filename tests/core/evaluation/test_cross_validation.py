from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.core.algorithms.catalogue import CATALOGUE
from app.core.evaluation.cross_validation import cross_validate
from app.core.evaluation.search import Recipe
from app.core.evaluation.splits import Stratified
from tests.samples import mixed_sample, sample_of


def evaluate(sample, name, params=None, **options):
    return cross_validate(sample, Recipe(CATALOGUE[name].grids(params or {}, sample), Stratified(), **options), 0)


def test_folds_cover_every_row_once_and_share_out_each_class():
    sample = sample_of(np.zeros((103, 1)), np.repeat([0, 1, 2], [80, 20, 3]))
    splits = Stratified(5).tests(sample, np.random.default_rng(0))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(103))
    assert all(sorted([*train, *test]) == list(range(103)) for train, test in splits)
    assert np.ptp([np.bincount(sample.y[test], minlength=3) for _, test in splits], axis=0).max() <= 1


def test_held_out_predictions_agree_with_scikit_learn():
    mixed = mixed_sample(missing=0)
    sample = sample_of(mixed.x, mixed.y)
    evaluation = evaluate(sample, "logistic", {"strength": 0.01}, calibrate=False)
    rows = [fold.test_rows for fold in evaluation.folds]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.01 * 240), tol=1e-10))
    splits = [(np.delete(np.arange(300), test), test) for test in rows]
    expected = cross_val_predict(pipeline, sample.x, sample.y, cv=splits, method="predict_proba")
    assert_allclose(evaluation.held_out.probabilities, expected[np.concatenate(rows)], atol=1e-5)


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_folds_test_rows_touch_nothing_that_it_learns(name):
    sample = mixed_sample(150)
    before = evaluate(sample, name).folds[0]
    x = sample.x.copy()
    x[before.test_rows[1:]] = [1e6, 4, -1e6, np.nan, 6]
    after = evaluate(replace(sample, x=x), name).folds[0]
    assert_array_equal(after.predictions.probabilities[0], before.predictions.probabilities[0])


def test_auto_picks_the_algorithm_that_suits_the_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    tables = {"knn": x[:, 0] * x[:, 1] > 0, "logistic": x[:, 0] > x[:, 1]}
    for expected, y in tables.items():
        assert evaluate(sample_of(x, y.astype(int)), "auto").served.chosen.grid.learner.name == expected


@pytest.mark.parametrize(("metric", "best"), [("log_loss", min), ("roc_auc", max)])
def test_tuning_optimises_the_metric_that_was_asked_for(metric, best):
    tuned = evaluate(mixed_sample(), "knn", metric=metric).served
    assert tuned.chosen.development == best(trial.development for trial in tuned.trials)
