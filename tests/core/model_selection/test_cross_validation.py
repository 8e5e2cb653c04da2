from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.core.algorithms.catalogue import CATALOGUE
from app.core.algorithms.ensembles.selection import select_by_gain
from app.core.model_selection.cross_validation import cross_validate
from app.core.model_selection.search import SearchConfig, tune
from app.core.model_selection.splits import GroupFolds, PredefinedFolds, StratifiedFolds, TimeFolds
from tests.marks import slow
from tests.samples import cases, mixed_sample, sample_of


def each_task(*, everyday):
    """Parametrizes a test over every algorithm and task. Those that `everyday` does not name are slow cases."""
    return pytest.mark.parametrize(
        ("name", "classes"), [case if case[0] in everyday else slow(*case) for case in cases(2, 0)]
    )


def evaluate(sample, name, params=None, **options):
    return cross_validate(sample, SearchConfig(CATALOGUE[name], params or {}, **options), 0)


def test_held_out_predictions_agree_with_scikit_learn():
    mixed = mixed_sample(missing=0)
    sample = sample_of(mixed.x, mixed.y)
    evaluation = evaluate(sample, "logistic", {"strength": 0.01}, calibrate=False)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.01 * 240), tol=1e-10))
    splits = [fold.split for fold in evaluation.folds]
    expected = cross_val_predict(pipeline, sample.x, sample.y, cv=splits, method="predict_proba")
    assert_allclose(evaluation.held_out.output, expected, atol=1e-5)


@each_task(everyday=CATALOGUE.keys() - {"auto", "boosting", "mlp"})
def test_a_folds_test_rows_touch_nothing_that_it_learns(name, classes):
    sample = replace(mixed_sample(150, classes), keys=np.arange(150.0) % 2)
    before = evaluate(sample, name, validation=PredefinedFolds()).folds[0]
    x, y, weights, rows = sample.x.copy(), sample.y.copy(), sample.weights.copy(), before.split.test[1:]
    x[rows], y[rows], weights[rows] = [1e6, 4, -1e6, np.nan, 6], 1, 50
    after = evaluate(replace(sample.with_x(x), y=y, weights=weights), name, validation=PredefinedFolds()).folds[0]
    assert_array_equal(after.predictions.output[0], before.predictions.output[0])


def test_selection_keeps_what_tells_and_sees_no_test_row(monkeypatch):
    """Features 0 and 1 are no candidates. Feature 7 tells the class in one fold only, and feature 30 in the other."""
    x = np.random.default_rng(0).normal(size=(600, 40))
    fold_of = np.arange(600.0) % 2
    sample = replace(sample_of(x, 1 * (np.where(fold_of, x[:, 7], x[:, 30]) > 0)), keys=fold_of)
    monkeypatch.setattr("app.core.algorithms.ensembles.selection.MAX_SELECTED", 1)
    selected = []

    def select(rng, training):
        selected.append(select_by_gain(range(2, x.shape[1]), rng, training).tolist())
        return np.array(selected[-1])

    evaluation = evaluate(sample, "logistic", validation=PredefinedFolds(), select=select)
    assert selected[0] == evaluation.preparation.columns.tolist()
    assert selected[1:] == [[0, 1, 7], [0, 1, 30]]
    assert evaluation.served.model.predict(x[:, evaluation.preparation.columns]).shape == (600, 2)


CHANCE = 0.3  # three standard errors of `skill` on the 120 or more independent cases that these tests score
QUICKER = {
    "boosting": {"trees": [20, 60], "depth": 4, "learning_rate": 0.3},
    "forest": {"trees": 15},
    "kstar": {"blend": 0.4},
    "mlp": {"strength": 1e-3},
}


def skill(sample, name, validation):
    """0 is chance and 1 is perfect."""
    metrics = evaluate(
        sample, name, QUICKER.get(name), validation=validation, seconds=4 if name == "auto" else np.inf
    ).held_out.metrics()
    return 2 * metrics["roc_auc"] - 1 if sample.classes else metrics["r2"]


@each_task(everyday={"logistic", "stepwise"})
def test_selecting_among_thousands_of_noise_columns_reports_chance(name, classes):
    rng = np.random.default_rng(0)
    y = rng.permutation(120) % 2 if classes else rng.normal(size=120)
    assert skill(sample_of(rng.normal(size=(120, 2000)), y), name, StratifiedFolds(2)) < (CHANCE if classes else 0.05)


def signal_within(keys, classes):
    """Each key has its own target and its own look, and the two are unrelated."""
    rng = np.random.default_rng(0)
    count = keys.max() + 1
    y = rng.permutation(count) % 2 if classes else rng.normal(size=count)
    x = np.column_stack([keys, rng.normal(size=(count, 100))[keys] + rng.normal(0, 0.01, (len(keys), 100))])
    return sample_of(x, y[keys], [count + 1] + [0] * 100)


@each_task(everyday={"naive_bayes", "ridge"})
def test_a_signal_within_a_card_disappears_under_group_folds(name, classes):
    cards = np.arange(1200) % 200
    sample = replace(signal_within(cards, classes), keys=cards * 1.0)
    assert skill(sample, name, StratifiedFolds(2)) > CHANCE
    assert skill(sample, name, GroupFolds(2)) < CHANCE


@each_task(everyday={"naive_bayes", "ridge"})
def test_a_signal_within_a_day_disappears_under_time_folds(name, classes):
    days = np.arange(1200) / 6
    sample = replace(signal_within(days.astype(int), classes), keys=days)
    assert skill(sample, name, StratifiedFolds(2)) > CHANCE
    assert skill(sample, name, TimeFolds(2, gap=1)) < CHANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "expected"), [(lambda x: x.sum(axis=1), {"logistic", "mlp"}), (lambda x: x[:, 0] % 1 - 0.5, {"boosting"})]
)
def test_auto_leans_on_the_learner_that_suits_the_table(rule, expected):
    x = np.random.default_rng(0).normal(size=(600, 6))
    choice = tune(
        sample_of(x, (rule(x) > 0).astype(int)), SearchConfig(CATALOGUE["auto"]), np.random.default_rng(0)
    ).choice
    assert sum(member.weight for member in choice.members if member.trial.learner.name in expected) > 0.8


@pytest.mark.parametrize(("metric", "best"), [("log_loss", min), ("roc_auc", max)])
def test_tuning_optimises_the_metric_that_was_asked_for(metric, best):
    tuned = evaluate(mixed_sample(), "knn", metric=metric).served
    assert tuned.choice.result.score(metric) == best(trial.result.score(metric) for trial in tuned.trials)


def test_a_drifting_base_rate_is_no_credit_to_the_model():
    rng, days = np.random.default_rng(0), np.arange(6000) // 100
    y = rng.random(6000) < 0.02 + 0.6 * (days / 60) ** 2
    assert (
        abs(skill(sample_of(rng.normal(size=(6000, 1)), y.astype(int), keys=days * 1.0), "logistic", TimeFolds()))
        < 0.06
    )


def test_auto_follows_a_straight_line_through_a_skewed_amount():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, (500, 2))
    model = tune(sample_of(x, 10 * x[:, 0] + rng.normal(size=500)), SearchConfig(CATALOGUE["auto"]), rng).model
    assert model.predict(np.array([[3000.0, 1.0]]))[0, 0] == pytest.approx(30_000, rel=0.01)
