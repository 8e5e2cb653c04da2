import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import datasets
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from app.core.algorithms.naive_bayes import ALGORITHM
from tests.samples import fit_one, mixed_sample, sample_of


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_numbers_agree_with_scikit_learn(load, offset):
    x, y = load(return_X_y=True)
    expected = GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x)
    assert_allclose(fit_one(ALGORITHM, sample_of(x + offset, y)).predict(x + offset), expected, atol=1e-6)


def test_numbers_and_categories_together_agree_with_scikit_learn():
    sample = mixed_sample(classes=3, missing=0)
    numbers, codes = sample.x[:, [0, 2, 3]], sample.x[:, [1, 4]]
    gaussian, counted = GaussianNB(var_smoothing=0).fit(numbers, sample.y), CategoricalNB(alpha=2).fit(codes, sample.y)
    joint = (
        gaussian.predict_joint_log_proba(numbers) + counted.predict_joint_log_proba(codes) - counted.class_log_prior_
    )
    assert_allclose(fit_one(ALGORITHM, sample, smoothing=2).predict(sample.x), softmax(joint, axis=1), atol=1e-9)


def test_what_is_missing_or_unseen_says_nothing():
    sample = mixed_sample()
    rows = np.array([[np.nan] * 5, [np.nan, 4, np.nan, np.nan, 6]])
    assert_allclose(fit_one(ALGORITHM, sample).predict(rows), [sample.class_shares()] * 2)
