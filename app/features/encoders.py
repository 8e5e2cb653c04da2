"""One encoder for each kind of column. Training, scoring, files, reasons and drift all go through it.

An encoder reads a user's value as a *cell*, one float that is NaN where the value is missing. It then transforms a
column of cells into its named outputs, which the algorithms see. Reasons and drift work on cells, so they speak of the
user's columns however many outputs each has.
"""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from app.core.arrays import Floats
from app.core.drift import BinKind
from app.core.errors import InvalidInputError, quoted
from app.core.stored import Stored
from app.features.levels import Matching, choose_matching, group_spellings, level_key
from app.features.numeric_dates import DAY, Notation, to_seconds
from app.tables.parsing.columns import ColumnSpec
from app.tables.parsing.datetimes import hour_and_weekday, is_time_of_day, parse_instant
from app.tables.parsing.numbers import NUMERIC_CODE, PLAIN_NUMBER
from app.tables.parsing.values import BOOLEANS, MISSING_WORDS, to_text
from app.tables.profile import DateOrder, DecimalMark, FeatureType, Value
from app.tables.table import Series

HOUR = 3600
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
GRID_STEPS = 60
MAX_GRID_LEVELS = 12
# An upload reads +7 and 7.0 as the number 7, so as keys they are one.
_SPELT_NUMBER = re.compile(r"\+?([0-9]+)(?:(\.[0-9]*[1-9])0*|\.0+)?")
_ENDS_IN_DECIMAL_ZERO = re.compile(r"\.[0-9]*0(/|$)")

Scale = Literal["number", "levels", "hour"]


class Output(NamedTuple):
    """One column of the algorithms' matrix."""

    name: str
    codes: int = 0  # how many codes it can hold; 0 for a number
    levels: Sequence[str] = ()  # the codes' names. A code beyond them stands for unseen levels


@dataclass(frozen=True, eq=False)
class Encoder(Stored, ABC):
    name: str
    optional: bool = field(default=False, kw_only=True)  # a named row may leave it out

    type: ClassVar[FeatureType]
    DRIFT_BINS: ClassVar[BinKind]
    SCALE: ClassVar[Scale]  # of a plot's axis

    @classmethod
    def fit(cls, series: Series) -> Self:
        return cls(series.column.name)

    @property
    @abstractmethod
    def outputs(self) -> list[Output]: ...

    @abstractmethod
    def cell(self, value: Value | None) -> float:
        """Reads one JSON value. Raises `ValueError` with what was expected."""

    @abstractmethod
    def grid(self, seen: Floats, typical: float) -> Floats:
        """The cells along a plot's axis, given some known cells."""

    @abstractmethod
    def axis_value(self, cell: float, grid: Floats) -> Value | None:
        """Where a known cell stands on that axis. None if it is off the grid."""

    @property
    def column_spec(self) -> ColumnSpec:
        """How to parse this column in a file."""
        return ColumnSpec(self.type)

    def transform(self, cells: Floats) -> Sequence[Floats]:
        """An array for each of `outputs`."""
        return [cells]

    def watched(self, cells: Floats) -> tuple["Encoder", Floats]:
        """The encoder and the cells that drift is measured on."""
        return self, cells

    def cells(self, series: Series) -> Floats:
        """Reads a stored column, whose type may differ where it comes from another file."""
        if not series.column.distinct or (series.column.type == self.type and not series.texts):
            return series.values
        return self._convert(series)

    def _convert(self, series: Series) -> Floats:
        try:
            return series.map(self.cell)
        except ValueError as expected:
            message = f"The model needs {expected} in every row of {quoted(self.name)}."
            raise InvalidInputError(message, code="wrong_type") from None


@dataclass(frozen=True, eq=False)
class JointEncoder(Stored, ABC):
    """Makes further outputs of two features' cells."""

    first: str
    second: str

    @property
    @abstractmethod
    def outputs(self) -> list[Output]: ...

    @abstractmethod
    def transform(self, first: Floats, second: Floats) -> Sequence[Floats]:
        """An array for each of `outputs`."""


@dataclass(frozen=True, eq=False)
class NumberEncoder(Encoder, tag="number_encoder"):
    decimal: DecimalMark | None = None  # as in the training file

    type = "number"
    DRIFT_BINS: ClassVar[BinKind] = "quantiles"
    SCALE = "number"

    @classmethod
    def fit(cls, series: Series) -> Self:
        return cls(series.column.name, series.column.decimal)

    @property
    def outputs(self) -> list[Output]:
        return [Output(self.name)]

    @property
    def column_spec(self) -> ColumnSpec:
        return ColumnSpec(self.type, decimal=self.decimal)

    def cell(self, value: Value | None) -> float:
        if isinstance(value, str | bool):
            raise ValueError("a number")
        return math.nan if value is None else value

    def grid(self, seen: Floats, typical: float) -> Floats:
        low, high = np.quantile(seen, [0.005, 0.995], method="nearest")  # one outlier must not squash the rest
        margin = (high - low) / 25 or max(abs(low), 1) / 2
        return np.linspace(float(low - margin), float(high + margin), GRID_STEPS)

    def axis_value(self, cell: float, grid: Floats) -> float | None:
        return cell if grid[0] <= cell <= grid[-1] else None

    def _convert(self, series: Series) -> Floats:
        raise InvalidInputError(
            f"The model needs numbers in {quoted(self.name)}, but that column has the type {series.column.type}. "
            f"Upload it with `types={self.name}:number`.",
            code="wrong_type",
        )


