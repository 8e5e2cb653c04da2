"""Boosting beside a regularised LightGBM: the same number of trees, depth and step, and test log-loss beside time."""

from functools import partial

import lightgbm
import numpy as np
from sklearn import datasets, ensemble, metrics

from app.core.algorithms.catalogue import CATALOGUE
from benchmarks.tables import header
from benchmarks.timing import report, timed
from tests.samples import fit_one, sample_of

ROWS, TREES, DEPTH, RATE = 200_000, 200, 6, 0.1
REGULARISED = {
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "learning_rate": RATE,
    "lambda_l2": 20,
    "min_sum_hessian_in_leaf": 1,
}


def table(shares, kind):
    if kind == "clusters":
        options = {"n_informative": 15, "n_classes": len(shares), "weights": shares, "flip_y": 0.002}
        return datasets.make_classification(ROWS + 100_000, 30, random_state=0, **options)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS + 100_000, 30))
    risk = (
        x[:, :8] @ rng.normal(0, 0.5, 8)
        + x[:, 8] * x[:, 9]
        + 2 * (x[:, 10] > 1) * (x[:, 11] < 0)
        + np.sin(3 * x[:, 12])
    )
    risk += rng.logistic(size=len(x))
    return x, np.searchsorted(np.quantile(risk, np.cumsum(shares)[:-1]), risk)


def peer(x, y, threads=1, keep=1.0):
    """`keep` is the share of negatives that it trains on, weighted up again."""
    classes = y.max() + 1
    objective = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    rows = (y > 0) | (np.random.default_rng(0).random(len(y)) < keep) if keep < 1 else slice(None)
    data = lightgbm.Dataset(x[rows], y[rows], weight=np.where(y[rows] > 0, 1, 1 / keep) if keep < 1 else None)
    return lightgbm.train(REGULARISED | objective | {"num_threads": threads, "verbose": -1}, data, TREES)


def compare(title, shares, kind, peers, our_trees=TREES):
    x, y = table(shares, kind)
    x, y, test_x, test_y = x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:]
    settings = {"trees": our_trees, "depth": DEPTH, "learning_rate": RATE}
    ours = timed("Oddsmith", partial(fit_one, CATALOGUE["boosting"], sample_of(x, y), **settings))
    for name, options, target in peers:
        theirs = timed(name, partial(peer, x, y, **options))
        losses = (metrics.log_loss(test_y, fit.answer.predict(test_x)) for fit in (ours, theirs))
        report(title, ours, theirs, target, " / ".join(f"{loss:.4f}" for loss in losses))


def forest():
    x, y = table([0.9, 0.1], "rules")
    x, y, test_x, test_y = x[:20_000], y[:20_000], x[ROWS:], y[ROWS:]
    ours = timed("Oddsmith", partial(fit_one, CATALOGUE["forest"], sample_of(x, y), trees=100, min_split=20))
    theirs = timed("scikit-learn", partial(ensemble.RandomForestClassifier(100, min_samples_split=20).fit, x, y))
    losses = (
        metrics.log_loss(test_y, ours.answer.predict(test_x)),
        metrics.log_loss(test_y, theirs.answer.predict_proba(test_x)),
    )
    report("`forest`, 100 trees on 20,000 rows", ours, theirs, None, " / ".join(f"{loss:.4f}" for loss in losses))


ONE_THREAD = ("LightGBM", {}, 2)
OTHERS = [("LightGBM, two threads", {"threads": 2}, None), ("LightGBM, a tenth of the negatives", {"keep": 0.1}, None)]
CASES = {
    "1% positive, noisy rules": ([0.99, 0.01], "rules", [ONE_THREAD, *OTHERS]),
    "1% positive, clusters": ([0.99, 0.01], "clusters", [ONE_THREAD]),
    "Balanced, noisy rules": ([0.5, 0.5], "rules", [("LightGBM", {}, None)]),
    "Balanced, clusters": ([0.5, 0.5], "clusters", [("LightGBM", {}, None)]),
    "The same, ours with 400 trees": ([0.5, 0.5], "clusters", [("LightGBM", {}, None)], 400),
    "Five classes, clusters": ([0.2] * 5, "clusters", [("LightGBM", {}, None)]),
    "The same, ours with 450 trees": ([0.2] * 5, "clusters", [("LightGBM", {}, None)], 450),
}


def main(word):
    header("200,000 x 30", "Oddsmith, s", "Peer, s", "Ratio", "Target", "Test log-loss, ours / theirs")
    for title, case in CASES.items():
        if word.lower() in title.lower():
            compare(title, *case)
    if word.lower() in "forest":
        forest()
