from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from app.core.algorithms.ensembles import boosting, forest
from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.oblivious import choose_splits
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.search import SearchConfig, tune
from tests.marks import slow
from tests.samples import fit_one, mixed_sample, sample_of


def rng():
    return np.random.default_rng(0)


def halves(classes, rare=False):
    if classes:
        weights = [0.98] if rare else None
        x, y = datasets.make_classification(
            16_000 if rare else 6000, 12, n_informative=6, n_classes=classes, weights=weights, random_state=0
        )
    else:
        x, y = datasets.make_friedman1(6000, noise=1, random_state=0)
    x[rng().random(x.shape) < 0.03] = np.nan
    return sample_of(x[::2], y[::2]), sample_of(x[1::2], y[1::2])


def loss_of(peer, train, test):
    peer.fit(train.x, train.y)
    return make_predictions(peer.predict_proba(test.x) if train.classes else peer.predict(test.x)[:, None], test)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(("classes", "rare"), [(2, False), (2, True), (4, False), (0, False)])
def test_boosting_is_as_good_as_lightgbm(classes, rare):
    try:
        import lightgbm
    except OSError:
        pytest.skip("LightGBM needs the system's OpenMP library")
    train, test = halves(classes, rare)
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    theirs = loss_of(
        kind(n_estimators=300, learning_rate=0.05, max_depth=6, reg_lambda=3, verbose=-1, n_jobs=1), train, test
    )
    model = tune(train, SearchConfig(boosting.ALGORITHM, calibrate=False), rng()).model
    assert make_predictions(model.predict(test.x), test).loss() < 1.02 * theirs.loss()


@pytest.mark.parametrize("classes", [2, slow(4), slow(0)])
def test_the_forest_is_as_good_as_scikit_learns(classes):
    train, test = halves(classes)
    peer = (
        RandomForestClassifier(60, random_state=0)
        if classes
        else RandomForestRegressor(60, max_features=0.4, random_state=0)
    )
    metric = "brier" if classes else "rmse"
    ours = make_predictions(fit_one(forest.ALGORITHM, train, trees=60).predict(test.x), test).metrics()[metric]
    assert ours < 1.08 * loss_of(peer, train, test).metrics()[metric]


@given(st.lists(st.floats(-1e50, 1e50) | st.integers(0, 3).map(float) | st.just(np.nan), min_size=1, max_size=300))
def test_a_bin_is_the_number_of_edges_below_the_value(values):
    x = np.array(values)[:, None]
    bins = Bins.of(x.__getitem__, sample_of(x, np.zeros(len(x))), rng())
    assert_array_equal(bins.by_column[0], (x > bins.edges[0]).sum(axis=1))
    assert not set(bins.by_column[0][np.isnan(x[:, 0])]) & set(bins.by_column[0][~np.isnan(x[:, 0])])


@pytest.mark.parametrize("seed", range(5))
def test_oblivious_splits_agree_with_a_brute_force_search(seed):
    generator = np.random.default_rng(seed)
    bins = generator.integers(12, size=(400, 3), dtype=np.uint8)
    gradients, hessians = generator.normal(size=400), generator.random(400)
    leaf = np.zeros(400, int)

    def gain(column, limit):
        split = 2 * leaf + (bins[:, column] > limit)
        return np.sum(np.bincount(split, gradients) ** 2 / (np.bincount(split, hessians) + 2))

    for column, limit in zip(
        *choose_splits(bins, (gradients + 1j * hessians).astype(np.complex64), 4, 2.0, 0.0, 0, rng()), strict=True
    ):
        assert gain(column, limit) == pytest.approx(
            max(gain(j, edge) for j in range(3) for edge in range(12)), rel=1e-5
        )
        leaf = 2 * leaf + (bins[:, column] > limit)


def test_a_rows_own_label_never_enters_its_encoding():
    codes = rng().integers(40, size=300)
    sample = sample_of(codes[:, None], rng().integers(2, size=300), [41])
    flipped = replace(sample, y=np.append(1 - sample.y[0], sample.y[1:]))
    before, after = (TreeFeatureEncoder.fit(rows, rng(), derive=False)[1](slice(None)) for rows in (sample, flipped))
    assert_array_equal(before[0], after[0])
    assert (before != after).any()


@pytest.mark.parametrize(
    "algorithm", [boosting.ALGORITHM, slow(forest.ALGORITHM)], ids=lambda algorithm: algorithm.name
)
def test_thousands_of_levels_carry_their_signal(algorithm):
    generator = rng()
    codes, risk = generator.integers(2000, size=24_000), generator.normal(-1, 2, 2000)
    y = (generator.logistic(size=24_000) < risk[codes]).astype(int)
    model = tune(
        sample_of(codes[:16_000, None], y[:16_000], [2001]), SearchConfig(algorithm, {"trees": 60}), generator
    ).model
    found = metrics.roc_auc_score(y[16_000:], model.predict(codes[16_000:, None] * 1.0)[:, 1])
    assert found > metrics.roc_auc_score(y[16_000:], risk[codes[16_000:]]) - 0.05


def test_a_price_that_is_odd_for_its_product_is_found():
    generator = rng()
    product, quantity, y = (
        generator.integers(200, size=8000),
        generator.lognormal(3, 2, 8000),
        generator.random(8000) < 0.1,
    )
    price = generator.lognormal(0, 1, 200)[product] * generator.lognormal(y * 1.0, 0.2)
    sample = sample_of(np.column_stack([product, quantity, quantity * price]), y.astype(int), [201, 0, 0])
    train, test = sample.take(np.arange(4000)), sample.take(np.arange(4000, 8000))
    plain, derived = (
        make_predictions(fit_one(boosting.ALGORITHM, train, derive=flag).predict(test.x), test).loss()
        for flag in (False, True)
    )
    assert derived < plain / 3


def test_early_stopping_grows_few_trees_on_noise_and_reports_them():
    sample = sample_of(rng().normal(size=(2000, 5)), np.arange(2000) % 2)
    tuned = tune(sample, SearchConfig(boosting.ALGORITHM, {"depth": 4}, calibrate=False), rng())
    assert tuned.choice.weighted_members[0].params["trees"] == len(tuned.model.trees.roots) < 40


def test_the_compiled_forest_agrees_with_walking_each_tree():
    sample = mixed_sample(classes=0)
    model = fit_one(forest.ALGORITHM, sample, trees=5)
    trees = model.trees

    def walk(row, node):
        while trees.lefts[node] != node:
            node = trees.lefts[node] + (row[trees.columns[node]] > trees.thresholds[node])
        return float(trees.values[0, node])

    expected = [
        np.mean([walk(row, root) for root in trees.roots]) + model.origin for row in model.encoder.transform(sample.x)
    ]
    assert_allclose(model.predict(sample.x)[:, 0], expected)