@dataclass(frozen=True, eq=False)
class BooleanEncoder(Encoder, tag="boolean_encoder"):
    type = "boolean"
    DRIFT_BINS = "levels"
    SCALE = "levels"

    @property
    def outputs(self) -> list[Output]:
        return [Output(self.name, 2, ("false", "true"))]

    def cell(self, value: Value | None) -> float:
        if not (text := _known_text(value)):
            return math.nan
        if (flag := BOOLEANS.get(text.lower())) is None:
            raise ValueError("true or false")
        return flag

    def grid(self, seen: Floats, typical: float) -> Floats:
        return np.arange(2.0)

    def axis_value(self, cell: float, grid: Floats) -> bool:
        return bool(cell)


@dataclass(frozen=True, eq=False)
class CategoryEncoder(Encoder, tag="category_encoder"):
    """A cell is the level's position in `levels`."""

    levels: tuple[str, ...] = ()
    matching: Matching = "exact"  # which other spellings of a level count as that level

    type = "category"
    DRIFT_BINS = "levels"
    SCALE = "levels"

    @classmethod
    def fit(cls, series: Series, *others: Series) -> Self:
        """Each level takes its commonest spelling. `others` are columns that share the levels."""
        rows = Counter[str]()
        for own in (series, *others):
            rows.update({to_text(value): count for value, count in own.value_counts().items()})
        name = series.column.name
        matching = "exact" if series.column.type == "id" else choose_matching(name, rows)
        levels = sorted(group[0] for group in group_spellings(rows, matching))
        return cls(name, tuple(levels), matching)

    @property
    def outputs(self) -> list[Output]:
        return [Output(self.name, self.unseen + 1, self.levels)]

    @property
    def unseen(self) -> int:
        """The code of every level that training never saw."""
        return len(self.levels)

    @cached_property
    def codes(self) -> dict[str, int]:
        """Each level by its text, and as JSON, pandas or a spreadsheet spells the number or boolean that it is."""
        codes: dict[str, int] = {}
        for code, level in enumerate(self.levels):
            if re.fullmatch(PLAIN_NUMBER, level) and not re.fullmatch(NUMERIC_CODE, level):
                codes |= dict.fromkeys([to_text(float(level)), str(float(level))], code)
            elif level.lower() in ("true", "false"):
                codes |= dict.fromkeys([level.lower(), level.title(), level.upper()], code)
        return codes | {level: code for code, level in enumerate(self.levels)}

    def cell(self, value: Value | None) -> float:
        if type(value) is str and (code := self.codes.get(value)) is not None:
            return code
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError("a category")
        if value is None or not (text := to_text(value)):
            return math.nan
        if (code := self.codes.get(text)) is not None:
            return code
        return self._codes_by_key.get(level_key(text, self.matching), self.unseen)

    def grid(self, seen: Floats, typical: float) -> Floats:
        codes, counts = np.unique(seen, return_counts=True)
        return np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_GRID_LEVELS]])

    def axis_value(self, cell: float, grid: Floats) -> str | None:
        return self.levels[int(cell)] if cell in grid and cell != self.unseen else None

    def cells_of_keys(self, keys: Floats) -> Floats:
        """From the cells that a `KeyEncoder` made of the same values."""
        codes = np.fromiter(map(self._codes_by_key_cell.get, keys.tolist(), repeat(self.unseen)), float, len(keys))
        return np.where(np.isnan(keys), np.nan, codes)

    @cached_property
    def _codes_by_key_cell(self) -> dict[float, int]:
        return {key_cell(text): code for text, code in self.codes.items()}

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        if self.matching == "exact":
            return {}
        return {level_key(level, self.matching): code for code, level in enumerate(self.levels)}

    def _convert(self, series: Series) -> Floats:
        if series.column.type != "datetime":
            return super()._convert(series)
        # The levels are dates, as the training file spelt them.
        order = series.column.date_order or "dmy"
        codes = {parse_instant(level, order, series.column.zones): code for code, level in enumerate(self.levels)}
        return series.map(lambda value: codes.get(parse_instant(str(value), order), self.unseen))


