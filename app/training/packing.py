"""Packs a fitted model with what serving, explaining and monitoring need to know of its training rows."""

import numpy as np

from app.core.arrays import Floats
from app.core.drift import Histogram, Kind
from app.core.metrics.classification import ClassPredictions
from app.core.model_selection.cross_validation import Evaluation
from app.core.subsets import inspected_rows
from app.features.schema import FeatureType
from app.scoring.predictor import Predictor
from app.tables.profile import Value
from app.tables.table import Series
from app.training.data import Examples
from app.training.plan import Plan

SPECIMEN_CELLS = 6000
HISTOGRAM_ROWS = 50_000
# Time always moves on, so of a datetime only the missing share is watched.
KINDS: dict[FeatureType, Kind] = {
    "number": "deciles",
    "category": "levels",
    "boolean": "levels",
    "datetime": "presence",
}


def pack_predictor(plan: Plan, examples: Examples, evaluation: Evaluation) -> Predictor:
    model, sample, features = evaluation.served.model, examples.sample, examples.schema.features
    some = slice(None, None, 1 + len(sample) // HISTOGRAM_ROWS)
    weights, by_column = sample.weights[some].copy(), np.ascontiguousarray(sample.x[some].T)
    return Predictor(
        schema=examples.schema,
        model=model,
        task=plan.task,
        target=plan.request.target,
        labels=examples.labels,
        positive=sample.positive,
        interval=evaluation.prediction_interval(plan.request.interval),
        example=tuple(None if feature.optional else _typical(examples.columns[feature.name]) for feature in features),
        specimens=_specimens(examples),
        histograms=tuple(
            Histogram.of(by_column[column], weights, KINDS[feature.type]) for column, feature in enumerate(features)
        ),
        score_histogram=_score_histogram(evaluation),
        file_rows=examples.file_rows if model.neighbours(sample.x[:1]) else np.arange(0),
    )


def _specimens(examples: Examples) -> Floats:
    """A few rows as cells, rare classes well among them. Fewer where each takes long to explain."""
    sample, features = examples.sample, examples.schema.features
    rows = inspected_rows(sample, min(max(SPECIMEN_CELLS // len(features), 8), 300), np.random.default_rng(0))
    if sample.task == "regression":  # so are the extremes, which a rare feature may account for
        rows = np.union1d(rows, np.argsort(sample.y)[[0, 1, -2, -1]])
    columns = (examples.columns[feature.name] for feature in features)
    return examples.schema.cells([series._replace(values=series.values[rows]) for series in columns])


def _score_histogram(evaluation: Evaluation) -> Histogram | None:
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
