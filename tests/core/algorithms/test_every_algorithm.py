"""What holds for every algorithm in the catalogue."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from app.core.algorithms.catalogue import CATALOGUE
from app.core.arrays import LARGEST_NUMBER
from app.core.evaluation.search import Recipe, tune
from app.core.evaluation.splits import Stratified
from app.registry.model_file import load_model, save_model
from tests.samples import mixed_sample, sample_of

pytestmark = pytest.mark.parametrize("name", CATALOGUE)
each_task = pytest.mark.parametrize("classes", [2, 4])


def train(name, sample, seed=0):
    recipe = Recipe(CATALOGUE[name].grids({}, sample), Stratified())
    return tune(sample, recipe, np.random.default_rng(seed)).model


@cache
def trained(name, classes):
    return train(name, mixed_sample(classes=classes))


def new_rows(classes):
    x = mixed_sample(100, classes, seed=1).x
    x[0], x[1, [1, 4]] = np.nan, [4, 6]  # nothing known; levels never seen
    return x


def assert_probabilities(probabilities):
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-12)


@each_task
def test_the_same_seed_gives_the_same_model(name, classes):
    again = train(name, mixed_sample(classes=classes))
    assert_array_equal(again.predict(new_rows(classes)), trained(name, classes).predict(new_rows(classes)))


@each_task
def test_row_order_and_batch_size_never_change_a_prediction(name, classes):
    model, x = trained(name, classes), new_rows(classes)
    together, order = model.predict(x), np.random.default_rng(0).permutation(len(x))
    assert_array_equal(model.predict(x[order]), together[order])
    assert_array_equal(np.vstack([model.predict(row[None]) for row in x]), together)


@each_task
def test_a_saved_model_predicts_identically(name, classes, tmp_path):
    model, x = trained(name, classes), new_rows(classes)
    save_model(model, tmp_path / "model.npz")
    assert_array_equal(load_model(tmp_path / "model.npz").predict(x), model.predict(x))


@each_task
def test_probabilities_sum_to_one_even_for_absurd_numbers(name, classes):
    x = new_rows(classes)
    x[2, [0, 2, 3]], x[3, [0, 2, 3]] = LARGEST_NUMBER, -LARGEST_NUMBER
    assert_probabilities(trained(name, classes).predict(x))


@each_task
def test_it_learns(name, classes):
    test = mixed_sample(1000, classes, seed=2)
    assert np.mean(trained(name, classes).predict(test.x).argmax(axis=1) == test.y) > 0.7


def test_inputs_are_left_untouched(name):
    sample = mixed_sample()
    for array in (sample.x, sample.y, sample.weights):
        array.flags.writeable = False
    assert_probabilities(train(name, sample).predict(sample.x))


def test_candidates_predict_together_as_they_do_alone(name):
    sample, x = mixed_sample(classes=3), new_rows(3)
    for grid in CATALOGUE[name].grids({}, sample):
        models = grid.learner.fit(sample, grid.candidates, np.random.default_rng(0))
        assert_allclose(models[0].predict_together(models, x), [model.predict(x) for model in models], atol=1e-12)


def test_a_class_without_rows_keeps_its_column(name):
    sample = mixed_sample(classes=2)
    probabilities = train(name, replace(sample, y=sample.y * 2, classes=3, positive=None)).predict(sample.x)
    assert_probabilities(probabilities)
    assert probabilities[:, 1].mean() < 0.05
    assert np.mean(probabilities.argmax(axis=1) == sample.y * 2) > 0.7


def awkward_tables():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    signal = y * 4 + rng.normal(size=60)
    return {
        "one column": sample_of(signal[:, None], y),
        "constant column": sample_of(np.column_stack([signal, np.full(60, 0.1)]), y),
        "empty column": sample_of(np.column_stack([signal, np.full(60, np.nan)]), y),
        "identical columns": sample_of(np.column_stack([signal, signal]), y),
        "more columns than rows": sample_of(rng.normal(size=(60, 200)) + 2 * y[:, None], y),
        "separable": sample_of(y[:, None], y),
        "far from zero": sample_of(signal[:, None] + 1e9, y),
        "only categories": sample_of(y[:, None], y, [3]),
    }


@pytest.mark.parametrize("kind", awkward_tables())
def test_awkward_tables_get_sensible_answers(name, kind):
    sample = awkward_tables()[kind]
    probabilities = train(name, sample).predict(sample.x)
    assert_probabilities(probabilities)
    assert np.mean(probabilities.argmax(axis=1) == sample.y) > 0.9


def test_two_rows_are_enough(name):
    assert_probabilities(train(name, sample_of([[0.0], [1.0]], [0, 1])).predict(np.array([[0.5]])))
