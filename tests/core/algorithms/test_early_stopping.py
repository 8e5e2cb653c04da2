"""How many trees boosting grows on a tiny table."""

import numpy as np
import pytest

from app.core.algorithms.ensembles import boosting
from app.core.sample import Split
from tests.samples import sample_of

SPLIT = Split(np.arange(20), np.arange(20, 60))


def trees_grown(**params):
    """On two classes that one column separates, so that development loss never stops falling."""
    y = np.arange(60) % 2
    trainer = boosting.ALGORITHM.trainer(sample_of(y[:, None], y))
    [model] = trainer(SPLIT, [boosting.BoostingSettings(depth=2, **params)], np.random.default_rng(0))
    return model.fitted_params()["trees"]


@pytest.mark.parametrize(("learning_rate", "expected"), [(0.1, 100), (0.07, 100), (0.035, 200)])
def test_early_stopping_is_bounded_by_the_training_rows(learning_rate, expected):
    assert trees_grown(learning_rate=learning_rate) == expected


def test_a_number_of_trees_that_was_set_is_obeyed():
    assert trees_grown(trees=150) == 150
