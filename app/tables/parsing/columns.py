"""How each column of a known type is read: the one road from a file's text to values, for training and scoring.

A spelling that a column leaves open is settled by the caller's option, then the file's other columns, then the
file that the model was trained on. Failing those, the file is refused.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, listed, quoted
from app.tables.duck import literal, matches
from app.tables.options import ReadOptions
from app.tables.parsing.datetimes import (
    LIKE_A_DATE,
    LIKE_A_MONTH,
    LIKE_A_TIME,
    PLAIN_ISO,
    instant_sql,
    parse_instant,
    zone_name,
)
from app.tables.parsing.numbers import COMMA_GROUPED, ERROR, is_numeral, number_sql, unit_of
from app.tables.parsing.staging import StagedTable, TextColumn
from app.tables.parsing.values import boolean_sql
from app.tables.parsing.zones import read_zone
from app.tables.profile import ColumnType, DateOrder, DecimalMark, Notice


@dataclass(frozen=True)
class ColumnSpec:
    """A column's type, and its spelling in training if that is known."""

    type: ColumnType
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None
    may_be_time_of_day: bool = True


class ParsedColumn(NamedTuple):
    sql: str  # over `StagedTable.table`: text for categories and ids, otherwise a double
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None


class _Numerals(NamedTuple):
    proofs: dict[DecimalMark, int]  # how many cells make sense with that mark only
    unsure: int
    unsure_commas: int
    units: list[str]
    errors: int


def parse_columns(
    cells: StagedTable,
    wanted: Mapping[int, ColumnSpec],
    options: ReadOptions,
    remedy: str,
    remedy_option: str | None = None,
) -> dict[int, ParsedColumn]:
    """Checks every cell. `remedy` ends the message about a bad one, and may hold the column's `{name}`."""
    reader = _Reader(cells, wanted, options, remedy, remedy_option)
    return {index: reader.read(TextColumn(cells, index), column) for index, column in wanted.items()}


