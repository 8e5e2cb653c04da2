"""The two columns with which a table from the event log says what its labels leave unsaid.

`P(fraud=1)` is the probability of that class for a row with no label. `oddsmith_weight` is how many payments a row
stands for, and a blank is 1. Neither is ever a feature.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from app.core.arrays import Floats, Ints
from app.tables.table import Series
from app.training.classes import find_label

WEIGHT_COLUMN = "oddsmith_weight"
MIN_PROBABILITY = 1e-6  # a sample's weights must be above zero


def estimate_column(target: str | None, label: str) -> str:
    return f"P({target}={label})"


def estimate_columns(target: str | None, names: Iterable[str]) -> list[str]:
    """Those of the two that are among `names`."""
    start = estimate_column(target, "")[:-1]
    return [name for name in names if name == WEIGHT_COLUMN or (name.startswith(start) and name.endswith(")"))]


def weighted_rows(columns: Mapping[str, Series], target: str) -> tuple[Ints, Ints, Floats]:
    """The rows to learn from, the row whose target each takes, and its weight. An estimated row comes once a class."""
    has_label = ~np.isnan(columns[target].values)
    numbers = {name: columns[name].values for name in estimate_columns(target, columns) if not columns[name].texts}
    weights = np.nan_to_num(numbers.pop(WEIGHT_COLUMN, np.ones(len(has_label))), nan=1.0)
    by_class = np.column_stack([has_label, np.zeros(len(has_label))])
    sources = np.column_stack([np.arange(len(has_label))] * 2)
    for name, probabilities in numbers.items():
        label = name[len(estimate_column(target, "")) - 1 : -1]
        is_class = columns[target].map(lambda value, label=label: find_label(label, [value]) is not None)  # type: ignore[misc]
        if (is_class == 0).any() and (is_class == 1).any():
            is_estimated = ~has_label & ~np.isnan(probabilities)
            shares = probabilities[is_estimated].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            by_class[is_estimated] = np.column_stack([1 - shares, shares])
            sources[is_estimated] = np.nanargmin(is_class), np.nanargmax(is_class)
    by_class *= weights[:, None]
    rows, sides = np.nonzero(by_class > 0)
    return rows, sources[rows, sides], by_class[rows, sides]
