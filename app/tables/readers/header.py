"""Tells a header from a first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from app.tables.parsing.datetimes import ORDERS, parse_instant
from app.tables.parsing.numbers import NUMERAL
from app.tables.parsing.values import MISSING_WORDS

MAX_ROWS_COMPARED = 30
MAX_VALUE_LENGTH = 80  # of a number or a date
_YEARS = frozenset(range(1900, 2101))
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")  # -12.5


class _Column(NamedTuple):
    name: str  # its cell in the supposed header
    cells: Sequence[str]  # those below


def looks_like_data(names: list[str], rows: list[list[str]], *, is_below_title: bool) -> bool:
    """Whether the supposed header `names` is really a row of data, like the `rows` below it."""
    numbers = _plain_numbers(names)
    if is_below_title and numbers:  # then the "title" may have been the header
        return not (_is_monotonic(numbers) and 2 < len(numbers) < len(names))
    if 2 * len(numbers) > len(names) and not (_is_increasing(numbers) or _are_years(numbers)):
        return True
    rows = [row for row in rows[:MAX_ROWS_COMPARED] if len(row) >= len(names) and row[: len(names)] != names]
    columns = map(_Column, names, zip(*rows, strict=False))
    return _names_look_like_values([column for column in columns if cell_kind(column.name)])


def cell_kind(cell: str) -> Literal["text", "boolean", "number", "date"] | None:
    """What a single cell holds, or None if it is missing."""
    if not cell or cell.lower() in MISSING_WORDS:
        return None
    if len(cell) > MAX_VALUE_LENGTH:
        return "text"
    if cell.lower() in ("true", "false"):
        return "boolean"
    if NUMERAL.fullmatch(cell):
        return "number"
    return "date" if any(parse_instant(cell, order) is not None for order in ORDERS) else "text"


def _names_look_like_values(columns: list[_Column]) -> bool:
    """Whether each name could be one more value of its column."""
    non_text = []
    for column in columns:
        kinds = Counter(filter(None, map(cell_kind, column.cells)))
        usual_kind = max(kinds, key=kinds.__getitem__, default="text")
        if usual_kind != "text":
            if cell_kind(column.name) != usual_kind:
                return False
            non_text.append(column)
    if not non_text:  # one name may well be a value too, as `spam` is above spam and ham
        n_recurring = sum(column.name in column.cells for column in columns)
        return 2 * n_recurring > max(len(columns), 2)
    if all(_PLAIN_NUMBER.fullmatch(column.name) for column in non_text):
        return not _numbers_are_names(non_text)
    return True


def _numbers_are_names(columns: list[_Column]) -> bool:
    """Whether numbers name these columns: as years, as positions, or as a rising scale such as wavelengths."""
    names = [column.name for column in columns]
    numbers = _plain_numbers(names)
    steps = {round(right - left, 6) for left, right in pairwise(numbers)}
    are_evenly_spaced = len(steps) == 1
    are_outliers = 2 * sum(map(_name_is_outlier, columns)) > len(columns)
    if _are_years(numbers):
        has_years_below = all(number in _YEARS for column in columns for number in _plain_numbers(column.cells))
        return are_outliers or (are_evenly_spaced and not has_years_below)
    if len(numbers) == 2:
        return names == ["0", "1"] and are_outliers
    return len(numbers) > 2 and _is_increasing(numbers) and (are_evenly_spaced or are_outliers)


def _name_is_outlier(column: _Column) -> bool:
    """Whether the name is a whole number above fractions, or is far from the numbers below it."""
    numbers = _plain_numbers(column.cells)
    is_whole_above_fractions = "." not in column.name and all("." in cell for cell in column.cells if cell)
    if not numbers or is_whole_above_fractions:
        return True
    margin = max(numbers) - min(numbers)
    return not min(numbers) - margin <= float(column.name) <= max(numbers) + margin


def _plain_numbers(cells: Sequence[str]) -> list[float]:
    return [float(cell) for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]


def _is_increasing(numbers: list[float]) -> bool:
    return all(left < right for left, right in pairwise(numbers))


def _is_monotonic(numbers: list[float]) -> bool:
    return _is_increasing(numbers) or _is_increasing(numbers[::-1])


def _are_years(numbers: list[float]) -> bool:
    return bool(numbers) and _is_monotonic(numbers) and all(number in _YEARS for number in numbers)
