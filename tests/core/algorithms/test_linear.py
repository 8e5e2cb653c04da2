import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from app.core.algorithms.linear.linear import LASSO, LEAST_SQUARES, RIDGE, STEPWISE
from tests.samples import HARD_SHAPES, fit_one, hard_table, sample_of

each_shape = pytest.mark.parametrize("shape", HARD_SHAPES)


def exact(algorithm, strength, total_weight):
    if algorithm is RIDGE:
        return Ridge(strength * total_weight, solver="svd")
    return Lasso(strength, tol=1e-13, max_iter=1_000_000)


@each_shape
def test_least_squares_agrees_with_scikit_learn(shape):
    x, y = hard_table(shape)
    scaler, new = StandardScaler().fit(x), x[::-1] + x[:, :1] - x[0, 0]
    expected = LinearRegression().fit(scaler.transform(x), y).predict(scaler.transform(new))
    assert_allclose(fit_one(LEAST_SQUARES, sample_of(x, y)).predict(new)[:, 0], expected, atol=1e-6)


@each_shape
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("algorithm", [RIDGE, LASSO], ids=lambda algorithm: algorithm.name)
def test_penalised_paths_agree_with_scikit_learn(algorithm, weighted, shape):
    x, y = hard_table(shape)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y)) if weighted else np.ones(len(y))
    scaler, strengths = StandardScaler().fit(x, sample_weight=weights), [0.1, 10.0, 0.003, 1.0]
    models = algorithm.trainer(sample_of(x, y, weights=weights))(None, list(map(algorithm.settings, strengths)), None)
    for strength, model in zip(strengths, models, strict=True):
        expected = exact(algorithm, strength, weights.sum()).fit(scaler.transform(x), y, weights)
        assert_allclose(model.predict(x)[:, 0], expected.predict(scaler.transform(x)), atol=1e-6)
        if (algorithm, shape) != (LASSO, "duplicate columns"):  # whose shares of a weight are arbitrary
            assert_allclose(model.affine.slopes[0], expected.coef_ / scaler.scale_, atol=1e-6)


@pytest.mark.parametrize("algorithm", [RIDGE, LASSO], ids=lambda algorithm: algorithm.name)
def test_hundreds_of_levels_agree_with_one_hot_columns(algorithm):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=1500), rng.integers(4, size=1500), rng.integers(300, size=1500)])
    y = x[:, 0] + x[:, 1] + rng.normal(size=300)[x[:, 2].astype(int)] + rng.normal(size=1500)
    wide = np.column_stack(
        [StandardScaler().fit_transform(x[:, :1]), OneHotEncoder().fit_transform(x[:, 1:]).toarray()]
    )
    model = fit_one(algorithm, sample_of(x, y, [0, 5, 301]), strength=0.002)
    assert_allclose(model.predict(x)[:, 0], exact(algorithm, 0.002, 1500).fit(wide, y).predict(wide), atol=1e-5)


@each_shape
def test_stepwise_agrees_with_a_brute_force_search(shape):
    x, y = hard_table(shape)
    centred, chosen = np.column_stack([x - x.mean(axis=0), np.ones(len(y))]), [-1]

    def fitted(columns):
        return centred[:, columns] @ np.linalg.lstsq(centred[:, columns], y)[0]

    for model in STEPWISE.trainer(sample_of(x, y))(None, list(map(STEPWISE.settings, range(1, 7))), None):
        chosen.append(min(range(x.shape[1]), key=lambda column: np.sum((y - fitted([*chosen, column])) ** 2)))
        assert_allclose(model.predict(x)[:, 0], fitted(chosen), atol=1e-6)
        assert np.count_nonzero(model.affine.slopes) == len(chosen) - 1


def test_step_regression_fits_0_and_1_and_keeps_the_order_beyond_them():
    x, value = hard_table("plain")
    y = (value > 0).astype(int)
    line = LinearRegression().fit(x, y).predict(x)
    scores = fit_one(STEPWISE, sample_of(x, y), max_features=12).predict(x)[:, 1]
    assert_allclose(scores, np.clip(line, 0, 1), atol=1e-3)
    assert (np.diff(scores[np.argsort(line)]) > 0).all()
