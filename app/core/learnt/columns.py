"""What cross-validation needs of a learnt column."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.sample import Sample
from app.core.stored import Stored


class Learnt(NamedTuple):
    values: Floats  # (all the sample's rows, the learner's columns)
    fitted: Stored | None  # what gives those values for new rows
    blank: Sequence[int] = ()  # columns that would mislead


class ColumnLearner(ABC):
    """It fills some columns of a sample, which until then hold nothing that a model may see."""

    def __init__(self, columns: Ints) -> None:
        self.columns = columns

    @abstractmethod
    def learn(self, sample: Sample, rows: Ints, rng: Generator) -> Learnt:
        """From the targets of those `rows` alone. Their own values are out-of-fold, and so like those of new rows."""


class Derived(NamedTuple):
    """How a sample's derived columns are made ready in each fold."""

    learners: Sequence[ColumnLearner]
    find_noise: Callable[[Sample, Generator], Ints]  # the columns to blank, given the training rows


def target_matrix(sample: Sample, rows: Ints) -> Floats:
    """Shaped (rows, targets): the value, or 0 or 1 for the second of two classes, or else for each class."""
    y = sample.y[rows, None]
    if not sample.classes:
        return np.asarray(y, np.float64)
    return np.asarray(y == (np.arange(sample.classes) if sample.classes > 2 else 1), np.float64)
