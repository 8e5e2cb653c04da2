"""The warning for numbers far outside what training saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.errors import quoted
from app.core.stored import Stored
from app.features.encoders import NumberEncoder
from app.features.schema import Schema
from app.tables.profile import Notice


@dataclass(frozen=True, eq=False)
class NumberRange(Stored, tag="number_range"):
    """A feature's limits, which lie well beyond its training values."""

    name: str
    low: float
    high: float


class RangeCheck:
    """For the cells of one schema."""

    def __init__(self, schema: Schema, ranges: Sequence[NumberRange]) -> None:
        by_name = {own.name: own for own in ranges}
        self._names = schema.names
        self.lows = np.full(len(self._names), -np.inf)
        self.highs = np.full(len(self._names), np.inf)
        for position, feature in enumerate(schema.features):
            if isinstance(feature, NumberEncoder) and (own := by_name.get(feature.name)):
                self.lows[position] = own.low
                self.highs[position] = own.high

    def count(self, cells: Floats) -> Ints:
        """For each feature, how many of these rows are beyond its limits."""
        counts: Ints = ((cells < self.lows) | (cells > self.highs)).sum(axis=0)
        return counts

    def warnings(self, counts: Ints) -> list[Notice]:
        return [self._warning(position, int(counts[position])) for position in counts.nonzero()[0].tolist()]

    def _warning(self, position: int, count: int) -> Notice:
        message = (
            f"{'A row has' if count == 1 else f'{count:,} rows have'} a value in {quoted(self._names[position])} "
            f"far outside the range that the model learnt from: below {self.lows[position]:.6g} "
            f"or above {self.highs[position]:.6g}. Check it, and do not rely on the answer."
        )
        return Notice(code="out_of_range", message=message)
