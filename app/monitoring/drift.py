"""How a version's live rows and scores differ from those that it was trained on."""

from array import array
from itertools import islice

import numpy as np

from app.core.arrays import Floats
from app.core.drift import Histogram
from app.features.encoders import CategoryEncoder
from app.registry.documents.drift import ColumnDrift
from app.registry.events import EventFilter
from app.registry.orm import JsonText
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader

MAX_DRIFT_ROWS = 20_000
BLOCK_ROWS = 50  # of the sample, parsed at a time. Each may be as large as a `decide` body.


def measure_drift(
    selection: EventFilter, predictor: Predictor, registry: Registry
) -> tuple[list[ColumnDrift], ColumnDrift | None, int]:
    """Each feature's drift, the score's, and the size of the sample of events that they were measured on."""
    matrix, scores = _sample(selection, predictor, registry)
    feature_drift = []
    for feature, histogram, values in zip(predictor.schema.features, predictor.histograms, matrix.T, strict=True):
        unseen_code = feature.unseen if isinstance(feature, CategoryEncoder) else None
        feature_drift.append(_column_drift(feature.name, histogram, values, unseen_code))
    score_drift = None
    if predictor.score_histogram:
        score_drift = _column_drift("score", predictor.score_histogram, scores)
    return feature_drift, score_drift, len(scores)


def _sample(selection: EventFilter, predictor: Predictor, registry: Registry) -> tuple[Floats, Floats]:
    """The cells, shaped (events, features), and the scores of at most about `MAX_DRIFT_ROWS` of the events."""
    one_in = 1 + registry.events.count(selection) // MAX_DRIFT_ROWS
    events = registry.events.sample(selection, one_in)
    reader = RowReader(predictor.schema, BLOCK_ROWS)
    cells = array("d")  # grows in place, where joining blocks would hold every cell twice
    scores = array("d")
    while block := list(islice(events, BLOCK_ROWS)):
        cells.frombytes(reader.read_stored([_with_features(row, features) for row, features, _ in block]).tobytes())
        scores.extend(score for _, _, score in block)
    return np.asarray(cells).reshape(-1, len(predictor.schema.features)), np.asarray(scores)


def _with_features(row: JsonText, features: JsonText | None) -> JsonText:
    """Joins two JSON objects."""
    return row if features in (None, "{}") else f"{row[:-1]},{str(features)[1:]}"


def _column_drift(name: str, histogram: Histogram, values: Floats, unseen_code: int | None = None) -> ColumnDrift:
    unseen_rate = None if unseen_code is None or not len(values) else float(np.mean(values == unseen_code))
    return ColumnDrift(feature=name, **histogram.drift(values)._asdict(), unseen_rate=unseen_rate)
