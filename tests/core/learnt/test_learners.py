import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import normalize

from app.core.learnt.places import PlaceLearner
from app.core.learnt.text import FOLDS, TextLearner
from app.core.learnt.trend import TrendLearner
from tests.samples import sample_of

RNG = np.random.default_rng(0)
ROWS = 1500
TRAIN = np.arange(1000)
GRAMS = np.array([RNG.choice(300, 8, replace=False) for _ in range(ROWS)])
PLACES = RNG.uniform([47, -1], [49, 1], (ROWS, 2))


def text_learner():
    return TextLearner(np.array([0]), np.arange(ROWS, dtype=float), GRAMS.ravel(), np.full(ROWS, 8))


def test_text_scores_are_those_of_ridge_regression_on_tf_idf():
    y = RNG.normal(size=300)[GRAMS].sum(axis=1) + RNG.normal(size=ROWS)
    values, fitted, _ = text_learner().learn(sample_of(np.zeros((ROWS, 1)), y), TRAIN, RNG)
    counts = csr_matrix((np.ones(GRAMS.size), (np.arange(ROWS).repeat(8), GRAMS.ravel())))
    x = normalize(counts.multiply(1 + np.log(1001 / (1 + counts[TRAIN].sum(axis=0)))).tocsr())
    in_fold = GRAMS.sum(axis=1) % FOLDS == 0
    others = TRAIN[~in_fold[TRAIN]]
    ridge = Ridge(fit_intercept=False).fit(x[others], (y[others] - y[TRAIN].mean()) / y[TRAIN].std())
    np.testing.assert_allclose(values[in_fold, 0], ridge.predict(x[in_fold]), atol=0.01)
    # A text is served as it was trained on, whether or not training saw it.
    np.testing.assert_allclose([fitted.of(grams)[0] for grams in GRAMS], values[:, 0], atol=1e-5)


def test_a_place_s_mean_is_about_as_good_as_that_of_its_true_neighbours():
    truth = np.sin(4 * PLACES[:, 0]) * np.cos(4 * PLACES[:, 1])
    y = truth + RNG.normal(0, 0.5, ROWS)
    values, *_ = PlaceLearner(np.arange(2, 5), np.arange(2)).learn(sample_of(PLACES, y), TRAIN, RNG)
    exact = KNeighborsRegressor(16).fit(PLACES[TRAIN], y[TRAIN]).predict(PLACES[1000:])
    assert np.std(values[1000:, 1] - y[1000:]) < 1.05 * np.std(exact - y[1000:])


@pytest.mark.parametrize("learner", [text_learner(), PlaceLearner(np.arange(2, 5), np.arange(2))])
def test_no_test_row_s_target_touches_anything_and_no_row_s_own_touches_its_value(learner):
    y = RNG.normal(size=ROWS)
    changed = np.concatenate([y[:1000], RNG.normal(size=500)])
    values, same = (
        learner.learn(sample_of(PLACES, own), TRAIN, np.random.default_rng(0)).values for own in (y, changed)
    )
    np.testing.assert_array_equal(values, same)
    assert abs(np.corrcoef(values[TRAIN, 0], y[TRAIN])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("days", "effect", "expected"),
    [
        (200, lambda day: day / 20, 230),  # a trend runs on
        (370, lambda day: day / 20, 400),
        (200, lambda day: 0 * day, None),
        (200, lambda day: 5.0 * (abs(day - 155) < 5), None),  # a spell that passed
        (400, lambda day: 5 * np.cos(day / 58), 430 - 364),  # a season comes round
    ],
)
def test_later_rows_decide_what_a_later_day_counts_as(days, effect, expected):
    day = RNG.integers(days + 1, size=ROWS).astype(float)
    sample = sample_of(np.column_stack([day, RNG.normal(size=ROWS)]), effect(day) + RNG.normal(size=ROWS))
    trend = TrendLearner(np.array([0]), np.arange(0)).learn(sample, np.arange(ROWS), RNG).fitted
    assert (trend and trend.of(np.array([days + 30.0])).item()) == expected
