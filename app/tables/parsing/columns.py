"""Parses text columns of known types. It is the one path from a file's text to values, for training and scoring.

A column may leave its decimal mark or its date order ambiguous. That is settled by the caller's option, then by the
file's other columns, then by the file that the model was trained on. Failing those, the file is refused.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, format_list, quoted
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
from app.tables.parsing.numbers import (
    COMMA_GROUPED,
    ERROR,
    POINT_GROUPED_CURRENCIES,
    is_numeral_sql,
    number_sql,
    unit_sql,
)
from app.tables.parsing.staging import StagedTable, TextColumn
from app.tables.parsing.values import boolean_sql
from app.tables.parsing.zones import parse_zone
from app.tables.profile import ColumnType, DateOrder, DecimalMark, Notice


@dataclass(frozen=True)
class ColumnSpec:
    """The type to parse a column as. For a model's feature, also how the training file wrote it."""

    type: ColumnType
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None
    may_be_time_of_day: bool = True


class ParsedColumn(NamedTuple):
    """SQL for a column's values, and how this file turned out to write them."""

    sql: str  # over `StagedTable.table`: text for categories and ids, otherwise a double
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None


class _NumeralCounts(NamedTuple):
    proven_marks: dict[DecimalMark, int]  # how many cells make sense with that decimal mark only, as 0.5 does
    n_ambiguous_points: int  # 1.234
    n_ambiguous_commas: int  # 1,234
    units: list[str]  # currencies and %, the most common first
    n_errors: int  # #DIV/0!


def parse_columns(
    staged: StagedTable,
    specs: Mapping[int, ColumnSpec],
    options: ReadOptions,
    remedy: str,
    remedy_option: str | None = None,
) -> dict[int, ParsedColumn]:
    """Checks every cell of the columns in `specs`, and returns SQL for their values. Both are keyed by position.

    `remedy` ends the message about a bad cell, and may hold the column's `{name}`. `remedy_option` is the read option
    that it suggests, if any.
    """
    parser = _Parser(staged, specs, options, remedy, remedy_option)
    return {index: parser.parse(TextColumn(staged, index), spec) for index, spec in specs.items()}


