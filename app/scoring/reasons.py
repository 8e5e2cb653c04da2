"""Why a row got its score, and which features matter most overall."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.contributions import contributions
from app.scoring.predictions import Neighbour, Prediction, Reason
from app.scoring.predictor import Predictor

ZERO_PROBABILITY = 1e-6  # stands in for exactly 0, which has no log-odds


def add_reasons(
    predictions: list[Prediction], predictor: Predictor, cells: Floats, values: Sequence[Sequence[Any]]
) -> None:
    """Fills in the fields that `"explain": true` adds. `values` are the rows as they were sent, in their order."""
    rows = [dict(zip(predictor.inputs.names, row, strict=True)) for row in values]
    if predictor.history:
        rows = [row | features for row, features in zip(rows, history_values(predictor, cells), strict=True)]
    bases, by_feature = _contributions(predictor, cells)
    totals = by_feature.sum(axis=1)
    ranked = _rank(predictor, by_feature, rows, len(predictor.schema.features))
    for prediction, base, total, reasons in zip(predictions, bases.tolist(), totals.tolist(), ranked, strict=True):
        prediction.raw_score = base + total
        prediction.base = base
        prediction.reasons = reasons

    if neighbours := predictor.model.neighbours(predictor.schema.transform(cells)):
        indices, distances = neighbours
        file_rows = predictor.file_rows[indices]
        for prediction, *columns in zip(predictions, file_rows.tolist(), distances.tolist(), strict=True):
            prediction.neighbours = list(map(Neighbour, *columns))


def top_reasons(
    predictor: Predictor, cells: Floats, rows: Sequence[Mapping[str, Any]], count: int
) -> list[list[Reason]]:
    """Each row's `count` largest reasons. `rows` are as they were sent."""
    _, by_feature = _contributions(predictor, cells)
    return _rank(predictor, by_feature, rows, count)


def history_values(predictor: Predictor, cells: Floats) -> list[dict[str, float | None]]:
    """Each row's history features by name, as JSON shows them."""
    names = predictor.history.feature_names if predictor.history else ()
    positions = list(map(predictor.schema.names.index, names))
    return json_values(names, cells[:, positions])


def json_values(names: Sequence[str], values: Floats) -> list[dict[str, float | None]]:
    return [dict(zip(names, map(_to_json, row), strict=True)) for row in values.tolist()]


def _to_json(value: float) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def importances(predictor: Predictor) -> dict[str, float]:
    """Each feature's share of the absolute contributions over the background rows, the largest first."""
    _, by_feature = _contributions(predictor, predictor.background_rows)
    sums = np.abs(by_feature).sum(axis=0)
    shares = sums / (sums.sum() or 1)
    names = predictor.schema.names
    return {names[i]: float(shares[i]) for i in np.argsort(-sums, kind="stable")}


def _rank(
    predictor: Predictor, by_feature: Floats, rows: Sequence[Mapping[str, Any]], count: int
) -> list[list[Reason]]:
    names = predictor.schema.names
    words = predictor.history.descriptions if predictor.history else {}
    order = np.argsort(-np.abs(by_feature), axis=1, kind="stable")[:, :count]
    largest = np.take_along_axis(by_feature, order, axis=1)
    return [
        [
            Reason(names[i], row.get(names[i]), value, words.get(names[i]))
            for i, value in zip(features, values, strict=True)
        ]
        for row, features, values in zip(rows, order.tolist(), largest.tolist(), strict=True)
    ]


def _contributions(predictor: Predictor, cells: Floats) -> tuple[Floats, Floats]:
    """The base scores, shaped (rows,), and the contributions, shaped (rows, features).

    A probability is explained as log-odds: of the positive label, of the first side's win, or else of the row's
    likeliest class. Other tasks explain their last output: a value, a distance or a reconstruction error.
    """
    schema = predictor.schema
    if not schema.joints:
        return _attribute(predictor, predictor.output, cells, predictor.typical_cells)
    # To swap one of two dates alone would make a gap that no row has. So each output is swapped by itself.
    baseline = schema.transform(predictor.typical_cells[None])[0]
    bases, by_output = _attribute(predictor, predictor.model.predict, schema.transform(cells), baseline)
    return bases, by_output @ schema.shares


def _attribute(
    predictor: Predictor, output: Callable[[Floats], Floats], cells: Floats, baseline: Floats
) -> tuple[Floats, Floats]:
    if predictor.task not in ("classification", "rating"):
        return contributions(lambda rows, _: output(rows)[:, -1], cells, baseline)
    positive = 1 if predictor.task == "rating" else predictor.positive
    explained_class = output(cells).argmax(axis=1) if positive is None else np.full(len(cells), positive)

    def log_odds(mixed_rows: Floats, row_indices: Ints) -> Floats:
        probabilities = output(mixed_rows)
        is_explained = explained_class[row_indices, None] == np.arange(probabilities.shape[1])
        # The other classes are summed, since 1 - p would lose its digits where p is near 1.
        sides = np.array([probabilities[is_explained], np.vecdot(probabilities, ~is_explained)])
        log_explained, log_others = np.log(np.where(sides > 0, sides, ZERO_PROBABILITY))
        difference: Floats = log_explained - log_others
        return difference

    return contributions(log_odds, cells, baseline)
