from itertools import permutations

import numpy as np
from numpy.testing import assert_allclose

from app.core.contributions import contributions


def test_they_are_shapley_values_where_features_interact_in_pairs():
    rng = np.random.default_rng(0)
    rows, typical, pairs = rng.normal(size=(3, 4)), rng.normal(size=4), rng.normal(size=(4, 4))

    def score(x, _=None):
        return np.vecdot(np.tanh(x) @ pairs, x) + np.exp(x[..., 0])

    shapley = np.zeros_like(rows)
    for order in permutations(range(4)):
        mixed = np.tile(typical, (3, 1))
        for feature in order:
            before, mixed[:, feature] = score(mixed), rows[:, feature]
            shapley[:, feature] += (score(mixed) - before) / 24
    bases, credits = contributions(score, rows, typical)
    assert_allclose(credits, shapley)
    assert_allclose(bases, score(typical))
