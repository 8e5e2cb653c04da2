"""Packs a fitted model with what serving, explaining and monitoring need to know of its training rows."""

import numpy as np

from app.core.algorithms.staged import CapStage, StagedModel
from app.core.arrays import Floats
from app.core.conformal import prediction_interval
from app.core.model_selection.cross_validation import CrossValidation
from app.core.subsets import balanced_subsample
from app.features.encoders import KeyEncoder
from app.features.text import MIN_LEVEL_ROWS
from app.scoring.predictor import Predictor
from app.tables.profile import Value
from app.tables.table import Series
from app.training.data import TrainingData
from app.training.drift import feature_histograms, score_histogram
from app.training.plan import Plan
from app.training.ranges import fit_ranges, range_stage

# Measuring importances scores each background row twice for each feature, so a wide model keeps fewer rows.
BACKGROUND_CELLS = 6000
MIN_BACKGROUND_ROWS = 8
MAX_BACKGROUND_ROWS = 300
EXAMPLE_ROWS = 10_000  # looked at to find a typical value


def pack_predictor(plan: Plan, data: TrainingData, cv: CrossValidation) -> Predictor:
    model = cv.served.model
    names_neighbours = model.neighbours(data.sample.x[:1]) is not None
    if data.limits:
        limits = [data.limits.get(name, np.inf) for name in data.schema.output_features]
        model = StagedModel(CapStage(np.array(limits)), model)
    ranges = fit_ranges(data)
    if stage := range_stage(data, ranges):
        model = StagedModel(stage, model)
    example = [
        None if feature.optional else _typical_value(data.columns[feature.name]) for feature in data.schema.features
    ]
    return Predictor(
        schema=data.schema,
        model=model,
        task=plan.task,
        target=plan.request.target,
        labels=data.labels,
        positive=data.sample.positive,
        interval=prediction_interval(cv, data.sample, plan.request.interval),
        example=tuple(example),
        background_rows=_background_rows(data),
        histograms=feature_histograms(plan, data),
        score_histogram=score_histogram(plan, data, cv),
        file_rows=data.file_rows if names_neighbours else np.arange(0),
        history=data.history,
        ranges=tuple(own.limits for own in ranges),
    )


def example_row(predictor: Predictor, data: TrainingData) -> dict[str, Value | None]:
    """A typical row as a caller would send it. Keys are made up, since real ones name people."""
    typical = dict(zip(predictor.schema.names, predictor.example, strict=True))
    entity_columns = [name for entity in predictor.history.entities for name in entity] if predictor.history else []
    row: dict[str, Value | None] = {}
    for encoder in predictor.inputs.features:
        name = encoder.name
        if isinstance(encoder, KeyEncoder) and (encoder.optional or name in entity_columns or name not in typical):
            row[name] = None if encoder.optional else "example"
        else:
            row[name] = typical[name] if name in typical else _typical_value(data.columns[name])
    return row


def _background_rows(data: TrainingData) -> Floats:
    """A few training rows as cells, with the rare classes or the target's extremes among them."""
    sample = data.sample
    count = min(max(BACKGROUND_CELLS // len(data.schema.features), MIN_BACKGROUND_ROWS), MAX_BACKGROUND_ROWS)
    rows = balanced_subsample(sample, count, np.random.default_rng(0))
    if sample.task == "regression":
        rows = np.union1d(rows, np.argsort(sample.y)[[0, 1, -2, -1]])
    columns = (data.columns[name] for name in data.schema.names)
    return data.schema.cells([series._replace(values=series.values[rows]) for series in columns])


def _typical_value(series: Series) -> Value | None:
    """The commonest level, or about the median."""
    known = _known(series.values[:: 1 + len(series.values) // EXAMPLE_ROWS])
    if len(known) < 100:  # a mostly blank column needs a closer look
        known = _known(series.values)
    if not len(known):
        return None
    if series.texts:
        counts = np.bincount(known.astype(np.intp))
        is_personal = series.column.type == "text" and counts.max() < MIN_LEVEL_ROWS
        return "example" if is_personal else series.value(float(counts.argmax()))
    ordered = np.sort(known[:: 1 + len(known) // 1000])
    return series.value(ordered[len(ordered) // 2])


def _known(values: Floats) -> Floats:
    return values.compress(~np.isnan(values))
