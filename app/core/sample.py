"""The core's input: encoded features, targets and weights, with no names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, blocks

if TYPE_CHECKING:
    from app.core.learnt.columns import Derived

Task = Literal["classification", "regression", "clustering", "projection", "rating"]
BLOCK_CELLS = 1 << 19  # bounds the rows that `map_blocks` copies at once, to 4 MB


class Split(NamedTuple):
    """Indices of a sample's rows."""

    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows to fit or score. `x` is float64 shaped (rows, features): a number, a category's code, or NaN if missing.

    `levels[j]` is 0 where feature j is a number. Otherwise its codes are below `levels[j]`. Any code, and any class,
    may be absent from these rows and still turn up in prediction.
    """

    table: Floats  # `x` itself, or a larger table that this sample shares with others
    levels: Ints  # (features,)
    y: NDArray[Any]  # (rows,): class indices, or floats where `classes` is 0. For rating, (rows, 2): result and margin
    weights: Floats  # (rows,), all above zero
    classes: int  # how many there are, and 0 unless the task is classification
    positive: int | None = None  # of two classes, the one that `score` and `precision` are about
    keys: Floats | None = None  # each row's group, time or given fold, for validation to split by
    special_task: Task | None = None  # the task, if it is neither classification nor regression
    seconds: float = math.inf  # the time limit for one fit on these rows, for learners that can stop at any point
    table_rows: Ints | None = None  # this sample's rows of `table`; None means all
    table_columns: Ints | None = None  # and its columns
    derived: "Derived | None" = None  # of the whole table

    @cached_property
    def x(self) -> Floats:
        return self.x_rows(slice(None))

    def x_rows(self, rows: Ints | slice) -> Floats:
        """`x[rows]` without building `x`, so a fold that is read in blocks needs no copy of the table."""
        if self.table_rows is not None:
            rows = self.table_rows[rows]
        x = self.table[rows] if isinstance(rows, slice) else self.table.take(rows, axis=0)
        return x if self.table_columns is None else x.take(self.table_columns, axis=1)

    def map_blocks(self, function: Callable[[Floats], NDArray[Any]], axis: int = 0) -> NDArray[Any]:
        """Applies `function` to `x` a block of rows at a time, and joins the results along `axis`."""
        row_blocks = blocks(max(len(self), 1), BLOCK_CELLS // max(len(self.levels), 1))
        return np.concatenate([function(self.x_rows(rows)) for rows in row_blocks], axis)

    def with_x(self, x: Floats) -> Self:
        return replace(self, table=x, table_rows=None, table_columns=None)

    def with_columns(self, columns: Ints) -> Self:
        """The sample of those features. It shares this one's table."""
        table_columns = columns if self.table_columns is None else self.table_columns[columns]
        return replace(self, table_columns=table_columns, levels=self.levels[columns])

    @property
    def task(self) -> Task:
        return self.special_task or ("classification" if self.classes else "regression")

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints) -> Self:
        """The sample of those rows. It shares this one's table."""
        keys = None if self.keys is None else self.keys[rows]
        table_rows = rows if self.table_rows is None else self.table_rows[rows]
        return replace(self, table_rows=table_rows, y=self.y[rows], weights=self.weights[rows], keys=keys)

    def class_shares(self) -> Floats:
        """Each class's share of the total weight."""
        shares: Floats = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        return shares
