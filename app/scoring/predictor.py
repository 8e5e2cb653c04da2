"""What a model file holds: all that it takes to get from users' values to an answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints
from app.core.contract import Model
from app.core.drift import Histogram
from app.core.metrics.regression import PredictionInterval
from app.core.sample import Task
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary
from app.features import calendar, places, text  # noqa: F401 (they register their tags)
from app.features.history.history import History
from app.features.schema import Schema
from app.scoring.ranges import NumberRange, RangeCheck
from app.tables.parsing.values import to_text
from app.tables.profile import Notice, Value


@dataclass(frozen=True, eq=False)
class Predictor(Stored, tag="predictor"):
    schema: Schema
    model: Model
    task: Task
    target: str | None
    labels: tuple[Value, ...]  # each class as the data gave it
    positive: int | None  # with two classes: the positive label's position in `labels`
    interval: PredictionInterval | None  # for regression
    example: tuple[Value | None, ...]  # a typical row of `schema`
    background_rows: Floats  # some training rows as cells, to measure importances on
    histograms: tuple[Histogram, ...]  # of each feature in training, to measure drift from
    score_histogram: Histogram | None
    file_rows: Ints  # where each training row stands in its file, for a model that names its neighbours
    history: History | None = None
    ranges: tuple[NumberRange, ...] = ()  # a number beyond its own gets a warning

    @property
    def inputs(self) -> Schema:
        """What a caller's row holds. It differs from `schema`, which the model sees, only if there is history."""
        return self.history.inputs if self.history else self.schema

    @cached_property
    def typical_cells(self) -> Floats:
        """`example` as cells."""
        pairs = zip(self.schema.features, self.example, strict=True)
        return np.array([feature.cell(value) for feature, value in pairs], float)

    @cached_property
    def class_names(self) -> list[str]:
        return [to_text(label) for label in self.labels]

    @cached_property
    def label_array(self) -> NDArray[Any]:
        """`labels` in their own dtype, or as objects if they are text."""
        return np.array(self.labels, object if isinstance(self.labels[0], str) else None)

    @property
    def terms(self) -> Vocabulary:
        """The names in which the model describes itself."""
        outputs = self.schema.outputs
        return Vocabulary(
            [output.name for output in outputs],
            [output.levels for output in outputs],
            self.class_names,
            self.positive,
            self.target or "",
        )

    @cached_property
    def range_check(self) -> RangeCheck:
        """For cells of `schema`."""
        return RangeCheck(self.schema, self.ranges)

    def range_warnings(self, cells: Floats) -> list[Notice]:
        return self.range_check.warnings(self.range_check.count(cells))

    def explanation(self) -> Explanation:
        return self.model.explain(self.terms)

    def output(self, cells: Floats) -> Floats:
        """The model's output for (rows, features) of cells. `prediction_columns` says what its columns mean."""
        x = self.schema.transform(cells)
        output = self.model.predict(x)
        if self.interval and (scales := self.interval.scales(x)) is not None:
            return np.column_stack([scales, output])
        return output

    def scores(self, cells: Floats) -> Floats:
        """With two classes: the positive label's probabilities."""
        return self.output(cells)[:, self.positive]
