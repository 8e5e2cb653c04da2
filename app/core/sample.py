"""Training rows as the core sees them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints

Task = Literal["classification", "regression", "clustering", "projection", "rating"]


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class Sample:
    """`x` holds one float64 per row and feature: a number, a category's code, or NaN where it is missing.

    `levels[j]` is 0 where feature j is a number. Otherwise its codes are below `levels[j]`, and any of
    them may be absent from these rows and still turn up in prediction. So may any class.
    """

    x: Floats
    levels: Ints
    y: NDArray[Any]  # class numbers, or floats where `classes` is 0
    weights: Floats  # above zero
    classes: int
    positive: int | None = None  # of two classes, the one that `score` and `precision` are about
    keys: Floats | None = None  # each row's group, time or given fold, for validation to split by
    other_task: Task | None = None  # where it is neither classification nor regression
    seconds: float = math.inf  # how long one fit on these rows may take, for learners that can stop at will

    @property
    def task(self) -> Task:
        return self.other_task or ("classification" if self.classes else "regression")

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Ints) -> Self:
        keys = None if self.keys is None else self.keys[rows]
        return replace(self, x=self.x.take(rows, axis=0), y=self.y[rows], weights=self.weights[rows], keys=keys)

    def class_shares(self) -> Floats:
        shares: Floats = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        return shares
