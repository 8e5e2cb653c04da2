import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_wine
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from app.core.algorithms.knn import ALGORITHM
from app.core.algorithms.neighbours import NeighbourIndex
from app.core.preparation import DesignMatrix
from tests.samples import fit_one, sample_of


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("k", [1, 5, 20])
def test_it_agrees_with_scikit_learn(k, weights, scale):
    x, y = load_wine(return_X_y=True)
    expected = make_pipeline(
        StandardScaler(with_std=scale), KNeighborsClassifier(k, weights=weights, algorithm="kd_tree")
    )
    model = fit_one(ALGORITHM, sample_of(x[::2], y[::2]), k=k, weights=weights, scale=scale)
    assert_allclose(model.predict(x), expected.fit(x[::2], y[::2]).predict_proba(x), atol=1e-9)


def test_categories_count_as_their_one_hot_columns():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=1500), rng.integers(3, size=1500), rng.integers(600, size=1500)])
    y = rng.integers(2, size=1000)
    wide = np.column_stack(
        [x[:, 0], OneHotEncoder(handle_unknown="ignore").fit(x[:1000, 1:]).transform(x[:, 1:]).toarray()]
    )
    expected = KNeighborsClassifier(5, weights="distance").fit(wide[:1000], y).predict_proba(wide[1000:])
    model = fit_one(ALGORITHM, sample_of(x[:1000], y, [0, 4, 601]), k=5, weights="distance", scale=False)
    assert_allclose(model.predict(x[1000:]), expected, atol=1e-6)


def test_four_of_five_neighbours_is_four_fifths():
    sample = sample_of([[0], [1], [2], [3], [4], [50], [60]], [1, 1, 0, 1, 1, 0, 0])
    assert fit_one(ALGORITHM, sample, k=5).predict(np.array([[2.0]])).tolist() == [[0.2, 0.8]]


def test_ties_do_not_favour_the_class_that_comes_first_in_the_file():
    sample = sample_of(np.zeros((2000, 1)), np.repeat([0, 1], 1000))
    assert 0.35 < fit_one(ALGORITHM, sample, k=200).predict(np.zeros((1, 1)))[0, 1] < 0.65


@given(
    st.integers(0, 1000),
    st.integers(1, 3000),
    st.integers(1, 12),
    st.sampled_from([1e-30, 1.0, 1e30]),
    st.sampled_from([1.0, 1e6]),
    st.booleans(),
)
def test_the_search_is_exact(seed, count, k, unit, outlier, with_ties):
    rng = np.random.default_rng(seed)
    points, queries = rng.normal(size=(count, 4)), rng.normal(size=(20, 4))
    if with_ties:
        points, queries, unit = points.round(), queries.round(), 1.0
    points[0] *= outlier
    queries[0] *= outlier
    points, queries, k = points * unit, queries * unit, min(k, count)
    found, _ = NeighbourIndex(points, np.empty((count, 0), int)).nearest(
        DesignMatrix(queries, np.empty((20, 0), int), 4), k
    )
    squares = ((queries[:, None] - points) ** 2).sum(axis=2)
    assert_array_equal(found, np.argsort(squares, axis=1, kind="stable")[:, :k])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regression_agrees_with_scikit_learn(weights):
    x, y = load_diabetes(return_X_y=True)
    expected = make_pipeline(StandardScaler(), KNeighborsRegressor(7, weights=weights)).fit(x[::2], y[::2]).predict(x)
    assert_allclose(fit_one(ALGORITHM, sample_of(x[::2], y[::2]), k=7, weights=weights).predict(x)[:, 0], expected)
