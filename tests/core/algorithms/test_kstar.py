import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

from app.core.algorithms.kstar.kstar import ALGORITHM
from app.core.model_selection.search import SearchConfig, tune
from tests import weka
from tests.samples import fit_one, mixed_sample, sample_of


def by_definition(sample, query, blend):
    votes = sample.weights.copy()
    for column, levels, value in zip(sample.x.T, sample.levels, query, strict=True):
        is_known = ~np.isnan(column)
        if not np.isnan(value):
            gaps = 1.0 * (column[is_known] != value) if levels else np.abs(column[is_known] - value)
            p = probabilities(gaps - gaps.min(), sample.weights[is_known], blend)
            votes[is_known] *= p
            votes[~is_known] *= np.average(p, weights=sample.weights[is_known])
    return np.bincount(sample.y, votes) / votes.sum()


def probabilities(gaps, weights, blend):
    def excess(log_rate):
        p = np.exp(-np.exp(log_rate) * gaps)
        return (weights @ p) ** 2 / (weights @ p**2) - weights[gaps == 0].sum() - blend * weights[gaps > 0].sum()

    return np.exp(-np.exp(brentq(excess, -200, 200)) * gaps) if gaps.any() else np.ones(len(gaps))


def errors(sample, queries, blend):
    expected = [by_definition(sample, query, blend) for query in queries]
    return np.abs(fit_one(ALGORITHM, sample, blend=blend).predict(queries) - expected)


@given(st.integers(0, 1000), st.floats(0.001, 0.99), st.sampled_from([1e-30, 1, 1e30]), st.sampled_from([1, 1e20]))
def test_it_follows_the_definition(seed, blend, unit, outlier):
    sample, queries = mixed_sample(60, 3, seed), mixed_sample(5, 3, seed + 1).x
    sample.x[0, 0] *= outlier
    for x in (sample.x, queries):
        x[:, 2] = x[:, 2].round(-3)
        x[:, 3] *= unit
    queries[0, 1] = 4  # never seen
    weights = np.random.default_rng(seed).uniform(0.1, 3, 60) * unit
    assert errors(replace(sample, weights=weights), queries, blend).max() < 1e-3


@pytest.mark.parametrize("blend", [0.02, 0.2, 0.7])
def test_pooling_many_distinct_values_barely_moves_the_answers(blend):
    sample = mixed_sample(3030, 3)
    sample.x[:, 0] = np.exp(sample.x[:, 0])
    sample.x[:, 2] = np.maximum(sample.x[:, 2], 4000)
    assert errors(sample.take(np.arange(3000)), sample.x[3000:], blend).max() < 0.01


@pytest.mark.parametrize(
    ("blend", "expected"),
    [(0.05, [0.904, 0.054, 0.998, 0.948]), (0.2, [0.684, 0.159, 0.953, 0.860]), (0.5, [0.556, 0.354, 0.855, 0.691])],
)
def test_it_gives_wekas_probabilities_on_the_weather_table(blend, expected, reference):
    table = weka.load(reference, "weather.numeric")
    output = fit_one(ALGORITHM, table.sample.take(np.arange(10)), blend=blend).predict(table.sample.x[10:])
    assert_allclose(output[:, table.terms.classes.index("yes")], expected, atol=0.005)


def test_it_is_as_accurate_as_weka_and_its_defaults_lose_less(reference):
    gains = []
    for name in weka.NAMES:
        table = weka.load(reference, name)
        plain = table.held_out(partial(fit_one, ALGORITHM))
        tuned = table.held_out(lambda rows: tune(rows, SearchConfig(ALGORITHM), np.random.default_rng(0)).model)
        assert table.accuracy(plain) > table.weka_score("KStar", "accuracy") - 0.01
        gains.append(table.weka_score("KStar", "log_loss") - table.log_loss(tuned))
    assert np.mean(gains) > 0


def test_a_blend_of_one_gives_the_class_shares():
    sample = mixed_sample()
    assert np.abs(fit_one(ALGORITHM, sample, blend=1).predict(sample.x) - sample.class_shares()).max() < 1e-4


def test_a_weight_counts_as_so_many_copies():
    sample, copies = mixed_sample(), np.arange(300) % 3 + 1
    weighted = fit_one(ALGORITHM, replace(sample, weights=copies * 1.0))
    repeated = fit_one(ALGORITHM, sample.take(np.arange(300).repeat(copies)))
    assert_allclose(weighted.predict(sample.x), repeated.predict(sample.x), atol=1e-6)


def test_columns_that_say_nothing_give_the_class_shares():
    sample = sample_of(np.tile([1, np.nan, np.nan], (4, 1)), [0, 1, 1, 1], [0, 0, 3])
    assert_allclose(fit_one(ALGORITHM, sample).predict(np.array([[5.0, 2, 1]])), [[0.25, 0.75]])


@pytest.mark.slow
def test_many_rows_and_levels_are_scored_in_bounded_memory_and_alike_in_any_batch():
    rng, codes = np.random.default_rng(0), np.arange(100_000) % 50_000
    x = np.column_stack([codes, np.where(codes % 7, rng.normal(size=len(codes)), np.nan)])
    model = fit_one(ALGORITHM, sample_of(x, codes % 2, [50_000, 0]), blend=0.01)
    tracemalloc.start()
    output = model.predict(x[:200])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6
    assert_array_equal(output[:20], np.vstack([model.predict(row[None]) for row in x[:20]]))
