"""Why a row got its score, and which features matter most overall."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.contributions import contributions
from app.scoring.predictor import Prediction, Predictor

NEVER = 1e-6  # stands for a probability of exactly 0, which has no log-odds


def reasons(predictor: Predictor, cells: Floats, values: Sequence[Sequence[Any]]) -> list[Prediction]:
    """What `"explain": true` adds to each prediction. `values` are the rows as they were sent."""
    bases, credits = _contributions(predictor, cells)
    names = [feature.name for feature in predictor.schema.features]
    answers: list[Prediction] = [
        {
            "raw_score": base + sum(own),
            "base": base,
            "reasons": [
                {"feature": name, "value": value, "contribution": credit}
                for name, value, credit in sorted(zip(names, row, own, strict=True), key=lambda item: -abs(item[2]))
            ],
        }
        for base, own, row in zip(bases.tolist(), credits.tolist(), values, strict=True)
    ]
    if found := predictor.model.neighbours(predictor.schema.expand(cells)):
        for answer, rows, distances in zip(
            answers, predictor.file_rows[found[0]].tolist(), found[1].tolist(), strict=True
        ):
            answer["neighbours"] = [{"row": row, "distance": far} for row, far in zip(rows, distances, strict=True)]
    return answers


def importances(predictor: Predictor) -> dict[str, float]:
    """Each feature's share of the contributions' sizes, over a sample of the training rows."""
    sizes = np.abs(_contributions(predictor, predictor.specimens)[1]).sum(axis=0)
    return {
        predictor.schema.features[i].name: float(sizes[i] / (sizes.sum() or 1))
        for i in np.argsort(-sizes, kind="stable")
    }


def _contributions(predictor: Predictor, cells: Floats) -> tuple[Floats, Floats]:
    def output(rows: Floats) -> Floats:
        return predictor.model.predict(predictor.schema.expand(rows))

    if predictor.task not in ("classification", "rating"):  # a value, a distance or a reconstruction error
        return contributions(lambda rows, _: output(rows)[:, -1], cells, predictor.typical_cells)
    positive = 1 if predictor.task == "rating" else predictor.positive
    subject = output(cells).argmax(axis=1) if positive is None else np.full(len(cells), positive)

    def log_odds(rows: Floats, owners: Ints) -> Floats:
        probabilities = output(rows)
        is_subject = subject[owners, None] == np.arange(probabilities.shape[1])
        sides = np.array([probabilities[is_subject], np.vecdot(probabilities, ~is_subject)])
        own, others = np.log(np.where(sides > 0, sides, NEVER))
        difference: Floats = own - others
        return difference

    return contributions(log_odds, cells, predictor.typical_cells)
