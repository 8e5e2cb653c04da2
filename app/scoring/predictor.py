"""What a model file holds: all that it takes to get from users' values to an answer."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.contract import Model
from app.core.drift import Histogram
from app.core.metrics.regression import PredictionInterval
from app.core.sample import Task
from app.core.stored import Stored
from app.core.terms import Explanation, Terms
from app.features.schema import Schema
from app.tables.parsing.values import to_text
from app.tables.profile import Value

Prediction = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Predictor(Stored, tag="predictor"):
    schema: Schema
    model: Model
    task: Task
    target: str | None
    labels: tuple[Value, ...]  # each class as the data gave it
    positive: int | None
    interval: PredictionInterval | None  # for regression
    example: tuple[Value | None, ...]  # a typical row
    background_rows: Floats  # some training rows as cells, to measure importances on
    histograms: tuple[Histogram, ...]  # of each feature in training, to measure drift from
    score_histogram: Histogram | None
    file_rows: Ints  # where each training row stands in its file, for a model that names its neighbours

    @cached_property
    def typical_cells(self) -> Floats:
        pairs = zip(self.schema.features, self.example, strict=True)
        return np.array([feature.cell(value) for feature, value in pairs], float)

    @cached_property
    def class_names(self) -> list[str]:
        return [to_text(label) for label in self.labels]

    @property
    def terms(self) -> Terms:
        outputs = self.schema.outputs
        return Terms(
            [own.name for own in outputs],
            [own.levels for own in outputs],
            self.class_names,
            self.positive,
            self.target or "",
        )

    @cached_property
    def margins(self) -> tuple[float, float]:
        """What a regression's value needs added to give its interval's ends."""
        return (self.interval.below, self.interval.above) if self.interval else (nan, nan)

    def explanation(self) -> Explanation:
        return self.model.explain(self.terms)

    def output(self, cells: Floats) -> Floats:
        return self.model.predict(self.schema.transform(cells))

    def predict(self, cells: Floats) -> list[Prediction]:
        rows = self.output(cells).tolist()
        match self.task:
            case "classification":
                return self._classified(rows)
            case "regression":
                below, above = self.margins
                return [{"value": value, "low": value + below, "high": value + above} for [value] in rows]
            case "clustering":
                return [{"cluster": int(cluster), "distance": distance} for cluster, distance in rows]
            case "projection":
                return [{"components": row[:-1], "reconstruction_error": row[-1]} for row in rows]
            case "rating":
                return [{"probability": probability} for _, probability in rows]

    def scores(self, cells: Floats) -> Floats:
        """With two classes: the positive label's probabilities."""
        return self.output(cells)[:, self.positive]

    def _classified(self, rows: list[list[float]]) -> list[Prediction]:
        labels, names = self.labels, self.class_names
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
