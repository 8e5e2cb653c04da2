import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.core.algorithms.logistic import logistic
from app.core.algorithms.pca import ALGORITHM, PcaSettings
from app.core.algorithms.staged import PcaPipeline
from app.core.model_selection.cross_validation import cross_validate
from app.core.model_selection.search import SearchConfig
from tests.samples import HARD_SHAPES, fit_one, hard_table, sample_of


@pytest.mark.parametrize("shape", HARD_SHAPES)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("components", [3, 0.8])
def test_it_agrees_with_scikit_learn(components, scale, shape):
    x, y = hard_table(shape)
    z = StandardScaler(with_std=scale).fit_transform(x)
    expected = PCA(components, svd_solver="full").fit(z)
    model = fit_one(ALGORITHM, sample_of(x, y), components=components, scale=scale)
    errors = np.linalg.norm(z - expected.inverse_transform(expected.transform(z)), axis=1)
    assert_allclose(model.shares, expected.explained_variance_ratio_, atol=1e-8)
    assert_allclose(abs(model.predict(x)), abs(np.column_stack([expected.transform(z), errors])), atol=1e-6)


def test_as_a_step_it_is_fitted_within_each_fold():
    x, y = load_wine(return_X_y=True)
    x, y = x[:175], y[:175]
    recipe = SearchConfig(PcaPipeline.of(logistic.ALGORITHM, PcaSettings(3)), {"strength": 0.01}, calibrate=False)
    evaluation = cross_validate(sample_of(x, y), recipe, 0)
    pipeline = make_pipeline(StandardScaler(), PCA(3), StandardScaler(), LogisticRegression(C=1 / 1.4, tol=1e-10))
    expected = cross_val_predict(pipeline, x, y, cv=[fold.split for fold in evaluation.folds], method="predict_proba")
    assert_allclose(evaluation.held_out.output, expected, atol=1e-5)


def test_by_default_some_variance_is_left_to_flag_anomalies_with():
    x = np.random.default_rng(0).normal(size=(600, 2))
    assert fit_one(ALGORITHM, sample_of(x, x[:, 0])).fitted_params() == {"components": 1}
    assert fit_one(ALGORITHM, sample_of(x, x[:, 0]), components=1.0).fitted_params() == {"components": 2}
