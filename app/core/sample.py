"""Training rows as the core sees them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, blocks

Task = Literal["classification", "regression", "clustering", "projection", "rating"]
MAPPED_CELLS = 1 << 19


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class Sample:
    """`x` holds one float64 per row and feature: a number, a category's code, or NaN where it is missing.

    `levels[j]` is 0 where feature j is a number. Otherwise its codes are below `levels[j]`, and any of
    them may be absent from these rows and still turn up in prediction. So may any class.
    """

    table: Floats  # `x`, or a larger table of which `picked` names these rows
    levels: Ints
    y: NDArray[Any]  # class numbers, or floats where `classes` is 0
    weights: Floats  # above zero
    classes: int
    positive: int | None = None  # of two classes, the one that `score` and `precision` are about
    keys: Floats | None = None  # each row's group, time or given fold, for validation to split by
    other_task: Task | None = None  # where it is neither classification nor regression
    seconds: float = math.inf  # how long one fit on these rows may take, for learners that can stop at will
    picked: Ints | None = None

    @cached_property
    def x(self) -> Floats:
        return self.x_of(slice(None))

    def x_of(self, rows: Ints | slice) -> Floats:
        """Reading a block at a time spares a fold its own copy of the table."""
        if self.picked is not None:
            rows = self.picked[rows]
        return self.table[rows] if isinstance(rows, slice) else self.table.take(rows, axis=0)

    def map_blocks(self, convert: Callable[[Floats], NDArray[Any]], axis: int = 0) -> NDArray[Any]:
        parts = blocks(max(len(self), 1), MAPPED_CELLS // max(len(self.levels), 1))
        return np.concatenate([convert(self.x_of(rows)) for rows in parts], axis)

    def with_x(self, x: Floats) -> Self:
        return replace(self, table=x, picked=None)

    @property
    def task(self) -> Task:
        return self.other_task or ("classification" if self.classes else "regression")

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints) -> Self:
        keys = None if self.keys is None else self.keys[rows]
        picked = rows if self.picked is None else self.picked[rows]
        return replace(self, picked=picked, y=self.y[rows], weights=self.weights[rows], keys=keys)

    def class_shares(self) -> Floats:
        shares: Floats = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        return shares
