"""Training rows as the core sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from app.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Sample:
    """`x` holds one float64 per row and feature: a number, a category's code, or NaN where it is missing.

    `levels[j]` is 0 where feature j is a number. Otherwise its codes are below `levels[j]`, and any of
    them may be absent from these rows and still turn up in prediction. So may any class.
    """

    x: Floats
    levels: Ints
    y: Ints
    weights: Floats
    classes: int
    positive: int | None = None  # of two classes, the one that `score` and `precision` are about

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Ints) -> Self:
        return replace(self, x=self.x.take(rows, axis=0), y=self.y[rows], weights=self.weights[rows])

    def class_shares(self) -> Floats:
        shares: Floats = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        return shares
