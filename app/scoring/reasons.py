"""Why a row got its score, and which features matter most overall."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.contributions import contributions
from app.scoring.predictor import Prediction, Predictor

NEVER = 1e-6  # stands for a probability of exactly 0, which has no log-odds

Reason = dict[str, Any]


def reasons(predictor: Predictor, cells: Floats, values: Sequence[Sequence[Any]]) -> list[Prediction]:
    """What `"explain": true` adds to each prediction. `values` are the rows as they were sent."""
    bases, credits = _contributions(predictor, cells)
    names = predictor.schema.names
    ranked = _ranked(names, credits, [dict(zip(names, row, strict=True)) for row in values], len(names))
    answers: list[Prediction] = [
        {"raw_score": base + total, "base": base, "reasons": own}
        for base, total, own in zip(bases.tolist(), credits.sum(axis=1).tolist(), ranked, strict=True)
    ]
    if found := predictor.model.neighbours(predictor.schema.transform(cells)):
        for answer, rows, distances in zip(
            answers, predictor.file_rows[found[0]].tolist(), found[1].tolist(), strict=True
        ):
            answer["neighbours"] = [{"row": row, "distance": far} for row, far in zip(rows, distances, strict=True)]
    return answers


def top_reasons(
    predictor: Predictor, cells: Floats, rows: Sequence[Mapping[str, Any]], count: int
) -> list[list[Reason]]:
    return _ranked(predictor.schema.names, _contributions(predictor, cells)[1], rows, count)


def importances(predictor: Predictor) -> dict[str, float]:
    """Each feature's share of the contributions' sizes, over a sample of the training rows."""
    sizes = np.abs(_contributions(predictor, predictor.background_rows)[1]).sum(axis=0)
    return {
        predictor.schema.features[i].name: float(sizes[i] / (sizes.sum() or 1))
        for i in np.argsort(-sizes, kind="stable")
    }


def _ranked(names: list[str], credits: Floats, rows: Sequence[Mapping[str, Any]], count: int) -> list[list[Reason]]:
    order = np.argsort(-np.abs(credits), axis=1, kind="stable")[:, :count]
    return [
        [
            {"feature": names[i], "value": row.get(names[i]), "contribution": size}
            for i, size in zip(own, sizes, strict=True)
        ]
        for row, own, sizes in zip(
            rows, order.tolist(), np.take_along_axis(credits, order, axis=1).tolist(), strict=True
        )
    ]


def _contributions(predictor: Predictor, cells: Floats) -> tuple[Floats, Floats]:
    if predictor.task not in ("classification", "rating"):  # a value, a distance or a reconstruction error
        return contributions(lambda rows, _: predictor.output(rows)[:, -1], cells, predictor.typical_cells)
    positive = 1 if predictor.task == "rating" else predictor.positive
    subject = predictor.output(cells).argmax(axis=1) if positive is None else np.full(len(cells), positive)

    def log_odds(rows: Floats, owners: Ints) -> Floats:
        probabilities = predictor.output(rows)
        is_subject = subject[owners, None] == np.arange(probabilities.shape[1])
        sides = np.array([probabilities[is_subject], np.vecdot(probabilities, ~is_subject)])
        own, others = np.log(np.where(sides > 0, sides, NEVER))
        difference: Floats = own - others
        return difference

    return contributions(log_odds, cells, predictor.typical_cells)
