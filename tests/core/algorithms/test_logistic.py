import tracemalloc
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from app.core.algorithms.logistic.logistic import ALGORITHM
from tests.marks import slow
from tests.samples import HARD_SHAPES, fit_one, hard_table, mixed_sample, sample_of


def reference(strength, rows, solver="newton-cholesky"):
    return LogisticRegression(C=1 / (strength * rows), solver=solver, tol=1e-10, max_iter=10_000)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine, slow(datasets.load_digits)])
def test_a_whole_path_agrees_with_scikit_learn(load):
    x, y = load(return_X_y=True)
    strengths = [1e-4, 1.0, 1e-2]
    candidates = [ALGORITHM.settings(strength=strength) for strength in strengths]
    for strength, model in zip(strengths, ALGORITHM.trainer(sample_of(x, y))(None, candidates, None), strict=True):
        expected = make_pipeline(StandardScaler(), reference(strength, len(y))).fit(x, y).predict_proba(x)
        assert_allclose(model.predict(x), expected, atol=0.02)  # a search stops sooner
        assert_allclose(fit_one(ALGORITHM, sample_of(x, y), strength=strength).predict(x), expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_tall_table_far_from_zero_agrees_with_scikit_learn(classes):
    x, y = datasets.make_classification(40_000, 20, n_informative=8, n_classes=classes, random_state=0)
    expected = make_pipeline(StandardScaler(), reference(1e-4, len(y))).fit(x, y).predict_proba(x)
    assert_allclose(fit_one(ALGORITHM, sample_of(x + 1e7, y), strength=1e-4).predict(x + 1e7), expected, atol=5e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_missing_values_and_categories_agree_with_a_scikit_learn_pipeline(classes):
    sample, rng = mixed_sample(2000, classes), np.random.default_rng(0)
    x = np.column_stack([sample.x, rng.integers(200, size=2000) + 200 * sample.y])  # too many levels to be dense
    numbers = [0, 2, 3]
    prepare = make_column_transformer(
        (make_pipeline(StandardScaler(), SimpleImputer()), numbers),
        (MissingIndicator(), numbers),
        (OneHotEncoder(handle_unknown="ignore"), [1, 4, 5]),
    )
    expected = make_pipeline(prepare, reference(1e-3, 1500, "newton-cg")).fit(x[:1500], sample.y[:1500])
    model = fit_one(ALGORITHM, sample_of(x[:1500], sample.y[:1500], [*sample.levels, 601]), strength=1e-3)
    assert_allclose(model.predict(x), expected.predict_proba(x), atol=1e-4)


@pytest.mark.slow
def test_fifty_thousand_levels_take_memory_in_proportion_to_the_rows():
    codes = np.arange(100_000) % 50_000
    sample = sample_of(codes[:, None], codes % 2, [50_001])
    tracemalloc.start()
    model = fit_one(ALGORITHM, sample, strength=1e-6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(sample)
    assert (model.predict(sample.x).argmax(axis=1) == sample.y).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_no_penalty_and_row_weights_agree_with_scikit_learn(classes):
    x, y = datasets.make_classification(500, 6, n_informative=4, n_redundant=0, n_classes=classes, random_state=0)
    weights = np.random.default_rng(0).uniform(0.1, 5, 500)
    expected = LogisticRegression(C=np.inf, tol=1e-12, max_iter=10_000).fit(x, y, weights).predict_proba(x)
    assert_allclose(
        fit_one(ALGORITHM, sample_of(x, y, weights=weights), penalty="none").predict(x), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "classes"),
    [  # scikit-learn takes seconds to converge on the wide table with three classes
        slow(*case) if case == ("more columns than rows", 3) else case for case in product(HARD_SHAPES, [2, 3])
    ],
)
def test_l1_agrees_with_scikit_learn(shape, classes):
    x, value = hard_table(shape)
    y, z = (
        np.searchsorted(np.quantile(value, np.arange(1, classes) / classes), value),
        StandardScaler().fit_transform(x),
    )
    exact = LogisticRegression(
        C=1 / (0.05 * len(y)), l1_ratio=1, solver="saga", tol=1e-8, max_iter=200_000, random_state=0
    )
    exact.fit(z, y)
    model = fit_one(ALGORITHM, sample_of(x, y), penalty="l1", strength=0.05)
    assert_allclose(model.predict(x), exact.predict_proba(z), atol=1e-4)
    if shape != "duplicate columns":  # whose shares of a weight are arbitrary
        assert (model.affine.slopes[-len(exact.coef_) :] != 0).tolist() == (exact.coef_ != 0).tolist()
