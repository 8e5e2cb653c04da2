"""One branch of a test as a condition on a row, and the text of conditions and outcomes in explanations."""

import math
from typing import NamedTuple

import numpy as np

from app.core.algorithms.trees.training_set import SplitTest
from app.core.arrays import Bools, Floats
from app.core.terms import Explanation, Vocabulary


class Condition(NamedTuple):
    """`low < value <= high` for a number. For a category, both are the code that it must have."""

    feature: int
    low: float
    high: float
    if_missing: float = 0.0  # the share of a row without the value that meets the condition

    @classmethod
    def of(cls, test: SplitTest, branch: int, if_missing: float = 0.0) -> "Condition":
        if math.isnan(test.threshold):
            return cls(test.feature, branch, branch, if_missing)
        if branch == 0:
            return cls(test.feature, -math.inf, test.threshold, if_missing)
        return cls(test.feature, test.threshold, math.inf, if_missing)

    def describe(self, terms: Vocabulary) -> Explanation:
        value: str | float | None
        if self.low == self.high:
            levels = terms.levels[self.feature]
            code = int(self.low)
            operator = "=="
            value = levels[code] if code < len(levels) else None
        elif self.high == math.inf:
            operator = ">"
            value = self.low
        else:
            operator = "<="
            value = self.high
        feature = terms.features[self.feature]
        return {"feature": feature, "operator": operator, "value": value, "if_missing": self.if_missing}


def holds(values: Floats, low: Floats | float, high: Floats | float) -> Bools:
    """Whether each value meets the condition with these bounds. A missing value does not."""
    inclusive_low = np.where(low == high, low, np.nextafter(low, np.inf))
    return (values >= inclusive_low) & (values <= high)


def condition_text(condition: Explanation) -> str:
    value = condition["value"]
    shown = repr(value).removesuffix(".0") if isinstance(value, float) else value
    return f"{condition['feature']} {condition['operator'].replace('==', '=')} {shown}"


def outcome_text(outcome: Explanation) -> str:
    rows = f"{outcome['rows']:,.1f}".removesuffix(".0")
    return f"{outcome['class']} (rows {rows}, coverage {outcome['coverage']:.1%}, precision {outcome['precision']:.1%})"