class _Reader:
    def __init__(
        self,
        cells: StagedTable,
        wanted: Mapping[int, ColumnSpec],
        options: ReadOptions,
        remedy: str,
        remedy_option: str | None,
    ) -> None:
        self._remedy_option = remedy_option
        self._cells, self._options, self._remedy = cells, options, remedy
        texts = [(TextColumn(cells, index), column) for index, column in wanted.items() if index not in cells.plain]
        self._numerals = {text.index: _numerals(text) for text, column in texts if column.type == "number"}
        self._orders = {
            text.index: _likely_orders(text, column.date_order) for text, column in texts if column.type == "datetime"
        }
        self._file_marks = {mark for numerals in self._numerals.values() for mark in numerals.proofs}
        if any(kind == "point" and index not in cells.source.numeric for index, kind in cells.plain.items()):
            self._file_marks.add(".")
        self._file_orders = {orders[0] for orders in self._orders.values() if len(orders) == 1}

    def read(self, column: TextColumn, wanted: ColumnSpec) -> ParsedColumn:
        if plain := self._cells.plain.get(column.index):
            return ParsedColumn(column.text, "." if plain == "point" else self._options.decimal or self._file_mark)
        match wanted.type:
            case "number":
                return self._number(column, wanted.decimal)
            case "datetime":
                return self._datetime(column, wanted)
            case "boolean":
                self._refuse_any(column, f"{boolean_sql(column.text)} IS NULL", "true or false")
                return ParsedColumn(boolean_sql(column.text))
        return ParsedColumn(column.text)

    @property
    def _file_mark(self) -> DecimalMark | None:
        # In a file separated by commas, a list such as "1,2" is too weak a reason to read 1.250 as 1250.
        is_weak = self._file_marks == {","} and self._cells.source.separator == ","
        return next(iter(self._file_marks)) if len(self._file_marks) == 1 and not is_weak else None

    def _number(self, column: TextColumn, in_training: DecimalMark | None) -> ParsedColumn:
        text, units = column.text, self._numerals[column.index].units
        if errors := self._numerals[column.index].errors:
            message = (
                f"In column {quoted(column.name)}, infinities and errors were read as missing: {errors:,}, "
                f"the first being {column.first(matches(text, ERROR))}."
            )
            self._cells.warnings.append(Notice(code="error_values", message=message))
            column = replace(column, is_numeric=True)
        self._refuse_any(column, f"NOT {is_numeral(text)}", "a number")
        if len(units) > 1:
            raise InvalidInputError(
                f"Column {quoted(column.name)} mixes the units {listed(units)}, as in "
                f"{column.first(f'{unit_of(text)} = {literal(units[-1])}')}. {self._remedy.format(name=column.name)}",
                code="mixed_units",
                field=self._remedy_option,
            )
        mark = self._decimal_mark(column, in_training)
        number = number_sql(text, mark or ".")
        kind = f"a number below {MAX_NUMBER:g} with {mark or '.'!r} as its `decimal` mark"
        self._refuse_any(column, f"NOT coalesce(abs({number}) <= {MAX_NUMBER}, false)", kind)
        if units == ["%"]:
            self._refuse_any(column, f"if(contains({text}, '%'), 0, {number}) != 0", "a percentage like the others")
            message = f"Column {quoted(column.name)} holds percentages: 12% is read, and sent, as 0.12."
            self._cells.warnings.append(Notice(code="percent", message=message))
        return ParsedColumn(number, mark)

    def _decimal_mark(self, column: TextColumn, in_training: DecimalMark | None) -> DecimalMark | None:
        """None where it makes no difference."""
        numerals = self._numerals[column.index]
        if column.index in self._cells.source.numeric:
            return "."
        own = max(numerals.proofs, key=numerals.proofs.__getitem__, default=None)
        if (mark := self._options.decimal or own or self._file_mark) or not numerals.unsure:
            return mark
        points_are_usual = self._cells.source.separator != ";" and not self._file_marks and not numerals.unsure_commas
        if in_training == "," and points_are_usual:
            message = (
                f"In column {quoted(column.name)}, the point in {column.first(_is_unsure(column.text))} was read "
                "as a thousands mark, as in training. If that is wrong, pass `decimal=.`."
            )
            self._cells.warnings.append(Notice(code="decimal_mark", message=message))
        if in_training or points_are_usual:
            return in_training or "."
        is_open = f"{_is_unsure(column.text)} AND NOT {matches(column.text, COMMA_GROUPED)}"
        if self._cells.source.separator != ";" and not column.some(is_open, 1):
            return "."
        raise InvalidInputError(
            f"In column {quoted(column.name)}, {column.first(_is_unsure(column.text))} could have a decimal mark or "
            "a thousands mark, and no other value settles it. Pass `decimal=.` or `decimal=,`.",
            code="ambiguous_decimal",
            field="decimal",
        )

    def _datetime(self, column: TextColumn, wanted: ColumnSpec) -> ParsedColumn:
        text = column.text
        zones = ",".join(filter(None, [wanted.zones, self._options.zones])) or None  # the later one wins
        order = self._options.date_order or self._date_order(column, wanted.date_order, zones)
        instant = instant_sql(text, order or "dmy", zones)

        # A month or a time of day among whole dates has lost a part. The first cell says what the column holds.
        is_time, is_month = matches(text, LIKE_A_TIME), matches(text, LIKE_A_MONTH)
        forms = self._cells.query(f"SELECT {is_time}, {is_month} FROM {column.known} LIMIT 1")
        if forms == [(True, False)] and wanted.may_be_time_of_day:
            kind, is_other = "a time of day like the first", f"NOT {is_time}"
        elif forms == [(False, True)]:
            kind, is_other = "a month like the first", f"NOT {is_month}"
        else:
            kind = f"a date in the order {order}" if order else "a date"
            is_other = matches(text, f"{LIKE_A_TIME}|{LIKE_A_MONTH}")

        if bad := column.some(f"{is_other} OR {instant} IS NULL", 1):
            is_bad = f"{text} = {literal(bad[0])}"
            if (name := zone_name(bad[0])) and read_zone(name, zones) is None and name.isalpha():
                raise InvalidInputError(
                    f"In column {quoted(column.name)}, {column.first(is_bad)} has the zone {name}, which is ambiguous "
                    f"or unknown. Pass `zones` with its offset or place, in the form `zones={name}:-06:00` or "
                    f"`zones={name}:America/Chicago`.",
                    code="ambiguous_zone",
                    field="zones",
                )
            self._refuse_any(column, is_bad, kind)
        return ParsedColumn(instant, date_order=order, zones=zones)

    def _date_order(self, column: TextColumn, in_training: DateOrder | None, zones: str | None) -> DateOrder | None:
        """None where it makes no difference."""
        if not (orders := self._orders[column.index]):
            return None
        for evidence in (set(orders), self._file_orders, {in_training}):
            if len(agreeing := [order for order in orders if order in evidence]) == 1:
                return agreeing[0]
        one, *others = (instant_sql(column.text, order, zones) for order in orders)
        differs = " OR ".join(f"{one} IS DISTINCT FROM {other}" for other in others)
        if example := column.first(differs):
            raise InvalidInputError(
                f"Column {quoted(column.name)} does not show the order of day, month and year, "
                f"as in {example}. Pass `date_order=dmy`, `mdy` or `ymd`.",
                code="ambiguous_date_order",
                field="date_order",
            )
        return None

    def _refuse_any(self, column: TextColumn, is_bad: str, kind: str) -> None:
        if example := column.first(is_bad):
            remedy = self._remedy.format(name=column.name)
            raise InvalidInputError(
                f"In column {quoted(column.name)}, {example} is not {kind}. {remedy}",
                code="invalid_value",
                field=self._remedy_option,
            )


