"""What holds for every algorithm in the catalogue."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from app.core.algorithms.catalogue import CATALOGUE
from app.core.arrays import MAX_NUMBER
from app.core.contract import Model
from app.core.metrics.tasks import UNSUPERVISED_TASKS, make_predictions
from app.core.model_selection.search import SearchConfig, tune
from app.core.model_selection.splits import ForwardFolds, InSample, StratifiedFolds
from app.core.terms import Vocabulary
from app.registry.storage.model_file import load_model, save_model
from tests.marks import slow
from tests.samples import cases, mixed_sample, sample_of

OTHER_TASKS = [
    (name, task) for name, entry in CATALOGUE.items() for task in entry.tasks if task in (*UNSUPERVISED_TASKS, "rating")
]
QUICKER = {"forest": {"trees": 30}}


def for_cases(names_and_classes, slow_if):
    marked = [slow(*case) if slow_if(*case) else case for case in names_and_classes]
    return pytest.mark.parametrize(("name", "classes"), marked)


# These tests share one model for each case. A default search of boosting, alone or within auto, takes seconds.
def is_slow_to_share(name, classes):
    return name == "auto" or (name == "boosting" and classes != 2)


# These tests fit models of their own.
def is_slow_to_refit(name, classes):
    return name in ("auto", "boosting") or classes == 4


each_task = for_cases(cases(2, 0), is_slow_to_share)
each_case = for_cases(cases(2, 4, 0), is_slow_to_share)
every_case = for_cases(cases(2, 4, 0) + OTHER_TASKS, is_slow_to_share)
each_task_refitted = for_cases(cases(2, 0), is_slow_to_refit)


def train(name, sample, seed=0):
    validation = (
        ForwardFolds()
        if sample.task == "rating"
        else InSample(StratifiedFolds())
        if sample.special_task
        else StratifiedFolds()
    )
    config = SearchConfig(CATALOGUE[name], QUICKER.get(name, {}), validation=validation)
    return tune(sample, config, np.random.default_rng(seed)).model


def sample_for(kind):
    """`kind` is a number of classes, or one of the other tasks."""
    if kind == "rating":  # the two sides come first
        sample, sides = mixed_sample(), np.random.default_rng(0).integers(4, size=(300, 2))
        outcomes = np.column_stack([sample.y, 2.0 * sample.y - 1])
        return replace(
            sample,
            table=np.hstack([sides, sample.x[:, 2:]]),
            levels=np.array([5, 5, 0, 0, 7]),
            y=outcomes,
            classes=0,
            special_task=kind,
        )
    return (
        replace(mixed_sample(classes=0), special_task=kind)
        if kind in UNSUPERVISED_TASKS
        else mixed_sample(classes=kind)
    )


def read_only(sample):
    for array in (sample.x, sample.y, sample.weights):
        array.flags.writeable = False
    return sample


@cache
def trained(name, classes):
    return train(name, read_only(sample_for(classes)))


def new_rows(classes):
    x = sample_for(classes).x[:100] if classes == "rating" else mixed_sample(100, 3, seed=1).x
    x[0], x[1, [1, 4]] = np.nan, [4, 6]  # nothing known; levels never seen
    return x


def assert_valid(output):
    assert np.isfinite(output).all()
    if output.shape[1] > 1:
        assert ((output >= 0) & (output <= 1)).all()
        assert_allclose(output.sum(axis=1), 1, atol=1e-12)


def quality(model, sample):
    assert_valid(output := model.predict(sample.x))
    return make_predictions(output, sample).metrics()["accuracy" if sample.classes else "r2"]


@for_cases(cases(2, 4, 0) + OTHER_TASKS, is_slow_to_refit)
def test_the_same_seed_gives_the_same_model(name, classes):
    again = train(name, sample_for(classes))
    assert_array_equal(again.predict(new_rows(classes)), trained(name, classes).predict(new_rows(classes)))


@every_case
def test_row_order_and_batch_size_never_change_a_prediction(name, classes):
    model, x = trained(name, classes), new_rows(classes)
    together, order = model.predict(x), np.random.default_rng(0).permutation(len(x))
    assert_array_equal(model.predict(x[order]), together[order])
    assert_array_equal(np.vstack([model.predict(row[None]) for row in x]), together)


@every_case
def test_a_saved_model_predicts_identically(name, classes, tmp_path):
    model, x = trained(name, classes), new_rows(classes)
    save_model(model, tmp_path / "model.npz")
    assert_array_equal(load_model(tmp_path / "model.npz", Model).predict(x), model.predict(x))


@each_case
def test_probabilities_sum_to_one_even_for_absurd_numbers(name, classes):
    x = new_rows(classes)
    x[2, [0, 2, 3]], x[3, [0, 2, 3]] = MAX_NUMBER, -MAX_NUMBER
    assert_valid(trained(name, classes).predict(x))


@each_case
def test_it_learns(name, classes):
    assert quality(trained(name, classes), mixed_sample(1000, classes, seed=2)) > 0.65


@every_case
def test_it_explains_itself_in_json(name, classes):
    levels = ["abcd", "abcd", (), (), "uvwxyz"]
    terms = Vocabulary(
        list("ABCDE"), levels, list("pqrs")[: sample_for(classes).classes], 1 if classes == 2 else None, "T"
    )
    assert json.loads(json.dumps(trained(name, classes).explain(terms), allow_nan=False))["text"]


@each_task
def test_inputs_are_left_untouched(name, classes):
    assert_valid(trained(name, classes).predict(read_only(sample_for(classes)).x))


@each_task_refitted
def test_heavier_rows_count_for_more(name, classes):
    sample = mixed_sample(classes=classes, missing=0.5)
    heavy = replace(sample, weights=np.where(sample.y > sample.y.mean(), 10.0, 1.0))
    plain, weighted = (train(name, rows).predict(sample.x)[:, -1].mean() for rows in (sample, heavy))
    assert weighted > plain


@each_case
def test_candidates_predict_together_as_they_do_alone(name, classes):
    sample, x = mixed_sample(classes=classes), new_rows(classes)
    for grid in CATALOGUE[name].grids({}, sample):
        models = grid.learner.trainer(sample)(None, grid.candidates, np.random.default_rng(0))
        assert_allclose(models[0].predict_together(models, x), [model.predict(x) for model in models], atol=1e-12)


@for_cases(cases(3), is_slow_to_refit)
def test_a_class_without_rows_keeps_its_column(name, classes):
    sample = mixed_sample(classes=2)
    sample = replace(sample, y=sample.y * 2, classes=classes, positive=None)
    model = train(name, sample)
    assert model.predict(sample.x)[:, 1].mean() < 0.05
    assert quality(model, sample) > 0.7


def awkward_tables(classes):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2 * (1 if classes else 1.0)
    signal = y * 10 + rng.normal(size=60)
    return {
        "one column": sample_of(signal[:, None], y),
        "constant column": sample_of(np.column_stack([signal, np.full(60, 0.1)]), y),
        "empty column": sample_of(np.column_stack([signal, np.full(60, np.nan)]), y),
        "identical columns": sample_of(np.column_stack([signal, signal]), y),
        "more columns than rows": sample_of(rng.normal(size=(60, 300)) + 4 * y[:, None], y),
        "separable": sample_of(y[:, None], y),
        "far from zero": sample_of(signal[:, None] + 1e9, y),
        "only categories": sample_of(y[:, None], y, [3]),
    }


@each_task_refitted
@pytest.mark.parametrize("kind", awkward_tables(2))
def test_awkward_tables_get_sensible_answers(name, classes, kind):
    sample = awkward_tables(classes)[kind]
    assert quality(train(name, sample), sample) > 0.9


@pytest.mark.parametrize(("name", "classes"), cases(2, 0))
@pytest.mark.parametrize("y", [[0, 1], [1], [1, 1, 1]])
def test_tiny_and_uniform_samples_are_enough(name, classes, y):
    sample = sample_of(np.arange(len(y))[:, None], np.array(y) * (1 if classes else 1.0))
    assert_valid(train(name, sample).predict(np.array([[0.5]])))


@pytest.mark.parametrize(("name", "task"), [case for case in OTHER_TASKS if case[1] in UNSUPERVISED_TASKS])
@pytest.mark.parametrize("kind", awkward_tables(0))
def test_awkward_tables_get_finite_answers_without_a_target(name, task, kind):
    sample = replace(awkward_tables(0)[kind], special_task=task)
    model, absurd = train(name, sample), np.where(sample.levels, 2, MAX_NUMBER)
    assert np.isfinite(model.predict(np.vstack([sample.x, absurd]))).all()
    assert make_predictions(model.scoring_output(sample), sample).metrics()["explained_variance"] > 0.7
