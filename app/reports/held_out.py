"""A version's held-out predictions: stored beside it, downloadable, and comparable with another version's."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Ints, blocks
from app.core.errors import InvalidInputError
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
    rows: Ints  # in the file
    folds: Ints
    groups: Ints | None
    labels: tuple[Value, ...]
    predictions: Predictions | None
    hashes: Ints  # of every training row, so that an evaluation can tell if it meets them again

    @classmethod
    def of(cls, evaluation: CrossValidation, data: TrainingData, validation: Splitter) -> Self:
        rows, groups = evaluation.rows, validation.groups(data.sample)
        own_groups = None if groups is None else groups[rows]
        return cls(data.file_rows[rows], evaluation.fold_of, own_groups, data.labels, evaluation.held_out, data.hashes)

    def csv(self) -> Iterator[str]:
        columns: dict[str, NDArray[Any]] = {"row": self.rows, "fold": self.folds}
        if self.predictions:
            names = np.array([spreadsheet_safe(label) for label in self.labels], dtype=object)
            columns |= {
                name: names[values] if self.labels else values for name, values in self.predictions.columns().items()
            }
            columns |= {
                f"p_{to_text(label)}": self.predictions.output[:, index] for index, label in enumerate(self.labels)
            }
        yield _lines([columns])
        file_order = np.argsort(self.rows)
        for part in blocks(len(file_order), 10_000):
            yield _lines(zip(*(column[file_order[part]].tolist() for column in columns.values()), strict=True))

    def minus(self, other: Self) -> dict[str, Estimate]:
        ours, theirs = self.predictions, other.predictions
        if not (ours and theirs and np.array_equal(self.rows, other.rows)):
            raise InvalidInputError(
                "The two versions did not hold out the same rows. Train them with the same `validation` and `seed`, "
                "or `evaluate` each on the same data."
            )
        same_classes = (type(ours), self.labels, getattr(ours, "positive", None)) == (
            type(theirs),
            other.labels,
            getattr(theirs, "positive", None),
        )
        if not (same_classes and np.array_equal(ours.y, theirs.y) and np.array_equal(ours.weights, theirs.weights)):
            raise InvalidInputError("The two versions differ in their target, task, positive label or row weights.")
        return paired_differences(ours, theirs, other.groups if self.groups is None else self.groups)


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
