"""What a model file holds: all that it takes to get from users' values to an answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from app.core.arrays import Floats
from app.core.contract import Model
from app.core.evaluation.regression import PredictionInterval
from app.core.stored import Stored
from app.core.terms import Explanation, Terms
from app.tables.profile import Value
from app.tables.schema import Schema
from app.tables.values import spelling

Prediction = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Predictor(Stored):
    schema: Schema
    model: Model
    target: str
    labels: tuple[Value, ...]  # each class as the data gave it
    positive: int | None
    interval: PredictionInterval | None  # for regression
    example: tuple[Value | None, ...]  # a typical row

    @cached_property
    def class_names(self) -> list[str]:
        return [spelling(label) for label in self.labels]

    def explanation(self) -> Explanation:
        return self.model.explain(Terms(*self.schema.vocabulary(), self.class_names, self.positive, self.target))

    def predict(self, x: Floats) -> list[Prediction]:
        rows, labels, names = self.model.predict(x).tolist(), self.labels, self.class_names
        if self.interval:
            below, above = self.interval.below, self.interval.above
            return [{"value": value, "low": value + below, "high": value + above} for [value] in rows]
        if (positive := self.positive) is None:
            return [
                {"label": labels[row.index(max(row))], "probabilities": dict(zip(names, row, strict=True))}
                for row in rows
            ]
        first, second = names
        return [
            {"label": labels[row[1] > row[0]], "score": row[positive], "probabilities": {first: row[0], second: row[1]}}
            for row in rows
        ]
