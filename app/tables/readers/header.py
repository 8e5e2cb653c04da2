"""Tells a header from a first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from app.tables.parsing.datetimes import ORDERS, parse_instant
from app.tables.parsing.numbers import NUMERAL
from app.tables.parsing.values import MISSING

MAX_ROWS_COMPARED = 30
MAX_VALUE_LENGTH = 80  # of a number or a date
_YEARS = frozenset(range(1900, 2101))
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def looks_like_data(names: list[str], rows: list[list[str]], *, is_below_title: bool) -> bool:
    """`rows` are those below the row of `names`."""
    numbers = [float(name) for name in names if _PLAIN_NUMBER.fullmatch(name)]
    if is_below_title and numbers:  # then the "title" may have been the header
        return not (_is_monotonic(numbers) and 2 < len(numbers) < len(names))
    if 2 * len(numbers) > len(names) and not (_ascends(numbers) or _are_years(numbers)):
        return True
    rows = [row for row in rows[:MAX_ROWS_COMPARED] if len(row) >= len(names) and row[: len(names)] != names]
    columns = zip(names, zip(*rows, strict=False), strict=False)
    return _fits([(name, cells) for name, cells in columns if kind_of(name)])


def _fits(columns: list[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether each name is one more value of its column."""
    values = []  # the columns that hold no text
    for name, cells in columns:
        kinds = Counter(filter(None, map(kind_of, cells)))
        kind = max(kinds, key=kinds.__getitem__, default="text")
        if kind != "text":
            if kind_of(name) != kind:
                return False
            values.append((name, cells))
    if not values:  # one name may well be a value too, as `spam` is above spam and ham
        return 2 * sum(name in cells for name, cells in columns) > max(len(columns), 2)
    return not (all(_PLAIN_NUMBER.fullmatch(name) for name, _ in values) and _are_labels(values))


def _are_labels(columns: list[tuple[str, tuple[str, ...]]]) -> bool:
    """Numbers can be names: years, positions, or a rising scale such as wavelengths."""
    numbers = [float(name) for name, _ in columns]
    steps = {round(right - left, 6) for left, right in pairwise(numbers)}
    stand_out = 2 * sum(_stands_out(name, cells) for name, cells in columns) > len(columns)
    if _are_years(numbers):
        are_years_below = all(number in _YEARS for _, cells in columns for number in _numbers(cells))
        return stand_out or (len(steps) == 1 and not are_years_below)
    if len(numbers) == 2:
        return [name for name, _ in columns] == ["0", "1"] and stand_out
    return len(numbers) > 2 and _ascends(numbers) and (len(steps) == 1 or stand_out)


def _stands_out(name: str, cells: Sequence[str]) -> bool:
    """Whole above fractions, or far from the numbers below it."""
    numbers = _numbers(cells)
    if not numbers or ("." not in name and all("." in cell for cell in cells if cell)):
        return True
    margin = max(numbers) - min(numbers)
    return not min(numbers) - margin <= float(name) <= max(numbers) + margin


def kind_of(cell: str) -> str | None:
    if not cell or cell.lower() in MISSING:
        return None
    if len(cell) > MAX_VALUE_LENGTH:
        return "text"
    if cell.lower() in ("true", "false"):
        return "boolean"
    if NUMERAL.fullmatch(cell):
        return "number"
    return "date" if any(parse_instant(cell, order) is not None for order in ORDERS) else "text"


def _numbers(cells: Sequence[str]) -> list[float]:
    return [float(cell) for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]


def _ascends(numbers: list[float]) -> bool:
    return all(left < right for left, right in pairwise(numbers))


def _is_monotonic(numbers: list[float]) -> bool:
    return _ascends(numbers) or _ascends(numbers[::-1])


def _are_years(numbers: list[float]) -> bool:
    return bool(numbers) and _is_monotonic(numbers) and all(number in _YEARS for number in numbers)
