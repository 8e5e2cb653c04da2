"""A branch of a test as a statement about a row, and its wording."""

import math
from typing import NamedTuple

import numpy as np

from app.core.algorithms.trees.table import Test
from app.core.arrays import Bools, Floats
from app.core.terms import Explanation, Terms


class Condition(NamedTuple):
    """`low < value <= high` for a number. For a category, both are the code that it must have."""

    feature: int
    low: float
    high: float
    if_missing: float = 0.0  # the share of a row without the value that meets the condition

    @classmethod
    def of(cls, test: Test, branch: int, if_missing: float = 0.0) -> "Condition":
        if math.isnan(test.threshold):
            return cls(test.feature, branch, branch, if_missing)
        low, high = (test.threshold, math.inf) if branch else (-math.inf, test.threshold)
        return cls(test.feature, low, high, if_missing)

    def describe(self, terms: Terms) -> Explanation:
        value: str | float | None
        if self.low == self.high:
            levels, code = terms.levels[self.feature], int(self.low)
            operator, value = "==", levels[code] if code < len(levels) else None
        else:
            operator, value = (">", self.low) if self.high == math.inf else ("<=", self.high)
        feature = terms.features[self.feature]
        return {"feature": feature, "operator": operator, "value": value, "if_missing": self.if_missing}


def holds(values: Floats, low: Floats | float, high: Floats | float) -> Bools:
    """False where the value is missing."""
    least = np.where(low == high, low, np.nextafter(low, np.inf))
    return (values >= least) & (values <= high)


def condition_text(condition: Explanation) -> str:
    value = condition["value"]
    shown = repr(value).removesuffix(".0") if isinstance(value, float) else value
    return f"{condition['feature']} {condition['operator'].replace('==', '=')} {shown}"


def outcome_text(outcome: Explanation) -> str:
    rows = f"{outcome['rows']:,.1f}".removesuffix(".0")
    return f"{outcome['class']} (rows {rows}, coverage {outcome['coverage']:.1%}, precision {outcome['precision']:.1%})"