def _is_unsure(text: str) -> str:
    """SQL: 1.234 and 1,234."""
    return f"{is_numeral(text, '.')} AND {is_numeral(text, ',')} AND {matches(text, '.*[.,].*')}"


def _numerals(column: TextColumn) -> _Numerals:
    text = column.text
    # The point of a number that was stored as such says nothing about how the file's text is written.
    is_marked = matches(text, ".*,.*" if column.index in column.cells.source.numeric else ".*[.,].*")
    [(points, commas, unsure, unsure_commas, units, errors)] = column.cells.query(
        f"""SELECT count(*) FILTER (point AND NOT comma), count(*) FILTER (comma AND NOT point),
            count(*) FILTER (point AND comma), count(*) FILTER (point AND comma AND contains({text}, ',')),
            histogram(nullif({unit_of(text)}, '')), count(*) FILTER ({matches(text, ERROR)})
        FROM (SELECT {text}, {is_numeral(text, ".")} AND {is_marked} AS point,
            {is_numeral(text, ",")} AND {is_marked} AS comma FROM {column.known})"""
    )
    proofs: dict[DecimalMark, int] = {",": commas, ".": points}
    commonest_first = sorted(units or {}, key=lambda unit: -units[unit])
    proofs = {mark: rows for mark, rows in proofs.items() if rows}
    return _Numerals(proofs, unsure, unsure_commas, commonest_first, errors)


def _likely_orders(column: TextColumn, in_training: DateOrder | None) -> list[DateOrder]:
    """Those that make sense of most days. None do if the order makes no difference to any."""
    text = column.text
    is_spelt = f"NOT {matches(text, PLAIN_ISO)} AND {matches(text, LIKE_A_DATE)}"
    days = column.distinct(rf"regexp_replace({text}, '(\D)\d\d?:\d\d.*', '\100:00')", is_spelt)
    orders: list[DateOrder] = ["dmy", "mdy"]
    if in_training == "ymd" or _are_dashed(days):
        orders.append("ymd")
    instants = {order: [parse_instant(day, order) for day in days] for order in orders}
    misses = {order: instants[order].count(None) for order in orders}
    if all(instants[order] == instants["dmy"] for order in orders):
        return []
    return [order for order in orders if misses[order] == min(misses.values())]


def _are_dashed(days: Collection[str]) -> bool:
    """13/04/26 is day-first by custom. With dashes, custom is split."""
    return all(re.match(r"\d\d-\d\d-\d\d\b", day) for day in days)