class _Parser:
    """Surveys all the columns first, because one may settle what another leaves ambiguous."""

    def __init__(
        self,
        staged: StagedTable,
        specs: Mapping[int, ColumnSpec],
        options: ReadOptions,
        remedy: str,
        remedy_option: str | None,
    ) -> None:
        self._staged = staged
        self._options = options
        self._remedy = remedy
        self._remedy_option = remedy_option

        self._numerals: dict[int, _NumeralCounts] = {}
        self._orders: dict[int, list[DateOrder]] = {}
        for index, spec in specs.items():
            if spec.type == "number" and index not in staged.plain_numbers:
                self._numerals[index] = _count_numerals(TextColumn(staged, index))
            elif spec.type == "datetime":
                self._orders[index] = _candidate_orders(TextColumn(staged, index), spec.date_order)

        self._file_orders = {orders[0] for orders in self._orders.values() if len(orders) == 1}
        self._file_marks = {mark for counts in self._numerals.values() for mark in counts.proven_marks}
        for index, form in staged.plain_numbers.items():
            if form == "point" and index not in staged.source.float_columns:
                self._file_marks.add(".")

    def parse(self, column: TextColumn, spec: ColumnSpec) -> ParsedColumn:
        if form := self._staged.plain_numbers.get(column.index):
            mark = "." if form == "point" else self._options.decimal or self._file_mark
            return ParsedColumn(column.sql, mark)
        match spec.type:
            case "number":
                return self._parse_numbers(column, spec.decimal)
            case "datetime":
                return self._parse_datetimes(column, spec)
            case "boolean":
                self._refuse_if_any(column, f"{boolean_sql(column.sql)} IS NULL", "true or false")
                return ParsedColumn(boolean_sql(column.sql))
        return ParsedColumn(column.sql)

    @property
    def _file_mark(self) -> DecimalMark | None:
        """The decimal mark that the file's columns agree on."""
        # In a file separated by commas, a list such as "1,2" is too weak a reason to read 1.250 as 1250.
        is_weak = self._file_marks == {","} and self._staged.source.separator == ","
        if is_weak or len(self._file_marks) != 1:
            return None
        return next(iter(self._file_marks))

    def _parse_numbers(self, column: TextColumn, training_mark: DecimalMark | None) -> ParsedColumn:
        text = column.sql
        counts = self._numerals[column.index]
        if counts.n_errors:
            message = (
                f"In column {quoted(column.name)}, infinities and errors were read as missing: {counts.n_errors:,}, "
                f"the first being {column.describe_first(matches(text, ERROR))}."
            )
            self._staged.warnings.append(Notice(code="error_values", message=message))
            column = replace(column, errors_are_missing=True)
        self._refuse_if_any(column, f"NOT {is_numeral_sql(text)}", "a number")
        if len(counts.units) > 1:
            example = column.describe_first(f"{unit_sql(text)} = {literal(counts.units[-1])}")
            problem = f"Column {quoted(column.name)} mixes the units {format_list(counts.units)}, as in {example}."
            raise self._error_with_remedy(column, problem, code="mixed_units")

        mark = self._decimal_mark(column, training_mark)
        number = number_sql(text, mark or ".")
        expected = f"a number below {MAX_NUMBER:g} with {mark or '.'!r} as its `decimal` mark"
        self._refuse_if_any(column, f"NOT coalesce(abs({number}) <= {MAX_NUMBER}, false)", expected)
        if counts.units == ["%"]:
            lacks_percent_sign = f"if(contains({text}, '%'), 0, {number}) != 0"  # 0 needs none
            self._refuse_if_any(column, lacks_percent_sign, "a percentage like the others")
            message = f"Column {quoted(column.name)} holds percentages: 12% is read, and sent, as 0.12."
            self._staged.warnings.append(Notice(code="percent", message=message))
        return ParsedColumn(number, mark)

    def _decimal_mark(self, column: TextColumn, training_mark: DecimalMark | None) -> DecimalMark | None:
        """The column's decimal mark, or None if nothing shows it and it makes no difference."""
        counts = self._numerals[column.index]
        if column.index in self._staged.source.float_columns:
            return "."
        if self._options.decimal:
            return self._options.decimal
        if counts.proven_marks:
            return max(counts.proven_marks, key=counts.proven_marks.__getitem__)
        if not (counts.n_ambiguous_points or counts.n_ambiguous_commas):
            return self._file_mark

        mark = self._file_mark or self._assumed_mark(column, training_mark)
        is_money = counts.units not in ([], ["%"])
        if is_money and counts.n_ambiguous_points and mark != ",":
            # Money seldom has three decimals, and programs write their other numbers with points in any country.
            is_grouped = counts.units[0] in POINT_GROUPED_CURRENCIES and not counts.n_ambiguous_commas
            mark = "," if is_grouped else None
        if mark is None:
            raise InvalidInputError(
                f"In column {quoted(column.name)}, {column.describe_first(_is_ambiguous_sql(column.sql))} could have "
                "a decimal mark or a thousands mark, and no other value settles it. Pass `decimal=.` or `decimal=,`.",
                code="ambiguous_decimal",
                field="decimal",
            )
        return mark

    def _assumed_mark(self, column: TextColumn, training_mark: DecimalMark | None) -> DecimalMark | None:
        """The decimal mark by training or by custom, for a column like 1.234 that the file does not settle."""
        is_ambiguous = _is_ambiguous_sql(column.sql)
        has_semicolons = self._staged.source.separator == ";"  # usual where the comma is the decimal mark
        is_point_usual = not (has_semicolons or self._file_marks or self._numerals[column.index].n_ambiguous_commas)
        if training_mark == "," and is_point_usual:
            message = (
                f"In column {quoted(column.name)}, the point in {column.describe_first(is_ambiguous)} was read "
                "as a thousands mark, as in training. If that is wrong, pass `decimal=.`."
            )
            self._staged.warnings.append(Notice(code="decimal_mark", message=message))
        if training_mark:
            return training_mark
        if is_point_usual:
            return "."
        if has_semicolons or column.any(f"{is_ambiguous} AND NOT {matches(column.sql, COMMA_GROUPED)}"):
            return None
        return "."

    def _parse_datetimes(self, column: TextColumn, spec: ColumnSpec) -> ParsedColumn:
        text = column.sql
        zones = ",".join(filter(None, [spec.zones, self._options.zones])) or None  # the later one wins
        order = self._options.date_order or self._date_order(column, spec.date_order, zones)
        instant = instant_sql(text, order or "dmy", zones)

        # A month or a time of day among whole dates has lost a part. The first cell says what the column holds.
        is_time = matches(text, LIKE_A_TIME)
        is_month = matches(text, LIKE_A_MONTH)
        first_form = self._staged.query(f"SELECT {is_time}, {is_month} FROM {column.known} LIMIT 1")
        if first_form == [(True, False)] and spec.may_be_time_of_day:
            expected = "a time of day like the first"
            has_other_form = f"NOT {is_time}"
        elif first_form == [(False, True)]:
            expected = "a month like the first"
            has_other_form = f"NOT {is_month}"
        else:
            expected = f"a date in the order {order}" if order else "a date"
            has_other_form = matches(text, f"{LIKE_A_TIME}|{LIKE_A_MONTH}")

        if bad_cells := column.head(f"{has_other_form} OR {instant} IS NULL", limit=1):
            is_bad = f"{text} = {literal(bad_cells[0])}"
            zone = zone_name(bad_cells[0])
            if zone and zone.isalpha() and parse_zone(zone, zones) is None:
                raise InvalidInputError(
                    f"In column {quoted(column.name)}, {column.describe_first(is_bad)} has the zone {zone}, which is "
                    f"ambiguous or unknown. Pass `zones` with its offset or place, in the form `zones={zone}:-06:00` "
                    f"or `zones={zone}:America/Chicago`.",
                    code="ambiguous_zone",
                    field="zones",
                )
            self._refuse_if_any(column, is_bad, expected)
        return ParsedColumn(instant, date_order=order, zones=zones)

    def _date_order(self, column: TextColumn, training_order: DateOrder | None, zones: str | None) -> DateOrder | None:
        """The column's date order, or None if it makes no difference."""
        candidates = self._orders[column.index]
        if not candidates:
            return None
        for evidence in (set(candidates), self._file_orders, {training_order}):
            agreeing = [order for order in candidates if order in evidence]
            if len(agreeing) == 1:
                return agreeing[0]
        first, *others = (instant_sql(column.sql, order, zones) for order in candidates)
        depends_on_order = " OR ".join(f"{first} IS DISTINCT FROM {other}" for other in others)
        if example := column.describe_first(depends_on_order):
            raise InvalidInputError(
                f"Column {quoted(column.name)} does not show the order of day, month and year, "
                f"as in {example}. Pass `date_order=dmy`, `mdy` or `ymd`.",
                code="ambiguous_date_order",
                field="date_order",
            )
        return None

    def _refuse_if_any(self, column: TextColumn, is_bad: str, expected: str) -> None:
        if example := column.describe_first(is_bad):
            problem = f"In column {quoted(column.name)}, {example} is not {expected}."
            raise self._error_with_remedy(column, problem, code="invalid_value")

    def _error_with_remedy(self, column: TextColumn, problem: str, code: str) -> InvalidInputError:
        remedy = self._remedy.format(name=column.name)
        return InvalidInputError(f"{problem} {remedy}", code=code, field=self._remedy_option)


