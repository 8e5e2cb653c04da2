"""C4.5, PART and RIPPER."""

import inspect
import json
import operator
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from app.core.algorithms.trees import c45, part, ripper, thresholds
from app.core.terms import Vocabulary
from tests import weka
from tests.marks import slow
from tests.samples import fit_one, mixed_sample, sample_of

C45, PART, RIPPER = c45.ALGORITHM, part.ALGORITHM, ripper.ALGORITHM
each_learner = pytest.mark.parametrize("learner", [C45, PART, RIPPER], ids=lambda learner: learner.name)
OPERATORS = {"<=": operator.le, ">": operator.gt, "==": operator.eq}


def terms_of(sample):
    levels = [[f"v{code}" for code in range(count - 1)] for count in sample.levels]
    features, classes = [f"f{index}" for index in range(len(levels))], [f"c{index}" for index in range(sample.classes)]
    return Vocabulary(features, levels, classes, sample.positive, "y")


def noisy_sample(rows=1500, classes=3, missing=0.1, seed=0):
    sample = mixed_sample(rows, classes, seed, missing)
    rng = np.random.default_rng(seed + 100)
    return replace(sample, y=np.where(rng.random(rows) < 0.2, rng.integers(classes, size=rows), sample.y))


def lines(learner, table):
    """The model's text without its figures and notes."""
    text = fit_one(learner, table.sample).explain(table.terms)["text"]
    return [line.partition(" (rows")[0] for line in text.partition("\n\n")[0].splitlines()]


def agreement(reference, learner, peer, declared):
    same = []
    for name in weka.NAMES:
        theirs, ours = weka.load(reference, name), weka.load(reference, name, declared=declared)
        labels = ours.held_out(lambda sample: fit_one(learner, sample)).argmax(axis=1)
        same.append(np.take(ours.terms.classes, labels) == np.take(theirs.terms.classes, theirs.weka_labels(peer)))
    return np.concatenate(same).mean()


@pytest.mark.parametrize(("learner", "peer"), [(C45, "J48"), (PART, "PART")], ids=["c45", "part"])
def test_labels_are_wekas(reference, learner, peer):
    assert agreement(reference, learner, peer, declared=True) > 0.999


def test_the_tree_is_wekas_whatever_the_order_of_levels_and_classes(reference):
    assert agreement(reference, C45, "J48", declared=False) > 0.999


def test_ripper_is_as_accurate_as_wekas(reference):
    tables = [weka.load(reference, name) for name in weka.NAMES]
    ours = [table.accuracy(table.held_out(lambda sample: fit_one(RIPPER, sample))) for table in tables]
    assert np.mean(ours) > np.mean([table.weka_score("JRip", "accuracy") for table in tables]) - 0.01


@pytest.mark.parametrize(("learner", "peer"), [(C45, "J48"), (PART, "PART"), (RIPPER, "JRip")])
def test_smoothed_probabilities_beat_wekas(reference, learner, peer):
    for table in (weka.load(reference, name) for name in ["glass", "iris", "labor"]):
        output = table.held_out(lambda sample: fit_one(learner, sample))
        assert table.log_loss(output) < table.weka_score(peer, "log_loss")


def test_the_textbook_models(reference):
    assert lines(C45, weka.load(reference, "weather.numeric")) == [
        "outlook = sunny",
        "|   humidity <= 75: yes",
        "|   humidity > 75: no",
        "outlook = overcast: yes",
        "outlook = rainy",
        "|   windy = TRUE: no",
        "|   windy = FALSE: yes",
    ]
    assert lines(PART, weka.load(reference, "iris")) == [
        "IF petalwidth <= 0.6 THEN Iris-setosa",
        "ELSE IF petalwidth <= 1.7 AND petallength <= 4.9 THEN Iris-versicolor",
        "OTHERWISE Iris-virginica",
    ]


def test_rules_carry_their_coverage_and_precision(reference):
    table = weka.load(reference, "contact-lenses")
    rules = fit_one(PART, table.sample).explain(table.terms)["rules"]
    assert [rule["class"] for rule in rules] == ["none", "soft", "hard", "none"]
    assert_allclose([rule["coverage"] for rule in rules], np.divide([12, 6, 3, 3], 24))
    assert_allclose([rule["precision"] for rule in rules], [1, 5 / 6, 1, 2 / 3])


def test_ripper_finds_planted_rules():
    x = np.random.default_rng(0).integers(10, size=(3000, 4))
    sample = sample_of(x, ((x[:, 0] > 6) & (x[:, 1] <= 3) | (x[:, 2] == 4)).astype(int), [0, 0, 11, 0])
    *rules, otherwise = fit_one(RIPPER, sample).explain(terms_of(sample))["rules"]
    found = {frozenset((c["feature"], c["operator"], c["value"]) for c in rule["conditions"]) for rule in rules}
    assert found == {frozenset({("f0", ">", 6), ("f1", "<=", 3)}), frozenset({("f2", "==", "v4")})}
    assert (otherwise["conditions"], otherwise["class"]) == ([], "c0")


def share_met(condition, row):
    value = row[condition["feature"]]
    return condition["if_missing"] if value is None else OPERATORS[condition["operator"]](value, condition["value"])


def ends_of_tree(nodes, row):
    waiting = [(nodes[0], 1.0)]
    for node, share in waiting:
        children = [(nodes[child], share * share_met(nodes[child]["condition"], row)) for child in node["children"]]
        waiting += (taken := [child for child in children if child[1]])
        if not taken:
            yield node, share


def ends_of_rules(rules, row):
    left = 1.0
    for rule in rules:
        yield rule, (taken := left * np.prod([share_met(condition, row) for condition in rule["conditions"]]))
        left -= taken


