"""Decides each column's type from all of its cells, and refuses to guess where they are ambiguous."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from app.core.arrays import LARGEST_NUMBER, Floats
from app.core.errors import InvalidInputError, listed, quoted
from app.tables.cells import Cells
from app.tables.datetimes import ORDERS, read_instant
from app.tables.numbers import CODE, SURE_DECIMAL_POINT, Numeral, read_numeral
from app.tables.options import ReadOptions
from app.tables.profile import ColumnType, DateOrder, DecimalMark

# These mean "missing" among numbers, booleans and dates. Among categories they are levels: NA is Namibia.
MISSING = {
    "n/a",
    "na",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "nil",
    "missing",
    "unknown",
    "\\n",
    "?",
    "-",
    "--",
    "—",
}
BOOLEANS = {"false": 0.0, "true": 1.0, "0": 0.0, "1": 1.0}
ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$")
IP_ADDRESS = re.compile(r"(1?\d?\d|2[0-5]\d)(\.(1?\d?\d|2[0-5]\d)){3}")
TEXTS_TRIED = 200


@dataclass
class Typed:
    """A column's meaning: `values` for numbers, booleans and instants, and `counts` of the text otherwise."""

    type: ColumnType
    values: Floats | None = None
    counts: dict[str, int] = field(default_factory=dict)
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    unit: str = ""


def infer_columns(cells: Cells, options: ReadOptions) -> list[Typed]:
    return _Inference(cells, options).columns()


