"""Generated data: samples for the core, and tables to upload."""

import numpy as np

from app.core.algorithms.catalogue import CATALOGUE
from app.core.sample import Sample

# Training options for a test that needs some logistic model with held-out predictions: no search, and two folds.
QUICK = {"params": {"strength": 0.001}, "calibrate": False, "validation": {"folds": 2}}


def sample_of(x, y, levels=None, weights=None, keys=None):
    """A `Sample` for regression if `y` holds floats, and otherwise for classification.

    `levels` has each column's number of categories, and 0 for a number. By default, every column is a number.
    """
    x = np.asarray(x, dtype=float)
    y = np.asarray(y)
    levels = np.zeros(x.shape[1], int) if levels is None else np.array(levels)
    classes = 0 if y.dtype.kind == "f" else int(y.max()) + 1
    weights = np.ones(len(y)) if weights is None else weights
    positive = 1 if classes == 2 else None
    return Sample(x, levels, y, weights, classes, positive, keys)


def mixed_sample(rows=300, classes=2, seed=0, missing=0.1):
    """Numbers on different scales in columns 0, 2 and 3, and categories in 1 and 4, whose last levels never occur.

    `classes=0` gives a regression sample. `missing` is the share of values that are NaN.
    """
    rng = np.random.default_rng(seed)
    y = rng.integers(classes or 4, size=rows)
    numbers = (rng.normal(size=(rows, 3)) + y[:, None] * [1.5, -1, 0]) * [1, 1000, 0.01] + [0, 5000, 0]
    codes = np.column_stack([(y + rng.integers(2, size=rows)) % 4, rng.integers(6, size=rows)])
    x = np.column_stack([numbers[:, 0], codes[:, 0], numbers[:, 1:], codes[:, 1]])
    x[rng.random(x.shape) < missing] = np.nan
    return sample_of(x, y if classes else y + rng.normal(0, 0.1, rows), [0, 5, 0, 0, 7])


def payments(rows=200, labels=(0, 1), seed=0):
    """Columns to upload: a number `z`, a whole number `a`, and the target `y`, which both help to predict.

    About 30% of the rows have the second of `labels`.
    """
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.3
    return {
        "z": (rng.normal(500, 100, rows) + 200 * y).round(2),
        "a": rng.integers(5, size=rows) + y,
        "y": [labels[int(value)] for value in y],
    }


def slow_request(seconds=None):
    """Training options that keep the worker busy for about `seconds` on any machine, or by default for minutes."""
    return {"algorithm": "boosting", "params": {"trees": 20_000, "depth": 1}, "time_budget": seconds}


def fit_one(algorithm, sample, **params):
    """Fits one model without a search: with `params`, and the defaults of the other settings."""
    return algorithm.trainer(sample)(None, [algorithm.settings(**params)], np.random.default_rng(0))[0]


def cases(*class_counts):
    """(name, classes) for every algorithm in the catalogue and each count that it takes. 0 is regression."""
    return [
        (name, classes)
        for name, algorithm in CATALOGUE.items()
        for classes in class_counts
        if ("classification" if classes else "regression") in algorithm.tasks
        and classes <= (algorithm.max_classes or classes)
    ]


HARD_SHAPES = ["plain", "duplicate columns", "more columns than rows", "offset by 1e7"]


def hard_table(shape):
    """(x, y) in one of `HARD_SHAPES`: correlated columns, and a number that depends on the first five."""
    rng = np.random.default_rng(0)
    rows, columns = (40, 200) if shape == "more columns than rows" else (200, 12)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = x[:, :5] @ [3, -2, 1, 0.5, 0.2] + rng.normal(size=rows)
    if shape == "duplicate columns":
        x = np.column_stack([x, x[:, :2], -2 * x[:, 0]])
    if shape == "offset by 1e7":
        x = x + 1e7
    return x, y
