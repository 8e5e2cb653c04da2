"""How many trees boosting grows on a tiny table."""

import numpy as np
import pytest

from app.core.algorithms.ensembles import boosting
from app.core.model_selection.search import SearchConfig, tune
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


@pytest.mark.parametrize("y", [np.arange(60) // 30, np.arange(60.0)], ids=["classes", "values"])
def test_the_default_search_stops_on_sixty_rows_of_one_column(y):
    tuned = tune(sample_of(np.arange(60)[:, None], y), SearchConfig(boosting.ALGORITHM), np.random.default_rng(0))
    assert tuned.model.fitted_params()["trees"] <= 5 * 60