class _Inference:
    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self._cells, self._options, self._names = cells, options, cells.layout.names
        self._declared = [options.type_of.get(name) for name in self._names]

    def columns(self) -> list[Typed]:
        plain = {
            index: values
            for index, values in self._cells.plain_numbers().items()
            if self._declared[index] == "number" or not (self._declared[index] or self._is_key(index, values))
        }
        others = {index: self._read(index) for index in range(len(self._names)) if index not in plain}

        # 1.234 and 1,234 are settled by the other numbers in the file.
        numerals = (numeral for read in others.values() if isinstance(read, dict) for numeral in read.values())
        marks = _proven_marks(numerals)
        is_continental = self._options.decimal == "," or "," in marks or self._cells.layout.separator == ";"
        if is_continental and self._options.decimal != ".":
            for index in [index for index in plain if self._cells.any_matches(index, r"\.")]:
                if self._options.decimal is None and self._cells.any_matches(index, SURE_DECIMAL_POINT):
                    marks.add(".")
                else:
                    del plain[index]
                    others[index] = self._read(index)
        elif any(isinstance(read, dict) for read in others.values()):
            marks |= {"." for index in plain if self._cells.any_matches(index, SURE_DECIMAL_POINT)}

        typed = {index: Typed("number", values, decimal=self._options.decimal) for index, values in plain.items()}
        for index, read in others.items():
            typed[index] = read if isinstance(read, Typed) else self._numbers(index, read, marks)
        return [typed[index] for index in range(len(self._names))]

    def _is_key(self, index: int, values: Floats) -> bool:
        """Whole numbers under a name like `merchant_id` identify things; their size means nothing."""
        return bool(ID_NAME.search(self._names[index])) and not np.any(values % 1 > 0)

    def _read(self, index: int) -> Typed | dict[str, Numeral]:
        """The typed column, or its numerals, whose decimal mark is still to be settled."""
        declared, counts = self._declared[index], self._cells.counts(index)
        known = {text: rows for text, rows in counts.items() if text.lower() not in MISSING}
        tried = list(known)[:: 1 + len(known) // TEXTS_TRIED]  # spares plain text a full pass for each type

        def may_be(kind: ColumnType, looks_right: bool) -> bool:
            return declared == kind or (declared is None and looks_right)

        if may_be("boolean", any(text.lower() in ("true", "false") for text in tried)):
            flags = {text: BOOLEANS[text.lower()] for text in known if text.lower() in BOOLEANS}
            if self._is_of_kind(index, known, flags, "true or false"):
                return Typed("boolean", self._cells.mapped(index, flags))
        if may_be("number", any(map(read_numeral, tried)) and not self._holds_codes(index, known)):
            numerals = {text: numeral for text in known if (numeral := read_numeral(text))}
            if self._is_of_kind(index, known, numerals, "a number"):
                return numerals
        if may_be("datetime", any(read_instant(text, order) is not None for text in tried for order in ORDERS)):
            order, instants = self._instants(index, known)
            if self._is_of_kind(index, known, instants, "a date"):
                return Typed("datetime", self._cells.mapped(index, instants), date_order=order)

        least_rows, least_share = (5, 0.9) if ID_NAME.search(self._names[index]) else (20, 0.95)
        is_id = len(counts) >= max(least_rows, least_share * sum(counts.values()))
        return Typed(declared or ("id" if is_id else "category"), counts=counts)

    def _holds_codes(self, index: int, texts: Collection[str]) -> bool:
        if ID_NAME.search(self._names[index]) or all(map(IP_ADDRESS.fullmatch, texts)):
            return True
        return any(map(CODE.fullmatch, texts)) and not any("." in text or "," in text for text in texts)

    def _is_of_kind(self, index: int, known: dict[str, int], understood: Collection[str], kind: str) -> bool:
        """True if every text is understood, False if the others are levels in their own right (4+, other)."""
        strays = {text: rows for text, rows in known.items() if text not in understood}
        share = sum(strays.values()) / max(sum(known.values()), 1)
        is_scale = len(known) <= 20 and share >= 0.05 and min(strays.values()) > 1
        is_slip = share <= 0.2 or len(strays) == 1 < len(understood) or (len(strays) <= 5 and len(understood) > 20)
        if strays and (self._declared[index] or (is_slip and not is_scale)):
            self._refuse(index, strays, kind)
        return not strays

    def _numbers(self, index: int, numerals: dict[str, Numeral], file_marks: set[DecimalMark]) -> Typed:
        name, units = self._names[index], {numeral.unit for numeral in numerals.values()} - {""}
        if len(units) > 1:
            raise InvalidInputError(
                f"Column {quoted(name)} mixes the units {listed(sorted(units))}. Convert it to one, "
                f"or pass `types={name}:category`."
            )
        if units == {"%"} and (bare := {t for t, n in numerals.items() if not n.unit and any(n.meanings.values())}):
            self._refuse(index, bare, "a percentage like the others")
        mark = self._options.decimal or self._decimal_mark(index, numerals, file_marks)
        values = {
            text: meanings[mark]
            for text, (meanings, _) in numerals.items()
            if abs(meanings.get(mark, np.inf)) <= LARGEST_NUMBER
        }
        if len(values) < len(numerals):
            kind = f"a number below {LARGEST_NUMBER:g} with {mark!r} as its `decimal` mark"
            self._refuse(index, numerals.keys() - values.keys(), kind)
        return Typed("number", self._cells.mapped(index, values), decimal=mark, unit="".join(units))

    def _decimal_mark(self, index: int, numerals: dict[str, Numeral], file_marks: set[DecimalMark]) -> DecimalMark:
        if own_marks := _proven_marks(numerals.values()):
            return max(sorted(own_marks), key=lambda mark: sum(mark in n.meanings for n in numerals.values()))
        # In a file separated by commas, a list such as "1,2" is too weak a reason to read 1.250 as 1250.
        if file_marks == {"."} or (file_marks == {","} and self._cells.layout.separator != ","):
            return next(iter(file_marks))
        unsure = {text for text, numeral in numerals.items() if len(set(numeral.meanings.values())) > 1}
        points_are_usual = self._cells.layout.separator != ";" and not file_marks
        if not unsure or (points_are_usual and not any("," in text for text in unsure)):
            return "."
        line, text = self._cells.first(index, unsure.__contains__)
        raise InvalidInputError(
            f"In column {quoted(self._names[index])}, {quoted(text)} on line {line} could have a decimal mark or "
            "a thousands mark, and no other value settles it. Pass `decimal=.` or `decimal=,`."
        )

    def _instants(self, index: int, texts: Collection[str]) -> tuple[DateOrder | None, dict[str, float]]:
        def read(order: DateOrder) -> dict[str, float]:
            return {text: instant for text in texts if (instant := read_instant(text, order)) is not None}

        if order := self._options.date_order:
            return order, read(order)
        day_first = read("dmy")
        if all(text[:4].isdigit() for text in texts):  # the year leads, so the order is not in doubt
            return None, day_first
        month_first = read("mdy")
        # 13/04/26 is day-first by custom. With dashes, custom is split.
        is_dashed = all(re.match(r"\d\d-\d\d-\d\d\b", text) for text in texts)
        if is_dashed and len(year_first := read("ymd")) >= max(len(day_first), len(month_first), 1):
            if len(year_first) > max(len(day_first), len(month_first)):
                return "ymd", year_first
            self._refuse_order(index, year_first)
        if len(day_first) != len(month_first):
            return ("dmy", day_first) if len(day_first) > len(month_first) else ("mdy", month_first)
        if day_first != month_first and len(day_first) > len(texts) / 2:
            self._refuse_order(index, {text for text in texts if day_first.get(text) != month_first.get(text)})
        return None, day_first

    def _refuse_order(self, index: int, unsure: Collection[str]) -> NoReturn:
        line, text = self._cells.first(index, unsure.__contains__)
        raise InvalidInputError(
            f"Column {quoted(self._names[index])} does not show the order of day, month and year, "
            f"as in {quoted(text)} on line {line}. Pass `date_order=dmy`, `mdy` or `ymd`."
        )

    def _refuse(self, index: int, strays: Collection[str], kind: str) -> NoReturn:
        name, (line, text) = self._names[index], self._cells.first(index, strays.__contains__)
        raise InvalidInputError(
            f"In column {quoted(name)}, {quoted(text)} on line {line} is not {kind}. Mend it, "
            f"or pass `types={name}:category` to keep the whole column as text."
        )


def _proven_marks(numerals: Iterable[Numeral]) -> set[DecimalMark]:
    return {mark for numeral in numerals if len(numeral.meanings) == 1 for mark in numeral.meanings}
