import numpy as np
import pytest

from app.core.algorithms.logistic.logistic import ALGORITHM
from tests.samples import fit_one, sample_of


def total_loss(sample):
    probabilities = fit_one(ALGORITHM, sample, penalty="none").predict(sample.x)
    return -np.log(probabilities[np.arange(len(sample)), sample.y]).sum()


@pytest.mark.parametrize("separable", [0, 1, 2])
def test_with_no_penalty_a_separable_class_costs_the_others_nothing(separable):
    y = np.arange(90) % 3
    is_other = y != separable
    for seed in range(10):
        x = np.random.default_rng(seed).normal(size=(90, 4))
        x[~is_other, 0] += 10
        others = sample_of(x[is_other], np.unique(y[is_other], return_inverse=True)[1])
        assert total_loss(sample_of(x, y)) == pytest.approx(total_loss(others), rel=1e-5)
