"""The histograms of the training rows and of their scores, which the monitor measures drift from."""

import math
from itertools import pairwise

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.drift import MIN_ROWS, Histogram, Rows
from app.core.metrics.classification import ClassPredictions
from app.core.model_selection.cross_validation import CrossValidation
from app.features.history.names import Kind
from app.features.numeric_dates import DAY
from app.registry.documents.validation import Time
from app.training.data import TrainingData
from app.training.plan import Plan

HISTOGRAM_ROWS = 50_000
SCORED_ROWS = 5000
MAX_PERIODS = 16
AGES: tuple[Kind, ...] = ("since_last", "since_first", "since_fraud", "since_good")  # they grow as the log does
FRAUDS: tuple[Kind, ...] = ("frauds", "fraud_rate", "fraud_streak")  # all zero in a spell with no known fraud


def feature_histograms(plan: Plan, data: TrainingData) -> tuple[Histogram, ...]:
    rows = _some_rows(data, HISTOGRAM_ROWS)
    weights = data.sample.weights[rows]
    times = _times(plan, data, rows)
    periods = _periods(times)
    order = np.arange(len(rows)) if times is None else np.argsort(times)
    cells = data.sample.x[rows, : len(data.schema.features)].T.copy()  # a row for each feature
    for position, feature in data.schema.transforming:  # the matrix has their outputs, not their cells
        series = data.columns[feature.name]
        _, cells[position] = feature.watched(feature.cells(series._replace(values=series.values[rows])))
    history_kinds = {own.name: own.kind for own in data.history.features} if data.history else {}
    histograms = []
    for feature, column in zip(data.schema.features, cells, strict=True):
        kind = "presence" if feature.DRIFT_BINS == "quantiles" and _is_clock(column[order]) else feature.DRIFT_BINS
        history_kind = history_kinds.get(feature.name)
        cap = data.warm_up.seconds if data.warm_up and history_kind in AGES else math.inf
        histograms.append(Histogram.of([Rows(column, weights)], kind, periods, cap, may_vanish=history_kind in FRAUDS))
    return tuple(histograms)


def score_histogram(plan: Plan, data: TrainingData, cv: CrossValidation) -> Histogram | None:
    """Of the served model's scores of its training rows, and of the scores that its settings gave to unseen rows.

    The first alone would not do for a model that memorises, nor the second for one with few distinct scores.
    """
    positive = data.sample.positive
    if plan.task != "classification" or positive is None:
        return None
    rows = _some_rows(data, SCORED_ROWS)
    scores = cv.served.model.scoring_output(data.sample.take(rows))[:, positive]
    samples = [Rows(scores, data.sample.weights[rows])]
    unseen = cv.served.choice.result.development or cv.held_out
    if isinstance(unseen, ClassPredictions):
        samples.append(Rows(unseen.output[:, positive], unseen.weights))
    return Histogram.of(samples, "quantiles", _periods(_times(plan, data, rows)))


def _some_rows(data: TrainingData, count: int) -> Ints:
    """At random, since a stride could match a rhythm in the file. Ascending."""
    total = len(data.sample)
    return np.sort(np.random.default_rng(0).choice(total, min(count, total), replace=False, shuffle=False))


def _times(plan: Plan, data: TrainingData, rows: Ints) -> Floats | None:
    if (data.history or isinstance(plan.validation, Time)) and data.sample.keys is not None:
        return data.sample.keys[rows]
    series = data.columns.get(plan.event_time or "")
    return series.values[rows] if series else None


def _periods(times: Floats | None) -> list[Ints]:
    """The rows of successive stretches of time, and of each day of the week."""
    if times is None:
        return []
    stretches = np.array_split(np.argsort(times), np.clip(len(times) // MIN_ROWS, 1, MAX_PERIODS))
    days = times // DAY % 7
    weekdays = [np.flatnonzero(days == day) for day in range(7)]
    return [rows for rows in (*stretches, *weekdays) if MIN_ROWS <= len(rows) <= len(times) / 2]


def _is_clock(values: Floats) -> bool:
    """Whether numbers in the order of time only grow or only shrink, so that live ones must leave their range."""
    known = values[~np.isnan(values)]
    if len(known) < 40:
        return False
    quarters = [np.sort(part[:: 1 + len(part) // 200]) for part in np.array_split(known, 4)]
    steps = list(pairwise(part[np.array([1, 5, 9]) * len(part) // 10] for part in quarters))
    grows = all(low > median for (_, median, _), (low, _, _) in steps)
    return grows or all(high < median for (_, median, _), (_, _, high) in steps)
