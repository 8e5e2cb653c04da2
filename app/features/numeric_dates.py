"""Dates that a table holds as numbers: Unix time, 20260301, or a spreadsheet's count of days."""

from typing import Literal

import numpy as np

from app.core.arrays import Floats
from app.tables.profile import Column

Notation = Literal["unix_s", "unix_ms", "unix_us", "unix_ns", "yyyymmdd", "day_count"]

DAY = 86_400
DAY_COUNT_OF_1970 = 25_569
_UNIX_SCALES: dict[Notation, float] = {"unix_s": 1, "unix_ms": 1e3, "unix_us": 1e6, "unix_ns": 1e9}
# What each notation makes of the years 2000 to 2060, roughly.
_RANGES: dict[Notation, tuple[float, float]] = {
    **{notation: (0.94e9 * scale, 2.9e9 * scale) for notation, scale in _UNIX_SCALES.items()},
    "yyyymmdd": (20_000_101, 20_601_231),
    "day_count": (36_500, 58_500),
}


def find_notation(column: Column) -> Notation | None:
    """The one in which all of a column's numbers would be dates. Only its name can say that they are."""
    if column.type != "number" or column.min is None or column.max is None:
        return None
    for notation, (start, end) in _RANGES.items():
        if start <= float(column.min) and float(column.max) <= end:
            return notation
    return None


def to_seconds(values: Floats, notation: Notation) -> Floats:
    """Since 1970."""
    if notation == "day_count":
        return (values - DAY_COUNT_OF_1970) * DAY
    if notation == "yyyymmdd":
        is_date = (values >= 1_00_00) & (values <= 9999_12_31)
        years, rest = np.divmod(np.where(is_date, values, 0).astype(np.int64), 10_000)
        months, days = np.divmod(rest, 100)
        month_starts = (12 * (years - 1970) + months - 1).astype("datetime64[M]").astype("datetime64[D]")
        return np.where(is_date, (month_starts.astype(np.float64) + days - 1) * DAY, np.nan)
    return values / _UNIX_SCALES[notation]
