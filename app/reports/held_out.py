"""A version's held-out predictions: stored beside it, downloadable, and comparable with another version's."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Bools, Floats, Ints, blocks
from app.core.errors import InvalidInputError
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.intervals import Estimate, paired_differences
from app.core.metrics.predictions import Predictions
from app.core.model_selection.cross_validation import CrossValidation
from app.core.model_selection.splits import Splitter
from app.core.stored import Stored
from app.tables.parsing.values import spreadsheet_safe, to_text
from app.tables.profile import Value
from app.training.data import TrainingData


@dataclass(frozen=True, eq=False)
class HeldOut(Stored, tag="held_out"):
    rows: Ints  # in the file. One with an estimated label comes once for each class
    folds: Ints
    groups: Ints | None
    labels: tuple[Value, ...]
    predictions: Predictions | None
    hashes: Ints  # of every training row, so that an evaluation can tell if it meets them again

    @classmethod
    def of(cls, cv: CrossValidation, data: TrainingData, validation: Splitter) -> Self:
        groups = validation.groups(data.sample)
        return cls(
            rows=data.file_rows[cv.rows],
            folds=cv.fold_of,
            groups=None if groups is None else groups[cv.rows],
            labels=data.labels,
            predictions=cv.held_out,
            hashes=data.hashes,
        )

    def csv(self) -> Iterator[str]:
        """In the file's order, a block of lines at a time."""
        columns = self._columns()
        yield _csv_lines([columns])
        file_order = np.argsort(self.rows, kind="stable")
        for block in blocks(len(file_order), 10_000):
            yield _csv_lines(zip(*(column[file_order[block]].tolist() for column in columns.values()), strict=True))

    def minus(self, other: Self) -> dict[str, Estimate]:
        """Each metric of this version minus the other's, with a paired interval."""
        if not (self.predictions and other.predictions and np.array_equal(self.rows, other.rows)):
            raise InvalidInputError(
                "The two versions did not hold out the same rows. Train them with the same `validation` and `seed`, "
                "or `evaluate` each on the same data.",
                code="not_comparable",
            )
        if self.labels != other.labels or not _have_same_truth(self.predictions, other.predictions):
            message = "The two versions differ in their target, task, positive label or row weights."
            raise InvalidInputError(message, code="not_comparable")
        groups = other.groups if self.groups is None else self.groups
        if groups is None and len(np.unique(self.rows)) < len(self.rows):
            groups = self.rows
        return paired_differences(self.predictions, other.predictions, groups)

    def shared_with(self, other: Self) -> Self:
        """Only the rows that the other version held out too."""
        return self.take(np.isin(self.rows, other.rows)) if isinstance(self.predictions, ClassPredictions) else self

    def take(self, is_kept: Bools) -> Self:
        assert self.predictions
        old = self.predictions
        kept = replace(
            self,
            rows=self.rows[is_kept],
            folds=self.folds[is_kept],
            groups=None if self.groups is None else self.groups[is_kept],
            predictions=replace(old, y=old.y[is_kept], weights=old.weights[is_kept]),
        )
        return kept.with_output(old.output[is_kept])

    def with_output(self, output: Floats) -> Self:
        """Other predictions for the same rows, measured in the same way."""
        assert self.predictions
        predictions = replace(self.predictions, output=output)
        if isinstance(predictions, ClassPredictions) and predictions.ranking is not None:
            predictions = predictions.ranked_within(self.folds)
        return replace(self, predictions=predictions)

    def _columns(self) -> dict[str, NDArray[Any]]:
        columns: dict[str, NDArray[Any]] = {"row": self.rows, "fold": self.folds}
        if not self.predictions:
            return columns
        class_names = np.array([spreadsheet_safe(label) for label in self.labels], dtype=object)
        for name, values in self.predictions.columns().items():
            columns[name] = class_names[values] if self.labels else values
        for index, label in enumerate(self.labels):
            columns[f"p_{to_text(label)}"] = self.predictions.output[:, index]
        if not np.diff(self.rows).all():  # a row with an estimated label comes once in each class
            columns["weight"] = self.predictions.weights
        return columns


def _have_same_truth(first: Predictions, second: Predictions) -> bool:
    return (
        type(first) is type(second)
        and getattr(first, "positive", None) == getattr(second, "positive", None)
        and np.array_equal(first.y, second.y)
        and np.array_equal(first.weights, second.weights)
    )


def _csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
