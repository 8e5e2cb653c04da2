import csv
import gzip
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

from app.core.algorithms.mlp import descent, mlp
from app.core.algorithms.mlp.adam import Adam
from app.core.algorithms.mlp.mlp import ALGORITHM
from app.core.algorithms.mlp.network import Architecture, Batch
from app.core.arrays import softmax
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.search import SearchConfig, tune
from app.core.terms import Vocabulary
from tests.samples import fit_one, mixed_sample, sample_of


def tuned(sample):
    return tune(sample, SearchConfig(ALGORITHM), np.random.default_rng(0)).model


def metrics(model, sample):
    return make_predictions(model.predict(sample.x), sample).metrics()


@pytest.mark.parametrize("sparse_features", [0, 2])
@pytest.mark.parametrize("hidden", [(5,), (5, 4, 3)])
@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_gradients_agree_with_finite_differences(outputs, hidden, sparse_features):
    rng, count, strength = np.random.default_rng(0), 12, 0.3
    network = Architecture((3, *hidden, outputs), 3 * sparse_features).zeros(np.float64)
    network.flat[:], network.table[:] = rng.normal(size=network.flat.shape), rng.normal(size=network.table.shape)
    rows = Batch(
        np.column_stack([rng.normal(size=(count, 3)), np.ones(count)]),
        rng.permutation(count)[:, None] // np.array([4, 5])[:sparse_features] + 3 * np.arange(sparse_features),
        np.eye(outputs)[rng.integers(outputs, size=count)] if outputs > 1 else rng.normal(size=(count, 1)),
        rng.uniform(0.1, 2, count),
    )

    def slope(weights, index):
        values, original = [], weights[index]
        for weights[index] in (original + 1e-6, original - 1e-6):
            squares = sum(np.sum(layer[:, :-1] ** 2) for layer in network.layers) + np.sum(network.table**2)
            values.append(network.total_loss(rows) / count + strength * squares / 2)
        weights[index] = original
        return (values[0] - values[1]) / 2e-6

    objective = descent.Objective(network, rows, strength, count)
    gradient, errors = objective.gradient(rows)
    for weights, found in [(network.flat, gradient), (network.table, objective.embedding_gradient(rows, errors)[1])]:
        assert_allclose(found.ravel() / count, [slope(weights, at) for at in np.ndindex(weights.shape)], atol=1e-6)


def test_adam_takes_the_steps_of_the_paper():
    whole, by_rows, expected = np.ones((3, 4, 2))
    optimisers, mean, square = (Adam(whole, 0.1), Adam(by_rows, 0.1)), 0, 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(120, 4, 2)), 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 0.1 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
        optimisers[0].step(gradient.copy())
        optimisers[1].step_rows(np.array([0, 2]), gradient[::2].copy())
    assert_allclose(whole, expected, atol=1e-4)
    assert_array_equal(by_rows[::2], whole[::2])
    assert_array_equal(by_rows[1::2], 1)


def test_it_reads_94_percent_of_handwritten_digits(reference):
    with gzip.open(reference / "data" / "mnist_5k.csv.gz", "rt") as file:
        columns = {name: values for name, *values in zip(*csv.reader(file), strict=True)}
    is_test, digits = np.array(columns.pop("split")) == "test", np.array(columns.pop("digit"), int)
    sample = sample_of(np.array(list(columns.values()), float).T, digits)
    model = tuned(sample.take(np.flatnonzero(~is_test)))
    assert metrics(model, sample.take(np.flatnonzero(is_test)))["accuracy"] >= 0.94


def test_four_rows_get_enough_steps_to_learn_exclusive_or():
    sample = sample_of([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert metrics(fit_one(ALGORITHM, sample), sample)["log_loss"] < 0.05


@pytest.mark.slow
def test_it_finds_one_percent_of_positives_that_no_line_separates():
    x = np.random.default_rng(0).normal(size=(40_000, 10))
    sample = sample_of(x, (x[:, 0] * x[:, 1] > 3).astype(int))
    model = tuned(sample.take(np.arange(20_000)))
    assert metrics(model, sample.take(np.arange(20_000, 40_000)))["average_precision"] > 0.95


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1e40, 0), (1, 1e9)])
def test_it_fits_a_curved_target_in_any_units(unit, offset):
    x, y = make_friedman1(2000, noise=0.5, random_state=0)
    sample = sample_of(x * unit + offset, y * unit + offset)
    model = fit_one(ALGORITHM, sample.take(np.arange(1000)), hidden=(64, 32))
    assert metrics(model, sample.take(np.arange(1000, 2000)))["r2"] > 0.95


@pytest.mark.parametrize("unit", [2.0**-150, 2.0**150])
def test_the_scale_of_the_weights_does_not_matter(unit):
    sample = replace(mixed_sample(), weights=np.linspace(1, 5, 300))
    plain, scaled = (fit_one(ALGORITHM, replace(sample, weights=sample.weights * each)) for each in (1, unit))
    assert_array_equal(scaled.predict(sample.x), plain.predict(sample.x))


@pytest.mark.slow
def test_a_category_of_50_000_levels_is_learned_in_proportionate_memory():
    codes = np.arange(100_000) % 49_000
    sample = sample_of(codes[:, None], codes % 2, [50_000])
    tracemalloc.start()
    model = fit_one(ALGORITHM, sample, hidden=(16,), epochs=4, strength=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
    assert metrics(model, sample)["accuracy"] > 0.95
    x = np.array([[0], [1], [49_500], [np.nan]])
    assert_array_equal(model.predict(x), np.vstack([model.predict(row[None]) for row in x]))
    assert_array_equal(*model.predict(x[2:]))


def test_early_stopping_keeps_it_from_memorising_noise():
    rng = np.random.default_rng(0)
    sample = sample_of(rng.normal(size=(12_000, 20)), rng.integers(2, size=12_000))
    model = fit_one(ALGORITHM, sample.take(np.arange(6000)), strength=0, epochs=10_000)
    assert metrics(model, sample.take(np.arange(6000, 12_000)))["log_loss"] < 0.71


@pytest.mark.parametrize("groups", [2, 3, 60])
def test_early_stopping_holds_out_whole_keys(groups, monkeypatch):
    def spy(networks, held_out):
        held.append(held_out.dense[:, 0])
        return descent.stop_early(networks, held_out)

    held, keys = [], np.arange(600.0) % groups
    monkeypatch.setattr(mlp, "stop_early", spy)
    fit_one(ALGORITHM, sample_of(keys[:, None], np.arange(600) // 300, keys=keys), epochs=2)
    assert set(np.unique(held[0], return_counts=True)[1]) == {600 // groups}


def test_a_calibration_is_absorbed_into_the_last_layer():
    sample, shifts = mixed_sample(), np.array([0, 0.7])
    model = fit_one(ALGORITHM, sample)
    expected = softmax(0.5 * np.log(model.predict(sample.x)) + shifts)
    assert_allclose(model.rescaled(0.5, shifts).predict(sample.x), expected)


def test_the_explanation_gives_the_layers():
    model = fit_one(ALGORITHM, sample_of(np.eye(3), [0.0, 1.0, 2.0]), hidden=(4, 2))
    explanation = model.explain(Vocabulary("abc", [()] * 3, (), None, "price"))
    assert explanation["weights"] == 16 + 10 + 3
    assert explanation["text"].endswith("3 inputs -> 4 ReLU units -> 2 ReLU units -> price")
