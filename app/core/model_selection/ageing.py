"""How a model's score changes as it ages: one fold's model, measured on all the rows from its test period onwards.

The same model is used at every age. Later folds' models trained on more rows, which would be mistaken for freshness.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Ints
from app.core.contract import Model
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split

PERIODS = 4  # more would show finer detail, each from fewer rows


class Period(NamedTuple):
    min_age: float  # since the model's newest training row, in the unit of the sample's keys
    max_age: float
    rows: Ints
    predictions: Predictions


def ageing_fold(n_folds: int) -> int:
    """The fold whose model to follow. An early one leaves a long time to follow, but the first trains on few rows."""
    return (n_folds - 1) // 3


def later_periods(model: Model, sample: Sample, split: Split) -> list[Period]:
    """Predicts every row from the split's first test row onwards, in periods with about equally many rows."""
    times = sample.keys
    assert times is not None
    later = np.flatnonzero(times >= times[split.test].min())
    ages = times[later] - times[split.train].max()
    period_of = np.searchsorted(np.sort(ages), ages) * PERIODS // len(ages)
    output = model.scoring_output(sample.take(later))
    periods = []
    for period in np.unique(period_of):
        in_period = period_of == period
        rows = later[in_period]
        predictions = make_predictions(output[in_period], sample, rows)
        max_age = np.quantile(ages[in_period], 0.99, method="lower")  # a mistyped date must not stretch it
        periods.append(Period(ages[in_period].min(), max_age, rows, predictions))
    return periods
