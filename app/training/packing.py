"""Packs a fitted model with what serving, explaining and monitoring need to know of its training rows."""

import numpy as np

from app.core.arrays import Floats
from app.core.drift import Histogram
from app.core.metrics.classification import ClassPredictions
from app.core.model_selection.cross_validation import CrossValidation
from app.core.subsets import balanced_subsample
from app.scoring.predictor import Predictor
from app.tables.profile import Value
from app.tables.table import Series
from app.training.data import TrainingData
from app.training.plan import Plan

BACKGROUND_CELLS = 6000
HISTOGRAM_ROWS = 50_000


def pack_predictor(plan: Plan, data: TrainingData, evaluation: CrossValidation) -> Predictor:
    model, sample, features = evaluation.served.model, data.sample, data.schema.features
    some = slice(None, None, 1 + len(sample) // HISTOGRAM_ROWS)
    weights, by_column = sample.weights[some].copy(), np.ascontiguousarray(sample.x[some].T)
    return Predictor(
        schema=data.schema,
        model=model,
        task=plan.task,
        target=plan.request.target,
        labels=data.labels,
        positive=sample.positive,
        interval=evaluation.prediction_interval(plan.request.interval),
        example=tuple(None if feature.optional else _typical(data.columns[feature.name]) for feature in features),
        background_rows=_background_rows(data),
        histograms=tuple(
            Histogram.of(by_column[column], weights, feature.DRIFT_BINS) for column, feature in enumerate(features)
        ),
        score_histogram=_score_histogram(evaluation),
        file_rows=data.file_rows if model.neighbours(sample.x[:1]) else np.arange(0),
    )


def _background_rows(data: TrainingData) -> Floats:
    """A few rows as cells, rare classes well among them. Fewer where each takes long to explain."""
    sample, features = data.sample, data.schema.features
    rows = balanced_subsample(sample, min(max(BACKGROUND_CELLS // len(features), 8), 300), np.random.default_rng(0))
    if sample.task == "regression":  # so are the extremes, which a rare feature may account for
        rows = np.union1d(rows, np.argsort(sample.y)[[0, 1, -2, -1]])
    columns = (data.columns[feature.name] for feature in features)
    return data.schema.cells([series._replace(values=series.values[rows]) for series in columns])


def _score_histogram(evaluation: CrossValidation) -> Histogram | None:
    held_out = evaluation.held_out or evaluation.served.choice.outcome.development
    if not isinstance(held_out, ClassPredictions) or held_out.positive is None:
        return None
    return Histogram.of(held_out.output[:, held_out.positive], held_out.weights, "deciles")


def _typical(series: Series) -> Value | None:
    """The commonest level, or a middling value."""
    for step in (1 + len(series.values) // 10_000, 1):  # a mostly blank column needs a closer look
        if len(known := series.values[::step][~np.isnan(series.values[::step])]) >= 100:
            break
    if not len(known):
        return None
    if series.texts:
        return series.value(float(np.bincount(known.astype(np.intp)).argmax()))
    some = np.sort(known[:: 1 + len(known) // 1000])
    return series.value(some[len(some) // 2])