def _is_ambiguous_sql(text: str) -> str:
    """Whether a numeral has a mark that could be decimal or group thousands, as 1.234 and 1,234 do."""
    return f"{is_numeral_sql(text, '.')} AND {is_numeral_sql(text, ',')} AND {matches(text, '.*[.,].*')}"


def _count_numerals(column: TextColumn) -> _NumeralCounts:
    text = column.sql
    # The point of a number that was stored as such says nothing about how the file's text is written.
    is_stored_as_float = column.index in column.staged.source.float_columns
    has_mark = matches(text, ".*,.*" if is_stored_as_float else ".*[.,].*")
    fits_point = f"{is_numeral_sql(text, '.')} AND {has_mark}"
    fits_comma = f"{is_numeral_sql(text, ',')} AND {has_mark}"
    [(n_points, n_commas, n_ambiguous, n_ambiguous_commas, unit_counts, n_errors)] = column.staged.query(
        f"""SELECT
            count(*) FILTER (fits_point AND NOT fits_comma),
            count(*) FILTER (fits_comma AND NOT fits_point),
            count(*) FILTER (fits_point AND fits_comma),
            count(*) FILTER (fits_point AND fits_comma AND contains({text}, ',')),
            histogram(nullif({unit_sql(text)}, '')),
            count(*) FILTER ({matches(text, ERROR)})
        FROM (SELECT {text}, {fits_point} AS fits_point, {fits_comma} AS fits_comma FROM {column.known})"""
    )
    mark_counts: dict[DecimalMark, int] = {",": n_commas, ".": n_points}
    return _NumeralCounts(
        proven_marks={mark: count for mark, count in mark_counts.items() if count},
        n_ambiguous_points=n_ambiguous - n_ambiguous_commas,
        n_ambiguous_commas=n_ambiguous_commas,
        units=sorted(unit_counts or {}, key=lambda unit: -unit_counts[unit]),
        n_errors=n_errors,
    )


def _candidate_orders(column: TextColumn, training_order: DateOrder | None) -> list[DateOrder]:
    """The date orders under which the most days are valid. It is empty if all orders give the same days."""
    text = column.sql
    is_non_iso_date = f"NOT {matches(text, PLAIN_ISO)} AND {matches(text, LIKE_A_DATE)}"
    at_midnight = rf"regexp_replace({text}, '(\D)\d\d?:\d\d.*', '\100:00')"  # 3/4/26 14:30 as 3/4/26 00:00
    days = column.distinct(at_midnight, is_non_iso_date)
    orders: list[DateOrder] = ["dmy", "mdy"]
    if training_order == "ymd" or _may_start_with_year(days):
        orders.append("ymd")
    instants = {order: [parse_instant(day, order) for day in days] for order in orders}
    if all(instants[order] == instants["dmy"] for order in orders):
        return []
    n_invalid = {order: instants[order].count(None) for order in orders}
    return [order for order in orders if n_invalid[order] == min(n_invalid.values())]


def _may_start_with_year(days: Collection[str]) -> bool:
    """By custom 13/04/26 ends with its year. With dashes, as in 13-04-26, custom is split."""
    return all(re.match(r"\d\d-\d\d-\d\d\b", day) for day in days)