def execute(explanation, terms, x):
    """Each row's label, as a rules engine would find it from the JSON alone."""
    explanation = json.loads(json.dumps(explanation, allow_nan=False))
    for cells in x:
        row = {
            name: None if np.isnan(cell) else [*levels, "unseen"][int(cell)] if levels else cell
            for name, levels, cell in zip(terms.features, terms.levels, cells, strict=True)
        }
        is_tree = "tree" in explanation
        ends = list(ends_of_tree(explanation["tree"], row) if is_tree else ends_of_rules(explanation["rules"], row))
        votes = {name: sum(end["frequencies"][name] * share for end, share in ends) for name in terms.classes}
        yield terms.classes.index(max(explanation["tie_order"], key=lambda name: round(votes[name], 9)))


@each_learner
def test_executing_the_explanation_gives_the_labels(learner):
    sample, x = noisy_sample(), noisy_sample(300, missing=0.2, seed=1).x
    x[:20, [1, 4]], x[20] = [4, 6], np.nan
    model, terms = fit_one(learner, sample, smoothing=50), terms_of(sample)
    assert_array_equal(list(execute(model.explain(terms), terms, x)), model.predict(x).argmax(axis=1))


@each_learner
def test_a_large_batch_predicts_as_single_rows_do(learner):
    model, x = fit_one(learner, noisy_sample()), noisy_sample(20_000, seed=1).x
    assert_array_equal(model.predict(x)[::100], np.vstack([model.predict(row[None]) for row in x[::100]]))
    assert model.predict(x[:0]).shape == (0, 3)


@each_learner
@pytest.mark.parametrize("weighted", [False, True])
def test_bounding_thresholds_finds_what_scoring_them_all_does(learner, weighted, monkeypatch):
    sample = noisy_sample(missing=0.1 * weighted)
    sample.x[:, 0] = sample.x[:, 0].round(1)
    if weighted:
        sample = replace(sample, weights=np.random.default_rng(0).lognormal(size=len(sample)))
    monkeypatch.setattr(thresholds, "MAX_EXHAUSTIVE_SIZE", np.inf)
    exhaustive = fit_one(learner, sample).explain(terms_of(sample))
    monkeypatch.setattr(thresholds, "MAX_EXHAUSTIVE_SIZE", 0)
    monkeypatch.setattr(thresholds, "BLOCK_CELLS", 1000)
    assert fit_one(learner, sample).explain(terms_of(sample)) == exhaustive


@each_learner
def test_rows_too_many_for_short_sort_keys(learner):
    x = np.random.default_rng(0).permutation(70_000)[:, None]
    sample = sample_of(x, (x[:, 0] > 68_000).astype(int))
    assert_array_equal(fit_one(learner, sample).predict(np.array([[67_990.0], [68_010.0]])).argmax(axis=1), [0, 1])


@each_learner
def test_units_weight_scale_and_absent_levels_change_nothing(learner):
    sample = replace(noisy_sample(400), weights=np.random.default_rng(0).uniform(0.5, 2, 400))
    sample.x[:] = sample.x.round(3)
    expected = fit_one(learner, sample).predict(sample.x)
    for changed in [
        replace(sample, weights=sample.weights * 1e-12),
        replace(sample, weights=sample.weights * 1e12),
        replace(sample, levels=sample.levels * 1000),
        sample.with_x(sample.x * [1024, 1, 1024, 1024, 1]),
    ]:
        assert_allclose(fit_one(learner, changed).predict(changed.x), expected, atol=1e-9)


@each_learner
def test_numbers_in_tiny_units_still_split(learner):
    sample = sample_of(np.arange(100)[:, None] * 1e-12, np.arange(100) // 60)
    assert_array_equal(fit_one(learner, sample).predict(sample.x).argmax(axis=1), sample.y)


@each_learner
def test_candidates_fitted_together_are_those_fitted_alone(learner):
    sample = noisy_sample(400)
    [grid] = learner.grids({}, sample)
    assert learner.settings() in grid.candidates
    together = learner.trainer(sample)(None, grid.candidates, np.random.default_rng(0))
    for settings, model in zip(grid.candidates, together, strict=True):
        assert_array_equal(model.predict(sample.x), fit_one(learner, sample, **vars(settings)).predict(sample.x))


@pytest.mark.slow
@each_learner
def test_thousands_of_levels_with_gaps_stay_in_proportion(learner):
    rng = np.random.default_rng(0)
    shops, amounts = rng.integers(2000, size=12_000), rng.normal(size=12_000)
    y = (shops % 3 == 0) ^ (rng.random(12_000) < 0.03)
    x = np.column_stack([np.where(rng.random(12_000) < 0.1, np.nan, shops), amounts])
    sample = sample_of(x, y.astype(int), [2001, 0])
    tracemalloc.start()
    output = fit_one(learner, sample).predict(sample.x[:3000])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6
    assert np.mean(output.argmax(axis=1) == y[:3000]) > (0.6 if learner is RIPPER else 0.9)


@pytest.fixture
def _shallow_stack():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 60)
    yield
    sys.setrecursionlimit(limit)


@pytest.mark.usefixtures("_shallow_stack")
@pytest.mark.parametrize("learner", [C45, slow(PART)], ids=["c45", "part"])
def test_depth_meets_no_recursion_limit(learner):
    x = np.arange(3600)
    sample = sample_of(x[:, None], x // 30 % 2)
    model = fit_one(learner, sample)
    assert_array_equal(model.predict(sample.x).argmax(axis=1), sample.y)
    assert_allclose(model.predict(np.array([[np.nan], [0], [3599]])).sum(axis=1), 1)
    text = json.loads(json.dumps(model.explain(terms_of(sample))))["text"]
    assert learner is PART or "[depth 100]" in text