@dataclass(frozen=True, eq=False)
class KeyEncoder(Encoder, tag="key_encoder"):
    """An id or an entity of history, such as a card. It is no feature, and the model keeps none of its values.

    A cell is a hash of the value's text. It differs between processes, so it must never be stored.
    """

    type = "category"
    DRIFT_BINS = "presence"
    SCALE = "levels"

    @property
    def outputs(self) -> list[Output]:
        return [Output(self.name)]

    def cell(self, value: Value | None) -> float:
        return key_cell(value)

    def cells(self, series: Series) -> Floats:
        return series.map(key_cell)

    def grid(self, seen: Floats, typical: float) -> Floats:
        return np.array([typical])

    def axis_value(self, cell: float, grid: Floats) -> None:
        return None


@dataclass(frozen=True, eq=False)
class DatetimeEncoder(Encoder, tag="datetime_encoder"):
    """A cell is seconds since 1970."""

    date_order: DateOrder | None = None
    zones: str | None = None
    time_of_day: bool = False  # training had times without dates

    type = "datetime"
    DRIFT_BINS = "presence"  # time always moves on, so only the missing share is watched
    SCALE = "hour"

    @classmethod
    def fit(cls, series: Series) -> Self:
        column = series.column
        return cls(column.name, column.date_order, column.zones, str(column.max).startswith("1970-01-01"))

    @property
    def outputs(self) -> list[Output]:
        return _calendar_outputs(self.name)

    @property
    def column_spec(self) -> ColumnSpec:
        return ColumnSpec(self.type, None, self.date_order, self.zones, self.time_of_day)

    def cell(self, value: Value | None) -> float:
        if not (text := _known_text(value)):
            return math.nan
        orders: list[DateOrder] = [self.date_order] if self.date_order else ["dmy", "mdy"]
        instants = {parse_instant(text, order, self.zones) for order in orders} - {None}
        instant = instants.pop() if len(instants) == 1 else None
        if instant is None or (instant < DAY and not self.time_of_day and is_time_of_day(text)):
            raise ValueError("a date and time such as 2026-03-01T14:30:00Z")
        return instant

    def transform(self, cells: Floats) -> Sequence[Floats]:
        return hour_and_weekday(cells)

    def grid(self, seen: Floats, typical: float) -> Floats:
        return float(np.nan_to_num(typical)) // DAY * DAY + HOUR * np.arange(24.0)

    def axis_value(self, cell: float, grid: Floats) -> int:
        return int(cell // HOUR % 24)


@dataclass(frozen=True, eq=False)
class NumericDateEncoder(NumberEncoder, tag="numeric_date_encoder"):
    """An event time that is sent as a number. Left as one, it would only ever grow past what training saw."""

    notation: Notation = "unix_s"

    DRIFT_BINS = "presence"

    @property
    def outputs(self) -> list[Output]:
        return _calendar_outputs(self.name)

    def transform(self, cells: Floats) -> Sequence[Floats]:
        return hour_and_weekday(to_seconds(cells, self.notation))


ENCODERS: dict[FeatureType, type[Encoder]] = {
    encoder.type: encoder for encoder in (NumberEncoder, BooleanEncoder, CategoryEncoder, DatetimeEncoder)
}


def fit_encoder(series: Series) -> Encoder:
    """The plain one for its type, which needs no target."""
    kind = series.column.type
    return ENCODERS["category" if kind in ("id", "text") else kind].fit(series)


def key_text(value: Value | None) -> str:
    """One text for 7, 7.0 and " 7", and "" for a blank. Leading zeros matter, and case but in an e-mail address."""
    text = "" if value is None else to_text(value)
    if "@" in text:
        return text.casefold()
    number = _SPELT_NUMBER.fullmatch(text)
    return number[1] + (number[2] or "") if number else text


def key_cell(value: Value | None) -> float:
    """52 bits of its text's hash, which a float holds exactly."""
    return float(hash(text) % 2**52) if (text := key_text(value)) else math.nan


def key_cells(values: Sequence[Any]) -> Floats:
    """`key_cell` of each. Whole numbers and plain texts need no cleaning, and are hashed five times as fast."""
    types = set(map(type, values))
    if types <= {str, int, NoneType}:
        texts = ["" if value is None else str(value) for value in values] if types != {str} else values
        if str not in types or _are_clean("/".join(texts)):
            hashes = np.fromiter(map(hash, texts), np.int64, len(texts))
            return np.where(hashes == hash(""), np.nan, hashes & 2**52 - 1)
    return np.fromiter(map(key_cell, values), float, len(values))


def _are_clean(joined: str) -> bool:
    is_plain = joined.isascii() and joined.isprintable() and " " not in joined and "+" not in joined
    return is_plain and ("@" not in joined or joined.islower()) and not _ENDS_IN_DECIMAL_ZERO.search(joined)


def _calendar_outputs(name: str) -> list[Output]:
    hours = [str(hour) for hour in range(24)]
    return [Output(f"{name} (hour)", 24, hours), Output(f"{name} (weekday)", 7, WEEKDAYS)]


def _known_text(value: Value | None) -> str:
    """The value as text, or "" if it is missing. Outside categories, a word such as n/a means missing too."""
    if value is None:
        return ""
    text = to_text(value)
    return "" if type(value) is str and text.lower() in MISSING_WORDS else text
