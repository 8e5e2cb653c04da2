"""The one road from users' values to the core's matrix. It is stored with the model.

A value first becomes a cell, one float for each feature; `Schema.expand` turns cells into the matrix.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.errors import InvalidInputError, quoted
from app.core.stored import Stored
from app.features.levels import Matching, choose_matching, group_spellings, level_key
from app.tables.parsing.datetimes import hour_and_weekday, is_time_of_day, read_instant
from app.tables.parsing.numbers import CODE, PLAIN
from app.tables.parsing.values import BOOLEANS, MISSING, spelling
from app.tables.profile import DateOrder, DecimalMark, Value
from app.tables.table import Series

FeatureType = Literal["number", "category", "boolean", "datetime"]
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True, eq=False)
class Feature(Stored):
    name: str
    type: FeatureType
    levels: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    optional: bool = False  # a named row may leave it out
    matching: Matching = "exact"  # which other spellings of a level count as that level
    zones: str | None = None
    time_of_day: bool = False  # training had times without dates

    @classmethod
    def of(cls, series: Series) -> Self:
        column = series.column
        if column.type in ("category", "id"):
            return cls.category(column.name, [series])
        time_of_day = column.type == "datetime" and str(column.max).startswith("1970-01-01")
        return cls(
            column.name, column.type, (), column.decimal, column.date_order, zones=column.zones, time_of_day=time_of_day
        )

    @classmethod
    def category(cls, name: str, columns: Sequence[Series]) -> Self:
        """With the levels of all these columns, each in its commonest spelling."""
        rows = Counter[str]()
        for series in columns:
            rows.update({spelling(value): count for value, count in series.counts().items()})
        matching = "exact" if columns[0].column.type == "id" else choose_matching(name, rows)
        levels = sorted(group[0] for group in group_spellings(rows, matching))
        return cls(name, "category", tuple(levels), matching=matching)

    @property
    def unseen(self) -> int:
        """The code of every level that training never saw."""
        return len(self.levels)

    def cell(self, value: Value | None) -> float:
        """Reads a category, a boolean or a datetime. Raises `ValueError` with what was expected."""
        if self.type == "category":
            if type(value) is str and (code := self.codes.get(value)) is not None:
                return code
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError("a category")
            if value is None or not (text := spelling(value)):
                return math.nan
            return self.codes.get(text, self._codes_by_key.get(level_key(text, self.matching), self.unseen))
        if value is None or not (text := spelling(value)) or (type(value) is str and text.lower() in MISSING):
            return math.nan
        if self.type == "datetime":
            return self._instant(text)
        if (flag := BOOLEANS.get(text.lower())) is None:
            raise ValueError("true or false")
        return flag

    def cells(self, series: Series) -> Floats:
        """Reads a stored column, whose type may differ where it comes from another file."""
        kind = series.column.type
        if not series.column.distinct or (kind == self.type and not series.texts):
            return series.values
        if self.type == "number":
            raise InvalidInputError(
                f"The model needs numbers in {quoted(self.name)}, but that column has the type {kind}. "
                f"Upload it with `types={self.name}:number`."
            )
        if self.type == "category" and kind == "datetime":  # its levels are dates as the training file spelt them
            order, zones = series.column.date_order or "dmy", series.column.zones
            codes = {read_instant(level, order, zones): code for code, level in enumerate(self.levels)}
            return series.mapped(lambda value: codes.get(read_instant(str(value), order), self.unseen))
        try:
            return series.mapped(self.cell)
        except ValueError as expected:
            raise InvalidInputError(f"The model needs {expected} in every row of {quoted(self.name)}.") from None

    @cached_property
    def codes(self) -> dict[str, int]:
        """Each level by its text, and as JSON, pandas or a spreadsheet spells the number or boolean that it is."""
        codes: dict[str, int] = {}
        for code, level in enumerate(self.levels):
            if re.fullmatch(PLAIN, level) and not re.fullmatch(CODE, level):
                codes |= dict.fromkeys([spelling(float(level)), str(float(level))], code)
            elif level.lower() in ("true", "false"):
                codes |= dict.fromkeys([level.lower(), level.title(), level.upper()], code)
        return codes | {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        if self.matching == "exact":
            return {}
        return {level_key(level, self.matching): code for code, level in enumerate(self.levels)}

    def _instant(self, text: str) -> float:
        orders: list[DateOrder] = [self.date_order] if self.date_order else ["dmy", "mdy"]
        instants = {instant for order in orders if (instant := read_instant(text, order, self.zones)) is not None}
        instant = instants.pop() if len(instants) == 1 else None
        if instant is None or (instant < 86_400 and not self.time_of_day and is_time_of_day(text)):
            raise ValueError("a date and time such as 2026-03-01T14:30:00Z")
        return instant


@dataclass(frozen=True, eq=False)
class Schema(Stored):
    """Feature j is the matrix's column j. A datetime gives its hour there, and its weekday after the rest."""

    features: tuple[Feature, ...]

    @cached_property
    def _datetimes(self) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.type == "datetime"]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> Ints:
        fixed = {"number": 0, "boolean": 2, "datetime": 24}
        own = [fixed.get(feature.type, feature.unseen + 1) for feature in self.features]
        return np.array(own + [7] * len(self._datetimes))

    def vocabulary(self) -> tuple[list[str], list[Sequence[str]]]:
        """A name for each column of the matrix, and the names of its levels."""
        fixed = {"boolean": ("false", "true"), "datetime": [str(hour) for hour in range(24)]}
        names = [f"{f.name} (hour)" if f.type == "datetime" else f.name for f in self.features]
        names += [f"{self.features[index].name} (weekday)" for index in self._datetimes]
        levels = [fixed.get(feature.type, feature.levels) for feature in self.features]
        return names, levels + [WEEKDAYS] * len(self._datetimes)

    def expand(self, cells: Floats) -> Floats:
        if not self._datetimes:
            return cells
        hours, weekdays = hour_and_weekday(cells.take(self._datetimes, axis=1))
        x = np.concatenate([cells, weekdays], axis=1)
        x[:, self._datetimes] = hours
        return x

    def cells(self, columns: Sequence[Series]) -> Floats:
        by_column = [feature.cells(series) for feature, series in zip(self.features, columns, strict=True)]
        cells = np.empty((len(by_column[0]), len(by_column)))
        for rows in blocks(len(cells), 2048):  # transposing is fast only within the cache
            np.stack([values[rows] for values in by_column], axis=1, out=cells[rows])
        return cells
