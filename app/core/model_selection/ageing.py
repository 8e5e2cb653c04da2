"""How a model's score changes as it ages: one fold's model, measured on all the rows that came after its own.

One model serves for every age. Later folds' models had more rows to learn from, which would pass for freshness.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Ints
from app.core.contract import Model
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split

PERIODS = 4


class Period(NamedTuple):
    min_age: float  # since the model's newest training row, in the unit of the sample's keys
    max_age: float
    rows: Ints
    predictions: Predictions


def ageing_fold(folds: int) -> int:
    """An early one leaves a long time to watch, but the very first has learnt from too little."""
    return (folds - 1) // 3


def later_periods(model: Model, sample: Sample, split: Split) -> list[Period]:
    """From the split's test rows to the table's end, in periods of about equally many rows."""
    times = sample.keys
    assert times is not None
    later = np.flatnonzero(times >= times[split.test].min())
    ages = times[later] - times[split.train].max()
    period_of = np.searchsorted(np.sort(ages), ages) * PERIODS // len(ages)
    output, periods = model.assess(sample.take(later)), []
    for period in np.unique(period_of):
        own = period_of == period
        periods.append(
            Period(ages[own].min(), ages[own].max(), later[own], make_predictions(output[own], sample, later[own]))
        )
    return periods
